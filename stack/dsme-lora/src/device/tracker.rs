//! Follows one coordinator's beacons.

use micros::{Duration, Instant};

use super::clock::{Clock, Estimator, Fix};
use super::habits::beacons_per_rest;
use crate::agenda::{MARGIN, MIN_LEAD, Radio, Window};
use crate::lease::Lease;
use crate::params::Windows;
use crate::phy::{lock_time, spare_preamble};
use crate::placement::Hopping;
use crate::radio::LEAD;
use crate::schedule::Schedule;
use crate::wire::beacon::Beacon;

/// aMaxLostBeacons: misses in a row after which the device stops sending and searches.
const MAX_MISSED: u32 = 4;
/// Each of the last 32 beacons that was missed earlier allows one more, up to this many: on a
/// lossy link a run of misses is no sign that the coordinator has gone.
const MAX_EXTRA_MISSED: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Tracker {
    pub pan: u16,
    pub epoch: u16,
    pub schedule: Schedule,
    pub hopping: Hopping,
    pub association_permit: bool,
    estimator: Estimator,
    /// The last beacon heard.
    pub last: u32,
    /// The first beacon that has not passed.
    pub upcoming: u32,
    /// The first beacon that an idle device needs.
    rest_until: u32,
    /// The beacon that the receiver has been turned on for.
    pub trying: Option<u32>,
    /// A bit for each beacon listened for, set if it was missed. The latest is lowest.
    history: u32,
}

impl Tracker {
    pub fn new(beacon: &Beacon<'_>, schedule: Schedule, fix: Fix) -> Self {
        Self {
            pan: beacon.pan,
            epoch: beacon.epoch,
            schedule,
            hopping: beacon.hopping,
            association_permit: false,
            estimator: Estimator::new(fix),
            last: beacon.number,
            upcoming: beacon.number.saturating_add(1),
            rest_until: 0,
            trying: None,
            history: 0,
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.estimator.clock
    }

    /// Takes in a beacon, unless it shows that the coordinator has restarted or is another.
    pub fn follow(&mut self, beacon: &Beacon<'_>, schedule: Schedule, fix: Fix) -> bool {
        let same = (self.pan, self.epoch, self.schedule) == (beacon.pan, beacon.epoch, schedule)
            && beacon.number > self.last
            && self.estimator.continues(fix);
        if same {
            self.estimator.observe(fix);
            *self = Self {
                estimator: self.estimator,
                history: self.history << 1,
                association_permit: beacon.association_permit,
                ..Self::new(beacon, schedule, fix)
            };
        }
        same
    }

    /// Lets an idle device sleep through the next beacons.
    pub fn rest(&mut self, lease: Lease) {
        let beacons = beacons_per_rest(&self.schedule, lease, self.clock());
        self.rest_until = self.last.saturating_add(beacons);
    }

    /// Makes the next beacon one that the device needs.
    pub fn wake(&mut self) {
        self.rest_until = 0;
    }

    fn missed(&self) -> u32 {
        self.history.trailing_ones()
    }

    pub fn is_lost(&self) -> bool {
        let earlier = self.history.count_ones() - self.missed();
        self.missed() >= MAX_MISSED + earlier.min(MAX_EXTRA_MISSED)
    }

    /// Moves past the beacons that can no longer be heard, and says whether one was missed.
    pub fn advance(&mut self, radio: &Radio, now: Instant) -> bool {
        let current = self.schedule.beacon_of(self.slot_at(now));
        self.upcoming = self.upcoming.max(current);
        let window = self.beacon_window(self.upcoming, Windows::Measured);
        if radio.entry(window, now).is_none() {
            self.upcoming = self.upcoming.saturating_add(1);
        }
        let missed = self
            .trying
            .take_if(|tried| *tried < self.upcoming)
            .is_some();
        if missed {
            self.history = self.history << 1 | 1;
            self.wake();
        }
        missed
    }

    /// The beacon to listen for next.
    pub fn next_beacon(&self, idle: bool) -> u32 {
        self.upcoming.max(if idle { self.rest_until } else { 0 })
    }

    pub fn slot_at(&self, now: Instant) -> u64 {
        self.schedule.slot_at(self.clock().remote(now))
    }

    pub fn beacon_window(&self, number: u32, windows: Windows) -> Window {
        let start = self.schedule.beacon_start(number);
        self.window(start, start, windows)
    }

    pub fn slot_window(&self, slot: u64, windows: Windows) -> Window {
        let schedule = &self.schedule;
        self.window(
            schedule.slot_start(slot),
            schedule.frame_start(slot),
            windows,
        )
    }

    /// For a frame of the feed that has just begun, since a window opens within the preamble, and
    /// for the next.
    pub fn feed_windows(&self, now: Instant) -> [Window; 2] {
        let time = self.clock().remote(now);
        [
            time - lock_time(self.schedule.orders().spreading_factor),
            time,
        ]
        .map(|after| {
            let start = self.schedule.feed_after(after);
            self.window(start, start, Windows::Measured)
        })
    }

    fn window(&self, slot_start: Duration, frame_start: Duration, windows: Windows) -> Window {
        let clock = self.clock();
        let at = clock.local(frame_start);
        // A miss may mean that the rate has changed by more than was allowed for.
        let widening = if clock.is_calibrated() && !self.is_lost() {
            1 + self.missed()
        } else {
            1
        };
        let margin = clock.uncertainty(at) * widening.into();
        let margin = margin.min(self.schedule.beacon_interval() / 2);
        let factor = self.schedule.orders().spreading_factor;
        let mut window = Window::common(at - margin, at + margin + lock_time(factor));
        if windows == Windows::WholeSlot {
            let end = clock.local(slot_start + self.schedule.slot());
            window.open = window.open.min(clock.local(slot_start));
            window.close = window.close.max(end - LEAD - MIN_LEAD);
        } else {
            window.open += spare_preamble(factor);
            // It stays longer than a lock takes, so that a late poll can still enter it.
            window.close = window.close.max(window.open + lock_time(factor) + MARGIN);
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
