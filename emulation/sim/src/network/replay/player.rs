//! The consumer's host on a real link: the simulator's own requests, consumer and sink.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use icn_dsme::{Reading, Refusal};
use lora_icn_client::{Consumer, ConsumerEvent, ConsumerOptions, FetchFailure, RequestId};
use micros::{Duration, Instant};
use ndn::{Data, Frame, NameBuf};

use super::observed::{HostObservations, Sender};
use crate::model::wire::WireConfig;
use crate::network::hosts::{Hosts, sink_prefix};
use crate::network::requests::Requests;
use crate::network::packet_counter::PacketCounter;
use crate::report::RunLog;
use crate::scenario::{NodeMode, Scenario, format_duration};

/// Between two calls to a node that has not registered.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// How long the run waits for boards to answer.
const BOARD_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{prefix} gave no reading in {}; see that the gateway lists the node under `nodes`, and that \
     both have the experiment's settings",
    format_duration(BOARD_TIMEOUT)
)]
pub struct NodeTimeout {
    prefix: String,
}

/// Finds out when each pull node can be asked, and from which number on, which the simulator
/// sees for itself. None of this is counted.
struct NodeDiscovery {
    consumer: Consumer,
    due: VecDeque<(Instant, usize)>,
    open: BTreeMap<RequestId, usize>,
    /// The names of its Interests.
    names: HashSet<Vec<u8>>,
}

impl NodeDiscovery {
    fn awaited(&self) -> Option<usize> {
        let due = self.due.iter().map(|(_, node)| node);
        self.open.values().chain(due).next().copied()
    }

    fn has_sent(&self, packet: &[u8]) -> bool {
        Frame::parse(packet).is_ok_and(|frame| self.names.contains(frame.packet.name().as_bytes()))
    }
}

/// Call [`Player::poll`] when it says and after each [`Player::receive`], and then take packets.
pub struct ConsumerHost {
    scenario: Arc<Scenario>,
    has_boards: bool,
    discovery: NodeDiscovery,
    /// Boards that have answered, with their first numbers. They start together, after the last.
    answered: Vec<(usize, u32)>,
    hosts: Hosts,
    requests: Requests,
    record: RunLog,
    packets: VecDeque<Vec<u8>>,
}

impl ConsumerHost {
    /// `seed` names the roll call's Interests, which a board may remember from an earlier run.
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
        let pulled = (0..scenario.nodes.len()).filter(|&n| scenario.nodes[n].mode == NodeMode::Pull);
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

    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        match self.discovery.has_sent(packet) {
            true => self.discovery.consumer.handle_packet(now, packet),
            false => self.hosts.receive_from_forwarder(now, packet),
        }
    }

    /// Does what is due, and says when to call again: never, once the run is over.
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

    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.packets.pop_front()
    }

    /// Distinct readings that have arrived.
    pub fn delivered(&self) -> usize {
        let readings = &self.record.readings;
        readings.delivered + readings.unexpected.len()
    }

    /// `sent` is every packet that was put on a link, in order, whether or not it was then lost.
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

    /// A simulated site has a report to fill until its end. Boards that are only asked do not.
    fn is_drained(&self) -> bool {
        self.has_boards
            && (self.scenario.nodes.iter()).all(|node| node.mode == NodeMode::Pull)
            && self.delivered() == self.record.readings.rows.len()
    }

    fn run_hosts(&mut self, now: Instant) -> Instant {
        loop {
            if self.hosts.next_at() <= now {
                self.hosts.step(now, &mut self.record);
                self.requests.handle_consumer_events(now, &mut self.hosts, &mut self.record);
                self.packets.extend(self.hosts.take_for_forwarder(now));
            } else if self.requests.next_at() <= now {
                self.requests.step(now, &mut self.hosts, &mut self.record);
            } else {
                return self.hosts.next_at().min(self.requests.next_at());
            }
        }
    }

    /// A board is asked for its next reading. A simulated node starts at 0, so it is asked for one
    /// that the gateway refuses in a way that it has only for registered nodes, without the radio.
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

fn number_after(data: &[u8]) -> Option<u32> {
    let data = Data::parse(data).ok()?;
    Reading::from_data(&data)?.number.checked_add(1)
}
