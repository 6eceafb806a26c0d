//! Keeping step with other coordinators, so that each one's beacon has its slot.
//!
//! A coordinator listens before its first beacon, and takes its timing from any neighbour that it
//! hears. From then on it steers its network time after the oldest neighbour, gently enough that
//! its devices see only a clock with another rate.

use micros::{Duration, Instant, count};

use super::Coordinator;
use super::origin::TimeOrigin;
use super::overlap::OverlapDetector;
use super::radio_tasks::RadioTask;
use crate::phy::lock_time;
use crate::placement::Placement;
use crate::radio::{FrameBytes, LEAD_TIME};
use crate::schedule::Schedule;
use crate::scheduler::{RadioScheduler, ReceivedFrame, RxWindow};
use crate::superframe::HoppingSpec;
use crate::superframe::SuperframeConfig;
use crate::wire::Frame;
use crate::wire::beacon::Beacon;

/// Beacon intervals for which the coordinator of slot 0 listens first. Each later slot listens as
/// much longer, so that of those switched on together, one leads.
const SURVEY_INTERVALS: u64 = 3;

const BILLION: i64 = 1_000_000_000;

/// The most that network time is steered, in parts per billion. Neighbours' beacons cannot be
/// authenticated, so this also bounds what a false one can do.
const MAX_RATE_PPB: i64 = 150_000;

/// A leader that has not been heard for this many intervals gives way to a younger one.
const LEADER_TIMEOUT_INTERVALS: u64 = 4;

pub(super) struct Neighbours {
    pub placement: Placement,
    pub hopping: HoppingSpec,
    pub overlap: OverlapDetector,
    is_aligned: bool,
    /// The rate that keeps step, and a correction of the phase that lasts for one interval after
    /// `heard`. Both are in parts per billion.
    rate_ppb: i64,
    correction_ppb: i64,
    /// How many beacons older the leader is, and when it was last heard.
    leader_age: u32,
    leader_heard_at: Instant,
    /// Until when steering has been applied, and what was left over, in billionths of a µs.
    steered_until: Instant,
    remainder: i64,
}

impl Neighbours {
    pub fn new(placement: Placement, schedule: &Schedule, now: Instant) -> Self {
        Self {
            placement,
            hopping: HoppingSpec {
                channel_offset: placement.channel_offset.into(),
                sd_index: (placement.beacon_slot * placement.beacon_spacing(schedule)).min(7),
                bsn_offset: 0,
            },
            overlap: OverlapDetector::default(),
            is_aligned: placement.coordinators == 1,
            rate_ppb: 0,
            correction_ppb: 0,
            leader_age: 0,
            leader_heard_at: now,
            steered_until: now,
            remainder: 0,
        }
    }

    /// How long the coordinator listens before its first beacon.
    pub fn survey_time(&self, schedule: &Schedule) -> Duration {
        let intervals = SURVEY_INTERVALS * (u64::from(self.placement.beacon_slot) + 1);
        schedule.beacon_interval() * (intervals * u64::from(!self.is_aligned))
    }
}

impl Coordinator<'_> {
    /// Offers the survey, or the next beacon slots of the others.
    pub(super) fn plan_neighbours(&self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let (schedule, placement) = (&self.schedule, self.neighbours.placement);
        if !self.neighbours.is_aligned {
            let survey = RxWindow::common(now, self.origin + Duration::ZERO);
            agenda.offer_window(survey, RadioTask::Neighbour);
        }
        if let Some(start) = self.neighbours.overlap.skipped_beacon() {
            let window = RxWindow::common(start - LEAD_TIME, start + schedule.max_frame_airtime());
            agenda.offer_window(window, RadioTask::Neighbour);
        }
        let interval = schedule.beacon_interval();
        let next = schedule.beacon_start(self.next_beacon.number);
        for slot in (0..placement.coordinators).filter(|&slot| slot != placement.beacon_slot) {
            let apart = u64::from(
                slot.abs_diff(placement.beacon_slot) * placement.beacon_spacing(schedule),
            );
            let before_next = match slot < placement.beacon_slot {
                true => schedule.superframe() * apart,
                false => interval - schedule.superframe() * apart,
            };
            let start = self.origin + (next - before_next);
            let late = schedule.guard() + lock_time(self.radio.spreading_factor);
            if self.next_beacon.number > 0 {
                let window = RxWindow::common(start - schedule.guard(), start + late);
                agenda.offer_window(window, RadioTask::Neighbour);
            }
        }
    }

    pub(super) fn handle_neighbour_frame(&mut self, heard: &ReceivedFrame<'_>, now: Instant) {
        let buffer = &mut FrameBytes::new();
        let frame = match heard.frame {
            Frame::Secured(sealed) => sealed.unsecure(None, buffer),
            frame => Some(frame),
        };
        let Some(Frame::Beacon(beacon)) = frame else {
            return;
        };
        let start = heard.end - self.schedule.airtime(heard.len);
        let own = self.schedule.config();
        let orders = SuperframeConfig {
            spreading_factor: own.spreading_factor,
            secured: own.secured,
            ..beacon.config
        };
        let (ours, theirs) = (self.neighbours.hopping, beacon.hopping);
        if orders != own
            || beacon.pan_id == self.pan_id
            || theirs.sd_index == ours.sd_index
            || theirs.channel_offset == ours.channel_offset
        {
            return count(&mut self.counters.clashing_neighbours);
        }
        count(&mut self.counters.neighbour_beacons);
        // When a beacon of ours would follow it, if we were in step.
        let (superframe, interval) = (self.schedule.superframe(), self.schedule.beacon_interval());
        let is_earlier = theirs.sd_index < ours.sd_index;
        let due = start + interval * u64::from(!is_earlier) + superframe * ours.sd_index.into()
            - superframe * theirs.sd_index.into();
        let bsn = (beacon.number as u8).wrapping_add(theirs.bsn_offset);
        let bsn = bsn.wrapping_add(u8::from(!is_earlier));
        if self.next_beacon.number == 0 && !self.neighbours.is_aligned {
            self.align(due, bsn, now);
        } else if (self.neighbours.overlap).is_overlap(start, self.schedule.max_frame_airtime()) {
            self.realign(due, bsn);
        } else {
            self.follow_leader(&beacon, due, now);
        }
    }

    /// Puts the first beacon at `due`, whose BSN is `bsn`, or a whole number of intervals later.
    fn align(&mut self, mut due: Instant, mut bsn: u8, now: Instant) {
        let affordable = self
            .budget
            .ledger
            .affordable_at(self.schedule.beacon_airtime());
        while due < affordable.max(now) + LEAD_TIME {
            (due, bsn) = (due + self.schedule.beacon_interval(), bsn.wrapping_add(1));
        }
        self.origin = TimeOrigin::at(due);
        (
            self.neighbours.is_aligned,
            self.neighbours.hopping.bsn_offset,
        ) = (true, bsn);
    }

    /// Brings the next beacon forward to `due`, so that network time never runs backward. Devices
    /// that still followed the old timing have to join again.
    fn realign(&mut self, due: Instant, bsn: u8) {
        self.origin
            .shift(-((self.next_beacon() - due).as_micros() as i64));
        self.neighbours.hopping.bsn_offset = bsn.wrapping_sub(self.next_beacon.number as u8);
    }

    /// A proportional-integral loop, which settles in some 20 beacons.
    fn follow_leader(&mut self, beacon: &Beacon<'_>, due: Instant, now: Instant) {
        let interval = self.schedule.beacon_interval();
        let planned = self.origin + self.schedule.beacon_start(self.next_beacon.number);
        let error = due.as_micros() as i64 - planned.as_micros() as i64;
        let it = &mut self.neighbours;
        let Some(age) = beacon.number.checked_sub(self.next_beacon.number) else {
            return;
        };
        let leads =
            age >= it.leader_age || now - it.leader_heard_at > interval * LEADER_TIMEOUT_INTERVALS;
        if leads && error.unsigned_abs() <= 2 * self.schedule.guard().as_micros() {
            let error = error * BILLION / interval.as_micros() as i64;
            it.rate_ppb = (it.rate_ppb + error / 32).clamp(-MAX_RATE_PPB, MAX_RATE_PPB);
            (it.correction_ppb, it.leader_age, it.leader_heard_at) = (error / 4, age, now);
        }
    }

    /// Moves network time on by its steering. Call it only in the CAP, where no start is near.
    pub(super) fn steer(&mut self, now: Instant) {
        let (it, interval) = (&mut self.neighbours, self.schedule.beacon_interval());
        let since = core::mem::replace(&mut it.steered_until, now);
        let correction = it.correction_ppb * i64::from(now - it.leader_heard_at <= interval);
        let rate = (it.rate_ppb + correction).clamp(-MAX_RATE_PPB, MAX_RATE_PPB);
        it.remainder += rate * (now - since).min(interval).as_micros() as i64;
        self.origin.shift(it.remainder / BILLION);
        it.remainder %= BILLION;
    }
}
