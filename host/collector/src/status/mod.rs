//! Whether each node and gateway is well. `lora-icn status`, the page and the metrics all show this.

mod diagnose;
mod history;
mod read;
mod shared_outage;
mod silence;
mod symptoms;
mod text;

use std::ops::RangeInclusive;

use dsme_lora::ExtendedAddress;
use serde::Serialize;

use self::history::History;
use crate::Utc;
use crate::health::{GatewayReport, LatestReport, NodeReport, Schedule};
use crate::latest::LatestReading;
use crate::row::Row;
use crate::time::{SECOND, millis};

/// The state of a site at one time. It prints as tables, and serialises as documented JSON.
#[derive(Debug, Serialize)]
pub struct Status {
    pub(crate) now: Utc,
    pub(crate) collector: CollectorStatus,
    pub(crate) outputs: Vec<OutputStatus>,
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
            && self.outputs.iter().all(|output| output.findings.is_empty())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    #[default]
    Well,
    Warning,
    Silent,
    /// A device that is out of service on purpose, so that its silence raises no alarm.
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

fn finding(code: &'static str, text: impl Into<String>) -> Finding {
    Finding {
        code,
        text: text.into(),
    }
}

/// How long a device may go unheard. One lost frame and its resend must not count as silence.
fn silence_limit(interval_s: f64) -> i64 {
    millis(3.0 * interval_s).saturating_add(120 * SECOND)
}

#[derive(Debug, Serialize)]
pub(crate) struct CollectorStatus {
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) running: bool,
    pub(crate) started: Option<Utc>,
    pub(crate) links_down: u32,
    #[serde(skip)]
    store_error: Option<String>,
    /// When it last became able to receive.
    #[serde(skip)]
    resumed: Option<Utc>,
    /// When it last refused a push for its signature.
    #[serde(skip)]
    refused: Option<Utc>,
    /// The age of its heartbeat in milliseconds, if that is overdue.
    #[serde(skip)]
    unresponsive_for: Option<i64>,
    /// By how many milliseconds the reader's clock is behind the database, if it is.
    #[serde(skip)]
    clock_behind: Option<i64>,
}

/// Somewhere that the collector sends readings on to, such as an MQTT broker.
#[derive(Debug, Serialize)]
pub(crate) struct OutputStatus {
    pub(crate) name: String,
    pub(crate) target: Option<String>,
    /// `starting`, `well`, `failing`, or `off` if no collector runs with it.
    pub(crate) state: String,
    pub(crate) findings: Vec<Finding>,
    /// When it entered that state, if that is known.
    pub(crate) since: Option<Utc>,
    /// The readings and reports that it has still to take.
    pub(crate) waiting: i64,
}

/// Whether the site's list has a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listing {
    /// The collector has been given no list for its site.
    NoList,
    Listed,
    Unlisted {
        list_changed: Utc,
    },
}

/// What nodes and gateways have in common.
#[derive(Debug, Serialize)]
pub(crate) struct Device {
    pub(crate) site: String,
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    /// Both are `None` for a listed device that has never been heard.
    pub(crate) first_heard: Option<Utc>,
    pub(crate) heard: Option<Utc>,
    #[serde(skip)]
    listing: Listing,
}

#[derive(Debug, Serialize)]
pub(crate) struct Gateway {
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) health: Option<LatestReport<GatewayReport>>,
    #[serde(skip)]
    history: History,
    #[serde(skip)]
    health_stream: Option<i64>,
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
    /// Through which it was last heard.
    pub(crate) gateway: Option<String>,
    /// How often something is expected from it.
    pub(crate) interval_s: f64,
    /// The means over its last few readings.
    pub(crate) rssi_dbm: Option<i16>,
    pub(crate) snr_db: Option<i16>,
    /// When the last of those readings was sampled.
    signal_time: Option<Utc>,
    pub(crate) health: Option<LatestReport<NodeReport>>,
    pub(crate) last_loss: Option<Utc>,
    pub(crate) streams: Vec<Stream>,
    /// Readings that the collector has set aside because `trust.toml` objects to them.
    pub(crate) quarantined: i64,
    /// When the last of those arrived, and what the objection to it was.
    #[serde(skip)]
    last_quarantined: Option<(Utc, String)>,
    /// Its board's address, if the site's list has it.
    #[serde(skip)]
    address: Option<ExtendedAddress>,
    /// If the gateway's other nodes fell silent when this one did, when some of them came back.
    #[serde(skip)]
    others_returned: Option<RangeInclusive<Utc>>,
}

impl Node {
    fn silence_limit(&self) -> i64 {
        silence_limit(self.interval_s)
    }

    fn is_overdue(&self, at: Utc) -> bool {
        (self.device.heard).is_none_or(|heard| at.since(heard) > self.silence_limit())
    }

    /// Whether it is silent now, and was not yet at `time`.
    fn fell_silent_after(&self, time: Option<Utc>, now: Utc) -> bool {
        let is_expected = !matches!(self.device.listing, Listing::Unlisted { .. });
        is_expected && self.is_overdue(now) && time.is_some_and(|time| !self.is_overdue(time))
    }

    /// The sample time of its newest reading or report.
    fn last_sampled(&self) -> Option<Utc> {
        self.streams.iter().filter_map(|it| it.latest_time).max()
    }

    /// The streams of its sensors.
    pub(crate) fn readings(&self) -> impl Iterator<Item = &Stream> {
        self.streams
            .iter()
            .filter(|stream| stream.name != icn_dsme::HEALTH_STREAM)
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
    /// The time from which the age of `latest` counts: its sample time, moved along with any step
    /// that the host's clock has made since.
    pub(crate) latest_time: Option<Utc>,
    #[serde(skip)]
    newest: Option<LatestReading>,
}

/// The node's `health` already says all that is in it.
fn is_health(latest: &Option<Row>) -> bool {
    latest
        .as_ref()
        .is_some_and(|row| row.stream == icn_dsme::HEALTH_STREAM)
}
