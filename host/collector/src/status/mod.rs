//! Whether each node and gateway is well. `lora-icn status`, the page and the metrics all show this.

mod diagnose;
mod read;
mod text;

use serde::Serialize;

use crate::Utc;
use crate::health::{GatewayReport, Latest, NodeReport, Schedule};
use crate::row::Row;

/// The state of a site at one time. It prints as tables, and serialises as documented JSON.
#[derive(Debug, Serialize)]
pub struct Status {
    pub(crate) now: Utc,
    pub(crate) collector: Collector,
    pub(crate) gateways: Vec<Gateway>,
    pub(crate) nodes: Vec<Node>,
}

impl Status {
    /// Whether there is nothing for an operator to look into.
    pub fn is_well(&self) -> bool {
        let gateways = self.gateways.iter().map(|gateway| &gateway.device.verdict);
        let nodes = self.nodes.iter().map(|node| &node.device.verdict);
        let mut verdicts = gateways.chain(nodes).chain([&self.collector.verdict]);
        verdicts.all(|verdict| matches!(verdict.state, State::Well | State::Unused))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    #[default]
    Well,
    Warning,
    Silent,
    /// A silent gateway that no node depends on, such as one that has been replaced.
    Unused,
}

impl State {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Well => "well",
            Self::Warning => "warning",
            Self::Silent => "silent",
            Self::Unused => "unused",
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    /// The most likely cause first.
    pub(crate) findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    /// Stable, for scripts.
    pub(crate) code: &'static str,
    pub(crate) text: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Collector {
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) running: bool,
    pub(crate) started: Option<Utc>,
    pub(crate) links_down: u32,
    #[serde(skip)]
    pub(crate) cannot_store: bool,
}

/// What nodes and gateways have in common.
#[derive(Debug, Serialize)]
pub(crate) struct Device {
    pub(crate) site: String,
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) first_heard: Utc,
    pub(crate) heard: Utc,
}

#[derive(Debug, Serialize)]
pub(crate) struct Gateway {
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) health: Option<Latest<GatewayReport>>,
}

impl Gateway {
    fn schedule(&self) -> Option<&Schedule> {
        self.health.as_ref()?.report.schedule.as_ref()
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Node {
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) gateway: String,
    /// How often something is expected from it.
    pub(crate) interval_s: f64,
    /// The means over its last few readings.
    pub(crate) rssi_dbm: Option<i16>,
    pub(crate) snr_db: Option<i16>,
    pub(crate) health: Option<Latest<NodeReport>>,
    pub(crate) last_loss: Option<Utc>,
    pub(crate) streams: Vec<Stream>,
}

impl Node {
    /// The streams of its sensors.
    pub(crate) fn readings(&self) -> impl Iterator<Item = &Stream> {
        self.streams
            .iter()
            .filter(|stream| stream.name != icn_dsme::HEALTH)
    }

    pub(crate) fn total(&self, count: impl Fn(&Stream) -> i64) -> i64 {
        self.readings().map(count).sum()
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Stream {
    pub(crate) id: Option<i64>,
    pub(crate) name: String,
    pub(crate) stored: i64,
    pub(crate) redundant: i64,
    pub(crate) missing: i64,
    /// The newest few, both ends included.
    pub(crate) missing_ranges: Vec<(u32, u32)>,
    pub(crate) lost: i64,
    pub(crate) lost_ranges: Vec<(u32, u32)>,
    pub(crate) conflicts: i64,
    pub(crate) last_conflict: Option<Utc>,
    #[serde(skip_serializing_if = "is_health")]
    pub(crate) latest: Option<Row>,
}

/// The node's `health` already says all that is in it.
fn is_health(latest: &Option<Row>) -> bool {
    latest
        .as_ref()
        .is_some_and(|row| row.stream == icn_dsme::HEALTH)
}
