//! A device's queues: frames to send, frames that await a beacon's acknowledgement, and events for
//! the upper layer.

use heapless::{Deque, Vec};
use micros::{Duration, count};

use super::event::{DeviceEvent, LossReason};
use crate::radio::LinkQuality;
use crate::service::{
    ChannelAccess, Counters, FrameHandle, MAX_PAYLOAD, Payload, SendError, TxStatus,
};

/// The number of frames that can wait to be sent.
const MAX_QUEUED: usize = 4;
/// The number of a device's GTS frames that one beacon can acknowledge. Further frames are not sent
/// before that beacon.
const MAX_AWAITING_ACK: usize = 8;
const MAX_EVENTS: usize = 24;
/// The number of event entries that `Sent`, `Received` and `Unsecured` events may not take, so that
/// there is room to report a change of the association.
const RESERVED_EVENTS: usize = 4;

/// A payload that waits to be sent.
#[derive(Clone, Debug)]
pub(super) struct OutgoingFrame {
    pub handle: FrameHandle,
    pub access: ChannelAccess,
    /// Whether the device listens for a reply after sending the frame.
    pub wants_reply: bool,
    /// Whether the frame has been on the air.
    pub was_transmitted: bool,
    pub payload: Payload,
}

/// A [`DeviceEvent`] without its payload, which is stored separately to save memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum StoredEvent {
    Associated,
    Ready,
    Lost(LossReason),
    /// Holds the seconds until the key changes.
    GroupKeyExpiring(u32),
    /// Holds the length of the payload.
    Unsecured(u8),
    Received {
        len: u8,
        access: ChannelAccess,
        broadcast: bool,
        quality: LinkQuality,
    },
    Sent(FrameHandle, TxStatus),
}

/// The queues between a device and its upper layer.
///
/// Room for a frame's `Sent` event is reserved when the frame is queued. When room runs out,
/// sending is refused and received frames are dropped unacknowledged.
#[derive(Clone, Debug)]
pub(super) struct DeviceQueues {
    next_handle: FrameHandle,
    outgoing: Vec<OutgoingFrame, MAX_QUEUED>,
    /// The GTS frames that have been sent, each with its bit in beacon `ack_beacon`.
    awaiting_ack: Vec<(FrameHandle, u16), MAX_AWAITING_ACK>,
    ack_beacon: u32,
    events: Deque<StoredEvent, MAX_EVENTS>,
    /// The payloads of the stored events, back to back.
    received: Deque<u8, { 2 * MAX_PAYLOAD }>,
}

impl DeviceQueues {
    pub(super) fn new() -> Self {
        Self {
            next_handle: FrameHandle(0),
            outgoing: Vec::new(),
            awaiting_ack: Vec::new(),
            ack_beacon: 0,
            events: Deque::new(),
            received: Deque::new(),
        }
    }

    /// Returns whether another event fits, besides `spare` entries and those reserved for `Sent`
    /// events.
    fn has_room(&self, spare: usize) -> bool {
        self.events.len() + self.outgoing.len() + self.awaiting_ack.len() + spare < MAX_EVENTS
    }

    pub(super) fn enqueue(
        &mut self,
        access: ChannelAccess,
        wants_reply: bool,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        if !self.has_room(RESERVED_EVENTS) {
            return Err(SendError::QueueFull);
        }
        let handle = self.next_handle.issue();
        let frame = OutgoingFrame {
            handle,
            access,
            wants_reply,
            was_transmitted: false,
            payload: Payload::from_slice(payload).map_err(|_| SendError::TooLong)?,
        };
        self.outgoing
            .push(frame)
            .map_err(|_| SendError::QueueFull)?;
        Ok(handle)
    }

    /// Returns the oldest queued frame for a kind of channel access.
    pub(super) fn head(&mut self, access: ChannelAccess) -> Option<&mut OutgoingFrame> {
        self.outgoing
            .iter_mut()
            .find(|frame| frame.access == access)
    }

    /// Removes a frame that has not been on the air, without an event.
    pub(super) fn cancel(&mut self, handle: FrameHandle) -> bool {
        let unsent = |frame: &OutgoingFrame| frame.handle == handle && !frame.was_transmitted;
        let index = self.outgoing.iter().position(unsent);
        index.map(|index| self.outgoing.remove(index)).is_some()
    }

    /// Removes the oldest frame for a kind of channel access.
    fn take(&mut self, access: ChannelAccess) -> Option<FrameHandle> {
        let index = self
            .outgoing
            .iter()
            .position(|frame| frame.access == access)?;
        Some(self.outgoing.remove(index).handle)
    }

    /// Removes the oldest frame for a kind of channel access, and reports its status.
    pub(super) fn finish(&mut self, access: ChannelAccess, status: TxStatus) {
        if let Some(handle) = self.take(access) {
            self.report(handle, status);
        }
    }

    fn report(&mut self, handle: FrameHandle, status: TxStatus) {
        let reserved = self.events.push_back(StoredEvent::Sent(handle, status));
        debug_assert!(reserved.is_ok());
    }

    /// Returns whether one more GTS frame can wait for its acknowledgement in `beacon`.
    pub(super) fn can_await_ack(&self, beacon: u32) -> bool {
        self.awaiting_ack.is_empty() || self.ack_beacon == beacon && !self.awaiting_ack.is_full()
    }

    /// Removes the oldest GTS frame from the queue, and keeps its handle until `beacon` has passed.
    pub(super) fn await_ack(&mut self, beacon: u32, bit: u16) {
        self.ack_beacon = beacon;
        if let Some(handle) = self.take(ChannelAccess::Slot)
            && self.awaiting_ack.push((handle, bit)).is_err()
        {
            self.report(handle, TxStatus::Unacknowledged);
        }
    }

    /// Returns the number of the beacon that will acknowledge the frames already sent, or `None` if
    /// no frame awaits an acknowledgement.
    pub(super) fn ack_beacon(&self) -> Option<u32> {
        (!self.awaiting_ack.is_empty()).then_some(self.ack_beacon)
    }

    /// Reports each frame that was waiting for a beacon, by its bit in `bitmap`. Returns whether
    /// any was acknowledged.
    pub(super) fn handle_ack_bitmap(&mut self, bitmap: &[u8], counters: &mut Counters) -> bool {
        let mut confirmed = false;
        for (handle, bit) in core::mem::take(&mut self.awaiting_ack) {
            let byte = bitmap.get(usize::from(bit / 8)).unwrap_or(&0);
            if byte >> (bit % 8) & 1 == 1 {
                confirmed = true;
                self.report(handle, TxStatus::Acknowledged);
            } else {
                count(&mut counters.unacknowledged);
                self.report(handle, TxStatus::Unacknowledged);
            }
        }
        confirmed
    }

    /// Gives up and reports every queued frame.
    pub(super) fn flush(&mut self) {
        while let Some(&OutgoingFrame {
            access,
            was_transmitted,
            ..
        }) = self.outgoing.first()
        {
            let status = match was_transmitted {
                true => TxStatus::Unacknowledged,
                false => TxStatus::NotSent,
            };
            self.finish(access, status);
        }
    }

    /// Stores an event, or counts an overrun if there is no room.
    pub(super) fn push_event(&mut self, event: StoredEvent, counters: &mut Counters) {
        if !self.has_room(0) || self.events.push_back(event).is_err() {
            count(&mut counters.overruns);
        }
    }

    /// Stores a received payload for the upper layer. Returns false if there is no room.
    pub(super) fn deliver(
        &mut self,
        payload: &[u8],
        access: ChannelAccess,
        broadcast: bool,
        quality: LinkQuality,
        counters: &mut Counters,
    ) -> bool {
        let event = StoredEvent::Received {
            len: payload.len() as u8,
            access,
            broadcast,
            quality,
        };
        self.push_event_with_payload(event, payload, counters)
    }

    /// Stores an event with its payload. Returns false, and counts an overrun, if there is no room.
    pub(super) fn push_event_with_payload(
        &mut self,
        event: StoredEvent,
        payload: &[u8],
        counters: &mut Counters,
    ) -> bool {
        if !self.has_room(RESERVED_EVENTS)
            || self.received.len() + payload.len() > self.received.capacity()
        {
            count(&mut counters.overruns);
            return false;
        }
        self.received.extend(payload);
        self.push_event(event, counters);
        count(&mut counters.frames_received);
        true
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    fn pop_payload(&mut self, len: u8) -> Payload {
        (0..len).filter_map(|_| self.received.pop_front()).collect()
    }

    pub(super) fn poll_event(&mut self) -> Option<DeviceEvent> {
        Some(match self.events.pop_front()? {
            StoredEvent::Associated => DeviceEvent::Associated,
            StoredEvent::Ready => DeviceEvent::Ready,
            StoredEvent::Lost(reason) => DeviceEvent::Lost(reason),
            StoredEvent::GroupKeyExpiring(seconds) => DeviceEvent::GroupKeyExpiring {
                within: Duration::from_secs(seconds.into()),
            },
            StoredEvent::Unsecured(len) => DeviceEvent::Unsecured(self.pop_payload(len)),
            StoredEvent::Sent(handle, status) => DeviceEvent::Sent { handle, status },
            StoredEvent::Received {
                len,
                access,
                broadcast,
                quality,
            } => DeviceEvent::Received {
                payload: self.pop_payload(len),
                access,
                quality,
                broadcast,
            },
        })
    }
}
