//! The table of associated devices, and their leases.

use managed::ManagedSlice;
use micros::Duration;

use crate::allocator::GtsAllocator;
use crate::gts::{Direction, GtsAllocation, GtsRequirements, AllocationError};
use crate::placement::Placement;
use crate::schedule::Schedule;
use crate::service::{ExtendedAddress, ShortAddress};
use crate::wire::Address;

/// Times of last contact are kept in ticks of 2^26 microseconds, or 67 s. They wrap after 4.8 hours,
/// which only a device with a lease can reach. At worst its quarantine then lasts longer than needed.
const TICK_BITS: u32 = 26;
/// A device gives its association up two hours after the last acknowledgement. This is that time
/// on the slowest clock that can keep in sync, and two ticks for rounding.
const QUARANTINE_TICKS: u8 = 112;
/// How long a silent device may stay associated without a lease: half an hour.
const ALLOCATION_TIMEOUT_TICKS: u8 = 27;
/// Short addresses from here on have other meanings.
const MAX_DEVICES: usize = 0xfffd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DeviceState {
    Free,
    /// It has an address, but no keys. It gives way to a newcomer when the table is full.
    Unauthenticated,
    /// It has not been given a lease since it associated, so it is using no slots. Those of an
    /// earlier association are kept for it.
    Associated,
    Allocated,
    /// It may not know that it has been expelled, so its address and slots stay out of use.
    Expelled,
}

/// The two kinds of data frame in the CAP. Open ones must not affect the others.
#[derive(Clone, Copy)]
pub(super) enum DataKind {
    Regular,
    Handshake,
}

/// The sequence number of the last frame in each lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct DuplicateFilter {
    last: [u8; 2],
    /// A bit for each lane that has had a frame.
    known: u8,
}

impl DuplicateFilter {
    const NONE: Self = Self {
        last: [0; 2],
        known: 0,
    };

    pub fn is_duplicate(self, lane: DataKind, sequence: u8) -> bool {
        self.known & 1 << lane as u8 != 0 && self.last[lane as usize] == sequence
    }

    pub fn record(&mut self, lane: DataKind, sequence: u8) {
        self.known |= 1 << lane as u8;
        self.last[lane as usize] = sequence;
    }

    fn forget(&mut self, lane: DataKind) {
        self.known &= !(1 << lane as u8);
    }
}

/// One entry of a coordinator's table of devices.
#[derive(Clone, Copy, Debug)]
pub struct DeviceEntry {
    pub(super) address: ExtendedAddress,
    pub(super) allocation: GtsAllocation,
    state: DeviceState,
    pub(super) duplicates: DuplicateFilter,
    last_heard_tick: u8,
    /// When its fair share of the downlink has paid for its frames so far.
    pub(super) share_paid_until: u32,
    /// Counts the link keys made for this entry, whoever had it.
    pub(super) issued_generation: u16,
    /// The generation of the key in use, and the counter of the last frame under it.
    pub(super) active_generation: u16,
    pub(super) frame_counter: u32,
}

// A gateway's RAM has room for 1,024 of these, and one more byte would be padded to eight.
const _: () = assert!(size_of::<DeviceEntry>() <= 32);

impl DeviceEntry {
    pub const EMPTY: Self = Self {
        address: ExtendedAddress(0),
        allocation: GtsAllocation::NONE,
        state: DeviceState::Free,
        duplicates: DuplicateFilter::NONE,
        last_heard_tick: 0,
        share_paid_until: 0,
        issued_generation: 0,
        active_generation: 0,
        frame_counter: 0,
    };

    pub(super) fn is_associated(&self) -> bool {
        matches!(self.state, DeviceState::Associated | DeviceState::Allocated)
    }

    /// Whether the newest key waits for its first frame.
    pub(super) fn has_unused_key(&self) -> bool {
        self.issued_generation != self.active_generation
    }

    fn ticks_since_heard(&self, time: Duration) -> u8 {
        tick(time).wrapping_sub(self.last_heard_tick)
    }

    pub(super) fn mark_heard(&mut self, time: Duration) {
        self.last_heard_tick = tick(time);
    }

    pub(super) fn current_allocation(&self) -> Option<GtsAllocation> {
        let held = self.state == DeviceState::Allocated || self.allocation != GtsAllocation::NONE;
        (held && self.is_associated()).then_some(self.allocation)
    }
}

fn tick(time: Duration) -> u8 {
    (time.as_micros() >> TICK_BITS) as u8
}

/// Short address n is entry n - 1. When the table is full, association is refused.
pub(super) struct DeviceTable<'a> {
    table: ManagedSlice<'a, DeviceEntry>,
    /// Entries from here on have never been used.
    used: usize,
    /// Whether some entry may be waiting for a timeout.
    may_time_out: bool,
    pub allocator: GtsAllocator,
}

impl<'a> DeviceTable<'a> {
    pub fn new(table: ManagedSlice<'a, DeviceEntry>, schedule: Schedule, placement: Placement) -> Self {
        Self {
            table,
            used: 0,
            may_time_out: false,
            allocator: GtsAllocator::with_placement(schedule, placement),
        }
    }

    fn index(&self, short: ShortAddress) -> Option<usize> {
        let index = usize::from(short.0).checked_sub(1)?;
        self.table[..self.used]
            .get(index)?
            .is_associated()
            .then_some(index)
    }

    pub fn get(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        Some(&self.table[self.index(short)?])
    }

    pub fn get_mut(&mut self, short: ShortAddress) -> Option<&mut DeviceEntry> {
        self.index(short).map(|index| &mut self.table[index])
    }

    /// A device that is associated, or may become so by a handshake.
    pub fn candidate(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        let member = self.table[..self.used].get(usize::from(short.0).checked_sub(1)?)?;
        (member.is_associated() || member.state == DeviceState::Unauthenticated).then_some(member)
    }

    pub fn candidate_mut(&mut self, short: ShortAddress) -> Option<&mut DeviceEntry> {
        self.candidate(short)?;
        Some(&mut self.table[usize::from(short.0 - 1)])
    }

    pub fn resolve(&self, address: Address) -> Option<ShortAddress> {
        match address {
            Address::Short(short) => Some(short),
            Address::Extended(address) => self.find(address),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ShortAddress, &DeviceEntry)> {
        (1..=u16::MAX).map(ShortAddress).zip(&self.table[..self.used])
    }

    /// The entry that is kept for an address, even if it has been expelled.
    pub fn find(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.iter()
            .find(|(_, member)| member.state != DeviceState::Free && member.address == address)
            .map(|(short, _)| short)
    }

    fn find_free_entry(&mut self) -> Option<ShortAddress> {
        let free = self.iter().find(|(_, member)| member.state == DeviceState::Free);
        if let Some((short, _)) = free {
            return Some(short);
        }
        (self.used < self.table.len().min(MAX_DEVICES)).then(|| {
            self.table[self.used] = DeviceEntry::EMPTY;
            self.used += 1;
            ShortAddress(self.used as u16)
        })
    }

    fn oldest_unauthenticated(&self, time: Duration) -> Option<ShortAddress> {
        let unproven = self.iter().filter(|(_, it)| it.state == DeviceState::Unauthenticated);
        Some(unproven.max_by_key(|(_, member)| member.ticks_since_heard(time))?.0)
    }

    /// Finds an entry for a device, and changes nothing for one that is associated.
    pub fn reserve(&mut self, address: ExtendedAddress, time: Duration) -> Option<ShortAddress> {
        let short = (self.find(address))
            .or_else(|| self.find_free_entry())
            .or_else(|| self.oldest_unauthenticated(time))?;
        if self.get(short).is_none() {
            self.free(short);
            let member = &mut self.table[usize::from(short.0 - 1)];
            (member.address, member.state) = (address, DeviceState::Unauthenticated);
            member.mark_heard(time);
            self.may_time_out = true;
        }
        self.table[usize::from(short.0 - 1)]
            .duplicates
            .forget(DataKind::Handshake);
        Some(short)
    }

    /// Starts an association, under the newest key. `short` is from this table.
    pub fn associate(&mut self, short: ShortAddress, time: Duration) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        (member.state, member.active_generation) = (DeviceState::Associated, member.issued_generation);
        member.duplicates.forget(DataKind::Regular);
        member.mark_heard(time);
        self.may_time_out = true;
    }

    pub fn allocate_gts(&mut self, short: ShortAddress, needs: &GtsRequirements) -> Result<GtsAllocation, AllocationError> {
        let index = self.index(short).ok_or(AllocationError::NotAssociated)?;
        let member = &mut self.table[index];
        if !self.allocator.satisfies(&member.allocation, needs) {
            if member.state == DeviceState::Allocated && member.allocation != GtsAllocation::NONE {
                return Err(AllocationError::InUse);
            }
            self.allocator.release(&mut member.allocation, Direction::Uplink);
            self.allocator.release(&mut member.allocation, Direction::Downlink);
            member.allocation = self.allocator.allocate(needs)?;
        }
        member.state = DeviceState::Allocated;
        Ok(member.allocation)
    }

    /// Frees a device's cells, unless it may be using them.
    pub fn release_unused_gts(&mut self, short: ShortAddress) -> bool {
        let is_unused = self
            .get(short)
            .is_some_and(|it| it.state == DeviceState::Associated);
        if is_unused {
            self.release_gts(short, Direction::Uplink);
            self.release_gts(short, Direction::Downlink);
        }
        is_unused
    }

    /// Frees a cell that the device has said it no longer uses.
    pub fn release_gts(&mut self, short: ShortAddress, direction: Direction) {
        if let Some(index) = self.index(short) {
            (self.allocator).release(&mut self.table[index].allocation, direction);
        }
    }

    /// Frees the entry of a device that is known not to use it. `short` is from this table.
    pub fn free(&mut self, short: ShortAddress) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        self.allocator.release(&mut member.allocation, Direction::Uplink);
        self.allocator.release(&mut member.allocation, Direction::Downlink);
        *member = DeviceEntry {
            issued_generation: member.issued_generation,
            active_generation: member.issued_generation,
            ..DeviceEntry::EMPTY
        };
    }

    /// Ends an association, and says whether the device may still believe in it.
    pub fn expel(&mut self, short: ShortAddress, time: Duration) -> bool {
        let Some(member) = self.candidate_mut(short) else {
            return false;
        };
        if member.state == DeviceState::Unauthenticated || member.ticks_since_heard(time) >= QUARANTINE_TICKS {
            self.free(short);
            return false;
        }
        member.state = DeviceState::Expelled;
        self.may_time_out = true;
        true
    }

    /// Frees the entries whose quarantine is over, up to the first device that has waited too long
    /// for a lease.
    pub fn next_timed_out(&mut self, time: Duration) -> Option<ShortAddress> {
        if !core::mem::take(&mut self.may_time_out) {
            return None;
        }
        for index in 0..self.used {
            let (member, short) = (self.table[index], ShortAddress(index as u16 + 1));
            match member.state {
                DeviceState::Expelled if member.ticks_since_heard(time) >= QUARANTINE_TICKS => self.free(short),
                DeviceState::Associated if member.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS => {
                    self.may_time_out = true;
                    return Some(short);
                }
                DeviceState::Unauthenticated if member.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS => self.free(short),
                DeviceState::Expelled | DeviceState::Associated | DeviceState::Unauthenticated => self.may_time_out = true,
                DeviceState::Free | DeviceState::Allocated => {}
            }
        }
        None
    }
}
