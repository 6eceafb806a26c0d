//! How much an idle device listens: the rule that the device follows, and estimates for planning.

use micros::{Duration, Instant};

use super::clock::Clock;
use crate::gts::GtsAllocation;
use crate::phy::{lock_time, skippable_preamble};
use crate::schedule::Schedule;
use crate::scheduler::TIMING_MARGIN;
use crate::wire::beacon::ELEMENT_HEADER;

/// An idle device receives about one beacon for each of its slots, but the time between those
/// beacons is kept from this lower bound to [`MAX_BEACON_GAP`]. Raising either bound saves energy,
/// but a device takes longer to notice that its coordinator has restarted.
const MIN_BEACON_GAP: Duration = Duration::from_secs(2 * 60);
/// The upper bound that goes with [`MIN_BEACON_GAP`].
const MAX_BEACON_GAP: Duration = Duration::from_secs(16 * 60);

/// After skipping beacons, a device must be able to miss this many more before its clock is too
/// uncertain for sending.
const SPARE_BEACONS: u64 = 2;

/// Returns the number of beacon intervals from one beacon that an idle device receives to the next.
pub(super) fn idle_beacon_stride(
    schedule: &Schedule,
    allocation: GtsAllocation,
    clock: &Clock,
) -> u32 {
    let interval = schedule.beacon_interval();
    let gap =
        (allocation.downlink.or(allocation.uplink)).map_or(Duration::ZERO, |gts| gts.gap(schedule));
    let longest = gap.clamp(MIN_BEACON_GAP, MAX_BEACON_GAP) + interval;
    let holdover = clock.holdover(schedule.guard()) - interval * SPARE_BEACONS;
    (holdover.min(longest) / interval.as_micros()).as_micros() as u32
}

/// Estimates the listening time of a device with [measured windows](crate::RxWindowMode::Measured)
/// long after it has joined, for predicting its energy use.
#[derive(Clone, Copy, Debug)]
pub struct IdleListening {
    schedule: Schedule,
    allocation: GtsAllocation,
}

impl IdleListening {
    /// Describes a device with this allocation.
    pub fn new(schedule: Schedule, allocation: GtsAllocation) -> Self {
        Self {
            schedule,
            allocation,
        }
    }

    /// Returns the longest time between two beacons that the device receives.
    pub fn max_beacon_gap(&self) -> Duration {
        let beacons = idle_beacon_stride(&self.schedule, self.allocation, &Clock::settled());
        self.schedule.beacon_interval() * beacons.max(1).into()
    }

    /// Returns how long the receiver is on for a frame of this airtime, `since_beacon` after the
    /// last beacon received.
    pub fn reception_time(&self, airtime: Duration, since_beacon: Duration) -> Duration {
        let uncertainty = Clock::settled().uncertainty(Instant::ZERO + since_beacon);
        uncertainty + airtime - skippable_preamble(self.schedule.config().spreading_factor)
    }

    /// Returns how long the receiver is on for a frame that does not come.
    pub fn empty_window_time(&self, since_beacon: Duration) -> Duration {
        let lock = lock_time(self.schedule.config().spreading_factor);
        let uncertainty = Clock::settled().uncertainty(Instant::ZERO + since_beacon);
        (self.reception_time(uncertainty + lock, since_beacon)).max(lock + TIMING_MARGIN)
    }

    /// Returns the airtime of a beacon that acknowledges slots up to this GTS index in the last
    /// multi-superframe of its interval. With `None` it acknowledges nothing.
    pub fn beacon_airtime(&self, highest_gts: Option<u16>) -> Duration {
        let schedule = &self.schedule;
        let earlier = schedule.ack_bits() - usize::from(schedule.gts_count());
        let acks = highest_gts.map(|gts| ELEMENT_HEADER + (earlier + usize::from(gts)) / 8 + 1);
        schedule.airtime(schedule.bare_beacon_len() + acks.unwrap_or(0))
    }
}
