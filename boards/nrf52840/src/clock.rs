//! Time since the reset, from the 32 kHz crystal, and the fast crystal for those who need it.

use core::sync::atomic::{AtomicU8, Ordering};

use embassy_nrf::pac::CLOCK;
use embassy_time::Timer;
use micros::Instant;

// 512 ticks of 32768 Hz are exactly 15625 us.
const TICKS: u64 = 512;
const MICROS: u64 = 15_625;

#[inline(never)]
pub fn now() -> Instant {
    Instant::from_micros(embassy_time::Instant::now().as_ticks() * MICROS / TICKS)
}

/// Completes at the first tick that is not before `deadline`.
#[inline(never)]
pub fn until(deadline: Instant) -> Timer {
    let ticks = deadline.as_micros().saturating_mul(TICKS).div_ceil(MICROS);
    Timer::at(embassy_time::Instant::from_ticks(ticks))
}

pub(crate) struct Rtc;

impl sx1276::Clock for Rtc {
    fn now(&self) -> Instant {
        now()
    }

    fn until(&self, deadline: Instant) -> impl Future<Output = ()> {
        until(deadline)
    }
}

/// Keeps the 32 MHz crystal running. The internal oscillator is too inexact for the baud rate and
/// the thermometer. For thread mode only.
pub(crate) struct Crystal(());

static CRYSTAL_USERS: AtomicU8 = AtomicU8::new(0);

impl Crystal {
    pub fn start() -> Self {
        if CRYSTAL_USERS.fetch_add(1, Ordering::Relaxed) == 0 {
            CLOCK.events_hfclkstarted().write_value(0);
            CLOCK.tasks_hfclkstart().write_value(1);
            while CLOCK.events_hfclkstarted().read() == 0 {}
        }
        Self(())
    }
}

impl Drop for Crystal {
    fn drop(&mut self) {
        if CRYSTAL_USERS.fetch_sub(1, Ordering::Relaxed) == 1 {
            CLOCK.tasks_hfclkstop().write_value(1);
        }
    }
}
