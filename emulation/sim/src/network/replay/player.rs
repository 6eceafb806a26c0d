//! Runs the simulator's consumer, sink and request schedule on a real link.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use icn_dsme::{Reading, Refusal};
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions, FetchFailure, RequestId};
use micros::{Duration, Instant};
use ndn::{Data, Frame, NameBuf};

use super::observed::{HostObservations, Sender};
use crate::model::wire::WireConfig;
use crate::network::hosts::{Hosts, sink_prefix};
use crate::network::packet_counter::PacketCounter;
use crate::network::requests::Requests;
use crate::report::RunLog;
use crate::scenario::{NodeMode, Scenario, format_duration};

/// The time between two probes of a node that has not registered yet.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// How long the run waits for real boards to answer.
const BOARD_TIMEOUT: Duration = Duration::from_secs(900);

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

/// Probes each pull node to find out when it can be asked for readings, and from which number on. A
/// simulation observes both directly. The probes are not counted in the report.
struct NodeDiscovery {
    consumer: Consumer,
    /// The probes to send: when, and to which node.
    due: VecDeque<(Instant, usize)>,
    /// The node of each probe that has not ended.
    open: BTreeMap<RequestId, usize>,
    /// The names of all probes so far.
    names: HashSet<Vec<u8>>,
}

impl NodeDiscovery {
    /// Returns a node that has not answered yet.
    fn awaited(&self) -> Option<usize> {
        let due = self.due.iter().map(|(_, node)| node);
        self.open.values().chain(due).next().copied()
    }

    /// Returns whether a packet is a probe or the answer to one.
    fn has_sent(&self, packet: &[u8]) -> bool {
        Frame::parse(packet).is_ok_and(|frame| self.names.contains(frame.packet.name().as_bytes()))
    }
}

/// The host that requests and receives a scenario's readings.
///
/// Call [`Self::poll`] at the time that it returns and after each [`Self::receive`], and then send
/// the packets from [`Self::pop_packet`].
pub struct ConsumerHost {
    scenario: Arc<Scenario>,
    has_boards: bool,
    discovery: NodeDiscovery,
    /// The nodes that have answered a probe and are not started yet, with their first numbers. Real
    /// boards all start when the last has answered.
    answered: Vec<(usize, u32)>,
    hosts: Hosts,
    requests: Requests,
    record: RunLog,
    packets: VecDeque<Vec<u8>>,
}

impl ConsumerHost {
    /// Creates the host. `has_boards` is whether the site consists of real boards. `seed` makes the
    /// probes differ from those of an earlier run, which a board may remember.
    pub fn new(scenario: &Scenario, has_boards: bool, seed: u64) -> Self {
        let mut scenario = scenario.clone();
        scenario.wire = WireConfig {
            delay: Duration::ZERO,
            loss: 0.0,
        };
        let scenario = Arc::new(scenario);
        let mut record = RunLog::new(&scenario);
        let mut options = ConsumerOptions::default();
        options.patience = match has_boards {
            true => BOARD_TIMEOUT,
            false => Duration::ZERO,
        };
        let pulled =
            (0..scenario.nodes.len()).filter(|&n| scenario.nodes[n].mode == NodeMode::Pull);
        Self {
            discovery: NodeDiscovery {
                consumer: Consumer::new(options, scenario.trust(), seed),
                due: pulled.map(|node| (Instant::ZERO, node)).collect(),
                open: BTreeMap::new(),
                names: HashSet::new(),
            },
            answered: Vec::new(),
            hosts: Hosts::without_forwarder(scenario.clone(), &mut record),
            requests: Requests::new(scenario.clone()),
            packets: VecDeque::new(),
            record,
            has_boards,
            scenario,
        }
    }

    /// Takes a packet from the forwarder.
    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        match self.discovery.has_sent(packet) {
            true => self.discovery.consumer.handle_packet(now, packet),
            false => self.hosts.receive_from_forwarder(now, packet),
        }
    }

    /// Does the work that is due, and returns when to be called again, or `Instant::NEVER` once the
    /// run is over.
    pub fn poll(&mut self, now: Instant) -> Result<Instant, NodeTimeout> {
        let call_at = self.poll_discovery(now);
        if let Some(node) = self.discovery.awaited().filter(|_| self.has_boards) {
            let gives_up = Instant::ZERO + BOARD_TIMEOUT;
            if now >= gives_up {
                let prefix = self.scenario.series_prefix(node);
                return Err(NodeTimeout { prefix });
            }
            return Ok(self.run_hosts(now).min(call_at).min(gives_up));
        }
        let next_at = self.run_hosts(now).min(call_at);
        let [stop, end] = [self.scenario.duration, self.scenario.end()].map(|t| Instant::ZERO + t);
        Ok(match now < stop {
            true => next_at.min(stop),
            false if now >= end || self.is_drained() => Instant::NEVER,
            false => next_at.min(end),
        })
    }

    /// Takes a packet for the forwarder.
    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    /// Returns the number of distinct readings that have arrived.
    pub fn delivered(&self) -> usize {
        let readings = &self.record.readings;
        readings.delivered + readings.unexpected.len()
    }

    /// Ends the run. `sent` lists every packet that was put on a link, in order, whether or not it
    /// was then lost.
    pub fn finish<'a>(
        mut self,
        sent: impl IntoIterator<Item = (Sender, &'a [u8])>,
        is_complete: bool,
    ) -> HostObservations {
        self.hosts.finish(&mut self.record);
        self.record.transmissions = Default::default();
        let mut tally = PacketCounter::new(sink_prefix(&self.scenario));
        for (sender, packet) in sent {
            if !self.discovery.has_sent(packet) {
                tally.count(sender.counts_in(&mut self.record.transmissions), packet);
            }
        }
        HostObservations::new(self.record, &self.requests.wait_promises, is_complete)
    }

    /// Returns whether the run may end early, which it may once real pull nodes have answered every
    /// request. A simulated site must run to the end to complete its report.
    fn is_drained(&self) -> bool {
        self.has_boards
            && (self.scenario.nodes.iter()).all(|node| node.mode == NodeMode::Pull)
            && self.delivered() == self.record.readings.rows.len()
    }

    /// Runs the hosts and the request schedule, and returns their next deadline.
    fn run_hosts(&mut self, now: Instant) -> Instant {
        loop {
            if self.hosts.next_at() <= now {
                self.hosts.step(now, &mut self.record);
                self.requests
                    .handle_consumer_events(now, &mut self.hosts, &mut self.record);
                self.packets.extend(self.hosts.take_for_forwarder(now));
            } else if self.requests.next_at() <= now {
                self.requests.step(now, &mut self.hosts, &mut self.record);
            } else {
                return self.hosts.next_at().min(self.requests.next_at());
            }
        }
    }

    /// Sends the probes that are due, handles their results, and returns the next deadline.
    ///
    /// A real board is asked for its next reading. A simulated node always starts at number 0, so
    /// it is asked for a number that is far too high: the gateway answers `TooFarAhead` only for a
    /// registered node, and does so without using the radio.
    fn poll_discovery(&mut self, now: Instant) -> Instant {
        let which = match self.has_boards {
            true => "next".into(),
            false => u32::MAX.to_string(),
        };
        while let Some((_, node)) = self.discovery.due.pop_front_if(|(at, _)| *at <= now) {
            let name = format!("{}/{which}", self.scenario.series_prefix(node));
            let name: NameBuf = name.parse().expect("four labels fit a name");
            let id = self.discovery.consumer.request(now, name.as_name());
            self.discovery.open.insert(id, node);
        }
        let deadline = self.discovery.consumer.poll(now);
        while let Some(packet) = self.discovery.consumer.poll_transmit() {
            let name = Frame::parse(&packet).map(|frame| frame.packet.name().as_bytes().to_vec());
            self.discovery.names.extend(name);
            self.packets.push_back(packet);
        }
        while let Some(event) = self.discovery.consumer.poll_event() {
            let (id, first) = match event {
                ConsumerEvent::Done { id, data } => (id, number_after(&data)),
                ConsumerEvent::Failed { id, reason } => {
                    let is_there = reason == FetchFailure::Refused(Refusal::TooFarAhead);
                    (id, is_there.then_some(0))
                }
                _ => continue,
            };
            match (self.discovery.open.remove(&id), first) {
                (Some(node), Some(first)) => self.start(now, node, first),
                (Some(node), None) => self.discovery.due.push_back((now + PROBE_INTERVAL, node)),
                (None, _) => {}
            }
        }
        let next_call = self.discovery.due.front();
        deadline.min(next_call.map_or(Instant::NEVER, |(at, _)| *at))
    }

    /// Starts the requests to a node that has answered. With real boards, the scenario's `duration`
    /// counts from the last answer.
    fn start(&mut self, now: Instant, node: usize, first: u32) {
        self.answered.push((node, first));
        if self.has_boards {
            if self.discovery.awaited().is_some() {
                return;
            }
            Arc::make_mut(&mut self.scenario).duration += now - Instant::ZERO;
            self.requests = Requests::new(self.scenario.clone());
        }
        for (node, first) in self.answered.drain(..) {
            self.requests.registered(now, node, Some(first));
        }
    }
}

/// Returns the number that follows that of the reading in a Data packet.
fn number_after(data: &[u8]) -> Option<u32> {
    let data = Data::parse(data).ok()?;
    Reading::from_data(&data)?.number.checked_add(1)
}
