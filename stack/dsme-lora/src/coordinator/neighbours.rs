//! Keeping step with other coordinators, so that each one's beacon has its slot.
//!
//! A coordinator listens before its first beacon, and takes its timing from any neighbour that it
//! hears. From then on it steers its network time after the oldest neighbour, gently enough that
//! its devices see only a clock with another rate.

use micros::{Duration, Instant, count};

use super::Coordinator;
use super::origin::Origin;
use super::overlap::Overlap;
use super::plan::Task;
use crate::agenda::{Agenda, Heard, Window};
use crate::phy::lock_time;
use crate::placement::{Hopping, Placement};
use crate::radio::{FrameBytes, LEAD};
use crate::schedule::{Orders, Schedule};
use crate::wire::Frame;
use crate::wire::beacon::Beacon;

/// Beacon intervals for which the coordinator of slot 0 listens first. Each later slot listens as
/// much longer, so that of those switched on together, one leads.
const SURVEY: u64 = 3;

const BILLION: i64 = 1_000_000_000;

/// The most that network time is steered, in parts per billion. Neighbours' beacons cannot be
/// authenticated, so this also bounds what a false one can do.
const MAX_RATE: i64 = 150_000;

/// A leader that has not been heard for this many intervals gives way to a younger one.
const LEADER_LASTS: u64 = 4;

pub(super) struct Neighbours {
    pub placement: Placement,
    pub hopping: Hopping,
    pub overlap: Overlap,
    is_aligned: bool,
    /// The rate that keeps step, and a correction of the phase that lasts for one interval after
    /// `heard`. Both are in parts per billion.
    rate: i64,
    correction: i64,
    /// How many beacons older the leader is, and when it was last heard.
    leader_age: u32,
    heard: Instant,
    /// Until when steering has been applied, and what was left over, in billionths of a µs.
    steered: Instant,
    remainder: i64,
}

impl Neighbours {
    pub fn new(placement: Placement, schedule: &Schedule, now: Instant) -> Self {
        Self {
            placement,
            hopping: Hopping {
                offset: placement.channel_offset.into(),
                beacon_slot: (placement.slot * placement.stride(schedule)).min(7),
                bsn_lead: 0,
            },
            overlap: Overlap::default(),
            is_aligned: placement.of == 1,
            rate: 0,
            correction: 0,
            leader_age: 0,
            heard: now,
            steered: now,
            remainder: 0,
        }
    }

    /// How long the coordinator listens before its first beacon.
    pub fn survey(&self, schedule: &Schedule) -> Duration {
        let intervals = SURVEY * (u64::from(self.placement.slot) + 1);
        schedule.beacon_interval() * (intervals * u64::from(!self.is_aligned))
    }
}

impl Coordinator<'_> {
    /// Offers the survey, or the next beacon slots of the others.
    pub(super) fn plan_neighbours(&self, now: Instant, agenda: &mut Agenda<Task>) {
        let (schedule, placement) = (&self.schedule, self.neighbours.placement);
        if !self.neighbours.is_aligned {
            let survey = Window::common(now, self.origin + Duration::ZERO);
            agenda.listen(survey, Task::Neighbour);
        }
        if let Some(start) = self.neighbours.overlap.left_out() {
            let window = Window::common(start - LEAD, start + schedule.longest_airtime());
            agenda.listen(window, Task::Neighbour);
        }
        let interval = schedule.beacon_interval();
        let next = schedule.beacon_start(self.bulletin.number);
        for slot in (0..placement.of).filter(|&slot| slot != placement.slot) {
            let apart = u64::from(slot.abs_diff(placement.slot) * placement.stride(schedule));
            let before_next = match slot < placement.slot {
                true => schedule.superframe() * apart,
                false => interval - schedule.superframe() * apart,
            };
            let start = self.origin + (next - before_next);
            let late = schedule.guard() + lock_time(self.radio.spreading_factor);
            if self.bulletin.number > 0 {
                let window = Window::common(start - schedule.guard(), start + late);
                agenda.listen(window, Task::Neighbour);
            }
        }
    }

    pub(super) fn hear_neighbour(&mut self, heard: &Heard<'_>, now: Instant) {
        let buffer = &mut FrameBytes::new();
        let frame = match heard.frame {
            Frame::Sealed(sealed) => sealed.open(None, buffer),
            frame => Some(frame),
        };
        let Some(Frame::Beacon(beacon)) = frame else {
            return;
        };
        let start = heard.end - self.schedule.airtime(heard.len);
        let own = self.schedule.orders();
        let orders = Orders {
            spreading_factor: own.spreading_factor,
            secured: own.secured,
            ..beacon.orders
        };
        let (ours, theirs) = (self.neighbours.hopping, beacon.hopping);
        if orders != own
            || beacon.pan == self.pan
            || theirs.beacon_slot == ours.beacon_slot
            || theirs.offset == ours.offset
        {
            return count(&mut self.counters.clashing_neighbours);
        }
        count(&mut self.counters.neighbour_beacons);
        // When a beacon of ours would follow it, if we were in step.
        let (superframe, interval) = (self.schedule.superframe(), self.schedule.beacon_interval());
        let is_earlier = theirs.beacon_slot < ours.beacon_slot;
        let due = start + interval * u64::from(!is_earlier) + superframe * ours.beacon_slot.into()
            - superframe * theirs.beacon_slot.into();
        let bsn = (beacon.number as u8).wrapping_add(theirs.bsn_lead);
        let bsn = bsn.wrapping_add(u8::from(!is_earlier));
        if self.bulletin.number == 0 && !self.neighbours.is_aligned {
            self.align(due, bsn, now);
        } else if (self.neighbours.overlap).is_overlap(start, self.schedule.longest_airtime()) {
            self.realign(due, bsn);
        } else {
            self.follow(&beacon, due, now);
        }
    }

    /// Puts the first beacon at `due`, whose BSN is `bsn`, or a whole number of intervals later.
    fn align(&mut self, mut due: Instant, mut bsn: u8, now: Instant) {
        let affordable = self.budget.bucket.ready(self.schedule.beacon_airtime());
        while due < affordable.max(now) + LEAD {
            (due, bsn) = (due + self.schedule.beacon_interval(), bsn.wrapping_add(1));
        }
        self.origin = Origin::at(due);
        (self.neighbours.is_aligned, self.neighbours.hopping.bsn_lead) = (true, bsn);
    }

    /// Brings the next beacon forward to `due`, so that network time never runs backward. Devices
    /// that still followed the old timing have to join again.
    fn realign(&mut self, due: Instant, bsn: u8) {
        self.origin
            .shift(-((self.next_beacon() - due).as_micros() as i64));
        self.neighbours.hopping.bsn_lead = bsn.wrapping_sub(self.bulletin.number as u8);
    }

    /// A proportional-integral loop, which settles in some 20 beacons.
    fn follow(&mut self, beacon: &Beacon<'_>, due: Instant, now: Instant) {
        let interval = self.schedule.beacon_interval();
        let planned = self.origin + self.schedule.beacon_start(self.bulletin.number);
        let error = due.as_micros() as i64 - planned.as_micros() as i64;
        let it = &mut self.neighbours;
        let Some(age) = beacon.number.checked_sub(self.bulletin.number) else {
            return;
        };
        let leads = age >= it.leader_age || now - it.heard > interval * LEADER_LASTS;
        if leads && error.unsigned_abs() <= 2 * self.schedule.guard().as_micros() {
            let error = error * BILLION / interval.as_micros() as i64;
            it.rate = (it.rate + error / 32).clamp(-MAX_RATE, MAX_RATE);
            (it.correction, it.leader_age, it.heard) = (error / 4, age, now);
        }
    }

    /// Moves network time on by its steering. Call it only in the CAP, where no start is near.
    pub(super) fn steer(&mut self, now: Instant) {
        let (it, interval) = (&mut self.neighbours, self.schedule.beacon_interval());
        let since = core::mem::replace(&mut it.steered, now);
        let correction = it.correction * i64::from(now - it.heard <= interval);
        let rate = (it.rate + correction).clamp(-MAX_RATE, MAX_RATE);
        it.remainder += rate * (now - since).min(interval).as_micros() as i64;
        self.origin.shift(it.remainder / BILLION);
        it.remainder %= BILLION;
    }
}
