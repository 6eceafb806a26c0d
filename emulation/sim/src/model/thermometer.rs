//! Provides the default sensor of a simulated node.

use icn_dsme::{Format, Kind};
use lora_icn_node::{Sensor, SensorError};

use super::random::Random;

/// A sensor whose temperature takes a random walk around a mean that is drawn for each sensor.
///
/// A value is a signed big-endian integer. Its low digits are noise, so that a reading which is
/// delivered under the wrong name is noticed. A value of more than 8 bytes consists of random
/// bytes.
pub(crate) struct Thermometer {
    /// The length of a value in bytes.
    size: usize,
    /// The temperature in °C that `celsius` keeps returning to.
    mean_celsius: f64,
    celsius: f64,
    random: Random,
}

impl Thermometer {
    pub(crate) fn new(size: usize, mut random: Random) -> Self {
        let mean_celsius = random.between(12.0, 24.0);
        Self {
            size,
            mean_celsius,
            celsius: mean_celsius,
            random,
        }
    }

    /// Returns the power of ten that turns a value into °C, or `None` if the values are not
    /// numbers.
    fn scale(&self) -> Option<i8> {
        match self.size {
            1 => Some(0),
            2..=3 => Some(-2),
            4..=8 => Some(-6),
            _ => None,
        }
    }

    /// Returns the next value.
    pub(crate) fn measure(&mut self) -> Vec<u8> {
        let Some(scale) = self.scale() else {
            return (0..self.size).map(|_| self.random.bits() as u8).collect();
        };
        self.celsius += (self.mean_celsius - self.celsius) / 100.0 + self.random.between(-0.3, 0.3);
        let value = (self.celsius * 10f64.powi(-i32::from(scale))) as i64;
        value.to_be_bytes()[8 - self.size..].to_vec()
    }
}

impl Sensor for Thermometer {
    fn format(&self) -> Format {
        let celsius = |scale| Format::new(Kind::Signed, scale, "°C");
        self.scale().map(celsius).unwrap_or_default()
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        value.copy_from_slice(&self.measure());
        Ok(value.len())
    }
}
