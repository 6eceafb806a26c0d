//! What a device does with the frames that it hears.

use micros::{Duration, Instant, count};

use super::clock::Fix;
use super::link::Link;
use super::tracker::Tracker;
use super::{Device, Loss};
use crate::agenda::Heard;
use crate::cap::REPLY_PERIODS;
use crate::radio::Quality;
use crate::schedule::{Orders, Schedule};
use crate::service::{Access, Short};
use crate::wire::beacon::{Beacon, Element, lists};
use crate::wire::command::MacCommand;
use crate::wire::{Address, Body, Frame, Header};

/// An idle device hears a beacon about once for each of its slots, within these bounds. Raising
/// them saves energy, and a restarted coordinator goes unnoticed for longer.
const MIN_REST: Duration = Duration::from_secs(2 * 60);
const MAX_REST: Duration = Duration::from_secs(16 * 60);

impl Device {
    pub(super) fn receive(&mut self, heard: Heard<'_>, now: Instant) {
        match heard.frame {
            Frame::Beacon(beacon) => {
                if self.synchronise(&beacon, heard.len, heard.end) {
                    self.read_beacon(&beacon, heard.quality, now);
                }
            }
            Frame::Addressed(header, body) => self.receive_addressed(header, body, &heard, now),
        }
    }

    /// Sets the clock by a beacon, and says whether it continues those heard before.
    fn synchronise(&mut self, beacon: &Beacon<'_>, len: usize, end: Instant) -> bool {
        let same_pan = (self.tracker.as_ref()).is_none_or(|tracker| tracker.pan == beacon.pan);
        if !self.scan.map_or(same_pan, |scan| scan.accepts(same_pan)) {
            return false;
        }
        let orders = Orders {
            spreading_factor: self.radio.spreading_factor,
            ..beacon.orders
        };
        // No coordinator lives to see 2^31 cycles, and slot numbers rely on that.
        let plausible = |_: &Schedule| beacon.number >> (31 - (orders.bo - orders.mo)) == 0;
        let Some(schedule) = Schedule::new(orders).ok().filter(plausible) else {
            count(&mut self.counters.malformed);
            return false;
        };
        count(&mut self.counters.beacons);
        let fix = Fix {
            local: end,
            remote: schedule.beacon_start(beacon.number) + schedule.airtime(len),
        };
        let searched = self.scan.take().is_some();
        let same = (self.tracker.as_mut()).is_some_and(|it| it.follow(beacon, schedule, fix));
        if !same {
            self.lose(Loss::Epoch);
            self.tracker = Some(Tracker::new(beacon, schedule, fix));
        } else if searched {
            self.announce_ready();
        }
        same
    }

    fn read_beacon(&mut self, beacon: &Beacon<'_>, quality: Quality, now: Instant) {
        let lease = self.lease();
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        let (schedule, clock) = (tracker.schedule, *tracker.clock());
        let cell = lease.and_then(|lease| lease.down.or(lease.up));
        let gap = cell.map_or(Duration::ZERO, |cell| cell.gap(&schedule));
        tracker.rest(gap.clamp(MIN_REST, MAX_REST) + schedule.beacon_interval());
        if beacon.broadcast_pending && self.params.indirect {
            self.broadcast_until = tracker.after_periods(now, REPLY_PERIODS);
        }
        let start = schedule.beacon_start(beacon.number);
        if let Some(utc) = beacon.utc().filter(|_| clock.is_calibrated()) {
            self.utc = Some(clock.to_utc(start, utc));
        }
        let Some(short) = self.short() else { return };
        let (mut acks, mut expelled): (&[u8], _) = (&[], false);
        for element in beacon.elements() {
            match element {
                Element::Acks(bitmap) if self.mailbox.settling() == Some(beacon.number) => {
                    acks = bitmap;
                }
                Element::Expelled(addresses) => expelled |= lists(addresses, short),
                Element::Payload(to, payload) if to == short || to == Short::BROADCAST => {
                    let counters = &mut self.counters;
                    (self.mailbox).deliver(payload, Access::Beacon, to != short, quality, counters);
                }
                _ => {}
            }
        }
        if self.mailbox.settle(acks, &mut self.counters) {
            self.confirm(clock.local(start - schedule.beacon_interval()));
        }
        if expelled {
            self.lose(Loss::Expelled);
        }
        self.poll_coordinator(self.params.indirect && lists(beacon.pending, short), now);
    }

    fn receive_addressed(
        &mut self,
        header: Header,
        body: Body<'_>,
        heard: &Heard<'_>,
        now: Instant,
    ) {
        let Some(tracker) = self.tracking() else {
            return;
        };
        let mine = header.to == Address::Extended(self.address)
            || Some(header.to) == self.short().map(Address::Short);
        let response = matches!(body, Body::Command(MacCommand::AssociationResponse(_)));
        if header.pan != tracker.pan
            || header.from != Address::COORDINATOR && !response
            || !mine && header.to != Address::BROADCAST
        {
            return;
        }
        let ack_at = heard.end + tracker.schedule.turnaround();
        let access = match tracker.schedule.gts_of(tracker.slot_at(heard.end)) {
            Some(_) => Access::Slot,
            None => Access::Cap,
        };
        let may_ack = mine && access == Access::Cap && tracker.may_send(ack_at);
        if may_ack {
            self.take_floor(now);
        }
        match body {
            Body::Ack if mine => return self.acknowledged(header.sequence, now),
            Body::Ack => return,
            Body::Command(command) => self.answered(command, header.from, now),
            Body::Data(payload) => {
                if !self.receive_data(&header, payload, access, heard.quality, now) {
                    return;
                }
            }
        }
        if header.ack_request && may_ack {
            let ack = Header::new(header.pan, header.to, Address::COORDINATOR, header.sequence);
            self.ack_due = Some((ack_at, ack));
        }
    }

    /// Whether the layer above has the payload, from this frame or an earlier copy.
    fn receive_data(
        &mut self,
        header: &Header,
        payload: &[u8],
        access: Access,
        quality: Quality,
        now: Instant,
    ) -> bool {
        let (Link::Member(member), Some(tracker)) = (&mut self.link, &self.tracker) else {
            return false;
        };
        let broadcast = header.to == Address::BROADCAST;
        let (sequence, repeats_until) = member.last_received;
        if header.ack_request && header.sequence == sequence && now < repeats_until {
            count(&mut self.counters.duplicates);
            return true;
        }
        if !(self.mailbox).deliver(payload, access, broadcast, quality, &mut self.counters) {
            return false;
        }
        if header.ack_request {
            // The coordinator cannot send 256 other frames in this time.
            let until = tracker.after_periods(now, 2 * REPLY_PERIODS);
            member.last_received = (header.sequence, until);
        }
        if access == Access::Cap {
            let listening = match broadcast {
                true => &mut self.broadcast_until,
                false => &mut self.reply_until,
            };
            *listening = match header.pending {
                true => tracker.after_periods(now, REPLY_PERIODS),
                false => Instant::ZERO,
            };
        }
        true
    }
}
