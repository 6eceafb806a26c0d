//! Decides which nodes may install an image. An update of a whole site is tried on one node, the
//! canary, before any other installs it.
//!
//! All nodes download the image together and then wait, so the trial needs no second transfer.
//! Nodes of release 0.1 can neither wait nor check the image's product, so they are left out.

use control::multicast::State;
use icn_dsme::Label;
use micros::Duration;

use super::event::PublishEvent;
use super::progress::NodeProgress;
use super::recipients::{Recipient, RecipientTable};

/// The canary is the first node by name, unless that node still lacks blocks this many report
/// rounds after another had them all.
const CANARY_ROUNDS: u64 = 4;

/// The stage of an update.
#[derive(Debug)]
pub(super) enum Rollout {
    /// No canary has been chosen yet.
    Choosing(CanaryChoice),
    /// Only this node may install the image.
    Trying(Label),
    /// The canary runs the image, so every node may install it.
    Passed,
    /// There is no trial, because the operator has named the nodes or the object is a file.
    Direct,
}

/// The state of choosing a canary.
#[derive(Debug, Default)]
pub(super) struct CanaryChoice {
    /// When the first node had the whole image.
    first_staged: Option<Duration>,
}

impl Rollout {
    pub(super) fn may_install(&self, node: &Label) -> bool {
        match self {
            Self::Choosing(_) => false,
            Self::Trying(canary) => canary == node,
            Self::Passed | Self::Direct => true,
        }
    }

    /// Whether nodes of release 0.1 are offered the object, in a manifest that names no product.
    pub(super) fn offers_v1(&self) -> bool {
        matches!(self, Self::Direct)
    }

    /// Advances to the next stage if the nodes' progress allows, and requests reports from the
    /// nodes that may now install. Returns true if the stage has changed, so that new bitmaps
    /// should be sent at once.
    pub(super) fn advance(&mut self, table: &mut RecipientTable) -> bool {
        let next = match self {
            Self::Choosing(choice) => choice.advance(table).map(Self::Trying),
            Self::Trying(canary) => evaluate_trial(canary, table),
            Self::Passed | Self::Direct => None,
        };
        if let Some(Self::Trying(canary)) = &next {
            (table.events).push_back(PublishEvent::Canary(canary.clone()));
        }
        let has_changed = next.map(|next| *self = next).is_some();
        for (node, it) in &mut table.recipients {
            if it.progress == NodeProgress::Reported(State::Staged) && self.may_install(node) {
                it.awaited_since.get_or_insert(table.elapsed);
            }
        }
        has_changed
    }
}

/// Returns the stage that follows the canary's trial. Returns `None` while the trial lasts, and
/// after a failure, which gives all other nodes their final result.
fn evaluate_trial(canary: &Label, table: &mut RecipientTable) -> Option<Rollout> {
    match table.recipients.get(canary)?.progress {
        progress if progress.is_active() => None,
        NodeProgress::Reported(State::Installed) => Some(Rollout::Passed),
        // Silence counts as a failure, since the new image may be its cause.
        NodeProgress::Reported(State::RolledBack) | NodeProgress::Silent => {
            // Setting the same progress again stops the wait for absent nodes.
            table.set_progress_where(NodeProgress::Absent, |_, it| {
                it.progress == NodeProgress::Absent
            });
            // A node that has never reported may be the canary itself under a new name, so it
            // cannot be said to keep its old image. Gateways do not tell the publisher which board
            // has a name.
            let has_never_reported =
                |it: &Recipient| it.progress.is_active() && it.format.is_none();
            table.set_progress_where(NodeProgress::Unfinished, |_, it| has_never_reported(it));
            table.set_progress_where(NodeProgress::Withheld, |_, it| it.progress.is_active());
            None
        }
        // The canary dropped out without trying the image.
        _ => Some(Rollout::Choosing(CanaryChoice::default())),
    }
}

impl CanaryChoice {
    /// Returns the canary, once one can be chosen.
    fn advance(&mut self, table: &RecipientTable) -> Option<Label> {
        let recipients = || table.recipients.iter();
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
            self.first_staged.get_or_insert(table.elapsed);
        }
        let is_late = (self.first_staged)
            .is_some_and(|since| table.elapsed - since > table.report_round * CANARY_ROUNDS);
        let is_receiving = |it: &Recipient| {
            matches!(it.progress, NodeProgress::Receiving { .. }) && !table.is_overdue(it)
        };
        let (node, it) =
            recipients().find(|(_, it)| is_staged(it) || (is_receiving(it) && !is_late))?;
        is_staged(it).then(|| node.clone())
    }
}
