//! Models a board's power switch, and counts the wake-ups of its processor.

use micros::{Duration, Instant};

use super::energy::Usage;

/// Tracks how long a board has been powered and how often its processor has woken.
#[derive(Default)]
pub(crate) struct PowerSupply {
    on_since: Option<Instant>,
    /// The powered time before `on_since`.
    powered: Duration,
    last_wake_up: Option<Instant>,
    wake_ups: u64,
}

impl PowerSupply {
    pub(crate) fn switch(&mut self, now: Instant, is_on: bool) {
        self.powered += now - self.on_since.unwrap_or(now);
        self.on_since = is_on.then_some(now);
    }

    /// Counts a wake-up. All the work that the processor does at one instant counts as one wake-up.
    pub(crate) fn wake(&mut self, at: Instant) {
        self.wake_ups += u64::from(self.last_wake_up.replace(at) != Some(at));
    }

    /// Adds the elapsed time, the powered time and the wake-ups to the usage of the board's radio.
    pub(crate) fn usage(&self, now: Instant, radio: Usage) -> Usage {
        Usage {
            elapsed: now - Instant::ZERO,
            powered: self.powered + (now - self.on_since.unwrap_or(now)),
            wake_ups: self.wake_ups,
            ..radio
        }
    }
}
