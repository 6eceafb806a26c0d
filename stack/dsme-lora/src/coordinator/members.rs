//! The table of associated devices, and their leases.

use managed::ManagedSlice;
use micros::Duration;

use crate::allocator::Allocator;
use crate::lease::{Direction, Lease, Needs, NoRoom};
use crate::placement::Placement;
use crate::schedule::Schedule;
use crate::service::{Extended, Short};
use crate::wire::Address;

/// Times of last contact are kept in ticks of 2^26 microseconds, or 67 s. They wrap after 4.8 hours,
/// which only a device with a lease can reach. At worst its quarantine then lasts longer than needed.
const TICK_BITS: u32 = 26;
/// A device gives its association up two hours after the last acknowledgement. This is that time
/// on the slowest clock that can keep in sync, and two ticks for rounding.
const QUARANTINE_TICKS: u8 = 112;
/// How long a silent device may stay associated without a lease: half an hour.
const LEASE_TICKS: u8 = 27;
/// Short addresses from here on have other meanings.
const MAX_DEVICES: usize = 0xfffd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Free,
    /// It has an address, but no keys. It gives way to a newcomer when the table is full.
    Unproven,
    /// It has not been given a lease since it associated, so it is using no slots. Those of an
    /// earlier association are kept for it.
    Associated,
    Leased,
    /// It may not know that it has been expelled, so its address and slots stay out of use.
    Expelled,
}

/// The two kinds of data frame in the CAP. Open ones must not affect the others.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Data,
    Open,
}

/// The sequence number of the last frame in each lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repeats {
    last: [u8; 2],
    /// A bit for each lane that has had a frame.
    known: u8,
}

impl Repeats {
    const NONE: Self = Self {
        last: [0; 2],
        known: 0,
    };

    pub fn is_last(self, lane: Lane, sequence: u8) -> bool {
        self.known & 1 << lane as u8 != 0 && self.last[lane as usize] == sequence
    }

    pub fn note(&mut self, lane: Lane, sequence: u8) {
        self.known |= 1 << lane as u8;
        self.last[lane as usize] = sequence;
    }

    fn forget(&mut self, lane: Lane) {
        self.known &= !(1 << lane as u8);
    }
}

/// One entry of a coordinator's table of devices.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub(super) address: Extended,
    pub(super) lease: Lease,
    state: State,
    pub(super) repeats: Repeats,
    heard: u8,
    /// When its fair share of the downlink has paid for its frames so far.
    pub(super) share_paid: u32,
    /// Counts the link keys made for this entry, whoever had it.
    pub(super) generation: u16,
    /// The generation of the key in use, and the counter of the last frame under it.
    pub(super) session: u16,
    pub(super) counter: u32,
}

// A gateway's RAM has room for 1,024 of these, and one more byte would be padded to eight.
const _: () = assert!(size_of::<Member>() <= 32);

impl Member {
    pub const EMPTY: Self = Self {
        address: Extended(0),
        lease: Lease::NONE,
        state: State::Free,
        repeats: Repeats::NONE,
        heard: 0,
        share_paid: 0,
        generation: 0,
        session: 0,
        counter: 0,
    };

    pub(super) fn is_associated(&self) -> bool {
        matches!(self.state, State::Associated | State::Leased)
    }

    /// Whether the newest key waits for its first frame.
    pub(super) fn is_granted(&self) -> bool {
        self.generation != self.session
    }

    fn silence(&self, time: Duration) -> u8 {
        tick(time).wrapping_sub(self.heard)
    }

    pub(super) fn hear(&mut self, time: Duration) {
        self.heard = tick(time);
    }

    pub(super) fn current_lease(&self) -> Option<Lease> {
        let held = self.state == State::Leased || self.lease != Lease::NONE;
        (held && self.is_associated()).then_some(self.lease)
    }
}

fn tick(time: Duration) -> u8 {
    (time.as_micros() >> TICK_BITS) as u8
}

/// Short address n is entry n - 1. When the table is full, association is refused.
pub(super) struct Members<'a> {
    table: ManagedSlice<'a, Member>,
    /// Entries from here on have never been used.
    used: usize,
    /// Whether some entry may be waiting for a timeout.
    watching: bool,
    pub allocator: Allocator,
}

impl<'a> Members<'a> {
    pub fn new(table: ManagedSlice<'a, Member>, schedule: Schedule, placement: Placement) -> Self {
        Self {
            table,
            used: 0,
            watching: false,
            allocator: Allocator::at(schedule, placement),
        }
    }

    fn index(&self, short: Short) -> Option<usize> {
        let index = usize::from(short.0).checked_sub(1)?;
        self.table[..self.used]
            .get(index)?
            .is_associated()
            .then_some(index)
    }

    pub fn get(&self, short: Short) -> Option<&Member> {
        Some(&self.table[self.index(short)?])
    }

    pub fn get_mut(&mut self, short: Short) -> Option<&mut Member> {
        self.index(short).map(|index| &mut self.table[index])
    }

    /// A device that is associated, or may become so by a handshake.
    pub fn candidate(&self, short: Short) -> Option<&Member> {
        let member = self.table[..self.used].get(usize::from(short.0).checked_sub(1)?)?;
        (member.is_associated() || member.state == State::Unproven).then_some(member)
    }

    pub fn candidate_mut(&mut self, short: Short) -> Option<&mut Member> {
        self.candidate(short)?;
        Some(&mut self.table[usize::from(short.0 - 1)])
    }

    pub fn resolve(&self, address: Address) -> Option<Short> {
        match address {
            Address::Short(short) => Some(short),
            Address::Extended(address) => self.find(address),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Short, &Member)> {
        (1..=u16::MAX).map(Short).zip(&self.table[..self.used])
    }

    /// The entry that is kept for an address, even if it has been expelled.
    pub fn find(&self, address: Extended) -> Option<Short> {
        self.iter()
            .find(|(_, member)| member.state != State::Free && member.address == address)
            .map(|(short, _)| short)
    }

    fn vacancy(&mut self) -> Option<Short> {
        let free = self.iter().find(|(_, member)| member.state == State::Free);
        if let Some((short, _)) = free {
            return Some(short);
        }
        (self.used < self.table.len().min(MAX_DEVICES)).then(|| {
            self.table[self.used] = Member::EMPTY;
            self.used += 1;
            Short(self.used as u16)
        })
    }

    fn oldest_unproven(&self, time: Duration) -> Option<Short> {
        let unproven = self.iter().filter(|(_, it)| it.state == State::Unproven);
        Some(unproven.max_by_key(|(_, member)| member.silence(time))?.0)
    }

    /// Finds an entry for a device, and changes nothing for one that is associated.
    pub fn reserve(&mut self, address: Extended, time: Duration) -> Option<Short> {
        let short = (self.find(address))
            .or_else(|| self.vacancy())
            .or_else(|| self.oldest_unproven(time))?;
        if self.get(short).is_none() {
            self.free(short);
            let member = &mut self.table[usize::from(short.0 - 1)];
            (member.address, member.state) = (address, State::Unproven);
            member.hear(time);
            self.watching = true;
        }
        self.table[usize::from(short.0 - 1)]
            .repeats
            .forget(Lane::Open);
        Some(short)
    }

    /// Starts an association, under the newest key. `short` is from this table.
    pub fn promote(&mut self, short: Short, time: Duration) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        (member.state, member.session) = (State::Associated, member.generation);
        member.repeats.forget(Lane::Data);
        member.hear(time);
        self.watching = true;
    }

    pub fn lease(&mut self, short: Short, needs: &Needs) -> Result<Lease, NoRoom> {
        let index = self.index(short).ok_or(NoRoom::Unknown)?;
        let member = &mut self.table[index];
        if !self.allocator.satisfies(&member.lease, needs) {
            if member.state == State::Leased && member.lease != Lease::NONE {
                return Err(NoRoom::InUse);
            }
            self.allocator.release(&mut member.lease, Direction::Up);
            self.allocator.release(&mut member.lease, Direction::Down);
            member.lease = self.allocator.allocate(needs)?;
        }
        member.state = State::Leased;
        Ok(member.lease)
    }

    /// Frees a device's cells, unless it may be using them.
    pub fn vacate(&mut self, short: Short) -> bool {
        let is_unused = self
            .get(short)
            .is_some_and(|it| it.state == State::Associated);
        if is_unused {
            self.release(short, Direction::Up);
            self.release(short, Direction::Down);
        }
        is_unused
    }

    /// Frees a cell that the device has said it no longer uses.
    pub fn release(&mut self, short: Short, direction: Direction) {
        if let Some(index) = self.index(short) {
            (self.allocator).release(&mut self.table[index].lease, direction);
        }
    }

    /// Frees the entry of a device that is known not to use it. `short` is from this table.
    pub fn free(&mut self, short: Short) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        self.allocator.release(&mut member.lease, Direction::Up);
        self.allocator.release(&mut member.lease, Direction::Down);
        *member = Member {
            generation: member.generation,
            session: member.generation,
            ..Member::EMPTY
        };
    }

    /// Ends an association, and says whether the device may still believe in it.
    pub fn expel(&mut self, short: Short, time: Duration) -> bool {
        let Some(member) = self.candidate_mut(short) else {
            return false;
        };
        if member.state == State::Unproven || member.silence(time) >= QUARANTINE_TICKS {
            self.free(short);
            return false;
        }
        member.state = State::Expelled;
        self.watching = true;
        true
    }

    /// Frees the entries whose quarantine is over, up to the first device that has waited too long
    /// for a lease.
    pub fn sweep(&mut self, time: Duration) -> Option<Short> {
        if !core::mem::take(&mut self.watching) {
            return None;
        }
        for index in 0..self.used {
            let (member, short) = (self.table[index], Short(index as u16 + 1));
            match member.state {
                State::Expelled if member.silence(time) >= QUARANTINE_TICKS => self.free(short),
                State::Associated if member.silence(time) >= LEASE_TICKS => {
                    self.watching = true;
                    return Some(short);
                }
                State::Unproven if member.silence(time) >= LEASE_TICKS => self.free(short),
                State::Expelled | State::Associated | State::Unproven => self.watching = true,
                State::Free | State::Leased => {}
            }
        }
        None
    }
}
