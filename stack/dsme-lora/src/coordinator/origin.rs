//! The start of network time on a coordinator's own clock.

use core::ops::{Add, Sub};

use micros::{Duration, Instant};

/// When beacon 0 started, in microseconds. Keeping step with a faster neighbour moves it back,
/// in the end to before the clock's own start.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeOrigin(i64);

impl TimeOrigin {
    pub fn at(instant: Instant) -> Self {
        Self(instant.as_micros() as i64)
    }

    pub fn shift(&mut self, micros: i64) {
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
