//! Sends the node's messages about commands to the gateway, and repeats them if they are lost.

use control::{Message, Response, Return, Validity};
use dsme_lora::{ChannelAccess, Device, FrameHandle, TxStatus};
use micros::Instant;

use crate::context::Context;

/// How many times a message is sent. After that the node waits for the gateway to repeat the
/// command, which costs a downlink slot.
const MAX_ATTEMPTS: u8 = 4;

/// What the node has to tell the gateway.
#[derive(Clone, Debug)]
enum Content {
    /// The answer to the call with this validity.
    Response(Validity, Return),
    /// A request for the call that the gateway has announced with a `CommandPending`.
    FetchCommand,
}

/// Whether an outgoing message is scheduled for an instant, or is in the MAC's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Transmission {
    Due(Instant),
    Queued(FrameHandle),
}

/// A message that has not been delivered yet.
#[derive(Debug)]
struct Outgoing {
    content: Content,
    transmission: Transmission,
    attempts: u8,
}

/// Holds one outgoing message. A newer message replaces it.
#[derive(Debug, Default)]
pub(super) struct Responder(Option<Outgoing>);

impl Responder {
    /// Queues the answer to the call with this validity.
    pub(super) fn respond(&mut self, validity: Validity, answer: Return) {
        self.replace(Content::Response(validity, answer));
    }

    /// Queues a request for the pending command, unless the MAC already has one.
    pub(super) fn fetch_command(&mut self) {
        let is_fetching = self.0.as_ref().is_some_and(|it| {
            matches!(
                (&it.content, it.transmission),
                (Content::FetchCommand, Transmission::Queued(_))
            )
        });
        if !is_fetching {
            self.replace(Content::FetchCommand);
        }
    }

    /// Drops the message. A frame that is in the MAC's queue still goes out.
    pub(super) fn cancel(&mut self) {
        self.0 = None;
    }

    /// Hands the message to the MAC if it is due, and returns the next deadline. `count` is the
    /// history's count of commands.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, count: u16) -> Instant {
        if let Some(outgoing) = &mut self.0
            && matches!(outgoing.transmission, Transmission::Due(due) if due <= cx.now)
        {
            outgoing.attempts += 1;
            match transmit(cx, outgoing.content.clone(), count) {
                Some(handle) => outgoing.transmission = Transmission::Queued(handle),
                None => self.retry_later(cx),
            }
        }
        match self.0.as_ref().map(|it| it.transmission) {
            Some(Transmission::Due(due)) => due,
            _ => Instant::NEVER,
        }
    }

    /// Handles the MAC's report on a frame. A response is finished when it is acknowledged. A
    /// request for a pending command is repeated until the call arrives.
    pub(super) fn handle_sent(
        &mut self,
        cx: &mut Context<'_>,
        handle: FrameHandle,
        status: TxStatus,
    ) {
        let is_own = |it: &&Outgoing| it.transmission == Transmission::Queued(handle);
        match self.0.as_ref().filter(is_own).map(|it| &it.content) {
            None => {}
            Some(Content::Response(..)) if status == TxStatus::Acknowledged => self.cancel(),
            Some(_) => self.retry_later(cx),
        }
    }

    fn replace(&mut self, content: Content) {
        self.0 = Some(Outgoing {
            content,
            transmission: Transmission::Due(Instant::ZERO),
            attempts: 0,
        });
    }

    /// Schedules another attempt, or gives up after [`MAX_ATTEMPTS`]. The pause is random and
    /// grows, because all nodes that got a `CommandPending` in the same slot send at the same time.
    fn retry_later(&mut self, cx: &mut Context<'_>) {
        self.0.take_if(|it| it.attempts >= MAX_ATTEMPTS);
        if let Some(outgoing) = &mut self.0 {
            let period = cx.mac(|mac| mac.schedule().map(|it| it.multisuperframe()));
            let period = period.unwrap_or_default();
            let pause = period / 2 + cx.random_delay(period * outgoing.attempts.into());
            outgoing.transmission = Transmission::Due(cx.now + pause);
        }
    }
}

/// Encodes a message, and queues it for the CAP.
fn transmit(cx: &mut Context<'_>, content: Content, count: u16) -> Option<FrameHandle> {
    let buffer = &mut [0; Response::MAX_LEN];
    match content {
        Content::Response(validity, answer) => {
            let response = Response {
                validity,
                count,
                answer,
            };
            let message = Message::Response(response).emit(buffer).unwrap_or_default();
            cx.send_packet(message, &|mac, payload| {
                mac.send(ChannelAccess::Cap, payload)
            })
        }
        Content::FetchCommand => {
            let message = Message::FetchCommand.emit(buffer).unwrap_or_default();
            cx.send_packet(message, &Device::request)
        }
    }
}
