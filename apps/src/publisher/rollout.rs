//! Which nodes may install an image. An update of a whole site is tried on one node, the canary,
//! before any other installs it.
//!
//! All nodes download the image together and then wait, so the trial costs no second sending.
//! Nodes of release 0.1 cannot wait, so only one of them at a time is offered the image until the
//! trial has passed.

use std::collections::BTreeSet;

use control::feed::{Format, State};
use icn_dsme::Label;
use micros::Duration;

use super::PublishEvent;
use super::audience::{Audience, Recipient};
use super::progress::Progress;

/// The canary is the first node by name, unless that still lacks blocks this many rounds after
/// another node had them all.
const CANARY_ROUNDS: u64 = 4;

#[derive(Debug)]
pub(super) enum Rollout {
    /// No canary has the image yet.
    Choosing(Choice),
    Trying(Label),
    /// Every node may install the image, or the object is a file.
    Open,
}

#[derive(Debug, Default)]
pub(super) struct Choice {
    /// The node that is offered the image in [`Format::V1`], and all that have been.
    offered: Option<Label>,
    tried: BTreeSet<Label>,
    /// When a node first had the whole image.
    first_staged: Option<Duration>,
}

impl Rollout {
    pub fn may_install(&self, node: &Label) -> bool {
        match self {
            Self::Choosing(_) => false,
            Self::Trying(canary) => canary == node,
            Self::Open => true,
        }
    }

    /// Whether a node may be offered the object in [`Format::V1`], which it would install at once.
    pub fn may_offer_v1(&self, node: &Label) -> bool {
        match self {
            Self::Choosing(choice) => choice.offered.as_ref() == Some(node),
            _ => self.may_install(node),
        }
    }

    /// Follows the nodes' progress. True if the nodes should be told of a change at once.
    pub fn advance(&mut self, audience: &mut Audience) -> bool {
        let next = match self {
            Self::Choosing(choice) => choice.advance(audience).map(Self::Trying),
            Self::Trying(canary) => judge(canary, audience),
            Self::Open => None,
        };
        if let Some(Self::Trying(canary)) = &next {
            (audience.events).push_back(PublishEvent::Canary(canary.clone()));
        }
        let has_changed = next.map(|next| *self = next).is_some();
        for (node, it) in &mut audience.recipients {
            if it.progress == Progress::Said(State::Staged) && self.may_install(node) {
                it.awaited.get_or_insert(audience.elapsed);
            }
            // A node of release 0.1 cannot answer before it is offered the image.
            let has_been_offered = match &*self {
                Self::Choosing(choice) => choice.tried.contains(node),
                other => other.may_install(node),
            };
            if it.progress == Progress::Invited && it.format.is_none() && !has_been_offered {
                it.excused = audience.elapsed;
            }
        }
        has_changed
    }
}

/// What follows from the canary's trial, once that is over.
fn judge(canary: &Label, audience: &mut Audience) -> Option<Rollout> {
    match audience.recipients.get(canary)?.progress {
        progress if progress.is_open() => None,
        Progress::Said(State::Installed) => {
            let may_be_v1 = |it: &Recipient| it.progress.is_open() && it.format != Some(Format::V2);
            audience.needs_new_session |= audience.recipients.values().any(may_be_v1);
            Some(Rollout::Open)
        }
        // Silence counts as a failure, since the image may be what has silenced the node.
        Progress::Said(State::RolledBack) | Progress::Silent => {
            audience.set_all(Progress::Absent, |_, it| it.progress == Progress::Absent);
            audience.set_all(Progress::Withheld, |_, it| it.progress.is_open());
            None
        }
        // The image has not been tried.
        _ => Some(Rollout::Choosing(Choice::default())),
    }
}

impl Choice {
    /// Gives the canary, once there is one.
    fn advance(&mut self, audience: &mut Audience) -> Option<Label> {
        let recipients = || audience.recipients.iter();
        let is_staged = |it: &Recipient| it.progress == Progress::Said(State::Staged);
        let is_installing = |it: &Recipient| match it.progress {
            Progress::Said(State::Installing | State::Installed | State::RolledBack) => true,
            progress => progress.is_open() && it.has_begun && it.format == Some(Format::V1),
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
            matches!(it.progress, Progress::Receiving { .. }) && !audience.is_overdue(it)
        };
        match recipients().find(|(_, it)| is_staged(it) || (is_receiving(it) && !is_late)) {
            Some((node, it)) => is_staged(it).then(|| node.clone()),
            None => {
                self.offer_to_the_next(audience);
                None
            }
        }
    }

    /// No node is taking the image, so those that have not answered may be of release 0.1.
    fn offer_to_the_next(&mut self, audience: &mut Audience) -> Option<()> {
        let is_unheard = |it: &Recipient| it.progress == Progress::Invited && it.format.is_none();
        let offered = (self.offered.as_ref()).and_then(|node| audience.recipients.get(node));
        if offered.is_some_and(|it| is_unheard(it) && !audience.is_overdue(it)) {
            return None;
        }
        let is_first = audience.elapsed == Duration::ZERO;
        let (node, _) = audience.recipients.iter().find(|(node, it)| {
            is_unheard(it) && !self.tried.contains(node) && (is_first || audience.is_overdue(it))
        })?;
        let node = node.clone();
        audience.needs_new_session |= !is_first;
        audience.set(&node, Progress::Invited);
        self.tried.insert(node.clone());
        self.offered = Some(node);
        Some(())
    }
}
