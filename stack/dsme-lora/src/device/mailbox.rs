//! The frames that wait to be sent or acknowledged, and the events that wait to be taken.

use heapless::{Deque, Vec};
use micros::{Duration, count};

use super::{DeviceEvent, Loss};
use crate::radio::Quality;
use crate::service::{Access, Counters, Delivery, MAX_PAYLOAD, Payload, SendError, Ticket};

const QUEUE: usize = 4;
/// Slot frames that one beacon can acknowledge. Further ones wait for that beacon.
const UNSETTLED: usize = 8;
const NOTES: usize = 24;
/// Notes that tickets and payloads leave free for changes of the association.
const SPARE_NOTES: usize = 4;

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub ticket: Ticket,
    pub access: Access,
    pub wants_reply: bool,
    /// Whether it has been on the air.
    pub tried: bool,
    pub payload: Payload,
}

/// A [`DeviceEvent`] without its payload.
#[derive(Clone, Copy, Debug)]
pub enum Note {
    Associated,
    Ready,
    Lost(Loss),
    /// Within so many seconds.
    StaleKey(u32),
    /// With a payload of this length.
    Open(u8),
    Received {
        len: u8,
        access: Access,
        broadcast: bool,
        quality: Quality,
    },
    Sent(Ticket, Delivery),
}

/// Every ticket has room for its `Sent` event from the start. When room runs out, sending is
/// refused and received frames are dropped unacknowledged.
#[derive(Clone, Debug)]
pub struct Mailbox {
    next_ticket: Ticket,
    queue: Vec<Outgoing, QUEUE>,
    /// Slot frames that have been sent, with their bits in beacon `settling`.
    unsettled: Vec<(Ticket, u16), UNSETTLED>,
    settling: u32,
    notes: Deque<Note, NOTES>,
    received: Deque<u8, { 2 * MAX_PAYLOAD }>,
}

impl Mailbox {
    pub fn new() -> Self {
        Self {
            next_ticket: Ticket(0),
            queue: Vec::new(),
            unsettled: Vec::new(),
            settling: 0,
            notes: Deque::new(),
            received: Deque::new(),
        }
    }

    fn has_room(&self, spare: usize) -> bool {
        self.notes.len() + self.queue.len() + self.unsettled.len() + spare < NOTES
    }

    pub fn enqueue(
        &mut self,
        access: Access,
        wants_reply: bool,
        payload: &[u8],
    ) -> Result<Ticket, SendError> {
        if !self.has_room(SPARE_NOTES) {
            return Err(SendError::Full);
        }
        let ticket = self.next_ticket.issue();
        let frame = Outgoing {
            ticket,
            access,
            wants_reply,
            tried: false,
            payload: Payload::from_slice(payload).map_err(|_| SendError::TooLong)?,
        };
        self.queue.push(frame).map_err(|_| SendError::Full)?;
        Ok(ticket)
    }

    /// The oldest queued frame for an access.
    pub fn head(&mut self, access: Access) -> Option<&mut Outgoing> {
        self.queue.iter_mut().find(|frame| frame.access == access)
    }

    /// Removes a frame that has not been on the air, without an event.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let unsent = |frame: &Outgoing| frame.ticket == ticket && !frame.tried;
        let index = self.queue.iter().position(unsent);
        index.map(|index| self.queue.remove(index)).is_some()
    }

    /// Removes the oldest frame for an access.
    fn take(&mut self, access: Access) -> Option<Ticket> {
        let index = self.queue.iter().position(|frame| frame.access == access)?;
        Some(self.queue.remove(index).ticket)
    }

    /// Removes the oldest frame for an access and reports it.
    pub fn finish(&mut self, access: Access, delivery: Delivery) {
        if let Some(ticket) = self.take(access) {
            self.report(ticket, delivery);
        }
    }

    fn report(&mut self, ticket: Ticket, delivery: Delivery) {
        let reserved = self.notes.push_back(Note::Sent(ticket, delivery));
        debug_assert!(reserved.is_ok());
    }

    /// Whether one more slot frame can wait for `beacon`.
    pub fn can_await(&self, beacon: u32) -> bool {
        self.unsettled.is_empty() || self.settling == beacon && !self.unsettled.is_full()
    }

    /// Frees the oldest slot frame, and keeps its ticket until `beacon` has passed.
    pub fn await_bit(&mut self, beacon: u32, bit: u16) {
        self.settling = beacon;
        if let Some(ticket) = self.take(Access::Slot)
            && self.unsettled.push((ticket, bit)).is_err()
        {
            self.report(ticket, Delivery::Unacknowledged);
        }
    }

    /// The beacon that sent frames are waiting for.
    pub fn settling(&self) -> Option<u32> {
        (!self.unsettled.is_empty()).then_some(self.settling)
    }

    /// Reports the frames that were waiting for a beacon, and says whether any was acknowledged.
    pub fn settle(&mut self, bitmap: &[u8], counters: &mut Counters) -> bool {
        let mut confirmed = false;
        for (ticket, bit) in core::mem::take(&mut self.unsettled) {
            let byte = bitmap.get(usize::from(bit / 8)).unwrap_or(&0);
            if byte >> (bit % 8) & 1 == 1 {
                confirmed = true;
                self.report(ticket, Delivery::Acknowledged);
            } else {
                count(&mut counters.unacknowledged);
                self.report(ticket, Delivery::Unacknowledged);
            }
        }
        confirmed
    }

    /// Reports every frame that is still queued.
    pub fn flush(&mut self) {
        while let Some(&Outgoing { access, tried, .. }) = self.queue.first() {
            let delivery = match tried {
                true => Delivery::Unacknowledged,
                false => Delivery::NotSent,
            };
            self.finish(access, delivery);
        }
    }

    pub fn note(&mut self, note: Note, counters: &mut Counters) {
        if !self.has_room(0) || self.notes.push_back(note).is_err() {
            count(&mut counters.overruns);
        }
    }

    /// Keeps a payload for the layer above, if there is room.
    pub fn deliver(
        &mut self,
        payload: &[u8],
        access: Access,
        broadcast: bool,
        quality: Quality,
        counters: &mut Counters,
    ) -> bool {
        let note = Note::Received {
            len: payload.len() as u8,
            access,
            broadcast,
            quality,
        };
        self.keep(note, payload, counters)
    }

    pub fn keep(&mut self, note: Note, payload: &[u8], counters: &mut Counters) -> bool {
        if !self.has_room(SPARE_NOTES)
            || self.received.len() + payload.len() > self.received.capacity()
        {
            count(&mut counters.overruns);
            return false;
        }
        self.received.extend(payload);
        self.note(note, counters);
        count(&mut counters.frames_received);
        true
    }

    pub fn has_events(&self) -> bool {
        !self.notes.is_empty()
    }

    fn payload(&mut self, len: u8) -> Payload {
        (0..len).filter_map(|_| self.received.pop_front()).collect()
    }

    pub fn pop_event(&mut self) -> Option<DeviceEvent> {
        Some(match self.notes.pop_front()? {
            Note::Associated => DeviceEvent::Associated,
            Note::Ready => DeviceEvent::Ready,
            Note::Lost(loss) => DeviceEvent::Lost(loss),
            Note::StaleKey(seconds) => DeviceEvent::StaleKey {
                within: Duration::from_secs(seconds.into()),
            },
            Note::Open(len) => DeviceEvent::Open(self.payload(len)),
            Note::Sent(ticket, delivery) => DeviceEvent::Sent { ticket, delivery },
            Note::Received {
                len,
                access,
                broadcast,
                quality,
            } => DeviceEvent::Received {
                payload: self.payload(len),
                access,
                quality,
                broadcast,
            },
        })
    }
}
