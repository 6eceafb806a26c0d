//! Decides which nodes become recipients.

use std::collections::BTreeSet;

use control::multicast::RegisteredNode;
use icn_dsme::Label;
use micros::Duration;

use super::event::PublishEvent;
use super::progress::NodeProgress;
use super::recipients::RecipientTable;
use super::rollout::Rollout;

/// Selects the nodes that an object is sent to.
#[derive(Clone, Debug, Default)]
pub struct NodeSelection {
    /// The nodes that the operator has named. If it is empty, the object goes to every node that is
    /// registered at some time during the sending. An image is then tried on one node first, and
    /// nodes of release 0.1 are left out.
    pub named: Vec<Label>,
    /// The nodes on the site's node list. If a gateway is failing or has just started, those that
    /// are not registered yet are waited for.
    pub admitted: BTreeSet<Label>,
}

impl NodeSelection {
    /// Invites the selected nodes among those that a gateway lists, unless they are recipients
    /// already. Returns the longest wake interval of the invited nodes, or `None` if there are
    /// none.
    pub(super) fn add_registered<'a>(
        &self,
        table: &mut RecipientTable,
        nodes: impl Iterator<Item = &'a RegisteredNode>,
        rollout: &Rollout,
    ) -> Option<Duration> {
        let mut longest = None;
        for registered in nodes {
            let node = &registered.node;
            let known = table.recipients.get(node);
            if known.is_none_or(|it| it.progress == NodeProgress::Absent)
                && (self.named.is_empty() || self.named.contains(node))
            {
                let wake_interval = Duration::from_secs(registered.max_beacon_gap_s.into());
                table.add(node.clone(), NodeProgress::Invited, wake_interval);
                if registered.is_outdated && !rollout.offers_v1() {
                    table.set_progress(node, NodeProgress::Outdated);
                } else {
                    longest = longest.max(Some(wake_interval));
                }
            }
        }
        longest
    }

    /// Adds the selected nodes that no gateway lists at the start. If nodes `may_be_joining`, the
    /// admitted ones are waited for.
    pub(super) fn add_absent(&self, table: &mut RecipientTable, may_be_joining: bool) {
        let Self { named, admitted } = self;
        let others = admitted
            .iter()
            .filter(|_| named.is_empty() && may_be_joining);
        for node in named.iter().chain(others) {
            if table.recipients.contains_key(node) {
                continue;
            }
            table.add(node.clone(), NodeProgress::Absent, Duration::ZERO);
            let event = PublishEvent::Node(node.clone(), NodeProgress::Absent);
            table.events.push_back(event);
            if !may_be_joining || !admitted.contains(node) {
                // Setting the progress again stops the wait for the node.
                table.set_progress(node, NodeProgress::Absent);
            }
        }
    }
}
