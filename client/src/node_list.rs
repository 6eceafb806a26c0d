//! A site's list of nodes. It outlives every board, so it also records which boards have had each
//! name, and gives each of them a range of reading numbers of its own.

mod access_list;
mod merge;

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::Label;
use trust::access_list::NumberRange;
use trust::{Identity, PublicKey};

pub use self::access_list::AccessListPart;
use crate::TrustPolicy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeEntry {
    pub identity: Identity,
    /// Known once the node has been provisioned, or has asked a gateway to join.
    pub key: Option<PublicKey>,
    /// Whether it signs its own readings. It is admitted only once its key is known.
    pub signs: bool,
}

/// A name that a board had until it was renamed or revoked, and its numbers under that name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreviousName {
    pub name: Label,
    pub identity: Identity,
    pub range: NumberRange,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NodeListError {
    #[error("{0} is the name of another node: choose another name, or revoke that node first")]
    NameTaken(Label),
    #[error("this node is listed as {0} already: a node has one name")]
    AlreadyListed(Label),
    #[error("this board has been revoked: erase it, so that it makes a new key")]
    Revoked,
    #[error("the key does not belong to the identity, or is not valid: copy both again")]
    BadKey,
    #[error("the name {0} has had so many boards that no reading numbers are left: choose another")]
    NoNumbers(Label),
    #[error(
        "the list takes {0} bytes and a gateway holds {max}, in which a node takes about 5 and one \
         that signs about 125: let fewer nodes sign, or divide the site",
        max = trust::access_list::MAX_LEN
    )]
    TooLong(usize),
    #[error("the gateway's list is damaged, or from a newer release")]
    Unreadable,
    #[error("the site's key has not signed the gateway's list")]
    Unsigned,
    #[error("it lists {0} as {1}, and the folder as {2}: revoke one of the two")]
    Conflict(Label, Identity, Identity),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeList {
    nodes: BTreeMap<Label, NodeEntry>,
    names: BTreeMap<Identity, Label>,
    /// Every revoked board, and those of them that were gateways.
    revoked: BTreeSet<Identity>,
    revoked_gateways: BTreeSet<Identity>,
    /// The highest range that each name has been given. That of a listed name is its board's.
    ranges: BTreeMap<Label, NumberRange>,
    /// Oldest first, and the same again for searching.
    previous: Vec<PreviousName>,
    sorted_previous: BTreeSet<PreviousName>,
    /// How many ranges each new board skips. A list that was restored from a backup may not know
    /// of a name's last board, so each such restoring adds one.
    pub skipped_ranges: u16,
}

impl NodeList {
    pub fn nodes(&self) -> &BTreeMap<Label, NodeEntry> {
        &self.nodes
    }

    pub fn name_of(&self, identity: &Identity) -> Option<&Label> {
        self.names.get(identity)
    }

    pub fn revoked(&self) -> &BTreeSet<Identity> {
        &self.revoked
    }

    /// The part of [`Self::revoked`] from which the site epoch and the sink key follow.
    pub fn revoked_gateways(&self) -> &BTreeSet<Identity> {
        &self.revoked_gateways
    }

    /// What Data must prove to the consumers of the site that has this list.
    pub fn trust_policy(&self, anchor: PublicKey) -> TrustPolicy {
        let signing = self.nodes.iter().filter(|(_, node)| node.signs);
        TrustPolicy {
            anchor: Some(anchor),
            signing_nodes: signing.map(|(name, _)| name.to_string()).collect(),
            revoked: self.revoked.iter().map(Identity::key_id).collect(),
        }
    }

    /// The names that boards have given up, oldest first.
    pub fn previous_names(&self) -> &[PreviousName] {
        &self.previous
    }

    /// The range of a name's latest board.
    pub fn range_of(&self, name: &Label) -> NumberRange {
        self.ranges.get(name).copied().unwrap_or_default()
    }

    /// Lists a node, or changes who signs for it. False if that changes nothing.
    pub fn admit(&mut self, name: Label, node: NodeEntry) -> Result<bool, NodeListError> {
        let range = self.range_to_give(&name);
        if range.0 >= NumberRange::COUNT {
            return Err(NodeListError::NoNumbers(name));
        }
        self.admit_with_range(name, node, range)
    }

    /// Lists a node with the range that a stored list gives it, unless another board has had that.
    pub fn admit_with_range(
        &mut self,
        name: Label,
        mut node: NodeEntry,
        range: NumberRange,
    ) -> Result<bool, NodeListError> {
        let old = self.nodes.get(&name).copied();
        if node.key.is_some_and(|key| key.identity() != node.identity) {
            return Err(NodeListError::BadKey);
        } else if self.revoked.contains(&node.identity) {
            return Err(NodeListError::Revoked);
        } else if let Some(other) = self.name_of(&node.identity).filter(|other| **other != name) {
            return Err(NodeListError::AlreadyListed(other.clone()));
        } else if old.is_some_and(|old| old.identity != node.identity) {
            return Err(NodeListError::NameTaken(name));
        }
        node.key = node.key.or(old.and_then(|old| old.key));
        let lowest = old.map_or(self.unused_range(&name), |_| self.range_of(&name));
        self.ranges.insert(name.clone(), range.max(lowest));
        self.names.insert(node.identity, name.clone());
        Ok(self.nodes.insert(name, node) != Some(node))
    }

    /// Takes a node off the list, so that it can be listed under another name.
    pub fn remove(&mut self, identity: &Identity) -> Option<NodeEntry> {
        let (name, identity) = (self.names.remove(identity)?, *identity);
        let (node, range) = (self.nodes.remove(&name), self.range_of(&name));
        self.add_previous_name(PreviousName {
            name,
            identity,
            range,
        });
        node
    }

    /// Shuts a node out for good, listed or not. False if it was revoked already.
    pub fn revoke(&mut self, identity: Identity) -> bool {
        self.remove(&identity);
        self.revoked.insert(identity)
    }

    /// Shuts a gateway out for good, which starts a new site epoch. False if that was done already.
    pub fn revoke_gateway(&mut self, identity: Identity) -> bool {
        self.revoke(identity);
        self.revoked_gateways.insert(identity)
    }

    /// Notes that a revoked board had a name, where its range is not on record.
    pub fn add_revoked_name(&mut self, name: Label, identity: Identity) {
        if self.last_previous_range(&name, identity).is_none() {
            let range = self.range_to_give(&name);
            self.add_previous_name(PreviousName {
                name,
                identity,
                range,
            });
        }
    }

    /// Notes that a board had a name. The board that has it now moves above that range if need be,
    /// which matters only if that board is still blank.
    pub fn add_previous_name(&mut self, former: PreviousName) {
        let highest = self.ranges.entry(former.name.clone()).or_default();
        *highest = (*highest).max(match self.nodes.contains_key(&former.name) {
            true => former.range.next(),
            false => former.range,
        });
        if self.sorted_previous.insert(former.clone()) {
            self.previous.push(former);
        }
    }

    fn last_previous_range(&self, name: &Label, identity: Identity) -> Option<NumberRange> {
        let with_range = |range| PreviousName {
            name: name.clone(),
            identity,
            range: NumberRange(range),
        };
        let mut found = (self.sorted_previous).range(with_range(0)..=with_range(u16::MAX));
        found.next_back().map(|former| former.range)
    }

    fn unused_range(&self, name: &Label) -> NumberRange {
        (self.ranges.get(name)).map_or(NumberRange(0), |range| range.next())
    }

    /// The range of the board that has a name, or else of the next that takes it.
    fn range_to_give(&self, name: &Label) -> NumberRange {
        match self.nodes.contains_key(name) {
            true => self.range_of(name),
            false => NumberRange(
                self.unused_range(name)
                    .0
                    .saturating_add(self.skipped_ranges),
            ),
        }
    }
}
