//! Resets: causing them, and telling afterwards why one happened.

use core::mem::MaybeUninit;

use cortex_m::peripheral::SCB;
use cortex_m_rt::{ExceptionFrame, exception};
use embassy_nrf::pac::POWER;
use icn_dsme::ResetCause;
use lora_icn_console::Report;

use crate::{flash, stack};

const MAGIC: u32 = 0xDEAD_10CA;
const TEXT_LEN: usize = 44;
/// As many addresses as the text holds.
const TRACE_DEPTH: usize = 7;
/// From a return address back into its call instruction.
const THUMB_CALL: u32 = 3;

/// Where the firmware crashed: code addresses, innermost first.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Crash {
    magic: u32,
    /// The text's end, padded on the left with spaces.
    text: [u8; TEXT_LEN],
}

/// RAM keeps this across a reset.
#[unsafe(link_section = ".uninit.crash")]
static mut CRASH: MaybeUninit<Crash> = MaybeUninit::uninit();

impl Crash {
    pub fn place(&self) -> &str {
        str::from_utf8(self.text.trim_ascii()).unwrap_or_default()
    }
}

fn crash(describe: &dyn Fn(&mut Report)) -> ! {
    cortex_m::interrupt::disable();
    let mut text = [b' '; _];
    describe(&mut Report::new(&mut |part| {
        for byte in part.bytes() {
            text.copy_within(1.., 0);
            text[TEXT_LEN - 1] = byte;
        }
    }));
    let crash = Crash { magic: MAGIC, text };
    // SAFETY: nothing else runs from here until the reset.
    unsafe { (&raw mut CRASH).cast::<Crash>().write_volatile(crash) };
    reboot()
}

/// For a panic handler: resets, leaving the addresses of the innermost calls. The files and lines
/// of all possible panics, many kilobytes in all, then stay out of ROM.
#[inline(never)]
pub fn crash_with_trace() -> ! {
    let mut frame: usize;
    // SAFETY: this only reads a register.
    unsafe { core::arch::asm!("mov {}, r7", out(reg) frame) };
    let mut calls = [u32::MAX; TRACE_DEPTH];
    // On this target r7 always points to the caller's r7 and the return address.
    for call in &mut calls {
        let (Some(outer), Some(address)) = (stack::word(frame), stack::word(frame + 4)) else {
            break;
        };
        (*call, frame) = (address.saturating_sub(THUMB_CALL), outer as usize);
    }
    crash_at(&calls)
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    crash_at(&[frame.pc(), frame.lr().saturating_sub(THUMB_CALL)])
}

fn crash_at(addresses: &[u32]) -> ! {
    crash(&|out| {
        for &address in addresses {
            if address < flash::IMAGE_END {
                out.text(" ").digits(address, 16, 1);
            }
        }
    })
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
