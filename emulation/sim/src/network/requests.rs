//! Schedules the scenario's requests: the consumer's requests to pull nodes, and the fetches of
//! nodes that act as consumers.
//!
//! A *persistent* consumer (`consumer.persistent`) has one open request for each node, and repeats
//! it until it succeeds. One further request may wait behind it, and any others are skipped.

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
use crate::run_log::{ReadingId, RunLog};
use crate::scenario::{NodeMode, Scenario};

/// How long a persistent consumer waits before it repeats a request that has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// The state of the requests that concern one node.
struct NodeRequests {
    arrivals: Arrivals,
    /// The first reading number of the node's current board. Lower numbers belong to a board that
    /// was replaced.
    first_number: u32,
    /// The number that the next request asks for.
    next_number: u32,
    /// The node is known to have sampled every number below this.
    sampled_below: u32,
    /// Whether requests are being scheduled, which begins with the node's first registration.
    is_started: bool,
    /// Whether a persistent consumer is waiting for a reading of this node.
    is_awaiting_reading: bool,
    /// Whether the next request has fallen due while `is_awaiting_reading` was set.
    is_overdue: bool,
}

/// Decides when each reading is requested, and logs the results.
pub(crate) struct Requests {
    scenario: Arc<Scenario>,
    nodes: Vec<NodeRequests>,
    /// When each node's next new request falls due.
    due: Timers,
    /// The requests to send, both first attempts and repeats. Each entry is the time, the reading,
    /// and the number of retries that a `fetch` node has already made.
    send_queue: BTreeSet<(Instant, ReadingId, u8)>,
    /// The consumer's requests that have not ended.
    open: HashMap<RequestId, ReadingId>,
    /// For each WAIT, its reading and the time at which it told the consumer to ask again.
    pub wait_promises: Vec<(ReadingId, Instant)>,
    /// When each pulled reading first reached a gateway.
    gateway_arrivals: HashMap<ReadingId, Instant>,
}

impl Requests {
    pub(crate) fn new(scenario: Arc<Scenario>) -> Self {
        let state = |index: usize| NodeRequests {
            arrivals: Arrivals::new(
                scenario.nodes[index].traffic,
                Random::new(scenario.seed, Purpose::Traffic, index),
            ),
            first_number: 0,
            next_number: 0,
            sampled_below: 0,
            is_started: false,
            is_awaiting_reading: false,
            is_overdue: false,
        };
        Self {
            nodes: (0..scenario.nodes.len()).map(state).collect(),
            due: Timers::new(scenario.nodes.len()),
            send_queue: BTreeSet::new(),
            open: HashMap::new(),
            wait_promises: Vec::new(),
            gateway_arrivals: HashMap::new(),
            scenario,
        }
    }

    /// Starts the requests for a node that has registered. If the node was blank, `first` is the
    /// number of its first reading.
    pub(crate) fn handle_registration(&mut self, now: Instant, node: usize, first: Option<u32>) {
        let state = &mut self.nodes[node];
        if let Some(first) = first.filter(|&first| first != state.first_number) {
            (state.first_number, state.next_number, state.sampled_below) = (first, first, first);
        }
        if !std::mem::replace(&mut state.is_started, true) {
            self.due.set(node, state.arrivals.start(now));
        }
    }

    /// Notes that a reading has reached a gateway, so that the time in its WAIT can be checked.
    pub(crate) fn note_gateway_arrival(&mut self, now: Instant, id: ReadingId) {
        let node = self.scenario.renames.series[id.0].node;
        if self.scenario.nodes[node].mode == NodeMode::Pull {
            self.gateway_arrivals.entry(id).or_insert(now);
        }
    }

    pub(crate) fn next_at(&mut self) -> Instant {
        self.due.next_at().min(
            self.send_queue
                .first()
                .map_or(Instant::NEVER, |(at, ..)| *at),
        )
    }

    /// Handles one request that is due. If a `fetch` node is to send the request, returns the
    /// node's index and the name.
    pub(crate) fn step(
        &mut self,
        now: Instant,
        hosts: &mut Hosts,
        log: &mut RunLog,
    ) -> Option<(usize, NameBuf)> {
        if let Some(node) = self.due.pop(now) {
            if now >= self.scenario.readings_end(node) {
                return None;
            }
            let state = &mut self.nodes[node];
            self.due.set(node, state.arrivals.next());
            if now < self.scenario.warm_up_end {
                return None;
            }
            if state.is_awaiting_reading {
                let was_overdue = std::mem::replace(&mut state.is_overdue, true);
                log.count_skipped_request(node, was_overdue);
            } else {
                self.queue_next_request(now, node, log);
            }
            return None;
        }
        let (_, id, repeats) = self.send_queue.pop_first()?;
        let (node, number) = id;
        let name: NameBuf = format!("{}/{number}", self.scenario.series_prefix(node))
            .parse()
            .ok()?;
        let spec = &self.scenario.nodes[node];
        if spec.mode == NodeMode::Pull {
            self.open.insert(hosts.request(now, name.as_name()), id);
            return None;
        }
        let is_wanted = log.readings.get(id)?.delivery.is_none();
        if is_wanted && repeats < spec.retries {
            self.send_queue
                .insert((now + spec.retry_interval, id, repeats + 1));
        }
        is_wanted.then_some((node, name))
    }

    /// Logs the request for a node's next number and queues it for sending.
    fn queue_next_request(&mut self, now: Instant, node: usize, log: &mut RunLog) {
        let (spec, state) = (&self.scenario.nodes[node], &mut self.nodes[node]);
        if spec.mode == NodeMode::Fetch && self.scenario.profile.mapping.broadcast_data {
            // Nodes that ask within the same interval ask for the same name.
            state.next_number = state
                .next_number
                .max((now.as_micros() / spec.traffic.interval.as_micros()) as u32);
        }
        let has_window = spec.mode == NodeMode::Pull && self.scenario.profile.custody;
        if has_window && state.next_number.saturating_sub(state.sampled_below) >= PULL_WINDOW {
            // The node would refuse a number beyond its window, so this request is skipped and the
            // newest number is requested again.
            let newest = (node, state.next_number - 1);
            if !self.open.values().any(|id| *id == newest) {
                self.send_queue.insert((now, newest, 0));
            }
            return log.count_skipped_request(node, true);
        }
        let id = (node, state.next_number);
        state.next_number += 1;
        state.is_awaiting_reading =
            spec.mode == NodeMode::Pull && self.scenario.consumer.persistent;
        log.readings.produce(id, now);
        if spec.mode == NodeMode::Fetch {
            log.readings
                .sample(id, now, &content::value(&self.scenario, id));
        }
        self.send_queue.insert((now, id, 0));
    }

    /// Logs what has become of the consumer's requests, and repeats those of a persistent consumer
    /// that failed.
    pub(crate) fn handle_consumer_events(
        &mut self,
        now: Instant,
        hosts: &mut Hosts,
        log: &mut RunLog,
    ) {
        while let Some(event) = hosts.pop_event() {
            match event {
                ConsumerEvent::Wait { id, until, .. } => {
                    self.wait_promises.push((self.open[&id], until))
                }
                ConsumerEvent::Done { id, data } => {
                    let Some((node, number)) = self.open.remove(&id) else {
                        continue;
                    };
                    let state = &mut self.nodes[node];
                    state.sampled_below = state.sampled_below.max(number + 1);
                    let data = Data::parse(&data).ok();
                    if let Some(reading) = data.as_ref().and_then(Reading::from_data) {
                        // Log the answer under the number that was requested, so that an answer
                        // with another reading's value counts as wrong.
                        let reading = Reading { number, ..reading };
                        hosts.deliver_pulled(now, node, &reading, log);
                    }
                    self.end_request(now, node, log);
                }
                ConsumerEvent::Failed { id, .. } => {
                    let Some((node, number)) = self.open.remove(&id) else {
                        continue;
                    };
                    log.count("consumer", [("requests_failed", 1u8)]);
                    let state = &self.nodes[node];
                    match state.is_awaiting_reading
                        && (state.first_number..state.next_number).contains(&number)
                    {
                        true => drop(self.send_queue.insert((
                            now + RETRY_PAUSE,
                            (node, number),
                            0,
                        ))),
                        false => self.end_request(now, node, log),
                    }
                }
                _ => {}
            }
        }
    }

    /// Ends the wait for a node's reading, and queues the next request if that fell due meanwhile.
    fn end_request(&mut self, now: Instant, node: usize, log: &mut RunLog) {
        let state = &mut self.nodes[node];
        state.is_awaiting_reading = false;
        if std::mem::take(&mut state.is_overdue) && now < self.scenario.readings_end(node) {
            self.queue_next_request(now, node, log);
        }
    }

    /// Counts the requests that were still overdue as skipped, and logs the error of each WAIT.
    pub(crate) fn finish(self, log: &mut RunLog) {
        for (node, _) in (self.nodes.iter().enumerate()).filter(|(_, it)| it.is_overdue) {
            log.count_skipped_request(node, true);
        }
        let error_s = |(id, promised): &(ReadingId, Instant)| {
            let arrived = self.gateway_arrivals.get(id)?;
            Some((promised.as_micros() as f64 - arrived.as_micros() as f64) / 1e6)
        };
        log.wait_errors_s = self.wait_promises.iter().filter_map(error_s).collect();
    }
}
