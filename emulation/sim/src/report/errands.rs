//! What became of commands, updates and nodes' own fetches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use control::CommandId;
use control::erasure::Layout;
use dsme_lora::radio::MAX_FRAME;
use icn_dsme::Label;
use lora_icn_client::{CallFailure, NodeProgress, Object, TransferEstimate};
use micros::{Duration, Instant};
use serde::Serialize;

use super::text::format_seconds;
use super::{NodeLog, RunLog, Summary, rounded};
use crate::model::air::Transmission;

use crate::scenario::{CommandSpec, Scenario};

/// The frequency of the common channel, which carries beacons, the CAP and the downlink.
const COMMON_HZ: u32 = 869_525_000;

/// The bytes that the announcement of a multicast session adds to a beacon.
const ANNOUNCEMENT_LEN: usize = 8;

/// Returns a time in seconds since the start of the run.
pub fn seconds(at: Instant) -> f64 {
    (at - Instant::ZERO).as_secs_f64()
}

/// The result of one command to one node. Times are in seconds since the start of the run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommandSummary {
    /// The node's original name.
    pub node: String,
    /// The method that was called, or `"set"`.
    pub method: String,
    /// The command's sequence number.
    pub sequence: u64,
    /// When the operator gave the command.
    pub at_s: f64,
    /// The lifetime that applied at the end, counted from `at_s`.
    pub lifetime_s: f64,
    /// When the node last accepted the command.
    ///
    /// This time and `ran_s` are observed at the node. Commands with the same node, sequence,
    /// method and argument are attempts at one command, and share both.
    pub reached_s: Option<f64>,
    /// Each time that the method ran, or that a gateway accepted the node with the new setting.
    pub ran_s: Vec<f64>,
    /// When the operator learned the outcome.
    pub finished_s: Option<f64>,
    /// The outcome that the operator was told, in one word: "applied", "failed", "refused",
    /// "expired", "withdrawn" or "unknown".
    pub status: Option<&'static str>,
    /// "applied", or else the whole error message.
    pub outcome: Option<String>,
    /// The bytes that an applied command returned, in hexadecimal.
    pub result_hex: Option<String>,
    /// The node's index and the id by which the node recognises the command.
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

    /// Records the outcome that the operator is told.
    pub(crate) fn finish(&mut self, now: Instant, result: Result<Vec<u8>, CallFailure>) {
        let failure = result.as_ref().err();
        self.finished_s = Some(seconds(now));
        self.status = Some(failure.map_or("applied", CallFailure::status));
        self.outcome = Some(failure.map_or("applied".into(), ToString::to_string));
        self.result_hex = result.ok().map(hex::encode);
    }
}

/// The result of a fetch that a command started on a node with the method `fetch`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FetchSummary {
    /// The original name of the node that fetched.
    pub node: String,
    /// When the fetch ended, in seconds since the start of the run.
    pub at_s: f64,
    /// The name of the Data, if any came.
    pub name: Option<String>,
    /// The Data's content in hexadecimal.
    pub content_hex: Option<String>,
    /// Whether the node verified the Data's signature up to the site's key.
    pub verified: Option<bool>,
}

/// The result of sending one firmware image or file to nodes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpdateSummary {
    /// `"firmware"` or `"file"`.
    pub kind: &'static str,
    /// The size of the object.
    pub bytes: u32,
    /// When the update started, in seconds since the start of the run.
    pub at_s: f64,
    /// How long the sender expected the transfer to take.
    pub estimated_s: Option<f64>,
    /// The time from `at_s` until the last node had the object.
    pub received_s: Option<f64>,
    /// The time from `at_s` until the sender finished.
    pub finished_s: Option<f64>,
    /// The number of nodes that the simulator saw receive exactly the object's bytes.
    pub received: usize,
    /// The number of nodes that reported success to the sender.
    pub succeeded: usize,
    /// The sender's last status line for each node, by the name that the sender used.
    pub nodes: BTreeMap<String, String>,
    /// The result for each node that the sender named or that took the object, by its original
    /// name.
    pub results: BTreeMap<String, UpdateResult>,
    /// The error with which the sender ended, if any.
    pub error: Option<String>,
    /// The airtime of the update's frames in both directions. It errs on the high side.
    pub airtime_s: f64,
    /// The airtime of sending each block exactly once.
    pub once_s: f64,
}

/// What the sender of an update reported about a node, next to what the simulator observed.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UpdateResult {
    /// The sender's last status line, or `None` if the sender never named the node.
    pub word: Option<String>,
    /// What that line claims: true for success and false for failure. It is `None` if the result is
    /// unknown or the update had not ended for this node.
    pub reported: Option<bool>,
    /// The firmware version that the node ran when the line was given.
    pub firmware: Option<u32>,
    /// Whether, when the line was given, the node ran the image's version or its last file was this
    /// file.
    pub had_it: bool,
    /// Whether, at any time in the run, this update gave the file to the node's application or the
    /// node registered with this update's image.
    pub took_it: bool,
}

/// The log of one update: what its sender reported, and what happened on the nodes.
pub struct UpdateLog {
    at: Instant,
    object: Object,
    pub estimate: Option<TransferEstimate>,
    /// The sender's last report on each node, by the name that the sender used.
    nodes: BTreeMap<Label, NodeProgress>,
    /// The results by node index, with `took_it` not yet filled in.
    results: BTreeMap<usize, UpdateResult>,
    /// When each node first had the whole object.
    received: BTreeMap<usize, Instant>,
    /// The nodes that have handed the image to their bootloader and have not registered since.
    on_trial: BTreeSet<usize>,
    /// The nodes that have kept the image, or whose application got the file.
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

    /// Returns whether `bytes` are this update's image, or its file without the name at the end.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        let rest = self.object.bytes.strip_prefix(bytes);
        rest.is_some_and(|rest| {
            (rest.last()).is_none_or(|&name| rest.len() == usize::from(name) + 1)
        })
    }

    /// Notes that a node has handed the image to its bootloader, or the file to its application.
    pub fn staged(&mut self, now: Instant, node: usize) {
        self.received.entry(node).or_insert(now);
        match self.object.manifest.kind.is_firmware() {
            true => self.on_trial.insert(node),
            false => self.took_it.insert(node),
        };
    }

    /// Notes that a node has registered, which confirms the firmware `version` that it runs.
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

    /// Returns the update's figures. `frames` are all frames of the run.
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
    /// Logs the sender's report on a node in an update, together with the node's true state at that
    /// moment.
    pub fn note_progress(
        &mut self,
        update: usize,
        (index, node): (usize, Label),
        word: NodeProgress,
    ) {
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

/// Estimates the airtime of an update that ran `during` this period.
///
/// Frames are encrypted, so the estimate goes by their headers and errs on the high side. It counts
/// the gateways' broadcasts and announcements, everything that a node sends in the CAP while it is
/// in a multicast session, and the acknowledgements of those frames.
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
        let within = it
            .received_s
            .map(|at| format!(" within {}", format_seconds(at)));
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
