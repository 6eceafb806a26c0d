//! What became of commands, updates and nodes' own fetches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use control::CommandId;
use control::erasure::Layout;
use dsme_lora::radio::MAX_FRAME;
use icn_dsme::Label;
use lora_icn_client::{CallFailure, TransferEstimate, Object, NodeProgress};
use micros::{Duration, Instant};
use serde::Serialize;

use super::text::format_seconds;
use super::{NodeLog, RunLog, Summary, rounded};
use crate::model::air::Transmission;

use crate::scenario::{CommandSpec, Scenario};

/// The channel of beacons, CAP and downlink.
const COMMON_HZ: u32 = 869_525_000;

/// What an announcement adds to a beacon.
const ANNOUNCEMENT_LEN: usize = 8;

pub fn seconds(at: Instant) -> f64 {
    (at - Instant::ZERO).as_secs_f64()
}

/// Times count from the start of the run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommandSummary {
    pub node: String,
    pub method: String,
    pub sequence: u64,
    pub at_s: f64,
    /// The lifetime that was in force at the end, from `at_s`.
    pub lifetime_s: f64,
    /// When the node last took it up. This and `ran_s` are seen at the node. Commands with the same
    /// node, sequence, method and argument are attempts at one command, and share both.
    pub reached_s: Option<f64>,
    /// Each time that its method ran, or that a gateway accepted the node with its setting.
    pub ran_s: Vec<f64>,
    pub finished_s: Option<f64>,
    /// What the operator was told, in one word: "applied", "failed", "refused", "expired",
    /// "withdrawn" or "unknown".
    pub status: Option<&'static str>,
    /// "applied", or the whole message.
    pub outcome: Option<String>,
    pub result_hex: Option<String>,
    #[serde(skip)]
    pub(crate) id: (usize, CommandId),
}

impl CommandSummary {
    pub(crate) fn new(spec: &CommandSpec, sequence: u64) -> Self {
        Self {
            node: Scenario::node_name(spec.node),
            method: spec.order.method().into(),
            sequence,
            at_s: seconds(spec.at),
            lifetime_s: spec.lifetime.unwrap_or_default().as_secs_f64(),
            reached_s: None,
            ran_s: Vec::new(),
            finished_s: None,
            status: None,
            outcome: None,
            result_hex: None,
            id: (spec.node, spec.order.id(sequence)),
        }
    }

    pub(crate) fn finish(&mut self, now: Instant, result: Result<Vec<u8>, CallFailure>) {
        let failure = result.as_ref().err();
        self.finished_s = Some(seconds(now));
        self.status = Some(failure.map_or("applied", CallFailure::status));
        self.outcome = Some(failure.map_or("applied".into(), ToString::to_string));
        self.result_hex = result.ok().map(hex::encode);
    }
}

/// The end of a fetch that the method `fetch` began.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FetchSummary {
    pub node: String,
    pub at_s: f64,
    /// Of the Data, if any came.
    pub name: Option<String>,
    pub content_hex: Option<String>,
    /// Whether the node has checked its signature up to the site's key.
    pub verified: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpdateSummary {
    pub kind: &'static str,
    pub bytes: u32,
    pub at_s: f64,
    /// From the start: as the sender expected, until the last node held the object, and until the
    /// sender had every node's last word.
    pub estimated_s: Option<f64>,
    pub received_s: Option<f64>,
    pub finished_s: Option<f64>,
    /// Nodes whose flash held the very bytes, and those that told the sender of success.
    pub received: usize,
    pub succeeded: usize,
    pub nodes: BTreeMap<String, String>,
    /// For each node that the sender has named or that took the object.
    pub results: BTreeMap<String, UpdateResult>,
    pub error: Option<String>,
    /// Of all its frames in both directions, and of each block once.
    pub airtime_s: f64,
    pub once_s: f64,
}

/// What the sender said about a node, beside what the simulator saw.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UpdateResult {
    /// The sender's last line, unless it never named the node.
    pub word: Option<String>,
    /// What that line claims: true for success, false for failure, and none if it says that the
    /// result is unknown or the update had not come to an end for this node.
    pub reported: Option<bool>,
    /// When the line was given: the version that the node ran, and whether that was the image's
    /// version or its last file was this one.
    pub firmware: Option<u32>,
    pub had_it: bool,
    /// Whether this update gave the file to the node's application, or the node registered with
    /// this update's image, at any time in the run.
    pub took_it: bool,
}

pub struct UpdateLog {
    at: Instant,
    object: Object,
    pub estimate: Option<TransferEstimate>,
    nodes: BTreeMap<Label, NodeProgress>,
    /// By node, without `took_it`.
    results: BTreeMap<usize, UpdateResult>,
    received: BTreeMap<usize, Instant>,
    /// Nodes that have yet to register after handing the image to their bootloader.
    on_trial: BTreeSet<usize>,
    took_it: BTreeSet<usize>,
    pub finished: Option<Instant>,
    pub error: Option<String>,
}

impl UpdateLog {
    pub fn new(at: Instant, object: &Object) -> Self {
        Self {
            at,
            object: object.clone(),
            estimate: None,
            nodes: BTreeMap::new(),
            results: BTreeMap::new(),
            received: BTreeMap::new(),
            on_trial: BTreeSet::new(),
            took_it: BTreeSet::new(),
            finished: None,
            error: None,
        }
    }

    /// Whether these bytes are its image, or its file without the name.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        let rest = self.object.bytes.strip_prefix(bytes);
        rest.is_some_and(|rest| {
            (rest.last()).is_none_or(|&name| rest.len() == usize::from(name) + 1)
        })
    }

    /// A node has handed the image to its bootloader, or the file to its application.
    pub fn staged(&mut self, now: Instant, node: usize) {
        self.received.entry(node).or_insert(now);
        match self.object.manifest.kind.is_firmware() {
            true => self.on_trial.insert(node),
            false => self.took_it.insert(node),
        };
    }

    /// A node has registered, and so keeps the image of this version.
    pub fn registered(&mut self, node: usize, version: u32) {
        if self.on_trial.remove(&node) && version == self.object.manifest.version {
            self.took_it.insert(node);
        }
    }

    fn result(&self, node: usize) -> UpdateResult {
        UpdateResult {
            took_it: self.took_it.contains(&node),
            ..self.results.get(&node).cloned().unwrap_or_default()
        }
    }

    pub fn summary(
        &self,
        spreading_factor: u8,
        nodes: &[NodeLog],
        frames: &[Transmission],
    ) -> UpdateSummary {
        let (manifest, since) = (self.object.manifest, |at: Instant| {
            (at - self.at).as_secs_f64()
        });
        let during = self.at..self.finished.unwrap_or(Instant::NEVER);
        let once = dsme_lora::airtime(spreading_factor, MAX_FRAME)
            * Layout::for_len(manifest.len).blocks.into();
        UpdateSummary {
            kind: match manifest.kind.is_firmware() {
                true => "firmware",
                false => "file",
            },
            bytes: manifest.len,
            at_s: seconds(self.at),
            estimated_s: self.estimate.map(|it| it.time.as_secs_f64()),
            received_s: self.received.values().copied().max().map(since),
            finished_s: self.finished.map(since),
            received: self.received.len(),
            succeeded: self.nodes.values().filter(|it| it.is_success()).count(),
            nodes: (self
                .nodes
                .iter()
                .map(|(node, it)| (node.to_string(), it.to_string())))
            .collect(),
            results: (self.results.keys().chain(&self.took_it))
                .map(|&node| (Scenario::node_name(node), self.result(node)))
                .collect(),
            error: self.error.clone(),
            airtime_s: rounded(airtime(&during, nodes, frames).as_secs_f64()),
            once_s: rounded(once.as_secs_f64()),
        }
    }
}

impl RunLog {
    /// Notes the sender's word on a node in an update, and how the node really stands.
    pub fn note_progress(&mut self, update: usize, (index, node): (usize, Label), word: NodeProgress) {
        let (manifest, firmware) = (
            self.updates[update].object.manifest,
            self.nodes[index].firmware,
        );
        let files = (self.updates.iter()).filter(|it| !it.object.manifest.kind.is_firmware());
        let received =
            files.filter_map(|it| Some((*it.received.get(&index)?, it.object.manifest.digest)));
        let had_it = match manifest.kind.is_firmware() {
            true => firmware == Some(manifest.version),
            false => received
                .max()
                .is_some_and(|(_, last)| last == manifest.digest),
        };
        let update = &mut self.updates[update];
        if update.nodes.insert(node, word) != Some(word) {
            let result = UpdateResult {
                word: Some(word.to_string()),
                reported: word.is_known().then(|| word.is_success()),
                firmware,
                had_it,
                took_it: false,
            };
            update.results.insert(index, result);
        }
    }
}

/// Frames are encrypted, so this goes by their headers and errs on the high side. It counts the
/// gateways' broadcasts and announcements, all that a node sends in the CAP while it follows the
/// feed, and the acknowledgements of that.
fn airtime(during: &Range<Instant>, nodes: &[NodeLog], frames: &[Transmission]) -> Duration {
    let (mut sum, mut last_was_ours) = (Duration::ZERO, false);
    let common = frames
        .iter()
        .filter(|it| it.channel.frequency_hz == COMMON_HZ);
    for frame in common.filter(|it| during.contains(&it.start)) {
        let airtime = |len| dsme_lora::airtime(frame.channel.spreading_factor, len);
        let whole = airtime(frame.bytes.len());
        let kind = frame.bytes.first().map(|control| control & 7);
        let is_broadcast = frame.bytes.get(5..7) == Some(&[0xFF; 2]);
        let listening = nodes.get(frame.sender).map(|node| &node.downloading);
        let is_ours =
            listening.is_some_and(|it| it.partition_point(|&at| at <= frame.start) % 2 == 1);
        sum += match (listening, kind) {
            (Some(_), _) if is_ours => whole,
            (None, Some(0)) => whole - airtime(frame.bytes.len().saturating_sub(ANNOUNCEMENT_LEN)),
            (None, Some(1)) if is_broadcast => whole,
            (None, Some(2)) if last_was_ours => whole,
            _ => Duration::ZERO,
        };
        last_was_ours = is_ours;
    }
    sum
}

pub fn command_lines(summary: &Summary) -> Vec<String> {
    let mut outcomes = BTreeMap::<_, usize>::new();
    for command in &summary.commands {
        *outcomes
            .entry(command.outcome.as_deref().unwrap_or("unfinished"))
            .or_default() += 1;
    }
    let delays = summary
        .commands
        .iter()
        .filter_map(|it| Some(it.reached_s? - it.at_s));
    let slowest = delays
        .reduce(f64::max)
        .map(|delay| format!("the slowest reached its node in {}", format_seconds(delay)));
    let fetches = &summary.fetches;
    let fetched = fetches.iter().filter(|it| it.name.is_some()).count();
    let fetches = (!fetches.is_empty())
        .then(|| format!("nodes fetched {fetched} of {} names", fetches.len()));
    let counts = outcomes
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"));
    counts.chain(slowest).chain(fetches).collect()
}

pub fn update_lines(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for it in &summary.updates {
        let within = it.received_s.map(|at| format!(" within {}", format_seconds(at)));
        lines.push(format!(
            "{} of {} bytes reached {} nodes{}, for {:.2} times the airtime of sending it once",
            it.kind,
            it.bytes,
            it.received,
            within.unwrap_or_default(),
            it.airtime_s / it.once_s
        ));
        let mut words = BTreeMap::<_, usize>::new();
        it.nodes
            .values()
            .for_each(|word| *words.entry(word).or_default() += 1);
        lines.extend(words.iter().map(|(word, count)| format!("{count}: {word}")));
        lines.extend(it.error.clone());
    }
    lines
}
