//! The watchdog. It keeps running while the processor sleeps, so a task that never wakes also
//! resets the board.
//!
//! The bootloader, which does not use `embassy-nrf`, starts the watchdog, and its settings are then
//! locked. The images use this module too, so that both agree on those settings.

use nrf_pac::WDT;
use nrf_pac::wdt::vals::{Halt, Rr, Sleep};

/// 120 s, in ticks of the 32 kHz clock.
const TIMEOUT_TICKS: u32 = 120 * 32_768;

/// Starts the watchdog unless it is running, as it is after a software reset, and feeds it.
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

/// Restarts the watchdog's period.
pub fn feed() {
    WDT.rr(0).write(|w| w.set_rr(Rr::Reload));
}
