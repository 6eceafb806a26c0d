//! Checks the frames that a coordinator receives, and dispatches them.

use micros::{Instant, count};

use super::Coordinator;
use super::beacons::AckToken;
use super::budget::AirtimePriority;
use super::devices::DataKind;
use super::event::CoordinatorEvent;
use super::queue::FrameState;
use crate::csma::PendingAck;
use crate::radio::{FrameBytes, LinkQuality};
use crate::scheduler::ReceivedFrame;
use crate::service::{ChannelAccess, Payload, ShortAddress};
use crate::wire::command::MacCommand;
use crate::wire::{Address, Body, Frame, Header};

impl Coordinator<'_> {
    /// Unsecures a frame that is addressed to this coordinator. Returns its header, its body, and
    /// whether it arrived unsecured although the network is secured.
    fn accept_frame<'f>(
        &mut self,
        received: &ReceivedFrame<'f>,
        buffer: &'f mut FrameBytes,
    ) -> Option<(Header, Body<'f>, bool)> {
        let own = [Address::COORDINATOR, Address::Extended(self.address)];
        let mine =
            |header: &Header| header.pan_id == self.pan_id && own.contains(&header.destination);
        let secured = self.schedule.config().secured;
        match received.frame {
            Frame::Addressed(header, body) if mine(&header) => Some((header, body, secured)),
            Frame::Secured(secured_frame) if secured => {
                let header = secured_frame.header().filter(mine)?;
                Some((
                    header,
                    self.unsecure_frame(&header, &secured_frame, received.end, buffer)?,
                    false,
                ))
            }
            _ => None,
        }
    }

    /// Returns whether the sender is associated, and records that it was heard. A sender that is
    /// not associated is listed as expelled in the coming beacons.
    fn check_associated(&mut self, short: ShortAddress, at: Instant) -> bool {
        if let Some(entry) = self.devices.get_mut(short) {
            entry.mark_heard(at - self.origin);
            return true;
        }
        self.reject_unknown_device(Address::Short(short));
        false
    }

    /// Handles a frame received in an uplink `slot`, whose GTS index is `gts`.
    pub(super) fn receive_in_slot(&mut self, received: &ReceivedFrame<'_>, slot: u64, gts: u16) {
        let buffer = &mut FrameBytes::new();
        let Some((header, Body::Data(payload), is_unsecured)) = self.accept_frame(received, buffer)
        else {
            return;
        };
        if is_unsecured {
            return count(&mut self.counters.unauthentic);
        }
        let Address::Short(from) = header.source else {
            return count(&mut self.counters.strangers);
        };
        if header.sequence != self.schedule.uplink_sequence(slot, self.epoch) {
            return count(&mut self.counters.strangers);
        }
        if !self.check_associated(from, received.end) {
            return;
        }
        let uplink = self
            .devices
            .get(from)
            .and_then(|entry| entry.allocation.uplink);
        if uplink.is_none_or(|uplink| uplink.next_slot(&self.schedule, slot) != slot) {
            return count(&mut self.counters.strangers);
        }
        let ack_token = self.params.beacon_acks.then(|| AckToken {
            beacon: self.schedule.beacon_of_slot(slot).wrapping_add(1),
            bit: self.schedule.ack_bit(slot, gts),
        });
        self.deliver(
            from,
            payload,
            ChannelAccess::Slot,
            received.quality,
            ack_token,
        );
    }

    /// Handles a frame received in the CAP, and schedules its acknowledgement if it is accepted.
    pub(super) fn receive_in_cap(&mut self, received: &ReceivedFrame<'_>) {
        let buffer = &mut FrameBytes::new();
        let Some((header, body, is_unsecured)) = self.accept_frame(received, buffer) else {
            return;
        };
        let accepted = match (header.source, body) {
            (_, Body::Ack) => return self.handle_ack(&header, is_unsecured),
            (Address::Extended(address), Body::Command(MacCommand::AssociationRequest)) => {
                self.handle_association_request(address, received.end)
            }
            (Address::Short(from), Body::Data(payload)) if is_unsecured => {
                self.receive_unsecured(from, header.sequence, payload, received.end)
            }
            _ if is_unsecured => return count(&mut self.counters.unauthentic),
            (Address::Extended(address), Body::Command(MacCommand::Disassociation)) => {
                self.handle_disassociation(address)
            }
            (Address::Extended(_), _) => return count(&mut self.counters.strangers),
            (Address::Short(from), _) if !self.check_associated(from, received.end) => false,
            (Address::Short(from), Body::Data(payload)) => {
                self.receive_data(from, header.sequence, payload, received.quality)
            }
            (Address::Short(from), Body::Command(MacCommand::GtsRequest(gts))) => {
                self.handle_gts_request(from, gts)
            }
            (Address::Short(_), Body::Command(MacCommand::DataRequest)) => {
                self.handle_data_request(header.source);
                true
            }
            (Address::Short(_), Body::Command(_)) => return count(&mut self.counters.malformed),
        };
        if accepted && header.ack_request {
            self.schedule_ack(&header, body, is_unsecured, received.end);
        }
    }

    /// Releases a device's indirect frames to the CAP.
    fn handle_data_request(&mut self, source: Address) {
        let indirect = (self.queue.waiting_for(source))
            .filter(|frame| matches!(frame.state, FrameState::Indirect(_)));
        indirect.for_each(|frame| frame.state = FrameState::Cap(None));
    }

    /// Prepares the acknowledgement of a frame that ended at `end`.
    ///
    /// In a secured network a disassociation is never acknowledged, because the device's key is
    /// gone by then. The device leaves without the acknowledgement.
    fn schedule_ack(&mut self, header: &Header, body: Body<'_>, is_unsecured: bool, end: Instant) {
        let frame_pending = body == Body::Command(MacCommand::DataRequest)
            && (self.queue.waiting_for(header.source)).any(|frame| frame.is_cap());
        let ack = Header::new(
            self.pan_id,
            Address::COORDINATOR,
            header.source,
            header.sequence,
        );
        self.pending_ack = Some(PendingAck {
            at: end + self.schedule.turnaround(),
            header: Header {
                frame_pending,
                ..ack
            },
            is_unsecured,
        });
    }

    /// Delivers a CAP payload unless it is a duplicate. Returns whether the upper layer has it,
    /// from this frame or an earlier copy.
    fn receive_data(
        &mut self,
        from: ShortAddress,
        sequence: u8,
        payload: &[u8],
        quality: LinkQuality,
    ) -> bool {
        if (self.devices.get(from))
            .is_some_and(|entry| entry.duplicates.is_duplicate(DataKind::Regular, sequence))
        {
            count(&mut self.counters.duplicates);
            return true;
        }
        let delivered = self.deliver(from, payload, ChannelAccess::Cap, quality, None);
        if let Some(entry) = self.devices.get_mut(from).filter(|_| delivered) {
            entry.duplicates.record(DataKind::Regular, sequence);
        }
        delivered
    }

    /// Hands a handshake message to the upper layer, if there is airtime to answer it. Returns
    /// whether to acknowledge the message.
    ///
    /// The message is unsecured and may be forged, so it does not affect the association of a
    /// device that has keys.
    fn receive_unsecured(
        &mut self,
        from: ShortAddress,
        sequence: u8,
        payload: &[u8],
        at: Instant,
    ) -> bool {
        let Some(&entry) = self.devices.associated_or_joining(from) else {
            count(&mut self.counters.strangers);
            return false;
        };
        if entry.duplicates.is_duplicate(DataKind::Handshake, sequence) {
            count(&mut self.counters.duplicates);
            return true;
        }
        let reserve = self
            .budget
            .downlink_reserve(self.devices.downlink_count(), at);
        if !self
            .budget
            .allows(AirtimePriority::Handshake, reserve / 2, at)
            || self.queue.is_at_unsecured_limit()
        {
            count(&mut self.counters.refused_handshakes);
            return false;
        }
        let address = entry.address;
        let taken = Payload::from_slice(payload).is_ok_and(|payload| {
            self.push_event(CoordinatorEvent::Unsecured {
                from,
                address,
                payload,
            })
        });
        if let Some(entry) = self
            .devices
            .associated_or_joining_mut(from)
            .filter(|_| taken)
        {
            entry.duplicates.record(DataKind::Handshake, sequence);
        }
        taken
    }

    /// Hands a payload to the upper layer. Returns false if there is no room.
    fn deliver(
        &mut self,
        from: ShortAddress,
        payload: &[u8],
        access: ChannelAccess,
        quality: LinkQuality,
        ack_token: Option<AckToken>,
    ) -> bool {
        let delivered = Payload::from_slice(payload).is_ok_and(|payload| {
            self.push_event(CoordinatorEvent::Received {
                from,
                payload,
                access,
                quality,
                ack_token,
            })
        });
        if delivered {
            count(&mut self.counters.frames_received);
        }
        delivered
    }
}
