//! Resets: causing them, and telling afterwards why one happened.

use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use cortex_m::peripheral::SCB;
use cortex_m_rt::{ExceptionFrame, exception};
use embassy_nrf::pac::POWER;
use icn_dsme::ResetCause;

const MAGIC: u32 = 0xDEAD_10CA;

/// Where the firmware crashed: a file and line, or the address of a fault.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Crash {
    magic: u32,
    /// The text's end, padded on the left with spaces.
    text: [u8; 44],
}

/// RAM keeps this across a reset.
#[unsafe(link_section = ".uninit.crash")]
static mut CRASH: MaybeUninit<Crash> = MaybeUninit::uninit();

impl Crash {
    pub fn place(&self) -> &str {
        str::from_utf8(self.text.trim_ascii()).unwrap_or_default()
    }
}

impl Write for Crash {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for mut carried in text.bytes() {
            for byte in self.text.iter_mut().rev() {
                core::mem::swap(byte, &mut carried);
            }
        }
        Ok(())
    }
}

fn crash(place: fmt::Arguments<'_>) -> ! {
    cortex_m::interrupt::disable();
    let mut crash = Crash {
        magic: MAGIC,
        text: [b' '; _],
    };
    crash.write_fmt(place).ok();
    // SAFETY: nothing else runs from here until the reset.
    unsafe { (&raw mut CRASH).cast::<Crash>().write_volatile(crash) };
    reboot()
}

// The message is left out: formatting it would link in the `Debug` code of every type.
#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    crash(format_args!("{file}:{line}"))
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    crash(format_args!("fault at 0x{:x}", frame.pc()))
}

pub fn reboot() -> ! {
    SCB::sys_reset()
}

/// Reads and clears the record of the last reset.
pub(crate) fn take_cause() -> (ResetCause, Option<Crash>) {
    let reasons = POWER.resetreas().read();
    POWER.resetreas().write_value(reasons);
    // SAFETY: only a crash, which never returns, also uses it. It holds plain integers, so
    // whatever RAM held at power-on is a valid value.
    let record = unsafe {
        let record = (&raw mut CRASH).cast::<Crash>();
        let copy = record.read_volatile();
        (&raw mut (*record).magic).write_volatile(0);
        copy
    };
    let cause = match reasons {
        // Anomaly 136: a pin reset may set the other bits too.
        _ if reasons.resetpin() => ResetCause::Pin,
        _ if reasons.dog() => ResetCause::Watchdog,
        _ if reasons.lockup() => ResetCause::Lockup,
        _ if reasons.sreq() && record.magic == MAGIC => ResetCause::Panic,
        _ if reasons.sreq() => ResetCause::Software,
        _ if reasons.0 == 0 => ResetCause::PowerOn,
        _ => ResetCause::Unknown,
    };
    (cause, (cause == ResetCause::Panic).then_some(record))
}
