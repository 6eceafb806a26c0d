//! The frames that a coordinator has to send, oldest first.

use managed::ManagedSlice;
use micros::Duration;

use crate::service::{Delivery, Payload, SendError, Short, Ticket};
use crate::wire::command::{LONGEST_COMMAND, MacCommand};
use crate::wire::{Address, Body, DATA_OVERHEAD};

/// Frames for one device, in the CAP and otherwise each: enough for the fragments of 1 kB.
const PER_DEVICE: usize = 12;
/// With this many open frames queued, further handshakes have to wait.
const OPEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// For a downlink slot that has not been chosen yet.
    Unbooked,
    Booked {
        slot: u64,
        /// Whether the device's fair share pays for it.
        fair: bool,
    },
    /// For the CAP, until this network time. It is set by the first poll that sees the frame.
    Cap(Option<Duration>),
    Beacon,
    Feed,
    /// To be announced by this many more beacons.
    Held(u8),
    /// Its `Sent` event has not been taken yet.
    Done(Delivery),
}

/// One entry of a coordinator's queue.
#[derive(Clone, Debug)]
pub struct Queued {
    pub(super) ticket: Ticket,
    pub(super) to: Address,
    pub(super) state: State,
    /// The MAC's own frames have this instead of a payload, and no event.
    pub(super) command: Option<MacCommand>,
    pub(super) payload: Payload,
    pub(super) transmissions: u8,
    /// Whether it is part of a handshake: without protection, and without an event.
    pub(super) open: bool,
    /// Whether it goes in the slot of `to`, but to every device that listens there.
    pub(super) is_for_sharers: bool,
}

impl Queued {
    pub const EMPTY: Self = Self {
        ticket: Ticket(0),
        to: Address::COORDINATOR,
        state: State::Unbooked,
        command: None,
        payload: Payload::new(),
        transmissions: 0,
        open: false,
        is_for_sharers: false,
    };

    pub(super) fn body(&self) -> Body<'_> {
        (self.command).map_or(Body::Data(&self.payload), Body::Command)
    }

    fn is_reported(&self) -> bool {
        self.command.is_none() && !self.open
    }

    /// Without protection.
    pub(super) fn frame_len(&self) -> usize {
        (self.command).map_or(self.payload.len() + DATA_OVERHEAD, |_| LONGEST_COMMAND)
    }

    pub(super) fn short(&self) -> Short {
        match self.to {
            Address::Short(short) => short,
            Address::Extended(_) => Short::BROADCAST,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.state, State::Done(_))
    }

    pub(super) fn is_cap(&self) -> bool {
        matches!(self.state, State::Cap(_))
    }

    pub(super) fn is_unsent(&self) -> bool {
        self.transmissions == 0 && !self.is_done()
    }

    /// Ends a frame that is not going to be sent, or not again.
    pub(super) fn abandon(&mut self) {
        self.state = State::Done(match self.transmissions {
            0 => Delivery::NotSent,
            _ => Delivery::Unacknowledged,
        });
    }
}

/// When it is full, sending is refused and requests from devices go unacknowledged.
pub(super) struct Queue<'a> {
    table: ManagedSlice<'a, Queued>,
    len: usize,
    next_ticket: Ticket,
}

impl<'a> Queue<'a> {
    pub fn new(table: ManagedSlice<'a, Queued>) -> Self {
        Self {
            table,
            len: 0,
            next_ticket: Ticket(0),
        }
    }

    pub fn frames(&self) -> &[Queued] {
        &self.table[..self.len]
    }

    pub fn frames_mut(&mut self) -> &mut [Queued] {
        &mut self.table[..self.len]
    }

    pub fn position(&self, ticket: Ticket) -> Option<usize> {
        self.frames().iter().position(|it| it.ticket == ticket)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Queued> {
        self.frames_mut().iter_mut().find(|it| it.ticket == ticket)
    }

    /// The frames for one receiver that are still to be sent.
    pub fn waiting(&mut self, to: Address) -> impl Iterator<Item = &mut Queued> {
        (self.frames_mut().iter_mut()).filter(move |it| it.to == to && !it.is_done())
    }

    pub fn is_full(&self) -> bool {
        self.len == self.table.len()
    }

    pub fn is_busy_with_open(&self) -> bool {
        self.frames().iter().filter(|it| it.open).count() >= OPEN
    }

    /// The last quarter is kept for the CAP and for devices with nothing queued. Of the rest, a
    /// device may hold as much as is still free, so busy devices end up with equal parts.
    pub fn push(&mut self, frame: Queued) -> Result<Ticket, SendError> {
        let alike = |it: &&mut Queued| (it.is_cap(), it.open) == (frame.is_cap(), frame.open);
        let ahead = self.waiting(frame.to).filter(alike).count();
        let crowded =
            4 * (self.len + ahead) >= 3 * self.table.len() && ahead > 0 && !frame.is_cap();
        if self.is_full() || frame.command.is_none() && (ahead >= PER_DEVICE || crowded) {
            return Err(SendError::Full);
        }
        let ticket = self.next_ticket.issue();
        self.table[self.len] = Queued { ticket, ..frame };
        self.len += 1;
        Ok(ticket)
    }

    pub fn remove(&mut self, index: usize) {
        for place in index + 1..self.len {
            self.table.swap(place - 1, place);
        }
        self.len -= 1;
    }

    /// Removes the MAC's own frames that are done with.
    pub fn tidy(&mut self) {
        let spent = |it: &Queued| it.is_done() && !it.is_reported();
        while let Some(index) = self.frames().iter().position(spent) {
            self.remove(index);
        }
    }

    /// The oldest frame whose outcome is to be reported.
    pub fn finished(&self) -> Option<(usize, Delivery)> {
        (self.frames().iter().enumerate()).find_map(|(index, frame)| match frame.state {
            State::Done(delivery) if frame.is_reported() => Some((index, delivery)),
            _ => None,
        })
    }
}
