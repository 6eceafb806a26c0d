//! Follows one coordinator's beacons.

use micros::{Duration, Instant};

use super::clock::{Clock, ClockEstimator, SyncPoint};
use super::idle::idle_beacon_stride;
use crate::scheduler::{TIMING_MARGIN, MIN_LEAD_TIME, RadioState, RxWindow};
use crate::gts::GtsAllocation;
use crate::params::RxWindowMode;
use crate::phy::{lock_time, skippable_preamble};
use crate::placement::HoppingSpec;
use crate::radio::LEAD_TIME;
use crate::schedule::Schedule;
use crate::wire::beacon::Beacon;

/// aMaxLostBeacons: misses in a row after which the device stops sending and searches.
const MAX_LOST_BEACONS: u32 = 4;
/// Each of the last 32 beacons that was missed earlier allows one more, up to this many: on a
/// lossy link a run of misses is no sign that the coordinator has gone.
const MAX_EXTRA_LOST_BEACONS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct BeaconTracker {
    pub pan_id: u16,
    pub epoch: u16,
    pub schedule: Schedule,
    pub hopping: HoppingSpec,
    pub association_permit: bool,
    estimator: ClockEstimator,
    /// The last beacon heard.
    pub last_heard: u32,
    /// The first beacon that has not passed.
    pub upcoming: u32,
    /// The first beacon that an idle device needs.
    skip_until: u32,
    /// The beacon that the receiver has been turned on for.
    pub listening_for: Option<u32>,
    /// A bit for each beacon listened for, set if it was missed. The latest is lowest.
    miss_history: u32,
}

impl BeaconTracker {
    pub fn new(beacon: &Beacon<'_>, schedule: Schedule, fix: SyncPoint) -> Self {
        Self {
            pan_id: beacon.pan_id,
            epoch: beacon.epoch,
            schedule,
            hopping: beacon.hopping,
            association_permit: false,
            estimator: ClockEstimator::new(fix),
            last_heard: beacon.number,
            upcoming: beacon.number.saturating_add(1),
            skip_until: 0,
            listening_for: None,
            miss_history: 0,
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.estimator.clock
    }

    /// Takes in a beacon, unless it shows that the coordinator has restarted or is another.
    pub fn handle_beacon(&mut self, beacon: &Beacon<'_>, schedule: Schedule, fix: SyncPoint) -> bool {
        let same = (self.pan_id, self.epoch, self.schedule) == (beacon.pan_id, beacon.epoch, schedule)
            && beacon.number > self.last_heard
            && self.estimator.is_consistent(fix);
        if same {
            self.estimator.observe(fix);
            *self = Self {
                estimator: self.estimator,
                miss_history: self.miss_history << 1,
                association_permit: beacon.association_permit,
                ..Self::new(beacon, schedule, fix)
            };
        }
        same
    }

    /// Lets an idle device sleep through the next beacons.
    pub fn skip_idle_beacons(&mut self, lease: GtsAllocation) {
        let beacons = idle_beacon_stride(&self.schedule, lease, self.clock());
        self.skip_until = self.last_heard.saturating_add(beacons);
    }

    /// Makes the next beacon one that the device needs.
    pub fn require_next_beacon(&mut self) {
        self.skip_until = 0;
    }

    fn missed_in_a_row(&self) -> u32 {
        self.miss_history.trailing_ones()
    }

    pub fn is_lost(&self) -> bool {
        let earlier = self.miss_history.count_ones() - self.missed_in_a_row();
        self.missed_in_a_row() >= MAX_LOST_BEACONS + earlier.min(MAX_EXTRA_LOST_BEACONS)
    }

    /// Moves past the beacons that can no longer be heard, and says whether one was missed.
    pub fn advance(&mut self, radio: &RadioState, now: Instant) -> bool {
        let current = self.schedule.beacon_of_slot(self.slot_at(now));
        self.upcoming = self.upcoming.max(current);
        let window = self.beacon_window(self.upcoming, RxWindowMode::Measured);
        if radio.listen_start(window, now).is_none() {
            self.upcoming = self.upcoming.saturating_add(1);
        }
        let missed = self
            .listening_for
            .take_if(|tried| *tried < self.upcoming)
            .is_some();
        if missed {
            self.miss_history = self.miss_history << 1 | 1;
            self.require_next_beacon();
        }
        missed
    }

    /// The beacon to listen for next.
    pub fn next_beacon(&self, idle: bool) -> u32 {
        self.upcoming.max(if idle { self.skip_until } else { 0 })
    }

    pub fn slot_at(&self, now: Instant) -> u64 {
        self.schedule.slot_at(self.clock().remote(now))
    }

    pub fn beacon_window(&self, number: u32, windows: RxWindowMode) -> RxWindow {
        let start = self.schedule.beacon_start(number);
        self.window(start, start, windows)
    }

    pub fn slot_window(&self, slot: u64, windows: RxWindowMode) -> RxWindow {
        let schedule = &self.schedule;
        self.window(
            schedule.slot_start(slot),
            schedule.frame_start(slot),
            windows,
        )
    }

    /// For a frame of the feed that has just begun, since a window opens within the preamble, and
    /// for the next.
    pub fn multicast_windows(&self, now: Instant) -> [RxWindow; 2] {
        let time = self.clock().remote(now);
        [
            time - lock_time(self.schedule.config().spreading_factor),
            time,
        ]
        .map(|after| {
            let start = self.schedule.next_multicast_start(after);
            self.window(start, start, RxWindowMode::Measured)
        })
    }

    fn window(&self, slot_start: Duration, frame_start: Duration, windows: RxWindowMode) -> RxWindow {
        let clock = self.clock();
        let at = clock.local(frame_start);
        // A miss may mean that the rate has changed by more than was allowed for.
        let widening = if clock.is_calibrated() && !self.is_lost() {
            1 + self.missed_in_a_row()
        } else {
            1
        };
        let margin = clock.uncertainty(at) * widening.into();
        let margin = margin.min(self.schedule.beacon_interval() / 2);
        let factor = self.schedule.config().spreading_factor;
        let mut window = RxWindow::common(at - margin, at + margin + lock_time(factor));
        if windows == RxWindowMode::WholeSlot {
            let end = clock.local(slot_start + self.schedule.slot());
            window.open = window.open.min(clock.local(slot_start));
            window.close = window.close.max(end - LEAD_TIME - MIN_LEAD_TIME);
        } else {
            window.open += skippable_preamble(factor);
            // It stays longer than a lock takes, so that a late poll can still enter it.
            window.close = window.close.max(window.open + lock_time(factor) + TIMING_MARGIN);
        }
        window
    }

    /// Whether a frame that starts `at` is sure to stay inside its slot.
    pub fn may_send(&self, at: Instant) -> bool {
        self.clock().is_calibrated() && self.clock().uncertainty(at) <= self.schedule.guard()
    }

    /// When `periods` backoff periods have passed.
    pub fn after_periods(&self, now: Instant, periods: u32) -> Instant {
        let clock = self.clock();
        clock.local(self.schedule.after_periods(clock.remote(now), periods))
    }
}
