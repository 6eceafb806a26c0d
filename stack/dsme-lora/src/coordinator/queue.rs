//! The coordinator's transmit queue.

use managed::ManagedSlice;
use micros::Duration;

use crate::service::{FrameHandle, Payload, SendError, ShortAddress, TxStatus};
use crate::wire::command::{MAX_COMMAND_LEN, MacCommand};
use crate::wire::{Address, Body, DATA_OVERHEAD};

/// How many frames one device may have queued for the CAP. The same limit applies separately to all
/// its other frames. It is enough for the fragments of a packet of 1 kB.
const MAX_FRAMES_PER_DEVICE: usize = 12;
/// With this many unsecured frames queued, further handshake messages are refused.
const MAX_UNSECURED_FRAMES: usize = 8;

/// What a queued frame is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameState {
    /// The frame is for a downlink GTS, and its slot has not been chosen yet.
    Unbooked,
    /// The frame is booked into this slot.
    Booked {
        slot: u64,
        /// Whether the frame is within the device's fair share of the airtime (see `booking`).
        within_share: bool,
    },
    /// The frame is for the CAP, and expires at this network time. The first poll that sees the
    /// frame sets the time.
    Cap(Option<Duration>),
    /// The frame's payload goes into a beacon.
    Beacon,
    /// The frame goes in a multicast burst.
    Multicast,
    /// The frame waits for its receiver's data request. This many more beacons will announce it.
    Indirect(u8),
    /// The frame is finished, and its `Sent` event has not been taken yet.
    Done(TxStatus),
}

/// One entry of a coordinator's transmit queue. The caller only supplies the memory.
#[derive(Clone, Debug)]
pub struct QueuedFrame {
    pub(super) handle: FrameHandle,
    pub(super) destination: Address,
    pub(super) state: FrameState,
    /// The MAC's own frames have a command in place of a payload, and produce no event.
    pub(super) command: Option<MacCommand>,
    pub(super) payload: Payload,
    /// How often the frame has been sent in the CAP.
    pub(super) transmissions: u8,
    /// Whether the frame goes without security, as association and handshake frames do. It produces
    /// no event.
    pub(super) is_unsecured: bool,
    /// Whether the frame goes in the GTS of `destination`, but is addressed to every device that
    /// listens there.
    pub(super) is_slot_broadcast: bool,
}

impl QueuedFrame {
    /// An unused entry, with which to fill a table.
    pub const EMPTY: Self = Self {
        handle: FrameHandle(0),
        destination: Address::COORDINATOR,
        state: FrameState::Unbooked,
        command: None,
        payload: Payload::new(),
        transmissions: 0,
        is_unsecured: false,
        is_slot_broadcast: false,
    };

    pub(super) fn body(&self) -> Body<'_> {
        (self.command).map_or(Body::Data(&self.payload), Body::Command)
    }

    /// Returns whether the upper layer gets a `Sent` event for the frame.
    fn is_reported(&self) -> bool {
        self.command.is_none() && !self.is_unsecured
    }

    /// Returns the length without the security overhead. A command counts as the longest one.
    pub(super) fn frame_len(&self) -> usize {
        (self.command).map_or(self.payload.len() + DATA_OVERHEAD, |_| MAX_COMMAND_LEN)
    }

    /// Returns the destination's short address, or the broadcast address for an extended one.
    pub(super) fn short_address(&self) -> ShortAddress {
        match self.destination {
            Address::Short(short) => short,
            Address::Extended(_) => ShortAddress::BROADCAST,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.state, FrameState::Done(_))
    }

    pub(super) fn is_cap(&self) -> bool {
        matches!(self.state, FrameState::Cap(_))
    }

    pub(super) fn is_unsent(&self) -> bool {
        self.transmissions == 0 && !self.is_done()
    }

    /// Gives the frame up, whether or not it has been on the air.
    pub(super) fn abandon(&mut self) {
        self.state = FrameState::Done(match self.transmissions {
            0 => TxStatus::NotSent,
            _ => TxStatus::Unacknowledged,
        });
    }
}

/// The frames that a coordinator has to send, oldest first.
///
/// When the queue is full, sending is refused and devices' requests go unacknowledged.
pub(super) struct TxQueue<'a> {
    table: ManagedSlice<'a, QueuedFrame>,
    len: usize,
    next_handle: FrameHandle,
}

impl<'a> TxQueue<'a> {
    pub(super) fn new(table: ManagedSlice<'a, QueuedFrame>) -> Self {
        Self {
            table,
            len: 0,
            next_handle: FrameHandle(0),
        }
    }

    pub(super) fn frames(&self) -> &[QueuedFrame] {
        &self.table[..self.len]
    }

    pub(super) fn frames_mut(&mut self) -> &mut [QueuedFrame] {
        &mut self.table[..self.len]
    }

    pub(super) fn position(&self, handle: FrameHandle) -> Option<usize> {
        self.frames().iter().position(|it| it.handle == handle)
    }

    pub(super) fn get_mut(&mut self, handle: FrameHandle) -> Option<&mut QueuedFrame> {
        self.frames_mut().iter_mut().find(|it| it.handle == handle)
    }

    /// Returns the frames for one destination that are not finished.
    pub(super) fn waiting_for(&mut self, to: Address) -> impl Iterator<Item = &mut QueuedFrame> {
        (self.frames_mut().iter_mut()).filter(move |it| it.destination == to && !it.is_done())
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == self.table.len()
    }

    pub(super) fn is_at_unsecured_limit(&self) -> bool {
        self.frames().iter().filter(|it| it.is_unsecured).count() >= MAX_UNSECURED_FRAMES
    }

    /// Appends a frame and gives it a handle.
    ///
    /// The last quarter of the table is kept for the CAP and for devices with nothing queued. In
    /// the other three quarters, a device may hold no more entries than are still free, so busy
    /// devices end up with equal numbers.
    pub(super) fn push(&mut self, frame: QueuedFrame) -> Result<FrameHandle, SendError> {
        let alike = |it: &&mut QueuedFrame| {
            (it.is_cap(), it.is_unsecured) == (frame.is_cap(), frame.is_unsecured)
        };
        let ahead = self.waiting_for(frame.destination).filter(alike).count();
        let crowded =
            4 * (self.len + ahead) >= 3 * self.table.len() && ahead > 0 && !frame.is_cap();
        if self.is_full() || frame.command.is_none() && (ahead >= MAX_FRAMES_PER_DEVICE || crowded)
        {
            return Err(SendError::QueueFull);
        }
        let handle = self.next_handle.issue();
        self.table[self.len] = QueuedFrame { handle, ..frame };
        self.len += 1;
        Ok(handle)
    }

    pub(super) fn remove(&mut self, index: usize) {
        for place in index + 1..self.len {
            self.table.swap(place - 1, place);
        }
        self.len -= 1;
    }

    /// Removes the finished frames that produce no event.
    pub(super) fn remove_unreported(&mut self) {
        let spent = |it: &QueuedFrame| it.is_done() && !it.is_reported();
        while let Some(index) = self.frames().iter().position(spent) {
            self.remove(index);
        }
    }

    /// Returns the index and status of the oldest finished frame that awaits its `Sent` event.
    pub(super) fn next_finished(&self) -> Option<(usize, TxStatus)> {
        (self.frames().iter().enumerate()).find_map(|(index, frame)| match frame.state {
            FrameState::Done(status) if frame.is_reported() => Some((index, status)),
            _ => None,
        })
    }
}
