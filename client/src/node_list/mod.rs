//! The site's node list: which board has which name, and which boards are revoked.
//!
//! The list outlives every board. It also records which boards have had each name, and gives each
//! of them its own range of reading numbers, so that a reading's name is never used twice. Each
//! gateway gets a signed copy, its [`access_list`].

mod access_list;
mod merge;

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::Label;
use trust::access_list::NumberRange;
use trust::{Identity, PublicKey};

pub use self::access_list::AccessListPart;
use crate::TrustPolicy;

/// A node on the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeEntry {
    /// The board's identity, which is derived from its public key.
    pub identity: Identity,
    /// The board's public key. It is known once the node has been provisioned, or has asked a
    /// gateway to join.
    pub key: Option<PublicKey>,
    /// Whether the node signs its own readings. Such a node is admitted only once its key is known.
    pub signs: bool,
}

/// A name that a board had until it was renamed or revoked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PreviousName {
    /// The node name.
    pub name: Label,
    /// The board.
    pub identity: Identity,
    /// The reading numbers that the board used under this name.
    pub range: NumberRange,
}

/// Why the node list could not be changed, encoded, decoded or merged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NodeListError {
    /// Another board has this name.
    #[error("{0} is the name of another node: choose another name, or revoke that node first")]
    NameTaken(Label),
    /// The board is already listed under this other name.
    #[error("this node is listed as {0} already: a node has one name")]
    AlreadyListed(Label),
    /// The board has been revoked.
    #[error("this board has been revoked: erase it, so that it makes a new key")]
    Revoked,
    /// A key is not valid, or does not match its identity.
    #[error("the key does not belong to the identity, or is not valid: copy both again")]
    BadKey,
    /// This name has used up all ranges of reading numbers.
    #[error("the name {0} has had so many boards that no reading numbers are left: choose another")]
    NoNumbers(Label),
    /// The access list needs this many bytes, which is more than a gateway holds.
    #[error(
        "the list takes {0} bytes and a gateway holds {max}, in which a node takes about 5 and one \
         that signs about 125: let fewer nodes sign, or divide the site",
        max = trust::access_list::MAX_LEN
    )]
    TooLong(usize),
    /// An access list could not be decoded.
    #[error("the gateway's list is damaged, or from a newer release")]
    Unreadable,
    /// An access list lacks a valid signature by the site's key.
    #[error("the site's key has not signed the gateway's list")]
    Unsigned,
    /// Two copies of the list give this name to different boards: the other copy's first, then this
    /// one's.
    #[error("it lists {0} as {1}, and the folder as {2}: revoke one of the two")]
    Conflict(Label, Identity, Identity),
}

/// The nodes of a site, its revoked boards, and the history of its names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeList {
    nodes: BTreeMap<Label, NodeEntry>,
    /// The index of `nodes` by identity.
    names: BTreeMap<Identity, Label>,
    /// Every revoked board, whether node or gateway.
    revoked: BTreeSet<Identity>,
    /// The revoked boards that were gateways.
    revoked_gateways: BTreeSet<Identity>,
    /// The highest range that each name has been given. For a listed name, that is its current
    /// board's range.
    ranges: BTreeMap<Label, NumberRange>,
    /// The previous names, oldest first.
    previous: Vec<PreviousName>,
    /// The same previous names, sorted for searching.
    sorted_previous: BTreeSet<PreviousName>,
    /// How many number ranges each new board skips. Each restore from a backup adds one, because
    /// the backup may predate a name's last board, whose range must not be given out again.
    pub skipped_ranges: u16,
}

impl NodeList {
    /// Returns the listed nodes, by name.
    pub fn nodes(&self) -> &BTreeMap<Label, NodeEntry> {
        &self.nodes
    }

    /// Returns the name under which a board is listed.
    pub fn name_of(&self, identity: &Identity) -> Option<&Label> {
        self.names.get(identity)
    }

    /// Returns every revoked board, whether node or gateway.
    pub fn revoked(&self) -> &BTreeSet<Identity> {
        &self.revoked
    }

    /// Returns the revoked gateways. The site epoch and the sink key are derived from this set.
    pub fn revoked_gateways(&self) -> &BTreeSet<Identity> {
        &self.revoked_gateways
    }

    /// Returns the policy by which this site's consumers and sinks verify Data. `anchor` is the
    /// site's public key.
    pub fn trust_policy(&self, anchor: PublicKey) -> TrustPolicy {
        let signing = self.nodes.iter().filter(|(_, node)| node.signs);
        TrustPolicy {
            anchor: Some(anchor),
            signing_nodes: signing.map(|(name, _)| name.to_string()).collect(),
            revoked: self.revoked.iter().map(Identity::key_id).collect(),
        }
    }

    /// Returns the names that boards have given up, oldest first.
    pub fn previous_names(&self) -> &[PreviousName] {
        &self.previous
    }

    /// Returns the number range of the latest board to have a name.
    pub fn range_of(&self, name: &Label) -> NumberRange {
        self.ranges.get(name).copied().unwrap_or_default()
    }

    /// Adds a node, or updates its key or whether it signs. Returns false if nothing has changed.
    pub fn admit(&mut self, name: Label, node: NodeEntry) -> Result<bool, NodeListError> {
        let range = self.range_to_give(&name);
        if range.0 >= NumberRange::COUNT {
            return Err(NodeListError::NoNumbers(name));
        }
        self.admit_with_range(name, node, range)
    }

    /// Like [`Self::admit`], with the number range from a stored list. If an earlier board has had
    /// that range, the next unused one is taken.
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

    /// Removes a node and records its name as a previous one. The board can then be listed under
    /// another name.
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

    /// Revokes a board permanently, whether or not it is listed. Returns false if it was already
    /// revoked.
    pub fn revoke(&mut self, identity: Identity) -> bool {
        self.remove(&identity);
        self.revoked.insert(identity)
    }

    /// Revokes a gateway permanently, which starts a new site epoch. Returns false if it was
    /// already revoked as a gateway.
    pub fn revoke_gateway(&mut self, identity: Identity) -> bool {
        self.revoke(identity);
        self.revoked_gateways.insert(identity)
    }

    /// Records that a revoked board had a name, for stored lists that do not give its number range.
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

    /// Records that a board had a name. If the name's current board does not have a higher range,
    /// it is given one. Only a board whose log is still blank then starts numbering there.
    pub fn add_previous_name(&mut self, previous: PreviousName) {
        let highest = self.ranges.entry(previous.name.clone()).or_default();
        *highest = (*highest).max(match self.nodes.contains_key(&previous.name) {
            true => previous.range.next(),
            false => previous.range,
        });
        if self.sorted_previous.insert(previous.clone()) {
            self.previous.push(previous);
        }
    }

    /// Returns the highest range that a board had under a name that it has given up.
    fn last_previous_range(&self, name: &Label, identity: Identity) -> Option<NumberRange> {
        let with_range = |range| PreviousName {
            name: name.clone(),
            identity,
            range: NumberRange(range),
        };
        let mut found = (self.sorted_previous).range(with_range(0)..=with_range(u16::MAX));
        found.next_back().map(|previous| previous.range)
    }

    /// Returns the lowest range that no board has had under a name.
    fn unused_range(&self, name: &Label) -> NumberRange {
        (self.ranges.get(name)).map_or(NumberRange(0), |range| range.next())
    }

    /// Returns the range of the board that has a name, or else the range for the next board to take
    /// it.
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
