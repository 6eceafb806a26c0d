//! Logs the progress of firmware images and files that are sent to nodes.

use std::collections::{BTreeMap, BTreeSet};

use icn_dsme::Label;
use lora_icn_client::{NodeProgress, Object, TransferEstimate};
use micros::Instant;

use crate::summary::UpdateResult;

/// The log of one update: what its sender reported, and what happened on the nodes.
pub(crate) struct UpdateLog {
    pub at: Instant,
    pub object: Object,
    pub estimate: Option<TransferEstimate>,
    /// The sender's last report on each node, by the name that the sender used.
    pub nodes: BTreeMap<Label, NodeProgress>,
    /// The results by node index. [`Self::results`] fills in their `took_it` from `installed`.
    results: BTreeMap<usize, UpdateResult>,
    /// When each node first had the whole object.
    pub received: BTreeMap<usize, Instant>,
    /// The nodes that have handed the image to their bootloader and have not registered since.
    on_trial: BTreeSet<usize>,
    /// The nodes that have registered with the image, or whose application got the file.
    installed: BTreeSet<usize>,
    pub finished: Option<Instant>,
    pub error: Option<String>,
}

impl UpdateLog {
    pub(crate) fn new(at: Instant, object: &Object) -> Self {
        Self {
            at,
            object: object.clone(),
            estimate: None,
            nodes: BTreeMap::new(),
            results: BTreeMap::new(),
            received: BTreeMap::new(),
            on_trial: BTreeSet::new(),
            installed: BTreeSet::new(),
            finished: None,
            error: None,
        }
    }

    /// Returns whether `bytes` are what a node gets from this update: the whole image, or the
    /// file's content. A file's object ends with the file's name and one byte for the name's
    /// length.
    pub(crate) fn matches(&self, bytes: &[u8]) -> bool {
        let rest = self.object.bytes.strip_prefix(bytes);
        rest.is_some_and(|rest| {
            (rest.last()).is_none_or(|&name| rest.len() == usize::from(name) + 1)
        })
    }

    /// Notes that a node has handed the image to its bootloader, or the file to its application.
    pub(crate) fn note_received(&mut self, now: Instant, node: usize) {
        self.received.entry(node).or_insert(now);
        match self.object.manifest.kind.is_firmware() {
            true => self.on_trial.insert(node),
            false => self.installed.insert(node),
        };
    }

    /// Notes that a node has registered, which confirms the firmware `version` that it runs.
    pub(crate) fn note_registration(&mut self, node: usize, version: u32) {
        if self.on_trial.remove(&node) && version == self.object.manifest.version {
            self.installed.insert(node);
        }
    }

    /// Logs the sender's report on a node if it has changed, with the node's true state.
    pub(super) fn note_progress(
        &mut self,
        (index, name): (usize, Label),
        progress: NodeProgress,
        firmware: Option<u32>,
        had_it: bool,
    ) {
        if self.nodes.insert(name, progress) != Some(progress) {
            let result = UpdateResult {
                word: Some(progress.to_string()),
                reported: progress.is_outcome_known().then(|| progress.is_success()),
                firmware,
                had_it,
                took_it: false,
            };
            self.results.insert(index, result);
        }
    }

    /// Returns, by node index, the result of each node that the sender has reported on or that has
    /// installed the object.
    pub(crate) fn results(&self) -> BTreeMap<usize, UpdateResult> {
        let mut results = self.results.clone();
        for &node in &self.installed {
            results.entry(node).or_default().took_it = true;
        }
        results
    }
}
