//! The temperature of the nRF52840's own die, in steps of 0.25 °C. It needs no wiring.

use lora_icn_board::{Spare, measure};
use lora_icn_node::{Format, Kind, Sensor, SensorError};
use static_cell::StaticCell;

use crate::built_in::BuiltInSensor;

pub(crate) const SENSOR: BuiltInSensor = BuiltInSensor {
    stream: "temp",
    value_size: size_of::<i16>() as u16,
    attach,
};

/// Sets up the thermometer. A sensor with wires would take its pins from `Spare` here, and keep
/// them in its struct.
fn attach(_: Spare) -> &'static mut dyn Sensor {
    static THERMOMETER: StaticCell<Thermometer> = StaticCell::new();
    THERMOMETER.init(Thermometer)
}

struct Thermometer;

impl Sensor for Thermometer {
    fn format(&self) -> Format {
        Format::new(Kind::Signed, -2, "°C")
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let value = value.first_chunk_mut().ok_or(SensorError)?;
        *value = measure::centidegrees().to_be_bytes();
        Ok(value.len())
    }
}
