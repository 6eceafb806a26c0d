//! The values that simulated nodes measure.

use icn_dsme::{Format, Kind};
use lora_icn_node::{Sensor, SensorError};

use super::random::Random;

/// A temperature that wanders about a level of its own, as a signed big-endian integer. Its low
/// digits are noise, so that a reading delivered under the wrong name shows. A payload too long
/// for an integer is all noise.
pub struct Thermometer {
    size: usize,
    level: f64,
    celsius: f64,
    random: Random,
}

impl Thermometer {
    pub fn new(size: usize, mut random: Random) -> Self {
        let level = random.between(12.0, 24.0);
        Self {
            size,
            level,
            celsius: level,
            random,
        }
    }

    /// The power of ten that turns a value into degrees Celsius, if values are numbers.
    fn scale(&self) -> Option<i8> {
        match self.size {
            1 => Some(0),
            2..=3 => Some(-2),
            4..=8 => Some(-6),
            _ => None,
        }
    }

    pub fn measure(&mut self) -> Vec<u8> {
        let Some(scale) = self.scale() else {
            return (0..self.size).map(|_| self.random.bits() as u8).collect();
        };
        self.celsius += (self.level - self.celsius) / 100.0 + self.random.between(-0.3, 0.3);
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
