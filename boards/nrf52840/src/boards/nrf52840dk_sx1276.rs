//! Nordic's nRF52840-DK with an SX1276MB1MAS shield.

use embassy_nrf::config::{Config, LfclkSource};
use embassy_nrf::peripherals::{P0_04, P0_28, P0_31};
use sx1276::Amplifier;

use super::definition::{BoardDefinition, Pins, RadioPins, SparePins};
use crate::chip::GpioPins;

/// The nRF52840-DK with an SX1276MB1MAS shield.
pub struct Definition;

impl BoardDefinition for Definition {
    const NAME: &'static str = "nrf52840dk-sx1276";
    // The shield's antenna is on RFO. RFM95 modules and the SX1276MB1LAS need `Amplifier::Boost`.
    const AMPLIFIER: Amplifier = Amplifier::Rfo { dbm: 13 };

    type A1 = P0_04;
    type A2 = P0_28;
    type A5 = P0_31;

    fn configure_chip(config: &mut Config) {
        config.lfclk_source = LfclkSource::ExternalXtal;
        // The DK has the inductors that the DC/DC converter needs.
        config.dcdc.reg1 = true;
    }

    fn assign_pins(gpio: GpioPins) -> Pins<Self> {
        Pins {
            radio: RadioPins {
                nss: gpio.P1_12.into(),           // D10
                mosi: gpio.P1_13.into(),          // D11
                miso: gpio.P1_14.into(),          // D12
                sck: gpio.P1_15.into(),           // D13
                reset: gpio.P0_03.into(),         // A0
                dio0: gpio.P1_03.into(),          // D2
                dio1: gpio.P1_04.into(),          // D3
                antenna: Some(gpio.P0_30.into()), // A4
            },
            serial_rx: gpio.P0_08.into(),
            serial_tx: gpio.P0_06.into(),
            status_led: gpio.P0_13.into(), // LED 1
            user_led: gpio.P0_14.into(),   // LED 2
            button: gpio.P0_11.into(),     // Button 1
            spare: SparePins {
                sda: gpio.P0_26.into(),
                scl: gpio.P0_27.into(),
                d6: gpio.P1_07.into(),
                d7: gpio.P1_08.into(),
                a1: gpio.P0_04,
                a2: gpio.P0_28,
                a5: gpio.P0_31,
            },
        }
    }
}
