//! Carries the observations of the consumer's host to the process that writes the report, and
//! merges them into that report.

use std::collections::BTreeMap;

use micros::Instant;
use serde::{Deserialize, Serialize};

use crate::live::Live;
use crate::model::air::Air;
use crate::model::propagation::Position;
use crate::report::Report;
use crate::run_log::{ReadingId, Readings, RunLog};
use crate::scenario::Scenario;
use crate::summary::{Counts, Latency, PacketCounts, Transmissions};

/// The groups of counters that the consumer's host maintains.
const COUNTER_GROUPS: [&str; 2] = ["consumer", "sink"];

/// A host that sends packets on the wired links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// The host with the consumer and the sink.
    Consumer,
    /// The forwarder between the other two.
    Forwarder,
    /// The gateway's host.
    Gateway,
}

const SENDERS: [Sender; 3] = [Sender::Consumer, Sender::Forwarder, Sender::Gateway];

impl Sender {
    /// Returns this sender's counts.
    pub(super) fn counts_in(self, all: &mut Transmissions) -> &mut PacketCounts {
        match self {
            Self::Consumer => &mut all.consumer,
            Self::Forwarder => &mut all.forwarder,
            Self::Gateway => &mut all.gateway,
        }
    }
}

/// What a [`ConsumerHost`](super::ConsumerHost) has observed in a run.
///
/// The serialised form only passes between two processes of one run, so it has no version. Times
/// are in microseconds since the start.
#[derive(Serialize, Deserialize)]
pub struct HostObservations {
    /// Whether the run reached its end.
    is_complete: bool,
    requests: Vec<(ReadingId, u64)>,
    deliveries: Vec<(ReadingId, u64, Box<[u8]>)>,
    /// For each WAIT, its reading and the time at which it told the consumer to ask again.
    promises: Vec<(ReadingId, u64)>,
    duplicates: u64,
    redundant: u64,
    /// The Interests, Data and Nacks that each of `SENDERS` has sent.
    sent: [[u64; 3]; 3],
    /// The counters of each of `COUNTER_GROUPS`.
    counters: [Option<Counts>; 2],
}

impl HostObservations {
    pub(super) fn new(
        mut log: RunLog,
        promises: &[(ReadingId, Instant)],
        is_complete: bool,
    ) -> Self {
        let readings = log.readings;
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
                let sent = sender.counts_in(&mut log.transmissions);
                [sent.interests, sent.data, sent.nacks]
            }),
            counters: COUNTER_GROUPS.map(|part| log.counters.remove(part)),
        }
    }

    /// Returns the report of a run with real boards, whose sensors and radios cannot be observed. A
    /// push node is assumed to have produced every number from the first to the last that arrived.
    pub fn into_report(self, scenario: &Scenario) -> Report {
        let mut log = RunLog::new(scenario);
        let mut spans = BTreeMap::new();
        for &((node, number), ..) in &self.deliveries {
            let (first, last) = spans.entry(node).or_insert((number, number));
            (*first, *last) = (number.min(*first), number.max(*last));
        }
        for (node, (first, last)) in spans {
            log.nodes[node].joined = Some(Default::default());
            (first..=last).for_each(|n| log.readings.produce((node, n), Instant::NEVER));
        }
        self.add_to(&mut log);
        let is_timed = (log.readings.rows.iter()).all(|row| row.produced != Instant::NEVER);
        let positions = vec![Position::default(); scenario.nodes.len() + 1];
        let air = Air::new(
            scenario.region,
            scenario.propagation,
            Default::default(),
            &positions,
            0,
        );
        let mut report = Report::new(scenario, log, air);
        let summary = &mut report.summary;
        // The sampled values are unknown, so every delivery would count as wrong. The packets on
        // the air are unknown too.
        (summary.wrong, summary.packets_per_item) = (0, None);
        if !is_timed {
            summary.latency_s = Latency::default();
        }
        self.with_method(
            report,
            "boards and separate hosts on real links; sensors, radios and flash are not seen",
        )
    }

    /// Ends a simulated site's run, and returns its report with these observations merged in.
    pub fn into_report_with_site(self, site: Live) -> Report {
        let mut runner = site.into_runner();
        self.add_to(runner.simulation.log_mut());
        let promises = (self.promises.iter()).map(|&(id, at)| (id, Instant::from_micros(at)));
        runner.simulation.log_external_waits(promises.collect());
        self.with_method(
            runner.finish(),
            "the LoRa-ICN stack with separate hosts on real links; radio, flash and energy are modelled",
        )
    }

    /// Merges the requests, deliveries and counters into the site's log, whose samples are kept.
    fn add_to(&self, log: &mut RunLog) {
        let mut readings = Readings::default();
        (readings.duplicates, readings.redundant) = (self.duplicates, self.redundant);
        readings.reused_names = log.readings.reused_names;
        for &(id, at) in &self.requests {
            readings.produce(id, Instant::from_micros(at));
        }
        for row in &log.readings.rows {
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
        log.readings = readings;
        for (sender, [interests, data, nacks]) in SENDERS.into_iter().zip(self.sent) {
            let sent = sender.counts_in(&mut log.transmissions);
            sent.interests += interests;
            sent.data += data;
            sent.nacks += nacks;
        }
        for (part, counts) in COUNTER_GROUPS.into_iter().zip(&self.counters) {
            (log.counters).extend(counts.clone().map(|counts| (part, counts)));
        }
    }

    /// Sets the summary's `method`, which describes the run. A run that was stopped early gets a
    /// warning there instead.
    fn with_method(&self, mut report: Report, method: &'static str) -> Report {
        report.summary.method = match self.is_complete {
            true => method,
            false => "INCOMPLETE: a run on real links that was stopped before its end",
        };
        report
    }
}
