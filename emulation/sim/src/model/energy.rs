//! From the time spent in each state to power and battery life.

use std::ops::Sub;

use micros::Duration;

/// The constants of the model: an nRF52840 and an SX1276 unless the scenario says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct EnergyModel {
    pub voltage_v: f64,
    pub transmit_ma: f64,
    pub receive_ma: f64,
    pub standby_ma: f64,
    pub mcu_ma: f64,
    pub sleep_ua: f64,
    pub battery_mah: f64,
    pub radio_start: Duration,
    pub wake_up: Duration,
    pub flash_word: Duration,
    pub flash_erase: Duration,
    pub crypto: CryptoTimes,
}

/// How long the processor takes for each operation on P-256.
#[derive(Clone, Copy, Debug)]
pub struct CryptoTimes {
    pub public_key: Duration,
    pub agree: Duration,
    pub sign: Duration,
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

/// What a device has done so far. The difference of two is what it did between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Powered or not.
    pub elapsed: Duration,
    pub powered: Duration,
    pub transmit: Duration,
    /// Channel activity detection included.
    pub receive: Duration,
    pub standby: Duration,
    pub flash: Duration,
    /// Public-key work.
    pub crypto: Duration,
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
    /// Mean power in mW by cause, or `None` if no time has passed.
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

    pub fn power_mw(&self, usage: &Usage) -> Option<f64> {
        Some(self.breakdown_mw(usage)?.iter().map(|(_, mw)| mw).sum())
    }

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
        // Table 6.2: 51.42 mJ in each 30.72 s lasts 230 days.
        assert_eq!(EnergyModel::default().battery_days(51.42 / 30.72).round(), 230.0);
    }
}
