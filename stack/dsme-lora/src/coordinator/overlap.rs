//! Finding out that a neighbour's beacons overlap ours.
//!
//! Coordinators that start without hearing each other can send their beacons at the same time, and
//! then no device hears either. A radio cannot listen while it sends, so a coordinator that hears
//! neither its devices nor its neighbours now and then leaves out a beacon, and listens instead.

use micros::{Duration, Instant};

use crate::placement::Placement;
use crate::service::Counters;

/// The coordinator of slot 0 looks back over this many beacons. Each later slot takes one more, so
/// that two of them seldom leave out the same beacon.
const CHECK_PERIOD: u32 = 16;

#[derive(Default)]
pub(super) struct OverlapDetector {
    /// The number of the beacon that began this period, and what had been heard until then.
    since: u32,
    frames: u32,
    beacons: u32,
    /// When the beacon that was left out last would have started.
    skipped_beacon: Option<Instant>,
}

impl OverlapDetector {
    /// Whether to leave out beacon `number`, which is due `at`.
    pub fn should_skip_beacon(
        &mut self,
        (number, at): (u32, Instant),
        placement: Placement,
        counters: &Counters,
    ) -> bool {
        let period = CHECK_PERIOD + u32::from(placement.beacon_slot);
        if number - self.since < period {
            return false;
        }
        let (frames, beacons) = (counters.frames_received, counters.neighbour_beacons);
        let expected = period * u32::from(placement.coordinators - 1);
        let misses_a_neighbour = beacons - self.beacons + period / 2 < expected;
        let is_alone = frames == self.frames && misses_a_neighbour;
        (self.since, self.frames, self.beacons) = (number, frames, beacons);
        self.skipped_beacon = is_alone.then_some(at);
        is_alone
    }

    /// When the beacon that was left out last would have started.
    pub fn skipped_beacon(&self) -> Option<Instant> {
        self.skipped_beacon
    }

    /// Whether a beacon that began at `start` would have overlapped the one that was left out.
    /// Beacons last at most `longest`.
    pub fn is_overlap(&mut self, start: Instant, longest: Duration) -> bool {
        (self.skipped_beacon.take_if(|ours| start < *ours + longest)).is_some()
    }
}
