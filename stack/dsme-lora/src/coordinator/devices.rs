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

/// The time at which a device was last heard is kept in one byte, in ticks of 2^26 microseconds (67
/// s).
///
/// The byte wraps after 4.8 hours of silence, which only a device with an allocation can reach. If
/// such a device is then expelled, its address and GTSs at worst stay unused for longer than
/// necessary.
const TICK_BITS: u32 = 26;
/// How long an expelled device's address and GTSs stay unused after it was last heard.
///
/// A device ends its association two hours after the last acknowledgement. This is that time on the
/// slowest clock that can stay synchronised, plus two ticks for rounding.
const REUSE_DELAY_TICKS: u8 = 112;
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
    /// The device has not been given an allocation since it associated, so it is using no GTS. Any
    /// GTSs from an earlier association are kept for it.
    Associated,
    /// The device has been given an allocation and may be using it.
    Allocated,
    /// The device may not know yet that it has been expelled, so its address and GTSs stay out of
    /// use.
    Expelled,
}

/// The two kinds of CAP data frame. Duplicates are detected separately for each. Otherwise a forged
/// handshake frame, which is unsecured, could make a regular frame look like a duplicate.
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
    recorded_kinds: u8,
}

impl DuplicateFilter {
    const NONE: Self = Self {
        last: [0; 2],
        recorded_kinds: 0,
    };

    pub(super) fn is_duplicate(self, kind: DataKind, sequence: u8) -> bool {
        self.recorded_kinds & 1 << kind as u8 != 0 && self.last[kind as usize] == sequence
    }

    pub(super) fn record(&mut self, kind: DataKind, sequence: u8) {
        self.recorded_kinds |= 1 << kind as u8;
        self.last[kind as usize] = sequence;
    }

    fn forget(&mut self, kind: DataKind) {
        self.recorded_kinds &= !(1 << kind as u8);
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
    /// The network time from which the device's next downlink frame is within its fair share. See
    /// the module `booking` for that term and for the unit.
    pub(super) share_used_until: u32,
    /// The generation of the newest link key, which is the number of keys that have been issued for
    /// this entry. It is not reset when another device takes the entry.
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
        share_used_until: 0,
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
    allocator: GtsAllocator,
}

impl<'a> DeviceTable<'a> {
    pub(super) fn new(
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
    pub(super) fn get(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        Some(&self.table[self.index(short)?])
    }

    pub(super) fn get_mut(&mut self, short: ShortAddress) -> Option<&mut DeviceEntry> {
        self.index(short).map(|index| &mut self.table[index])
    }

    /// Returns the entry of a device that is associated, or may become so by a handshake.
    pub(super) fn associated_or_joining(&self, short: ShortAddress) -> Option<&DeviceEntry> {
        let entry = self.table[..self.used].get(usize::from(short.0).checked_sub(1)?)?;
        (entry.is_associated() || entry.state == DeviceState::Unauthenticated).then_some(entry)
    }

    pub(super) fn associated_or_joining_mut(
        &mut self,
        short: ShortAddress,
    ) -> Option<&mut DeviceEntry> {
        self.associated_or_joining(short)?;
        Some(&mut self.table[usize::from(short.0 - 1)])
    }

    /// Converts an address of either kind to a short address.
    pub(super) fn resolve(&self, address: Address) -> Option<ShortAddress> {
        match address {
            Address::Short(short) => Some(short),
            Address::Extended(address) => self.find(address),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ShortAddress, &DeviceEntry)> {
        (1..=u16::MAX)
            .map(ShortAddress)
            .zip(&self.table[..self.used])
    }

    /// Returns the short address that is kept for a device, even an expelled one.
    pub(super) fn find(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.iter()
            .find(|(_, entry)| entry.state != DeviceState::Free && entry.address == address)
            .map(|(short, _)| short)
    }

    fn find_free_entry(&mut self) -> Option<ShortAddress> {
        let free = self
            .iter()
            .find(|(_, entry)| entry.state == DeviceState::Free);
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
        let unauthenticated = self
            .iter()
            .filter(|(_, it)| it.state == DeviceState::Unauthenticated);
        Some(
            unauthenticated
                .max_by_key(|(_, entry)| entry.ticks_since_heard(time))?
                .0,
        )
    }

    /// Finds or creates an entry for a device that requests association. Anybody can forge the
    /// request, so an associated device keeps its state.
    pub(super) fn reserve(
        &mut self,
        address: ExtendedAddress,
        time: Duration,
    ) -> Option<ShortAddress> {
        let short = (self.find(address))
            .or_else(|| self.find_free_entry())
            .or_else(|| self.oldest_unauthenticated(time))?;
        if self.get(short).is_none() {
            self.free(short);
            let entry = &mut self.table[usize::from(short.0 - 1)];
            (entry.address, entry.state) = (address, DeviceState::Unauthenticated);
            entry.mark_heard(time);
            self.may_time_out = true;
        }
        self.table[usize::from(short.0 - 1)]
            .duplicates
            .forget(DataKind::Handshake);
        Some(short)
    }

    /// Starts an association under the newest link key. The address must be from this table.
    pub(super) fn associate(&mut self, short: ShortAddress, time: Duration) {
        let entry = &mut self.table[usize::from(short.0 - 1)];
        (entry.state, entry.active_generation) = (DeviceState::Associated, entry.issued_generation);
        entry.duplicates.forget(DataKind::Regular);
        entry.mark_heard(time);
        self.may_time_out = true;
    }

    /// Allocates GTSs to an associated device, unless its present ones meet the requirements.
    pub(super) fn allocate_gts(
        &mut self,
        short: ShortAddress,
        requirements: &GtsRequirements,
    ) -> Result<GtsAllocation, AllocationError> {
        let index = self.index(short).ok_or(AllocationError::NotAssociated)?;
        let entry = &mut self.table[index];
        if !self.allocator.satisfies(&entry.allocation, requirements) {
            if entry.state == DeviceState::Allocated && entry.allocation != GtsAllocation::NONE {
                return Err(AllocationError::InUse);
            }
            self.allocator
                .release(&mut entry.allocation, Direction::Uplink);
            self.allocator
                .release(&mut entry.allocation, Direction::Downlink);
            entry.allocation = self.allocator.allocate(requirements)?;
        }
        entry.state = DeviceState::Allocated;
        Ok(entry.allocation)
    }

    /// Returns whether the requirements could be met if an allocation were released first.
    pub(super) fn would_fit(
        &mut self,
        allocation: GtsAllocation,
        requirements: &GtsRequirements,
    ) -> bool {
        self.allocator.would_fit(allocation, requirements)
    }

    /// Returns how many devices have a downlink GTS.
    pub(super) fn downlink_count(&self) -> u32 {
        self.allocator.downlink_count()
    }

    /// Returns a slot's GTS index, if some device may send in the slot.
    pub(super) fn uplink_gts_of_slot(&self, slot: u64) -> Option<u16> {
        self.allocator.uplink_gts_of_slot(slot)
    }

    /// Releases a device's GTSs unless it may be using them. Returns whether it did.
    pub(super) fn release_unused_gts(&mut self, short: ShortAddress) -> bool {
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
    pub(super) fn release_gts(&mut self, short: ShortAddress, direction: Direction) {
        if let Some(index) = self.index(short) {
            (self.allocator).release(&mut self.table[index].allocation, direction);
        }
    }

    /// Frees the entry of a device that is known not to use it. The address must be from this
    /// table.
    pub(super) fn free(&mut self, short: ShortAddress) {
        let entry = &mut self.table[usize::from(short.0 - 1)];
        self.allocator
            .release(&mut entry.allocation, Direction::Uplink);
        self.allocator
            .release(&mut entry.allocation, Direction::Downlink);
        // The key generation survives, so that no link key is ever issued twice.
        *entry = DeviceEntry {
            issued_generation: entry.issued_generation,
            active_generation: entry.issued_generation,
            ..DeviceEntry::EMPTY
        };
    }

    /// Ends an association. Returns whether the device may still consider itself associated, so
    /// that beacons must list it as expelled.
    pub(super) fn expel(&mut self, short: ShortAddress, time: Duration) -> bool {
        let Some(entry) = self.associated_or_joining_mut(short) else {
            return false;
        };
        if entry.state == DeviceState::Unauthenticated
            || entry.ticks_since_heard(time) >= REUSE_DELAY_TICKS
        {
            self.free(short);
            return false;
        }
        entry.state = DeviceState::Expelled;
        self.may_time_out = true;
        true
    }

    /// Returns the first associated device that has waited too long for an allocation. While
    /// searching, it also frees the expelled and unauthenticated entries that have timed out.
    pub(super) fn next_timed_out(&mut self, time: Duration) -> Option<ShortAddress> {
        if !core::mem::take(&mut self.may_time_out) {
            return None;
        }
        for index in 0..self.used {
            let (entry, short) = (self.table[index], ShortAddress(index as u16 + 1));
            match entry.state {
                DeviceState::Expelled if entry.ticks_since_heard(time) >= REUSE_DELAY_TICKS => {
                    self.free(short)
                }
                DeviceState::Associated
                    if entry.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS =>
                {
                    self.may_time_out = true;
                    return Some(short);
                }
                DeviceState::Unauthenticated
                    if entry.ticks_since_heard(time) >= ALLOCATION_TIMEOUT_TICKS =>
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
