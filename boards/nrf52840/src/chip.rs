//! Divides the nRF52840 into the pins, which a board file assigns, and the peripherals, which have
//! the same use on every board.

use embassy_nrf::peripherals::{
    self, PPI_CH0, PPI_CH1, PPI_GROUP0, SPI3, TIMER1, TWISPI0, UARTE0, UARTE1,
};
use embassy_nrf::{Peri, Peripherals};

/// The UART, and the timer and PPI channels with which Embassy's driver counts received bytes.
pub(crate) struct SerialPeripherals {
    pub(crate) uarte: Peri<'static, UARTE0>,
    pub(crate) timer: Peri<'static, TIMER1>,
    pub(crate) channels: (Peri<'static, PPI_CH0>, Peri<'static, PPI_CH1>),
    pub(crate) group: Peri<'static, PPI_GROUP0>,
}

/// The peripherals that the firmware uses itself, or offers to a sensor.
pub(crate) struct ChipPeripherals {
    pub(crate) rng: Peri<'static, peripherals::RNG>,
    pub(crate) spi2: Peri<'static, peripherals::SPI2>,
    pub(crate) serial: SerialPeripherals,
    pub(crate) twispi0: Peri<'static, TWISPI0>,
    pub(crate) spi3: Peri<'static, SPI3>,
    pub(crate) uarte1: Peri<'static, UARTE1>,
}

macro_rules! gpio_pins {
    ($($pin:ident)*) => {
        /// The chip's GPIO pins, for a board file to choose from. Each can be moved out only once,
        /// so a pin that is given two uses does not compile.
        ///
        /// The pins of the 32 kHz crystal, the NFC antenna and the reset button are left out.
        #[expect(non_snake_case, reason = "the names are those of `embassy_nrf::Peripherals`")]
        pub struct GpioPins {
            $(
                #[doc = concat!("Pin ", stringify!($pin), ".")]
                pub $pin: Peri<'static, peripherals::$pin>,
            )*
        }

        /// Separates the pins, which the board file assigns, from the chip's other peripherals.
        pub(crate) fn split_chip(chip: Peripherals) -> (GpioPins, ChipPeripherals) {
            let peripherals = ChipPeripherals {
                rng: chip.RNG,
                spi2: chip.SPI2,
                serial: SerialPeripherals {
                    uarte: chip.UARTE0,
                    timer: chip.TIMER1,
                    channels: (chip.PPI_CH0, chip.PPI_CH1),
                    group: chip.PPI_GROUP0,
                },
                twispi0: chip.TWISPI0,
                spi3: chip.SPI3,
                uarte1: chip.UARTE1,
            };
            (GpioPins { $($pin: chip.$pin),* }, peripherals)
        }
    };
}

gpio_pins! {
    P0_02 P0_03 P0_04 P0_05 P0_06 P0_07 P0_08 P0_11 P0_12 P0_13 P0_14 P0_15 P0_16 P0_17
    P0_19 P0_20 P0_21 P0_22 P0_23 P0_24 P0_25 P0_26 P0_27 P0_28 P0_29 P0_30 P0_31 P1_00
    P1_01 P1_02 P1_03 P1_04 P1_05 P1_06 P1_07 P1_08 P1_09 P1_10 P1_11 P1_12 P1_13 P1_14
    P1_15
}
