//! `[[nodes]]`.

use std::path::Path;
use std::sync::Arc;

use icn_dsme::{Load, MAX_VALUE, Mode};
use micros::Duration;

use super::error::{ScenarioError, problem};
use super::keys::Keys;
use super::recording::Sheets;
use super::values::{
    at_least, choice, distances, duration, format_duration, node_name, switch, whole,
};
use super::{Scenario, physics};
use crate::model::clock::Crystal;
use crate::model::lorawan;
use crate::model::sensors::Recording;
use crate::model::traffic::Traffic;

/// What the gateway's tables hold.
const MAX_NODES: u16 = 1024;

/// Every reading and frame stays in memory until the run ends.
const MAX_READINGS: u64 = 10_000_000;
const MAX_READING_BYTES: u64 = 500_000_000;

/// The longest value that fits, with its Data, in a packet to a node.
const MAX_FETCHED: u16 = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeMode {
    Push,
    Pull,
    /// The node is the consumer, of a producer on the wire.
    Fetch,
}

impl NodeMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Pull => "pull",
            Self::Fetch => "fetch",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NodeSpec {
    /// The index of the table that it comes from.
    pub group: usize,
    pub mode: NodeMode,
    pub traffic: Traffic,
    pub payload: u16,
    /// Whether it signs its own readings.
    pub signs: bool,
    /// Whether the site's operator lists it, under its own name.
    pub is_listed: bool,
    /// The node whose name it uses in place of its own.
    pub impersonates: Option<usize>,
    pub crystal: Crystal,
    pub max_delay: Option<Duration>,
    pub first_slot: Option<u16>,
    pub start: Duration,
    pub leave: Option<Duration>,
    /// From the gateway that it is `near`.
    pub distance_m: [f64; 2],
    pub near_gateway: usize,
    /// An image of this version cannot hear a gateway.
    pub bad_version: Option<u32>,
    /// The product and board of its image, if the scenario gives either.
    pub target: Option<control::Target>,
    /// How often a node that fetches asks again, and after how long.
    pub retries: u8,
    pub retry_interval: Duration,
}

impl NodeSpec {
    /// Its stream, if it has one.
    pub fn load(&self) -> Option<Load> {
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

    /// Its stream as it goes on the air.
    pub fn load_on_air(&self) -> Option<Load> {
        self.load()
            .map(|load| if self.signs { load.signed() } else { load })
    }

    pub fn key_path(&self, key: &str) -> String {
        format!("nodes[{}].{key}", self.group)
    }
}

/// The index of the node called `name`, among `count`.
pub fn index(name: &str, count: usize) -> Option<usize> {
    let number: usize = name.strip_prefix('n')?.parse().ok()?;
    number.checked_sub(1).filter(|&index| index < count)
}

/// Each node, and what each table's nodes replay.
pub fn read(
    keys: &mut Keys,
    gateways: usize,
    folder: &Path,
) -> (Vec<NodeSpec>, Vec<Option<Arc<Recording>>>) {
    let (mut nodes, mut recordings) = (Vec::new(), Vec::new());
    let mut sheets = Sheets::new(folder);
    keys.list("nodes", |keys| {
        let count = usize::from(keys.get("count", whole(0..=MAX_NODES)).unwrap_or(1));
        let spec = read_table(keys, recordings.len(), gateways);
        let recording = sheets.read(keys, spec.payload);
        if recording.is_some() && spec.mode == NodeMode::Fetch {
            let remedy = "remove it, or use mode = \"push\" or \"pull\"";
            keys.refuse(
                "values",
                problem("a node that fetches has no sensor", remedy),
            );
        }
        recordings.push(recording);
        if nodes.len() + count > MAX_NODES.into() {
            let cause = format!(
                "this makes {} nodes, and a gateway holds {MAX_NODES}",
                nodes.len() + count
            );
            return keys.refuse("count", problem(cause, "lower the counts"));
        }
        nodes.extend(std::iter::repeat_n(spec, count));
    });
    if nodes.is_empty() {
        keys.refuse(
            "nodes",
            problem(
                "there are none",
                "add a [[nodes]] table with a count of 1 or more",
            ),
        );
    }
    let count = nodes.len();
    if let Some(node) = nodes.iter().find(|node| node.impersonates >= Some(count)) {
        let remedy = format!("give a name from \"n1\" to \"n{count}\"");
        keys.refuse(
            &node.key_path("claims"),
            problem("there is no such node", remedy),
        );
    }
    (nodes, recordings)
}

fn read_table(keys: &mut Keys, table: usize, gateways: usize) -> NodeSpec {
    let roles = [NodeMode::Push, NodeMode::Pull, NodeMode::Fetch].map(|role| (role.name(), role));
    let role = keys.get("mode", choice(&roles)).unwrap_or(NodeMode::Push);
    let longest = if role == NodeMode::Fetch {
        MAX_FETCHED
    } else {
        MAX_VALUE as u16
    };
    let spec = NodeSpec {
        group: table,
        mode: role,
        traffic: read_traffic(keys),
        payload: keys.get("payload", whole(0..=longest)).unwrap_or(4),
        signs: keys
            .get("sign", choice(&[("gateway", false), ("node", true)]))
            .unwrap_or(false),
        is_listed: keys.get("listed", switch).unwrap_or(true),
        impersonates: keys.get("claims", node_name),
        crystal: physics::crystal(keys, 20.0),
        max_delay: keys.get("max_delay", at_least(Duration::from_millis(1))),
        first_slot: keys.get("first_slot", whole(0..=u16::MAX)),
        start: keys.get("start", duration).unwrap_or_default(),
        leave: keys.get("leave", duration),
        distance_m: keys.get("distance", distances).unwrap_or([100.0; 2]),
        near_gateway: keys
            .get("near", super::gateways::by_name(gateways))
            .unwrap_or(0),
        bad_version: keys.get("bad_version", whole(2..=u32::MAX)),
        target: super::operator_tasks::image_names(keys)
            .map(|[product, board]| control::Target::from_names(&product, &board)),
        retries: keys.get("retries", whole(0..=u8::MAX)).unwrap_or(0),
        retry_interval: keys
            .get("retry_interval", at_least(Duration::from_secs(1)))
            .unwrap_or(Duration::from_secs(120)),
    };
    if spec.leave.is_some_and(|leave| leave <= spec.start) {
        keys.refuse(
            "leave",
            problem(
                "the node has not started by then",
                "give a time after `start`",
            ),
        );
    }
    spec
}

fn read_traffic(keys: &mut Keys) -> Traffic {
    let traffic = Traffic {
        interval: keys
            .get("interval", at_least(Duration::from_secs(1)))
            .unwrap_or(Duration::from_secs(60)),
        jitter: keys.get("jitter", duration).unwrap_or_default(),
        exponential: keys
            .get(
                "arrivals",
                choice(&[("periodic", false), ("exponential", true)]),
            )
            .unwrap_or(false),
    };
    if traffic.jitter > traffic.interval {
        let cause = format!(
            "it is longer than the interval of {}",
            format_duration(traffic.interval)
        );
        keys.refuse(
            "jitter",
            problem(cause, "shorten it, or set arrivals = \"exponential\""),
        );
    }
    traffic
}

pub fn check_size(scenario: &Scenario) -> Result<(), ScenarioError> {
    let count = |node: &NodeSpec| scenario.duration.as_micros() / node.traffic.interval.as_micros();
    let readings: u64 = scenario.nodes.iter().map(count).sum();
    let bytes: u64 = scenario
        .nodes
        .iter()
        .map(|node| count(node) * u64::from(node.payload))
        .sum();
    if readings > MAX_READINGS || bytes > MAX_READING_BYTES {
        let cause = format!(
            "the run would make {readings} readings of {bytes} bytes in all, and the limits are \
             {MAX_READINGS} and {MAX_READING_BYTES}"
        );
        return Err(
            problem(cause, "shorten it, or use fewer nodes or longer intervals").at("duration"),
        );
    }
    Ok(())
}

pub fn check_lorawan(scenario: &Scenario) -> Result<(), ScenarioError> {
    let longest = lorawan::max_payload(scenario.region, scenario.spreading_factor);
    if scenario.gateway_instances.len() > 1 {
        let remedy = "keep one [[gateways]] table, or use network = \"lora-icn\"";
        return Err(problem("the LoRaWAN model has one gateway", remedy).at("gateways"));
    }
    for node in &scenario.nodes {
        if node.mode != NodeMode::Push {
            let remedy = "use \"push\", or network = \"lora-icn\"";
            return Err(
                problem("LoRaWAN class A nodes can only push", remedy).at(node.key_path("mode"))
            );
        }
        if usize::from(node.payload) > longest {
            let cause = format!(
                "the LoRaWAN model carries {longest} bytes at SF{}",
                scenario.spreading_factor
            );
            return Err(problem(cause, "lower it").at(node.key_path("payload")));
        }
    }
    Ok(())
}
