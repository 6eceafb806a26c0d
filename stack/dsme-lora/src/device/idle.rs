//! How much a device listens when all goes well.

use micros::{Duration, Instant};

use super::clock::Clock;
use crate::scheduler::TIMING_MARGIN;
use crate::gts::GtsAllocation;
use crate::phy::{lock_time, skippable_preamble};
use crate::schedule::Schedule;
use crate::wire::beacon::ELEMENT_HEADER;

/// An idle device hears a beacon about once for each of its slots, within these bounds. Raising
/// them saves energy, and a restarted coordinator goes unnoticed for longer.
const MIN_BEACON_GAP: Duration = Duration::from_secs(2 * 60);
const MAX_BEACON_GAP: Duration = Duration::from_secs(16 * 60);

/// Beacons that may be lost after a rest before the clock is too uncertain to send by.
const SPARE_BEACONS: u64 = 2;

/// From one beacon that an idle device hears to the next, while its clock stays good enough.
pub(super) fn idle_beacon_stride(schedule: &Schedule, lease: GtsAllocation, clock: &Clock) -> u32 {
    let interval = schedule.beacon_interval();
    let gap = (lease.downlink.or(lease.uplink)).map_or(Duration::ZERO, |cell| cell.gap(schedule));
    let longest = gap.clamp(MIN_BEACON_GAP, MAX_BEACON_GAP) + interval;
    let holdover = clock.holdover(schedule.guard()) - interval * SPARE_BEACONS;
    (holdover.min(longest) / interval.as_micros()).as_micros() as u32
}

/// For estimates of energy: a device with measured windows, long after it has joined.
#[derive(Clone, Copy, Debug)]
pub struct IdleListening {
    schedule: Schedule,
    allocation: GtsAllocation,
}

impl IdleListening {
    pub fn new(schedule: Schedule, lease: GtsAllocation) -> Self {
        Self { schedule, allocation: lease }
    }

    /// The longest time between beacons that it hears.
    pub fn max_beacon_gap(&self) -> Duration {
        let beacons = idle_beacon_stride(&self.schedule, self.allocation, &Clock::settled());
        self.schedule.beacon_interval() * beacons.max(1).into()
    }

    /// How long its receiver is on for a frame of this airtime, this long after a beacon.
    pub fn reception_time(&self, airtime: Duration, since_beacon: Duration) -> Duration {
        let uncertainty = Clock::settled().uncertainty(Instant::ZERO + since_beacon);
        uncertainty + airtime - skippable_preamble(self.schedule.config().spreading_factor)
    }

    /// How long its receiver is on for a frame that does not come.
    pub fn empty_window_time(&self, since_beacon: Duration) -> Duration {
        let lock = lock_time(self.schedule.config().spreading_factor);
        let uncertainty = Clock::settled().uncertainty(Instant::ZERO + since_beacon);
        (self.reception_time(uncertainty + lock, since_beacon)).max(lock + TIMING_MARGIN)
    }

    /// The airtime of a beacon that acknowledges slots up to this GTS of its last cycle, or none.
    pub fn beacon_airtime(&self, highest_gts: Option<u16>) -> Duration {
        let schedule = &self.schedule;
        let earlier = schedule.ack_bits() - usize::from(schedule.gts_count());
        let acks = highest_gts.map(|gts| ELEMENT_HEADER + (earlier + usize::from(gts)) / 8 + 1);
        schedule.airtime(schedule.bare_beacon_len() + acks.unwrap_or(0))
    }
}
