//! Passes each of the MAC's events, and each received packet, to the part that handles it.

use control::Message;
use dsme_lora::{ChannelAccess, DeviceEvent, FrameHandle, TxStatus};
use icn_dsme::fragment::Fragment;
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::notice::Notice;
use icn_dsme::{Error, StreamName, previous, registration};
use micros::count;
use ndn::{Name, NameBuf};

use super::Parts;
use super::defragmenter::Sender;
use crate::Event;
use crate::context::Context;
use crate::fetch::ReceivedData;

impl Parts {
    pub(super) fn handle_mac_event(&mut self, cx: &mut Context<'_>, event: DeviceEvent) {
        self.outbox.wake();
        match event {
            DeviceEvent::Associated => self.membership.handle_associated(cx),
            DeviceEvent::Lost(_) => self.membership.detach(cx),
            DeviceEvent::Sent { handle, status } => self.handle_sent(cx, handle, status),
            DeviceEvent::GroupKeyExpiring { within } => {
                self.membership.handle_group_key_expiring(cx, within)
            }
            DeviceEvent::Unsecured(payload) => self.receive(cx, &payload, Sender::Anybody),
            DeviceEvent::Received {
                payload,
                access,
                broadcast,
                ..
            } => match broadcast || access == ChannelAccess::Beacon {
                true => self.receive(cx, &payload, Sender::AnyMember),
                false => self.receive(cx, &payload, Sender::Gateway),
            },
            _ => {}
        }
    }

    /// Offers the outcome of a frame to every part that sends. Each recognises its own handles.
    fn handle_sent(&mut self, cx: &mut Context<'_>, handle: FrameHandle, status: TxStatus) {
        if self.membership.handle_sent(cx, handle) {
            return;
        }
        self.commands.handle_sent(cx, handle, status);
        self.fetcher.handle_sent(cx.now, handle);
        (self.outbox).handle_sent(handle, status, cx.profile, &mut self.counters);
        if cx.profile.mapping.data_up == ChannelAccess::Slot && cx.profile.mac.beacon_acks {
            self.membership.handle_slot_delivery(cx.now, status);
        }
    }

    /// Handles a frame's payload, and counts it if it is malformed.
    fn receive(&mut self, cx: &mut Context<'_>, payload: &[u8], sender: Sender) {
        if self.handle_payload(cx, payload, sender).is_err() {
            count(&mut self.counters.malformed);
        }
    }

    /// Handles a fragment or a whole packet. Without link security, only the handshake is accepted.
    #[inline(never)]
    fn handle_payload(
        &mut self,
        cx: &mut Context<'_>,
        payload: &[u8],
        sender: Sender,
    ) -> Result<(), Error> {
        let unfragmented = match Fragment::parse(payload)? {
            Some(fragment) => self.defragmenter.add(&fragment, sender).map(|()| None)?,
            None => Some(payload),
        };
        if sender != Sender::Anybody {
            return self.handle_packets(cx, unfragmented, sender);
        }
        let message = unfragmented.or(self.defragmenter.packet());
        let (log, counters) = (&mut self.log, &mut self.counters);
        let refusal =
            (self.membership).handle_handshake(cx, log, message.unwrap_or_default(), counters);
        self.refusal = refusal.or(self.refusal);
        Ok(())
    }

    /// Handles the packets in a secured payload, or else the reassembled packet if it is complete.
    ///
    /// It is not inlined, so that its buffers are not on the stack during a handshake.
    #[inline(never)]
    fn handle_packets(
        &mut self,
        cx: &mut Context<'_>,
        unfragmented: Option<&[u8]>,
        sender: Sender,
    ) -> Result<(), Error> {
        let reassembled = self.defragmenter.clone();
        let mut rest = unfragmented.or(reassembled.packet()).unwrap_or_default();
        if let Some(message) = previous::Message::parse(rest) {
            let message = message.ok().filter(|_| sender == Sender::Gateway);
            let message = message.ok_or(Error::Malformed)?;
            let (log, outbox, counters) = (&mut self.log, &mut self.outbox, &mut self.counters);
            return (self.previous).handle_message(cx, log, outbox, message, counters);
        }
        while !rest.is_empty() {
            if let Some(message) = Message::parse_front(&mut rest) {
                self.handle_control(cx, &message?);
                continue;
            }
            let (name, wire) = (&mut NameBuf::new(), lowpan::uncompressed_data(rest));
            match lowpan::parse_name_and_content(&mut rest, Contexts::Node(cx.declaration), name)? {
                (name, None) => self.handle_interest(cx, name),
                (name, Some(content)) if registration::is_registration(name) => {
                    self.handle_registration_reply(cx, content, sender)?;
                }
                (name, Some(content)) => {
                    let data = ReceivedData {
                        name,
                        content,
                        wire,
                    };
                    self.handle_data(cx, data, sender);
                }
            }
        }
        Ok(())
    }

    /// Handles a message about a command or a multicast session.
    fn handle_control(&mut self, cx: &mut Context<'_>, message: &Message<'_>) {
        let (log, counters) = (&mut self.log, &mut self.counters);
        match message {
            _ if !self.membership.is_registered() => {}
            Message::Call(call) => self.commands.handle_call(cx, log, call, counters),
            Message::CommandPending(device) => self.commands.handle_command_pending(cx, *device),
            _ => self.download.handle_message(cx, log, message, counters),
        }
    }

    /// Handles a request for one reading, or for a range to be resent. An Interest for another
    /// node's name is not an error, since it may have been broadcast.
    fn handle_interest(&mut self, cx: &mut Context<'_>, name: Name<'_>) {
        if !self.membership.is_registered() {
            return;
        }
        if let Some((stream, number)) = StreamName::parse_with_number(name)
            && let Some(id) = stream.id_in(cx.declaration)
        {
            self.requests.add(id, number, &mut self.counters);
        } else if let Some(Notice::Resend { stream, numbers }) = Notice::parse(name) {
            self.outbox
                .start_resend(cx.platform, &self.log, stream, numbers);
        }
    }

    /// Handles Data that may answer the application's fetch.
    fn handle_data(&mut self, cx: &mut Context<'_>, data: ReceivedData<'_>, sender: Sender) {
        let mapping = &cx.profile.mapping;
        if mapping.interest_up.is_some() {
            cx.platform.handle_event(Event::Fetched {
                name: data.name,
                content: data.content,
                is_verified: false,
            });
        } else if sender == Sender::Gateway || mapping.broadcast_data {
            self.fetcher.handle_data(cx, data, &mut self.counters);
        } else {
            count(&mut self.counters.unauthentic_data);
        }
    }

    fn handle_registration_reply(
        &mut self,
        cx: &mut Context<'_>,
        content: &[u8],
        sender: Sender,
    ) -> Result<(), Error> {
        // The reply can carry the next group key, which a stolen node must not be able to choose.
        if sender != Sender::Gateway {
            return Err(Error::Malformed);
        }
        let reply = registration::parse_reply(content)?;
        self.refusal = reply.err();
        let (log, counters) = (&mut self.log, &mut self.counters);
        let first_number = self.membership.handle_reply(cx, log, reply, counters);
        if first_number.is_some() || self.refusal.is_some() {
            (self.commands).handle_registration_result(cx, log, self.refusal);
        }
        if let Some(first_number) = first_number {
            self.handle_registered(cx, first_number);
        }
        Ok(())
    }

    /// Tells every part that the node has become registered. A blank log starts at `first_number`.
    fn handle_registered(&mut self, cx: &mut Context<'_>, first_number: u32) {
        self.download.handle_registered(cx);
        if !self.log.state().is_numbered {
            self.log.start_numbering_at(first_number);
            self.sampler.start(cx.now, cx.platform);
        }
        self.outbox.restart_fragments();
        self.previous.handle_registered(cx.now);
        let is_first = self.counters.registrations == 0;
        self.recorder.handle_registered(cx, &self.log, is_first);
        count(&mut self.counters.registrations);
        cx.platform.handle_event(Event::Registered);
    }
}
