//! Getting out from under a neighbour's beacon.
//!
//! Coordinators that start without hearing each other can send their beacons at the same time, and
//! then no device hears either. A radio cannot listen while it sends, so a coordinator that hears
//! neither its devices nor its neighbours now and then leaves out a beacon, and listens instead.

use micros::{Duration, Instant};

use crate::placement::Placement;
use crate::service::Counters;

/// The coordinator of slot 0 looks back over this many beacons. Each later slot takes one more, so
/// that two of them seldom leave out the same beacon.
const PERIOD: u32 = 16;

/// A coordinator moves its beacon this far, in µs. Drift takes hours to undo that.
const CLEARANCE: i64 = 600_000;

#[derive(Default)]
pub(super) struct Overlap {
    /// The number of the beacon that began this period, and what had been heard until then.
    since: u32,
    frames: u32,
    beacons: u32,
    /// When the beacon that was left out last would have started.
    left_out: Option<Instant>,
    /// By how many µs network time is still to be moved later, or if negative earlier.
    shift: i64,
}

impl Overlap {
    /// Whether to leave out beacon `number`, which is due `at`.
    pub fn leaves_out(
        &mut self,
        (number, at): (u32, Instant),
        placement: Placement,
        counters: &Counters,
    ) -> bool {
        let period = PERIOD + u32::from(placement.slot);
        if number - self.since < period {
            return false;
        }
        let (frames, beacons) = (counters.frames_received, counters.neighbour_beacons);
        let expected = period * u32::from(placement.of - 1);
        let misses_a_neighbour = beacons - self.beacons + period / 2 < expected;
        let is_alone = frames == self.frames && misses_a_neighbour && self.shift == 0;
        (self.since, self.frames, self.beacons) = (number, frames, beacons);
        self.left_out = is_alone.then_some(at);
        is_alone
    }

    /// When the beacon that was left out last would have started.
    pub fn left_out(&self) -> Option<Instant> {
        self.left_out
    }

    /// Takes note of another coordinator's beacon. Beacons last at most `longest`.
    pub fn on_beacon(&mut self, start: Instant, longest: Duration) {
        if let Some(ours) = self.left_out.take_if(|ours| start < *ours + longest) {
            self.shift = if start < ours { CLEARANCE } else { -CLEARANCE };
        }
    }

    /// Which way network time is to be steered: 1 for later, -1 for earlier, or 0.
    pub fn direction(&self) -> i64 {
        self.shift.signum()
    }

    /// Network time has been moved by this many µs.
    pub fn on_steered(&mut self, moved: i64) {
        self.shift = self.direction() * (self.shift.abs() - moved.abs()).max(0);
    }
}
