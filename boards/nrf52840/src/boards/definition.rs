//! The interface that every board file implements.

use embassy_nrf::Peri;
use embassy_nrf::config::Config;
use embassy_nrf::gpio::{self, AnyPin};
use embassy_nrf::peripherals::{SPI3, TWISPI0, UARTE1};
use sx1276::Amplifier;

use crate::chip::GpioPins;

/// Everything that differs between boards with an nRF52840 and an SX1276.
pub trait BoardDefinition: Sized {
    /// The board's name in update images: up to 32 letters, digits, `.`, `_` or `-`. A node refuses
    /// an update that was built for another name, so never change it once boards are deployed.
    const NAME: &'static str;
    /// The SX1276 output that is wired to the antenna, and the power to transmit with.
    const AMPLIFIER: Amplifier;

    /// The first spare pin with an analogue input.
    type A1: gpio::Pin;
    /// The second spare pin with an analogue input.
    type A2: gpio::Pin;
    /// The third spare pin with an analogue input.
    type A5: gpio::Pin;

    /// Sets the clock and regulator options. The low-frequency clock must come from a 32 kHz
    /// crystal, because the chip's RC oscillator drifts too much to keep time slots.
    fn configure_chip(config: &mut Config);

    /// Assigns the chip's pins to their uses.
    fn assign_pins(gpio: GpioPins) -> Pins<Self>;
}

/// Any GPIO pin.
pub type Pin = Peri<'static, AnyPin>;

/// The pins of a board, by their use.
pub struct Pins<B: BoardDefinition> {
    /// The wires to the SX1276.
    pub radio: RadioPins,
    /// The serial port's input.
    pub serial_rx: Pin,
    /// The serial port's output.
    pub serial_tx: Pin,
    /// The LED that shows the network's state. It is lit when the pin is low.
    pub status_led: Pin,
    /// The LED that the node's `led` method switches. It is lit when the pin is low.
    pub user_led: Pin,
    /// The button that wakes a node's shell. The pin is low while it is pressed.
    pub button: Pin,
    /// The pins that are left for a sensor.
    pub spare: SparePins<B>,
}

/// The wires between the nRF52840 and the SX1276.
pub struct RadioPins {
    /// SPI chip select.
    pub nss: Pin,
    /// SPI data to the radio.
    pub mosi: Pin,
    /// SPI data from the radio.
    pub miso: Pin,
    /// SPI clock.
    pub sck: Pin,
    /// The radio's NRESET.
    pub reset: Pin,
    /// The radio's first interrupt line.
    pub dio0: Pin,
    /// The radio's second interrupt line.
    pub dio1: Pin,
    /// The antenna switch, which is high to transmit. `None` if the module switches by itself.
    pub antenna: Option<Pin>,
}

/// The pins that a board leaves for a sensor. They are named after the Arduino header of the
/// nRF52840-DK, so that a sensor's code builds unchanged for every board.
pub struct SparePins<B: BoardDefinition> {
    /// I²C data.
    pub sda: Pin,
    /// I²C clock.
    pub scl: Pin,
    /// A digital pin.
    pub d6: Pin,
    /// A second digital pin.
    pub d7: Pin,
    /// An analogue or digital pin.
    pub a1: Peri<'static, B::A1>,
    /// A second analogue or digital pin.
    pub a2: Peri<'static, B::A2>,
    /// A third analogue or digital pin.
    pub a5: Peri<'static, B::A5>,
}

/// What a sensor may use: three serial peripherals, and the board's [`SparePins`].
#[non_exhaustive]
pub struct SparePeripherals<B: BoardDefinition> {
    /// A peripheral for I²C.
    pub twispi0: Peri<'static, TWISPI0>,
    /// A peripheral for SPI.
    pub spi3: Peri<'static, SPI3>,
    /// A peripheral for a serial line.
    pub uarte1: Peri<'static, UARTE1>,
    /// I²C data.
    pub sda: Pin,
    /// I²C clock.
    pub scl: Pin,
    /// A digital pin.
    pub d6: Pin,
    /// A second digital pin.
    pub d7: Pin,
    /// An analogue or digital pin.
    pub a1: Peri<'static, B::A1>,
    /// A second analogue or digital pin.
    pub a2: Peri<'static, B::A2>,
    /// A third analogue or digital pin.
    pub a5: Peri<'static, B::A5>,
}
