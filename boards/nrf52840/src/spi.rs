//! The radio's SPI bus. Unlike Embassy's own, it cannot fail and puts no 512-byte buffer on the
//! stack.

use core::convert::Infallible;

use embassy_nrf::gpio::{Level, Output, OutputDrive, Pin as _};
use embassy_nrf::pac::gpio::vals::Pull;
use embassy_nrf::peripherals::SPI2;
use embassy_nrf::spim::{Config, Frequency, Spim};
use embassy_nrf::{Peri, pac};
use embedded_hal::spi::{ErrorType, Operation, SpiDevice};

use crate::Irqs;
use crate::dk::SpiPins;

const CHUNK: usize = 32;

pub struct Spi {
    bus: Spim<'static>,
    nss: Output<'static>,
}

impl Spi {
    pub fn new(peripheral: Peri<'static, SPI2>, pins: SpiPins) -> Self {
        let miso = [pac::P0, pac::P1][pins.miso.port() as usize].pin_cnf(pins.miso.pin().into());
        let mut config = Config::default();
        config.frequency = Frequency::M4;
        let bus = Spim::new(peripheral, Irqs, pins.sck, pins.miso, pins.mosi, config);
        // MISO floats between transfers, which would draw current.
        miso.modify(|w| w.set_pull(Pull::Pulldown));
        let nss = Output::new(pins.nss, Level::High, OutputDrive::Standard);
        Self { bus, nss }
    }

    fn exchange(&mut self, bytes: &mut [u8]) {
        // Its only error is for a buffer in flash, which a mutable one cannot be.
        self.bus.blocking_transfer_in_place(bytes).ok();
    }
}

impl ErrorType for Spi {
    type Error = Infallible;
}

impl SpiDevice for Spi {
    fn transaction(&mut self, operations: &mut [Operation<'_, u8>]) -> Result<(), Infallible> {
        self.nss.set_low();
        for operation in operations {
            match operation {
                Operation::Read(bytes) | Operation::TransferInPlace(bytes) => self.exchange(bytes),
                Operation::Write(bytes) => {
                    for chunk in bytes.chunks(CHUNK) {
                        let copy = &mut [0; CHUNK][..chunk.len()];
                        copy.copy_from_slice(chunk);
                        self.exchange(copy);
                    }
                }
                _ => unreachable!("the driver uses no other operation"),
            }
        }
        self.nss.set_high();
        Ok(())
    }
}
