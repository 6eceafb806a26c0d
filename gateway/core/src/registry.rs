//! What the gateway keeps in RAM about each name. The names themselves stay in flash.

use core::ops::{Index, IndexMut, Range};

use dsme_lora::Short;
use icn_dsme::StreamId;
use journal::Position;
use managed::ManagedSlice;
use micros::Duration;
use ndn::management::Verb;

use crate::records::Owner;
use crate::window::Window;

/// The gateway's own place.
pub(crate) const OWN: u16 = 0;

/// A registration ends this many seconds after its node was last heard. Raising it keeps a dead
/// node's name and slots from others for longer; lowering it makes nodes refresh more often.
pub(crate) const LIFETIME_S: u32 = 3 * 3600;

/// The request budget protects a node's battery and the gateway's airtime: a burst of this many,
/// and then one in `BUDGET_STEP_S` seconds, or in a quarter of the stream's interval if that is
/// shorter.
const BUDGET_BURST: u32 = 32;
const BUDGET_STEP_S: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Anyone may take the name.
    Free,
    /// The name is kept for its node, which has to register again.
    Held,
    Registered,
}

/// What upstream has yet to be told about a node's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Told,
    ToRegister,
    ToUnregister,
}

impl Route {
    pub(crate) fn verb(self) -> Option<Verb> {
        match self {
            Self::Told => None,
            Self::ToRegister => Some(Verb::Register),
            Self::ToUnregister => Some(Verb::Unregister),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    /// Zero for a place that has never been used.
    pub key: u32,
    /// Of the site's and the node's name. A match is confirmed in flash.
    pub hash: u16,
    pub registration: Position,
    pub last_reading: Position,
    pub windows: [Window; StreamId::COUNT],
    pub standing: Standing,
    /// When the standing ends, in seconds.
    pub until: u32,
    /// Zero if the coordinator does not know the node.
    device: u16,
    /// When the node's request budget will be whole again, in seconds.
    budget: u32,
    /// When its duty ledger for uplink slots should be full again, in tenths of a second.
    pub rested: u32,
    pub route: Route,
    /// Sweeps since its prefix was announced.
    pub route_age: u8,
    /// Whether its readings must bear its signature.
    pub signs: bool,
    /// Whether it has left a command or a request unanswered, and has not been heard since.
    pub is_silent: bool,
    /// Whether its firmware says how many commands it has taken, and the last such count.
    pub counts_commands: bool,
    pub commands: u16,
}

// On a board, every four bytes more take 4 kB of RAM.
const _: () = assert!(size_of::<Member>() <= 68);

impl Member {
    pub(crate) const EMPTY: Self = Self {
        key: 0,
        hash: 0,
        registration: Position::START,
        last_reading: Position::START,
        windows: [Window::at(0); StreamId::COUNT],
        standing: Standing::Free,
        until: 0,
        device: 0,
        budget: 0,
        rested: 0,
        route: Route::Told,
        route_age: 0,
        signs: false,
        is_silent: false,
        counts_commands: false,
        commands: 0,
    };

    pub(crate) fn device(&self) -> Option<Short> {
        (self.device != 0).then_some(Short(self.device))
    }

    /// Charges the budget with a request to or from the node, if it has one left.
    pub(crate) fn spend(&mut self, now_s: u32, interval: Option<Duration>) -> bool {
        let quarter = interval.unwrap_or(Duration::MAX).as_secs() / 4;
        let step = quarter.clamp(1, BUDGET_STEP_S.into()) as u32;
        let whole_at = now_s.max(self.budget) + step;
        let is_allowed = whole_at - now_s <= BUDGET_BURST * step;
        if is_allowed {
            self.budget = whole_at;
        }
        is_allowed
    }

    /// Its address, while it is registered.
    pub(crate) fn reachable(&self) -> Option<Short> {
        self.device()
            .filter(|_| self.standing == Standing::Registered)
    }
}

/// When it is full, a free name whose readings have all been delivered gives way.
pub(crate) struct Registry<'a> {
    members: ManagedSlice<'a, Member>,
    by_device: ManagedSlice<'a, u16>,
    /// Places from here on have never been used.
    used: u16,
    last_key: u32,
}

impl<'a> Registry<'a> {
    pub(crate) fn new(members: ManagedSlice<'a, Member>, by_device: ManagedSlice<'a, u16>) -> Self {
        Self {
            members,
            by_device,
            used: OWN + 1,
            last_key: 0,
        }
    }

    /// The places of nodes.
    pub(crate) fn nodes(&self) -> Range<u16> {
        OWN + 1..self.used
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (u16, &Member)> {
        let used = (0..self.used).zip(self.members.iter());
        used.filter(|(_, member)| member.key != 0)
    }

    pub(crate) fn registered(&self) -> impl Iterator<Item = (u16, &Member)> {
        self.all()
            .filter(|(_, member)| member.standing == Standing::Registered)
    }

    pub(crate) fn is_current(&self, owner: Owner) -> bool {
        owner.index < self.used && self[owner.index].key == owner.key
    }

    /// An owner for a new registration in a place.
    pub(crate) fn successor(&self, index: u16) -> Owner {
        let key = self.last_key.saturating_add(1);
        Owner { index, key }
    }

    /// A place that can be reused, given that all readings before `delivered` have been.
    pub(crate) fn vacancy(&self, delivered: Position) -> Option<u16> {
        if usize::from(self.used) < self.members.len() {
            return Some(self.used);
        }
        self.nodes()
            .filter(|&index| self[index].standing == Standing::Free)
            .min_by_key(|&index| self[index].last_reading)
            .filter(|&index| self[index].last_reading < delivered)
    }

    /// Notes a registration record that is in flash.
    pub(crate) fn record(&mut self, owner: Owner, hash: u16, position: Position) {
        let Some(member) = self.members.get_mut(usize::from(owner.index)) else {
            return;
        };
        if member.key != owner.key {
            *member = Member::EMPTY;
        }
        (member.key, member.hash, member.registration) = (owner.key, hash, position);
        self.used = self.used.max(owner.index + 1);
        self.last_key = self.last_key.max(owner.key);
    }

    pub(crate) fn of_device(&self, device: Short) -> Option<u16> {
        let index = self.by_device.get(usize::from(device.0));
        index.copied().filter(|&index| index != OWN)
    }

    /// The place of a device that is registered.
    pub(crate) fn sender(&self, device: Short) -> Option<u16> {
        self.of_device(device)
            .filter(|&index| self[index].standing == Standing::Registered)
    }

    pub(crate) fn bind(&mut self, index: u16, device: Option<Short>) {
        let new = device.map_or(0, |device| device.0);
        let old = core::mem::replace(&mut self[index].device, new);
        for (device, index) in [(old, OWN), (new, index)] {
            if let Some(place) = self.by_device.get_mut(usize::from(device))
                && device != 0
            {
                *place = index;
            }
        }
    }
}

impl Index<u16> for Registry<'_> {
    type Output = Member;

    fn index(&self, index: u16) -> &Member {
        &self.members[usize::from(index)]
    }
}

impl IndexMut<u16> for Registry<'_> {
    fn index_mut(&mut self, index: u16) -> &mut Member {
        &mut self.members[usize::from(index)]
    }
}
