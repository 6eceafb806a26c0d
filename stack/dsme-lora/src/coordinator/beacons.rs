//! Composes the coordinator's beacons.

use heapless::Vec;
use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use crate::radio::FrameBytes;
use crate::schedule::MAX_ACK_BITS;
use crate::service::{ShortAddress, SiteStatus, TxStatus};
use crate::wire::Address;
use crate::wire::beacon::{
    Beacon, ELEMENT_HEADER, Element, MAX_PENDING_ADDRESSES, PAYLOAD_OVERHEAD, REKEY_LEN,
    contains_address,
};

/// How many expelled devices the beacons name at a time. A further one displaces the oldest, which
/// is named again when it is next heard.
const MAX_NOTICES: usize = 4;
/// How long an expelled device is named. It is longer than an idle device sleeps through beacons.
const NOTICE_TIME: Duration = Duration::from_secs(20 * 60);
/// An expelled device is named in this many further beacons, since it may miss some.
const NOTICE_REPEATS: u32 = 4;

/// Identifies a frame received in an uplink GTS, so that the next beacon can acknowledge it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckToken {
    /// The number of the beacon that can carry the acknowledgement.
    pub(super) beacon: u32,
    /// The frame's bit in that beacon's bitmap.
    pub(super) bit: u16,
}

/// The content that is collected for the next beacon.
pub(super) struct NextBeacon {
    pub number: u32,
    acks: [u8; MAX_ACK_BITS / 8],
    /// The expelled devices to name, each with the number of the last beacon that names it.
    expulsion_notices: Vec<(ShortAddress, u32), MAX_NOTICES>,
    /// An instant, and the Unix time in microseconds at that instant.
    pub utc: Option<(Instant, u64)>,
    pub site_status: SiteStatus,
}

impl NextBeacon {
    pub const FIRST: Self = Self {
        number: 0,
        acks: [0; _],
        expulsion_notices: Vec::new(),
        utc: None,
        site_status: SiteStatus {
            epoch: 0,
            backhaul_down: false,
        },
    };

    /// Sets a frame's bit. Returns false if its beacon has already been sent.
    pub fn acknowledge(&mut self, receipt: AckToken) -> bool {
        let in_time = receipt.beacon == self.number;
        if in_time {
            self.acks[usize::from(receipt.bit / 8)] |= 1 << (receipt.bit % 8);
        }
        in_time
    }

    /// Stops naming a short address as expelled.
    pub fn withdraw_notice(&mut self, short: ShortAddress) {
        self.expulsion_notices.retain(|(named, _)| *named != short);
    }

    /// Moves on to a later beacon. Acknowledgement bits are valid for one beacon only, so they are
    /// cleared.
    pub fn advance_to(&mut self, number: u32) {
        self.number = number;
        self.acks.fill(0);
        self.expulsion_notices.retain(|(_, last)| *last >= number);
    }

    /// Appends the acknowledgement bitmap, then as many expulsion notices as fit, and then the site
    /// status if there is still room. The notices start with a different one in each beacon.
    fn append(&self, elements: &mut FrameBytes, room: usize) {
        if let Some(last) = self.acks.iter().rposition(|&byte| byte != 0) {
            Element::Acks(&self.acks[..=last]).append(elements, room);
        }
        let fitting = room.saturating_sub(elements.len() + ELEMENT_HEADER) / 2;
        let named: Vec<u8, { 2 * MAX_NOTICES }> = (self.expulsion_notices.iter().cycle())
            .skip(self.number as usize % self.expulsion_notices.len().max(1))
            .take(self.expulsion_notices.len().min(fitting))
            .flat_map(|(short, _)| short.0.to_le_bytes())
            .collect();
        if !named.is_empty() {
            Element::Expelled(&named).append(elements, room);
        }
        if self.site_status != SiteStatus::default() {
            Element::SiteStatus(self.site_status).append(elements, room);
        }
    }
}

impl Coordinator<'_> {
    /// Returns when the next beacon starts. It is composed a few milliseconds earlier.
    pub fn next_beacon(&self) -> Instant {
        self.origin + self.schedule.beacon_start(self.next_beacon.number)
    }

    /// Makes the coming beacons tell a device that it is not associated.
    pub(super) fn announce_expulsion(&mut self, short: ShortAddress) {
        let beacons = NOTICE_TIME.as_micros() / self.schedule.beacon_interval().as_micros();
        let bulletin = &mut self.next_beacon;
        bulletin.withdraw_notice(short);
        let last = (bulletin.number).saturating_add(beacons as u32 + NOTICE_REPEATS);
        if let Err(notice) = bulletin.expulsion_notices.push((short, last)) {
            bulletin.expulsion_notices.rotate_left(1);
            bulletin.expulsion_notices[MAX_NOTICES - 1] = notice;
        }
    }

    /// Returns the longest payload that fits into a beacon beside a full bitmap and a key
    /// announcement.
    pub(super) fn max_beacon_payload(&self) -> usize {
        let acks = match self.params.beacon_acks {
            true => ELEMENT_HEADER + self.schedule.ack_bits().div_ceil(8),
            false => 0,
        };
        let fixed = self.schedule.bare_beacon_len() + self.schedule.if_secured(REKEY_LEN);
        self.schedule.max_frame_len() - fixed - acks - PAYLOAD_OVERHEAD
    }

    /// Returns whether the coordinator accepts association requests, which needs airtime for the
    /// frames that follow.
    ///
    /// None is accepted in the first beacon interval: a device that received a beacon before the
    /// restart may use its old short address in the CAP until that beacon's interval ends.
    pub(super) fn permits_association(&self, last_beacon: u32, at: Instant) -> bool {
        let cushion = self
            .budget
            .downlink_reserve(self.devices.allocator.downlink_count(), at);
        last_beacon > 0
            && self
                .budget
                .allows(AirtimePriority::Association, cushion, at)
    }

    /// Composes the beacon that is due `at` and charges its airtime. Returns `None` if it cannot be
    /// sent.
    pub(super) fn compose_beacon(&mut self, at: Instant) -> Option<FrameBytes> {
        let number = self.next_beacon.number;
        let rich =
            (self.budget).allows(AirtimePriority::Data, self.schedule.max_frame_airtime(), at);
        let longest = match rich {
            true => self.schedule.max_frame_len(),
            false => self.schedule.essential_beacon_len(),
        };
        let room = longest - self.schedule.bare_beacon_len();
        let mut elements = FrameBytes::new();
        if let Some(rotation) = self.keys.advance_rotation(number) {
            rotation.append(&mut elements, room);
        }
        self.next_beacon.append(&mut elements, room);
        let (pending, broadcast_pending) = self.announce_indirect_frames(room - elements.len());
        self.load_payloads(&mut elements, room - pending.len());
        let frame = Beacon {
            pan_id: self.pan_id,
            epoch: self.epoch,
            number,
            config: self.schedule.config(),
            hopping: self.neighbours.hopping,
            association_permit: self.permits_association(number, at),
            broadcast_pending,
            timestamp: self.timestamp(at),
            pending_addresses: &pending,
            elements: &elements,
        }
        .emit();
        self.next_beacon.advance_to(number.saturating_add(1));
        let frame = self.secure_frame(frame, Address::BROADCAST)?;
        if !(self.budget).try_spend(
            AirtimePriority::Beacon,
            self.schedule.airtime(frame.len()),
            at,
        ) {
            count(&mut self.counters.missed_beacons);
            return None;
        }
        count(&mut self.counters.beacons);
        Some(frame)
    }

    /// Returns Unix time if it is known and fits the field, and otherwise network time.
    fn timestamp(&self, at: Instant) -> u64 {
        let utc = self.next_beacon.utc.map(|(then, utc)| {
            (Duration::from_micros(utc) + (at - then) - (then - at)).as_micros()
        });
        let network_time = (at - self.origin).as_micros() & ((1 << 48) - 1);
        (utc.filter(|utc| (1 << 48..1 << 55).contains(utc))).unwrap_or(network_time)
    }

    /// Returns the pending address list, in at most `room` bytes, and whether a broadcast follows.
    ///
    /// Indirect broadcasts are released to the CAP, and frames that have been announced too often
    /// expire.
    fn announce_indirect_frames(
        &mut self,
        room: usize,
    ) -> (Vec<u8, { 2 * MAX_PENDING_ADDRESSES }>, bool) {
        let (mut listed, mut broadcast) = (Vec::new(), false);
        for frame in self.queue.frames_mut() {
            let (FrameState::Indirect(beacons), to) = (frame.state, frame.short_address()) else {
                continue;
            };
            if to == ShortAddress::BROADCAST {
                (frame.state, broadcast) = (FrameState::Cap(None), true);
            } else if beacons == 0 {
                count(&mut self.counters.expired);
                frame.abandon();
            } else if contains_address(&listed, to)
                || listed.len() + 2 <= room && listed.extend_from_slice(&to.0.to_le_bytes()).is_ok()
            {
                frame.state = FrameState::Indirect(beacons - 1);
            }
        }
        (listed, broadcast)
    }

    /// Moves queued payloads into the beacon, oldest first, until one does not fit.
    fn load_payloads(&mut self, elements: &mut FrameBytes, room: usize) {
        let frames = self.queue.frames_mut().iter_mut();
        for frame in frames.filter(|frame| frame.state == FrameState::Beacon) {
            if !Element::Payload(frame.short_address(), &frame.payload).append(elements, room) {
                break;
            }
            frame.state = FrameState::Done(TxStatus::Unconfirmed);
        }
    }
}
