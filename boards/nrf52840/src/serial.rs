//! The serial port, at 115200 baud. It draws about a milliampere while open and nothing otherwise.

use embassy_futures::select::select;
use embassy_nrf::Peri;
use embassy_nrf::buffered_uarte::BufferedUarte;
use embassy_nrf::gpio::{Input, Level, Output, OutputDrive, Pull};
use embassy_nrf::peripherals::{PPI_CH0, PPI_CH1, PPI_GROUP0, TIMER1, UARTE0};
use embassy_nrf::uarte::Config;

pub use embassy_nrf::buffered_uarte::{BufferedUarteRx as Receiver, BufferedUarteTx as Sender};

use crate::Irqs;
use crate::clock::Crystal;
use crate::dk::Pin;

pub struct Serial {
    pub(crate) uarte: Peri<'static, UARTE0>,
    pub(crate) timer: Peri<'static, TIMER1>,
    pub(crate) channels: (Peri<'static, PPI_CH0>, Peri<'static, PPI_CH1>),
    pub(crate) group: Peri<'static, PPI_GROUP0>,
    pub(crate) rx: Pin,
    pub(crate) tx: Pin,
    pub(crate) button: Pin,
}

/// The port while it is open. After an overrun it has lost count of its bytes: open it anew.
pub struct Open<'a> {
    pub receiver: Receiver<'a>,
    pub sender: Sender<'a>,
    _crystal: Crystal,
}

impl Serial {
    /// Bytes arrive by DMA, also while a flash erase stops the processor, so half of `received`
    /// is the most that can safely wait.
    pub fn open<'a>(&'a mut self, received: &'a mut [u8], sending: &'a mut [u8]) -> Open<'a> {
        let crystal = Crystal::start();
        let port = BufferedUarte::new(
            self.uarte.reborrow(),
            self.timer.reborrow(),
            self.channels.0.reborrow(),
            self.channels.1.reborrow(),
            self.group.reborrow(),
            self.rx.reborrow(),
            self.tx.reborrow(),
            Irqs,
            Config::default(),
            received,
            sending,
        );
        let (receiver, sender) = port.split();
        Open {
            receiver,
            sender,
            _crystal: crystal,
        }
    }

    /// Waits, with the port closed, for a byte, which is lost, or for the button.
    pub async fn activity(&mut self) {
        let _idle = Output::new(self.tx.reborrow(), Level::High, OutputDrive::Standard);
        let mut rx = Input::new(self.rx.reborrow(), Pull::Up);
        let mut button = Input::new(self.button.reborrow(), Pull::Up);
        select(rx.wait_for_falling_edge(), button.wait_for_falling_edge()).await;
    }
}
