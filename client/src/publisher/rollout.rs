//! Which nodes may install an image. An update of a whole site is tried on one node, the canary,
//! before any other installs it.
//!
//! All nodes download the image together and then wait, so the trial costs no second sending.
//! Nodes of release 0.1 can neither wait nor check the image's product, so they take no part.

use control::multicast::State;
use icn_dsme::Label;
use micros::Duration;

use super::PublishEvent;
use super::recipients::{RecipientTable, Recipient};
use super::progress::NodeProgress;

/// The canary is the first node by name, unless that still lacks blocks this many rounds after
/// another node had them all.
const CANARY_ROUNDS: u64 = 4;

#[derive(Debug)]
pub(super) enum Rollout {
    /// No canary has the image yet.
    Choosing(CanaryChoice),
    Trying(Label),
    /// The canary runs the image, so every node may install it.
    Passed,
    /// There is no trial, since the operator has named the nodes or the object is a file.
    Direct,
}

#[derive(Debug, Default)]
pub(super) struct CanaryChoice {
    /// When a node first had the whole image.
    first_staged: Option<Duration>,
}

impl Rollout {
    pub fn may_install(&self, node: &Label) -> bool {
        match self {
            Self::Choosing(_) => false,
            Self::Trying(canary) => canary == node,
            Self::Passed | Self::Direct => true,
        }
    }

    /// Whether nodes of release 0.1 are offered the object, in a manifest that names no product.
    pub fn offers_v1(&self) -> bool {
        matches!(self, Self::Direct)
    }

    /// Follows the nodes' progress. True if the nodes should be told of a change at once.
    pub fn advance(&mut self, audience: &mut RecipientTable) -> bool {
        let next = match self {
            Self::Choosing(choice) => choice.advance(audience).map(Self::Trying),
            Self::Trying(canary) => evaluate_trial(canary, audience),
            Self::Passed | Self::Direct => None,
        };
        if let Some(Self::Trying(canary)) = &next {
            (audience.events).push_back(PublishEvent::Canary(canary.clone()));
        }
        let has_changed = next.map(|next| *self = next).is_some();
        for (node, it) in &mut audience.recipients {
            if it.progress == NodeProgress::Reported(State::Staged) && self.may_install(node) {
                it.awaited_since.get_or_insert(audience.elapsed);
            }
        }
        has_changed
    }
}

/// What follows from the canary's trial, once that is over.
fn evaluate_trial(canary: &Label, audience: &mut RecipientTable) -> Option<Rollout> {
    match audience.recipients.get(canary)?.progress {
        progress if progress.is_active() => None,
        NodeProgress::Reported(State::Installed) => Some(Rollout::Passed),
        // Silence counts as a failure, since the image may be what has silenced the node.
        NodeProgress::Reported(State::RolledBack) | NodeProgress::Silent => {
            audience.set_progress_where(NodeProgress::Absent, |_, it| it.progress == NodeProgress::Absent);
            // A node that has said nothing may be the canary itself, under a new name.
            let is_unheard = |it: &Recipient| it.progress.is_active() && it.format.is_none();
            audience.set_progress_where(NodeProgress::Unfinished, |_, it| is_unheard(it));
            audience.set_progress_where(NodeProgress::Withheld, |_, it| it.progress.is_active());
            None
        }
        // The image has not been tried.
        _ => Some(Rollout::Choosing(CanaryChoice::default())),
    }
}

impl CanaryChoice {
    /// Gives the canary, once there is one.
    fn advance(&mut self, audience: &RecipientTable) -> Option<Label> {
        let recipients = || audience.recipients.iter();
        let is_staged = |it: &Recipient| it.progress == NodeProgress::Reported(State::Staged);
        let is_installing = |it: &Recipient| {
            matches!(
                it.progress,
                NodeProgress::Reported(State::Installing | State::Installed | State::RolledBack)
            )
        };
        if let Some((node, _)) = recipients().find(|(_, it)| is_installing(it)) {
            return Some(node.clone());
        }
        if recipients().any(|(_, it)| is_staged(it)) {
            self.first_staged.get_or_insert(audience.elapsed);
        }
        let is_late = (self.first_staged)
            .is_some_and(|since| audience.elapsed - since > audience.round * CANARY_ROUNDS);
        let is_receiving = |it: &Recipient| {
            matches!(it.progress, NodeProgress::Receiving { .. }) && !audience.is_overdue(it)
        };
        let (node, it) =
            recipients().find(|(_, it)| is_staged(it) || (is_receiving(it) && !is_late))?;
        is_staged(it).then(|| node.clone())
    }
}
