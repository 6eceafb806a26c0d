//! The list `[[nodes]]`, in which each table describes a group of nodes with the same settings.

use std::path::Path;
use std::sync::Arc;

use capacity::Traffic;
use icn_dsme::{Label, Load, MAX_VALUE, Mode, Unit};
use micros::Duration;
use serde::Deserialize;

use super::error::{ScenarioError, for_each_table};
use super::names::{NodeName, gateway_index};
use super::operator_tasks::product_and_board;
use super::recording::{CsvFiles, DecimalMark, RecordingSource};
use super::syntax::{
    Distance, Int, Keyword, MAX_U32, MILLISECOND, Name, Number, SECOND, Switch, Syntax, Text, Time,
    TimeFrom, UnitName, format_duration, parse_int,
};
use crate::model::clock::Crystal;
use crate::model::sensors::Recording;

/// The most nodes of a scenario: as many as one gateway's node table holds.
const MAX_NODES: i128 = lora_icn_gateway::MAX_NODES as i128;

const MAX_PAYLOAD: i128 = MAX_VALUE as i128;

/// The longest `payload` of a `fetch` node. The whole Data must fit in one packet to the node.
const MAX_FETCHED_PAYLOAD: i128 = 160;

/// `[[nodes]]`: a group of nodes with the same settings. Nodes are named `n1`, `n2` and so on
/// across all tables.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct NodeTable {
    /// The number of nodes in the group.
    #[serde(with = "Int::<usize, 0, MAX_NODES>")]
    count: usize,
    /// Whether the nodes push readings, are pulled, or fetch.
    #[serde(with = "Keyword::<NodeMode>")]
    mode: NodeMode,
    /// The time between readings.
    #[serde(with = "TimeFrom::<SECOND>")]
    interval: Duration,
    /// Each reading is moved by up to this much, earlier or later.
    #[serde(with = "Time")]
    jitter: Duration,
    /// How the times between readings are distributed.
    #[serde(with = "Keyword::<Arrivals>")]
    arrivals: Arrivals,
    /// The length of a value in bytes.
    #[serde(with = "Int::<u16, 0, MAX_PAYLOAD>")]
    payload: u16,

    /// A CSV file whose values the nodes replay, relative to the scenario file's folder.
    #[serde(with = "Text")]
    values: Option<String>,
    /// The heading of the column to replay.
    #[serde(with = "Text")]
    column: Option<String>,
    /// The decimal mark of the file. It is needed only where the numbers are ambiguous.
    #[serde(with = "Keyword::<DecimalMark>")]
    decimal: Option<DecimalMark>,
    /// The unit of the replayed values.
    #[serde(with = "UnitName")]
    unit: Option<Unit>,

    /// Who signs the readings.
    #[serde(with = "Keyword::<SignedBy>")]
    sign: SignedBy,
    /// Whether the nodes are on the site's node list.
    #[serde(with = "Switch")]
    listed: bool,
    /// The name of another node that these nodes impersonate, by using it in place of their own.
    #[serde(with = "NodeName")]
    claims: Option<usize>,

    /// Each clock's error is drawn from plus or minus this.
    #[serde(with = "Number::<0, 100_000>")]
    drift_ppm: f64,
    /// A fixed error that is added to the drawn one.
    #[serde(with = "Number::<-100_000, 100_000>")]
    offset_ppm: f64,
    /// The longest wait for a downlink slot. Without it the gateway chooses.
    #[serde(with = "TimeFrom::<MILLISECOND>")]
    max_delay: Option<Duration>,
    /// The GTS at which the gateway starts to search for a node's slots.
    #[serde(with = "Int::<u16, 0, 65_535>")]
    first_slot: Option<u16>,

    /// When the nodes are switched on.
    #[serde(with = "Time")]
    start: Duration,
    /// When the nodes stop sampling, release their slots and disassociate.
    #[serde(with = "Time")]
    leave: Option<Duration>,
    /// The distance from the gateway, or a ring over which the nodes are spread evenly.
    #[serde(with = "Distance")]
    distance: [f64; 2],
    /// The gateway that `distance` is measured from. The default is the first.
    #[serde(with = "Name")]
    near: Option<Label>,

    /// A firmware version with which the nodes find no gateway, so that an update to it is rolled
    /// back.
    #[serde(with = "Int::<u32, 2, MAX_U32>")]
    bad_version: Option<u32>,
    /// The product that an image must name to be accepted.
    #[serde(with = "Name")]
    product: Option<Label>,
    /// The board that an image must name to be accepted.
    #[serde(with = "Name")]
    board: Option<Label>,

    /// How many times a `fetch` node repeats an unanswered Interest.
    #[serde(with = "Int::<u8, 0, 255>")]
    retries: u8,
    /// The time between those repeats.
    #[serde(with = "TimeFrom::<SECOND>")]
    retry_interval: Duration,
}

impl Default for NodeTable {
    fn default() -> Self {
        Self {
            count: 1,
            mode: NodeMode::Push,
            interval: Duration::from_secs(60),
            jitter: Duration::ZERO,
            arrivals: Arrivals::Periodic,
            payload: 4,
            values: None,
            column: None,
            decimal: None,
            unit: None,
            sign: SignedBy::Gateway,
            listed: true,
            claims: None,
            drift_ppm: 20.0,
            offset_ppm: 0.0,
            max_delay: None,
            first_slot: None,
            start: Duration::ZERO,
            leave: None,
            distance: [100.0; 2],
            near: None,
            bad_version: None,
            product: None,
            board: None,
            retries: 0,
            retry_interval: Duration::from_secs(120),
        }
    }
}

/// What a simulated node does: the values of the key `mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodeMode {
    /// The node samples by its own clock.
    Push,
    /// The node samples when the consumer asks for its next reading.
    Pull,
    /// The node is a consumer: it fetches content from a producer on the wired network.
    Fetch,
}

impl NodeMode {
    /// Returns the mode's keyword.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Pull => "pull",
            Self::Fetch => "fetch",
        }
    }
}

/// The values of the key `arrivals`.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Arrivals {
    Periodic,
    /// A Poisson process, with `interval` as the mean.
    Exponential,
}

/// The values of the key `sign`.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SignedBy {
    Gateway,
    Node,
}

/// The settings of one simulated node. A field without a comment is described in [`NodeTable`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeSpec {
    /// The index of the `[[nodes]]` table that describes the node.
    pub group: usize,
    pub mode: NodeMode,
    pub traffic: Traffic,
    pub payload: u16,
    /// The node signs its own readings.
    pub signs: bool,
    /// The site's node list has the node, under its own name.
    pub is_listed: bool,
    /// The index of the node whose name this node uses in place of its own.
    pub impersonates: Option<usize>,
    pub crystal: Crystal,
    pub max_delay: Option<Duration>,
    pub first_slot: Option<u16>,
    pub start: Duration,
    pub leave: Option<Duration>,
    /// The nearest and the farthest distance from `near_gateway` at which the node may be placed.
    pub distance_m: [f64; 2],
    /// The index of the gateway that `distance_m` is measured from.
    pub near_gateway: usize,
    pub bad_version: Option<u32>,
    /// The product and board of the node's image, if the scenario gives either.
    pub target: Option<control::Target>,
    pub retries: u8,
    pub retry_interval: Duration,
}

impl NodeSpec {
    /// Returns the traffic of the node's stream. A node that fetches has no stream.
    pub(crate) fn load(&self) -> Option<Load> {
        let mode = match self.mode {
            NodeMode::Push => Mode::Push,
            NodeMode::Pull => Mode::Pull,
            NodeMode::Fetch => return None,
        };
        Some(Load {
            mode,
            interval: self.traffic.interval,
            size: self.payload,
        })
    }

    /// Returns the path of a key in the node's table, such as `nodes[0].count`.
    pub(crate) fn key_path(&self, key: &str) -> String {
        format!("nodes[{}].{key}", self.group)
    }
}

/// The nodes of all tables.
pub(super) struct Nodes {
    /// One entry for each node.
    pub specs: Vec<NodeSpec>,
    /// One entry for each table: the values that its nodes replay.
    pub recordings: Vec<Option<Arc<Recording>>>,
}

/// Expands the tables into single nodes, and reads the CSV files that they name from `folder`.
pub(super) fn resolve(
    tables: &[NodeTable],
    gateway_count: usize,
    folder: &Path,
) -> Result<Nodes, ScenarioError> {
    let (mut specs, mut recordings) = (Vec::new(), Vec::new());
    let mut files = CsvFiles::default();
    for_each_table("nodes", tables, |table| {
        let spec = table.resolve(recordings.len(), gateway_count)?;
        recordings.push(table.read_recording(folder, &mut files)?);
        let total = specs.len() + table.count;
        if total > MAX_NODES as usize {
            let cause = format!("this makes {total} nodes, and a gateway holds {MAX_NODES}");
            return Err(ScenarioError::new("count", cause, "lower the counts"));
        }
        specs.resize(total, spec);
        Ok(())
    })?;

    let count = specs.len();
    if count == 0 {
        let remedy = "add a [[nodes]] table with a count of 1 or more";
        return Err(ScenarioError::new("nodes", "there are none", remedy));
    }
    if let Some(node) = specs.iter().find(|node| node.impersonates >= Some(count)) {
        let remedy = format!("give a name from \"n1\" to \"n{count}\"");
        return Err(ScenarioError::new(
            node.key_path("claims"),
            "there is no such node",
            remedy,
        ));
    }
    Ok(Nodes { specs, recordings })
}

impl NodeTable {
    fn resolve(&self, group: usize, gateway_count: usize) -> Result<NodeSpec, ScenarioError> {
        self.validate()?;
        let near_gateway = match &self.near {
            Some(name) => gateway_index(name, gateway_count).map_err(|it| it.at("near"))?,
            None => 0,
        };
        let target = (self.product.is_some() || self.board.is_some()).then(|| {
            let [product, board] = product_and_board(&self.product, &self.board);
            control::Target::from_names(&product, &board)
        });
        Ok(NodeSpec {
            group,
            mode: self.mode,
            traffic: Traffic {
                interval: self.interval,
                jitter: self.jitter,
                exponential: self.arrivals == Arrivals::Exponential,
            },
            payload: self.payload,
            signs: self.sign == SignedBy::Node,
            is_listed: self.listed,
            impersonates: self.claims,
            crystal: Crystal {
                drift_ppm: self.drift_ppm,
                offset_ppm: self.offset_ppm,
            },
            max_delay: self.max_delay,
            first_slot: self.first_slot,
            start: self.start,
            leave: self.leave,
            distance_m: self.distance,
            near_gateway,
            bad_version: self.bad_version,
            target,
            retries: self.retries,
            retry_interval: self.retry_interval,
        })
    }

    /// Checks the keys whose ranges depend on other keys of the table.
    fn validate(&self) -> Result<(), ScenarioError> {
        if self.jitter > self.interval {
            return Err(ScenarioError::new(
                "jitter",
                format!(
                    "it is longer than the interval of {}",
                    format_duration(self.interval)
                ),
                "shorten it, or set arrivals = \"exponential\"",
            ));
        }
        if self.mode == NodeMode::Fetch {
            parse_int::<u16>(&i64::from(self.payload).into(), 0..=MAX_FETCHED_PAYLOAD)
                .map_err(|problem| problem.at("payload"))?;
        }
        if self.leave.is_some_and(|leave| leave <= self.start) {
            let cause = "the node has not started by then";
            return Err(ScenarioError::new(
                "leave",
                cause,
                "give a time after `start`",
            ));
        }
        Ok(())
    }

    /// Reads the values that the table's nodes replay, if it names a file.
    fn read_recording(
        &self,
        folder: &Path,
        files: &mut CsvFiles,
    ) -> Result<Option<Arc<Recording>>, ScenarioError> {
        let Some(file) = &self.values else {
            if self.column.is_some() || self.decimal.is_some() || self.unit.is_some() {
                let remedy = "name the CSV file that `column`, `decimal` and `unit` describe";
                return Err(ScenarioError::new("values", "missing", remedy));
            }
            return Ok(None);
        };
        let source = RecordingSource {
            path: &folder.join(file),
            heading: self.column.as_deref(),
            decimal_mark: self.decimal,
            unit: self.unit.unwrap_or_default(),
            value_len: self.payload,
        };
        let recording = (files.read(&source))
            .map_err(|problem| problem.at(format!("values, {}", source.path.display())))?;
        if self.mode == NodeMode::Fetch {
            let remedy = "remove it, or use mode = \"push\" or \"pull\"";
            return Err(ScenarioError::new(
                "values",
                "a node that fetches has no sensor",
                remedy,
            ));
        }
        Ok(Some(Arc::new(recording)))
    }
}
