//! Expected values over the times at which readings fall due, and over lost beacons.

use dsme_lora::{BEACON_HISTORY_LEN, MAX_EXTRA_LOST_BEACONS, MAX_LOST_BEACONS};

use crate::site::Traffic;

/// The number of equally likely values by which a distribution is approximated.
const POINTS: u32 = 20;

/// The number of health reports over which [`shared_slot_probability`] averages, which is one day
/// of reports.
const REPORTS: u32 = 24;

/// Returns the mean of `f` over a uniform distribution from 0 to 1, by the midpoint rule.
fn mean(points: u32, f: impl Fn(f64) -> f64) -> f64 {
    let at = |point| f((f64::from(point) + 0.5) / f64::from(points));
    (0..points).map(at).sum::<f64>() / f64::from(points)
}

/// Returns the mean of `f` over the seconds by which jitter moves a reading.
fn mean_over_jitter(traffic: Traffic, f: impl Fn(f64) -> f64) -> f64 {
    let jitter = traffic.jitter.as_secs_f64();
    mean(POINTS, |share| f(jitter * (2.0 * share - 1.0)))
}

/// Returns the mean of `f` over the seconds from one reading to the next.
pub(crate) fn mean_over_intervals(traffic: Traffic, f: impl Fn(f64) -> f64) -> f64 {
    let interval = traffic.interval.as_secs_f64();
    if traffic.exponential {
        return mean(POINTS * POINTS, |share| f(-interval * share.ln()));
    }
    mean_over_jitter(traffic, |first| {
        mean_over_jitter(traffic, |second| f((interval + second - first).abs()))
    })
}

/// Returns the mean of `f` over the whole numbers just below and above `slots`, weighted so that
/// their mean is `slots`. Frames are sent only in slots, so the time between two frames is always a
/// whole number of slots.
pub(crate) fn mean_over_whole_slots(slots: f64, f: impl Fn(f64) -> f64) -> f64 {
    f(slots.floor()) * (1.0 - slots.fract()) + f(slots.ceil()) * slots.fract()
}

/// Returns the probability that a reading and a health report wait for the same slot, where slots
/// are `gap` seconds apart. Readings and reports are both timed from the registration, so they can
/// coincide far more often than by chance.
pub(crate) fn shared_slot_probability(traffic: Traffic, report_interval: f64, gap: f64) -> f64 {
    let interval = traffic.interval.as_secs_f64();
    if traffic.exponential {
        return 1.0 - (-gap / interval).exp();
    }
    let shares = |apart: f64| {
        mean_over_jitter(traffic, |jitter| {
            (1.0 - (apart + jitter).abs() / gap).max(0.0)
        })
    };
    let shares_with = |report: u32| {
        let since_reading = (f64::from(report) * report_interval) % interval;
        (shares(since_reading) + shares(interval - since_reading)).min(1.0)
    };
    (1..=REPORTS).map(shares_with).sum::<f64>() / f64::from(REPORTS)
}

/// Returns the probability that a received beacon is followed by so many lost ones that the node
/// starts to scan for its gateway. `loss` is the probability of losing one beacon.
///
/// The MAC tolerates one more loss in a row for each earlier loss in its history, up to a limit.
/// The number of earlier losses is binomial.
pub(crate) fn sync_loss_probability(loss: f64) -> f64 {
    let (in_a_row, max_extra) = (MAX_LOST_BEACONS as i32, MAX_EXTRA_LOST_BEACONS as i32);
    let earlier = BEACON_HISTORY_LEN as i32 - in_a_row;
    let (mut combinations, mut remaining, mut probability) = (1.0, 1.0, 0.0);
    for lost in 0..max_extra {
        let exactly = combinations * loss.powi(lost) * (1.0 - loss).powi(earlier - lost);
        probability += exactly * loss.powi(in_a_row + lost);
        remaining -= exactly;
        combinations *= f64::from(earlier - lost) / f64::from(lost + 1);
    }
    probability + remaining * loss.powi(in_a_row + max_extra)
}
