//! Runs a scenario with its hosts as separate processes on real links, as the Mininet experiments
//! do.
//!
//! The site is a [`Live`] or real boards, and a [`ConsumerHost`] sends the scenario's requests and
//! receives its pushes. Its [`HostObservations`] are then merged with what the site has logged,
//! into the same report that a simulation gives.
//!
//! This module serves `lora-icn replay`, and may change between releases.

mod consumer_host;
mod discovery;
mod observations;

use micros::Duration;
use ndn::{Capacity, NameBuf, Policy};
use serde::Serialize;

pub use self::consumer_host::{ConsumerHost, NodeTimeout};
pub use self::observations::{HostObservations, Sender};
use crate::error::RunError;
use crate::live::Live;
use crate::model::faults::{Component, FaultEvent};
use crate::network::{SiteEvent, sink_prefix};
use crate::scenario::{NodeMode, Scenario, format_duration};

/// How long [`duration_for`] waits for a simulated node to register.
const MAX_JOIN_TIME: Duration = Duration::from_secs(6 * 3600);

/// Why a scenario cannot be run on real links.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The scenario has faults.
    #[error("only the simulator has faults; take them out with --set 'faults=[]'")]
    Faults,
    #[error(
        "only the simulator has intruders, and nodes that are unlisted or claim a name; take them out"
    )]
    /// The scenario has intruders, or nodes that are unlisted or use another node's name.
    UnauthorizedParties,
    /// The scenario has nodes that fetch content.
    #[error("only the simulator has nodes that fetch; set nodes.mode to pull or push")]
    Fetches,
    #[error(
        "n1 does not register within {} or before the run ends; see what `lora-icn sim` says of it",
        format_duration(MAX_JOIN_TIME)
    )]
    /// The first node does not register in a trial simulation.
    NoJoin,
    /// The simulator cannot run the site.
    #[error(transparent)]
    Run(#[from] RunError),
}

/// The settings of a scenario that are needed to create its links and to set up real boards for it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layout {
    /// The scenario's seed.
    pub seed: u64,
    /// How long readings are produced.
    pub duration_s: f64,
    /// The length of the run, including the drain time.
    pub end_s: f64,
    /// The one-way delay of each link.
    pub delay_s: f64,
    /// The probability that a link loses a packet.
    pub loss: f64,
    /// The name of the protocol profile.
    pub profile: &'static str,
    /// The site's name.
    pub site: String,
    /// The prefix that the gateway pushes to.
    pub sink: String,
    /// Whether the gateway pushes readings.
    pub pushes: bool,
    /// The spreading factor.
    pub sf: u8,
    /// The superframe, multi-superframe and beacon orders (SO, MO and BO).
    pub orders: [u8; 3],
    /// Whether only the first superframe of each cycle has a CAP.
    pub cap_reduction: bool,
    /// The settings of each node.
    pub nodes: Vec<NodeLayout>,
}

/// The settings of one node in a [`Layout`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeLayout {
    /// The node's name.
    pub name: String,
    /// `"push"` or `"pull"`.
    pub mode: &'static str,
    /// The time between two readings.
    pub interval_s: f64,
    /// The longest time that a request or command may wait for the node, if the scenario limits it.
    pub max_delay_s: Option<f64>,
}

impl Layout {
    /// Returns the layout of a scenario, or the reason why only the simulator can run it.
    pub fn of(scenario: &Scenario) -> Result<Self, ReplayError> {
        let config = scenario.schedule().ok_or(RunError::NotLive)?.config();
        let mut faults = scenario.faults.clone();
        if std::iter::from_fn(|| faults.pop(faults.next_at())).any(|(_, to)| to != FaultEvent::Up) {
            return Err(ReplayError::Faults);
        }
        if scenario.has_unauthorized_parties() {
            return Err(ReplayError::UnauthorizedParties);
        }
        if scenario
            .nodes
            .iter()
            .any(|node| node.mode == NodeMode::Fetch)
        {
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
            sf: config.spreading_factor,
            orders: [config.so, config.mo, config.bo],
            cap_reduction: config.cap_reduction,
            nodes: nodes.collect(),
        })
    }
}

/// Returns the policy and the table sizes of the scenario's forwarder.
pub fn forwarder(scenario: &Scenario) -> (Policy, Capacity) {
    (scenario.forwarder.policy, scenario.forwarder.capacity)
}

/// Returns the prefix that the forwarder routes to the gateway, and the prefix that it routes to
/// the consumer's host.
pub fn routes(scenario: &Scenario) -> [NameBuf; 2] {
    let site = icn_dsme::name_from_words(&[scenario.site()]).expect("one label fits a name");
    [site, sink_prefix(scenario)]
}

/// Returns the `duration` that the scenario needs for its first node to produce `transactions`
/// readings. For a simulated node this includes the time to register, which a trial run measures.
/// Real boards have registered before the run starts.
pub fn duration_for(
    scenario: &Scenario,
    transactions: u32,
    has_real_boards: bool,
) -> Result<Duration, ReplayError> {
    let interval = scenario.nodes[0].traffic.interval;
    // An extra half interval includes the last transaction, whatever its jitter.
    let length = interval * u64::from(transactions) + interval / 2;
    if has_real_boards {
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
