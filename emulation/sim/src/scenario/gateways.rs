//! The section `[gateway]`, with the settings that all gateways share, and the list `[[gateways]]`,
//! with a table for each gateway.

use dsme_lora::{Placement, Region};
use icn_dsme::Label;
use micros::Duration;
use ndn::Policy;
use serde::Deserialize;

use super::error::{ScenarioError, for_each_table};
use super::hosts::{Asked, PolicyKeys};
use super::names::gateway_name;
use super::syntax::{
    Distance, Int, MILLISECOND, NoValue, Number, Off, Or, Switch, Syntax, Time, TimeFrom, parse_int,
};
use crate::model::clock::Crystal;
use crate::model::wire::SerialConfig;

const MAX_GATEWAYS: usize = 8;
const MAX_BEACON_SLOT: i128 = MAX_GATEWAYS as i128 - 1;

/// The default PAN id of the first gateway. The others count up from it.
const FIRST_PAN: u16 = 0x1C17;

/// `[gateway]`: the settings that all gateways share.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct GatewaySection {
    /// When the gateways are switched on.
    #[serde(with = "Time")]
    start: Duration,
    /// Whether a gateway pushes readings to the sink. The default is true.
    #[serde(with = "Switch")]
    push: Option<bool>,
    /// The speed of the serial line, or `off` for a line without delay. The default is 115,200.
    #[serde(with = "Or::<Int<u32, 1200, 1_000_000_000>, Off>")]
    baud: Option<Option<u32>>,
    /// The bytes that may wait for the serial line. The default is 4,096.
    #[serde(with = "Int::<usize, 1600, 1_000_000>")]
    serial_queue: Option<usize>,
    /// The clock's error is drawn from plus or minus this. The default is the lowest `drift_ppm` of
    /// any node.
    #[serde(with = "Number::<0, 100_000>")]
    drift_ppm: Option<f64>,
    /// A fixed error that is added to the drawn one.
    #[serde(with = "Number::<-100_000, 100_000>")]
    offset_ppm: f64,

    // These keys configure the gateway's own forwarder, as those of `[forwarder]` do.
    #[serde(with = "Or::<TimeFrom<MILLISECOND>, Asked>")]
    lifetime: Option<Option<Duration>>,
    #[serde(with = "Or::<TimeFrom<MILLISECOND>, Off>")]
    max_lifetime: Option<Option<Duration>>,
    #[serde(with = "Switch")]
    aggregate: Option<bool>,
    #[serde(with = "Int::<u8, 0, 255>")]
    retransmissions: Option<u8>,
    #[serde(with = "TimeFrom::<MILLISECOND>")]
    retransmit_interval: Option<Duration>,
}

/// The settings that all simulated gateways share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GatewaySpec {
    pub policy: Policy,
    pub start: Duration,
    pub crystal: Crystal,
    pub serial: SerialConfig,
    /// The gateway pushes readings to the sink. Otherwise it only stores and serves them.
    pub pushes: bool,
}

impl GatewaySection {
    /// Fills in the defaults. Under the `paper` profile they are those of the paper's Table 6.1.
    pub(super) fn resolve(&self, is_paper: bool, default_drift_ppm: f64) -> GatewaySpec {
        let default_policy = match is_paper {
            true => Policy::fixed(Duration::from_secs(60), None),
            false => Policy::DEFAULT,
        };
        let keys = PolicyKeys {
            lifetime: self.lifetime,
            max_lifetime: self.max_lifetime,
            aggregate: self.aggregate,
            retransmissions: self.retransmissions,
            retransmit_interval: self.retransmit_interval,
        };
        GatewaySpec {
            policy: keys.apply_to(default_policy),
            start: self.start,
            crystal: Crystal {
                drift_ppm: self.drift_ppm.unwrap_or(default_drift_ppm),
                offset_ppm: self.offset_ppm,
            },
            serial: SerialConfig {
                baud: self.baud.unwrap_or(Some(115_200)),
                queue: self.serial_queue.unwrap_or(4096),
            },
            pushes: self.push.unwrap_or(true),
        }
    }
}

/// `[[gateways]]`: one gateway. Without these tables a scenario has one gateway.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct GatewayTable {
    /// The distance east of the origin. If a range is given, its lower end is used.
    #[serde(with = "Distance")]
    position: [f64; 2],
    /// When this gateway is switched on. The default is `gateway.start`.
    #[serde(with = "Time")]
    start: Option<Duration>,
    /// The PAN id. The default counts up from [`FIRST_PAN`].
    #[serde(with = "Int::<u16, 0, 0xFFFE>")]
    pan: Option<u16>,
    /// The gateway's turn to send beacons among its neighbours, or `alone` if it has none in range.
    /// The default is the table's index.
    #[serde(with = "Or::<Int<u8, 0, MAX_BEACON_SLOT>, Alone>")]
    beacon_slot: Option<Option<u8>>,
    /// The offset into the hopping sequence, which is below the region's number of uplink channels.
    /// The default is the table's index.
    channel_offset: Option<toml::Value>,
}

/// The keyword for a gateway that is out of the range of all others.
struct Alone;

impl NoValue for Alone {
    const KEYWORDS: &[&str] = &["alone"];
}

/// What distinguishes one simulated gateway from the others.
#[derive(Clone, Debug)]
pub(crate) struct GatewayInstance {
    pub name: Label,
    pub pan: u16,
    pub placement: Placement,
    /// The distance east of the origin.
    pub position_m: f64,
    /// When the gateway is switched on, if not at [`GatewaySpec::start`].
    pub start: Option<Duration>,
}

/// The radio settings that no two gateways may have in common.
struct RadioSettings {
    pan: u16,
    beacon_slot: Option<u8>,
    channel_offset: u8,
}

impl RadioSettings {
    /// Returns the key of a setting that one of `others` also has.
    fn conflict(&self, others: &[Self]) -> Option<&'static str> {
        let slot = self.beacon_slot;
        if others.iter().any(|it| it.pan == self.pan) {
            Some("pan")
        } else if slot.is_some() && others.iter().any(|it| it.beacon_slot == slot) {
            Some("beacon_slot")
        } else if (others.iter()).any(|it| it.channel_offset == self.channel_offset) {
            Some("channel_offset")
        } else {
            None
        }
    }
}

/// Returns the scenario's gateways: one for each table, or a single one if there is no table.
pub(super) fn resolve(
    tables: &[GatewayTable],
    region: &Region,
) -> Result<Vec<GatewayInstance>, ScenarioError> {
    if tables.len() > MAX_GATEWAYS {
        let cause = format!(
            "there are {}, and the limit is {MAX_GATEWAYS}",
            tables.len()
        );
        let remedy = "run the others in a scenario of their own";
        return Err(ScenarioError::new("gateways", cause, remedy));
    }
    let single = [GatewayTable::default()];
    let tables = if tables.is_empty() { &single } else { tables };

    let max_channel_offset = region.uplink_channels_hz.len() as i128 - 1;
    let mut radios = Vec::new();
    for_each_table("gateways", tables, |table| {
        let index = radios.len() as u8;
        let channel_offset = table
            .channel_offset
            .clone()
            .unwrap_or(i64::from(index).into());
        let radio = RadioSettings {
            pan: table.pan.unwrap_or(FIRST_PAN + u16::from(index)),
            beacon_slot: table.beacon_slot.unwrap_or(Some(index)),
            channel_offset: parse_int(&channel_offset, 0..=max_channel_offset)
                .map_err(|problem| problem.at("channel_offset"))?,
        };
        if let Some(key) = radio.conflict(&radios) {
            return Err(ScenarioError::new(
                key,
                "an earlier gateway has it",
                "give each its own",
            ));
        }
        radios.push(radio);
        Ok(())
    })?;

    let last_slot = radios.iter().filter_map(|radio| radio.beacon_slot).max();
    let slot_count = last_slot.map_or(1, |last| last + 1);
    let instance = |(index, (table, radio)): (usize, (&GatewayTable, RadioSettings))| {
        let (slot, slot_count) = radio.beacon_slot.map_or((0, 1), |slot| (slot, slot_count));
        GatewayInstance {
            name: gateway_name(index),
            pan: radio.pan,
            placement: Placement::in_region(slot, slot_count, radio.channel_offset, region)
                .expect("the keys' ranges are those of a placement"),
            position_m: table.position[0],
            start: table.start,
        }
    };
    Ok(tables
        .iter()
        .zip(radios)
        .enumerate()
        .map(instance)
        .collect())
}
