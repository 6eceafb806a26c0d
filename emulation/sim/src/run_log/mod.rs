//! Collects what the simulator observes during a run.
//!
//! The parts of a network write to the log, and `report` turns it into figures at the end. The log
//! is kept outside the protocol stack, so that the figures do not rely on what the stack reports
//! about itself.

mod readings;
mod session_keys;
mod updates;

use std::collections::BTreeMap;

use control::CommandId;
use icn_dsme::{Label, Refusal};
use lora_icn_client::{NodeProgress, TimeEstimate};
use micros::Instant;

pub(crate) use self::readings::{ReadingId, Readings, Sample};
pub use self::session_keys::SessionKeys;
pub(crate) use self::updates::UpdateLog;
use crate::model::energy::Usage;
use crate::scenario::Scenario;
use crate::summary::{CommandSummary, Counts, FetchSummary, FlashWear, Transmissions};

/// The sample time that the collector has assigned to a reading.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AssignedTime {
    /// The node knew UTC. The value is in microseconds since 1970.
    Exact(u64),
    /// The collector has estimated the time, with bounds.
    Estimated(TimeEstimate),
}

/// The log of one node.
#[derive(Clone, Default)]
pub(crate) struct NodeLog {
    /// When the node first registered, and the time that it had spent in each state by then.
    pub joined: Option<(Instant, Usage)>,
    /// The node's last refusal, unless it has registered since.
    pub refusal: Option<Refusal>,
    /// The time that the node spent in each state up to the scenario's `duration`.
    pub usage: Usage,
    pub wear: FlashWear,
    /// The times at which the node joined and left multicast sessions, alternately.
    pub download_toggles: Vec<Instant>,
    /// The firmware version that the node last ran.
    pub firmware: Option<u32>,
    /// The number of calls of the application's methods.
    pub methods_run: u64,
    /// The number of requests to the node that were skipped.
    pub skipped: u64,
    /// The index of the gateway at which the node last registered.
    pub gateway: Option<usize>,
}

/// Everything that the simulator has observed in a run, except for the frames, which the channel
/// logs.
#[derive(Default)]
pub(crate) struct RunLog {
    pub readings: Readings,
    pub nodes: Vec<NodeLog>,
    /// The keys that nodes have held, in order of time.
    pub session_keys: Vec<SessionKeys>,
    /// The wear of each gateway's flash, by the gateway's index.
    pub gateway_wear: BTreeMap<usize, FlashWear>,
    pub commands: Vec<CommandSummary>,
    pub fetches: Vec<FetchSummary>,
    pub updates: Vec<UpdateLog>,
    pub transmissions: Transmissions,
    /// For each WAIT, the time at which it told the consumer to ask again, minus the time at which
    /// the reading reached the gateway.
    pub wait_errors_s: Vec<f64>,
    /// The sample times that the collector has assigned to delivered readings.
    pub sample_times: Vec<(ReadingId, AssignedTime)>,
    /// The counters of each part of the network.
    pub counters: BTreeMap<&'static str, Counts>,
}

impl RunLog {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            nodes: vec![NodeLog::default(); scenario.nodes.len()],
            ..Self::default()
        }
    }

    /// Counts one skipped request to a node if `is_skipped`. Otherwise it only makes the counter
    /// appear in the summary, with zero.
    pub(crate) fn count_skipped_request(&mut self, node: usize, is_skipped: bool) {
        self.nodes[node].skipped += u64::from(is_skipped);
        self.count("consumer", [("requests_skipped", is_skipped)]);
    }

    /// Adds each named count to the counters of `part`.
    pub(crate) fn count<N: Into<u64>>(
        &mut self,
        part: &'static str,
        named: impl IntoIterator<Item = (&'static str, N)>,
    ) {
        let counts = self.counters.entry(part).or_default();
        for (name, count) in named {
            *counts.entry(name.into()).or_default() += count.into();
        }
    }

    /// Returns every attempt that the operator has made at one command to a node.
    pub(crate) fn command_attempts(
        &mut self,
        node: usize,
        id: CommandId,
    ) -> impl Iterator<Item = &mut CommandSummary> {
        (self.commands.iter_mut()).filter(move |it| it.id == (node, id))
    }

    /// Logs what the sender of an update reports about a node, together with the node's true state
    /// at that moment. The node is given by its index and by the name that the sender uses.
    pub(crate) fn note_progress(
        &mut self,
        update: usize,
        node: (usize, Label),
        progress: NodeProgress,
    ) {
        let firmware = self.nodes[node.0].firmware;
        let manifest = self.updates[update].object.manifest;
        let had_it = match manifest.kind.is_firmware() {
            true => firmware == Some(manifest.version),
            false => {
                let files =
                    (self.updates.iter()).filter(|it| !it.object.manifest.kind.is_firmware());
                let received = files
                    .filter_map(|it| Some((*it.received.get(&node.0)?, it.object.manifest.digest)));
                received
                    .max()
                    .is_some_and(|(_, last)| last == manifest.digest)
            }
        };
        self.updates[update].note_progress(node, progress, firmware, had_it);
    }
}
