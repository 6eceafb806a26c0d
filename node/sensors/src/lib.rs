//! The sensors that the stock node image can be built with. They know nothing of the network.
//!
//! To add a sensor, copy `chip_temperature.rs`, give its stream a new name, and add the new
//! module's name to `register!` below. `make firmware SENSOR=STREAM` then builds the node with the
//! sensor whose stream has that name. For a sensor outside this repository, see
//! `examples/door` instead.
#![no_std]
#![forbid(unsafe_code)]

mod built_in;

pub use built_in::BuiltInSensor;

/// Declares each module, and lists the `SENSOR` that each defines.
macro_rules! register {
    ($($module:ident,)*) => {
        $(mod $module;)*
        const SENSORS: &[BuiltInSensor] = &[$($module::SENSOR),*];
    };
}

register! {
    chip_temperature,
}

/// Returns the sensor whose stream has this name, ignoring case. When this is evaluated in a
/// constant, the code of the other sensors stays out of the image, and the build fails if two
/// sensors have the name.
pub const fn find(stream: &str) -> Option<BuiltInSensor> {
    let (mut index, mut found) = (0, None);
    while index < SENSORS.len() {
        if SENSORS[index].stream.eq_ignore_ascii_case(stream) {
            assert!(found.is_none(), "two sensors have this stream name");
            found = Some(SENSORS[index]);
        }
        index += 1;
    }
    found
}
