//! Models the time of day on a host, which is correct unless a fault steps the clock.

use micros::Instant;

/// The time at which every run starts, 2026-01-01 00:00 UTC, in microseconds since 1970.
const START_UTC_MICROS: u64 = 1_767_225_600_000_000;

/// Returns the true time of day in microseconds since 1970.
pub(crate) fn true_utc(at: Instant) -> u64 {
    START_UTC_MICROS + at.as_micros()
}

/// A host's clock. A step changes the time of day, and does not affect the host's timers.
#[derive(Clone, Debug, Default)]
pub(crate) struct WallClock {
    /// The time of each step and the clock's error in microseconds from then on, in order of time.
    errors: Vec<(Instant, i64)>,
}

/// The clocks of the two hosts whose time of day matters to a site.
#[derive(Clone, Debug, Default)]
pub(crate) struct WallClocks {
    /// The clock from which gateways get the time, and which timestamps the arrival of readings.
    pub collector: WallClock,
    /// The clock that supplies the sequence numbers of commands and the dates of published files.
    pub operator: WallClock,
}

impl WallClock {
    /// Creates a clock from its steps. Each step is a time, and the microseconds by which the clock
    /// jumps ahead then.
    pub(crate) fn new(mut steps: Vec<(Instant, i64)>) -> Self {
        steps.sort_unstable();
        let mut error = 0i64;
        for (_, step) in &mut steps {
            error = error.saturating_add(*step);
            *step = error;
        }
        Self { errors: steps }
    }

    /// Returns what the clock shows, in microseconds since 1970.
    pub(crate) fn utc(&self, now: Instant) -> u64 {
        true_utc(now).saturating_add_signed(self.error(now))
    }

    /// Returns every error, in microseconds, that the clock has at some time from `from` to `to`.
    pub(crate) fn errors(&self, from: Instant, to: Instant) -> impl Iterator<Item = i64> {
        let later = &self.errors[self.step_count_at(from)..self.step_count_at(to.max(from))];
        std::iter::once(self.error(from)).chain(later.iter().map(|&(_, error)| error))
    }

    /// Returns by how many microseconds the clock is ahead at `now`.
    fn error(&self, now: Instant) -> i64 {
        let taken = &self.errors[..self.step_count_at(now)];
        taken.last().map_or(0, |&(_, error)| error)
    }

    /// Returns how many steps the clock has taken up to and including `now`.
    fn step_count_at(&self, now: Instant) -> usize {
        self.errors.partition_point(|&(at, _)| at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_add_up_in_order_of_time() {
        let at = Instant::from_micros;
        let clock = WallClock::new(vec![(at(30), -7), (at(10), 5), (at(20), 2)]);
        let error = |time| clock.utc(at(time)) as i64 - true_utc(at(time)) as i64;
        assert_eq!([9, 10, 25, 30].map(error), [0, 5, 7, 0]);
        assert!(clock.errors(at(15), at(25)).eq([5, 7]));
    }
}
