//! The sections `[radio]`, `[wire]` and `[energy]`, which set the constants of the physical models.

use dsme_lora::region::{self, REGIONS, Region};
use micros::Duration;
use serde::Deserialize;
use toml::Value;

use super::error::Problem;
use super::syntax::{
    Int, MINUTE, Number, Off, Or, Positive, Probability, Syntax, TimeIn, find_keyword,
};
use crate::model::energy::{CryptoTimes, EnergyModel};
use crate::model::propagation::Propagation;
use crate::model::wire::WireConfig;

/// `[radio]`: the modulation and the channel model.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct RadioSection {
    /// The region whose channels and duty limits apply.
    #[serde(with = "RegionName")]
    pub(super) region: &'static Region,
    /// The spreading factor of every radio.
    #[serde(with = "Int::<u8, 7, 12>")]
    pub(super) sf: u8,
    /// The probability that a receiver misses a frame, apart from collisions.
    #[serde(with = "Probability")]
    loss: f64,
    #[serde(with = "Number::<-20, 30>")]
    tx_power_dbm: f64,
    /// Replaces the sensitivity that the datasheet gives for the spreading factor.
    #[serde(with = "Number::<-160, 0>")]
    sensitivity_dbm: Option<f64>,
    /// A frame survives an overlap if it is this much stronger. With `off` it never does.
    #[serde(with = "Or::<Positive<100>, Off>")]
    capture_db: Option<f64>,
    /// The path loss at 1 km.
    #[serde(with = "Number::<0, 250>")]
    path_loss_db: f64,
    /// The exponent of the log-distance path loss model.
    #[serde(with = "Number::<0, 10>")]
    path_loss_exponent: f64,
}

impl Default for RadioSection {
    fn default() -> Self {
        let model = Propagation::default();
        Self {
            region: region::DEFAULT,
            sf: 7,
            loss: model.loss,
            tx_power_dbm: model.tx_power_dbm,
            sensitivity_dbm: model.sensitivity_dbm,
            capture_db: model.capture_db,
            path_loss_db: model.path_loss_db,
            path_loss_exponent: model.path_loss_exponent,
        }
    }
}

impl RadioSection {
    pub(super) fn resolve(&self) -> Propagation {
        Propagation {
            loss: self.loss,
            tx_power_dbm: self.tx_power_dbm,
            sensitivity_dbm: self.sensitivity_dbm,
            capture_db: self.capture_db,
            path_loss_db: self.path_loss_db,
            path_loss_exponent: self.path_loss_exponent,
        }
    }
}

/// The syntax of a region's name, which is looked up in the MAC's registry of regions.
struct RegionName;

impl Syntax for RegionName {
    type Output = &'static Region;

    fn parse(value: &Value) -> Result<Self::Output, Problem> {
        let names = Vec::from_iter(REGIONS.iter().map(|region| region.name));
        Ok(REGIONS[find_keyword(value, &names)?])
    }
}

/// `[wire]`: each direction of each link between consumer, forwarder and gateway.
#[derive(Deserialize)]
#[serde(default)]
pub(super) struct WireSection {
    /// The one-way delay.
    #[serde(with = "TimeIn::<0, MINUTE>")]
    delay: Duration,
    /// The probability that a packet is lost.
    #[serde(with = "Probability")]
    loss: f64,
}

impl Default for WireSection {
    fn default() -> Self {
        Self {
            delay: Duration::from_millis(20),
            loss: 0.0,
        }
    }
}

impl WireSection {
    pub(super) fn resolve(&self) -> WireConfig {
        WireConfig {
            delay: self.delay,
            loss: self.loss,
        }
    }
}

/// The syntax of a current or a capacity.
type Amount = Number<0, 1_000_000>;

/// The syntax of the time that one operation of a board takes.
type OperationTime = TimeIn<0, MINUTE>;

/// `[energy]`: the constants of a node's [`EnergyModel`], which also has the defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct EnergySection {
    /// The supply voltage.
    #[serde(with = "Positive::<60>")]
    voltage_v: Option<f64>,
    /// The radio's current while it transmits.
    #[serde(with = "Amount")]
    transmit_ma: Option<f64>,
    /// The radio's current while it receives or detects channel activity.
    #[serde(with = "Amount")]
    receive_ma: Option<f64>,
    /// The radio's current from the MAC's command until the operation starts.
    #[serde(with = "Amount")]
    standby_ma: Option<f64>,
    /// The processor's current while it runs or writes flash.
    #[serde(with = "Amount")]
    mcu_ma: Option<f64>,
    /// The current that the node draws all the time that it is powered.
    #[serde(with = "Amount")]
    sleep_ua: Option<f64>,
    /// The battery's capacity.
    #[serde(with = "Amount")]
    battery_mah: Option<f64>,
    /// The shortest time in standby after the radio has slept.
    #[serde(with = "OperationTime")]
    radio_start: Option<Duration>,
    /// How long the processor runs each time that it wakes.
    #[serde(with = "OperationTime")]
    wake_up: Option<Duration>,
    /// The time to write one word of flash.
    #[serde(with = "OperationTime")]
    flash_word: Option<Duration>,
    /// The time to erase one page of flash.
    #[serde(with = "OperationTime")]
    flash_erase: Option<Duration>,
    /// The time to derive a P-256 public key.
    #[serde(with = "OperationTime")]
    public_key: Option<Duration>,
    /// The time for one ECDH key agreement.
    #[serde(with = "OperationTime")]
    key_agreement: Option<Duration>,
    /// The time to make one ECDSA signature.
    #[serde(with = "OperationTime")]
    signing: Option<Duration>,
    /// The time to verify one ECDSA signature.
    #[serde(with = "OperationTime")]
    verifying: Option<Duration>,
}

impl EnergySection {
    pub(super) fn resolve(&self) -> EnergyModel {
        let default = EnergyModel::default();
        EnergyModel {
            voltage_v: self.voltage_v.unwrap_or(default.voltage_v),
            transmit_ma: self.transmit_ma.unwrap_or(default.transmit_ma),
            receive_ma: self.receive_ma.unwrap_or(default.receive_ma),
            standby_ma: self.standby_ma.unwrap_or(default.standby_ma),
            mcu_ma: self.mcu_ma.unwrap_or(default.mcu_ma),
            sleep_ua: self.sleep_ua.unwrap_or(default.sleep_ua),
            battery_mah: self.battery_mah.unwrap_or(default.battery_mah),
            radio_start: self.radio_start.unwrap_or(default.radio_start),
            wake_up: self.wake_up.unwrap_or(default.wake_up),
            flash_word: self.flash_word.unwrap_or(default.flash_word),
            flash_erase: self.flash_erase.unwrap_or(default.flash_erase),
            crypto: CryptoTimes {
                public_key: self.public_key.unwrap_or(default.crypto.public_key),
                agree: self.key_agreement.unwrap_or(default.crypto.agree),
                sign: self.signing.unwrap_or(default.crypto.sign),
                verify: self.verifying.unwrap_or(default.crypto.verify),
            },
        }
    }
}
