//! A door's changeover contact. One of its two wires is always closed, unless the cable is damaged.
#![no_std]

use lora_icn_node::{Format, Kind, Sensor, SensorError};

/// Its function tells whether the wires for "open" and for "shut" are closed.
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
