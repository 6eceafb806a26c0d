//! `[radio]`, `[wire]` and `[energy]`.

use micros::Duration;

use super::keys::Keys;
use super::values::{duration_in, number, or_word, probability, whole};
use crate::model::clock::Crystal;
use crate::model::energy::EnergyModel;
use crate::model::propagation::Propagation;
use crate::model::wire::WireConfig;

/// The spreading factor, and how frames travel.
pub fn radio(keys: &mut Keys) -> (u8, Propagation) {
    let mut radio = Propagation::default();
    keys.set("loss", &mut radio.loss, probability);
    keys.set(
        "tx_power_dbm",
        &mut radio.tx_power_dbm,
        number(-20.0..=30.0),
    );
    radio.sensitivity_dbm = keys.get("sensitivity_dbm", number(-160.0..=0.0));
    keys.set(
        "capture_db",
        &mut radio.capture_db,
        or_word("off", number(0.1..=100.0)),
    );
    keys.set("path_loss_db", &mut radio.path_loss_db, number(0.0..=250.0));
    keys.set(
        "path_loss_exponent",
        &mut radio.path_loss_exponent,
        number(0.0..=10.0),
    );
    (keys.get("sf", whole(7..=12)).unwrap_or(7), radio)
}

pub fn wire(keys: &mut Keys) -> WireConfig {
    let delay = keys.get(
        "delay",
        duration_in(Duration::ZERO..=Duration::from_secs(60)),
    );
    WireConfig {
        delay: delay.unwrap_or(Duration::from_millis(20)),
        loss: keys.get("loss", probability).unwrap_or(0.0),
    }
}

pub fn energy(keys: &mut Keys) -> EnergyModel {
    let mut energy = EnergyModel::default();
    keys.set("voltage_v", &mut energy.voltage_v, number(0.1..=60.0));
    for (key, amount) in [
        ("transmit_ma", &mut energy.transmit_ma),
        ("receive_ma", &mut energy.receive_ma),
        ("standby_ma", &mut energy.standby_ma),
        ("mcu_ma", &mut energy.mcu_ma),
        ("sleep_ua", &mut energy.sleep_ua),
        ("battery_mah", &mut energy.battery_mah),
    ] {
        keys.set(key, amount, number(0.0..=1e6));
    }
    for (key, time) in [
        ("radio_start", &mut energy.radio_start),
        ("wake_up", &mut energy.wake_up),
        ("flash_word", &mut energy.flash_word),
        ("flash_erase", &mut energy.flash_erase),
        ("public_key", &mut energy.crypto.public_key),
        ("key_agreement", &mut energy.crypto.agree),
        ("signing", &mut energy.crypto.sign),
        ("verifying", &mut energy.crypto.verify),
    ] {
        keys.set(
            key,
            time,
            duration_in(Duration::ZERO..=Duration::from_secs(60)),
        );
    }
    energy
}

pub fn crystal(keys: &mut Keys, usual_drift_ppm: f64) -> Crystal {
    Crystal {
        drift_ppm: keys
            .get("drift_ppm", number(0.0..=1e5))
            .unwrap_or(usual_drift_ppm),
        offset_ppm: keys.get("offset_ppm", number(-1e5..=1e5)).unwrap_or(0.0),
    }
}
