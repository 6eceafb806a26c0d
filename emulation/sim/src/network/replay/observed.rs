//! What the consumer's host saw, and how that becomes a report.

use std::collections::BTreeMap;
use std::sync::Arc;

use micros::Instant;
use serde::{Deserialize, Serialize};

use crate::model::air::Air;
use crate::model::propagation::Position;
use crate::network::requests::Requests;
use crate::network::{Site, Upstream};
use crate::report::readings::{ReadingId, Readings};
use crate::report::summary::{Counts, Latency, PacketCounts, Transmissions};
use crate::report::{RunLog, Report};
use crate::run::Runner;
use crate::scenario::Scenario;

/// The parts whose counters the consumer's host keeps.
const PARTS: [&str; 2] = ["consumer", "sink"];

/// A host on the wires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Consumer,
    Forwarder,
    Gateway,
}

const SENDERS: [Sender; 3] = [Sender::Consumer, Sender::Forwarder, Sender::Gateway];

impl Sender {
    pub(super) fn counts_in(self, all: &mut Transmissions) -> &mut PacketCounts {
        match self {
            Self::Consumer => &mut all.consumer,
            Self::Forwarder => &mut all.forwarder,
            Self::Gateway => &mut all.gateway,
        }
    }
}

/// It passes between two processes of one run, and is not kept. Times are in microseconds.
#[derive(Serialize, Deserialize)]
pub struct HostObservations {
    is_complete: bool,
    requests: Vec<(ReadingId, u64)>,
    deliveries: Vec<(ReadingId, u64, Box<[u8]>)>,
    promises: Vec<(ReadingId, u64)>,
    duplicates: u64,
    redundant: u64,
    /// Interests, Data and Nacks, for each of `SENDERS`.
    sent: [[u64; 3]; 3],
    counters: [Option<Counts>; 2],
}

impl HostObservations {
    pub(super) fn new(mut record: RunLog, promises: &[(ReadingId, Instant)], is_complete: bool) -> Self {
        let readings = record.readings;
        let requests = Vec::from_iter((readings.rows.iter()).map(|row| (row.id, row.produced)));
        let in_micros = |times: &[(ReadingId, Instant)]| {
            Vec::from_iter(times.iter().map(|(id, at)| (*id, at.as_micros())))
        };
        let answers = (readings.rows.into_iter())
            .filter_map(|row| row.delivery.map(|(at, value)| (row.id, at, value)));
        let deliveries = answers.chain(readings.unexpected);
        Self {
            is_complete,
            requests: in_micros(&requests),
            deliveries: Vec::from_iter(
                deliveries.map(|(id, at, value)| (id, at.as_micros(), value)),
            ),
            promises: in_micros(promises),
            duplicates: readings.duplicates,
            redundant: readings.redundant,
            sent: SENDERS.map(|sender| {
                let sent = sender.counts_in(&mut record.transmissions);
                [sent.interests, sent.data, sent.nacks]
            }),
            counters: PARTS.map(|part| record.counters.remove(part)),
        }
    }

    /// The report of a run with boards, whose sensors and radios nobody watches. A push node is
    /// taken to have produced the numbers from the first to the last that arrived.
    pub fn into_report(self, scenario: &Scenario) -> Report {
        let mut record = RunLog::new(scenario);
        let mut spans = BTreeMap::new();
        for &((node, number), ..) in &self.deliveries {
            let (first, last) = spans.entry(node).or_insert((number, number));
            (*first, *last) = (number.min(*first), number.max(*last));
        }
        for (node, (first, last)) in spans {
            record.nodes[node].joined = Some(Default::default());
            (first..=last).for_each(|n| record.readings.produce((node, n), Instant::NEVER));
        }
        self.add_to(&mut record);
        let is_timed = (record.readings.rows.iter()).all(|row| row.produced != Instant::NEVER);
        let places = vec![Position::default(); scenario.nodes.len() + 1];
        let air = Air::new(scenario.propagation, Default::default(), &places, 0);
        let mut report = Report::new(scenario, record, air);
        let summary = &mut report.summary;
        (summary.wrong, summary.packets_per_item) = (0, None);
        if !is_timed {
            summary.latency_s = Latency::default();
        }
        self.label(
            report,
            "boards and separate hosts on real links; sensors, radios and flash are not seen",
        )
    }

    pub(crate) fn with_site(self, mut runner: Runner<Site>) -> Report {
        let site = &mut runner.simulation;
        self.add_to(&mut site.record);
        let mut requests = Requests::new(Arc::clone(&site.scenario));
        let promises = self.promises.iter();
        requests.wait_promises =
            Vec::from_iter(promises.map(|&(id, at)| (id, Instant::from_micros(at))));
        if let Upstream::External(outside) = &site.upstream {
            (outside.arrivals.iter()).for_each(|(&id, &at)| requests.arrived_at_gateway(at, id));
        }
        requests.finish(&mut site.record);
        self.label(
            runner.finish(),
            "the LoRa-ICN stack with separate hosts on real links; radio, flash and energy are modelled",
        )
    }

    fn add_to(&self, record: &mut RunLog) {
        let mut readings = Readings::default();
        (readings.duplicates, readings.redundant) = (self.duplicates, self.redundant);
        readings.reused_names = record.readings.reused_names;
        for &(id, at) in &self.requests {
            readings.produce(id, Instant::from_micros(at));
        }
        for row in &record.readings.rows {
            if readings.get(row.id).is_none() {
                readings.produce(row.id, row.produced);
            }
            if let Some((at, value)) = &row.sample {
                readings.sample(row.id, *at, value);
            }
        }
        for (id, at, value) in &self.deliveries {
            readings.deliver(*id, Instant::from_micros(*at), value);
        }
        record.readings = readings;
        for (sender, [interests, data, nacks]) in SENDERS.into_iter().zip(self.sent) {
            let sent = sender.counts_in(&mut record.transmissions);
            sent.interests += interests;
            sent.data += data;
            sent.nacks += nacks;
        }
        for (part, counts) in PARTS.into_iter().zip(&self.counters) {
            (record.counters).extend(counts.clone().map(|counts| (part, counts)));
        }
    }

    fn label(&self, mut report: Report, method: &'static str) -> Report {
        report.summary.method = match self.is_complete {
            true => method,
            false => "INCOMPLETE: a run on real links that was stopped before its end",
        };
        report
    }
}
