//! The time since the reset, which the RTC counts from the 32 kHz crystal, and control of the 32
//! MHz crystal.

use core::sync::atomic::{AtomicU8, Ordering};

use embassy_nrf::pac::CLOCK;
use embassy_time::Timer;
use micros::Instant;

// 512 ticks of 32768 Hz are exactly 15625 us.
const TICKS: u64 = 512;
const MICROS: u64 = 15_625;

/// Returns the time since the reset, with a resolution of about 31 us.
#[inline(never)]
pub fn now() -> Instant {
    Instant::from_micros(embassy_time::Instant::now().as_ticks() * MICROS / TICKS)
}

/// Returns a timer that expires at the first tick that is not before `deadline`.
#[inline(never)]
pub fn until(deadline: Instant) -> Timer {
    let ticks = deadline.as_micros().saturating_mul(TICKS).div_ceil(MICROS);
    Timer::at(embassy_time::Instant::from_ticks(ticks))
}

/// Busy-waits for at least this many microseconds, for example while a sensor settles. The radio
/// task keeps running meanwhile.
pub fn wait_us(micros: u16) {
    const CYCLES_PER_MICROSECOND: u32 = 64;
    cortex_m::asm::delay(CYCLES_PER_MICROSECOND * u32::from(micros));
}

/// The RTC, as the radio driver's clock.
pub(crate) struct Rtc;

impl sx1276::Clock for Rtc {
    fn now(&self) -> Instant {
        now()
    }

    fn until(&self, deadline: Instant) -> impl Future<Output = ()> {
        until(deadline)
    }
}

/// A guard that keeps the 32 MHz crystal running. The internal oscillator is too inexact for the
/// baud rate and for the thermometer. Use the guard only in thread mode.
///
/// `embassy-nrf` can start the crystal but never stop it, and the crystal would then draw current
/// in sleep.
pub(crate) struct FastCrystal(());

static CRYSTAL_USERS: AtomicU8 = AtomicU8::new(0);

impl FastCrystal {
    pub(crate) fn start() -> Self {
        if CRYSTAL_USERS.fetch_add(1, Ordering::Relaxed) == 0 {
            CLOCK.events_hfclkstarted().write_value(0);
            CLOCK.tasks_hfclkstart().write_value(1);
            while CLOCK.events_hfclkstarted().read() == 0 {}
        }
        Self(())
    }
}

impl Drop for FastCrystal {
    fn drop(&mut self) {
        if CRYSTAL_USERS.fetch_sub(1, Ordering::Relaxed) == 1 {
            CLOCK.tasks_hfclkstop().write_value(1);
        }
    }
}
