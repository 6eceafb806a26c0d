//! The interface that every sensor file implements.

use lora_icn_board::Spare;
use lora_icn_node::Sensor;

/// Describes a sensor of the stock image. Each sensor's file has one, in a constant named `SENSOR`.
#[derive(Clone, Copy)]
pub struct BuiltInSensor {
    /// The name of the sensor's stream. Readings are named `/SITE/NAME/<stream>/NUMBER`.
    pub stream: &'static str,
    /// The length of the sensor's longest value, in bytes.
    pub value_size: u16,
    /// Sets the sensor up on the board's spare pins and peripherals. It is called once, at boot.
    pub attach: fn(Spare) -> &'static mut dyn Sensor,
}
