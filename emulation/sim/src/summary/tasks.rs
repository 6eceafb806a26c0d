//! The results of commands, of updates, and of the fetches that commands start.

use std::collections::BTreeMap;

use control::CommandId;
use lora_icn_client::CallFailure;
use micros::Instant;
use serde::Serialize;

use super::time::seconds;
use crate::scenario::{CommandSpec, Scenario};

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
    /// The command's lifetime, counted from `at_s`. If it changed while the command was pending,
    /// this is its last value.
    pub lifetime_s: f64,
    /// When the node last accepted the command.
    ///
    /// This time and `ran_s` are observed at the node. Commands with the same node, sequence,
    /// method and argument are attempts at one command, so they have the same `reached_s` and
    /// `ran_s`.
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
            method: spec.command.method().into(),
            sequence,
            at_s: seconds(spec.at),
            lifetime_s: spec.lifetime.unwrap_or_default().as_secs_f64(),
            reached_s: None,
            ran_s: Vec::new(),
            finished_s: None,
            status: None,
            outcome: None,
            result_hex: None,
            id: (spec.node, spec.command.id(sequence)),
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
    /// Whether the node verified the chain of signatures from the Data to the site's key.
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
    /// The result for each node that the sender reported on or that installed the object, by the
    /// node's original name.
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
    /// The sender's last status line for the node, or `None` if the sender never reported on it.
    pub word: Option<String>,
    /// What that line claims: true for success and false for failure. It is `None` if the result is
    /// unknown or the update had not ended for this node.
    pub reported: Option<bool>,
    /// The firmware version that the node ran when the sender gave that line.
    pub firmware: Option<u32>,
    /// Whether the node really had the object when the sender gave that line: it ran the image's
    /// version, or the last file that it had received was this file.
    pub had_it: bool,
    /// Whether the node installed the object through this update, at any time in the run: its
    /// application got the file, or it registered while running the image.
    pub took_it: bool,
}
