//! What became of commands, updates and nodes' own fetches.

use std::collections::BTreeMap;
use std::ops::Range;

use control::Kind;
use control::erasure::Layout;
use dsme_lora::radio::MAX_FRAME;
use icn_dsme::Label;
use lora_icn_apps::{Estimate, Object, Progress};
use micros::{Duration, Instant};
use serde::Serialize;

use super::text::time;
use super::{NodeRecord, Summary, rounded};
use crate::model::air::Transmission;

/// The channel of beacons, CAP and downlink.
const COMMON_HZ: u32 = 869_525_000;

/// What an announcement adds to a beacon.
const ANNOUNCEMENT: usize = 8;

pub fn seconds(at: Instant) -> f64 {
    (at - Instant::ZERO).as_secs_f64()
}

/// Times count from the start of the run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommandSummary {
    pub node: String,
    pub method: String,
    pub at_s: f64,
    /// When the node took it up.
    pub reached_s: Option<f64>,
    pub finished_s: Option<f64>,
    /// "applied", or why not.
    pub outcome: Option<String>,
    pub result_hex: Option<String>,
}

impl CommandSummary {
    pub(crate) fn new(node: String, method: &str, at: Instant) -> Self {
        Self {
            node,
            method: method.into(),
            at_s: seconds(at),
            reached_s: None,
            finished_s: None,
            outcome: None,
            result_hex: None,
        }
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
    pub error: Option<String>,
    /// Of all its frames in both directions, and of each block once.
    pub airtime_s: f64,
    pub once_s: f64,
}

pub struct UpdateRecord {
    at: Instant,
    object: Object,
    pub estimate: Option<Estimate>,
    pub nodes: BTreeMap<Label, Progress>,
    received: BTreeMap<usize, Instant>,
    pub finished: Option<Instant>,
    pub error: Option<String>,
}

impl UpdateRecord {
    pub fn new(at: Instant, object: &Object) -> Self {
        Self {
            at,
            object: object.clone(),
            estimate: None,
            nodes: BTreeMap::new(),
            received: BTreeMap::new(),
            finished: None,
            error: None,
        }
    }

    /// A node has handed an image to its bootloader, or a file to its application.
    pub fn staged(&mut self, now: Instant, node: usize, bytes: &[u8]) {
        let rest = self.object.bytes.strip_prefix(bytes);
        if rest.is_some_and(|rest| {
            rest.last()
                .is_none_or(|&name| rest.len() == usize::from(name) + 1)
        }) {
            self.received.entry(node).or_insert(now);
        }
    }

    pub fn summary(
        &self,
        spreading_factor: u8,
        nodes: &[NodeRecord],
        frames: &[Transmission],
    ) -> UpdateSummary {
        let (manifest, since) = (self.object.manifest, |at: Instant| {
            (at - self.at).as_secs_f64()
        });
        let during = self.at..self.finished.unwrap_or(Instant::NEVER);
        let once = dsme_lora::airtime(spreading_factor, MAX_FRAME)
            * Layout::of(manifest.len).blocks.into();
        UpdateSummary {
            kind: if manifest.kind == Kind::File {
                "file"
            } else {
                "firmware"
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
            error: self.error.clone(),
            airtime_s: rounded(airtime(&during, nodes, frames).as_secs_f64()),
            once_s: rounded(once.as_secs_f64()),
        }
    }
}

/// Frames are encrypted, so this goes by their headers and errs on the high side. It counts the
/// gateways' broadcasts and announcements, all that a node sends in the CAP while it follows the
/// feed, and the acknowledgements of that.
fn airtime(during: &Range<Instant>, nodes: &[NodeRecord], frames: &[Transmission]) -> Duration {
    let (mut sum, mut last_was_ours) = (Duration::ZERO, false);
    let common = frames
        .iter()
        .filter(|it| it.tuning.frequency_hz == COMMON_HZ);
    for frame in common.filter(|it| during.contains(&it.start)) {
        let airtime = |len| dsme_lora::airtime(frame.tuning.spreading_factor, len);
        let whole = airtime(frame.bytes.len());
        let kind = frame.bytes.first().map(|control| control & 7);
        let is_broadcast = frame.bytes.get(5..7) == Some(&[0xFF; 2]);
        let listening = nodes.get(frame.sender).map(|node| &node.downloading);
        let is_ours =
            listening.is_some_and(|it| it.partition_point(|&at| at <= frame.start) % 2 == 1);
        sum += match (listening, kind) {
            (Some(_), _) if is_ours => whole,
            (None, Some(0)) => whole - airtime(frame.bytes.len().saturating_sub(ANNOUNCEMENT)),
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
        .map(|delay| format!("the slowest reached its node in {}", time(delay)));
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
        let within = it.received_s.map(|at| format!(" within {}", time(at)));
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
