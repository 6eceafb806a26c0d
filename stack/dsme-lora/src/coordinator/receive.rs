//! Checks the frames that a coordinator receives, and dispatches them.

use micros::{Instant, count};

use super::devices::DataKind;
use super::queue::{FrameState, QueuedFrame};
use super::{AckToken, Coordinator, CoordinatorEvent};
use crate::csma::PendingAck;
use crate::radio::{FrameBytes, LinkQuality};
use crate::scheduler::ReceivedFrame;
use crate::service::{ChannelAccess, ExtendedAddress, Payload, ShortAddress};
use crate::wire::command::{GtsDescriptor, MacCommand};
use crate::wire::{Address, Body, Frame, Header};

impl Coordinator<'_> {
    /// Unsecures a frame that is addressed to this coordinator. The flag is set if the network is
    /// secured but the frame is not.
    fn accept_frame<'f>(
        &mut self,
        heard: &ReceivedFrame<'f>,
        buffer: &'f mut FrameBytes,
    ) -> Option<(Header, Body<'f>, bool)> {
        let own = [Address::COORDINATOR, Address::Extended(self.address)];
        let mine =
            |header: &Header| header.pan_id == self.pan_id && own.contains(&header.destination);
        let secured = self.schedule.config().secured;
        match heard.frame {
            Frame::Addressed(header, body) if mine(&header) => Some((header, body, secured)),
            Frame::Secured(sealed) if secured => {
                let header = sealed.header().filter(mine)?;
                Some((
                    header,
                    self.unsecure_frame(&header, &sealed, heard.end, buffer)?,
                    false,
                ))
            }
            _ => None,
        }
    }

    /// Counts a frame from a device that is not associated, and makes the beacons tell the device.
    pub(super) fn reject_unknown_device(&mut self, stranger: Address) {
        count(&mut self.counters.strangers);
        if let Address::Short(short) = stranger {
            self.announce_expulsion(short);
        }
    }

    /// Returns whether the sender is associated. If so it is marked as heard, and otherwise it is
    /// rejected.
    fn check_associated(&mut self, short: ShortAddress, at: Instant) -> bool {
        if let Some(member) = self.devices.get_mut(short) {
            member.mark_heard(at - self.origin);
            return true;
        }
        self.reject_unknown_device(Address::Short(short));
        false
    }

    /// Handles a frame received in an uplink `slot`, whose GTS index is `gts`.
    pub(super) fn receive_in_slot(&mut self, heard: &ReceivedFrame<'_>, slot: u64, gts: u16) {
        let buffer = &mut FrameBytes::new();
        let Some((header, Body::Data(payload), open)) = self.accept_frame(heard, buffer) else {
            return;
        };
        if open {
            return count(&mut self.counters.unauthentic);
        }
        let Address::Short(from) = header.source else {
            return count(&mut self.counters.strangers);
        };
        if header.sequence != self.schedule.uplink_sequence(slot, self.epoch) {
            return count(&mut self.counters.strangers);
        }
        if !self.check_associated(from, heard.end) {
            return;
        }
        let cell = self
            .devices
            .get(from)
            .and_then(|member| member.allocation.uplink);
        if cell.is_none_or(|cell| cell.next_slot(&self.schedule, slot) != slot) {
            return count(&mut self.counters.strangers);
        }
        let receipt = self.params.beacon_acks.then(|| AckToken {
            beacon: self.schedule.beacon_of_slot(slot).wrapping_add(1),
            bit: self.schedule.ack_bit(slot, gts),
        });
        self.deliver(from, payload, ChannelAccess::Slot, heard.quality, receipt);
    }

    /// Handles a frame received in the CAP, and schedules its acknowledgement if it is accepted.
    pub(super) fn receive_in_cap(&mut self, heard: &ReceivedFrame<'_>) {
        let buffer = &mut FrameBytes::new();
        let Some((header, body, open)) = self.accept_frame(heard, buffer) else {
            return;
        };
        let accepted = match (header.source, body) {
            (_, Body::Ack) => return self.handle_ack(&header, open),
            (Address::Extended(address), Body::Command(MacCommand::AssociationRequest)) => {
                self.handle_association_request(address, heard.end)
            }
            (Address::Short(from), Body::Data(payload)) if open => {
                self.receive_unsecured(from, header.sequence, payload, heard.end)
            }
            _ if open => return count(&mut self.counters.unauthentic),
            (Address::Extended(address), Body::Command(MacCommand::Disassociation)) => {
                self.handle_disassociation(address)
            }
            (Address::Extended(_), _) => return count(&mut self.counters.strangers),
            (Address::Short(from), _) if !self.check_associated(from, heard.end) => false,
            (Address::Short(from), Body::Data(payload)) => {
                self.receive_data(from, header.sequence, payload, heard.quality)
            }
            (Address::Short(from), Body::Command(MacCommand::GtsRequest(gts))) => {
                self.handle_gts_request(from, gts)
            }
            (Address::Short(_), Body::Command(MacCommand::DataRequest)) => {
                let held = (self.queue.waiting_for(header.source))
                    .filter(|frame| matches!(frame.state, FrameState::Indirect(_)));
                held.for_each(|frame| frame.state = FrameState::Cap(None));
                true
            }
            (Address::Short(_), Body::Command(_)) => return count(&mut self.counters.malformed),
        };
        if accepted && header.ack_request {
            let at = heard.end + self.schedule.turnaround();
            let pending = body == Body::Command(MacCommand::DataRequest)
                && self
                    .queue
                    .waiting_for(header.source)
                    .any(|frame| frame.is_cap());
            // A device that has disassociated has no key any more, so its acknowledgement cannot be
            // secured. It leaves whether or not it gets one.
            let header = Header {
                frame_pending: pending,
                ..Header::new(
                    self.pan_id,
                    Address::COORDINATOR,
                    header.source,
                    header.sequence,
                )
            };
            self.pending_ack = Some(PendingAck {
                at,
                header,
                is_unsecured: open,
            });
        }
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
            .is_some_and(|member| member.duplicates.is_duplicate(DataKind::Regular, sequence))
        {
            count(&mut self.counters.duplicates);
            return true;
        }
        let delivered = self.deliver(from, payload, ChannelAccess::Cap, quality, None);
        if let Some(member) = self.devices.get_mut(from).filter(|_| delivered) {
            member.duplicates.record(DataKind::Regular, sequence);
        }
        delivered
    }

    /// Hands a payload to the upper layer. Returns false if there is no room.
    fn deliver(
        &mut self,
        from: ShortAddress,
        payload: &[u8],
        access: ChannelAccess,
        quality: LinkQuality,
        receipt: Option<AckToken>,
    ) -> bool {
        let delivered = Payload::from_slice(payload).is_ok_and(|payload| {
            self.push_event(CoordinatorEvent::Received {
                from,
                payload,
                access,
                quality,
                ack_token: receipt,
            })
        });
        if delivered {
            count(&mut self.counters.frames_received);
        }
        delivered
    }

    /// Queues an event for the upper layer. Returns false, and counts an overrun, if there is no
    /// room.
    pub(super) fn push_event(&mut self, event: CoordinatorEvent) -> bool {
        let kept = self.events.push_back(event).is_ok();
        if !kept {
            count(&mut self.counters.overruns);
        }
        kept
    }

    /// Queues a MAC command for the CAP, unless the same one is already waiting. Returns false if
    /// the queue is full.
    fn queue_command(&mut self, to: Address, command: MacCommand) -> bool {
        let command = Some(command);
        if let Some(same) = self.queue.waiting_for(to).find(|it| it.command == command) {
            same.state = FrameState::Cap(None);
            return true;
        }
        let frame = QueuedFrame {
            destination: to,
            command,
            state: FrameState::Cap(None),
            is_unsecured: self.schedule.config().secured && to != Address::BROADCAST,
            ..QueuedFrame::EMPTY
        };
        self.queue.push(frame).is_ok()
    }

    /// Reserves a short address and queues the response. Returns whether to acknowledge the
    /// request.
    fn handle_association_request(&mut self, address: ExtendedAddress, at: Instant) -> bool {
        let last_beacon = self.next_beacon.number.saturating_sub(1);
        if !self.permits_association(last_beacon, at)
            || self.queue.is_full()
            || self.events.is_full()
        {
            count(&mut self.counters.refused_associations);
            return false;
        }
        self.budget.last_association = at;
        let short = self.devices.reserve(address, at - self.origin);
        match short {
            // In a secured network the association starts with the first frame under a new key.
            Some(_) if self.schedule.config().secured => {}
            Some(device) => {
                self.devices.associate(device, at - self.origin);
                self.start_association(device, address);
            }
            None => count(&mut self.counters.refused_associations),
        }
        let response = MacCommand::AssociationResponse(short);
        self.queue_command(Address::Extended(address), response)
    }

    /// Frees a device's entry. Returns whether to acknowledge the notification.
    fn handle_disassociation(&mut self, address: ExtendedAddress) -> bool {
        let Some(device) = self.devices.find(address) else {
            return true;
        };
        if self.devices.get(device).is_some() && !self.push_event(CoordinatorEvent::Left { device })
        {
            return false;
        }
        self.abandon_frames(device);
        self.devices.free(device);
        true
    }

    /// Queues the response to a GTS request. Returns whether to acknowledge the request.
    ///
    /// The GTSs were chosen when the upper layer asked for the allocation, so the handshake only
    /// confirms them.
    fn handle_gts_request(&mut self, device: ShortAddress, gts: GtsDescriptor) -> bool {
        let cell = (self.devices.get(device)).and_then(|it| it.allocation.exclusive(gts.direction));
        let leased = cell.is_some_and(|cell| {
            gts == cell.descriptor(&self.schedule, gts.direction, gts.allocate)
        });
        if leased && !gts.allocate {
            self.devices.release_gts(device, gts.direction);
            self.unbook(device);
        }
        let response = MacCommand::GtsResponse {
            device,
            gts,
            granted: leased || !gts.allocate,
        };
        self.queue_command(Address::BROADCAST, response)
    }
}
