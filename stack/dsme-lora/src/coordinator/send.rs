//! The calls with which the upper layer queues, changes and withdraws downlink frames.

use micros::{Instant, count};

use super::Coordinator;
use super::queue::{FrameState, QueuedFrame};
use crate::service::{ChannelAccess, FrameHandle, Payload, SendError, ShortAddress};
use crate::wire::Address;
use crate::wire::security::KEY_INDEX_LEN;

/// How many beacons announce an indirect frame before it is given up.
const MAX_ANNOUNCEMENTS: u8 = 16;

impl Coordinator<'_> {
    /// Queues a payload. At most 12 frames can wait for one device in the CAP, and 12 more by other
    /// kinds of channel access.
    ///
    /// `to` may be [`ShortAddress::BROADCAST`], except for a frame in a GTS. A CAP frame is given
    /// up once its receiver has stopped listening.
    pub fn send(
        &mut self,
        to: ShortAddress,
        access: ChannelAccess,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        let entry = self.devices.get(to);
        if entry.is_none() && to != ShortAddress::BROADCAST {
            return Err(SendError::NotAssociated);
        }
        let state = match access {
            ChannelAccess::Slot if entry.is_some_and(|it| it.allocation.downlink.is_some()) => {
                FrameState::Unbooked
            }
            ChannelAccess::Slot => return Err(SendError::NoGts),
            ChannelAccess::Cap => FrameState::Cap(None),
            ChannelAccess::Beacon => FrameState::Beacon,
            ChannelAccess::Indirect => FrameState::Indirect(MAX_ANNOUNCEMENTS),
        };
        self.enqueue(to, state, payload, false)
    }

    /// Queues a payload for a device's downlink GTS, as a broadcast to all devices that share the
    /// GTS.
    pub fn broadcast_in_slot(
        &mut self,
        device: ShortAddress,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        if payload.len() + KEY_INDEX_LEN > self.schedule.max_payload() {
            return Err(SendError::TooLong);
        }
        let handle = self.send(device, ChannelAccess::Slot, payload)?;
        if let Some(frame) = self.queue.get_mut(handle) {
            frame.is_slot_broadcast = true;
        }
        Ok(handle)
    }

    /// Queues an unsecured CAP frame, to answer an
    /// [`Unsecured`](super::CoordinatorEvent::Unsecured) event. No `Sent` event follows.
    pub fn send_unsecured(&mut self, to: ShortAddress, payload: &[u8]) -> Result<(), SendError> {
        self.devices
            .associated_or_joining(to)
            .ok_or(SendError::NotAssociated)?;
        self.enqueue(to, FrameState::Cap(None), payload, true)
            .map(drop)
    }

    /// Returns the longest payload that a kind of channel access can carry.
    pub fn max_payload(&self, access: ChannelAccess) -> usize {
        match access {
            ChannelAccess::Beacon => self.max_beacon_payload(),
            _ => self.schedule.max_payload(),
        }
    }

    /// Adds bytes to a queued frame. Returns false if they do not fit or the frame has been on the
    /// air.
    pub fn append(&mut self, handle: FrameHandle, bytes: &[u8]) -> bool {
        let (beacon, other) = (self.max_beacon_payload(), self.schedule.max_payload());
        let Some(frame) = self.queue.get_mut(handle).filter(|it| it.is_unsent()) else {
            return false;
        };
        let limit = match frame.state {
            FrameState::Beacon => beacon,
            _ if frame.is_slot_broadcast => other - KEY_INDEX_LEN,
            _ => other,
        };
        let added = frame.payload.len() + bytes.len() <= limit
            && frame.payload.extend_from_slice(bytes).is_ok();
        if added && frame.is_cap() {
            // The start time that was drawn for the frame may now be too close to the end of the
            // CAP.
            self.attempt.take_if(|attempt| attempt.carries(handle));
        }
        added
    }

    /// Withdraws a queued frame, for which no event then follows. Returns false if it has been on
    /// the air.
    pub fn cancel(&mut self, handle: FrameHandle) -> bool {
        let index = self.queue.position(handle);
        let unsent = index.filter(|&index| self.queue.frames()[index].is_unsent());
        unsent.map(|index| self.queue.remove(index)).is_some()
    }

    /// Returns when a queued frame leaves: the start of its slot for a GTS frame, and the earliest
    /// possible time for any other. Returns `None` once it has left.
    pub fn departure_time(&mut self, handle: FrameHandle, now: Instant) -> Option<Instant> {
        self.book(now);
        let (schedule, time) = (&self.schedule, now - self.origin);
        let beacon = schedule.beacon_start(self.next_beacon.number);
        let departure = match self.queue.get_mut(handle)?.state {
            FrameState::Booked { slot, .. } => schedule.slot_start(slot),
            FrameState::Cap(_) => schedule.after_periods(time, 0),
            FrameState::Beacon => beacon,
            FrameState::Multicast => schedule.next_multicast_start(time),
            FrameState::Indirect(_) => schedule.after_periods(beacon, 0),
            FrameState::Unbooked | FrameState::Done(_) => return None,
        };
        Some(self.origin + departure)
    }

    /// Queues a payload with `state` as its first state. Fails if the payload is too long for that
    /// kind of frame, or if the queue has no room.
    pub(super) fn enqueue(
        &mut self,
        to: ShortAddress,
        state: FrameState,
        payload: &[u8],
        is_unsecured: bool,
    ) -> Result<FrameHandle, SendError> {
        let limit = self.payload_limit(state);
        let payload = (Payload::from_slice(payload).ok())
            .filter(|payload| payload.len() <= limit)
            .ok_or(SendError::TooLong)?;
        let queued = self.queue.push(QueuedFrame {
            destination: Address::Short(to),
            state,
            payload,
            is_unsecured,
            ..QueuedFrame::EMPTY
        });
        match queued {
            Ok(_) => self.has_new_work |= matches!(state, FrameState::Cap(_)),
            Err(_) => count(&mut self.counters.queue_full),
        }
        queued
    }

    fn payload_limit(&self, state: FrameState) -> usize {
        self.max_payload(match state {
            FrameState::Beacon => ChannelAccess::Beacon,
            _ => ChannelAccess::Cap,
        })
    }
}
