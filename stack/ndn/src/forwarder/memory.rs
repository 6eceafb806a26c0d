//! The memory that a forwarder keeps its tables in.

use managed::ManagedSlice;
use micros::Instant;

use super::dead_nonces::DeadNonce;
use super::pit::PitEntry;
use crate::table::{Block, Row};

/// A forwarder's memory, from [`Memory::tables`] or, with a heap, `Tables::allocate`.
pub struct Tables<'a> {
    pub(super) pit: ManagedSlice<'a, Row<PitEntry>>,
    pub(super) pit_blocks: ManagedSlice<'a, Block>,
    pub(super) dead_nonces: ManagedSlice<'a, DeadNonce>,
    pub(super) store: ManagedSlice<'a, Row<Instant>>,
    pub(super) store_blocks: ManagedSlice<'a, Block>,
}

/// Table memory of a fixed size, for a static: entries in the PIT and the content store, then the
/// blocks for each one's packets. A block takes 64 bytes and holds 60 of a packet.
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
    /// All zeros, so a static takes no ROM.
    pub const EMPTY: Self = Self {
        pit: [Row::new(PitEntry::EMPTY); PIT],
        pit_blocks: [Block::EMPTY; PIT_BLOCKS],
        dead_nonces: [DeadNonce::EMPTY; PIT],
        store: [Row::new(Instant::ZERO); CS],
        store_blocks: [Block::EMPTY; CS_BLOCKS],
    };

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
    pub pit_entries: u16,
    pub pit_bytes: usize,
    /// Zero turns caching off.
    pub cs_entries: u16,
    pub cs_bytes: usize,
}

impl Capacity {
    /// For a host: about 14 MB in all.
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
