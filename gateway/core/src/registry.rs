//! What the gateway keeps in RAM about each name. The names themselves stay in flash.

use core::ops::{Index, IndexMut, Range};

use dsme_lora::ShortAddress;
use icn_dsme::StreamId;
use journal::Position;
use managed::ManagedSlice;
use micros::Duration;
use ndn::management::Verb;

use crate::records::Owner;
use crate::window::NumberWindow;

/// The gateway's own place.
pub(crate) const GATEWAY_INDEX: u16 = 0;

/// A registration ends this many seconds after its node was last heard. Raising it keeps a dead
/// node's name and slots from others for longer; lowering it makes nodes refresh more often.
pub(crate) const LIFETIME_S: u32 = 3 * 3600;

/// The request budget protects a node's battery and the gateway's airtime: a burst of this many,
/// and then one in `BUDGET_STEP_S` seconds, or in a quarter of the stream's interval if that is
/// shorter.
const BUDGET_BURST: u32 = 32;
const BUDGET_STEP_S: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameState {
    /// Anyone may take the name.
    Free,
    /// The name is kept for its node, which has to register again.
    Reserved,
    Registered,
}

/// What upstream has yet to be told about a node's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RouteState {
    UpToDate,
    ToRegister,
    ToUnregister,
}

impl RouteState {
    pub(crate) fn verb(self) -> Option<Verb> {
        match self {
            Self::UpToDate => None,
            Self::ToRegister => Some(Verb::Register),
            Self::ToUnregister => Some(Verb::Unregister),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeState {
    /// Zero for a place that has never been used.
    pub generation: u32,
    /// Of the site's and the node's name. A match is confirmed in flash.
    pub hash: u16,
    pub registration: Position,
    pub last_reading: Position,
    pub windows: [NumberWindow; StreamId::COUNT],
    pub name_state: NameState,
    /// When the standing ends, in seconds.
    pub expires_s: u32,
    /// Zero if the coordinator does not know the node.
    device: u16,
    /// When the node's request budget will be whole again, in seconds.
    budget_full_s: u32,
    /// When its duty ledger for uplink slots should be full again, in tenths of a second.
    pub airtime_full_ds: u32,
    pub route: RouteState,
    /// Sweeps since its prefix was announced.
    pub route_age: u8,
    /// Whether its readings must bear its signature.
    pub signs: bool,
    /// Whether it has left a command or a request unanswered, and has not been heard since.
    pub is_silent: bool,
    /// Whether its firmware says how many commands it has taken, and the last such count.
    pub counts_commands: bool,
    pub command_count: u16,
}

// On a board, every four bytes more take 4 kB of RAM.
const _: () = assert!(size_of::<NodeState>() <= 68);

impl NodeState {
    pub(crate) const EMPTY: Self = Self {
        generation: 0,
        hash: 0,
        registration: Position::START,
        last_reading: Position::START,
        windows: [NumberWindow::at(0); StreamId::COUNT],
        name_state: NameState::Free,
        expires_s: 0,
        device: 0,
        budget_full_s: 0,
        airtime_full_ds: 0,
        route: RouteState::UpToDate,
        route_age: 0,
        signs: false,
        is_silent: false,
        counts_commands: false,
        command_count: 0,
    };

    pub(crate) fn device(&self) -> Option<ShortAddress> {
        (self.device != 0).then_some(ShortAddress(self.device))
    }

    /// Charges the budget with a request to or from the node, if it has one left.
    pub(crate) fn try_spend_request(&mut self, now_s: u32, interval: Option<Duration>) -> bool {
        let quarter = interval.unwrap_or(Duration::MAX).as_secs() / 4;
        let step = quarter.clamp(1, BUDGET_STEP_S.into()) as u32;
        let whole_at = now_s.max(self.budget_full_s) + step;
        let is_allowed = whole_at - now_s <= BUDGET_BURST * step;
        if is_allowed {
            self.budget_full_s = whole_at;
        }
        is_allowed
    }

    /// Its address, while it is registered.
    pub(crate) fn registered_device(&self) -> Option<ShortAddress> {
        self.device()
            .filter(|_| self.name_state == NameState::Registered)
    }
}

/// When it is full, a free name whose readings have all been delivered gives way.
pub(crate) struct NodeTable<'a> {
    entries: ManagedSlice<'a, NodeState>,
    by_device: ManagedSlice<'a, u16>,
    /// Places from here on have never been used.
    used: u16,
    last_generation: u32,
}

impl<'a> NodeTable<'a> {
    pub(crate) fn new(members: ManagedSlice<'a, NodeState>, by_device: ManagedSlice<'a, u16>) -> Self {
        Self {
            entries: members,
            by_device,
            used: GATEWAY_INDEX + 1,
            last_generation: 0,
        }
    }

    /// The places of nodes.
    pub(crate) fn node_indices(&self) -> Range<u16> {
        GATEWAY_INDEX + 1..self.used
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (u16, &NodeState)> {
        let used = (0..self.used).zip(self.entries.iter());
        used.filter(|(_, member)| member.generation != 0)
    }

    pub(crate) fn registered(&self) -> impl Iterator<Item = (u16, &NodeState)> {
        self.all()
            .filter(|(_, member)| member.name_state == NameState::Registered)
    }

    pub(crate) fn is_current(&self, owner: Owner) -> bool {
        owner.index < self.used && self[owner.index].generation == owner.generation
    }

    /// An owner for a new registration in a place.
    pub(crate) fn next_owner(&self, index: u16) -> Owner {
        let key = self.last_generation.saturating_add(1);
        Owner { index, generation: key }
    }

    /// A place that can be reused, given that all readings before `delivered` have been.
    pub(crate) fn free_index(&self, delivered: Position) -> Option<u16> {
        if usize::from(self.used) < self.entries.len() {
            return Some(self.used);
        }
        self.node_indices()
            .filter(|&index| self[index].name_state == NameState::Free)
            .min_by_key(|&index| self[index].last_reading)
            .filter(|&index| self[index].last_reading < delivered)
    }

    /// Notes a registration record that is in flash.
    pub(crate) fn record(&mut self, owner: Owner, hash: u16, position: Position) {
        let Some(member) = self.entries.get_mut(usize::from(owner.index)) else {
            return;
        };
        if member.generation != owner.generation {
            *member = NodeState::EMPTY;
        }
        (member.generation, member.hash, member.registration) = (owner.generation, hash, position);
        self.used = self.used.max(owner.index + 1);
        self.last_generation = self.last_generation.max(owner.generation);
    }

    pub(crate) fn index_of(&self, device: ShortAddress) -> Option<u16> {
        let index = self.by_device.get(usize::from(device.0));
        index.copied().filter(|&index| index != GATEWAY_INDEX)
    }

    /// The place of a device that is registered.
    pub(crate) fn registered_index_of(&self, device: ShortAddress) -> Option<u16> {
        self.index_of(device)
            .filter(|&index| self[index].name_state == NameState::Registered)
    }

    pub(crate) fn bind(&mut self, index: u16, device: Option<ShortAddress>) {
        let new = device.map_or(0, |device| device.0);
        let old = core::mem::replace(&mut self[index].device, new);
        for (device, index) in [(old, GATEWAY_INDEX), (new, index)] {
            if let Some(place) = self.by_device.get_mut(usize::from(device))
                && device != 0
            {
                *place = index;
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
