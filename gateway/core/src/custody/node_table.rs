//! The table of all names that the gateway knows, with their short addresses and routes.

use core::ops::{Index, IndexMut, Range};

use dsme_lora::ShortAddress;
use journal::Position;
use managed::ManagedSlice;
use ndn::management::Verb;

use super::node_state::{NameState, NodeState, REGISTRATION_LIFETIME_S, RouteState};
use super::records::Owner;

/// The index of the gateway's own entry, under which its health reports are stored.
pub(crate) const GATEWAY_INDEX: u16 = 0;

/// After a boot, the names in flash are reserved for their nodes for this many seconds.
const RESERVATION_S: u32 = 1800;

/// Once this many sweeps have passed since a node's prefix was announced, the node's next frame
/// causes it to be announced again.
const ROUTE_REFRESH_SWEEPS: u8 = 20;

/// The state of each name, by node index.
///
/// When the table is full, the entry of a free name whose readings have all been delivered is
/// reused. If there is none, a new node is refused.
pub(crate) struct NodeTable<'a> {
    entries: ManagedSlice<'a, NodeState>,
    /// The node index of each short address. [`GATEWAY_INDEX`] stands for none.
    index_by_device: ManagedSlice<'a, u16>,
    /// The entries from this index on have never been used.
    used: u16,
    /// The highest generation that any entry has had.
    last_generation: u32,
    /// Whether any route may be out of date. This spares most polls a search of the table.
    has_route_changes: bool,
}

impl<'a> NodeTable<'a> {
    pub(crate) fn new(
        entries: ManagedSlice<'a, NodeState>,
        index_by_device: ManagedSlice<'a, u16>,
    ) -> Self {
        Self {
            entries,
            index_by_device,
            used: GATEWAY_INDEX + 1,
            last_generation: 0,
            has_route_changes: false,
        }
    }

    /// Returns the indices that nodes have used, which excludes the gateway's own.
    pub(crate) fn node_indices(&self) -> Range<u16> {
        GATEWAY_INDEX + 1..self.used
    }

    /// Returns the registered nodes with their indices.
    pub(crate) fn registered(&self) -> impl Iterator<Item = (u16, &NodeState)> {
        self.all().filter(|(_, node)| node.is_registered())
    }

    /// Returns the index of the name that a device last registered under.
    pub(crate) fn index_of(&self, device: ShortAddress) -> Option<u16> {
        let index = self.index_by_device.get(usize::from(device.0));
        index.copied().filter(|&index| index != GATEWAY_INDEX)
    }

    /// Returns the index of a device, but only while the device is registered.
    pub(crate) fn registered_index_of(&self, device: ShortAddress) -> Option<u16> {
        (self.index_of(device)).filter(|&index| self[index].is_registered())
    }

    /// Returns the current owner of an entry.
    pub(crate) fn owner(&self, index: u16) -> Owner {
        let generation = self[index].generation;
        Owner { index, generation }
    }

    /// Returns an owner, with an unused generation, for a new registration record at `index`.
    pub(crate) fn next_owner(&self, index: u16) -> Owner {
        let generation = self.last_generation.saturating_add(1);
        Owner { index, generation }
    }

    /// Marks a name as registered by a device, and schedules the announcement of its prefix.
    pub(crate) fn register(&mut self, index: u16, device: ShortAddress, now_s: u32) {
        self.bind(index, Some(device));
        self[index].name_state = NameState::Registered;
        self[index].expires_s = now_s + REGISTRATION_LIFETIME_S;
        self.set_route(index, RouteState::ToRegister);
    }

    /// Renews a registration, as any frame from its node does.
    pub(crate) fn renew(&mut self, index: u16, now_s: u32) {
        self[index].expires_s = now_s + REGISTRATION_LIFETIME_S;
        self[index].set_silent(false);
        // A route is refreshed only when a frame arrives. If a timer refreshed it, a gateway that
        // the node has left would take the route back from the node's new gateway.
        if self[index].route_age >= ROUTE_REFRESH_SWEEPS {
            self.set_route(index, RouteState::ToRegister);
        }
    }

    /// Suspends the registration of a device that has associated again, as it does after a reboot.
    /// Its name stays reserved for it.
    pub(crate) fn require_registration(&mut self, device: ShortAddress) {
        if let Some(index) = self.index_of(device) {
            self[index].name_state = NameState::Reserved;
        }
    }

    /// Frees a name, and returns the short address that was bound to it. Its readings stay.
    pub(crate) fn free(&mut self, index: u16) -> Option<ShortAddress> {
        let device = self[index].device();
        self[index].name_state = NameState::Free;
        self.bind(index, None);
        device
    }

    /// Schedules the withdrawal of a node's prefix.
    pub(crate) fn withdraw_route(&mut self, index: u16) {
        self.set_route(index, RouteState::ToUnregister);
    }

    /// Schedules the announcement of every registered node's prefix.
    pub(crate) fn reannounce_routes(&mut self) {
        self.has_route_changes = false;
        for index in self.node_indices() {
            if self[index].registered_device().is_some() {
                self.set_route(index, RouteState::ToRegister);
            }
        }
    }

    /// Returns the nodes whose routes are out of date, each with the command that updates it.
    pub(crate) fn route_changes(&self) -> impl Iterator<Item = (u16, Verb)> {
        let nodes = self.all().take_while(|_| self.has_route_changes);
        nodes.filter_map(|(index, node)| Some((index, node.route.verb()?)))
    }

    /// Records that a command for a node's route is complete, unless another is needed by now.
    pub(crate) fn complete_route_change(&mut self, index: u16, verb: Verb) {
        if self[index].route.verb() == Some(verb) {
            self[index].route = RouteState::UpToDate;
        }
    }

    /// Records that no route change is left, so that [`Self::route_changes`] need not search.
    pub(crate) fn clear_route_changes(&mut self) {
        self.has_route_changes = false;
    }

    /// Returns every entry that has a registration record, including the gateway's own.
    pub(super) fn all(&self) -> impl Iterator<Item = (u16, &NodeState)> {
        let used = (0..self.used).zip(self.entries.iter());
        used.filter(|(_, node)| node.generation != 0)
    }

    /// Returns whether the entry at an owner's index still has that owner's generation, and so has
    /// not been reused.
    pub(super) fn is_current(&self, owner: Owner) -> bool {
        owner.index < self.used && self[owner.index].generation == owner.generation
    }

    /// Returns an index that is unused or reusable, given that all readings before
    /// `delivered_before` have reached the sink.
    pub(super) fn free_index(&self, delivered_before: Position) -> Option<u16> {
        if usize::from(self.used) < self.entries.len() {
            return Some(self.used);
        }
        self.node_indices()
            .filter(|&index| self[index].is_free())
            .min_by_key(|&index| self[index].last_reading)
            .filter(|&index| self[index].last_reading < delivered_before)
    }

    /// Indexes a registration record that is in flash. A new owner starts with an empty entry.
    pub(super) fn index_registration(&mut self, owner: Owner, hash: u16, position: Position) {
        let Some(node) = self.entries.get_mut(usize::from(owner.index)) else {
            return;
        };
        if node.generation != owner.generation {
            *node = NodeState::EMPTY;
        }
        (node.generation, node.hash, node.registration) = (owner.generation, hash, position);
        self.used = self.used.max(owner.index + 1);
        self.last_generation = self.last_generation.max(owner.generation);
    }

    /// Reserves every stored name for its node, which needs time to join again after a boot.
    pub(super) fn reserve_all(&mut self, now_s: u32) {
        for index in self.node_indices() {
            self[index].name_state = NameState::Reserved;
            self[index].expires_s = now_s + RESERVATION_S;
        }
    }

    fn set_route(&mut self, index: u16, route: RouteState) {
        let node = &mut self[index];
        (node.route, node.route_age) = (route, 0);
        self.has_route_changes = true;
    }

    /// Sets the short address of an entry, and keeps the reverse mapping in step.
    fn bind(&mut self, index: u16, device: Option<ShortAddress>) {
        let new = device.map_or(0, |device| device.0);
        let old = core::mem::replace(&mut self[index].device, new);
        for (device, index) in [(old, GATEWAY_INDEX), (new, index)] {
            if let Some(mapped) = self.index_by_device.get_mut(usize::from(device))
                && device != 0
            {
                *mapped = index;
            }
        }
    }
}

impl Index<u16> for NodeTable<'_> {
    type Output = NodeState;

    fn index(&self, index: u16) -> &NodeState {
        &self.entries[usize::from(index)]
    }
}

impl IndexMut<u16> for NodeTable<'_> {
    fn index_mut(&mut self, index: u16) -> &mut NodeState {
        &mut self.entries[usize::from(index)]
    }
}
