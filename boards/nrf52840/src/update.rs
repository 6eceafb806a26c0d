//! The node image's side of the bootloader: reading the image's header, installing an update, and
//! confirming it.
//!
//! The bootloader's state page has the format of `embassy-boot` 0.7. This module writes the page
//! directly and not through that crate, because a board keeps its bootloader for life while later
//! images may use later versions of the crate.

use lora_icn_boot::{ACTIVE, STATE, nvmc};

/// The value of the state page's first word that requests a swap. The word keeps this value while
/// the new image is on trial.
const SWAP: u32 = 0xF0F0_F0F0;
/// The value of the first word after the bootloader has put the previous image back.
const REVERTED: u32 = 0xC0C0_C0C0;
/// The value of the first word that confirms the running image. Any value but the two above would
/// do, but zero can be written over them without an erase.
const CONFIRMED: u32 = 0;
/// The address of the second word. Unless that word is blank, the bootloader swaps nothing,
/// whatever the first word is.
const PROGRESS_VALIDITY: u32 = STATE.start + 4;

/// The address at which the node's `memory.x` puts the image's header.
const HEADER: u32 = ACTIVE.start + 0x100;
const VERSION: u32 = HEADER + 8;

/// Where the running image stands in the update procedure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImageState {
    /// The image was flashed, or was installed as an update and has been confirmed.
    Confirmed,
    /// The image has just been installed. Any reset before [`Bootloader::confirm_image`] brings the
    /// previous image back.
    OnTrial,
    /// The image is the previous one, which has been put back after a failed trial.
    RolledBack,
}

/// The running image's interface to the bootloader.
pub struct Bootloader(ImageState);

impl Bootloader {
    /// Reads the state page. Call this once, at the start: later, the value that means "on trial"
    /// can also mean that an update is waiting.
    pub fn read() -> Self {
        Self(match nvmc::read(STATE.start) {
            SWAP => ImageState::OnTrial,
            REVERTED => ImageState::RolledBack,
            _ => ImageState::Confirmed,
        })
    }

    /// Returns whether the running image is confirmed, is on trial, or has been restored by a
    /// rollback.
    pub fn image_state(&self) -> ImageState {
        self.0
    }

    /// Returns the running image's version.
    pub fn version(&self) -> u32 {
        nvmc::read(VERSION)
    }

    /// Returns the first `N` bytes of the running image's header. `N` must be a multiple of 4.
    pub fn header<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for (at, word) in (HEADER..).step_by(4).zip(bytes.as_chunks_mut().0) {
            *word = nvmc::read(at).to_le_bytes();
        }
        bytes
    }

    /// Ends a trial, so that the running image stays. This takes a single write, so it delays no
    /// slot, and after a power cut the image is either confirmed or rolled back.
    pub fn confirm_image(&mut self) {
        if self.0 == ImageState::OnTrial {
            // SAFETY: the word is in the state page, which holds no code.
            unsafe { nvmc::write(STATE.start, CONFIRMED) };
            self.0 = ImageState::Confirmed;
        }
    }

    /// Asks the bootloader to swap in the image in the staging region at the next start.
    ///
    /// Returns false if the image is too long, or if the running image is on trial, since the
    /// region then holds the previous image. This erases a page in one go, so the radio may miss a
    /// slot.
    pub fn request_swap(&mut self, length: u32) -> bool {
        if self.0 == ImageState::OnTrial || length as usize > ACTIVE.len() {
            return false;
        }
        // SAFETY: the page is the state page.
        unsafe {
            // An erase that is cut short may leave any value in the first word, so the second word
            // is written first to rule out a swap.
            if nvmc::read(PROGRESS_VALIDITY) == u32::MAX {
                nvmc::write(PROGRESS_VALIDITY, 0);
            }
            nvmc::erase(STATE.start);
            nvmc::write(STATE.start, SWAP);
        }
        true
    }
}
