//! A sensor for a door's changeover contact. Exactly one of the contact's two circuits is closed at
//! any time, unless the cable is damaged.
#![no_std]

use lora_icn_node::{Format, Kind, Sensor, SensorError};

/// The sensor. Its function reads the contact, and returns whether the circuit for "open" and the
/// circuit for "shut" are closed. The sensor thus needs no knowledge of pins.
pub struct Door<F>(pub F);

impl<F: FnMut() -> [bool; 2]> Sensor for Door<F> {
    fn format(&self) -> Format {
        Format::new(Kind::Unsigned, 0, "open")
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let [is_open, is_shut] = self.0();
        if is_open == is_shut {
            return Err(SensorError);
        }
        value[0] = is_open.into();
        Ok(1)
    }
}
