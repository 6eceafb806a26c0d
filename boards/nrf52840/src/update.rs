//! A node's side of the bootloader: its version, its trial, and handing over to a new image.
//!
//! The state page's format is that of `embassy-boot` 0.7. It is written here and not through that
//! crate, because a board keeps its bootloader while its images, and their crates, move on.

use lora_icn_boot::{ACTIVE, STATE, nvmc};

/// The page's first word.
const SWAP: u32 = 0xF0F0_F0F0;
const REVERTED: u32 = 0xC0C0_C0C0;
/// Any other value means the same. This one can be written over the others.
const SETTLED: u32 = 0;
/// The second word. Unless it is blank, the bootloader swaps nothing, whatever the first says.
const PROGRESS_VOID: u32 = STATE.start + 4;

/// Where the node's `memory.x` puts an image's header, and the version in it.
const HEADER: u32 = ACTIVE.start + 0x100;
const VERSION: u32 = HEADER + 8;

/// How the running image came to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It was flashed, or has been kept.
    Settled,
    /// It has just been installed, and any reset before [`Bootloader::keep`] brings the former
    /// image back.
    OnTrial,
    /// It is that former image.
    RolledBack,
}

pub struct Bootloader(Standing);

impl Bootloader {
    /// Call it once, at the start: later the same word may mean that an image waits.
    pub fn take() -> Self {
        Self(match nvmc::read(STATE.start) {
            SWAP => Standing::OnTrial,
            REVERTED => Standing::RolledBack,
            _ => Standing::Settled,
        })
    }

    pub fn standing(&self) -> Standing {
        self.0
    }

    /// The running image's.
    pub fn version(&self) -> u32 {
        nvmc::read(VERSION)
    }

    /// The first `N` bytes of the running image's header. `N` is a multiple of 4.
    pub fn header<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for (at, word) in (HEADER..).step_by(4).zip(bytes.as_chunks_mut().0) {
            *word = nvmc::read(at).to_le_bytes();
        }
        bytes
    }

    /// Ends a trial. It takes one write, so it delays no slot, and a power cut leaves either outcome.
    pub fn keep(&mut self) {
        if self.0 == Standing::OnTrial {
            // SAFETY: the word is the state page's.
            unsafe { nvmc::write(STATE.start, SETTLED) };
            self.0 = Standing::Settled;
        }
    }

    /// Has the next start swap in the image in the staging region. False if that is too long, and
    /// on trial, when the region holds the former image. The radio may miss a slot meanwhile.
    pub fn try_staged(&mut self, length: u32) -> bool {
        if self.0 == Standing::OnTrial || length as usize > ACTIVE.len() {
            return false;
        }
        // SAFETY: the page is the state page.
        unsafe {
            // An erase that is cut short may leave any value in the first word.
            if nvmc::read(PROGRESS_VOID) == u32::MAX {
                nvmc::write(PROGRESS_VOID, 0);
            }
            nvmc::erase(STATE.start);
            nvmc::write(STATE.start, SWAP);
        }
        true
    }
}
