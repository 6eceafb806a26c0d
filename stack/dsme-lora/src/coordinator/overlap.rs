//! Detects that a neighbour's beacons overlap this coordinator's.
//!
//! Coordinators that start without hearing each other can send their beacons at the same time, and
//! then no device receives either. A radio cannot listen while it sends. So a coordinator that
//! receives nothing from devices, and too few beacons from its neighbours, occasionally skips a
//! beacon and listens instead.

use micros::{Duration, Instant};

use crate::placement::Placement;
use crate::service::Counters;

/// The number of beacons between two checks, for the coordinator of beacon slot 0. Each later slot
/// adds one, so that two coordinators seldom skip the same beacon.
const CHECK_PERIOD: u32 = 16;

/// Decides when to skip a beacon, and recognises an overlapping one.
#[derive(Default)]
pub(super) struct OverlapDetector {
    /// The number of the beacon at the last check.
    checked_at_beacon: u32,
    /// The value of the counter `frames_received` at the last check.
    frames_at_check: u32,
    /// The value of the counter `neighbour_beacons` at the last check.
    beacons_at_check: u32,
    /// When the last skipped beacon would have started.
    skipped_beacon: Option<Instant>,
}

impl OverlapDetector {
    /// Returns whether to skip beacon `number`, which is due `at`.
    pub(super) fn should_skip_beacon(
        &mut self,
        number: u32,
        at: Instant,
        placement: Placement,
        counters: &Counters,
    ) -> bool {
        let period = CHECK_PERIOD + u32::from(placement.beacon_slot);
        if number - self.checked_at_beacon < period {
            return false;
        }
        let (frames, beacons) = (counters.frames_received, counters.neighbour_beacons);
        let expected = period * u32::from(placement.coordinators - 1);
        let misses_a_neighbour = beacons - self.beacons_at_check + period / 2 < expected;
        let suspects_overlap = frames == self.frames_at_check && misses_a_neighbour;
        (
            self.checked_at_beacon,
            self.frames_at_check,
            self.beacons_at_check,
        ) = (number, frames, beacons);
        self.skipped_beacon = suspects_overlap.then_some(at);
        suspects_overlap
    }

    /// Returns when the last skipped beacon would have started.
    pub(super) fn skipped_beacon(&self) -> Option<Instant> {
        self.skipped_beacon
    }

    /// Returns whether a neighbour's beacon that began at `start` would have overlapped the skipped
    /// one. A beacon lasts at most `longest`.
    pub(super) fn is_overlap(&mut self, start: Instant, longest: Duration) -> bool {
        (self.skipped_beacon.take_if(|ours| start < *ours + longest)).is_some()
    }
}
