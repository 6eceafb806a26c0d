//! Looking for beacons, within an energy budget.
//!
//! The device listens for a dwell, which covers one beacon interval, and then sleeps for a quarter
//! of the time that it has searched so far. So it finds a coordinator that was away for a time T
//! within about T / 4.

use micros::{Duration, Instant};

use crate::scheduler::{RadioState, RxWindow};
use crate::schedule::Schedule;

/// Outlasts a beacon interval of order 7. It doubles for SF11 and again for SF12.
const DEFAULT_DWELL: Duration = Duration::from_secs(130);
const MIN_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause in dwells, which keeps listening to 1 % of the time.
const MAX_PAUSE_DWELLS: u64 = 100;
/// After this long, pauses are twice that.
const SLOW_SCAN_AFTER: Duration = Duration::from_secs(48 * 3_600);

#[derive(Clone, Copy, Debug)]
pub struct Scan {
    began: Instant,
    open: Instant,
    dwell: Duration,
    /// Whether the first dwell is for any network but the last one, or for that one alone.
    seeks_other_network: bool,
}

impl Scan {
    /// A search for any network.
    pub fn new(spreading_factor: u8, now: Instant) -> Self {
        Self {
            began: now,
            open: now,
            dwell: DEFAULT_DWELL * (1 << spreading_factor.saturating_sub(10)),
            seeks_other_network: false,
        }
    }

    /// A search for beacons as far apart as those of a known schedule.
    pub fn for_schedule(schedule: &Schedule, elsewhere: bool, now: Instant) -> Self {
        let interval = schedule.beacon_interval();
        Self {
            began: now,
            open: now,
            dwell: interval + interval / 16,
            seeks_other_network: elsewhere,
        }
    }

    /// Whether a beacon ends the search, given whether it has the PAN id and the epoch of the
    /// network last heard.
    pub fn accepts(&self, same_pan: bool, same_epoch: bool) -> bool {
        self.open != self.began
            || if self.seeks_other_network {
                !(same_pan && same_epoch)
            } else {
                same_pan
            }
    }

    /// The current or next dwell.
    pub fn window(&mut self, radio: &RadioState, now: Instant) -> RxWindow {
        if radio.listen_start(self.dwell_window(), now).is_none() {
            let searched = now - self.began;
            let longest = self.dwell * (MAX_PAUSE_DWELLS << u8::from(searched > SLOW_SCAN_AFTER));
            self.open = now + (searched / 4).max(MIN_PAUSE).min(longest);
        }
        self.dwell_window()
    }

    /// The first is twice as long, so that one lost beacon does not hide a coordinator.
    fn dwell_window(&self) -> RxWindow {
        let dwells = if self.open == self.began { 2 } else { 1 };
        RxWindow::common(self.open, self.open + self.dwell * dwells)
    }
}
