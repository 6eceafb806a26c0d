//! The coordinator's table of devices, with the association state and the GTSs of each.

use managed::ManagedSlice;
use micros::Duration;

use crate::allocator::GtsAllocator;
use crate::gts::{AllocationError, GtsAllocation, GtsRequirements};
use crate::placement::Placement;
use crate::schedule::Schedule;
use crate::service::{ExtendedAddress, ShortAddress};
use crate::wire::Address;
use crate::wire::command::Direction;

/// The time of last contact is kept in one byte, in ticks of 2^26 microseconds (67 s).
///
/// It wraps after 4.8 hours of silence, which only a device with an allocation can reach. At worst
/// that device's quarantine lasts longer than needed.
const TICK_BITS: u32 = 26;
/// How long an expelled device's address and GTSs stay unused after it was last heard.
///
/// A device ends its association two hours after the last acknowledgement. This is that time on the
/// slowest clock that can stay synchronised, plus two ticks for rounding.
const QUARANTINE_TICKS: u8 = 112;
/// How long a silent device keeps its entry without an allocation: half an hour.
const ALLOCATION_TIMEOUT_TICKS: u8 = 27;
/// The number of usable short addresses. The higher ones have special meanings.
const MAX_DEVICES: usize = 0xfffd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum DeviceState {
    Free,
    /// The device has a short address but no keys. A new device can take its entry when the table
    /// is full.
    Unauthenticated,
    /// The device has had no allocation since it associated, so it is using no GTS. Those of an
    /// earlier association are kept for it.
    Associated,
    /// The device has been given an allocation and may be using it.
    Allocated,
    /// The device may not know yet that it has been expelled, so its address and GTSs stay out of
    /// use.
    Expelled,
}

/// The two kinds of CAP data frame. They are filtered separately, because anybody can forge an
/// unsecured handshake frame and must not be able to suppress a regular one.
#[derive(Clone, Copy)]
pub(super) enum DataKind {
    Regular,
    Handshake,
}

/// Recognises a retransmission by the last sequence number of each [`DataKind`].
#[derive(Clone, Copy, Debug)]
pub(super) struct DuplicateFilter {
    last: [u8; 2],
    /// A bit for each kind of which a frame has been recorded.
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

/// One entry of a coordinator's device table. The caller only supplies the memory.
#[derive(Clone, Copy, Debug)]
pub struct DeviceEntry {
    pub(super) address: ExtendedAddress,
    pub(super) allocation: GtsAllocation,
    state: DeviceState,
    pub(super) duplicates: DuplicateFilter,
    last_heard_tick: u8,
    /// The network time until which the device's fair share of the downlink is used up, in the
    /// units of `booking`.
    pub(super) share_paid_until: u32,
    /// The generation of the newest link key. It counts the keys issued for this entry, whichever
    /// device had it.
    pub(super) issued_generation: u16,
    /// The generation of the link key in use.
    pub(super) active_generation: u16,
    /// The frame counter of the last frame under that key.
    pub(super) frame_counter: u32,
}

// A gateway's RAM has room for 1,024 of these, and one more byte would be padded to eight.
const _: () = assert!(size_of::<DeviceEntry>() <= 32);

impl DeviceEntry {
    /// An unused entry, with which to fill a table.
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

    /// Returns whether a link key has been issued that the device has not used yet.
    pub(super) fn has_unused_key(&self) -> bool {
        self.issued_generation != self.active_generation
    }

    fn ticks_since_heard(&self, time: Duration) -> u8 {
        tick(time).wrapping_sub(self.last_heard_tick)
    }

    pub(super) fn mark_heard(&mut self, time: Duration) {
        self.last_heard_tick = tick(time);
    }

    /// Returns the allocation of an associated device, including one kept from an earlier
    /// association.
    pub(super) fn current_allocation(&self) -> Option<GtsAllocation> {
        let held = self.state == DeviceState::Allocated || self.allocation != GtsAllocation::NONE;
        (held && self.is_associated()).then_some(self.allocation)
    }
}

fn tick(time: Duration) -> u8 {
    (time.as_micros() >> TICK_BITS) as u8
}

/// The devices that a coordinator knows. Short address n is entry n - 1.
///
/// When the table is full, a new device takes the entry of the unauthenticated device that has been
/// silent longest. If there is none, association is refused.
pub(super) struct DeviceTable<'a> {
    table: ManagedSlice<'a, DeviceEntry>,
    /// The entries from this index on have never been used.
    used: usize,
    /// Whether some entry may be waiting for a timeout. While none is, the table need not be
    /// searched.
    may_time_out: bool,
    pub allocator: GtsAllocator,
}

impl<'a> DeviceTable<'a> {
    pub fn new(
        table: ManagedSlice<'a, DeviceEntry>,
        schedule: Schedule,
        placement: Placement,
    ) -> Self {
        Self {
            table,
            used: 0,
            may_time_out: false,
            allocator: GtsAllocator::with_placement(schedule, placement),
        }
    }

    /// Returns the table index of an associated device.
    fn index(&self, short: ShortAddress) -> Option<usize> {
        let index = usize::from(short.0).checked_sub(1)?;
        self.table[..self.used]
            .get(index)?
            .is_associated()
            .then_some(index)
    }

    /// Returns the entry of an associated device.
    pub fn get(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        Some(&self.table[self.index(short)?])
    }

    pub fn get_mut(&mut self, short: ShortAddress) -> Option<&mut DeviceEntry> {
        self.index(short).map(|index| &mut self.table[index])
    }

    /// Returns the entry of a device that is associated, or may become so by a handshake.
    pub fn candidate(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        let member = self.table[..self.used].get(usize::from(short.0).checked_sub(1)?)?;
        (member.is_associated() || member.state == DeviceState::Unauthenticated).then_some(member)
    }

    pub fn candidate_mut(&mut self, short: ShortAddress) -> Option<&mut DeviceEntry> {
        self.candidate(short)?;
        Some(&mut self.table[usize::from(short.0 - 1)])
    }

    /// Converts an address of either kind to a short address.
    pub fn resolve(&self, address: Address) -> Option<ShortAddress> {
        match address {
            Address::Short(short) => Some(short),
            Address::Extended(address) => self.find(address),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ShortAddress, &DeviceEntry)> {
        (1..=u16::MAX)
            .map(ShortAddress)
            .zip(&self.table[..self.used])
    }

    /// Returns the short address that is kept for a device, even an expelled one.
    pub fn find(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.iter()
            .find(|(_, member)| member.state != DeviceState::Free && member.address == address)
            .map(|(short, _)| short)
    }

    fn find_free_entry(&mut self) -> Option<ShortAddress> {
        let free = self
            .iter()
            .find(|(_, member)| member.state == DeviceState::Free);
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
        let unproven = self
            .iter()
            .filter(|(_, it)| it.state == DeviceState::Unauthenticated);
        Some(
            unproven
                .max_by_key(|(_, member)| member.ticks_since_heard(time))?
                .0,
        )
    }

    /// Finds or creates an entry for a device that requests association. Anybody can forge the
    /// request, so an associated device keeps its state.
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

    /// Starts an association under the newest link key. The address must be from this table.
    pub fn associate(&mut self, short: ShortAddress, time: Duration) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        (member.state, member.active_generation) =
            (DeviceState::Associated, member.issued_generation);
        member.duplicates.forget(DataKind::Regular);
        member.mark_heard(time);
        self.may_time_out = true;
    }

    /// Allocates GTSs to an associated device, unless its present ones meet the requirements.
    pub fn allocate_gts(
        &mut self,
        short: ShortAddress,
        needs: &GtsRequirements,
    ) -> Result<GtsAllocation, AllocationError> {
        let index = self.index(short).ok_or(AllocationError::NotAssociated)?;
        let member = &mut self.table[index];
        if !self.allocator.satisfies(&member.allocation, needs) {
            if member.state == DeviceState::Allocated && member.allocation != GtsAllocation::NONE {
                return Err(AllocationError::InUse);
            }
            self.allocator
                .release(&mut member.allocation, Direction::Uplink);
            self.allocator
                .release(&mut member.allocation, Direction::Downlink);
            member.allocation = self.allocator.allocate(needs)?;
        }
        member.state = DeviceState::Allocated;
        Ok(member.allocation)
    }

    /// Releases a device's GTSs unless it may be using them. Returns whether it did.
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

    /// Releases a GTS that the device has deallocated.
    pub fn release_gts(&mut self, short: ShortAddress, direction: Direction) {
        if let Some(index) = self.index(short) {
            (self.allocator).release(&mut self.table[index].allocation, direction);
        }
    }

    /// Frees the entry of a device that is known not to use it. The address must be from this
    /// table.
    pub fn free(&mut self, short: ShortAddress) {
        let member = &mut self.table[usize::from(short.0 - 1)];
        self.allocator
            .release(&mut member.allocation, Direction::Uplink);
        self.allocator
            .release(&mut member.allocation, Direction::Downlink);
        // The key generation survives, so that no link key is ever issued twice.
        *member = DeviceEntry {
            issued_generation: member.issued_generation,
            active_generation: member.issued_generation,
            ..DeviceEntry::EMPTY
        };
    }

    /// Ends an association. Returns whether the device may still consider itself associated, and so
    /// has to be told.
    pub fn expel(&mut self, short: ShortAddress, time: Duration) -> bool {
        let Some(member) = self.candidate_mut(short) else {
            return false;
        };
        if member.state == DeviceState::Unauthenticated
            || member.ticks_since_heard(time) >= QUARANTINE_TICKS
        {
            self.free(short);
            return false;
        }
        member.state = DeviceState::Expelled;
        self.may_time_out = true;
        true
    }

    /// Returns the first associated device that has waited too long for an allocation. On the way
    /// it frees the expelled and unauthenticated entries that have timed out.
    pub fn next_timed_out(&mut self, time: Duration) -> Option<ShortAddress> {
        if !core::mem::take(&mut self.may_time_out) {
            return None;
        }
        for index in 0..self.used {
            let (member, short) = (self.table[index], ShortAddress(index as u16 + 1));
            match member.state {
                DeviceState::Expelled if member.ticks_since_heard(time) >= QUARANTINE_TICKS => {
                    self.free(short)
                }
                DeviceState::Associated
                    if member.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS =>
                {
                    self.may_time_out = true;
                    return Some(short);
                }
                DeviceState::Unauthenticated
                    if member.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS =>
                {
                    self.free(short)
                }
                DeviceState::Expelled | DeviceState::Associated | DeviceState::Unauthenticated => {
                    self.may_time_out = true
                }
                DeviceState::Free | DeviceState::Allocated => {}
            }
        }
        None
    }
}
