//! The gateway's large tables. A simulated gateway has the same sizes as a board.

use managed::{Managed, ManagedSlice};

use crate::MAX_NODES;
use crate::calls;
use crate::intake::Assembly;
use crate::pusher::Offers;
use crate::recent::RamReadings;
use crate::registry::NodeState;

/// Besides the nodes: the gateway itself, and names that have just been given up.
const NODE_ENTRIES: usize = MAX_NODES + 16;

/// Nodes that can be in the middle of a fragmented packet. Others wait, unacknowledged.
const REASSEMBLY_BUFFERS: usize = 8;

/// How many reassembly buffers the frames of slots may use. One more is reserved for the CAP.
pub const SLOT_REASSEMBLY_BUFFERS: usize = REASSEMBLY_BUFFERS - 1;

const PIT_ENTRIES: usize = 96;
const PIT_BLOCKS: usize = 128;
/// Readings are served from the store, so the content store is only for Data from upstream, and for
/// readings that a full store has turned away.
const CS_ENTRIES: usize = 12;
const CS_BLOCKS: usize = 32;

pub struct Tables<'a> {
    pub(crate) members: ManagedSlice<'a, NodeState>,
    pub(crate) by_device: ManagedSlice<'a, u16>,
    pub(crate) assemblies: ManagedSlice<'a, Assembly>,
    pub(crate) pushes: Managed<'a, Offers>,
    pub(crate) recent: Managed<'a, RamReadings>,
    pub(crate) calls: Managed<'a, calls::Table>,
    pub(crate) forwarder: ndn::Tables<'a>,
}

/// The tables, for a static.
pub struct Memory {
    members: [NodeState; NODE_ENTRIES],
    by_device: [u16; MAX_NODES + 1],
    assemblies: [Assembly; REASSEMBLY_BUFFERS],
    pushes: Offers,
    recent: RamReadings,
    calls: calls::Table,
    forwarder: ndn::StaticTables<PIT_ENTRIES, CS_ENTRIES, PIT_BLOCKS, CS_BLOCKS>,
}

impl Memory {
    /// All zeros, so a static takes no ROM.
    pub const EMPTY: Self = Self {
        members: [NodeState::EMPTY; NODE_ENTRIES],
        by_device: [0; MAX_NODES + 1],
        assemblies: [Assembly::EMPTY; REASSEMBLY_BUFFERS],
        pushes: Offers::new(),
        recent: RamReadings::EMPTY,
        calls: calls::Table::EMPTY,
        forwarder: ndn::StaticTables::EMPTY,
    };

    /// For one gateway: the memory is not cleared.
    pub fn tables(&mut self) -> Tables<'_> {
        Tables {
            members: ManagedSlice::Borrowed(&mut self.members),
            by_device: ManagedSlice::Borrowed(&mut self.by_device),
            assemblies: ManagedSlice::Borrowed(&mut self.assemblies),
            pushes: Managed::Borrowed(&mut self.pushes),
            recent: Managed::Borrowed(&mut self.recent),
            calls: Managed::Borrowed(&mut self.calls),
            forwarder: self.forwarder.tables(),
        }
    }
}

#[cfg(feature = "alloc")]
impl Tables<'static> {
    pub fn allocate() -> Self {
        use alloc::boxed::Box;
        use alloc::vec;
        const BLOCK: usize = 60;
        let forwarder = ndn::Capacity {
            pit_entries: PIT_ENTRIES as u16,
            pit_bytes: PIT_BLOCKS * BLOCK,
            cs_entries: CS_ENTRIES as u16,
            cs_bytes: CS_BLOCKS * BLOCK,
        };
        Self {
            members: vec![NodeState::EMPTY; NODE_ENTRIES].into(),
            by_device: vec![0; MAX_NODES + 1].into(),
            assemblies: vec![Assembly::EMPTY; REASSEMBLY_BUFFERS].into(),
            pushes: Box::new(Offers::new()).into(),
            recent: Box::new(RamReadings::EMPTY).into(),
            calls: alloc::boxed::Box::new(calls::Table::EMPTY).into(),
            forwarder: ndn::Tables::allocate(forwarder),
        }
    }
}
