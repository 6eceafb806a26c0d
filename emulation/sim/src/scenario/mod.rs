//! A scenario file, read and checked. `docs/simulator.md` lists the keys.

mod column;
mod document;
mod error;
mod faults;
mod gateways;
mod hosts;
mod intruders;
mod keys;
mod nodes;
mod numbers;
mod operator_tasks;
mod physics;
mod protocol;
mod recording;
mod renames;
mod rows;
mod schedule;
mod values;

use std::path::Path;
use std::sync::Arc;

use dsme_lora::{GtsRequirements, Schedule};
use icn_dsme::{Label, Profile, StreamName};
use lora_icn_client::TrustPolicy;
use lora_icn_node::Sensor;
use micros::{Duration, Instant};
use trust::{Credentials, SecretKey, SinkKey, SiteAuthority, SoftwareCrypto};

pub use self::error::ScenarioError;
use self::error::problem;
pub(crate) use self::gateways::GatewayInstance;
pub(crate) use self::hosts::{ConsumerSpec, ForwarderSpec, GatewaySpec};
pub(crate) use self::intruders::{Attack, IntruderSpec, RadioAttack, WireAttack};
use self::keys::Keys;
pub(crate) use self::nodes::{NodeMode, NodeSpec};
pub(crate) use self::operator_tasks::{CommandSpec, UpdateFlaw, UpdateSpec};
pub(crate) use self::renames::{NodeNaming, Renames};
pub(crate) use self::values::format_duration;
use self::values::{at_least, choice, duration, label, whole};
use crate::model::energy::EnergyModel;
use crate::model::faults::FaultTimeline;
use crate::model::lorawan::LorawanConfig;
use crate::model::propagation::{Position, Propagation};
use crate::model::random::{Purpose, Random};
use crate::model::sensors::{AnySensor, RecordedSensor, Recording, SensorFactory};
use crate::model::thermometer::Thermometer;
use crate::model::wall_clock::WallClocks;
use crate::model::wire::WireConfig;

/// The key of a simulated site. It is no secret, so that any client can check and acknowledge.
pub const SITE_KEY: SecretKey = SecretKey(*b"LoRa-ICN simulator: not a secret");

/// The last component of [`Scenario::simulation_sink`]. No node or gateway can have this name.
pub const SIMULATION_SINK: &str = "_simulation";

/// The prefix of the producer that nodes fetch from.
pub(crate) const CONTENT_PREFIX: &str = "content";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Network {
    LoraIcn(Schedule),
    Lorawan,
}

/// Everything that decides a run.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) network: Network,
    pub(crate) profile_name: &'static str,
    pub(crate) profile: Profile,
    pub(crate) duration: Duration,
    pub(crate) drain: Duration,
    /// Readings that fall due before this are left out.
    pub(crate) first_reading: Instant,
    pub(crate) seed: u64,
    pub(crate) site: Label,
    pub(crate) site_key: SecretKey,
    pub(crate) region: &'static dsme_lora::Region,
    pub(crate) spreading_factor: u8,
    pub(crate) propagation: Propagation,
    pub(crate) wire: WireConfig,
    pub(crate) energy: EnergyModel,
    pub(crate) lorawan: LorawanConfig,
    pub(crate) consumer: ConsumerSpec,
    pub(crate) forwarder: ForwarderSpec,
    pub(crate) gateway: GatewaySpec,
    pub(crate) gateway_instances: Vec<GatewayInstance>,
    pub(crate) commands: Vec<CommandSpec>,
    pub(crate) updates: Vec<UpdateSpec>,
    /// One for each node, not for each table.
    pub(crate) nodes: Vec<NodeSpec>,
    /// One for each table.
    pub(crate) recordings: Vec<Option<Arc<Recording>>>,
    pub(crate) sensor_factory: Option<SensorFactory>,
    pub(crate) outages: FaultTimeline,
    pub(crate) clocks: WallClocks,
    pub(crate) renames: Renames,
    pub(crate) intruders: Vec<IntruderSpec>,
}

impl Scenario {
    /// Reads a file. Each override is `KEY=VALUE`, as in `wire.loss=0.05` or `nodes.0.count=20`.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self, ScenarioError> {
        let folder = path.parent().unwrap_or(path);
        Self::parse_in(folder, &document::read(path)?, overrides)
    }

    /// The files that it names are looked for from the current folder.
    pub fn parse(text: &str, overrides: &[String]) -> Result<Self, ScenarioError> {
        Self::parse_in(Path::new(""), text, overrides)
    }

    fn parse_in(folder: &Path, text: &str, overrides: &[String]) -> Result<Self, ScenarioError> {
        let table = document::parse(text, overrides)?;
        let (mut scenario, given) = keys::read(table, |keys| read(keys, folder))?;
        nodes::check_size(&scenario)?;
        let errand = [
            ("commands", scenario.commands.len()),
            ("updates", scenario.updates.len()),
        ];
        if let Some((key, _)) = errand.into_iter().find(|(_, count)| *count > 0)
            && !(given.is_some() && scenario.profile.secured && scenario.profile.custody)
        {
            let remedy = "remove them, or use the default network and profile";
            return Err(problem("they need a site's key, and custody", remedy).at(key));
        }
        match given {
            Some(given) => {
                scenario.network = Network::LoraIcn(schedule::choose(&scenario, &given)?)
            }
            None if scenario.has_unauthorized_parties() => {
                let cause = "the LoRaWAN model has no list of nodes and no keys";
                let remedy = "remove [[intruders]], `listed`, `claims` and faults that revoke";
                return Err(problem(cause, remedy).at("network"));
            }
            None if scenario.outages.needs_flash() => {
                let remedy = "remove the faults node-rename and flash-bit";
                return Err(problem("the LoRaWAN model has no flash", remedy).at("network"));
            }
            None => nodes::check_lorawan(&scenario)?,
        }
        Ok(scenario)
    }

    /// The length of the run: `duration` and `drain`.
    pub fn end(&self) -> Duration {
        self.duration + self.drain
    }

    pub fn site(&self) -> &str {
        &self.site
    }

    /// Runs the site under this key instead of [`SITE_KEY`]. None if it is not a valid one.
    pub fn with_site_key(mut self, key: SecretKey) -> Option<Self> {
        SiteAuthority::new(&SoftwareCrypto, &self.site, &key)?;
        self.site_key = key;
        Some(self)
    }

    /// Under a real site's key, gateways push to this prefix in place of the usual one. The site's
    /// collector does not receive there, so it is never offered a simulated reading.
    pub fn simulation_sink(&self) -> Option<ndn::NameBuf> {
        let prefix = icn_dsme::name_from_words(&[&self.site, SIMULATION_SINK]).ok();
        prefix.filter(|_| self.site_key != SITE_KEY)
    }

    /// Gives each node the sensor that `make` returns for its name. A sensor lasts through its
    /// node's power cuts, and its values have up to `payload` bytes.
    pub fn with_sensors<S: Sensor + Send + 'static>(
        mut self,
        make: impl Fn(&str) -> S + Send + Sync + 'static,
    ) -> Self {
        self.sensor_factory = Some(SensorFactory(Arc::new(move |node| Box::new(make(node)))));
        self
    }

    /// A new sensor for a node, as a run would give it.
    #[doc(hidden)]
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

    /// What a consumer of this site demands of its Data.
    pub fn trust(&self) -> TrustPolicy {
        let mut trust = TrustPolicy::default();
        trust.anchor = self.profile.secured.then(|| self.authority().anchor());
        let signing = (0..self.nodes.len()).filter(|&index| self.nodes[index].signs);
        trust.signing_nodes = signing.map(Self::node_name).collect();
        trust
    }

    /// What a sink of this site acknowledges with, if the profile is secured.
    pub fn sink_key(&self) -> Option<SinkKey> {
        self.profile.secured.then(|| self.authority().sink_key())
    }

    pub(crate) fn authority(&self) -> SiteAuthority<'_> {
        SiteAuthority::new(&SoftwareCrypto, &self.site, &self.site_key)
            .expect("a site's key is valid")
    }

    /// What provisioning leaves on a board with this key.
    pub(crate) fn credentials(&self, secret: &SecretKey) -> Option<Credentials> {
        self.profile.secured.then(|| Credentials {
            secret: secret.clone(),
            anchor: self.authority().anchor(),
        })
    }

    /// Whether the site has anybody to keep out.
    pub(crate) fn has_unauthorized_parties(&self) -> bool {
        let is_outsider = |node: &NodeSpec| !node.is_listed || node.impersonates.is_some();
        !self.intruders.is_empty()
            || self.nodes.iter().any(is_outsider)
            || self.outages.has_revocation()
    }

    pub fn node_names(&self) -> Vec<String> {
        (0..self.nodes.len()).map(Self::node_name).collect()
    }

    /// A name worth asking for, for each kind of node that has readings.
    pub fn example_names(&self) -> Vec<String> {
        let example = |(role, which)| {
            let node = self.nodes.iter().position(|node| node.mode == role)?;
            Some(format!("{}/{which}", self.series_prefix(node)))
        };
        [(NodeMode::Pull, "next"), (NodeMode::Push, "latest")]
            .into_iter()
            .filter_map(example)
            .collect()
    }

    /// The schedule: what the scenario gives of it, and the rest chosen to fit the load. LoRaWAN
    /// has none.
    pub fn schedule(&self) -> Option<Schedule> {
        match self.network {
            Network::LoraIcn(schedule) => Some(schedule),
            Network::Lorawan => None,
        }
    }

    /// The slots that the gateway would lease to each node under a schedule.
    pub fn needs(&self, schedule: &Schedule) -> Vec<GtsRequirements> {
        let needs = |node: &NodeSpec| {
            icn_dsme::gts_requirements(
                &self.profile,
                schedule,
                node.load_on_air().as_slice(),
                node.max_delay,
                node.first_slot,
            )
        };
        self.nodes.iter().map(needs).collect()
    }

    pub(crate) fn node_name(index: usize) -> String {
        format!("n{}", index + 1)
    }

    pub(crate) fn node_index(&self, name: &str) -> Option<usize> {
        self.renames.node_of(name)
    }

    /// The series and number of a reading of this scenario's sensors.
    pub(crate) fn parse_reading_name(&self, name: ndn::Name<'_>) -> Option<(usize, u32)> {
        let (name, number) = StreamName::parse_with_number(name)?;
        Some((self.renames.series_of(name.node, name.stream)?, number))
    }

    /// The names of a series that a node produces or fetches, without their number. A node's first
    /// series has the node's index.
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
        Vec::from_iter(
            self.gateway_instances
                .iter()
                .map(|it| Position(it.position_m, 0.0)),
        )
    }

    pub(crate) fn node_positions(&self) -> Vec<Position> {
        let place = |(index, node): (usize, &NodeSpec)| {
            let random = &mut Random::new(self.seed, Purpose::Position, index);
            let Position(east, north) = Position::in_ring(node.distance_m, random);
            Position(
                east + self.gateway_instances[node.near_gateway].position_m,
                north,
            )
        };
        self.nodes.iter().enumerate().map(place).collect()
    }

    /// A node's readings are produced or requested before this.
    pub(crate) fn readings_end(&self, index: usize) -> Instant {
        Instant::ZERO
            + self
                .duration
                .min(self.nodes[index].leave.unwrap_or(Duration::MAX))
    }
}

/// The scenario, short of its schedule, and what the file says of that unless it is for LoRaWAN.
fn read(keys: &mut Keys, folder: &Path) -> (Scenario, Option<schedule::Given>) {
    let is_paper = keys
        .get("profile", choice(&[("default", false), ("paper", true)]))
        .unwrap_or(false);
    let is_lorawan = keys
        .get("network", choice(&[("lora-icn", false), ("lorawan", true)]))
        .unwrap_or(false);
    let length = keys
        .require("duration", "24h", at_least(Duration::from_secs(1)))
        .unwrap_or(values::LONGEST);
    let drain = keys
        .get("drain", duration)
        .unwrap_or(Duration::from_secs(600));
    let warm_up = keys.get("warm_up", duration).unwrap_or_default();
    if warm_up >= length {
        let remedy = "shorten it, or lengthen `duration`, which includes it";
        keys.refuse("warm_up", problem("it leaves no time for readings", remedy));
    }
    let site = keys
        .get("site", label)
        .unwrap_or_else(|| "lora".parse().expect("a valid label"));
    if site.as_str() == CONTENT_PREFIX || site.as_str().starts_with("localho") {
        keys.refuse(
            "site",
            problem("this name is reserved", "choose another, as in \"lora\""),
        );
    }
    let stream = keys
        .get("stream", label)
        .unwrap_or_else(|| "temp".parse().expect("a valid label"));
    if stream.as_str() == icn_dsme::HEALTH_STREAM {
        let remedy = "choose another, as in \"temp\"";
        keys.refuse(
            "stream",
            problem("nodes report on themselves there", remedy),
        );
    }
    let stations = gateways::read(keys);
    let (nodes, recordings) = nodes::read(keys, stations.len(), folder);
    let profile = protocol::read(
        keys,
        if is_paper {
            Profile::PAPER
        } else {
            Profile::DEFAULT
        },
        &nodes,
    );
    let (spreading_factor, propagation) = keys.section("radio", physics::radio);
    let gateway = keys.section("gateway", |keys| hosts::gateway(keys, is_paper, &nodes));
    let given = keys.section("schedule", schedule::read);
    let (outages, clocks, renames) =
        faults::read(keys, length, (&gateway, &stations), (&nodes, &stream));
    let scenario = Scenario {
        network: Network::Lorawan,
        profile_name: if is_paper { "paper" } else { "default" },
        profile,
        duration: length,
        drain,
        first_reading: Instant::ZERO + warm_up,
        seed: keys.get("seed", whole(0..=u64::MAX)).unwrap_or(1),
        site,
        site_key: SITE_KEY,
        region: dsme_lora::region::DEFAULT,
        spreading_factor,
        propagation,
        wire: keys.section("wire", physics::wire),
        energy: keys.section("energy", physics::energy),
        lorawan: keys.section("lorawan", protocol::lorawan),
        consumer: keys.section("consumer", |keys| hosts::consumer(keys, is_paper)),
        forwarder: keys.section("forwarder", |keys| hosts::forwarder(keys, is_paper)),
        outages,
        clocks,
        renames,
        intruders: intruders::read(keys, length + drain),
        commands: operator_tasks::commands(keys, length, nodes.len()),
        updates: operator_tasks::updates(keys, nodes.len()),
        gateway,
        gateway_instances: stations,
        nodes,
        recordings,
        sensor_factory: None,
    };
    (scenario, (!is_lorawan).then_some(given))
}
