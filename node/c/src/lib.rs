//! The node and its MAC behind a C interface. This crate holds no protocol logic: it checks what C
//! passes in, and translates. Start reading at `node.rs`, or at `example/main.c`.
//!
//! cbindgen makes `lora_icn.h` from the public items, so their doc comments are written for C
//! programmers. Everything in the header must keep working in later releases.
//!
//! Every `unsafe` function here has the same safety condition: a pointer that is neither NULL nor
//! misaligned points to a valid object of its type, or of the size passed with it.
#![no_std]
#![allow(clippy::missing_safety_doc, unsafe_op_in_unsafe_fn)]

mod config;
mod crypto;
mod describe;
mod error;
mod event;
mod flash;
mod instance;
mod node;
mod pointer;
mod port;
mod radio;
mod radio_types;
mod status;

pub use config::*;
pub use describe::*;
pub use error::*;
pub use event::*;
pub use flash::*;
pub use instance::NodeMemory;
pub use node::*;
pub use port::*;
pub use radio::*;
pub use radio_types::*;
pub use status::*;

/// The version of this header. It rises with each release that adds to the API.
pub const LORA_ICN_API_VERSION: u32 = 2;

/// Returns the LORA_ICN_API_VERSION of the library that is linked.
#[unsafe(no_mangle)]
pub extern "C" fn lora_icn_api_version() -> u32 {
    LORA_ICN_API_VERSION
}

/// Only a bug in the library gets here. It raises a processor fault, or aborts on a host, because
/// every system already has a way to report those.
///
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
