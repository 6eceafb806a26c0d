//! The board file: an nRF52840-DK with an SX1276MB1MAS shield. Other wiring changes only this.

use embassy_nrf::Peri;
use embassy_nrf::config::{Config, LfclkSource};
use embassy_nrf::gpio::AnyPin;
use embassy_nrf::peripherals::{P0_04, P0_28, P0_31, SPI3, TWISPI0, UARTE1};
use sx1276::Amplifier;

/// The shield's antenna is on RFO. RFM95 modules and the SX1276MB1LAS use `Amplifier::Boost`.
pub const AMPLIFIER: Amplifier = Amplifier::Rfo { dbm: 13 };

pub type Pin = Peri<'static, AnyPin>;

pub struct SpiPins {
    pub nss: Pin,
    pub mosi: Pin,
    pub miso: Pin,
    pub sck: Pin,
}

pub struct RadioPins {
    pub spi: SpiPins,
    pub reset: Pin,
    pub dio0: Pin,
    pub dio1: Pin,
    /// High to transmit.
    pub antenna: Option<Pin>,
}

/// What is left for a sensor: three serial engines, and the header's pins that the shield leaves free.
#[non_exhaustive]
pub struct Spare {
    pub twispi0: Peri<'static, TWISPI0>,
    pub spi3: Peri<'static, SPI3>,
    pub uarte1: Peri<'static, UARTE1>,
    pub sda: Pin,
    pub scl: Pin,
    pub d6: Pin,
    pub d7: Pin,
    pub a1: Peri<'static, P0_04>,
    pub a2: Peri<'static, P0_28>,
    pub a5: Peri<'static, P0_31>,
}

pub struct Pins {
    pub spare: Spare,
    pub radio: RadioPins,
    pub serial_rx: Pin,
    pub serial_tx: Pin,
    /// Lit when low.
    pub led: Pin,
    pub second_led: Pin,
    /// Low when pressed.
    pub button: Pin,
}

/// Moves the pins out of `embassy_nrf::Peripherals`, leaving the rest of it usable.
macro_rules! take_pins {
    ($chip:ident) => {
        $crate::dk::Pins {
            spare: $crate::dk::Spare {
                twispi0: $chip.TWISPI0,
                spi3: $chip.SPI3,
                uarte1: $chip.UARTE1,
                sda: $chip.P0_26.into(),
                scl: $chip.P0_27.into(),
                d6: $chip.P1_07.into(),
                d7: $chip.P1_08.into(),
                a1: $chip.P0_04,
                a2: $chip.P0_28,
                a5: $chip.P0_31,
            },
            radio: $crate::dk::RadioPins {
                spi: $crate::dk::SpiPins {
                    nss: $chip.P1_12.into(),  // D10
                    mosi: $chip.P1_13.into(), // D11
                    miso: $chip.P1_14.into(), // D12
                    sck: $chip.P1_15.into(),  // D13
                },
                reset: $chip.P0_03.into(),         // A0
                dio0: $chip.P1_03.into(),          // D2
                dio1: $chip.P1_04.into(),          // D3
                antenna: Some($chip.P0_30.into()), // A4
            },
            serial_rx: $chip.P0_08.into(),
            serial_tx: $chip.P0_06.into(),
            led: $chip.P0_13.into(),        // LED 1
            second_led: $chip.P0_14.into(), // LED 2
            button: $chip.P0_11.into(),     // Button 1
        }
    };
}
pub(crate) use take_pins;

/// The DK has a 32 kHz crystal, without which no slot can be kept, and the DC/DC inductors.
pub fn chip_config() -> Config {
    let mut config = Config::default();
    config.lfclk_source = LfclkSource::ExternalXtal;
    config.dcdc.reg1 = true;
    config
}
