//! Merges two copies of a site's node list.

use icn_dsme::Label;
use trust::Identity;
use trust::access_list::NumberRange;

use super::{NodeEntry, NodeList, NodeListError, PreviousName};

impl NodeList {
    /// Adds what another copy of the list has and this one lacks. The other copy must be authentic,
    /// but may be of any age.
    ///
    /// If the copies name a board differently, the one that records the rename wins. If neither
    /// does, this copy wins unless it `is_stale`. If they give one name to two boards, that is an
    /// error, but everything else is still merged.
    pub fn merge(&mut self, other: &Self, is_stale: bool) -> Result<(), NodeListError> {
        for identity in &other.revoked {
            self.revoke(*identity);
        }
        self.revoked_gateways.extend(&other.revoked_gateways);
        let mut nodes = other.nodes.clone();
        for (name, node) in &mut nodes {
            let Some(own_name) = self.name_of(&node.identity).cloned() else {
                continue;
            };
            let own = self.nodes[&own_name];
            let is_newer =
                other.has_given_up_name(&own_name, own.identity, self.range_of(&own_name))
                    || is_stale
                        && !self.has_given_up_name(name, own.identity, other.range_of(name));
            // An old copy must not be able to turn off a node's signing.
            node.signs = own.signs || is_newer && node.signs;
            node.key = node.key.or(own.key);
            if is_newer && own_name != *name {
                self.remove(&own.identity);
            }
        }
        for previous in &other.previous {
            self.add_previous_name(previous.clone());
        }
        let mut outcome = Ok(());
        for (name, node) in nodes {
            outcome = outcome.and(self.merge_node(&name, node, other.range_of(&name)));
        }
        outcome
    }

    /// Adds one node of the other copy. If the board is revoked or renamed here, its name is
    /// recorded as a previous one.
    fn merge_node(
        &mut self,
        name: &Label,
        node: NodeEntry,
        range: NumberRange,
    ) -> Result<(), NodeListError> {
        let (name, identity) = (name.clone(), node.identity);
        match self.admit_with_range(name.clone(), node, range) {
            Ok(_) => {}
            Err(NodeListError::Revoked | NodeListError::AlreadyListed(_)) => self
                .add_previous_name(PreviousName {
                    name,
                    identity,
                    range,
                }),
            Err(NodeListError::NameTaken(name)) => {
                let own = self.nodes[&name].identity;
                return Err(NodeListError::Conflict(name, identity, own));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Whether this list records that a board gave up a name, with `range` or a later one.
    fn has_given_up_name(&self, name: &Label, identity: Identity, range: NumberRange) -> bool {
        self.last_previous_range(name, identity) >= Some(range)
    }
}
