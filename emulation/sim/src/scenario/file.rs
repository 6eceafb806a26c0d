//! The schema of a scenario file: its top-level keys and its sections.
//!
//! Each field is one key. A key that is left out is `None` or takes the struct's `Default`. To add a
//! key, add a field to its section's struct and use it in that struct's `resolve`.

use icn_dsme::{Label, Profile};
use micros::Duration;
use serde::Deserialize;

use super::document;
use super::error::{Problem, ScenarioError};
use super::faults::FaultTable;
use super::gateways::{GatewaySection, GatewayTable};
use super::hosts::{ConsumerSection, ForwarderSection};
use super::intruders::IntruderTable;
use super::layout::{Layout, Section};
use super::nodes::NodeTable;
use super::operator_tasks::{CommandTable, UpdateTable};
use super::physics::{EnergySection, RadioSection, WireSection};
use super::protocol::{LorawanSection, MacSection, MappingSection, ProtocolSection};
use super::schedule::ScheduleSection;
use super::syntax::{Int, Keyword, Name, SECOND, Syntax, Time, TimeFrom};

const MAX_SEED: i128 = u64::MAX as i128;

/// A scenario file as it is written. Each value has been checked by itself, but not yet against
/// the other values.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ScenarioFile {
    /// Readings are produced or requested until this time. Required.
    #[serde(with = "TimeFrom::<SECOND>")]
    pub(super) duration: Option<Duration>,
    /// How much longer the run goes on after `duration`. The default is 10 minutes.
    #[serde(with = "Time")]
    pub(super) drain: Option<Duration>,
    /// Readings that fall due in this first part of `duration` are left out.
    #[serde(with = "Time")]
    pub(super) warm_up: Duration,
    /// The seed of all randomness. The default is 1.
    #[serde(with = "Int::<u64, 0, MAX_SEED>")]
    pub(super) seed: Option<u64>,
    /// The profile, which sets the defaults of other keys.
    #[serde(with = "Keyword::<ProfileName>")]
    pub(super) profile: ProfileName,
    /// The network that is simulated.
    #[serde(with = "Keyword::<NetworkName>")]
    pub(super) network: NetworkName,
    /// The first component of every reading's name. The default is `lora`.
    #[serde(with = "Name")]
    pub(super) site: Option<Label>,
    /// The name of every node's stream. The default is `temp`.
    #[serde(with = "Name")]
    pub(super) stream: Option<Label>,

    pub(super) nodes: Vec<NodeTable>,
    pub(super) gateways: Vec<GatewayTable>,
    pub(super) faults: Vec<FaultTable>,
    pub(super) intruders: Vec<IntruderTable>,
    pub(super) commands: Vec<CommandTable>,
    pub(super) updates: Vec<UpdateTable>,

    pub(super) radio: RadioSection,
    pub(super) wire: WireSection,
    pub(super) energy: EnergySection,
    pub(super) schedule: ScheduleSection,
    pub(super) protocol: ProtocolSection,
    pub(super) mapping: MappingSection,
    pub(super) mac: MacSection,
    pub(super) gateway: GatewaySection,
    pub(super) forwarder: ForwarderSection,
    pub(super) consumer: ConsumerSection,
    pub(super) lorawan: LorawanSection,
}

impl ScenarioFile {
    /// Parses the text of a file, with `--set` overrides applied to it.
    pub(super) fn parse(text: &str, overrides: &[String]) -> Result<Self, ScenarioError> {
        let layout = Self::layout();
        let table = document::parse(text, overrides, &layout.lists())?;
        layout.check(&table)?;
        serde_path_to_error::deserialize(toml::Value::Table(table))
            .map_err(|error| Problem::from_serde(error.inner().message()).at(error.path()))
    }

    /// Lists the sections above, so that unknown keys in them are found.
    fn layout() -> Layout {
        Layout::new::<Self>(&[
            Section::list::<NodeTable>("nodes"),
            Section::list::<GatewayTable>("gateways"),
            Section::list::<FaultTable>("faults"),
            Section::list::<IntruderTable>("intruders"),
            Section::list::<CommandTable>("commands"),
            Section::list::<UpdateTable>("updates"),
            Section::table::<RadioSection>("radio"),
            Section::table::<WireSection>("wire"),
            Section::table::<EnergySection>("energy"),
            Section::table::<ScheduleSection>("schedule"),
            Section::table::<ProtocolSection>("protocol"),
            Section::table::<MappingSection>("mapping"),
            Section::table::<MacSection>("mac"),
            Section::table::<GatewaySection>("gateway"),
            Section::table::<ForwarderSection>("forwarder"),
            Section::table::<ConsumerSection>("consumer"),
            Section::table::<LorawanSection>("lorawan"),
        ])
    }
}

/// The values of the key `profile`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ProfileName {
    /// The protocol as it runs in a real site.
    #[default]
    Default,
    /// The system of chapter 6 of the paper, as published.
    Paper,
}

impl ProfileName {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Paper => "paper",
        }
    }

    pub(super) fn profile(self) -> Profile {
        match self {
            Self::Default => Profile::DEFAULT,
            Self::Paper => Profile::PAPER,
        }
    }
}

/// The values of the key `network`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum NetworkName {
    #[default]
    LoraIcn,
    /// The model of LoRaWAN class A that serves as a baseline.
    Lorawan,
}
