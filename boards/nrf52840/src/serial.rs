//! The serial port, at 115200 baud. It draws about a milliampere while open, and nothing otherwise.

use embassy_futures::select::select;
use embassy_nrf::buffered_uarte::BufferedUarte;
use embassy_nrf::gpio::{Input, Level, Output, OutputDrive, Pull};
use embassy_nrf::uarte::Config;

pub use embassy_nrf::buffered_uarte::{BufferedUarteRx as Receiver, BufferedUarteTx as Sender};

use crate::boards::Pin;
use crate::chip::SerialPeripherals;
use crate::clock::FastCrystal;
use crate::interrupts::Irqs;

/// The serial port while it is closed, and the button that asks for it to be opened.
pub struct Serial {
    peripherals: SerialPeripherals,
    rx: Pin,
    tx: Pin,
    button: Pin,
}

/// The serial port while it is open. Dropping this closes the port.
///
/// After an overrun the driver has lost count of the received bytes, so close and reopen the port.
pub struct OpenSerial<'a> {
    /// The receiving half.
    pub receiver: Receiver<'a>,
    /// The sending half.
    pub sender: Sender<'a>,
    _crystal: FastCrystal,
}

impl Serial {
    pub(crate) fn new(peripherals: SerialPeripherals, rx: Pin, tx: Pin, button: Pin) -> Self {
        Self {
            peripherals,
            rx,
            tx,
            button,
        }
    }

    /// Opens the port with these buffers.
    ///
    /// Bytes arrive by DMA, even while a flash erase stops the processor. The driver fills one half
    /// of `rx_buffer` at a time, so at most half of it can safely be left unread.
    pub fn open<'a>(
        &'a mut self,
        rx_buffer: &'a mut [u8],
        tx_buffer: &'a mut [u8],
    ) -> OpenSerial<'a> {
        let crystal = FastCrystal::start();
        let port = BufferedUarte::new(
            self.peripherals.uarte.reborrow(),
            self.peripherals.timer.reborrow(),
            self.peripherals.channels.0.reborrow(),
            self.peripherals.channels.1.reborrow(),
            self.peripherals.group.reborrow(),
            self.rx.reborrow(),
            self.tx.reborrow(),
            Irqs,
            Config::default(),
            rx_buffer,
            tx_buffer,
        );
        let (receiver, sender) = port.split();
        OpenSerial {
            receiver,
            sender,
            _crystal: crystal,
        }
    }

    /// Waits, with the port closed, until a byte starts to arrive or the button is pressed. That
    /// byte is lost.
    pub async fn wait_for_user(&mut self) {
        let _idle_level = Output::new(self.tx.reborrow(), Level::High, OutputDrive::Standard);
        let mut rx = Input::new(self.rx.reborrow(), Pull::Up);
        let mut button = Input::new(self.button.reborrow(), Pull::Up);
        select(rx.wait_for_falling_edge(), button.wait_for_falling_edge()).await;
    }
}
