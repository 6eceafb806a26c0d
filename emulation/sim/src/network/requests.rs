//! Schedules the scenario's requests: the consumer's requests to pull nodes, and the fetches of
//! nodes that act as consumers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use icn_dsme::{PULL_WINDOW, Reading};
use lora_icn_client::{ConsumerEvent, RequestId};
use micros::{Duration, Instant};
use ndn::{Data, NameBuf};

use super::content;
use super::hosts::Hosts;
use crate::model::random::{Purpose, Random};
use crate::model::timers::Timers;
use crate::model::traffic::Arrivals;
use crate::report::RunLog;
use crate::report::readings::ReadingId;
use crate::scenario::{NodeMode, Scenario};

/// How long a persistent consumer waits before it repeats a request that has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// The state of the requests that concern one node.
struct NodeRequests {
    arrivals: Arrivals,
    /// The first number of the node's current board. Lower numbers belong to a board that was
    /// replaced.
    first: u32,
    /// The number that the next request asks for.
    next: u32,
    /// The node is known to have sampled every number below this.
    served: u32,
    /// Whether requests are being scheduled, which begins with the node's first registration.
    is_started: bool,
    /// Whether a persistent consumer is waiting for a reading of this node.
    is_busy: bool,
    /// Whether the next request has fallen due during that wait.
    is_overdue: bool,
}

/// Decides when each reading is requested, and logs the results.
pub struct Requests {
    scenario: Arc<Scenario>,
    nodes: Vec<NodeRequests>,
    /// When each node's next new request falls due.
    due: Timers,
    /// The requests to send, first attempts included: when, for which reading, and how often a
    /// node's fetch has been retried.
    repeats: BTreeSet<(Instant, ReadingId, u8)>,
    /// The consumer's requests that have not ended.
    open: HashMap<RequestId, ReadingId>,
    /// The time that each WAIT promised.
    pub wait_promises: Vec<(ReadingId, Instant)>,
    /// When each pulled reading first reached a gateway.
    at_gateway: HashMap<ReadingId, Instant>,
}

impl Requests {
    pub fn new(scenario: Arc<Scenario>) -> Self {
        let series = |index: usize| NodeRequests {
            arrivals: Arrivals::new(
                scenario.nodes[index].traffic,
                Random::new(scenario.seed, Purpose::Traffic, index),
            ),
            first: 0,
            next: 0,
            served: 0,
            is_started: false,
            is_busy: false,
            is_overdue: false,
        };
        Self {
            nodes: (0..scenario.nodes.len()).map(series).collect(),
            due: Timers::new(scenario.nodes.len()),
            repeats: BTreeSet::new(),
            open: HashMap::new(),
            wait_promises: Vec::new(),
            at_gateway: HashMap::new(),
            scenario,
        }
    }

    /// Starts the requests for a node that has registered. If the node's log is new, `first` is the
    /// number that it starts at.
    pub fn registered(&mut self, now: Instant, node: usize, first: Option<u32>) {
        let series = &mut self.nodes[node];
        if let Some(first) = first.filter(|&first| first != series.first) {
            (series.first, series.next, series.served) = (first, first, first);
        }
        if !std::mem::replace(&mut series.is_started, true) {
            self.due.set(node, series.arrivals.start(now));
        }
    }

    /// Notes that a reading has reached a gateway, to compare that time with the WAIT's promise.
    pub fn arrived_at_gateway(&mut self, now: Instant, id: ReadingId) {
        let node = self.scenario.renames.series[id.0].node;
        if self.scenario.nodes[node].mode == NodeMode::Pull {
            self.at_gateway.entry(id).or_insert(now);
        }
    }

    pub fn next_at(&mut self) -> Instant {
        self.due
            .next_at()
            .min(self.repeats.first().map_or(Instant::NEVER, |(at, ..)| *at))
    }

    /// Handles one request that is due. If a node is to send the request, returns the node and the
    /// name.
    pub fn step(
        &mut self,
        now: Instant,
        hosts: &mut Hosts,
        record: &mut RunLog,
    ) -> Option<(usize, NameBuf)> {
        if let Some(node) = self.due.pop(now) {
            if now >= self.scenario.readings_end(node) {
                return None;
            }
            let series = &mut self.nodes[node];
            self.due.set(node, series.arrivals.next());
            if now < self.scenario.first_reading {
                return None;
            }
            if series.is_busy {
                let was_overdue = std::mem::replace(&mut series.is_overdue, true);
                record.skip_request(node, was_overdue);
            } else {
                self.open_next(now, node, record);
            }
            return None;
        }
        let (_, id, repeats) = self.repeats.pop_first()?;
        let (node, number) = id;
        let name: NameBuf = format!("{}/{number}", self.scenario.series_prefix(node))
            .parse()
            .ok()?;
        let spec = &self.scenario.nodes[node];
        if spec.mode == NodeMode::Pull {
            self.open.insert(hosts.request(now, name.as_name()), id);
            return None;
        }
        let is_wanted = record.readings.get(id)?.delivery.is_none();
        if is_wanted && repeats < spec.retries {
            self.repeats
                .insert((now + spec.retry_interval, id, repeats + 1));
        }
        is_wanted.then_some((node, name))
    }

    /// Logs the request for a node's next number and queues it for sending.
    fn open_next(&mut self, now: Instant, node: usize, record: &mut RunLog) {
        let (spec, series) = (&self.scenario.nodes[node], &mut self.nodes[node]);
        if spec.mode == NodeMode::Fetch && self.scenario.profile.mapping.broadcast_data {
            // Nodes that ask within the same interval ask for the same name.
            series.next = series
                .next
                .max((now.as_micros() / spec.traffic.interval.as_micros()) as u32);
        }
        let has_window = spec.mode == NodeMode::Pull && self.scenario.profile.custody;
        if has_window && series.next.saturating_sub(series.served) >= PULL_WINDOW {
            // The node would refuse a further number, so keep asking for the newest.
            let newest = (node, series.next - 1);
            if !self.open.values().any(|id| *id == newest) {
                self.repeats.insert((now, newest, 0));
            }
            return record.skip_request(node, true);
        }
        let id = (node, series.next);
        series.next += 1;
        series.is_busy = spec.mode == NodeMode::Pull && self.scenario.consumer.persistent;
        record.readings.produce(id, now);
        if spec.mode == NodeMode::Fetch {
            record
                .readings
                .sample(id, now, &content::value(&self.scenario, id));
        }
        self.repeats.insert((now, id, 0));
    }

    /// Logs what has become of the consumer's requests, and repeats those of a persistent consumer
    /// that failed.
    pub fn handle_consumer_events(&mut self, now: Instant, hosts: &mut Hosts, record: &mut RunLog) {
        while let Some(event) = hosts.pop_event() {
            match event {
                ConsumerEvent::Wait { id, until, .. } => {
                    self.wait_promises.push((self.open[&id], until))
                }
                ConsumerEvent::Done { id, data } => {
                    let Some((node, number)) = self.open.remove(&id) else {
                        continue;
                    };
                    let series = &mut self.nodes[node];
                    series.served = series.served.max(number + 1);
                    let data = Data::parse(&data).ok();
                    if let Some(reading) = data.as_ref().and_then(Reading::from_data) {
                        // Log the answer under the number that was requested, so that an answer
                        // with another reading's value counts as wrong.
                        let reading = Reading { number, ..reading };
                        (hosts.collector).deliver(now, node, &reading, &self.scenario, record);
                    }
                    self.close(now, node, record);
                }
                ConsumerEvent::Failed { id, .. } => {
                    let Some((node, number)) = self.open.remove(&id) else {
                        continue;
                    };
                    record.count("consumer", [("requests_failed", 1u8)]);
                    let series = &self.nodes[node];
                    match series.is_busy && (series.first..series.next).contains(&number) {
                        true => drop(self.repeats.insert((now + RETRY_PAUSE, (node, number), 0))),
                        false => self.close(now, node, record),
                    }
                }
                _ => {}
            }
        }
    }

    /// Ends the wait for a node's reading, and makes the request that fell due meanwhile.
    fn close(&mut self, now: Instant, node: usize, record: &mut RunLog) {
        let series = &mut self.nodes[node];
        series.is_busy = false;
        if std::mem::take(&mut series.is_overdue) && now < self.scenario.readings_end(node) {
            self.open_next(now, node, record);
        }
    }

    /// Logs the requests that were still overdue, and the error of each WAIT.
    pub fn finish(self, record: &mut RunLog) {
        for (node, _) in (self.nodes.iter().enumerate()).filter(|(_, it)| it.is_overdue) {
            record.skip_request(node, true);
        }
        let error_s = |(id, promised): &(ReadingId, Instant)| {
            let arrived = self.at_gateway.get(id)?;
            Some((promised.as_micros() as f64 - arrived.as_micros() as f64) / 1e6)
        };
        record.wait_errors_s = self.wait_promises.iter().filter_map(error_s).collect();
    }
}
