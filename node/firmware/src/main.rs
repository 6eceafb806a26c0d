//! The stock node image, with one of the sensors in `node/sensors`.
#![no_std]
#![no_main]

use lora_icn_sensors::BuiltInSensor;

/// The stream of the sensor to build with. `make firmware SENSOR=...` sets the variable.
const STREAM: &str = match option_env!("LORA_ICN_SENSOR") {
    Some(stream) => stream,
    None => "temp",
};

const SENSOR: BuiltInSensor = lora_icn_sensors::find(STREAM)
    .expect("SENSOR must be the stream of a sensor that node/sensors/src/lib.rs registers");

#[cortex_m_rt::entry]
fn main() -> ! {
    node_firmware::run_static(SENSOR.stream, SENSOR.value_size, SENSOR.attach)
}
