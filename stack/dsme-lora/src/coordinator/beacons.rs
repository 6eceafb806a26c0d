//! What goes into a beacon.

use heapless::Vec;
use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::Claim;
use super::queue::State;
use crate::radio::FrameBytes;
use crate::schedule::MAX_ACK_BITS;
use crate::service::{Delivery, Short, SiteStatus};
use crate::wire::Address;
use crate::wire::beacon::{
    Beacon, ELEMENT_HEADER, Element, MAX_PENDING, PAYLOAD_OVERHEAD, REKEY_LEN, lists,
};

/// Expelled devices that beacons name at a time. A further one pushes the oldest out, which is
/// named again when it is next heard.
const NOTICES: usize = 4;
/// How long an expelled device is named: longer than an idle one sleeps through beacons.
const NOTICE_TIME: Duration = Duration::from_secs(20 * 60);
/// It is named in this many beacons more, of which it may miss some.
const NOTICE_REPEATS: u32 = 4;

/// Stands for one frame of an uplink slot, until the next beacon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) beacon: u32,
    pub(super) bit: u16,
}

/// What the next beacon will say.
pub(super) struct Bulletin {
    pub number: u32,
    acks: [u8; MAX_ACK_BITS / 8],
    /// Expelled devices, each with the last beacon that names it.
    notices: Vec<(Short, u32), NOTICES>,
    pub utc: Option<(Instant, u64)>,
    pub site_status: SiteStatus,
}

impl Bulletin {
    pub const FIRST: Self = Self {
        number: 0,
        acks: [0; _],
        notices: Vec::new(),
        utc: None,
        site_status: SiteStatus {
            epoch: 0,
            backhaul_down: false,
        },
    };

    pub fn acknowledge(&mut self, receipt: Receipt) -> bool {
        let in_time = receipt.beacon == self.number;
        if in_time {
            self.acks[usize::from(receipt.bit / 8)] |= 1 << (receipt.bit % 8);
        }
        in_time
    }

    pub fn withdraw_notice(&mut self, short: Short) {
        self.notices.retain(|(named, _)| *named != short);
    }

    /// Moves on to a later beacon. Acknowledgements are good for one beacon only.
    pub fn advance_to(&mut self, number: u32) {
        self.number = number;
        self.acks.fill(0);
        self.notices.retain(|(_, last)| *last >= number);
    }

    /// Appends the bitmap, as many notices as fit, starting with a different one each time, and the
    /// site status if there is still room.
    fn append(&self, elements: &mut FrameBytes, room: usize) {
        if let Some(last) = self.acks.iter().rposition(|&byte| byte != 0) {
            Element::Acks(&self.acks[..=last]).append(elements, room);
        }
        let fitting = room.saturating_sub(elements.len() + ELEMENT_HEADER) / 2;
        let named: Vec<u8, { 2 * NOTICES }> = (self.notices.iter().cycle())
            .skip(self.number as usize % self.notices.len().max(1))
            .take(self.notices.len().min(fitting))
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
    /// When the next beacon starts. It is put together a few milliseconds before that.
    pub fn next_beacon(&self) -> Instant {
        self.origin + self.schedule.beacon_start(self.bulletin.number)
    }

    /// Has the coming beacons tell a device that it is not associated.
    pub(super) fn give_notice(&mut self, short: Short) {
        let beacons = NOTICE_TIME.as_micros() / self.schedule.beacon_interval().as_micros();
        let bulletin = &mut self.bulletin;
        bulletin.withdraw_notice(short);
        let last = (bulletin.number).saturating_add(beacons as u32 + NOTICE_REPEATS);
        if let Err(notice) = bulletin.notices.push((short, last)) {
            bulletin.notices.rotate_left(1);
            bulletin.notices[NOTICES - 1] = notice;
        }
    }

    pub(super) fn max_beacon_payload(&self) -> usize {
        let acks = match self.params.beacon_acks {
            true => ELEMENT_HEADER + self.schedule.ack_bits().div_ceil(8),
            false => 0,
        };
        let fixed = self.schedule.bare_beacon() + self.schedule.if_secured(REKEY_LEN);
        self.schedule.max_frame() - fixed - acks - PAYLOAD_OVERHEAD
    }

    /// A device that heard a beacon before a restart may use the CAP until that interval ends, so
    /// no address is handed out in the first one.
    pub(super) fn admits_newcomers(&self, last_beacon: u32, at: Instant) -> bool {
        let cushion = self.budget.cushion(self.members.allocator.downlinks(), at);
        last_beacon > 0 && self.budget.allows(Claim::Newcomer, cushion, at)
    }

    /// Makes and pays for the beacon that is due `at`.
    pub(super) fn compose_beacon(&mut self, at: Instant) -> Option<FrameBytes> {
        let number = self.bulletin.number;
        let rich = (self.budget).allows(Claim::Data, self.schedule.longest_airtime(), at);
        let longest = match rich {
            true => self.schedule.max_frame(),
            false => self.schedule.essential_beacon(),
        };
        let room = longest - self.schedule.bare_beacon();
        let mut elements = FrameBytes::new();
        if let Some(rotation) = self.keys.rotation(number) {
            rotation.append(&mut elements, room);
        }
        self.bulletin.append(&mut elements, room);
        let (pending, broadcast_pending) = self.announce_held(room - elements.len());
        self.load_payloads(&mut elements, room - pending.len());
        let frame = Beacon {
            pan: self.pan,
            epoch: self.epoch,
            number,
            orders: self.schedule.orders(),
            hopping: self.neighbours.hopping,
            association_permit: self.admits_newcomers(number, at),
            broadcast_pending,
            timestamp: self.timestamp(at),
            pending: &pending,
            elements: &elements,
        }
        .emit();
        self.bulletin.advance_to(number.saturating_add(1));
        let frame = self.seal(frame, Address::BROADCAST)?;
        if !(self.budget).spend(Claim::Beacon, self.schedule.airtime(frame.len()), at) {
            count(&mut self.counters.missed_beacons);
            return None;
        }
        count(&mut self.counters.beacons);
        Some(frame)
    }

    fn timestamp(&self, at: Instant) -> u64 {
        let utc = self.bulletin.utc.map(|(then, utc)| {
            (Duration::from_micros(utc) + (at - then) - (then - at)).as_micros()
        });
        let network_time = (at - self.origin).as_micros() & ((1 << 48) - 1);
        (utc.filter(|utc| (1 << 48..1 << 55).contains(utc))).unwrap_or(network_time)
    }

    /// Lists the devices for which frames are held, and lets held broadcasts go.
    fn announce_held(&mut self, room: usize) -> (Vec<u8, { 2 * MAX_PENDING }>, bool) {
        let (mut listed, mut broadcast) = (Vec::new(), false);
        for frame in self.queue.frames_mut() {
            let (State::Held(beacons), to) = (frame.state, frame.short()) else {
                continue;
            };
            if to == Short::BROADCAST {
                (frame.state, broadcast) = (State::Cap(None), true);
            } else if beacons == 0 {
                count(&mut self.counters.expired);
                frame.abandon();
            } else if lists(&listed, to)
                || listed.len() + 2 <= room && listed.extend_from_slice(&to.0.to_le_bytes()).is_ok()
            {
                frame.state = State::Held(beacons - 1);
            }
        }
        (listed, broadcast)
    }

    /// Moves queued payloads into the beacon, oldest first, until one does not fit.
    fn load_payloads(&mut self, elements: &mut FrameBytes, room: usize) {
        let frames = self.queue.frames_mut().iter_mut();
        for frame in frames.filter(|frame| frame.state == State::Beacon) {
            if !Element::Payload(frame.short(), &frame.payload).append(elements, room) {
                break;
            }
            frame.state = State::Done(Delivery::Unconfirmed);
        }
    }
}
