//! Probes each pull node to find out when it can be asked for readings, and from which number on.
//!
//! A simulation observes both directly, but a host on a real link cannot. A real board is asked for
//! its next reading. A simulated node always starts at number 0, so it is asked for a number that
//! is far too high: the gateway answers `TooFarAhead` only for a registered node, and does so
//! without using the radio.

use std::collections::{BTreeMap, HashSet, VecDeque};

use icn_dsme::{Reading, Refusal};
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions, FetchFailure, RequestId};
use micros::{Duration, Instant};
use ndn::{Data, Frame, NameBuf};

use crate::scenario::{NodeMode, Scenario};

/// The time between two probes of a node that has not registered yet.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// How long the run waits for real boards to answer.
pub(super) const BOARD_TIMEOUT: Duration = Duration::from_secs(900);

/// Sends the probes, which are ordinary requests, and handles their answers. These packets are not
/// counted in the run's report.
pub(super) struct NodeDiscovery {
    consumer: Consumer,
    /// The last component of a probe's name.
    suffix: String,
    /// The probes to send: when, and to which node.
    due: VecDeque<(Instant, usize)>,
    /// The node of each probe that has not ended.
    open: BTreeMap<RequestId, usize>,
    /// The names of all probes so far.
    names: HashSet<Vec<u8>>,
}

impl NodeDiscovery {
    /// Schedules a probe of every pull node. `has_real_boards` is false if the nodes are simulated.
    pub(super) fn new(scenario: &Scenario, has_real_boards: bool, seed: u64) -> Self {
        let (patience, suffix) = match has_real_boards {
            true => (BOARD_TIMEOUT, "next".into()),
            false => (Duration::ZERO, u32::MAX.to_string()),
        };
        let mut options = ConsumerOptions::default();
        options.patience = patience;
        let pulled =
            (0..scenario.nodes.len()).filter(|&n| scenario.nodes[n].mode == NodeMode::Pull);
        Self {
            consumer: Consumer::new(options, scenario.trust(), seed),
            suffix,
            due: pulled.map(|node| (Instant::ZERO, node)).collect(),
            open: BTreeMap::new(),
            names: HashSet::new(),
        }
    }

    /// Returns a node that has not answered yet.
    pub(super) fn awaited_node(&self) -> Option<usize> {
        let due = self.due.iter().map(|(_, node)| node);
        self.open.values().chain(due).next().copied()
    }

    /// Returns whether a packet is a probe or the answer to one.
    pub(super) fn is_probe(&self, packet: &[u8]) -> bool {
        Frame::parse(packet).is_ok_and(|frame| self.names.contains(frame.packet.name().as_bytes()))
    }

    /// Handles the answer to a probe.
    pub(super) fn handle_packet(&mut self, now: Instant, packet: &[u8]) {
        self.consumer.handle_packet(now, packet);
    }

    /// Adds the probes that are due to `packets`. Returns when to be called again, and the nodes
    /// that have just answered, each with its first number.
    pub(super) fn poll(
        &mut self,
        now: Instant,
        scenario: &Scenario,
        packets: &mut VecDeque<Vec<u8>>,
    ) -> (Instant, Vec<(usize, u32)>) {
        let mut answered = Vec::new();
        while let Some((_, node)) = self.due.pop_front_if(|(at, _)| *at <= now) {
            let name = format!("{}/{}", scenario.series_prefix(node), self.suffix);
            let name: NameBuf = name.parse().expect("four labels fit a name");
            let id = self.consumer.request(now, name.as_name());
            self.open.insert(id, node);
        }
        let deadline = self.consumer.poll(now);
        while let Some(packet) = self.consumer.poll_transmit() {
            let name = Frame::parse(&packet).map(|frame| frame.packet.name().as_bytes().to_vec());
            self.names.extend(name);
            packets.push_back(packet);
        }
        while let Some(event) = self.consumer.poll_event() {
            let (id, first) = match event {
                ConsumerEvent::Done { id, data } => (id, number_after(&data)),
                ConsumerEvent::Failed { id, reason } => {
                    let is_registered = reason == FetchFailure::Refused(Refusal::TooFarAhead);
                    (id, is_registered.then_some(0))
                }
                _ => continue,
            };
            match (self.open.remove(&id), first) {
                (Some(node), Some(first)) => answered.push((node, first)),
                (Some(node), None) => self.due.push_back((now + PROBE_INTERVAL, node)),
                (None, _) => {}
            }
        }
        let next_probe = self.due.front().map_or(Instant::NEVER, |(at, _)| *at);
        (deadline.min(next_probe), answered)
    }
}

/// Returns the number that follows that of the reading in a Data packet.
fn number_after(data: &[u8]) -> Option<u32> {
    let data = Data::parse(data).ok()?;
    Reading::from_data(&data)?.number.checked_add(1)
}
