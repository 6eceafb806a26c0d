//! Connects the SX1276 driver to the board's SPI bus, pins and clock.

use dsme_lora::radio::{MAX_FRAME, PREAMBLE_SYMBOLS, SYNC_WORD};
use embassy_nrf::gpio::{Input, Level, Output, OutputDrive, Pin as _, Pull};
use embassy_nrf::peripherals::SPI2;
use embassy_nrf::spim::{self, Frequency, Spim};
use embassy_nrf::{Peri, pac};
use embedded_hal_bus::spi::{ExclusiveDevice, NoDelay};
use lora_icn_settings::REGION;
use static_cell::StaticCell;
use sx1276::{Sx1276, Wiring};

use crate::boards::{BoardDefinition, Pin, RadioPins, SelectedBoard};
use crate::clock::Rtc;
use crate::interrupts::Irqs;

const _: () = assert!(
    SelectedBoard::AMPLIFIER.dbm() <= REGION.max_erp_dbm(),
    "the board file's AMPLIFIER has more power than the region allows"
);

type SpiDevice = ExclusiveDevice<Spim<'static>, Output<'static>, NoDelay>;
pub(super) type Driver = Sx1276<SpiDevice, Output<'static>, Input<'static>, Rtc>;

/// Sets up the pins and creates the driver, without touching the SX1276. Call this once.
pub(super) fn init(spi: Peri<'static, SPI2>, pins: RadioPins) -> &'static mut Driver {
    static DRIVER: StaticCell<Driver> = StaticCell::new();
    let output = |pin, level| Output::new(pin, level, OutputDrive::Standard);
    let bus = spi_bus(spi, pins.sck, pins.miso, pins.mosi);
    let Ok(spi) = ExclusiveDevice::new_no_delay(bus, output(pins.nss, Level::High));
    let wiring = Wiring {
        spi,
        reset: Output::new(pins.reset, Level::High, OutputDrive::Standard0Disconnect1),
        antenna: pins.antenna.map(|pin| output(pin, Level::Low)),
        dio0: Input::new(pins.dio0, Pull::None),
        dio1: Input::new(pins.dio1, Pull::None),
    };
    let mut config = sx1276::Config::new(SelectedBoard::AMPLIFIER);
    config.sync_word = SYNC_WORD;
    config.preamble_symbols = PREAMBLE_SYMBOLS;
    config.max_frame = MAX_FRAME as u8;
    config.band_hz = REGION.nominal_hz;
    DRIVER.init(Sx1276::new(wiring, Rtc, config))
}

fn spi_bus(spi: Peri<'static, SPI2>, sck: Pin, miso: Pin, mosi: Pin) -> Spim<'static> {
    let miso_config = [pac::P0, pac::P1][miso.port() as usize].pin_cnf(miso.pin().into());
    let mut config = spim::Config::default();
    config.frequency = Frequency::M4;
    let bus = Spim::new(spi, Irqs, sck, miso, mosi, config);
    // MISO floats between transfers, which would draw current. `Spim` has no option for a pull.
    miso_config.modify(|w| w.set_pull(pac::gpio::vals::Pull::Pulldown));
    bus
}
