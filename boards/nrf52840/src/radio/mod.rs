//! The radio: the task that runs a MAC at interrupt priority, and the protocol core's handle on
//! that MAC.
//!
//! The task and the core share the MAC through a lock that masks no interrupts. By holding the lock,
//! the core can delay the choice of the next command, for which the MAC allows
//! [`LEAD_TIME`](dsme_lora::radio::LEAD_TIME). It can never delay the start of an operation or a
//! timestamp.

mod driver;
mod health;
mod task;

use dsme_lora::radio::{Mac, Shared};
use embassy_nrf::Peri;
use embassy_nrf::peripherals::SPI2;

pub use health::failure;
pub(crate) use health::{health, is_starting};
pub use task::MacMutex;

use crate::boards::RadioPins;

/// The radio, before it has been given a MAC.
pub struct Radio(&'static mut driver::Driver);

impl Radio {
    pub(crate) fn new(spi: Peri<'static, SPI2>, pins: RadioPins) -> Self {
        Self(driver::init(spi, pins))
    }

    /// Starts the radio task, which from now on carries out the MAC's commands.
    pub fn start<M: Mac + Send>(self, mac: &'static MacMutex<M>) -> MacHandle<M> {
        task::spawn(self.0, mac);
        MacHandle(mac)
    }
}

/// Access to the running MAC from thread mode.
pub struct MacHandle<M: 'static>(&'static MacMutex<M>);

impl<M> MacHandle<M> {
    /// Lets the radio task act on what the core has queued. Call this after each poll of the core.
    ///
    /// The radio task feeds the watchdog only when it is woken by this call, so the board resets if
    /// either the core or the radio task hangs.
    pub fn wake_radio(&self) {
        task::wake();
    }
}

impl<M> Shared<M> for MacHandle<M> {
    fn with<R>(&mut self, call: impl FnOnce(&mut M) -> R) -> R {
        // The radio task pre-empts thread mode and never awaits while it holds the lock, so thread
        // mode always finds the lock free.
        let Ok(mut mac) = self.0.try_lock() else {
            unreachable!()
        };
        call(&mut mac)
    }
}
