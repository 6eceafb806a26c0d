//! A scenario whose hosts are separate processes on real links, as in Mininet.
//!
//! The site is a [`Live`] or real boards, and the consumer's host a [`Player`]. What the player
//! has [`Observed`] is then joined with what the site saw, into the simulator's own report.

mod observed;
mod player;

use micros::Duration;
use ndn::{Capacity, NameBuf, Policy};
use serde::Serialize;

pub use self::observed::{HostObservations, Sender};
pub use self::player::{ConsumerHost, NodeTimeout};
use super::hosts::sink_prefix;
use crate::live::{SiteEvent, Live};
use crate::model::faults::{FaultEvent, Component};
use crate::run::RunError;
use crate::scenario::{NodeMode, Scenario, format_duration};

/// How long a simulated node may take to register before `duration_for` gives up.
const MAX_JOIN_TIME: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    #[error("only the simulator has faults; take them out with --set 'faults=[]'")]
    Faults,
    #[error(
        "only the simulator has intruders, and nodes that are unlisted or claim a name; take them out"
    )]
    UnauthorizedParties,
    #[error("only the simulator has nodes that fetch; set nodes.mode to pull or push")]
    Fetches,
    #[error(
        "n1 does not register within {} or before the run ends; see what `lora-icn sim` says of it",
        format_duration(MAX_JOIN_TIME)
    )]
    NoJoin,
    #[error(transparent)]
    Run(#[from] RunError),
}

/// What it takes to lay out a scenario's links, and to set up boards for it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layout {
    pub seed: u64,
    pub duration_s: f64,
    pub end_s: f64,
    pub delay_s: f64,
    pub loss: f64,
    pub profile: &'static str,
    pub site: String,
    pub sink: String,
    pub pushes: bool,
    pub sf: u8,
    /// SO, MO and BO.
    pub orders: [u8; 3],
    pub cap_reduction: bool,
    pub nodes: Vec<NodeLayout>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeLayout {
    pub name: String,
    pub mode: &'static str,
    pub interval_s: f64,
    pub max_delay_s: Option<f64>,
}

impl Layout {
    pub fn of(scenario: &Scenario) -> Result<Self, ReplayError> {
        let orders = scenario.schedule().ok_or(RunError::NotLive)?.config();
        let mut outages = scenario.outages.clone();
        if std::iter::from_fn(|| outages.pop(outages.next_at())).any(|(_, to)| to != FaultEvent::Up) {
            return Err(ReplayError::Faults);
        }
        if scenario.has_unauthorized_parties() {
            return Err(ReplayError::UnauthorizedParties);
        }
        if scenario.nodes.iter().any(|node| node.mode == NodeMode::Fetch) {
            return Err(ReplayError::Fetches);
        }
        let nodes = scenario.nodes.iter().zip(scenario.node_names());
        let nodes = nodes.map(|(node, name)| NodeLayout {
            name,
            mode: node.mode.name(),
            interval_s: node.traffic.interval.as_secs_f64(),
            max_delay_s: node.max_delay.map(Duration::as_secs_f64),
        });
        Ok(Self {
            seed: scenario.seed,
            duration_s: scenario.duration.as_secs_f64(),
            end_s: scenario.end().as_secs_f64(),
            delay_s: scenario.wire.delay.as_secs_f64(),
            loss: scenario.wire.loss,
            profile: scenario.profile_name,
            site: scenario.site().into(),
            sink: sink_prefix(scenario).to_string(),
            pushes: scenario.gateway.pushes,
            sf: orders.spreading_factor,
            orders: [orders.so, orders.mo, orders.bo],
            cap_reduction: orders.cap_reduction,
            nodes: nodes.collect(),
        })
    }
}

/// The rules and tables of the scenario's forwarder.
pub fn forwarder(scenario: &Scenario) -> (Policy, Capacity) {
    (scenario.forwarder.policy, scenario.forwarder.capacity)
}

/// The prefixes that the forwarder routes to the gateway, and to the consumer's host.
pub fn routes(scenario: &Scenario) -> [NameBuf; 2] {
    let site = icn_dsme::name_from_words(&[scenario.site()]).expect("one label fits a name");
    [site, sink_prefix(scenario)]
}

/// The `duration` that gives the first node so many transactions. A simulated node registers
/// first, and boards have done so before the start.
pub fn duration_for(
    scenario: &Scenario,
    transactions: u32,
    has_boards: bool,
) -> Result<Duration, ReplayError> {
    let interval = scenario.nodes[0].traffic.interval;
    // Half an interval more takes in the last one, whatever its jitter.
    let length = interval * u64::from(transactions) + interval / 2;
    if has_boards {
        return Ok(length);
    }
    let mut site = Live::new(scenario, 1)?;
    while !site.is_over() && site.next_deadline() < MAX_JOIN_TIME {
        let due = site.next_deadline();
        site.advance(due)?;
        while let Some(notice) = site.pop_notice() {
            if (notice.component, notice.event) == (Component::Node(0), SiteEvent::Registered) {
                return Ok(notice.at + length);
            }
        }
    }
    Err(ReplayError::NoJoin)
}
