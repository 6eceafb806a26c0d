//! Scans for beacons, within an energy budget.
//!
//! The device listens for a *dwell*, which covers one beacon interval, and then sleeps for a
//! quarter of the time that it has scanned so far. So it finds a coordinator that was away for a
//! time T within about T / 4.

use micros::{Duration, Instant};

use crate::schedule::Schedule;
use crate::scheduler::{RadioState, RxWindow};

/// The dwell when the schedule is not known yet. It is longer than the beacon interval at BO 7, and
/// doubles for SF11 and again for SF12.
const DEFAULT_DWELL: Duration = Duration::from_secs(130);
const MIN_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause in dwells, which keeps listening to 1 % of the time.
const MAX_PAUSE_DWELLS: u64 = 100;
/// After scanning for this long, the longest pause is doubled.
const SLOW_SCAN_AFTER: Duration = Duration::from_secs(48 * 3_600);

/// The timing of a passive scan on the common channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scan {
    began: Instant,
    /// When the current or next dwell starts.
    open: Instant,
    dwell: Duration,
    /// Whether the scan is for a different network. If so, its first dwell accepts any network
    /// except the last one heard. If not, the first dwell accepts only that network.
    seeks_other_network: bool,
}

impl Scan {
    /// Starts a scan for any network.
    pub(super) fn new(spreading_factor: u8, now: Instant) -> Self {
        Self {
            began: now,
            open: now,
            dwell: DEFAULT_DWELL * (1 << spreading_factor.saturating_sub(10)),
            seeks_other_network: false,
        }
    }

    /// Starts a scan for beacons that are as far apart as those of a known schedule.
    pub(super) fn for_schedule(
        schedule: &Schedule,
        seeks_other_network: bool,
        now: Instant,
    ) -> Self {
        let interval = schedule.beacon_interval();
        Self {
            began: now,
            open: now,
            dwell: interval + interval / 16,
            seeks_other_network,
        }
    }

    /// Returns whether a beacon ends the scan, given whether it has the PAN ID and the epoch of the
    /// network last heard. After the first dwell, any beacon does.
    pub(super) fn accepts(&self, same_pan: bool, same_epoch: bool) -> bool {
        self.open != self.began
            || if self.seeks_other_network {
                !(same_pan && same_epoch)
            } else {
                same_pan
            }
    }

    /// Returns the current dwell, or schedules the next if that is over.
    pub(super) fn window(&mut self, radio: &RadioState, now: Instant) -> RxWindow {
        if radio.listen_start(self.dwell_window(), now).is_none() {
            let scanned = now - self.began;
            let longest = self.dwell * (MAX_PAUSE_DWELLS << u8::from(scanned > SLOW_SCAN_AFTER));
            self.open = now + (scanned / 4).max(MIN_PAUSE).min(longest);
        }
        self.dwell_window()
    }

    /// Returns the window of the current or next dwell. The first dwell is twice as long, so that a
    /// coordinator is still found if one beacon is lost.
    fn dwell_window(&self) -> RxWindow {
        let dwells = if self.open == self.began { 2 } else { 1 };
        RxWindow::common(self.open, self.open + self.dwell * dwells)
    }
}
