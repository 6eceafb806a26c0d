//! The nodes that an object is for, and what each has said.

use std::collections::{BTreeMap, VecDeque};

use control::Manifest;
use control::multicast::{FormatVersion, Report, State};
use icn_dsme::Label;
use micros::Duration;

use super::PublishEvent;
use super::object::Object;
use super::progress::NodeProgress;

/// A node that is asked and says nothing is given up after this time and two of its rests.
const SILENCE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The same for a node that has to find its gateway again, or that may have restarted into an
/// image. It is longer than a trial and a second joining.
const LONG_SILENCE_LIMIT: Duration = Duration::from_secs(2 * 3600);

/// Both grow by this many rounds, for crowds and for slow spreading factors.
const SILENCE_ROUNDS: u64 = 6;

/// Nobody waits for a node that has left this many rounds unanswered, after its rest.
const OVERDUE_ROUNDS: u64 = 4;

/// How often an image goes to a node again after a trial that a power cut or an outage has ended.
const MAX_RETRIES: u8 = 2;

#[derive(Debug)]
pub(super) struct Recipient {
    pub progress: NodeProgress,
    /// Since when a report has been asked for, or an absent node's registration waited for.
    pub awaited_since: Option<Duration>,
    /// The last time at which its silence had another cause than the node.
    pub excused_until: Duration,
    pub wake_interval: Duration,
    /// The one that it reads, once it has reported.
    pub format: Option<FormatVersion>,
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
pub(super) struct RecipientTable {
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

impl RecipientTable {
    pub fn add(&mut self, node: Label, progress: NodeProgress, rest: Duration) {
        let recipient = Recipient {
            progress,
            awaited_since: Some(self.elapsed),
            excused_until: self.elapsed,
            wake_interval: rest,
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

    pub fn set_progress(&mut self, node: &Label, progress: NodeProgress) {
        let Some(recipient) = self.recipients.get_mut(node) else {
            return;
        };
        // These two have more to say without being sent anything.
        let is_awaited = matches!(
            progress,
            NodeProgress::Invited | NodeProgress::Reported(State::Installing)
        );
        recipient.awaited_since = is_awaited.then_some(self.elapsed);
        if std::mem::replace(&mut recipient.progress, progress) != progress {
            self.events
                .push_back(PublishEvent::Node(node.clone(), progress));
        }
    }

    /// Gives each node that passes `test` this progress.
    pub fn set_progress_where(&mut self, progress: NodeProgress, test: impl Fn(&Label, &Recipient) -> bool) {
        let chosen = self.recipients.iter().filter(|(node, it)| test(node, it));
        for node in Vec::from_iter(chosen.map(|(node, _)| node.clone())) {
            self.set_progress(&node, progress);
        }
    }

    pub fn is_finished(&self) -> bool {
        (self.recipients.values()).all(|it| !it.progress.is_active() && it.awaited_since.is_none())
    }

    /// Whether a node that is asked should have answered by now.
    pub fn is_overdue(&self, recipient: &Recipient) -> bool {
        (recipient.awaited_since).is_some_and(|since| self.elapsed - since > self.answer_time(recipient.wake_interval))
    }

    /// The time in which a working node with this rest answers.
    pub fn answer_time(&self, rest: Duration) -> Duration {
        rest + self.round * OVERDUE_ROUNDS
    }

    /// Takes a report that came through `gateway`. `replacement` is the manifest that overrides a
    /// refusal in it. False if the node is not, or no longer, one that the object is for.
    pub fn handle_report(
        &mut self,
        (node, gateway): (&Label, usize),
        report: &Report,
        object: &Object,
        replacement: Option<Manifest>,
    ) -> bool {
        let Some(it) = (self.recipients.get_mut(node)).filter(|it| it.progress.is_active()) else {
            return false;
        };
        let blocks = object.layout().blocks;
        let has = u32::from(blocks.saturating_sub(report.missing));
        if let Some(last) = report.last_block.filter(|&last| last < blocks) {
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
            State::Receiving => NodeProgress::Receiving {
                percent: (100 * has / u32::from(blocks)) as u8,
            },
            // The node finished under an earlier session, whose last report did not arrive.
            State::Current if it.has_begun => match object.manifest.kind.is_firmware() {
                true => NodeProgress::Reported(State::Installed),
                false => NodeProgress::Reported(State::Received),
            },
            State::Older if replacement.is_some() => {
                it.replacement = replacement;
                NodeProgress::Invited
            }
            State::Older if it.has_begun => NodeProgress::Overtaken,
            _ if was_unlucky && it.retries < MAX_RETRIES => {
                (it.retries, it.gateway) = (it.retries + 1, None);
                self.needs_new_session = true;
                NodeProgress::Invited
            }
            state => NodeProgress::Reported(state),
        };
        it.has_begun |= progress.is_active() && progress != NodeProgress::Invited;
        self.set_progress(node, progress);
        true
    }

    /// The median, so that a node which came late does not count as a lossy one.
    pub fn median_loss(&self) -> f64 {
        let mut losses = Vec::from_iter(self.recipients.values().filter_map(|it| it.loss));
        losses.sort_by(f64::total_cmp);
        (losses.get(losses.len() / 2)).map_or(0.0, |loss| loss.clamp(0.0, 0.5))
    }

    pub fn give_up_on_silent_nodes(&mut self, is_firmware: bool) {
        let (elapsed, rounds) = (self.elapsed, self.round * SILENCE_ROUNDS);
        let is_silent = |it: &Recipient| {
            let limit = match it.had_outage || (is_firmware && it.has_begun) {
                true => LONG_SILENCE_LIMIT,
                false => SILENCE_LIMIT + it.wake_interval * 2,
            };
            (it.awaited_since).is_some_and(|since| elapsed - since.max(it.excused_until) > limit + rounds)
        };
        let is_absent = |it: &Recipient| it.progress == NodeProgress::Absent;
        self.set_progress_where(NodeProgress::Absent, |_, it| is_absent(it) && is_silent(it));
        self.set_progress_where(NodeProgress::Silent, |_, it| is_silent(it));
    }
}

impl Recipient {
    /// The node may no longer listen where it did. If it lacks blocks, it is asked where it is.
    pub fn forget_gateway(&mut self, now: Duration) {
        self.gateway = None;
        if self.progress.wants_blocks() {
            self.awaited_since.get_or_insert(now);
        }
    }
}
