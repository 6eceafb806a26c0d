//! Converts between network time and the coordinator's own clock.

use core::ops::{Add, Sub};

use micros::{Duration, Instant};

/// The start of beacon 0 on the coordinator's clock, in microseconds.
///
/// Add a network time to get an [`Instant`], or subtract the origin from an instant to get network
/// time. It is signed because following a faster neighbour moves it back, eventually to before the
/// clock's own start.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeOrigin(i64);

impl TimeOrigin {
    pub(super) fn at(instant: Instant) -> Self {
        Self(instant.as_micros() as i64)
    }

    /// Moves the origin later, or earlier if `micros` is negative.
    pub(super) fn shift(&mut self, micros: i64) {
        self.0 += micros;
    }
}

impl Add<Duration> for TimeOrigin {
    type Output = Instant;

    fn add(self, time: Duration) -> Instant {
        Instant::from_micros(time.as_micros().saturating_add_signed(self.0))
    }
}

impl Sub<TimeOrigin> for Instant {
    type Output = Duration;

    fn sub(self, origin: TimeOrigin) -> Duration {
        Duration::from_micros(self.as_micros().saturating_add_signed(-origin.0))
    }
}
