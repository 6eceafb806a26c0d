//! Resets the board after a crash, and finds the cause of the last reset.

use core::fmt;
use core::mem::MaybeUninit;

use cortex_m::peripheral::SCB;
use cortex_m_rt::{ExceptionFrame, exception};
use embassy_nrf::pac::POWER;
use icn_dsme::ResetCause;
use lora_icn_shell::Report;

use crate::{flash, stack};

/// Distinguishes a crash record from whatever else RAM holds after a reset.
const MAGIC: u32 = 0xDEAD_10CA;
const TEXT_LEN: usize = 44;
/// The number of calls in a trace. This many addresses of five digits fit in the text.
const TRACE_DEPTH: usize = 7;
/// Subtracted from a return address, this gives an address inside the call instruction: 1 for the
/// Thumb bit and 2 for the shortest call.
const RETURN_TO_CALL: u32 = 3;

/// Where the firmware crashed, as hexadecimal code addresses with the innermost call first.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CrashTrace {
    magic: u32,
    /// The addresses as text, padded on the left with spaces.
    text: [u8; TEXT_LEN],
}

/// The record of the last crash. Its section is not initialised at the start, so the record
/// survives a reset.
#[unsafe(link_section = ".uninit.crash")]
static mut CRASH: MaybeUninit<CrashTrace> = MaybeUninit::uninit();

impl fmt::Display for CrashTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(self.text.trim_ascii()).unwrap_or_default())
    }
}

/// Records the addresses of the innermost calls, and resets. Call this from the panic handler.
///
/// Because the handler ignores its `PanicInfo`, the messages, files and lines of all possible panics,
/// many kilobytes in all, stay out of ROM. `addr2line` recovers the lines from the ELF file.
#[inline(never)]
pub fn crash_with_trace() -> ! {
    let mut frame: usize;
    // SAFETY: this only reads a register.
    unsafe { core::arch::asm!("mov {}, r7", out(reg) frame) };
    let mut calls = [u32::MAX; TRACE_DEPTH];
    // On this target r7 is the frame pointer: it points to the caller's r7 and the return address.
    for call in &mut calls {
        let (Some(outer), Some(address)) = (stack::read_word(frame), stack::read_word(frame + 4))
        else {
            break;
        };
        (*call, frame) = (address.saturating_sub(RETURN_TO_CALL), outer as usize);
    }
    crash_at(&calls)
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    crash_at(&[frame.pc(), frame.lr().saturating_sub(RETURN_TO_CALL)])
}

/// Records those of the addresses that lie within an image, and resets.
fn crash_at(addresses: &[u32]) -> ! {
    cortex_m::interrupt::disable();
    let mut text = [b' '; TEXT_LEN];
    let shift_in = &mut |part: &str| {
        for byte in part.bytes() {
            text.copy_within(1.., 0);
            text[TEXT_LEN - 1] = byte;
        }
    };
    let mut out = Report::new(shift_in);
    for &address in addresses {
        if address < flash::IMAGE_END {
            write!(out, " {address:x}");
        }
    }
    let trace = CrashTrace { magic: MAGIC, text };
    // SAFETY: nothing else runs from here until the reset.
    unsafe { (&raw mut CRASH).cast::<CrashTrace>().write_volatile(trace) };
    reboot()
}

/// Resets the board at once.
pub fn reboot() -> ! {
    SCB::sys_reset()
}

/// Reads and clears the cause of the last reset, and the trace if that was a crash.
///
/// This reads RESETREAS directly, because `embassy-nrf` offers it only for the nRF5340.
pub(crate) fn take_cause() -> (ResetCause, Option<CrashTrace>) {
    let reasons = POWER.resetreas().read();
    POWER.resetreas().write_value(reasons);
    // SAFETY: the only other user of `CRASH` is `crash_at`, which never returns. The record holds
    // plain integers, so whatever RAM held at power-on is a valid value.
    let trace = unsafe {
        let record = (&raw mut CRASH).cast::<CrashTrace>();
        let copy = record.read_volatile();
        (&raw mut (*record).magic).write_volatile(0);
        copy
    };
    let cause = match reasons {
        // Anomaly 136: a pin reset may set the other bits too.
        _ if reasons.resetpin() => ResetCause::Pin,
        _ if reasons.dog() => ResetCause::Watchdog,
        _ if reasons.lockup() => ResetCause::Lockup,
        _ if reasons.sreq() && trace.magic == MAGIC => ResetCause::Panic,
        _ if reasons.sreq() => ResetCause::Software,
        _ if reasons.0 == 0 => ResetCause::PowerOn,
        _ => ResetCause::Unknown,
    };
    (cause, (cause == ResetCause::Panic).then_some(trace))
}
