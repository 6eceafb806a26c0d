//! The owner of the sink: it stores each reading once, and knows what is missing.

use icn_dsme::{Reading, Stamp};
use lora_icn_apps::{Clock, Inventory, Missing};
use micros::Instant;

use crate::report::Record;
use crate::report::readings::Id;
use crate::scenario::{Role, Scenario};

/// Every run starts at 2026-01-01 00:00 UTC.
const START_UTC_MICROS: u64 = 1_767_225_600_000_000;

/// Microseconds since 1970.
pub fn utc(at: Instant) -> u64 {
    START_UTC_MICROS + at.as_micros()
}

/// What it holds stands for a database, and so outlives the sink's restarts.
pub struct Collector {
    nodes: Vec<(Inventory, Clock)>,
    /// Delivered readings whose time only the end of the run settles.
    local_stamps: Vec<(Id, Stamp)>,
}

impl Collector {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            nodes: scenario.nodes.iter().map(|_| Default::default()).collect(),
            local_stamps: Vec::new(),
        }
    }

    /// Stores a pushed reading, and gives what its node should send again.
    pub fn store(
        &mut self,
        now: Instant,
        reading: &Reading<'_>,
        scenario: &Scenario,
        record: &mut Record,
    ) -> Option<Missing> {
        let node = scenario.node_index(reading.node)?;
        let (inventory, clock) = &mut self.nodes[node];
        clock.observe(reading, utc(now));
        let is_new = inventory.record(reading);
        let missing = inventory.missing();
        // A pulled reading is pushed too, but it is delivered when its own consumer has it.
        if reading.stream == scenario.stream.as_str() && scenario.nodes[node].role == Role::Push {
            match is_new {
                true => self.deliver(now, node, reading, record),
                false => record.readings.redundant += 1,
            }
        }
        missing
    }

    pub fn deliver(
        &mut self,
        now: Instant,
        node: usize,
        reading: &Reading<'_>,
        record: &mut Record,
    ) {
        let id = (node, reading.number);
        record.readings.deliver(id, now, reading.value);
        match reading.stamp {
            Some(Stamp::Utc(time)) => record.stamp_errors_s.extend(error_s(record, id, time)),
            Some(local) => self.local_stamps.push((id, local)),
            None => {}
        }
    }

    pub fn finish(self, record: &mut Record) {
        for (id, stamp) in self.local_stamps {
            let estimate = self.nodes[id.0].1.estimate(stamp);
            record
                .estimate_errors_s
                .extend(estimate.and_then(|time| error_s(record, id, time)));
        }
    }
}

fn error_s(record: &Record, id: Id, time: u64) -> Option<f64> {
    let (sampled, _) = record.readings.get(id)?.sample.as_ref()?;
    Some(time.abs_diff(utc(*sampled)) as f64 / 1e6)
}
