//! Compares the sample times that the collector assigned to readings with the true times.

use micros::{Duration, Instant};

use super::statistics::rounded;
use crate::model::wall_clock::{WallClock, true_utc};
use crate::run_log::{AssignedTime, RunLog};
use crate::summary::SampleTime;

/// The error in microseconds that an exact time may have.
const TOLERANCE: u64 = 1_000_000;

/// How long a wrong time from the host's clock can remain in timestamps after the clock has been
/// corrected. A gateway that cannot reach its sink keeps the time for 2.8 hours, and a node that
/// cannot receive its gateway keeps it for 2 more.
const HOLDOVER: Duration = Duration::from_secs(5 * 3600);

/// An estimate whose bounds are more than this many microseconds apart is counted in
/// [`SampleTime::bounded`]. Clock drift alone does not make bounds so wide.
const WIDE_BOUNDS: u64 = 60_000_000;

impl AssignedTime {
    /// Returns whether this time is correct for a sample at `at`, by the clock of the collector's
    /// host, which is the site's only source of time.
    ///
    /// Faults can step that clock. An exact time may follow any offset that the clock had within
    /// [`HOLDOVER`] before the sample, and each bound of an estimate any offset that it had in the
    /// run.
    fn is_correct(self, at: Instant, clock: &WallClock) -> bool {
        let shown = |from, to| {
            let errors = clock.errors(from, to);
            errors.map(move |error| true_utc(at).saturating_add_signed(error))
        };
        match self {
            Self::Exact(time) => shown(at - HOLDOVER, at).any(|it| it.abs_diff(time) <= TOLERANCE),
            Self::Estimated(estimate) => {
                let ever = || shown(Instant::ZERO, Instant::NEVER);
                let is_late_enough = |time| estimate.earliest.is_none_or(|it| it <= time);
                let is_early_enough = |time| estimate.latest.is_none_or(|it| time <= it);
                ever().any(is_late_enough) && ever().any(is_early_enough)
            }
        }
    }
}

/// Counts the `delivered` readings by the kind of their sample time, and finds the largest errors.
pub(crate) fn evaluate(log: &RunLog, clock: &WallClock, delivered: usize) -> SampleTime {
    let mut times = SampleTime::default();
    for &(id, assigned) in &log.sample_times {
        let Some((at, _)) = log.readings.get(id).and_then(|row| row.sample.as_ref()) else {
            continue;
        };
        let (time, count, worst) = match assigned {
            AssignedTime::Exact(time) => (time, &mut times.exact, &mut times.max_error_s),
            AssignedTime::Estimated(estimate) => {
                times.bounded += usize::from(estimate.width() > WIDE_BOUNDS);
                (
                    estimate.time,
                    &mut times.estimated,
                    &mut times.max_estimate_error_s,
                )
            }
        };
        let error = rounded(time.abs_diff(true_utc(*at)) as f64 / 1e6);
        *count += 1;
        *worst = Some(worst.map_or(error, |worst| worst.max(error)));
        times.wrong += usize::from(!assigned.is_correct(*at, clock));
    }
    times.unknown = delivered.saturating_sub(times.exact + times.estimated);
    times
}

#[cfg(test)]
mod tests {
    use lora_icn_client::TimeEstimate;

    use super::*;

    #[test]
    fn a_time_is_true_only_by_a_clock_that_the_host_has_shown() {
        let hour = |hours| Instant::ZERO + Duration::from_secs(3600) * hours;
        let day: i64 = 86_400_000_000;
        let clock = WallClock::new(vec![(hour(1), day), (hour(2), -day)]);
        let ahead = |at| true_utc(at) + day as u64;
        assert!(AssignedTime::Exact(true_utc(hour(9))).is_correct(hour(9), &clock));
        assert!(AssignedTime::Exact(ahead(hour(3))).is_correct(hour(3), &clock));
        assert!(!AssignedTime::Exact(ahead(hour(9))).is_correct(hour(9), &clock));
        let arrived = |at| AssignedTime::Estimated(TimeEstimate::from_arrival(true_utc(at)));
        assert!(arrived(hour(9)).is_correct(hour(8), &clock));
        assert!(!arrived(hour(7)).is_correct(hour(8), &clock));
    }
}
