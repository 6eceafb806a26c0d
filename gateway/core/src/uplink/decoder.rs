//! Splits a frame's payload into messages, and checks that the sender may send each of them.
//!
//! The flash writes one record at a time, so a frame with several readings takes several polls.
//! Each poll decodes the frame from its start, and skips the messages that have already been
//! handled.

use icn_dsme::batch::{self, Entry};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::notice::Notice;
use icn_dsme::{Error, MAX_PACKET, MAX_VALUE, Reading, StreamName, previous, registration};
use micros::count;
use ndn::{Data, Interest, Packet};

use super::message::{Dispatch, ReceivedReading, UplinkFrame, UplinkMessage};
use crate::context::Context;
use crate::custody::{Disposition, ReadingKey, Registration, Store};
use crate::joining::previous::{PreviousRequest, switch_to_previous};
use crate::security::GatewayIdentity;

/// What is remembered about a frame from one poll to the next.
#[derive(Default)]
pub(super) struct FrameProgress {
    /// How many of the frame's packets and readings have been handled.
    handled: usize,
    is_declined: bool,
}

impl FrameProgress {
    pub(super) fn record(&mut self, disposition: Disposition) {
        self.is_declined |= disposition == Disposition::Declined;
    }

    /// Returns whether any message was declined, so that the frame must not be acknowledged.
    pub(super) fn is_declined(&self) -> bool {
        self.is_declined
    }
}

/// One pass over one frame.
pub(super) struct Decoder<'p, 'm> {
    frame: &'p UplinkFrame,
    progress: &'p mut FrameProgress,
    /// How many packets and readings this pass has reached, including those that it has skipped.
    seen: usize,
    store: &'p mut Store<'m>,
    dispatch: Dispatch<'p>,
}

impl<'p, 'm> Decoder<'p, 'm> {
    pub(super) fn new(
        frame: &'p UplinkFrame,
        progress: &'p mut FrameProgress,
        store: &'p mut Store<'m>,
        dispatch: Dispatch<'p>,
    ) -> Self {
        Self {
            frame,
            progress,
            seen: 0,
            store,
            dispatch,
        }
    }

    /// Dispatches the messages in a payload. It holds one control message, one message about a
    /// previous declaration, or else packets in a row, of which the last may be a reading batch.
    pub(super) fn decode(
        mut self,
        cx: &mut Context<'_>,
        identity: &GatewayIdentity,
        payload: &[u8],
    ) -> Result<Disposition, Error> {
        let index = self.store.nodes().registered_index_of(self.frame.from);
        if let Some(message) = control::Message::parse(payload) {
            return Ok(self.dispatch_control(cx, index, message?));
        }
        let mut sender = index.and_then(|index| self.store.registration(cx.platform, index));
        let Some(message) = previous::Message::parse(payload) else {
            return self.decode_packets(cx, sender.as_ref(), payload, None);
        };
        let (Some(sender), (id, message)) = (&mut sender, message?) else {
            return Ok(decline_unregistered(cx));
        };
        let previous::Message::Batch(batch) = message else {
            let request = PreviousRequest {
                device: self.frame.from,
                sender,
                id,
                message,
            };
            return Ok(self.dispatch(cx, UplinkMessage::PreviousDeclaration(&request)));
        };
        let number_limit = switch_to_previous(cx, self.store, identity, sender, id);
        if number_limit.is_none() || !batch::is_batch(batch) {
            return Ok(decline_unregistered(cx));
        }
        self.decode_packets(cx, Some(sender), batch, number_limit)
    }

    /// Dispatches packets and the readings of a batch. `number_limit` is set for a previous
    /// declaration. Readings from that number on are dropped, because those numbers belong to the
    /// board that took the name afterwards.
    #[inline(never)]
    fn decode_packets(
        &mut self,
        cx: &mut Context<'_>,
        sender: Option<&Registration>,
        mut rest: &[u8],
        number_limit: Option<u32>,
    ) -> Result<Disposition, Error> {
        while !rest.is_empty() {
            if let Some(sender) = sender
                && let Some(entries) = batch::parse(rest, &sender.declaration)
            {
                for entry in entries {
                    let entry = entry?;
                    if number_limit.is_some_and(|limit| entry.number >= limit) {
                        count(&mut cx.counters.foreign);
                    } else if !self.handle_once(|this| this.dispatch_reading(cx, sender, entry)) {
                        return Ok(Disposition::Waiting);
                    }
                }
                break;
            }
            let contexts = sender.map_or(Contexts::None, |it| Contexts::Node(&it.declaration));
            let buffer = &mut [0; MAX_PACKET];
            let packet = Packet::parse(lowpan::parse(&mut rest, contexts, buffer)?)?;
            if !self.handle_once(|this| this.dispatch_packet(cx, sender, &packet)) {
                return Ok(Disposition::Waiting);
            }
        }
        Ok(Disposition::Done)
    }

    /// Runs `handle` for the next packet or reading, unless an earlier pass has handled that.
    /// Returns false if it has to wait.
    fn handle_once(&mut self, handle: impl FnOnce(&mut Self) -> Disposition) -> bool {
        self.seen += 1;
        if self.seen > self.progress.handled {
            match handle(self) {
                Disposition::Waiting => return false,
                disposition => self.progress.record(disposition),
            }
            self.progress.handled = self.seen;
        }
        true
    }

    fn dispatch_control(
        &mut self,
        cx: &mut Context<'_>,
        index: Option<u16>,
        message: control::Message<'_>,
    ) -> Disposition {
        let (Some(index), device) = (index, self.frame.from) else {
            return decline_unregistered(cx);
        };
        let message = match message {
            control::Message::Response(ref response) => {
                UplinkMessage::CommandResponse { index, response }
            }
            control::Message::FetchCommand => UplinkMessage::FetchCommand { index, device },
            control::Message::Report(report) => UplinkMessage::MulticastReport { index, report },
            _ => return ignore_foreign(cx),
        };
        self.dispatch(cx, message)
    }

    #[inline(never)]
    fn dispatch_packet(
        &mut self,
        cx: &mut Context<'_>,
        sender: Option<&Registration>,
        packet: &Packet<'_>,
    ) -> Disposition {
        match (packet, sender) {
            (Packet::Interest(interest), _) if registration::is_registration(interest.name) => {
                let (device, request) = (self.frame.from, interest.name);
                self.dispatch(cx, UplinkMessage::Registration { device, request })
            }
            (_, None) => decline_unregistered(cx),
            (Packet::Interest(interest), Some(sender)) => {
                self.dispatch_interest(cx, sender, interest)
            }
            (Packet::Data(data), Some(sender)) => match own_reading(sender, data) {
                Some(entry) => self.dispatch_reading(cx, sender, entry),
                None => {
                    count(&mut cx.counters.foreign);
                    Disposition::Declined
                }
            },
        }
    }

    /// Dispatches an Interest, which is either a notice to the gateway or a request for Data.
    fn dispatch_interest(
        &mut self,
        cx: &mut Context<'_>,
        sender: &Registration,
        interest: &Interest<'_>,
    ) -> Disposition {
        let key = |stream, number| ReadingKey {
            owner: sender.owner,
            stream,
            number,
        };
        let message = match Notice::parse(interest.name) {
            Some(Notice::Have { stream, number })
                if sender.declaration.stream(stream).is_some() =>
            {
                UplinkMessage::ReadingAvailable(key(stream, number))
            }
            Some(Notice::Refuse {
                stream,
                number,
                reason,
            }) => UplinkMessage::ReadingRefused {
                sender,
                key: key(stream, number),
                reason,
            },
            Some(_) => return ignore_foreign(cx),
            None => UplinkMessage::Interest {
                device: self.frame.from,
                interest,
            },
        };
        self.dispatch(cx, message)
    }

    fn dispatch_reading(
        &mut self,
        cx: &mut Context<'_>,
        sender: &Registration,
        entry: Entry<'_>,
    ) -> Disposition {
        let reading = ReceivedReading {
            sender,
            entry,
            quality: self.frame.quality,
        };
        self.dispatch(cx, UplinkMessage::Reading(&reading))
    }

    fn dispatch(&mut self, cx: &mut Context<'_>, message: UplinkMessage<'_>) -> Disposition {
        (self.dispatch)(cx, self.store, message)
    }
}

/// Counts and declines a message from a device that is not registered.
pub(super) fn decline_unregistered(cx: &mut Context<'_>) -> Disposition {
    count(&mut cx.counters.unregistered);
    Disposition::Declined
}

/// Counts and drops a message that no node should send. Its frame is still acknowledged.
fn ignore_foreign(cx: &mut Context<'_>) -> Disposition {
    count(&mut cx.counters.foreign);
    Disposition::Done
}

/// Returns the reading in a Data packet, if it is intact and belongs to one of the sender's
/// streams.
#[inline(never)]
fn own_reading<'d>(sender: &Registration, data: &Data<'d>) -> Option<Entry<'d>> {
    let (name, number) = StreamName::parse_with_number(data.name)?;
    let stream = name.id_in(&sender.declaration)?;
    let Reading {
        timestamp, value, ..
    } = Reading::from_data(data)?;
    (value.len() <= MAX_VALUE && !data.is_damaged()).then_some(Entry {
        stream,
        number,
        timestamp,
        value,
        signature: None,
    })
}
