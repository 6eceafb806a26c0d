//! The types that make up a [`Status`]. Their field names are the keys of its JSON.

use std::ops::RangeInclusive;

use dsme_lora::ExtendedAddress;
use serde::Serialize;

use super::history::History;
use crate::database::latest::LatestReading;
use crate::reading::Row;
use crate::reading::health::{GatewayReport, LatestReport, NodeReport, Schedule};
use crate::time::{SECOND, Utc, millis};

/// The state of the collector, its outputs and all devices at one time. It prints as tables, and
/// its field names are the keys of the documented JSON.
#[derive(Debug, Serialize)]
pub struct Status {
    pub(crate) now: Utc,
    pub(crate) collector: CollectorStatus,
    pub(crate) outputs: Vec<OutputStatus>,
    pub(crate) gateways: Vec<Gateway>,
    pub(crate) nodes: Vec<Node>,
}

impl Status {
    /// Returns whether there is nothing for an operator to look into.
    pub fn is_well(&self) -> bool {
        let gateways = self.gateways.iter().map(|gateway| &gateway.device.verdict);
        let nodes = self.nodes.iter().map(|node| &node.device.verdict);
        let mut verdicts = gateways.chain(nodes).chain([&self.collector.verdict]);
        verdicts.all(|verdict| matches!(verdict.state, State::Well | State::Unused))
            && self.outputs.iter().all(|output| output.findings.is_empty())
    }
}

/// The overall state of a device, or of the collector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    /// It is heard, and has no findings.
    #[default]
    Well,
    /// It is heard, but needs attention.
    Warning,
    /// It has not been heard for too long, or never.
    Silent,
    /// It is out of service on purpose, so its silence raises no alarm.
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

/// A state with the findings that explain it.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    /// The findings, with the most likely cause first.
    pub(crate) findings: Vec<Finding>,
}

/// One symptom or likely cause.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    /// An identifier for scripts, which stays the same across releases.
    pub(crate) code: &'static str,
    /// The explanation and remedy, for people.
    pub(crate) text: String,
}

pub(super) fn finding(code: &'static str, text: impl Into<String>) -> Finding {
    Finding {
        code,
        text: text.into(),
    }
}

/// Returns how many milliseconds a device with this interval may go unheard: three intervals and
/// two minutes. One lost frame and its retransmission must not count as silence.
pub(super) fn silence_limit(interval_s: f64) -> i64 {
    millis(3.0 * interval_s).saturating_add(120 * SECOND)
}

/// The state of the collector itself.
#[derive(Debug, Serialize)]
pub(crate) struct CollectorStatus {
    #[serde(flatten)]
    pub(crate) verdict: Verdict,
    pub(crate) running: bool,
    pub(crate) started: Option<Utc>,
    pub(crate) links_down: u32,
    /// Why its last write to the database failed, if it did.
    #[serde(skip)]
    pub(super) store_error: Option<String>,
    /// When it last became able to receive.
    #[serde(skip)]
    pub(super) receiving_since: Option<Utc>,
    /// When it last refused a push for its signature.
    #[serde(skip)]
    pub(super) last_refused_push: Option<Utc>,
    /// The age of its heartbeat in milliseconds, if that is overdue.
    #[serde(skip)]
    pub(super) unresponsive_for: Option<i64>,
    /// By how many milliseconds the reader's clock is behind the database, if it is.
    #[serde(skip)]
    pub(super) clock_behind: Option<i64>,
}

/// The state of a queued output, such as MQTT.
#[derive(Debug, Serialize)]
pub(crate) struct OutputStatus {
    pub(crate) name: String,
    /// The address of the output's server.
    pub(crate) target: Option<String>,
    /// One of `starting`, `well` and `failing`, or `off` if no running collector has this output.
    pub(crate) state: String,
    pub(crate) findings: Vec<Finding>,
    /// When the output entered that state, if that is known.
    pub(crate) since: Option<Utc>,
    /// How many readings and health reports it has still to send.
    pub(crate) waiting: i64,
}

/// Whether a device is in its site's device list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listing {
    /// The collector has no device list for the site.
    NoList,
    Listed,
    Unlisted {
        /// When the collector last saw the list change.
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
    /// When the device was first heard. This and `heard` are `None` for a listed device that has
    /// never been heard.
    pub(crate) first_heard: Option<Utc>,
    pub(crate) heard: Option<Utc>,
    #[serde(skip)]
    pub(super) listing: Listing,
}

/// The state of a gateway.
#[derive(Debug, Serialize)]
pub(crate) struct Gateway {
    #[serde(flatten)]
    pub(crate) device: Device,
    pub(crate) health: Option<LatestReport<GatewayReport>>,
    #[serde(skip)]
    pub(super) history: History,
    /// The id of its health stream in the database.
    #[serde(skip)]
    pub(super) health_stream: Option<i64>,
}

impl Gateway {
    pub(super) fn schedule(&self) -> Option<&Schedule> {
        self.health.as_ref()?.report.schedule.as_ref()
    }
}

/// The state of a node.
#[derive(Debug, Serialize)]
pub(crate) struct Node {
    #[serde(flatten)]
    pub(crate) device: Device,
    /// The gateway through which it was last heard.
    pub(crate) gateway: Option<String>,
    /// How often a reading or report is expected from it.
    pub(crate) interval_s: f64,
    /// The mean signal strength of its last few readings. `snr_db` is averaged likewise.
    pub(crate) rssi_dbm: Option<i16>,
    pub(crate) snr_db: Option<i16>,
    /// When the last of those readings was sampled.
    pub(super) signal_time: Option<Utc>,
    pub(crate) health: Option<LatestReport<NodeReport>>,
    /// When the count of its lost readings last rose.
    pub(crate) last_loss: Option<Utc>,
    pub(crate) streams: Vec<Stream>,
    /// How many of its readings are in quarantine.
    pub(crate) quarantined: i64,
    /// When the last of those arrived, and why it was quarantined.
    #[serde(skip)]
    pub(super) last_quarantined: Option<(Utc, String)>,
    /// Its board's address, if the device list has it.
    #[serde(skip)]
    pub(super) address: Option<ExtendedAddress>,
    /// When the first and the last of its neighbours were heard again, if they fell silent together
    /// with it.
    #[serde(skip)]
    pub(super) neighbour_rejoin_times: Option<RangeInclusive<Utc>>,
}

impl Node {
    pub(super) fn silence_limit(&self) -> i64 {
        silence_limit(self.interval_s)
    }

    /// Returns whether the node has been unheard for too long at the time `at`.
    pub(super) fn is_overdue(&self, at: Utc) -> bool {
        (self.device.heard).is_none_or(|heard| at.since(heard) > self.silence_limit())
    }

    /// Returns whether the node is silent now but was not yet overdue at `time`. It is false for a
    /// node that its site's device list lacks.
    pub(super) fn fell_silent_after(&self, time: Option<Utc>, now: Utc) -> bool {
        let is_expected = !matches!(self.device.listing, Listing::Unlisted { .. });
        is_expected && self.is_overdue(now) && time.is_some_and(|time| !self.is_overdue(time))
    }

    /// Returns the sample time of its newest reading or report.
    pub(super) fn last_sampled(&self) -> Option<Utc> {
        self.streams.iter().filter_map(|it| it.latest_time).max()
    }

    /// Returns its sensors' streams, which are all but the health stream.
    pub(crate) fn sensor_streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams
            .iter()
            .filter(|stream| stream.name != icn_dsme::HEALTH_STREAM)
    }

    /// Sums a count over its sensors' streams.
    pub(crate) fn total(&self, count: impl Fn(&Stream) -> i64) -> i64 {
        self.sensor_streams().map(count).sum()
    }
}

/// The counts and the latest reading of one stream.
#[derive(Debug, Serialize)]
pub(crate) struct Stream {
    /// The id in the database, or `None` if no reading of the stream has arrived.
    pub(crate) id: Option<i64>,
    pub(crate) name: String,
    /// How many readings have been stored.
    pub(crate) stored: i64,
    /// How many arrivals repeated a stored reading.
    pub(crate) redundant: i64,
    /// How many readings are known to exist and have not arrived yet.
    pub(crate) missing: i64,
    /// The newest few ranges of missing numbers, with both ends included.
    pub(crate) missing_ranges: Vec<(u32, u32)>,
    /// How many readings the node overwrote before they arrived.
    pub(crate) lost: i64,
    pub(crate) lost_ranges: Vec<(u32, u32)>,
    /// How many arrivals contradicted a stored reading.
    pub(crate) conflicts: i64,
    pub(crate) last_conflict: Option<Utc>,
    #[serde(skip_serializing_if = "is_health")]
    pub(crate) latest: Option<Row>,
    /// The time from which the age of `latest` is counted. It is the sample time, shifted by any
    /// step that the host's clock has made since.
    pub(crate) latest_time: Option<Utc>,
    /// The id, number and times of `latest`.
    #[serde(skip)]
    pub(super) newest: Option<LatestReading>,
}

/// Returns whether `latest` is a health report. That is left out of the JSON, because the node's
/// `health` has the same content.
fn is_health(latest: &Option<Row>) -> bool {
    latest
        .as_ref()
        .is_some_and(|row| row.stream == icn_dsme::HEALTH_STREAM)
}
