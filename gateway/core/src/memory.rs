//! Storage for the gateway's large tables. A simulated gateway has the same sizes as a board.

use managed::{Managed, ManagedSlice};

use crate::commands::CommandTable;
use crate::custody::{NodeState, RamReadings};
use crate::limits::MAX_NODES;
use crate::push::Offers;
use crate::uplink::{REASSEMBLY_BUFFERS, ReassemblyBuffer};

/// Besides the registered nodes, the node table holds the gateway itself and recently freed names.
const NODE_ENTRIES: usize = MAX_NODES + 16;

/// The size of the forwarder's table of pending Interests, in entries and in blocks of packet
/// bytes.
const PIT_ENTRIES: usize = 96;
const PIT_BLOCKS: usize = 128;

/// The size of the forwarder's content store. It is small because readings are served from the
/// gateway's own store: it is needed only for Data from upstream, and for readings that a full
/// store has rejected.
const CS_ENTRIES: usize = 12;
const CS_BLOCKS: usize = 32;

/// The large tables of one gateway, borrowed from a [`Memory`] or allocated on the heap.
pub struct Tables<'a> {
    pub(crate) nodes: ManagedSlice<'a, NodeState>,
    pub(crate) index_by_device: ManagedSlice<'a, u16>,
    pub(crate) reassembly: ManagedSlice<'a, ReassemblyBuffer>,
    pub(crate) offers: Managed<'a, Offers>,
    pub(crate) ram_readings: Managed<'a, RamReadings>,
    pub(crate) commands: Managed<'a, CommandTable>,
    pub(crate) forwarder: ndn::Tables<'a>,
}

/// Storage for the tables of one gateway, which a board keeps in a static.
pub struct Memory {
    nodes: [NodeState; NODE_ENTRIES],
    index_by_device: [u16; MAX_NODES + 1],
    reassembly: [ReassemblyBuffer; REASSEMBLY_BUFFERS],
    offers: Offers,
    ram_readings: RamReadings,
    commands: CommandTable,
    forwarder: ndn::StaticTables<PIT_ENTRIES, CS_ENTRIES, PIT_BLOCKS, CS_BLOCKS>,
}

impl Memory {
    /// Empty tables. The value is all zeros, so a static that holds it takes no ROM.
    pub const EMPTY: Self = Self {
        nodes: [NodeState::EMPTY; NODE_ENTRIES],
        index_by_device: [0; MAX_NODES + 1],
        reassembly: [ReassemblyBuffer::EMPTY; REASSEMBLY_BUFFERS],
        offers: Offers::EMPTY,
        ram_readings: RamReadings::EMPTY,
        commands: CommandTable::EMPTY,
        forwarder: ndn::StaticTables::EMPTY,
    };

    /// Lends the tables to a gateway. They are not cleared, so use each `Memory` only once.
    pub fn tables(&mut self) -> Tables<'_> {
        Tables {
            nodes: ManagedSlice::Borrowed(&mut self.nodes),
            index_by_device: ManagedSlice::Borrowed(&mut self.index_by_device),
            reassembly: ManagedSlice::Borrowed(&mut self.reassembly),
            offers: Managed::Borrowed(&mut self.offers),
            ram_readings: Managed::Borrowed(&mut self.ram_readings),
            commands: Managed::Borrowed(&mut self.commands),
            forwarder: self.forwarder.tables(),
        }
    }
}

#[cfg(feature = "alloc")]
impl Tables<'static> {
    /// Allocates empty tables on the heap, with the same sizes as those of a [`Memory`].
    pub fn allocate() -> Self {
        use alloc::boxed::Box;
        use alloc::vec;
        /// The bytes of a packet that one of the forwarder's blocks holds.
        const BLOCK_LEN: usize = 60;
        let forwarder = ndn::Capacity {
            pit_entries: PIT_ENTRIES as u16,
            pit_bytes: PIT_BLOCKS * BLOCK_LEN,
            cs_entries: CS_ENTRIES as u16,
            cs_bytes: CS_BLOCKS * BLOCK_LEN,
        };
        Self {
            nodes: vec![NodeState::EMPTY; NODE_ENTRIES].into(),
            index_by_device: vec![0; MAX_NODES + 1].into(),
            reassembly: vec![ReassemblyBuffer::EMPTY; REASSEMBLY_BUFFERS].into(),
            offers: Box::new(Offers::EMPTY).into(),
            ram_readings: Box::new(RamReadings::EMPTY).into(),
            commands: Box::new(CommandTable::EMPTY).into(),
            forwarder: ndn::Tables::allocate(forwarder),
        }
    }
}
