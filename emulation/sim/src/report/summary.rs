//! The figures of a run, as `summary.json` holds them. `docs/simulator.md` defines each.

use std::collections::BTreeMap;

use serde::Serialize;

pub use super::errands::{CommandSummary, FetchSummary, UpdateResult, UpdateSummary};
pub use crate::model::flash::FlashWear;

/// Counters by name.
pub type Counts = BTreeMap<String, u64>;

/// A figure that has nothing to be worked out from is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Rises when a field changes its meaning.
    pub version: u32,
    /// What the figures come from.
    pub method: &'static str,
    pub network: &'static str,
    pub profile: &'static str,
    pub seed: u64,
    pub duration_s: f64,
    pub drain_s: f64,
    pub schedule: Option<ScheduleSummary>,
    /// Readings logged by push nodes, or requested.
    pub produced: u64,
    /// Distinct ones that reached the consumer.
    pub delivered: u64,
    /// Requests that fell due and were never made, because the node had not answered earlier ones.
    pub skipped: u64,
    /// Stored or handed to the application again.
    pub duplicates: u64,
    /// Arrivals that the consumer discarded as known.
    pub redundant: u64,
    /// Delivered with other bytes than the sensor gave, or never produced.
    pub wrong: u64,
    /// Names that were given to a second value.
    pub reused_names: u64,
    pub latency_s: Latency,
    pub wait_error_s: WaitError,
    pub sample_time: SampleTime,
    pub packets_per_item: Option<f64>,
    pub transmissions: Transmissions,
    pub joined: usize,
    /// Nodes that never registered, and so produced nothing.
    pub unjoined: usize,
    pub last_join_s: Option<f64>,
    pub node_power_mw: Power,
    /// At the mean power.
    pub battery_days: Option<f64>,
    pub air: AirSummary,
    pub duty: Vec<Duty>,
    pub flash: FlashSummary,
    pub commands: Vec<CommandSummary>,
    pub fetches: Vec<FetchSummary>,
    pub updates: Vec<UpdateSummary>,
    pub nodes: Vec<NodeSummary>,
    /// The stack's own counters, summed over boots and over nodes, by part.
    pub counters: BTreeMap<&'static str, Counts>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduleSummary {
    pub sf: u8,
    pub so: u8,
    pub mo: u8,
    pub bo: u8,
    pub cap_reduction: bool,
    pub symbol_s: f64,
    pub slot_s: f64,
    pub cycle_s: f64,
    pub beacon_interval_s: f64,
    /// Guaranteed slots in a cycle.
    pub slots: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Latency {
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
}

/// The promised time minus the reading's arrival at the gateway: below zero, a WAIT was early.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitError {
    pub count: usize,
    pub min: Option<f64>,
    pub p99: Option<f64>,
}

/// Delivered readings by what their consumer knows of when they were sampled.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SampleTime {
    pub exact: usize,
    pub estimated: usize,
    pub unknown: usize,
    /// Estimates whose bounds are over a minute apart, as power cuts can leave them.
    pub bounded: usize,
    /// Exact times that are over a second off the collector's clock, and estimates whose bounds
    /// leave out the true time.
    pub wrong: usize,
    pub max_error_s: Option<f64>,
    pub max_estimate_error_s: Option<f64>,
}

/// Packets that one host sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PacketCounts {
    pub interests: u64,
    pub data: u64,
    pub nacks: u64,
}

/// Registration, time and health aside.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Transmissions {
    pub consumer: PacketCounts,
    pub forwarder: PacketCounts,
    pub gateway: PacketCounts,
    pub node: PacketCounts,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Power {
    pub mean: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct AirSummary {
    pub frames: usize,
    /// Frames that overlapped another on their frequency.
    pub collided: u64,
}

/// The share of its busiest hour for which a transmitter was on in one sub-band.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Duty {
    pub band: &'static str,
    pub limit: f64,
    pub gateway: f64,
    pub busiest_node: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct FlashSummary {
    pub gateway: FlashWear,
    /// Sums over nodes, and the worst page of any.
    pub nodes: FlashWear,
}

/// Times and power are from the node's first registration until `duration`, or of the whole
/// duration if it never registered.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeSummary {
    pub name: String,
    pub mode: &'static str,
    pub distance_m: f64,
    pub joined_s: Option<f64>,
    /// Why it was last refused, unless it has registered since.
    pub refusal: Option<String>,
    /// Why it never joined.
    pub unjoined_cause: Option<String>,
    pub produced: u64,
    pub delivered: u64,
    pub skipped: u64,
    pub window_s: f64,
    pub transmit_s: f64,
    /// Channel activity detection included.
    pub receive_s: f64,
    pub standby_s: f64,
    pub wake_ups: u64,
    pub power_mw: Option<f64>,
    pub power_by_cause_mw: BTreeMap<&'static str, f64>,
    /// Spent before the first registration.
    pub join_energy_mj: f64,
    pub flash_erases: u64,
    /// Where it last registered.
    pub gateway: Option<String>,
    /// The version that it last ran.
    pub firmware: Option<u32>,
    /// Calls of its application's methods.
    pub methods_run: u64,
}

impl Transmissions {
    pub(crate) fn hosts(&self) -> [(&'static str, PacketCounts); 4] {
        [
            ("consumer", self.consumer),
            ("forwarder", self.forwarder),
            ("gateway", self.gateway),
            ("node", self.node),
        ]
    }
}
