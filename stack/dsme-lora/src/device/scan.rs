//! Looking for beacons, within an energy budget.
//!
//! The device listens for a dwell, which covers one beacon interval, and then sleeps for a quarter
//! of the time that it has searched so far. So it finds a coordinator that was away for a time T
//! within about T / 4.

use micros::{Duration, Instant};

use crate::agenda::{Radio, Window};
use crate::schedule::Schedule;

/// Outlasts a beacon interval of order 7. It doubles for SF11 and again for SF12.
const FIRST_DWELL: Duration = Duration::from_secs(130);
const MIN_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause in dwells, which keeps listening to 1 % of the time.
const MAX_PAUSE: u64 = 100;
/// After this long, pauses are twice that.
const PATIENCE: Duration = Duration::from_secs(48 * 3_600);

#[derive(Clone, Copy, Debug)]
pub struct Scan {
    began: Instant,
    open: Instant,
    dwell: Duration,
    /// Whether the first dwell is for any network but the last one, or for that one alone.
    elsewhere: bool,
}

impl Scan {
    /// A search for any network.
    pub fn new(spreading_factor: u8, now: Instant) -> Self {
        Self {
            began: now,
            open: now,
            dwell: FIRST_DWELL * (1 << spreading_factor.saturating_sub(10)),
            elsewhere: false,
        }
    }

    /// A search for beacons as far apart as those of a known schedule.
    pub fn knowing(schedule: &Schedule, elsewhere: bool, now: Instant) -> Self {
        let interval = schedule.beacon_interval();
        Self {
            began: now,
            open: now,
            dwell: interval + interval / 16,
            elsewhere,
        }
    }

    /// Whether a beacon ends the search, given whether it has the PAN id and the epoch of the
    /// network last heard.
    pub fn accepts(&self, same_pan: bool, same_epoch: bool) -> bool {
        self.open != self.began
            || if self.elsewhere {
                !(same_pan && same_epoch)
            } else {
                same_pan
            }
    }

    /// The current or next dwell.
    pub fn window(&mut self, radio: &Radio, now: Instant) -> Window {
        if radio.entry(self.dwell_window(), now).is_none() {
            let searched = now - self.began;
            let longest = self.dwell * (MAX_PAUSE << u8::from(searched > PATIENCE));
            self.open = now + (searched / 4).max(MIN_PAUSE).min(longest);
        }
        self.dwell_window()
    }

    /// The first is twice as long, so that one lost beacon does not hide a coordinator.
    fn dwell_window(&self) -> Window {
        let dwells = if self.open == self.began { 2 } else { 1 };
        Window::common(self.open, self.open + self.dwell * dwells)
    }
}
