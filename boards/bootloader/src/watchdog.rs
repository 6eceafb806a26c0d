//! The watchdog. It runs on in sleep, so a task that never wakes resets the board too.

use nrf_pac::WDT;
use nrf_pac::wdt::vals::{Halt, Rr, Sleep};

const TIMEOUT_TICKS: u32 = 120 * 32_768;

/// A software reset leaves the watchdog running, and its settings locked.
pub fn start() {
    if !WDT.runstatus().read().runstatus() {
        WDT.config().write(|w| {
            w.set_sleep(Sleep::Run);
            w.set_halt(Halt::Pause);
        });
        WDT.crv().write_value(TIMEOUT_TICKS);
        WDT.tasks_start().write_value(1);
    }
    feed();
}

pub fn feed() {
    WDT.rr(0).write(|w| w.set_rr(Rr::Reload));
}
