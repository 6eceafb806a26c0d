//! The nodes that an object is sent to, and the progress that each has reported.

use std::collections::{BTreeMap, VecDeque};

use control::Manifest;
use control::multicast::{FormatVersion, Report, State};
use icn_dsme::Label;
use micros::Duration;

use super::event::PublishEvent;
use super::object::Object;
use super::progress::NodeProgress;

/// The publisher stops waiting for a node that has not answered requests for a report for this time
/// plus two of its wake intervals.
const SILENCE_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Replaces [`SILENCE_LIMIT`] for a node that has to find its gateway again, or may have restarted
/// into a new image. It is longer than the trial of an image followed by joining again.
const LONG_SILENCE_LIMIT: Duration = Duration::from_secs(2 * 3600);

/// Both limits grow by this many times [`RecipientTable::report_round`], to allow for many nodes
/// and slow spreading factors.
const SILENCE_ROUNDS: u64 = 6;

/// A node is overdue when its report has been awaited for its wake interval plus this many report
/// rounds. Blocks then go out only if other nodes need them.
const OVERDUE_ROUNDS: u64 = 4;

/// How many times an image is sent to a node again after a power cut or a gateway outage has ended
/// its trial.
const MAX_RETRIES: u8 = 2;

/// The state of one node. Times are on the scale of [`RecipientTable::elapsed`].
#[derive(Debug)]
pub(super) struct Recipient {
    pub progress: NodeProgress,
    /// Since when the node's report has been awaited, or its registration if it is absent.
    pub awaited_since: Option<Duration>,
    /// The silence limit counts from no earlier than this time. It is moved forward while the
    /// silence is not the node's fault, as during a gateway outage.
    pub silence_counts_from: Duration,
    /// The longest time between the beacons that the node listens to.
    pub wake_interval: Duration,
    /// The multicast format version that the node reads. It is `None` until the node has reported.
    pub format: Option<FormatVersion>,
    /// The index of the gateway that relayed the node's last report, while the node is assumed to
    /// listen there.
    pub gateway: Option<usize>,
    /// How many blocks that gateway has sent for this node.
    pub blocks_sent: u32,
    /// How many times the node has reported missing blocks since `blocks_sent` passed its limit.
    pub reports_after_limit: u8,
    /// A manifest that lets the node replace a stored file whose version was a mistake.
    pub replacement: Option<Manifest>,
    /// Whether the node has started to download the object during this run.
    pub has_started_download: bool,
    /// Whether the node's gateway has had an outage since the node's last report.
    pub had_outage: bool,
    /// How many times the image has been sent again: see [`MAX_RETRIES`].
    retries: u8,
    /// The fraction of blocks that the node has lost. It comes from the node's last report before
    /// the repair blocks began, when the number of blocks sent is known.
    loss: Option<f64>,
}

/// All recipients of one object, shared by the gateways' links.
#[derive(Debug, Default)]
pub(super) struct RecipientTable {
    /// The nodes, by name. Gateways identify a node to the publisher only by name and short
    /// address, and the address does not outlast a restart.
    pub recipients: BTreeMap<Label, Recipient>,
    /// The events that the [`Publisher`](super::Publisher)'s owner has yet to take.
    pub events: VecDeque<PublishEvent>,
    /// The time since sending started, by the gateways' clocks.
    pub elapsed: Duration,
    /// The time that it takes to collect one report from every node.
    pub report_round: Duration,
    /// Whether the session id has to change. A node ignores a session that it has finished or been
    /// excluded from, so this is set when such a node is needed again.
    pub needs_new_session: bool,
}

impl RecipientTable {
    /// Adds a node, or replaces its entry. Its report is awaited from now.
    pub(super) fn add(&mut self, node: Label, progress: NodeProgress, wake_interval: Duration) {
        let recipient = Recipient {
            progress,
            awaited_since: Some(self.elapsed),
            silence_counts_from: self.elapsed,
            wake_interval,
            format: None,
            gateway: None,
            blocks_sent: 0,
            reports_after_limit: 0,
            replacement: None,
            has_started_download: false,
            had_outage: false,
            retries: 0,
            loss: None,
        };
        self.recipients.insert(node, recipient);
    }

    /// Sets a node's progress, and reports that as an event if it has changed.
    ///
    /// Even if it has not changed, this ends the wait for the node's report or registration. Only
    /// `Invited` and `Installing` start a new wait, since the node must then report again without
    /// being sent any blocks.
    pub(super) fn set_progress(&mut self, node: &Label, progress: NodeProgress) {
        let Some(recipient) = self.recipients.get_mut(node) else {
            return;
        };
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

    /// Sets the progress of every node that passes `test`.
    pub(super) fn set_progress_where(
        &mut self,
        progress: NodeProgress,
        test: impl Fn(&Label, &Recipient) -> bool,
    ) {
        let chosen = self.recipients.iter().filter(|(node, it)| test(node, it));
        for node in Vec::from_iter(chosen.map(|(node, _)| node.clone())) {
            self.set_progress(&node, progress);
        }
    }

    /// Whether every node has a final result.
    pub(super) fn is_finished(&self) -> bool {
        (self.recipients.values()).all(|it| !it.progress.is_active() && it.awaited_since.is_none())
    }

    /// Whether a node's awaited report should have arrived by now.
    pub(super) fn is_overdue(&self, recipient: &Recipient) -> bool {
        (recipient.awaited_since).is_some_and(|since| {
            self.elapsed - since > self.report_timeout(recipient.wake_interval)
        })
    }

    /// Returns the time within which a working node with this wake interval reports.
    pub(super) fn report_timeout(&self, wake_interval: Duration) -> Duration {
        wake_interval + self.report_round * OVERDUE_ROUNDS
    }

    /// Handles a node's report, relayed by the gateway with this index. `replacement` is the
    /// manifest that overrides a refusal in the report, if there is one. Returns false if the node
    /// is not an active recipient.
    pub(super) fn handle_report(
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
            (it.blocks_sent, it.reports_after_limit) = (0, 0);
        }
        it.format = Some(report.format);
        let had_outage = std::mem::take(&mut it.had_outage);
        let was_interrupted = match report.state {
            State::RolledBack => had_outage,
            state => state == State::Interrupted,
        };
        let progress = match report.state {
            State::Receiving => NodeProgress::Receiving {
                percent: (100 * has / u32::from(blocks)) as u8,
            },
            // The node began the download in this run and now has this version. So it finished
            // before the session id changed, and its report of that was lost.
            State::Current if it.has_started_download => match object.manifest.kind.is_firmware() {
                true => NodeProgress::Reported(State::Installed),
                false => NodeProgress::Reported(State::Received),
            },
            State::Older if replacement.is_some() => {
                it.replacement = replacement;
                NodeProgress::Invited
            }
            State::Older if it.has_started_download => NodeProgress::Overtaken,
            _ if was_interrupted && it.retries < MAX_RETRIES => {
                (it.retries, it.gateway) = (it.retries + 1, None);
                self.needs_new_session = true;
                NodeProgress::Invited
            }
            state => NodeProgress::Reported(state),
        };
        it.has_started_download |= progress.is_active() && progress != NodeProgress::Invited;
        self.set_progress(node, progress);
        true
    }

    /// Returns the nodes' median fraction of lost blocks, at most 0.5. The median keeps a node that
    /// started late from counting as heavy loss.
    pub(super) fn median_loss(&self) -> f64 {
        let mut losses = Vec::from_iter(self.recipients.values().filter_map(|it| it.loss));
        losses.sort_by(f64::total_cmp);
        (losses.get(losses.len() / 2)).map_or(0.0, |loss| loss.clamp(0.0, 0.5))
    }

    /// Stops waiting for the nodes that have been silent or absent for too long.
    pub(super) fn give_up_on_silent_nodes(&mut self, is_firmware: bool) {
        let (elapsed, rounds) = (self.elapsed, self.report_round * SILENCE_ROUNDS);
        let is_silent = |it: &Recipient| {
            let limit = match it.had_outage || (is_firmware && it.has_started_download) {
                true => LONG_SILENCE_LIMIT,
                false => SILENCE_LIMIT + it.wake_interval * 2,
            };
            (it.awaited_since)
                .is_some_and(|since| elapsed - since.max(it.silence_counts_from) > limit + rounds)
        };
        let is_absent = |it: &Recipient| it.progress == NodeProgress::Absent;
        // Absent nodes stay `Absent`. Setting that again ends the wait, so the next line skips
        // them.
        self.set_progress_where(NodeProgress::Absent, |_, it| is_absent(it) && is_silent(it));
        self.set_progress_where(NodeProgress::Silent, |_, it| is_silent(it));
    }
}

impl Recipient {
    /// Forgets where the node listens, since that may have changed. If it lacks blocks, a report is
    /// requested, which shows where it is.
    pub(super) fn forget_gateway(&mut self, now: Duration) {
        self.gateway = None;
        if self.progress.needs_blocks() {
            self.awaited_since.get_or_insert(now);
        }
    }
}
