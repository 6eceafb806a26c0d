//! What a coordinator does with the frames that it hears.

use micros::{Instant, count};

use super::members::Lane;
use super::queue::{Queued, State};
use super::{Coordinator, CoordinatorEvent, Receipt};
use crate::agenda::Heard;
use crate::cap::AckDue;
use crate::radio::{FrameBytes, Quality};
use crate::service::{Access, Extended, Payload, Short};
use crate::wire::command::{Gts, MacCommand};
use crate::wire::{Address, Body, Frame, Header};

impl Coordinator<'_> {
    /// A frame for this coordinator, and whether it is open in a secured network.
    fn addressed<'f>(
        &mut self,
        heard: &Heard<'f>,
        buffer: &'f mut FrameBytes,
    ) -> Option<(Header, Body<'f>, bool)> {
        let own = [Address::COORDINATOR, Address::Extended(self.address)];
        let mine = |header: &Header| header.pan == self.pan && own.contains(&header.to);
        let secured = self.schedule.orders().secured;
        match heard.frame {
            Frame::Addressed(header, body) if mine(&header) => Some((header, body, secured)),
            Frame::Sealed(sealed) if secured => {
                let header = sealed.header().filter(mine)?;
                Some((
                    header,
                    self.unseal(&header, &sealed, heard.end, buffer)?,
                    false,
                ))
            }
            _ => None,
        }
    }

    pub(super) fn turn_away(&mut self, stranger: Address) {
        count(&mut self.counters.strangers);
        if let Address::Short(short) = stranger {
            self.give_notice(short);
        }
    }

    /// Notes that a device was heard, or tells it that it is not associated.
    fn recognise(&mut self, short: Short, at: Instant) -> bool {
        if let Some(member) = self.members.get_mut(short) {
            member.hear(at - self.origin);
            return true;
        }
        self.turn_away(Address::Short(short));
        false
    }

    pub(super) fn receive_in_slot(&mut self, heard: &Heard<'_>, slot: u64, gts: u16) {
        let buffer = &mut FrameBytes::new();
        let Some((header, Body::Data(payload), open)) = self.addressed(heard, buffer) else {
            return;
        };
        if open {
            return count(&mut self.counters.unauthentic);
        }
        let Address::Short(from) = header.from else {
            return count(&mut self.counters.strangers);
        };
        if header.sequence != self.schedule.uplink_sequence(slot, self.epoch) {
            return count(&mut self.counters.strangers);
        }
        if !self.recognise(from, heard.end) {
            return;
        }
        let cell = self.members.get(from).and_then(|member| member.lease.up);
        if cell.is_none_or(|cell| self.schedule.next_slot(cell, slot) != slot) {
            return count(&mut self.counters.strangers);
        }
        let receipt = self.params.beacon_acks.then(|| Receipt {
            beacon: self.schedule.beacon_of(slot).wrapping_add(1),
            bit: self.schedule.ack_bit(slot, gts),
        });
        self.deliver(from, payload, Access::Slot, heard.quality, receipt);
    }

    pub(super) fn receive_in_cap(&mut self, heard: &Heard<'_>) {
        let buffer = &mut FrameBytes::new();
        let Some((header, body, open)) = self.addressed(heard, buffer) else {
            return;
        };
        let accepted = match (header.from, body) {
            (_, Body::Ack) => return self.acknowledged(&header, open),
            (Address::Extended(address), Body::Command(MacCommand::AssociationRequest)) => {
                self.associate(address, heard.end)
            }
            (Address::Short(from), Body::Data(payload)) if open => {
                self.receive_open(from, header.sequence, payload, heard.end)
            }
            _ if open => return count(&mut self.counters.unauthentic),
            (Address::Extended(address), Body::Command(MacCommand::Disassociation)) => {
                self.disassociate(address)
            }
            (Address::Extended(_), _) => return count(&mut self.counters.strangers),
            (Address::Short(from), _) if !self.recognise(from, heard.end) => false,
            (Address::Short(from), Body::Data(payload)) => {
                self.receive_data(from, header.sequence, payload, heard.quality)
            }
            (Address::Short(from), Body::Command(MacCommand::GtsRequest(gts))) => {
                self.answer_gts_request(from, gts)
            }
            (Address::Short(_), Body::Command(MacCommand::DataRequest)) => {
                let held = (self.queue.waiting(header.from))
                    .filter(|frame| matches!(frame.state, State::Held(_)));
                held.for_each(|frame| frame.state = State::Cap(None));
                true
            }
            (Address::Short(_), Body::Command(_)) => return count(&mut self.counters.malformed),
        };
        if accepted && header.ack_request {
            let at = heard.end + self.schedule.turnaround();
            let pending = body == Body::Command(MacCommand::DataRequest)
                && self.queue.waiting(header.from).any(|frame| frame.is_cap());
            // A device that has left has no key here any more, and goes whether it is answered or not.
            let header = Header {
                pending,
                ..Header::new(self.pan, Address::COORDINATOR, header.from, header.sequence)
            };
            self.ack_due = Some(AckDue { at, header, open });
        }
    }

    /// Whether the layer above has the payload, from this frame or an earlier copy.
    fn receive_data(
        &mut self,
        from: Short,
        sequence: u8,
        payload: &[u8],
        quality: Quality,
    ) -> bool {
        if (self.members.get(from))
            .is_some_and(|member| member.repeats.is_last(Lane::Data, sequence))
        {
            count(&mut self.counters.duplicates);
            return true;
        }
        let delivered = self.deliver(from, payload, Access::Cap, quality, None);
        if let Some(member) = self.members.get_mut(from).filter(|_| delivered) {
            member.repeats.note(Lane::Data, sequence);
        }
        delivered
    }

    fn deliver(
        &mut self,
        from: Short,
        payload: &[u8],
        access: Access,
        quality: Quality,
        receipt: Option<Receipt>,
    ) -> bool {
        let delivered = Payload::from_slice(payload).is_ok_and(|payload| {
            self.report(CoordinatorEvent::Received {
                from,
                payload,
                access,
                quality,
                receipt,
            })
        });
        if delivered {
            count(&mut self.counters.frames_received);
        }
        delivered
    }

    pub(super) fn report(&mut self, event: CoordinatorEvent) -> bool {
        let kept = self.events.push_back(event).is_ok();
        if !kept {
            count(&mut self.counters.overruns);
        }
        kept
    }

    /// Queues a command, unless the same is waiting already.
    fn answer(&mut self, to: Address, command: MacCommand) -> bool {
        let command = Some(command);
        if let Some(same) = self.queue.waiting(to).find(|it| it.command == command) {
            same.state = State::Cap(None);
            return true;
        }
        let frame = Queued {
            to,
            command,
            state: State::Cap(None),
            open: self.schedule.orders().secured && to != Address::BROADCAST,
            ..Queued::EMPTY
        };
        self.queue.push(frame).is_ok()
    }

    fn associate(&mut self, address: Extended, at: Instant) -> bool {
        let last_beacon = self.bulletin.number.saturating_sub(1);
        if !self.admits_newcomers(last_beacon, at) || self.queue.is_full() || self.events.is_full()
        {
            count(&mut self.counters.refused_associations);
            return false;
        }
        self.budget.last_newcomer = at;
        let short = self.members.reserve(address, at - self.origin);
        match short {
            Some(_) if self.schedule.orders().secured => {}
            Some(device) => {
                self.members.promote(device, at - self.origin);
                self.welcome(device, address);
            }
            None => count(&mut self.counters.refused_associations),
        }
        let response = MacCommand::AssociationResponse(short);
        self.answer(Address::Extended(address), response)
    }

    fn disassociate(&mut self, address: Extended) -> bool {
        let Some(device) = self.members.find(address) else {
            return true;
        };
        if self.members.get(device).is_some() && !self.report(CoordinatorEvent::Left { device }) {
            return false;
        }
        self.abandon_frames(device);
        self.members.free(device);
        true
    }

    /// The slots were chosen when the lease was given, so the handshake only confirms them.
    fn answer_gts_request(&mut self, device: Short, gts: Gts) -> bool {
        let cell = (self.members.get(device)).and_then(|it| it.lease.exclusive(gts.direction));
        let leased = cell
            .is_some_and(|cell| gts == Gts::new(&self.schedule, cell, gts.direction, gts.allocate));
        if leased && !gts.allocate {
            self.members.release(device, gts.direction);
            self.unbook(device);
        }
        let response = MacCommand::GtsResponse {
            device,
            gts,
            granted: leased || !gts.allocate,
        };
        self.answer(Address::BROADCAST, response)
    }
}
