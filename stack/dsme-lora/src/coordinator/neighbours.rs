//! Keeps a coordinator synchronised with its neighbours, so that each one's beacon has its own
//! slot.
//!
//! Before its first beacon a coordinator makes an *initial scan* of the common channel, and takes
//! its timing from any neighbour that it receives. From then on it listens in the other beacon
//! slots, and adjusts its network time to follow the neighbour that has run longest.

use micros::{Duration, Instant, count};

use super::origin::TimeOrigin;
use super::overlap::OverlapDetector;
use super::steering::Steering;
use super::task::RadioTask;
use crate::phy::lock_time;
use crate::placement::Placement;
use crate::radio::{FrameBytes, LEAD_TIME};
use crate::schedule::Schedule;
use crate::scheduler::{RadioScheduler, ReceivedFrame, RxWindow};
use crate::service::Counters;
use crate::superframe::{HoppingSpec, SuperframeConfig};
use crate::wire::Frame;
use crate::wire::beacon::Beacon;

/// The length of the initial scan in beacon intervals, for the coordinator of beacon slot 0. Each
/// later slot adds the same again. So when coordinators are switched on together, one starts first
/// and the others take their timing from it.
const INITIAL_SCAN_INTERVALS: u64 = 3;

/// The coordinator's own beacon timing, which [`Neighbours::handle_frame`] reads and may change.
pub(super) struct OwnBeacons<'a> {
    pub pan_id: u16,
    pub schedule: &'a Schedule,
    pub origin: &'a mut TimeOrigin,
    /// The number of the next beacon.
    pub next_number: u32,
    /// The earliest time at which the duty ledger holds the airtime of a beacon.
    pub beacon_allowed_at: Instant,
}

impl OwnBeacons<'_> {
    fn next_start(&self) -> Instant {
        *self.origin + self.schedule.beacon_start(self.next_number)
    }
}

/// The start time and sequence number that this coordinator's next beacon should have, as worked
/// out from a neighbour's beacon.
#[derive(Clone, Copy)]
struct Alignment {
    start: Instant,
    /// The beacon sequence number in the count that all neighbours share.
    bsn: u8,
}

/// What a coordinator knows of the others in its range.
pub(super) struct Neighbours {
    placement: Placement,
    hopping: HoppingSpec,
    /// Whether the timing has been taken from a neighbour, or there is none to take it from.
    is_aligned: bool,
    overlap: OverlapDetector,
    steering: Steering,
}

impl Neighbours {
    pub(super) fn new(placement: Placement, schedule: &Schedule, now: Instant) -> Self {
        let sd_index = placement.beacon_slot * placement.beacon_spacing(schedule);
        Self {
            placement,
            hopping: HoppingSpec {
                channel_offset: placement.channel_offset.into(),
                sd_index: sd_index.min(HoppingSpec::MAX_SD_INDEX as u8),
                bsn_offset: 0,
            },
            is_aligned: placement.coordinators == 1,
            overlap: OverlapDetector::default(),
            steering: Steering::new(now),
        }
    }

    /// Returns whether the placement leaves room for other coordinators.
    pub(super) fn are_expected(&self) -> bool {
        self.placement.coordinators > 1
    }

    /// Returns the hopping parameters for this coordinator's beacons and uplinks.
    pub(super) fn hopping(&self) -> HoppingSpec {
        self.hopping
    }

    /// Returns how long the coordinator listens before its first beacon.
    pub(super) fn initial_scan_time(&self, schedule: &Schedule) -> Duration {
        let intervals = INITIAL_SCAN_INTERVALS * (u64::from(self.placement.beacon_slot) + 1);
        schedule.beacon_interval() * (intervals * u64::from(!self.is_aligned))
    }

    /// Returns whether to skip beacon `number`, which is due `at`, and listen for an overlapping
    /// one.
    pub(super) fn should_skip_beacon(
        &mut self,
        number: u32,
        at: Instant,
        counters: &Counters,
    ) -> bool {
        (self.overlap).should_skip_beacon(number, at, self.placement, counters)
    }

    /// Offers the scheduler the windows in which to listen for neighbours: the initial scan, the
    /// time of a skipped beacon, and the neighbours' beacon slots before this coordinator's beacon
    /// `next_number`.
    pub(super) fn plan(
        &self,
        schedule: &Schedule,
        origin: TimeOrigin,
        next_number: u32,
        now: Instant,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) {
        let mut listen = |open, close| {
            scheduler.offer_window(RxWindow::common(open, close), RadioTask::Neighbour)
        };
        if !self.is_aligned {
            listen(now, origin + Duration::ZERO);
        }
        if let Some(start) = self.overlap.skipped_beacon() {
            listen(start - LEAD_TIME, start + schedule.max_frame_airtime());
        }
        if next_number == 0 {
            return;
        }
        let own_slot = self.placement.beacon_slot;
        for slot in (0..self.placement.coordinators).filter(|&slot| slot != own_slot) {
            let superframes = slot.abs_diff(own_slot) * self.placement.beacon_spacing(schedule);
            let apart = schedule.superframe() * superframes.into();
            let before_next = match slot < own_slot {
                true => apart,
                false => schedule.beacon_interval() - apart,
            };
            let start = origin + (schedule.beacon_start(next_number) - before_next);
            let lock = lock_time(schedule.config().spreading_factor);
            listen(start - schedule.guard(), start + schedule.guard() + lock);
        }
    }

    /// Adjusts the coordinator's timing if the frame is the beacon of a correctly placed neighbour.
    pub(super) fn handle_frame(
        &mut self,
        received: &ReceivedFrame<'_>,
        own: OwnBeacons<'_>,
        now: Instant,
        counters: &mut Counters,
    ) {
        let buffer = &mut FrameBytes::new();
        let frame = match received.frame {
            Frame::Secured(secured_frame) => secured_frame.unsecure(None, buffer),
            frame => Some(frame),
        };
        let Some(Frame::Beacon(beacon)) = frame else {
            return;
        };
        if self.clashes_with(&beacon, &own) {
            return count(&mut counters.clashing_neighbours);
        }
        count(&mut counters.neighbour_beacons);
        let start = received.end - own.schedule.airtime(received.len);
        let alignment = self.alignment_after(&beacon, start, own.schedule);
        if own.next_number == 0 && !self.is_aligned {
            self.align(alignment, own, now);
        } else if (self.overlap).is_overlap(start, own.schedule.max_frame_airtime()) {
            self.realign(alignment, own);
        } else {
            self.follow(&beacon, alignment, &own, now);
        }
    }

    /// Applies the shift of network time that [`Steering`] has accumulated. Call this only in the
    /// CAP, so that it does not move a beacon or slot that is about to start.
    pub(super) fn steer(&mut self, origin: &mut TimeOrigin, schedule: &Schedule, now: Instant) {
        origin.shift(self.steering.take_shift(schedule.beacon_interval(), now));
    }

    /// Returns whether a neighbour has another schedule, or this coordinator's PAN ID, beacon slot
    /// or channel offset.
    fn clashes_with(&self, beacon: &Beacon<'_>, own: &OwnBeacons<'_>) -> bool {
        let ours = own.schedule.config();
        let theirs = SuperframeConfig {
            spreading_factor: ours.spreading_factor,
            secured: ours.secured,
            ..beacon.config
        };
        theirs != ours
            || beacon.pan_id == own.pan_id
            || beacon.hopping.sd_index == self.hopping.sd_index
            || beacon.hopping.channel_offset == self.hopping.channel_offset
    }

    /// Works out when this coordinator's next beacon should start, given a neighbour's beacon that
    /// began at `start`.
    fn alignment_after(
        &self,
        beacon: &Beacon<'_>,
        start: Instant,
        schedule: &Schedule,
    ) -> Alignment {
        let (ours, theirs) = (self.hopping.sd_index, beacon.hopping.sd_index);
        // After a neighbour with a later slot, ours is in the next common beacon interval.
        let intervals = u8::from(theirs >= ours);
        let bsn = (beacon.number as u8).wrapping_add(beacon.hopping.bsn_offset);
        Alignment {
            start: start
                + schedule.beacon_interval() * intervals.into()
                + schedule.superframe() * ours.into()
                - schedule.superframe() * theirs.into(),
            bsn: bsn.wrapping_add(intervals),
        }
    }

    /// Ends the initial scan, and sets the time of beacon 0 from the alignment. If that time is too
    /// near or the duty limit does not allow it, beacon 0 comes whole beacon intervals later.
    fn align(&mut self, alignment: Alignment, own: OwnBeacons<'_>, now: Instant) {
        let Alignment { mut start, mut bsn } = alignment;
        while start < own.beacon_allowed_at.max(now) + LEAD_TIME {
            (start, bsn) = (start + own.schedule.beacon_interval(), bsn.wrapping_add(1));
        }
        *own.origin = TimeOrigin::at(start);
        (self.is_aligned, self.hopping.bsn_offset) = (true, bsn);
    }

    /// Resolves an overlap by bringing the next beacon forward, so that network time never runs
    /// backward. Devices that still followed the old timing have to join again.
    fn realign(&mut self, alignment: Alignment, own: OwnBeacons<'_>) {
        let advance = own.next_start() - alignment.start;
        own.origin.shift(-(advance.as_micros() as i64));
        self.hopping.bsn_offset = alignment.bsn.wrapping_sub(own.next_number as u8);
    }

    /// Passes the timing error to [`Steering`]. A neighbour is ignored if it started later than
    /// this coordinator, or if the error is more than two guard times.
    fn follow(
        &mut self,
        beacon: &Beacon<'_>,
        alignment: Alignment,
        own: &OwnBeacons<'_>,
        now: Instant,
    ) {
        let error_us = alignment.start.as_micros() as i64 - own.next_start().as_micros() as i64;
        if let Some(age) = beacon.number.checked_sub(own.next_number)
            && error_us.unsigned_abs() <= 2 * own.schedule.guard().as_micros()
        {
            (self.steering).observe(age, error_us, own.schedule.beacon_interval(), now);
        }
    }
}
