//! Joining two copies of a site's list.

use icn_dsme::Label;
use trust::Identity;
use trust::access_list::NumberRange;

use super::{PreviousName, NodeEntry, NodeList, NodeListError};

impl NodeList {
    /// Adds what another copy of the list knows and this one lacks. That copy must be the site's
    /// own, but it may be of any age.
    ///
    /// Where the two name a board differently, the copy that records the rename is right. If
    /// neither does, this one is right unless it `is_stale`. If one name stands for two boards, the
    /// rest is still added.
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
            let is_newer = other.has_given_up_name(&own_name, own.identity, self.range_of(&own_name))
                || is_stale && !self.has_given_up_name(name, own.identity, other.range_of(name));
            // An old copy must not be able to take a node's own signature away.
            node.signs = own.signs || is_newer && node.signs;
            node.key = node.key.or(own.key);
            if is_newer && own_name != *name {
                self.remove(&own.identity);
            }
        }
        for former in &other.previous {
            self.add_previous_name(former.clone());
        }
        let mut outcome = Ok(());
        for (name, node) in nodes {
            outcome = outcome.and(self.merge_node(&name, node, other.range_of(&name)));
        }
        outcome
    }

    fn merge_node(
        &mut self,
        name: &Label,
        node: NodeEntry,
        range: NumberRange,
    ) -> Result<(), NodeListError> {
        let (name, identity) = (name.clone(), node.identity);
        match self.admit_with_range(name.clone(), node, range) {
            Ok(_) => {}
            Err(NodeListError::Revoked | NodeListError::AlreadyListed(_)) => self.add_previous_name(PreviousName {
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

    /// Whether this list knows that a board gave a name up, after it had this range or a later one.
    fn has_given_up_name(&self, name: &Label, identity: Identity, range: NumberRange) -> bool {
        self.last_previous_range(name, identity) >= Some(range)
    }
}
