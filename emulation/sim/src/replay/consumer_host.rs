//! Runs the simulator's consumer, sink and request schedule on a real link.

use std::collections::VecDeque;
use std::sync::Arc;

use micros::{Duration, Instant};

use super::discovery::{BOARD_TIMEOUT, NodeDiscovery};
use super::observations::{HostObservations, Sender};
use crate::model::wire::WireConfig;
use crate::network::{Hosts, PacketCounter, Requests, sink_prefix};
use crate::run_log::RunLog;
use crate::scenario::{NodeMode, Scenario, format_duration};

/// A real board has not answered in time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{prefix} gave no reading in {}; see that the gateway lists the node under `nodes`, and that \
     both have the experiment's settings",
    format_duration(BOARD_TIMEOUT)
)]
pub struct NodeTimeout {
    prefix: String,
}

/// The host that requests and receives a scenario's readings.
///
/// Call [`Self::poll`] at the time that it returns and after each [`Self::receive`], and then send
/// the packets from [`Self::pop_packet`].
pub struct ConsumerHost {
    scenario: Arc<Scenario>,
    has_real_boards: bool,
    discovery: NodeDiscovery,
    /// The nodes that have answered a probe and get no requests yet, each with the first number to
    /// request. With real boards, requests begin only when the last board has answered.
    answered: Vec<(usize, u32)>,
    hosts: Hosts,
    requests: Requests,
    log: RunLog,
    packets: VecDeque<Vec<u8>>,
}

impl ConsumerHost {
    /// Creates the host. `has_real_boards` is false if the site is simulated. `seed` makes the
    /// probes differ from those of an earlier run, which a board may remember.
    pub fn new(scenario: &Scenario, has_real_boards: bool, seed: u64) -> Self {
        let mut scenario = scenario.clone();
        scenario.wire = WireConfig {
            delay: Duration::ZERO,
            loss: 0.0,
        };
        let scenario = Arc::new(scenario);
        let mut log = RunLog::new(&scenario);
        Self {
            discovery: NodeDiscovery::new(&scenario, has_real_boards, seed),
            answered: Vec::new(),
            hosts: Hosts::without_forwarder(scenario.clone(), &mut log),
            requests: Requests::new(scenario.clone()),
            packets: VecDeque::new(),
            log,
            has_real_boards,
            scenario,
        }
    }

    /// Handles a packet from the forwarder.
    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        match self.discovery.is_probe(packet) {
            true => self.discovery.handle_packet(now, packet),
            false => self.hosts.receive_from_forwarder(now, packet),
        }
    }

    /// Does the work that is due, and returns when to be called again, or `Instant::NEVER` once the
    /// run is over.
    pub fn poll(&mut self, now: Instant) -> Result<Instant, NodeTimeout> {
        let (probe_at, answered) = self.discovery.poll(now, &self.scenario, &mut self.packets);
        if !answered.is_empty() {
            self.answered.extend(answered);
            self.start_requests(now);
        }
        if let Some(node) = self
            .discovery
            .awaited_node()
            .filter(|_| self.has_real_boards)
        {
            let timeout_at = Instant::ZERO + BOARD_TIMEOUT;
            if now >= timeout_at {
                let prefix = self.scenario.series_prefix(node);
                return Err(NodeTimeout { prefix });
            }
            return Ok(self.run_hosts(now).min(probe_at).min(timeout_at));
        }
        let next_at = self.run_hosts(now).min(probe_at);
        let [stop, end] = [self.scenario.duration, self.scenario.end()].map(|t| Instant::ZERO + t);
        Ok(match now < stop {
            true => next_at.min(stop),
            false if now >= end || self.may_end_early() => Instant::NEVER,
            false => next_at.min(end),
        })
    }

    /// Takes a packet for the forwarder.
    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    /// Returns the number of distinct readings that have arrived.
    pub fn delivered(&self) -> usize {
        let readings = &self.log.readings;
        readings.delivered + readings.unexpected.len()
    }

    /// Ends the run. `sent` lists every packet that was put on a link, in order, whether or not it
    /// was then lost. `is_complete` is false if the run was stopped before its end.
    pub fn finish<'a>(
        mut self,
        sent: impl IntoIterator<Item = (Sender, &'a [u8])>,
        is_complete: bool,
    ) -> HostObservations {
        self.hosts.finish(&mut self.log);
        self.log.transmissions = Default::default();
        let mut counter = PacketCounter::new(sink_prefix(&self.scenario));
        for (sender, packet) in sent {
            if !self.discovery.is_probe(packet) {
                counter.count(sender.counts_in(&mut self.log.transmissions), packet);
            }
        }
        HostObservations::new(self.log, &self.requests.wait_promises, is_complete)
    }

    /// Returns whether all nodes are real pull nodes and have answered every request, so that the
    /// rest of the drain time can be skipped. A simulated site must run to the end to complete its
    /// report.
    fn may_end_early(&self) -> bool {
        self.has_real_boards
            && (self.scenario.nodes.iter()).all(|node| node.mode == NodeMode::Pull)
            && self.delivered() == self.log.readings.rows.len()
    }

    /// Runs the hosts and the request schedule, and returns their next deadline.
    fn run_hosts(&mut self, now: Instant) -> Instant {
        loop {
            if self.hosts.next_at() <= now {
                self.hosts.step(now, &mut self.log);
                self.requests
                    .handle_consumer_events(now, &mut self.hosts, &mut self.log);
                self.packets.extend(self.hosts.take_for_forwarder(now));
            } else if self.requests.next_at() <= now {
                self.requests.step(now, &mut self.hosts, &mut self.log);
            } else {
                return self.hosts.next_at().min(self.requests.next_at());
            }
        }
    }

    /// Starts the requests to the nodes that have answered. With real boards, the scenario's
    /// `duration` counts from the last answer.
    fn start_requests(&mut self, now: Instant) {
        if self.has_real_boards {
            if self.discovery.awaited_node().is_some() {
                return;
            }
            Arc::make_mut(&mut self.scenario).duration += now - Instant::ZERO;
            self.requests = Requests::new(self.scenario.clone());
        }
        for (node, first) in self.answered.drain(..) {
            self.requests.handle_registration(now, node, Some(first));
        }
    }
}
