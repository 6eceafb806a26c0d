//! Converts the time that a board spends in each state into mean power and battery life.

use std::ops::Sub;

use micros::Duration;

/// The currents and durations from which energy is calculated. The defaults describe an nRF52840
/// with an SX1276, and a scenario's `[energy]` table overrides them.
#[derive(Clone, Copy, Debug)]
pub struct EnergyModel {
    /// The supply voltage.
    pub voltage_v: f64,
    /// The radio's current while it transmits.
    pub transmit_ma: f64,
    /// The radio's current while it listens, receives or detects channel activity.
    pub receive_ma: f64,
    /// The radio's current in standby, between being loaded and starting its operation.
    pub standby_ma: f64,
    /// The processor's current while it runs, or writes or erases flash.
    pub mcu_ma: f64,
    /// The current that the board draws all the time that it is powered.
    pub sleep_ua: f64,
    /// The battery's capacity. Self-discharge is not modelled.
    pub battery_mah: f64,
    /// The shortest time in standby after the radio has slept.
    pub radio_start: Duration,
    /// How long the processor runs each time that it wakes.
    pub wake_up: Duration,
    /// The time to write one word of flash.
    pub flash_word: Duration,
    /// The time to erase one page of flash.
    pub flash_erase: Duration,
    /// The processor's time for public-key operations.
    pub crypto: CryptoTimes,
}

/// The processor time that each operation on the curve P-256 takes.
#[derive(Clone, Copy, Debug)]
pub struct CryptoTimes {
    /// Deriving a public key from a secret key.
    pub public_key: Duration,
    /// One Diffie-Hellman key agreement.
    pub agree: Duration,
    /// Making one signature.
    pub sign: Duration,
    /// Verifying one signature.
    pub verify: Duration,
}

impl Default for EnergyModel {
    fn default() -> Self {
        Self {
            voltage_v: 3.3,
            transmit_ma: 29.0,
            receive_ma: 11.5,
            standby_ma: 1.6,
            mcu_ma: 3.3,
            sleep_ua: 3.5,
            battery_mah: 2800.0,
            radio_start: Duration::from_millis(1),
            wake_up: Duration::from_millis(1),
            flash_word: Duration::from_micros(41),
            flash_erase: Duration::from_millis(85),
            crypto: CryptoTimes {
                public_key: Duration::from_micros(4_800),
                agree: Duration::from_micros(14_600),
                sign: Duration::from_micros(8_900),
                verify: Duration::from_micros(15_500),
            },
        }
    }
}

/// The time that a board has spent in each state. Subtracting an earlier value gives the usage of
/// the period in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The length of the period, whether or not the board was powered.
    pub elapsed: Duration,
    /// The time for which the board was powered.
    pub powered: Duration,
    /// The time for which the radio transmitted.
    pub transmit: Duration,
    /// The time for which the radio listened, received or detected channel activity.
    pub receive: Duration,
    /// The time that the radio spent in standby.
    pub standby: Duration,
    /// The time spent writing and erasing flash.
    pub flash: Duration,
    /// The time spent on public-key operations.
    pub crypto: Duration,
    /// How often the processor woke.
    pub wake_ups: u64,
}

impl Sub for Usage {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self {
            elapsed: self.elapsed - earlier.elapsed,
            powered: self.powered - earlier.powered,
            transmit: self.transmit - earlier.transmit,
            receive: self.receive - earlier.receive,
            standby: self.standby - earlier.standby,
            flash: self.flash - earlier.flash,
            crypto: self.crypto - earlier.crypto,
            wake_ups: self.wake_ups.saturating_sub(earlier.wake_ups),
        }
    }
}

impl EnergyModel {
    /// Returns the mean power in mW, split into transmitting, receiving, standby, processor, flash
    /// and sleep. Returns `None` if `usage` covers no time.
    pub fn breakdown_mw(&self, usage: &Usage) -> Option<[(&'static str, f64); 6]> {
        let parts = [
            ("transmit", usage.transmit, self.transmit_ma),
            ("receive", usage.receive, self.receive_ma),
            ("standby", usage.standby, self.standby_ma),
            (
                "mcu",
                self.wake_up * usage.wake_ups + usage.crypto,
                self.mcu_ma,
            ),
            ("flash", usage.flash, self.mcu_ma),
            ("sleep", usage.powered, self.sleep_ua / 1e3),
        ];
        let elapsed = usage.elapsed.as_secs_f64();
        (elapsed > 0.0).then(|| {
            parts.map(|(cause, time, ma)| {
                (cause, time.as_secs_f64() * ma * self.voltage_v / elapsed)
            })
        })
    }

    /// Returns the mean power in mW, or `None` if `usage` covers no time.
    pub(crate) fn power_mw(&self, usage: &Usage) -> Option<f64> {
        Some(self.breakdown_mw(usage)?.iter().map(|(_, mw)| mw).sum())
    }

    /// Returns how many days the battery lasts at this mean power.
    pub fn battery_days(&self, power_mw: f64) -> f64 {
        self.battery_mah * self.voltage_v / power_mw / 24.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_is_the_sum_of_each_states_charge() {
        let usage = Usage {
            elapsed: Duration::from_secs(100),
            powered: Duration::from_secs(100),
            transmit: Duration::from_millis(100),
            receive: Duration::from_millis(200),
            standby: Duration::from_millis(10),
            flash: Duration::from_millis(85),
            crypto: Duration::from_millis(5),
            wake_ups: 10,
        };
        // 2.9 + 2.3 + 0.016 + 0.33 + 0.35 mC, at 3.3 V, in 100 s.
        let power = EnergyModel::default().power_mw(&usage).unwrap();
        assert!((power - 5.896 * 0.033).abs() < 1e-9);
    }

    #[test]
    fn battery_life_follows_the_paper() {
        // Table 6.2 of the paper: a node that uses 51.42 mJ in each 30.72 s lasts 230 days.
        assert_eq!(
            EnergyModel::default().battery_days(51.42 / 30.72).round(),
            230.0
        );
    }
}
