//! Reads and checks scenario files.
//!
//! Start at [`file`], which has the schema as serde structs. A file passes through these steps:
//!
//! 1. [`document`] parses the TOML and applies the `--set` overrides.
//! 2. [`layout`] reports unknown and misplaced keys.
//! 3. serde fills the structs, and reads each value with a syntax from [`syntax`].
//! 4. [`resolve`] fills in defaults, checks the values against each other, and has the `capacity`
//!    crate choose the schedule.
//!
//! The result is a [`Scenario`]. This module may use the models, but not the network or the reports.

mod document;
mod error;
mod faults;
mod file;
mod gateways;
mod hosts;
mod intruders;
mod layout;
mod names;
mod nodes;
mod operator_tasks;
mod physics;
mod planning;
mod protocol;
mod recording;
mod renames;
mod resolve;
mod schedule;
mod syntax;
mod words;

use std::path::Path;
use std::sync::Arc;

use dsme_lora::{Region, Schedule};
use icn_dsme::{Label, Profile, StreamName};
use lora_icn_client::TrustPolicy;
use lora_icn_node::Sensor;
use micros::{Duration, Instant};
use trust::{Credentials, SecretKey, SinkKey, SiteAuthority, SoftwareCrypto};

pub use self::error::ScenarioError;
use self::file::ScenarioFile;
pub(crate) use self::gateways::{GatewayInstance, GatewaySpec};
pub(crate) use self::hosts::{ConsumerSpec, ForwarderSpec};
pub(crate) use self::intruders::{Attack, IntruderSpec, RadioAttack, WireAttack};
pub(crate) use self::nodes::{NodeMode, NodeSpec};
pub(crate) use self::operator_tasks::{CommandSpec, UpdateFlaw, UpdateSpec};
pub use self::planning::NodeGroup;
pub(crate) use self::renames::{NodeNaming, Renames};
pub(crate) use self::syntax::format_duration;
use crate::model::energy::EnergyModel;
use crate::model::faults::FaultTimeline;
use crate::model::lorawan::LorawanConfig;
use crate::model::propagation::{Position, Propagation};
use crate::model::random::{Purpose, Random};
use crate::model::sensors::{AnySensor, RecordedSensor, Recording, SensorFactory};
use crate::model::thermometer::Thermometer;
use crate::model::wall_clock::WallClocks;
use crate::model::wire::WireConfig;

/// The default key of a simulated site. It is deliberately public, so that any client can verify
/// and acknowledge simulated readings.
pub const SITE_KEY: SecretKey = SecretKey(*b"LoRa-ICN simulator: not a secret");

/// The last component of [`Scenario::simulation_sink`]. No node or gateway can have this name.
pub const SIMULATION_SINK: &str = "_simulation";

/// The name prefix of the producer that nodes fetch from.
pub(crate) const CONTENT_PREFIX: &str = "content";

/// The network that a scenario simulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Network {
    LoraIcn(Schedule),
    Lorawan,
}

/// A checked scenario with all defaults filled in: everything that determines a run.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) network: Network,
    pub(crate) profile_name: &'static str,
    pub(crate) profile: Profile,
    /// Readings are produced or requested until this time.
    pub(crate) duration: Duration,
    /// How much longer the run goes on after `duration`.
    pub(crate) drain: Duration,
    /// Readings that fall due before this time are left out.
    pub(crate) warm_up_end: Instant,
    pub(crate) seed: u64,
    pub(crate) site: Label,
    pub(crate) site_key: SecretKey,
    pub(crate) region: &'static Region,
    pub(crate) spreading_factor: u8,
    pub(crate) propagation: Propagation,
    pub(crate) wire: WireConfig,
    pub(crate) energy: EnergyModel,
    pub(crate) lorawan: LorawanConfig,
    pub(crate) consumer: ConsumerSpec,
    pub(crate) forwarder: ForwarderSpec,
    /// The settings that all gateways share.
    pub(crate) gateway: GatewaySpec,
    /// One entry for each gateway. There is at least one.
    pub(crate) gateway_instances: Vec<GatewayInstance>,
    /// The operator's commands, sorted by time.
    pub(crate) commands: Vec<CommandSpec>,
    /// The operator's updates, sorted by time.
    pub(crate) updates: Vec<UpdateSpec>,
    /// One entry for each node. There is at least one.
    pub(crate) nodes: Vec<NodeSpec>,
    /// One entry for each `[[nodes]]` table: the values that its nodes replay.
    pub(crate) recordings: Vec<Option<Arc<Recording>>>,
    /// Makes the sensors, if [`Scenario::with_sensors`] has been called.
    pub(crate) sensor_factory: Option<SensorFactory>,
    /// The fault events, together with the event that first switches each board on.
    pub(crate) faults: FaultTimeline,
    pub(crate) clocks: WallClocks,
    pub(crate) renames: Renames,
    pub(crate) intruders: Vec<IntruderSpec>,
}

impl Scenario {
    /// Reads a scenario file. Each override is `KEY=VALUE`, as in `wire.loss=0.05` or
    /// `nodes.0.count=20`.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self, ScenarioError> {
        let file = ScenarioFile::parse(&document::read(path)?, overrides)?;
        resolve::resolve(&file, path.parent().unwrap_or(path))
    }

    /// Parses the text of a scenario file. The CSV files that it names are looked for from the
    /// current folder.
    pub fn parse(text: &str, overrides: &[String]) -> Result<Self, ScenarioError> {
        resolve::resolve(&ScenarioFile::parse(text, overrides)?, Path::new(""))
    }

    /// Returns the length of the run, which is `duration` plus `drain`.
    pub fn end(&self) -> Duration {
        self.duration + self.drain
    }

    /// Returns the site's name.
    pub fn site(&self) -> &str {
        &self.site
    }

    /// Runs the site under `key` instead of [`SITE_KEY`]. Returns `None` if the key is not valid.
    pub fn with_site_key(mut self, key: SecretKey) -> Option<Self> {
        SiteAuthority::new(&SoftwareCrypto, &self.site, &key)?;
        self.site_key = key;
        Some(self)
    }

    /// Returns the prefix that gateways push to when the scenario runs under a real site's key, or
    /// `None` under [`SITE_KEY`]. The real site's collector does not serve that prefix, so it is
    /// never offered a simulated reading.
    pub fn simulation_sink(&self) -> Option<ndn::NameBuf> {
        let prefix = icn_dsme::name_from_words(&[&self.site, SIMULATION_SINK]).ok();
        prefix.filter(|_| self.site_key != SITE_KEY)
    }

    /// Gives each node the sensor that `make` returns for the node's name. A sensor keeps its state
    /// through its node's power cuts, and its values may have up to `payload` bytes.
    pub fn with_sensors<S: Sensor + Send + 'static>(
        mut self,
        make: impl Fn(&str) -> S + Send + Sync + 'static,
    ) -> Self {
        self.sensor_factory = Some(SensorFactory(Arc::new(move |node| Box::new(make(node)))));
        self
    }

    /// Returns a new sensor for the node with this index, in the state in which a run starts it.
    ///
    /// # Panics
    ///
    /// Panics if the scenario has no such node.
    pub fn sensor(&self, index: usize) -> AnySensor {
        let spec = &self.nodes[index];
        match (&self.sensor_factory, &self.recordings[spec.group]) {
            (Some(SensorFactory(make)), _) => make(&Self::node_name(index)),
            (None, Some(recording)) => Box::new(RecordedSensor::new(recording.clone())),
            (None, None) => {
                let random = Random::new(self.seed, Purpose::Sensor, index);
                Box::new(Thermometer::new(spec.payload.into(), random))
            }
        }
    }

    /// Returns the rules by which a consumer verifies this site's Data.
    pub fn trust(&self) -> TrustPolicy {
        let mut trust = TrustPolicy::default();
        trust.anchor = self.profile.secured.then(|| self.authority().anchor());
        let signing = (0..self.nodes.len()).filter(|&index| self.nodes[index].signs);
        trust.signing_nodes = signing.map(Self::node_name).collect();
        trust
    }

    /// Returns the key with which a sink acknowledges readings, if the profile is secured.
    pub fn sink_key(&self) -> Option<SinkKey> {
        self.profile.secured.then(|| self.authority().sink_key())
    }

    /// Returns the names that the nodes start with, in the order of their indices.
    pub fn node_names(&self) -> Vec<String> {
        (0..self.nodes.len()).map(Self::node_name).collect()
    }

    /// Returns names that a consumer can ask for: one of a pull node and one of a push node, as
    /// far as the scenario has such nodes.
    pub fn example_names(&self) -> Vec<String> {
        let example = |(mode, selector)| {
            let node = self.nodes.iter().position(|node| node.mode == mode)?;
            Some(format!("{}/{selector}", self.series_prefix(node)))
        };
        [(NodeMode::Pull, "next"), (NodeMode::Push, "latest")]
            .into_iter()
            .filter_map(example)
            .collect()
    }

    /// Returns the schedule: what `[schedule]` gives, with the rest chosen to fit the load. A
    /// LoRaWAN scenario has none.
    pub fn schedule(&self) -> Option<Schedule> {
        match self.network {
            Network::LoraIcn(schedule) => Some(schedule),
            Network::Lorawan => None,
        }
    }

    /// Returns the signer that makes certificates and access lists with the site's key.
    pub(crate) fn authority(&self) -> SiteAuthority<'_> {
        SiteAuthority::new(&SoftwareCrypto, &self.site, &self.site_key)
            .expect("a site's key is valid")
    }

    /// Returns what provisioning stores on a board with this key, if the profile is secured.
    pub(crate) fn credentials(&self, secret: &SecretKey) -> Option<Credentials> {
        self.profile.secured.then(|| Credentials {
            secret: secret.clone(),
            anchor: self.authority().anchor(),
        })
    }

    /// Returns whether the site must keep anyone out: an intruder, an unlisted or impersonating
    /// node, or a revoked board.
    pub(crate) fn has_unauthorized_parties(&self) -> bool {
        let is_unauthorized = |node: &NodeSpec| !node.is_listed || node.impersonates.is_some();
        !self.intruders.is_empty()
            || self.nodes.iter().any(is_unauthorized)
            || self.faults.has_revocation()
    }

    /// Returns the name that the node with this index starts with.
    pub(crate) fn node_name(index: usize) -> String {
        names::node_name(index)
    }

    /// Returns the index of the node that has `name` at some time of the run.
    pub(crate) fn node_index(&self, name: &str) -> Option<usize> {
        self.renames.node_of(name)
    }

    /// Returns the series and the number of a reading, if `name` is that of a simulated reading.
    pub(crate) fn parse_reading_name(&self, name: ndn::Name<'_>) -> Option<(usize, u32)> {
        let (name, number) = StreamName::parse_with_number(name)?;
        Some((self.renames.series_of(name.node, name.stream)?, number))
    }

    /// Returns the prefix of the names in the series with this index, to which a reading's number
    /// is appended. For a `fetch` node it is the prefix of the content that the node fetches. A
    /// node's first series has the node's index.
    pub(crate) fn series_prefix(&self, index: usize) -> String {
        let series = &self.renames.series[index];
        match self.nodes[series.node].mode {
            NodeMode::Push | NodeMode::Pull => {
                format!("/{}/{}/{}", self.site, series.name, series.stream)
            }
            NodeMode::Fetch if self.profile.mapping.broadcast_data => {
                format!("/{CONTENT_PREFIX}/all")
            }
            NodeMode::Fetch => format!("/{CONTENT_PREFIX}/{}", Self::node_name(index)),
        }
    }

    pub(crate) fn gateway_positions(&self) -> Vec<Position> {
        let gateways = self.gateway_instances.iter();
        gateways.map(|it| Position(it.position_m, 0.0)).collect()
    }

    /// Draws each node's position from the range of distances around its gateway. The same seed
    /// gives the same positions.
    pub(crate) fn node_positions(&self) -> Vec<Position> {
        let position = |(index, node): (usize, &NodeSpec)| {
            let random = &mut Random::new(self.seed, Purpose::Position, index);
            let Position(east, north) = Position::in_ring(node.distance_m, random);
            Position(
                east + self.gateway_instances[node.near_gateway].position_m,
                north,
            )
        };
        self.nodes.iter().enumerate().map(position).collect()
    }

    /// Returns the time from which no more readings of a node are produced or requested.
    pub(crate) fn readings_end(&self, index: usize) -> Instant {
        let leave = self.nodes[index].leave.unwrap_or(Duration::MAX);
        Instant::ZERO + self.duration.min(leave)
    }
}
