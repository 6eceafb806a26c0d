//! The nodes that an object is for, and what each has said.

use std::collections::{BTreeMap, VecDeque};

use control::Manifest;
use control::feed::{Format, Report, State};
use icn_dsme::Label;
use micros::Duration;

use super::PublishEvent;
use super::object::Object;
use super::progress::Progress;

/// A node that is asked and says nothing is given up after this time and two of its rests.
const SILENCE: Duration = Duration::from_secs(30 * 60);

/// The same for a node that has to find its gateway again, or that may have restarted into an
/// image. It is longer than a trial and a second joining.
const LONG_SILENCE: Duration = Duration::from_secs(2 * 3600);

/// Both grow by this many rounds, for crowds and for slow spreading factors.
const ROUNDS: u64 = 6;

/// Nobody waits for a node that has left this many rounds unanswered, after its rest.
const OVERDUE_ROUNDS: u64 = 4;

/// How often an image goes to a node again after a trial that a power cut or an outage has ended.
const RETRIES: u8 = 2;

#[derive(Debug)]
pub(super) struct Recipient {
    pub progress: Progress,
    /// Since when a report has been asked for, or an absent node's registration waited for.
    pub awaited: Option<Duration>,
    /// The last time at which its silence had another cause than the node.
    pub excused: Duration,
    pub rest: Duration,
    /// The one that it reads, once it has reported.
    pub format: Option<Format>,
    /// The gateway that passed its last report on, while the node is thought to listen there.
    pub gateway: Option<usize>,
    /// The blocks that this gateway has sent for it.
    pub blocks_sent: u32,
    /// Its reports of missing blocks since the last block that it will be sent.
    pub final_reports: u8,
    /// The manifest that lets it replace a file of a mistaken version.
    pub replacement: Option<Manifest>,
    /// Whether it has taken up the object during this run.
    pub has_begun: bool,
    /// Whether its gateway has been out since its last report.
    pub had_outage: bool,
    retries: u8,
    /// The share of the blocks that it has lost, as of a report before the repair.
    loss: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Audience {
    pub recipients: BTreeMap<Label, Recipient>,
    pub events: VecDeque<PublishEvent>,
    /// The time since the start, by the gateways' clocks.
    pub elapsed: Duration,
    /// The time that it takes to ask all nodes once.
    pub round: Duration,
    /// Nodes ignore a session once they have finished with it or been left out of it. This is set
    /// when one of them is wanted after all.
    pub needs_new_session: bool,
}

impl Audience {
    pub fn add(&mut self, node: Label, progress: Progress, rest: Duration) {
        let recipient = Recipient {
            progress,
            awaited: Some(self.elapsed),
            excused: self.elapsed,
            rest,
            format: None,
            gateway: None,
            blocks_sent: 0,
            final_reports: 0,
            replacement: None,
            has_begun: false,
            had_outage: false,
            retries: 0,
            loss: None,
        };
        self.recipients.insert(node, recipient);
    }

    pub fn set(&mut self, node: &Label, progress: Progress) {
        let Some(recipient) = self.recipients.get_mut(node) else {
            return;
        };
        // These two have more to say without being sent anything.
        let is_awaited = matches!(
            progress,
            Progress::Invited | Progress::Said(State::Installing)
        );
        recipient.awaited = is_awaited.then_some(self.elapsed);
        if std::mem::replace(&mut recipient.progress, progress) != progress {
            self.events
                .push_back(PublishEvent::Node(node.clone(), progress));
        }
    }

    /// Gives each node that passes `test` this progress.
    pub fn set_all(&mut self, progress: Progress, test: impl Fn(&Label, &Recipient) -> bool) {
        let chosen = self.recipients.iter().filter(|(node, it)| test(node, it));
        for node in Vec::from_iter(chosen.map(|(node, _)| node.clone())) {
            self.set(&node, progress);
        }
    }

    pub fn is_finished(&self) -> bool {
        (self.recipients.values()).all(|it| !it.progress.is_open() && it.awaited.is_none())
    }

    /// Whether a node that is asked should have answered by now.
    pub fn is_overdue(&self, recipient: &Recipient) -> bool {
        (recipient.awaited).is_some_and(|since| self.elapsed - since > self.grace(recipient.rest))
    }

    /// The time in which a working node with this rest answers.
    pub fn grace(&self, rest: Duration) -> Duration {
        rest + self.round * OVERDUE_ROUNDS
    }

    /// Takes a report that came through `gateway`. `replacement` is the manifest that overrides a
    /// refusal in it. False if the node is not, or no longer, one that the object is for.
    pub fn on_report(
        &mut self,
        (node, gateway): (&Label, usize),
        report: &Report,
        object: &Object,
        replacement: Option<Manifest>,
    ) -> bool {
        let Some(it) = (self.recipients.get_mut(node)).filter(|it| it.progress.is_open()) else {
            return false;
        };
        let blocks = object.layout().blocks;
        let has = u32::from(blocks.saturating_sub(report.missing));
        if let Some(last) = report.last.filter(|&last| last < blocks) {
            it.loss = Some(1.0 - f64::from(has) / f64::from(last + 1));
        }
        if it.gateway.replace(gateway) != Some(gateway) {
            (it.blocks_sent, it.final_reports) = (0, 0);
        }
        it.format = Some(report.format);
        let had_outage = std::mem::take(&mut it.had_outage);
        let was_unlucky = match report.state {
            State::RolledBack => had_outage,
            state => state == State::Interrupted,
        };
        let progress = match report.state {
            State::Receiving => Progress::Receiving {
                percent: (100 * has / u32::from(blocks)) as u8,
            },
            // The node finished under an earlier session, whose last report did not arrive.
            State::Current if it.has_begun => match object.manifest.kind.is_firmware() {
                true => Progress::Said(State::Installed),
                false => Progress::Said(State::Received),
            },
            State::Older if replacement.is_some() => {
                it.replacement = replacement;
                Progress::Invited
            }
            State::Older if it.has_begun => Progress::Overtaken,
            _ if was_unlucky && it.retries < RETRIES => {
                (it.retries, it.gateway) = (it.retries + 1, None);
                self.needs_new_session = true;
                Progress::Invited
            }
            state => Progress::Said(state),
        };
        it.has_begun |= progress.is_open() && progress != Progress::Invited;
        self.set(node, progress);
        true
    }

    /// The median, so that a node which came late does not count as a lossy one.
    pub fn loss(&self) -> f64 {
        let mut losses = Vec::from_iter(self.recipients.values().filter_map(|it| it.loss));
        losses.sort_by(f64::total_cmp);
        (losses.get(losses.len() / 2)).map_or(0.0, |loss| loss.clamp(0.0, 0.5))
    }

    pub fn give_up_on_the_silent(&mut self, is_firmware: bool) {
        let (elapsed, rounds) = (self.elapsed, self.round * ROUNDS);
        let is_silent = |it: &Recipient| {
            let limit = match it.had_outage || (is_firmware && it.has_begun) {
                true => LONG_SILENCE,
                false => SILENCE + it.rest * 2,
            };
            (it.awaited).is_some_and(|since| elapsed - since.max(it.excused) > limit + rounds)
        };
        let is_absent = |it: &Recipient| it.progress == Progress::Absent;
        self.set_all(Progress::Absent, |_, it| is_absent(it) && is_silent(it));
        self.set_all(Progress::Silent, |_, it| is_silent(it));
    }
}

impl Recipient {
    /// The node may no longer listen where it did. If it lacks blocks, it is asked where it is.
    pub fn lose_track(&mut self, now: Duration) {
        self.gateway = None;
        if self.progress.wants_blocks() {
            self.awaited.get_or_insert(now);
        }
    }
}
