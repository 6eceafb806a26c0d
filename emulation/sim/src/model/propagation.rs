//! Models path loss: the power with which one radio's signal reaches another, and whether that is
//! enough for reception.

use std::f64::consts::TAU;

use dsme_lora::radio::LinkQuality;

use super::random::Random;

/// The noise floor: thermal noise in 125 kHz plus a noise figure of 6 dB.
const NOISE_DBM: f64 = -117.0;

/// The highest signal-to-noise ratio that the SX1276 reports, however strong the signal is.
const MAX_SNR_DB: f64 = 10.0;

/// The sensitivity of the SX1276 at 125 kHz, from SF7 to SF12.
const SENSITIVITY_DBM: [f64; 6] = [-123.0, -126.0, -129.0, -132.0, -133.0, -136.0];

/// The parameters of the radio channel, from a scenario's `[radio]` table. Path loss follows the
/// log-distance model.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Propagation {
    /// The probability that a receiver misses a frame that it could have received.
    pub loss: f64,
    /// The transmit power of every node and gateway.
    pub tx_power_dbm: f64,
    /// If given, replaces the sensitivity that belongs to the spreading factor.
    pub sensitivity_dbm: Option<f64>,
    /// A frame survives an overlapping frame if it is at least this much stronger. With `None`,
    /// every overlap destroys it.
    pub capture_db: Option<f64>,
    /// The path loss at a distance of 1 km.
    pub path_loss_db: f64,
    /// The exponent n of the model: ten times the distance adds 10 n dB of path loss.
    pub path_loss_exponent: f64,
}

impl Default for Propagation {
    fn default() -> Self {
        Self {
            loss: 0.0,
            tx_power_dbm: 13.0,
            sensitivity_dbm: None,
            capture_db: Some(6.0),
            path_loss_db: 129.0,
            path_loss_exponent: 2.3,
        }
    }
}

/// A position on the site, in metres east and north of the origin.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position(pub f64, pub f64);

impl Position {
    /// Draws a position uniformly from the ring between two distances from the origin.
    pub(crate) fn in_ring([nearest, farthest]: [f64; 2], random: &mut Random) -> Self {
        let distance = random
            .between(nearest * nearest, farthest * farthest)
            .sqrt();
        let (north, east) = (random.fraction() * TAU).sin_cos();
        Self(distance * east, distance * north)
    }
}

impl Propagation {
    /// Returns the power that a receiver at `to` gets from a transmitter at `from`.
    pub(crate) fn power_dbm(&self, from: Position, to: Position) -> f64 {
        let square_metres = ((from.0 - to.0).powi(2) + (from.1 - to.1).powi(2)).max(1.0);
        let decades = (square_metres / 1e6).log10() / 2.0;
        self.tx_power_dbm - self.path_loss_db - 10.0 * self.path_loss_exponent * decades
    }

    /// Returns whether a signal of this power reaches the receiver's sensitivity.
    pub(crate) fn is_audible(&self, power_dbm: f64, spreading_factor: u8) -> bool {
        power_dbm >= self.sensitivity_at(spreading_factor)
    }

    /// Returns the link margin in dB of a transmitter at `from`, at whichever of `receivers` gets
    /// the strongest signal. If the margin is negative, none of them can receive the transmitter.
    pub(crate) fn margin_db(
        &self,
        from: Position,
        receivers: &[Position],
        spreading_factor: u8,
    ) -> f64 {
        let powers = receivers.iter().map(|&to| self.power_dbm(from, to));
        powers.fold(f64::NEG_INFINITY, f64::max) - self.sensitivity_at(spreading_factor)
    }

    fn sensitivity_at(&self, spreading_factor: u8) -> f64 {
        let usual = SENSITIVITY_DBM[usize::from(spreading_factor.clamp(7, 12) - 7)];
        self.sensitivity_dbm.unwrap_or(usual)
    }
}

/// Returns the RSSI and the SNR that a receiver reports for a signal of this power.
pub(crate) fn quality(power_dbm: f64) -> LinkQuality {
    LinkQuality {
        rssi_dbm: power_dbm.round() as i16,
        snr_db: (power_dbm - NOISE_DBM).min(MAX_SNR_DB).round() as i8,
    }
}
