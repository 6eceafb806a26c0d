//! A node's side of the bootloader: its version, its trial, and handing over to a new image.
//!
//! The state page's format is that of `embassy-boot` 0.7. It is written here and not through that
//! crate, because a board keeps its bootloader while its images, and their crates, move on.

use lora_icn_boot::{STATE, nvmc};

/// The page's first word.
const SWAP: u32 = 0xF0F0_F0F0;
const REVERTED: u32 = 0xC0C0_C0C0;
/// Any other value means the same. This one can be written over the others.
const SETTLED: u32 = 0;
/// The second word. Unless it is blank, the bootloader swaps nothing, whatever the first says.
const PROGRESS_VOID: u32 = STATE.start + 4;

/// How the running image came to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It was flashed, or has been confirmed.
    Settled,
    /// It has just been installed, and any reset before [`confirm`] brings the former image back.
    OnTrial,
    /// It is that former image.
    RolledBack,
}

pub fn standing() -> Standing {
    match nvmc::read(STATE.start) {
        SWAP => Standing::OnTrial,
        REVERTED => Standing::RolledBack,
        _ => Standing::Settled,
    }
}

/// The version in the running image's header.
pub fn version() -> u32 {
    unsafe extern "C" {
        static _image_version: u32;
    }
    nvmc::read((&raw const _image_version).addr() as u32)
}

/// Keeps an image that is on trial. It takes one write, so it delays no slot and cannot be torn.
pub fn confirm() {
    if standing() == Standing::OnTrial {
        // SAFETY: the word is the state page's.
        unsafe { nvmc::write(STATE.start, SETTLED) };
    }
}

/// Restarts into the image at the start of the staging region. On trial that region holds the
/// former image, and this only restarts.
pub fn install() -> ! {
    cortex_m::interrupt::disable();
    if standing() != Standing::OnTrial {
        // SAFETY: the page is the state page.
        unsafe {
            // An erase that is cut short may leave any value in the first word.
            if nvmc::read(PROGRESS_VOID) == u32::MAX {
                nvmc::write(PROGRESS_VOID, 0);
            }
            nvmc::erase(STATE.start);
            nvmc::write(STATE.start, SWAP);
        }
    }
    crate::reboot()
}
