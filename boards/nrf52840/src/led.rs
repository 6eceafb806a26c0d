//! An LED on a GPIO pin.

use embassy_nrf::gpio::{Level, Output, OutputDrive};

use crate::boards::Pin;

/// An LED that is lit when its pin is low. It starts dark.
pub struct Led(Output<'static>);

impl Led {
    pub(crate) fn new(pin: Pin) -> Self {
        Self(Output::new(pin, Level::High, OutputDrive::Standard))
    }

    /// Switches the LED on or off.
    pub fn set(&mut self, is_lit: bool) {
        self.0.set_level((!is_lit).into());
    }

    /// Returns whether the LED is on.
    pub fn is_lit(&self) -> bool {
        self.0.is_set_low()
    }
}
