//! Tracks one coordinator's beacons, and computes receive windows from them.

use micros::{Duration, Instant};

use super::clock::{Clock, ClockEstimator, SyncPoint};
use super::idle::idle_beacon_stride;
use crate::gts::GtsAllocation;
use crate::params::RxWindowMode;
use crate::phy::{lock_time, skippable_preamble};
use crate::radio::LEAD_TIME;
use crate::schedule::Schedule;
use crate::scheduler::{MIN_LEAD_TIME, RadioState, RxWindow, TIMING_MARGIN};
use crate::superframe::HoppingSpec;
use crate::wire::beacon::Beacon;

/// The number of beacons missed in a row after which a device stops sending and scans
/// (aMaxLostBeacons).
pub const MAX_LOST_BEACONS: u32 = 4;
/// The most that [`MAX_LOST_BEACONS`] is raised by on a lossy link, where several misses in a row
/// do not show that the coordinator has gone. Each earlier miss among the last
/// [`BEACON_HISTORY_LEN`] beacons raises it by one.
pub const MAX_EXTRA_LOST_BEACONS: u32 = 3;
/// The number of beacons for which a device remembers whether it missed them: one bit each.
pub const BEACON_HISTORY_LEN: u32 = u32::BITS;

/// What a device knows of one network from its beacons: identity, schedule and clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct BeaconTracker {
    pub pan_id: u16,
    pub epoch: u16,
    pub schedule: Schedule,
    pub hopping: HoppingSpec,
    pub association_permit: bool,
    estimator: ClockEstimator,
    /// The number of the last beacon received.
    pub last_beacon: u32,
    /// The number of the first beacon whose time has not passed.
    pub upcoming_beacon: u32,
    /// The number of the first beacon that an idle device needs.
    skip_until: u32,
    /// The number of the beacon for which the receiver has been turned on.
    pub listening_for: Option<u32>,
    /// A bit for each beacon listened for, set if it was missed. The latest is the lowest bit.
    miss_history: u32,
}

impl BeaconTracker {
    pub(super) fn new(beacon: &Beacon<'_>, schedule: Schedule, point: SyncPoint) -> Self {
        Self {
            pan_id: beacon.pan_id,
            epoch: beacon.epoch,
            schedule,
            hopping: beacon.hopping,
            association_permit: false,
            estimator: ClockEstimator::new(point),
            last_beacon: beacon.number,
            upcoming_beacon: beacon.number.saturating_add(1),
            skip_until: 0,
            listening_for: None,
            miss_history: 0,
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.estimator.clock
    }

    /// Updates the tracker from a beacon. Returns false, and changes nothing, if the beacon is from
    /// a restarted or different coordinator.
    pub(super) fn handle_beacon(
        &mut self,
        beacon: &Beacon<'_>,
        schedule: Schedule,
        point: SyncPoint,
    ) -> bool {
        let same = (self.pan_id, self.epoch, self.schedule)
            == (beacon.pan_id, beacon.epoch, schedule)
            && beacon.number > self.last_beacon
            && self.estimator.is_consistent(point);
        if same {
            self.estimator.observe(point);
            *self = Self {
                estimator: self.estimator,
                miss_history: self.miss_history << 1,
                association_permit: beacon.association_permit,
                ..Self::new(beacon, schedule, point)
            };
        }
        same
    }

    /// Lets an idle device sleep through the next beacons.
    pub(super) fn skip_idle_beacons(&mut self, allocation: GtsAllocation) {
        let beacons = idle_beacon_stride(&self.schedule, allocation, self.clock());
        self.skip_until = self.last_beacon.saturating_add(beacons);
    }

    /// Makes the device listen for the next beacon even if it is idle.
    pub(super) fn require_next_beacon(&mut self) {
        self.skip_until = 0;
    }

    fn missed_in_a_row(&self) -> u32 {
        self.miss_history.trailing_ones()
    }

    /// Returns whether so many beacons have been missed that the device must scan.
    pub(super) fn is_lost(&self) -> bool {
        let earlier = self.miss_history.count_ones() - self.missed_in_a_row();
        self.missed_in_a_row() >= MAX_LOST_BEACONS + earlier.min(MAX_EXTRA_LOST_BEACONS)
    }

    /// Moves past the beacons that can no longer be received. Returns whether one that the device
    /// listened for was missed.
    pub(super) fn advance(&mut self, radio: &RadioState, now: Instant) -> bool {
        let current = self.schedule.beacon_of_slot(self.slot_at(now));
        self.upcoming_beacon = self.upcoming_beacon.max(current);
        let window = self.beacon_window(self.upcoming_beacon, RxWindowMode::Measured);
        if radio.listen_start(window, now).is_none() {
            self.upcoming_beacon = self.upcoming_beacon.saturating_add(1);
        }
        let missed = self
            .listening_for
            .take_if(|tried| *tried < self.upcoming_beacon)
            .is_some();
        if missed {
            self.miss_history = self.miss_history << 1 | 1;
            self.require_next_beacon();
        }
        missed
    }

    /// Returns the number of the beacon to listen for next.
    pub(super) fn next_beacon(&self, idle: bool) -> u32 {
        self.upcoming_beacon
            .max(if idle { self.skip_until } else { 0 })
    }

    pub(super) fn slot_at(&self, now: Instant) -> u64 {
        self.schedule.slot_at(self.clock().remote(now))
    }

    pub(super) fn beacon_window(&self, number: u32, windows: RxWindowMode) -> RxWindow {
        let start = self.schedule.beacon_start(number);
        self.window(start, start, windows)
    }

    pub(super) fn slot_window(&self, slot: u64, windows: RxWindowMode) -> RxWindow {
        let schedule = &self.schedule;
        self.window(
            schedule.slot_start(slot),
            schedule.frame_start(slot),
            windows,
        )
    }

    /// Returns the windows for the next two multicast frames. The first frame may just have begun,
    /// and can still be received because a window opens partway through the preamble.
    pub(super) fn multicast_windows(&self, now: Instant) -> [RxWindow; 2] {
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

    /// Returns the window for a frame that is due at network time `frame_start`, widened by the
    /// clock's uncertainty.
    fn window(
        &self,
        slot_start: Duration,
        frame_start: Duration,
        windows: RxWindowMode,
    ) -> RxWindow {
        let clock = self.clock();
        let at = clock.local(frame_start);
        // A missed beacon may mean that the clock's rate has changed by more than its error bound,
        // so each miss widens the window.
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
            // The window stays open longer than a lock takes, so that a late poll can still enter
            // it.
            window.close = window
                .close
                .max(window.open + lock_time(factor) + TIMING_MARGIN);
        }
        window
    }

    /// Returns whether the clock is accurate enough to keep a frame that starts `at` inside its
    /// slot.
    pub(super) fn may_send(&self, at: Instant) -> bool {
        self.clock().is_calibrated() && self.clock().uncertainty(at) <= self.schedule.guard()
    }

    /// Returns the instant at which `periods` backoff periods have passed since `now`.
    pub(super) fn after_periods(&self, now: Instant, periods: u32) -> Instant {
        let clock = self.clock();
        clock.local(self.schedule.after_periods(clock.remote(now), periods))
    }
}
