//! Means over when readings fall due and which beacons are lost.

use crate::model::traffic::Traffic;

/// Equally likely values that stand for a distribution.
const POINTS: u32 = 20;

/// Missed beacons in a row that start a search, how many more earlier misses can allow, and among
/// how many beacons those are counted.
const MISSES: i32 = 4;
const MORE_MISSES: i32 = 3;
const REMEMBERED: i32 = 32;

fn mean(points: u32, of: impl Fn(f64) -> f64) -> f64 {
    let at = |point| of((f64::from(point) + 0.5) / f64::from(points));
    (0..points).map(at).sum::<f64>() / f64::from(points)
}

fn over_jitter(traffic: Traffic, of: impl Fn(f64) -> f64) -> f64 {
    let jitter = traffic.jitter.as_secs_f64();
    mean(POINTS, |share| of(jitter * (2.0 * share - 1.0)))
}

/// The mean of `of`, over the seconds from one reading to the next.
pub fn over_spans(traffic: Traffic, of: impl Fn(f64) -> f64) -> f64 {
    let interval = traffic.interval.as_secs_f64();
    if traffic.exponential {
        return mean(POINTS * POINTS, |share| of(-interval * share.ln()));
    }
    over_jitter(traffic, |first| {
        over_jitter(traffic, |second| of((interval + second - first).abs()))
    })
}

/// The mean of `of` over a span of so many slots. Frames keep to their slots, so the span becomes one
/// of the two whole numbers beside it.
pub fn between(slots: f64, of: impl Fn(f64) -> f64) -> f64 {
    of(slots.floor()) * (1.0 - slots.fract()) + of(slots.ceil()) * slots.fract()
}

/// The chance that a reading waits for the same slot as a report. Both count their intervals from
/// the registration, so they can keep in step.
pub fn meets_report(traffic: Traffic, report_interval: f64, gap: f64) -> f64 {
    let interval = traffic.interval.as_secs_f64();
    if traffic.exponential {
        return 1.0 - (-gap / interval).exp();
    }
    let near = |apart: f64| over_jitter(traffic, |it| (1.0 - (apart + it).abs() / gap).max(0.0));
    let meets = |report: u32| {
        let since = (f64::from(report) * report_interval) % interval;
        (near(since) + near(interval - since)).min(1.0)
    };
    (1..=24).map(meets).sum::<f64>() / 24.0
}

/// The chance that a beacon which is heard is followed by enough misses to start a search.
pub fn loses_sync(loss: f64) -> f64 {
    let earlier = REMEMBERED - MISSES;
    let (mut ways, mut rest, mut chance) = (1.0, 1.0, 0.0);
    for missed in 0..MORE_MISSES {
        let exactly = ways * loss.powi(missed) * (1.0 - loss).powi(earlier - missed);
        chance += exactly * loss.powi(MISSES + missed);
        rest -= exactly;
        ways *= f64::from(earlier - missed) / f64::from(missed + 1);
    }
    chance + rest * loss.powi(MISSES + MORE_MISSES)
}
