//! The released node, whose sensor is the chip's thermometer.
#![no_std]
#![no_main]

use lora_icn_node::{Format, Kind, Sensor, SensorError};

struct Thermometer;

impl Sensor for Thermometer {
    fn format(&self) -> Format {
        Format::new(Kind::Signed, -2, "°C")
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let value = value.first_chunk_mut().ok_or(SensorError)?;
        *value = lora_icn_board::sensors::centidegrees().to_be_bytes();
        Ok(value.len())
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    node_firmware::run("temp", size_of::<i16>() as u16, |_| Thermometer)
}
