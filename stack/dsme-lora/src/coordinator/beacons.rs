//! Composes the coordinator's beacons.

use heapless::Vec;
use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use super::task::RadioTask;
use crate::radio::FrameBytes;
use crate::schedule::MAX_ACK_BITS;
use crate::scheduler::{RadioScheduler, is_late};
use crate::service::{ShortAddress, SiteStatus, TxStatus};
use crate::wire::Address;
use crate::wire::beacon::{
    Beacon, ELEMENT_HEADER, Element, MAX_PENDING_ADDRESSES, PAYLOAD_OVERHEAD, REKEY_LEN,
    contains_address,
};

/// How many expelled devices the beacons list at a time. When the list is full, a new entry
/// replaces the oldest. The device that was dropped is listed again if it sends another frame.
const MAX_EXPELLED_LISTED: usize = 4;
/// For how long an expelled device is listed. This is longer than the time between two beacons that
/// an idle device receives.
const EXPELLED_LISTING_TIME: Duration = Duration::from_secs(20 * 60);
/// The number of beacons that list an expelled device after that time, in case it misses some.
const EXPELLED_EXTRA_BEACONS: u32 = 4;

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
    /// The expelled devices, each with the number of the last beacon that lists it.
    expelled: Vec<(ShortAddress, u32), MAX_EXPELLED_LISTED>,
    /// An instant, and the Unix time in microseconds at that instant.
    utc: Option<(Instant, u64)>,
    site_status: SiteStatus,
}

impl NextBeacon {
    pub(super) const FIRST: Self = Self {
        number: 0,
        acks: [0; _],
        expelled: Vec::new(),
        utc: None,
        site_status: SiteStatus {
            epoch: 0,
            backhaul_down: false,
        },
    };

    /// Sets a frame's bit. Returns false if its beacon has already been sent.
    fn acknowledge(&mut self, ack_token: AckToken) -> bool {
        let in_time = ack_token.beacon == self.number;
        if in_time {
            self.acks[usize::from(ack_token.bit / 8)] |= 1 << (ack_token.bit % 8);
        }
        in_time
    }

    /// Lists a short address as expelled in the next beacon and in `beacons` more.
    fn add_expelled(&mut self, short: ShortAddress, beacons: u32) {
        self.remove_expelled(short);
        let last = self.number.saturating_add(beacons);
        if let Err(entry) = self.expelled.push((short, last)) {
            self.expelled.rotate_left(1);
            self.expelled[MAX_EXPELLED_LISTED - 1] = entry;
        }
    }

    /// Stops listing a short address as expelled.
    pub(super) fn remove_expelled(&mut self, short: ShortAddress) {
        self.expelled.retain(|(named, _)| *named != short);
    }

    /// Moves on to a later beacon. Acknowledgement bits are valid for one beacon only, so they are
    /// cleared.
    fn advance_to(&mut self, number: u32) {
        self.number = number;
        self.acks.fill(0);
        self.expelled.retain(|(_, last)| *last >= number);
    }

    /// Appends the acknowledgement bitmap, then as many expelled addresses as fit, and then the
    /// site status if there is still room. The list of addresses is rotated from beacon to beacon,
    /// so that each is sent even if not all fit.
    fn append(&self, elements: &mut FrameBytes, room: usize) {
        if let Some(last) = self.acks.iter().rposition(|&byte| byte != 0) {
            Element::Acks(&self.acks[..=last]).append(elements, room);
        }
        let fitting = room.saturating_sub(elements.len() + ELEMENT_HEADER) / 2;
        let named: Vec<u8, { 2 * MAX_EXPELLED_LISTED }> = (self.expelled.iter().cycle())
            .skip(self.number as usize % self.expelled.len().max(1))
            .take(self.expelled.len().min(fitting))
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

    /// Sets a received frame's acknowledgement bit in the next beacon. If the beacon that should
    /// have carried the bit has already been sent, this only increments `late_receipts`.
    pub fn acknowledge(&mut self, ack_token: AckToken) {
        if !self.next_beacon.acknowledge(ack_token) {
            count(&mut self.counters.late_receipts);
        }
    }

    /// Sets the Unix time that beacons carry, as an instant and the Unix microseconds at that
    /// instant. With `None` they carry network time.
    pub fn set_utc(&mut self, utc: Option<(Instant, u64)>) {
        self.next_beacon.utc = utc;
    }

    /// Sets the site status that beacons carry from now on.
    pub fn set_site_status(&mut self, status: SiteStatus) {
        self.next_beacon.site_status = status;
    }

    /// Offers the next beacon to the scheduler. Beacons whose time has passed are counted as
    /// missed.
    pub(super) fn plan_beacon(&mut self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
        let start = |number| self.origin + self.schedule.beacon_start(number);
        while is_late(start(self.next_beacon.number), now) && self.next_beacon.number < u32::MAX {
            count(&mut self.counters.missed_beacons);
            self.next_beacon.advance_to(self.next_beacon.number + 1);
        }
        scheduler.offer_action(start(self.next_beacon.number), RadioTask::Beacon);
    }

    /// Returns the beacon that is due at `at`. Returns `None` if the beacon cannot be sent, or is
    /// skipped in order to listen for a neighbour's.
    pub(super) fn send_beacon(&mut self, at: Instant) -> Option<FrameBytes> {
        let number = self.next_beacon.number;
        if (self.neighbours).should_skip_beacon(number, at, &self.counters) {
            self.next_beacon.advance_to(number.saturating_add(1));
            return None;
        }
        self.compose_beacon(at)
    }

    /// Lists a short address as expelled in the coming beacons.
    pub(super) fn announce_expulsion(&mut self, short: ShortAddress) {
        let beacons =
            EXPELLED_LISTING_TIME.as_micros() / self.schedule.beacon_interval().as_micros();
        (self.next_beacon).add_expelled(short, beacons as u32 + EXPELLED_EXTRA_BEACONS);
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

    /// Composes the beacon that is due `at` and charges its airtime. Returns `None` if it cannot be
    /// sent.
    fn compose_beacon(&mut self, at: Instant) -> Option<FrameBytes> {
        let number = self.next_beacon.number;
        let is_airtime_plentiful =
            (self.budget).allows(AirtimePriority::Data, self.schedule.max_frame_airtime(), at);
        let longest = match is_airtime_plentiful {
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
            hopping: self.neighbours.hopping(),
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
            // Subtracting times saturates at zero, so only one of the two differences counts.
            (Duration::from_micros(utc) + (at - then) - (then - at)).as_micros()
        });
        let network_time = (at - self.origin).as_micros() & ((1 << 48) - 1);
        (utc.filter(|utc| (1 << 48..1 << 55).contains(utc))).unwrap_or(network_time)
    }

    /// Returns the beacon's list of pending addresses, in at most `room` bytes, and whether a
    /// broadcast follows the beacon.
    ///
    /// This also moves indirect broadcasts to the CAP, and gives up the indirect frames that have
    /// been announced too often.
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
