//! What a device does with the frames that it hears.

use micros::{Instant, count};

use super::clock::Fix;
use super::keys::Keys;
use super::link::Link;
use super::mailbox::Note;
use super::scan::Scan;
use super::tracker::Tracker;
use super::{Device, Loss};
use crate::agenda::Heard;
use crate::cap::{AckDue, REPLY_PERIODS};
use crate::lease::Lease;
use crate::radio::{FrameBytes, Quality};
use crate::schedule::{Orders, Schedule};
use crate::service::{Access, Short};
use crate::wire::beacon::{Beacon, Element, lists};
use crate::wire::command::MacCommand;
use crate::wire::{Address, Body, Frame, Header};

impl Device {
    pub(super) fn receive(&mut self, heard: Heard<'_>, now: Instant) {
        self.prefer_newer_site_epoch(&heard, now);
        let buffer = &mut FrameBytes::new();
        let (frame, proven) = match (heard.frame, self.secured) {
            (Frame::Sealed(sealed), true) => match self.unseal(&sealed, buffer) {
                Some(opened) => opened,
                None => return,
            },
            (Frame::Beacon(_), true) => return count(&mut self.counters.unauthentic),
            (frame, secured) => (frame, !secured),
        };
        match frame {
            Frame::Beacon(beacon) if self.synchronise(&beacon, proven, &heard) => {
                if proven {
                    self.read_beacon(&beacon, heard.quality, now);
                } else if let Frame::Sealed(sealed) = heard.frame {
                    self.keys = Keys::Awaited(sealed.bytes.iter().copied().collect());
                }
            }
            Frame::Addressed(header, body) if self.is_for_me(&header) => {
                self.receive_addressed(header, body, !proven, &heard, now);
            }
            _ => {}
        }
    }

    /// Sets the clock by a beacon, and says whether it continues those heard before.
    fn synchronise(&mut self, beacon: &Beacon<'_>, proven: bool, heard: &Heard<'_>) -> bool {
        let tracked = self.tracker.as_ref();
        let same_pan = tracked.is_none_or(|tracker| tracker.pan == beacon.pan);
        // A false gateway can use the true one's PAN id, so a search for another goes by more.
        let same_start = tracked.is_none_or(|tracker| tracker.epoch == beacon.epoch);
        let accepted = |scan: Scan| scan.accepts(same_pan, same_start);
        if !self.scan.map_or(same_pan, accepted) {
            return false;
        }
        // A crowded beacon may lack the site epoch, so only a new network has to show it.
        let is_tracked = tracked.is_some() && same_pan && same_start;
        if !is_tracked && beacon.site_status().epoch < self.site_epoch {
            count(&mut self.counters.outdated_beacons);
            return false;
        }
        let orders = Orders {
            spreading_factor: self.radio.spreading_factor,
            secured: self.secured,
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
            local: heard.end,
            remote: schedule.beacon_start(beacon.number) + schedule.airtime(heard.len),
        };
        let searched = self.scan.take().is_some();
        let same = (proven || !self.has_keys())
            && (self.tracker.as_mut()).is_some_and(|it| it.follow(beacon, schedule, fix));
        if !same {
            self.lose(Loss::Epoch);
            self.tracker = Some(Tracker::new(beacon, schedule, fix));
        } else if searched {
            self.announce_ready();
        }
        same
    }

    pub(super) fn take_utc(&mut self, beacon: &Beacon<'_>) {
        let tracker = self
            .tracker
            .as_ref()
            .filter(|it| it.clock().is_calibrated());
        if let Some((tracker, utc)) = tracker.zip(beacon.utc()) {
            let start = tracker.schedule.beacon_start(beacon.number);
            self.utc = Some(tracker.clock().to_utc(start, utc));
        }
    }

    fn read_beacon(&mut self, beacon: &Beacon<'_>, quality: Quality, now: Instant) {
        let lease = self.lease();
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        let (schedule, clock) = (tracker.schedule, *tracker.clock());
        tracker.rest(lease.unwrap_or(Lease::NONE));
        if beacon.broadcast_pending && self.params.indirect {
            self.broadcast_until = tracker.after_periods(now, REPLY_PERIODS);
        }
        let start = schedule.beacon_start(beacon.number);
        self.take_utc(beacon);
        let Some(short) = self.short() else { return };
        let (mut acks, mut expelled): (&[u8], _) = (&[], false);
        for element in beacon.elements() {
            match element {
                Element::Acks(bitmap) if self.mailbox.settling() == Some(beacon.number) => {
                    acks = bitmap;
                }
                Element::Expelled(addresses) => expelled |= lists(addresses, short),
                Element::Rekey { index, beacons } => {
                    self.expect_key(index, schedule.beacon_interval() * beacons.into());
                }
                Element::Payload(to, payload) if to == short || to == Short::BROADCAST => {
                    let counters = &mut self.counters;
                    (self.mailbox).deliver(payload, Access::Beacon, to != short, quality, counters);
                }
                _ => {}
            }
        }
        self.follow_site_status(beacon.site_status(), schedule.beacon_interval(), now);
        if self.mailbox.settle(acks, &mut self.counters) {
            self.confirm(clock.local(start - schedule.beacon_interval()));
        }
        if expelled {
            self.lose(Loss::Expelled);
        }
        self.poll_coordinator(self.params.indirect && lists(beacon.pending, short), now);
    }

    /// Whether a frame claims to be from the coordinator, for this device or for all.
    pub(super) fn is_for_me(&self, header: &Header) -> bool {
        let addressed = match header.to {
            Address::Extended(address) => address == self.address,
            Address::Short(short) => short == Short::BROADCAST || Some(short) == self.short(),
        };
        // Only an association response has two extended addresses.
        let extended = matches!(
            (header.from, header.to),
            (Address::Extended(_), Address::Extended(_))
        );
        addressed
            && (header.from == Address::COORDINATOR || extended)
            && self.tracking().is_some_and(|it| it.pan == header.pan)
    }

    fn receive_addressed(
        &mut self,
        header: Header,
        body: Body<'_>,
        open: bool,
        heard: &Heard<'_>,
        now: Instant,
    ) {
        let Some(tracker) = self.tracking() else {
            return;
        };
        let mine = header.to != Address::BROADCAST;
        let response = matches!(body, Body::Command(MacCommand::AssociationResponse(_)));
        if header.from != Address::COORDINATOR && !response {
            return;
        }
        // The last frame of a handshake comes again if its acknowledgement was lost.
        let repeated = matches!(body, Body::Data(_)) && self.is_repeat(&header, now);
        if open && (!mine || self.has_keys() && !repeated) {
            return count(&mut self.counters.unauthentic);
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
            Body::Data(_) if repeated => count(&mut self.counters.duplicates),
            Body::Data(payload) => {
                let len = payload.len() as u8;
                let note = match open {
                    true => Note::Open(len),
                    false => Note::Received {
                        len,
                        access,
                        broadcast: !mine,
                        quality: heard.quality,
                    },
                };
                if !self.receive_data(&header, payload, access, note, now) {
                    return;
                }
            }
        }
        if header.ack_request && may_ack {
            let header = Header::new(header.pan, header.to, Address::COORDINATOR, header.sequence);
            self.ack_due = Some(AckDue {
                at: ack_at,
                header,
                open,
            });
        }
    }

    fn is_repeat(&self, header: &Header, now: Instant) -> bool {
        self.member().is_some_and(|member| {
            let (sequence, repeats_until) = member.last_received;
            header.ack_request && header.sequence == sequence && now < repeats_until
        })
    }

    /// Whether the layer above has the payload.
    fn receive_data(
        &mut self,
        header: &Header,
        payload: &[u8],
        access: Access,
        note: Note,
        now: Instant,
    ) -> bool {
        let (Link::Member(member), Some(tracker)) = (&mut self.link, &self.tracker) else {
            return false;
        };
        let broadcast = header.to == Address::BROADCAST;
        if !self.mailbox.keep(note, payload, &mut self.counters) {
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
