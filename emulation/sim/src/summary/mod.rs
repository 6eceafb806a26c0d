//! The figures of a run, as `summary.json` holds them.
//!
//! A field's name is its JSON key. A suffix gives the unit: `_s` seconds, `_m` metres, `_mw`
//! milliwatts and `_mj` millijoules.

mod schedule;
mod tasks;
mod time;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::schedule::ScheduleSummary;
pub use self::tasks::{CommandSummary, FetchSummary, UpdateResult, UpdateSummary};
pub use self::time::format_seconds;
pub(crate) use self::time::seconds;
pub use crate::model::flash::FlashWear;

/// The counters of one part of the network, by name.
pub type Counts = BTreeMap<String, u64>;

/// The figures of a run. A figure is `None` if there is nothing to calculate it from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of this format. It rises when a field changes its meaning.
    pub version: u32,
    /// A sentence that states what was run and what was modelled.
    pub method: &'static str,
    /// `"lora-icn"` or `"lorawan"`.
    pub network: &'static str,
    /// The name of the protocol profile.
    pub profile: &'static str,
    /// The seed of all random numbers.
    pub seed: u64,
    /// How long readings were produced.
    pub duration_s: f64,
    /// How long the run went on after that, for the last readings to arrive.
    pub drain_s: f64,
    /// The DSME schedule. LoRaWAN has none.
    pub schedule: Option<ScheduleSummary>,
    /// The readings that push nodes logged or that were requested.
    pub produced: u64,
    /// The distinct readings that reached the consumer.
    pub delivered: u64,
    /// Requests that fell due and were never made, because the node had not answered earlier ones.
    pub skipped: u64,
    /// Readings that were stored or handed to the application a second time.
    pub duplicates: u64,
    /// Repeated arrivals of a reading that were recognised and discarded, so that they did not
    /// become `duplicates`.
    pub redundant: u64,
    /// Readings that were delivered with other bytes or another format than the sensor gave, or
    /// were never produced.
    pub wrong: u64,
    /// How often a reading's name was used again for another value, which the stack must never do.
    pub reused_names: u64,
    /// The time from production to delivery.
    pub latency_s: Latency,
    /// The accuracy of the times at which WAITs told the consumer to ask again.
    pub wait_error_s: WaitError,
    /// The accuracy of the delivered readings' sample times.
    pub sample_time: SampleTime,
    /// The Interests and Data in `transmissions` for each produced reading.
    pub packets_per_item: Option<f64>,
    /// The packets that each kind of host sent.
    pub transmissions: Transmissions,
    /// The nodes that registered.
    pub joined: usize,
    /// The nodes that never registered, and so produced nothing.
    pub unjoined: usize,
    /// When the last node to join first registered.
    pub last_join_s: Option<f64>,
    /// The mean power of the nodes that joined.
    pub node_power_mw: Power,
    /// The battery life at the nodes' mean power.
    pub battery_days: Option<f64>,
    /// The use of the radio channel.
    pub air: AirSummary,
    /// The duty cycle in each sub-band that was used.
    pub duty: Vec<Duty>,
    /// The wear of flash.
    pub flash: FlashSummary,
    /// The result of each command.
    pub commands: Vec<CommandSummary>,
    /// The result of each fetch that a command started.
    pub fetches: Vec<FetchSummary>,
    /// The result of each update.
    pub updates: Vec<UpdateSummary>,
    /// The figures of each node.
    pub nodes: Vec<NodeSummary>,
    /// The stack's own counters by part, summed over boots and over nodes.
    pub counters: BTreeMap<&'static str, Counts>,
}

/// The distribution of the delivered readings' latency, in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The mean.
    pub mean: Option<f64>,
    /// The median.
    pub p50: Option<f64>,
    /// The 95th percentile.
    pub p95: Option<f64>,
    /// The maximum.
    pub max: Option<f64>,
}

/// The distribution of the WAITs' errors, in seconds. An error is the time at which a WAIT told the
/// consumer to ask again, minus the time at which the reading reached the gateway. A negative error
/// means that the consumer was told to ask too early.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitError {
    /// The number of WAITs whose reading arrived.
    pub count: usize,
    /// The lowest error.
    pub min: Option<f64>,
    /// The 99th percentile.
    pub p99: Option<f64>,
}

/// Counts the delivered readings by what their consumer knows of the time at which they were
/// sampled.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SampleTime {
    /// Readings whose node knew UTC.
    pub exact: usize,
    /// Readings whose time the collector estimated.
    pub estimated: usize,
    /// Readings with no time.
    pub unknown: usize,
    /// Estimates whose bounds are over a minute apart, as power cuts can leave them.
    pub bounded: usize,
    /// Exact times that are over a second off the collector's clock, and estimates whose bounds
    /// exclude the true time.
    pub wrong: usize,
    /// The largest error of an exact time.
    pub max_error_s: Option<f64>,
    /// The largest error of an estimate.
    pub max_estimate_error_s: Option<f64>,
}

/// The NDN packets that one kind of host has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PacketCounts {
    /// Interests.
    pub interests: u64,
    /// Data packets.
    pub data: u64,
    /// Nacks.
    pub nacks: u64,
}

/// The packets that moved readings, by sender. Packets for registration, time and health are left
/// out.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Transmissions {
    /// The consumer, together with the sink and the producer.
    pub consumer: PacketCounts,
    /// The forwarder between the consumer and the gateways.
    pub forwarder: PacketCounts,
    /// The gateways, on the wire and on the air.
    pub gateway: PacketCounts,
    /// The nodes.
    pub node: PacketCounts,
}

/// The nodes' power in mW, each from its first registration until the scenario's `duration`.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Power {
    /// The mean over the nodes.
    pub mean: Option<f64>,
    /// The power of the node that used the most.
    pub max: Option<f64>,
}

/// Counts the frames on the radio channel.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct AirSummary {
    /// All transmitted frames.
    pub frames: usize,
    /// The frames that overlapped another frame on their channel.
    pub collided: u64,
}

/// The duty cycle in one sub-band: the share of its busiest sliding hour for which a transmitter
/// was on.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Duty {
    /// The sub-band's name.
    pub band: &'static str,
    /// The legal limit.
    pub limit: f64,
    /// The highest share of any gateway.
    pub gateway: f64,
    /// The highest share of any node.
    pub busiest_node: f64,
}

/// The wear of flash. Counts are sums over the boards, and `worst_page` is the worst of any board.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct FlashSummary {
    /// The gateways' flash.
    pub gateway: FlashWear,
    /// The nodes' flash.
    pub nodes: FlashWear,
}

/// The figures of one node. Times and power cover the period from the node's first registration
/// until the scenario's `duration`, or the whole duration if the node never registered.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeSummary {
    /// The node's original name.
    pub name: String,
    /// `"push"`, `"pull"` or `"fetch"`.
    pub mode: &'static str,
    /// The distance to the gateway that the scenario placed the node near.
    pub distance_m: f64,
    /// When the node first registered.
    pub joined_s: Option<f64>,
    /// Why the node was last refused, unless it has registered since.
    pub refusal: Option<String>,
    /// Why the node never joined.
    pub unjoined_cause: Option<String>,
    /// The node's share of [`Summary::produced`].
    pub produced: u64,
    /// The node's share of [`Summary::delivered`].
    pub delivered: u64,
    /// The node's share of [`Summary::skipped`].
    pub skipped: u64,
    /// The length of the period that the following figures cover.
    pub window_s: f64,
    /// The time spent transmitting.
    pub transmit_s: f64,
    /// The time spent listening, receiving and detecting channel activity.
    pub receive_s: f64,
    /// The time that the radio spent in standby.
    pub standby_s: f64,
    /// How often the processor woke.
    pub wake_ups: u64,
    /// The mean power.
    pub power_mw: Option<f64>,
    /// The mean power, split by cause.
    pub power_by_cause_mw: BTreeMap<&'static str, f64>,
    /// The energy spent before the first registration.
    pub join_energy_mj: f64,
    /// Page erases in the whole run.
    pub flash_erases: u64,
    /// The gateway at which the node last registered.
    pub gateway: Option<String>,
    /// The firmware version that the node last ran.
    pub firmware: Option<u32>,
    /// The number of calls of the application's methods.
    pub methods_run: u64,
}

impl Transmissions {
    /// Returns each kind of host with its name.
    pub(crate) fn hosts(&self) -> [(&'static str, PacketCounts); 4] {
        [
            ("consumer", self.consumer),
            ("forwarder", self.forwarder),
            ("gateway", self.gateway),
            ("node", self.node),
        ]
    }
}
