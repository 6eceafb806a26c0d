//! The nodes that an object is for, and what each has said.

use std::collections::{BTreeMap, VecDeque};

use control::Kind;
use control::erasure::Layout;
use control::feed::{Report, State};
use icn_dsme::Label;
use micros::Duration;

use super::PublishEvent;

/// A node that is asked and says nothing is given up after this time and two of its rests. One
/// that may have restarted into an image gets longer than its trial and a second joining: it need
/// not have been asked since its last block.
const SILENCE: Duration = Duration::from_secs(30 * 60);
const SILENCE_ON_TRIAL: Duration = Duration::from_secs(2 * 3600);

/// Both grow by this many rounds, for crowds and for slow spreading factors.
const ROUNDS: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    Invited,
    Receiving {
        percent: u8,
    },
    /// Its own word.
    Said(State),
    /// It is registered with none of the gateways.
    Absent,
    Silent,
    /// It lost too much. Sending the same image again adds to what it has.
    Incomplete,
}

impl Progress {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Said(state) if state.is_success())
    }

    pub(super) fn is_open(self) -> bool {
        self.wants_blocks() || self == Self::Said(State::Installing)
    }

    pub(super) fn wants_blocks(self) -> bool {
        matches!(self, Self::Invited | Self::Receiving { .. })
    }
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Invited => write!(f, "invited"),
            Self::Receiving { percent } => write!(f, "has {percent} %"),
            Self::Said(state) => write!(f, "{state}"),
            Self::Absent => write!(
                f,
                "is not registered: check its name, and `lora-icn status`"
            ),
            Self::Silent => write!(f, "fell silent: check `lora-icn status`, and send it again"),
            Self::Incomplete => write!(f, "lost too many frames: send it again"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Target {
    pub progress: Progress,
    /// Since when a report has been asked for.
    pub awaited: Option<Duration>,
    pub rest: Duration,
    /// The share of the blocks that it has lost, as of a report before the repair.
    loss: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Audience {
    pub targets: BTreeMap<Label, Target>,
    pub events: VecDeque<PublishEvent>,
    /// The time since the start, by the gateways' clocks.
    pub elapsed: Duration,
    /// The time that it takes to ask all nodes once.
    pub round: Duration,
}

impl Audience {
    pub fn invite(&mut self, node: Label, progress: Progress, rest: Duration) {
        let target = Target {
            progress,
            awaited: progress.is_open().then_some(self.elapsed),
            rest,
            loss: None,
        };
        self.targets.insert(node, target);
    }

    pub fn set(&mut self, node: &Label, progress: Progress) {
        let Some(target) = self.targets.get_mut(node) else {
            return;
        };
        // A node that restarts is asked until it is back.
        target.awaited = (progress == Progress::Said(State::Installing)).then_some(self.elapsed);
        if std::mem::replace(&mut target.progress, progress) != progress {
            self.events
                .push_back(PublishEvent::Node(node.clone(), progress));
        }
    }

    /// False if the node is not, or no longer, one that the object is for.
    pub fn on_report(&mut self, node: &Label, report: &Report, layout: Layout) -> bool {
        let Some(target) = (self.targets.get_mut(node)).filter(|it| it.progress.is_open()) else {
            return false;
        };
        let has = u32::from(layout.blocks.saturating_sub(report.missing));
        if let Some(last) = report.last.filter(|&last| last < layout.blocks) {
            target.loss = Some(1.0 - f64::from(has) / f64::from(last + 1));
        }
        let percent = (100 * has / u32::from(layout.blocks)) as u8;
        self.set(
            node,
            match report.state {
                State::Receiving => Progress::Receiving { percent },
                state => Progress::Said(state),
            },
        );
        true
    }

    /// The median, so that a node which came late does not count as a lossy one.
    pub fn loss(&self) -> f64 {
        let mut losses = Vec::from_iter(self.targets.values().filter_map(|it| it.loss));
        losses.sort_by(f64::total_cmp);
        (losses.get(losses.len() / 2)).map_or(0.0, |loss| loss.clamp(0.0, 0.5))
    }

    pub fn give_up_on_the_silent(&mut self, kind: Kind) {
        let is_silent = |target: &Target| {
            let limit = match kind == Kind::File || target.progress == Progress::Invited {
                true => SILENCE + target.rest * 2,
                false => SILENCE_ON_TRIAL,
            };
            (target.awaited).is_some_and(|since| self.elapsed - since > limit + self.round * ROUNDS)
        };
        let silent = self.targets.iter().filter(|(_, target)| is_silent(target));
        for node in Vec::from_iter(silent.map(|(node, _)| node.clone())) {
            self.set(&node, Progress::Silent);
        }
    }
}
