//! The node and its MAC behind a C interface. It holds no protocol logic: it checks what C hands
//! in, and translates. cbindgen makes the header from the public items and their comments, and
//! all that is in the header must keep working.
//!
//! Every `unsafe` function here has the same condition: a pointer that is neither NULL nor
//! misaligned points to what its type and the size beside it say.
#![no_std]
#![allow(clippy::missing_safety_doc, unsafe_op_in_unsafe_fn)]

mod config;
mod error;
mod event;
mod flash;
mod instance;
mod node;
mod pointer;
mod port;
mod radio;
mod status;

/// cbindgen:ignore
#[cfg(target_os = "none")]
#[path = "../../../boards/nrf52840/src/builtins.rs"]
mod builtins;
/// cbindgen:ignore
#[cfg(target_os = "none")]
#[path = "../../../boards/nrf52840/src/crypto.rs"]
mod crypto;

#[cfg(not(target_os = "none"))]
use trust::Software as Engine;
#[cfg(target_os = "none")]
use {crypto::Engine, dsme_lora::software_aes as encrypt_block};

/// Rises with each release that adds to this header.
pub const LORA_ICN_API_VERSION: u32 = 2;

/// The LORA_ICN_API_VERSION of the library that is linked.
#[unsafe(no_mangle)]
pub extern "C" fn lora_icn_api_version() -> u32 {
    LORA_ICN_API_VERSION
}

/// Only a bug gets here. A fault is what every system already knows how to report.
/// cbindgen:ignore
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction is undefined on purpose, and does not return.
    #[cfg(target_os = "none")]
    unsafe {
        core::arch::asm!("udf #0", options(noreturn))
    }
    #[cfg(not(target_os = "none"))]
    {
        unsafe extern "C" {
            safe fn abort() -> !;
        }
        abort()
    }
}
