//! The memory for a forwarder's tables, which is either static or on the heap.

use managed::ManagedSlice;
use micros::Instant;

use super::dead_nonces::DeadNonce;
use super::pit::PitEntry;
use crate::table::{Block, Row};

/// The memory that a forwarder works in. It comes from [`StaticTables::tables`] or, with a heap,
/// from `Tables::allocate`.
pub struct Tables<'a> {
    pub(super) pit: ManagedSlice<'a, Row<PitEntry>>,
    pub(super) pit_blocks: ManagedSlice<'a, Block>,
    pub(super) dead_nonces: ManagedSlice<'a, DeadNonce>,
    pub(super) store: ManagedSlice<'a, Row<Instant>>,
    pub(super) store_blocks: ManagedSlice<'a, Block>,
}

/// Table memory of a fixed size, for use in a `static`.
///
/// `PIT` and `CS` are the numbers of entries in the PIT and the content store. `PIT_BLOCKS` and
/// `CS_BLOCKS` are the numbers of blocks for their packets. A block takes 64 bytes and holds 60
/// bytes of a packet.
pub struct StaticTables<
    const PIT: usize,
    const CS: usize,
    const PIT_BLOCKS: usize,
    const CS_BLOCKS: usize,
> {
    pit: [Row<PitEntry>; PIT],
    pit_blocks: [Block; PIT_BLOCKS],
    dead_nonces: [DeadNonce; PIT],
    store: [Row<Instant>; CS],
    store_blocks: [Block; CS_BLOCKS],
}

impl<const PIT: usize, const CS: usize, const PIT_BLOCKS: usize, const CS_BLOCKS: usize>
    StaticTables<PIT, CS, PIT_BLOCKS, CS_BLOCKS>
{
    /// Empty tables. They are all zeros, so a `static` takes no ROM.
    pub const EMPTY: Self = Self {
        pit: [Row::new(PitEntry::EMPTY); PIT],
        pit_blocks: [Block::EMPTY; PIT_BLOCKS],
        dead_nonces: [DeadNonce::EMPTY; PIT],
        store: [Row::new(Instant::ZERO); CS],
        store_blocks: [Block::EMPTY; CS_BLOCKS],
    };

    /// Lends the memory to a forwarder.
    pub fn tables(&mut self) -> Tables<'_> {
        Tables {
            pit: ManagedSlice::Borrowed(&mut self.pit),
            pit_blocks: ManagedSlice::Borrowed(&mut self.pit_blocks),
            dead_nonces: ManagedSlice::Borrowed(&mut self.dead_nonces),
            store: ManagedSlice::Borrowed(&mut self.store),
            store_blocks: ManagedSlice::Borrowed(&mut self.store_blocks),
        }
    }
}

/// The sizes of tables on the heap. A table is full when either its entries or its bytes run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The most entries in the PIT.
    pub pit_entries: u16,
    /// The memory for the PIT's Interests, in bytes.
    pub pit_bytes: usize,
    /// The most packets in the content store. Zero turns caching off.
    pub cs_entries: u16,
    /// The memory for the content store's packets, in bytes.
    pub cs_bytes: usize,
}

impl Capacity {
    /// The sizes for a host, which take about 14 MB in all.
    pub const DEFAULT: Self = Self {
        pit_entries: 8192,
        pit_bytes: 2 << 20,
        cs_entries: 16384,
        cs_bytes: 8 << 20,
    };
}

impl Default for Capacity {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[cfg(feature = "alloc")]
impl Tables<'static> {
    /// Allocates tables of this capacity on the heap.
    pub fn allocate(capacity: Capacity) -> Self {
        use alloc::vec;

        let blocks = |bytes: usize| vec![Block::EMPTY; bytes.div_ceil(Block::BYTES)];
        Self {
            pit: vec![Row::new(PitEntry::EMPTY); capacity.pit_entries.into()].into(),
            pit_blocks: blocks(capacity.pit_bytes).into(),
            dead_nonces: vec![DeadNonce::EMPTY; capacity.pit_entries.into()].into(),
            store: vec![Row::new(Instant::ZERO); capacity.cs_entries.into()].into(),
            store_blocks: blocks(capacity.cs_bytes).into(),
        }
    }
}
