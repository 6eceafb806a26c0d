//! Stands in for the collector: it stores each reading once, assigns its sample time, and tracks
//! which readings are missing.

use std::collections::{BTreeMap, HashMap};

use icn_dsme::{GatewayHealth, HEALTH_STREAM, Reading, Timestamp};
use lora_icn_client::{Inventory, MissingReadings, TimeEstimate, TimeEstimator};
use micros::Instant;

use crate::run_log::{AssignedTime, ReadingId, RunLog};
use crate::scenario::{NodeMode, Scenario};

/// A delivered reading whose sample time is an estimate, which later health reports can improve.
struct EstimatedReading {
    id: ReadingId,
    timestamp: Option<Timestamp>,
    /// When the reading arrived by the collector's clock, in microseconds since 1970.
    received: u64,
    estimate: TimeEstimate,
}

/// What the collector knows about one node name.
#[derive(Default)]
struct NodeState {
    inventory: Inventory,
    clock: TimeEstimator,
    estimated: Vec<EstimatedReading>,
}

/// The collector's state. Like the real collector's database, it survives restarts of the sink.
pub(crate) struct Collector {
    /// The nodes by name. A node that has been renamed has an entry for each of its names.
    nodes: BTreeMap<String, NodeState>,
    /// The health reports of gateways, by gateway name and report number.
    gateway_reports: HashMap<(String, u32), Box<[u8]>>,
    next_report_number: u32,
}

impl Collector {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self {
            nodes: (scenario.renames.series.iter())
                .map(|series| (series.name.to_string(), NodeState::default()))
                .collect(),
            gateway_reports: HashMap::new(),
            next_report_number: 0,
        }
    }

    /// Returns one more than the highest number of any gateway's health report.
    pub(crate) fn next_report_number(&self) -> u32 {
        self.next_report_number
    }

    /// Returns the highest reading number that the collector holds under this node name.
    pub(crate) fn highest_number(&self, node: &str) -> Option<u32> {
        self.nodes.get(node)?.inventory.highest()
    }

    /// Stores a pushed reading, and returns the readings that its node should send again.
    pub(crate) fn store(
        &mut self,
        now: Instant,
        reading: &Reading<'_>,
        scenario: &Scenario,
        log: &mut RunLog,
    ) -> Option<MissingReadings> {
        if reading.stream == HEALTH_STREAM && GatewayHealth::parse(reading.value).is_ok() {
            self.store_gateway_report(reading, log);
            return None;
        }
        let node = scenario.node_index(reading.node)?;
        let state = self.nodes.get_mut(reading.node)?;
        let is_new = state.inventory.record(reading);
        let missing = state.inventory.missing_for(reading);
        // A gateway also pushes pulled readings, but these count as delivered only when the
        // consumer that requested them has them.
        let series = scenario.renames.series_of(reading.node, reading.stream);
        let series = series.filter(|_| scenario.nodes[node].mode == NodeMode::Push);
        match (is_new, series) {
            (true, Some(series)) => self.deliver(now, series, reading, scenario, log),
            (true, None) => state.observe(reading, scenario.clocks.collector.utc(now)),
            (false, _) => log.readings.redundant += u64::from(series.is_some()),
        }
        missing
    }

    /// Stores a gateway's health report. A second value under the same name is counted as a reused
    /// name.
    fn store_gateway_report(&mut self, reading: &Reading<'_>, log: &mut RunLog) {
        let name = (reading.node.into(), reading.number);
        match self.gateway_reports.insert(name, reading.value.into()) {
            Some(earlier) => log.readings.reused_names += u64::from(*earlier != *reading.value),
            None => log.count("sink", [("gateway_reports", 1u8)]),
        }
        self.next_report_number = self
            .next_report_number
            .max(reading.number.saturating_add(1));
    }

    /// Logs a reading of `series` as delivered, and assigns its sample time.
    pub(crate) fn deliver(
        &mut self,
        now: Instant,
        series: usize,
        reading: &Reading<'_>,
        scenario: &Scenario,
        log: &mut RunLog,
    ) {
        let (id, timestamp) = ((series, reading.number), reading.timestamp);
        let state = self.nodes.entry(reading.node.into()).or_default();
        let received = scenario.clocks.collector.utc(now);
        log.readings.deliver(id, now, reading.value);
        if let Some(row) = log.readings.get_mut(id) {
            row.delivered_format = reading.format;
        }
        state.observe(reading, received);
        match (timestamp, state.clock.estimate(id.1, timestamp, received)) {
            (None, _) => {}
            (Some(Timestamp::Utc(time)), None) => {
                log.sample_times.push((id, AssignedTime::Exact(time)))
            }
            (_, estimate) => state
                .estimated
                .extend(estimate.map(|estimate| EstimatedReading {
                    id,
                    timestamp,
                    received,
                    estimate,
                })),
        }
    }

    /// Logs the final estimates of the sample times that were not exact.
    pub(crate) fn finish(self, log: &mut RunLog) {
        let estimated = self.nodes.into_values().flat_map(|state| state.estimated);
        (log.sample_times)
            .extend(estimated.map(|it| (it.id, AssignedTime::Estimated(it.estimate))));
    }
}

impl NodeState {
    /// Learns about the node's clock from a reading, and improves earlier estimates where it can.
    fn observe(&mut self, reading: &Reading<'_>, received: u64) {
        if self.clock.observe(reading, received) {
            for it in &mut self.estimated {
                let again = self.clock.estimate(it.id.1, it.timestamp, it.received);
                let better = again.filter(|again| again.is_better_than(&it.estimate));
                it.estimate = better.unwrap_or(it.estimate);
            }
        }
    }
}
