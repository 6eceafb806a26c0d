//! The priorities of the interrupts, and the drivers that handle them. A lower number is more urgent.

use embassy_nrf::interrupt::{self, InterruptExt, Priority};
use embassy_nrf::peripherals::{SPI2, UARTE0};
use embassy_nrf::{buffered_uarte, saadc, spim, temp};

/// The priority of the RTC and of the pins' interrupts, which wake the radio task.
pub(crate) const CLOCK_PRIORITY: Priority = Priority::P1;
/// The priority of the radio task.
pub(crate) const RADIO_PRIORITY: Priority = Priority::P2;
/// The priority of all other drivers, so that none of them can delay a slot.
const DRIVER_PRIORITY: Priority = Priority::P3;

embassy_nrf::bind_interrupts!(pub(crate) struct Irqs {
    SAADC => saadc::InterruptHandler;
    SPI2 => spim::InterruptHandler<SPI2>;
    TEMP => temp::InterruptHandler;
    UARTE0 => buffered_uarte::InterruptHandler<UARTE0>;
});

/// Puts the drivers' interrupts below the radio task, including those that only a sensor uses.
pub(crate) fn set_driver_priorities() {
    for driver in [
        interrupt::SAADC,
        interrupt::SPI2,
        interrupt::TEMP,
        interrupt::UARTE0,
        interrupt::TWISPI0,
        interrupt::SPIM3,
        interrupt::UARTE1,
    ] {
        driver.set_priority(DRIVER_PRIORITY);
    }
}
