//! The flash map, and a flash driver that never delays the radio.
//!
//! Stored data lies at the top of the flash, and stays at the same addresses in every release.
//! `boards/bootloader` has the addresses of the images.

use core::ptr;

use journal::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use lora_icn_boot::{ACTIVE, UPDATE, nvmc};
use micros::Duration;

use crate::{clock, erase_window};

const SETTINGS_START: u32 = 0xF_C000;
const SETTINGS_PAGES: u32 = 4;
const KEY_START: u32 = 0xF_8000;
const KEY_PAGES: u32 = 4;
const LOG_END: u32 = KEY_START;
/// Up to this many pages of a log, counted from its first, lie directly below `LOG_END`. Any
/// further pages lie below those. So a later release can lengthen a log of this size without moving
/// its records.
const LOG_TOP_PAGES: u32 = 160;
/// Both images end at or below this address.
pub(crate) const IMAGE_END: u32 = ACTIVE.end;

/// The time that erasing a page takes (tERASEPAGE). An erase stops the processor, so it is done in
/// slices that add up to this.
const ERASE_MS: u32 = 85;
/// The shortest slice that the chip allows.
const MIN_SLICE_MS: u32 = 2;
/// The longest slice. Raising it delays the protocol core for longer, and needs larger serial
/// buffers.
const MAX_SLICE_MS: u32 = 10;
/// The time kept free before the radio's next work. It covers a slice's tolerance of 5 % and the
/// time to set the slice up.
const SLICE_MARGIN: Duration = Duration::from_millis(1);

/// How far [`FlashRegion::advance`] has come with an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// The operation is complete.
    Done,
    /// Part of an erase is done. Call again with the same operation.
    Partial,
    /// Nothing was done, because the radio is busy or will be soon. The core is woken when the
    /// radio next sleeps.
    Blocked,
}

/// A range of flash pages, addressed by offsets from 0. Use it only in thread mode.
pub struct FlashRegion {
    /// The region's lowest address.
    start: u32,
    pages: u32,
    /// How many of the region's last pages lie at lower addresses than its first page.
    wrapped_pages: u32,
    /// The page that is being erased, and the milliseconds of erasing that it has had.
    erasing: (u32, u32),
}

impl FlashRegion {
    const fn new(start: u32, pages: u32) -> Self {
        assert!(start >= IMAGE_END);
        Self {
            start,
            pages,
            wrapped_pages: 0,
            erasing: (0, 0),
        }
    }

    pub(crate) const fn settings() -> Self {
        Self::new(SETTINGS_START, SETTINGS_PAGES)
    }

    pub(crate) const fn key() -> Self {
        Self::new(KEY_START, KEY_PAGES)
    }

    /// Returns the region in which a node receives files and updates. The bootloader takes a new
    /// image from its start. `log_pages` is only for checking that the two regions do not overlap.
    pub const fn staging(pages: u32, log_pages: u32) -> Self {
        let (end, log) = (UPDATE.start + pages * PAGE_SIZE, Self::log(log_pages));
        assert!(UPDATE.end <= log.start && end <= log.start);
        Self::new(UPDATE.start, pages)
    }

    pub(crate) const fn log(pages: u32) -> Self {
        Self {
            wrapped_pages: pages.saturating_sub(LOG_TOP_PAGES),
            ..Self::new(LOG_END - pages * PAGE_SIZE, pages)
        }
    }

    /// Carries out as much of `op` as the radio's schedule allows.
    ///
    /// A write delays interrupts by no more than the 41 us of one word, so it is always done at
    /// once.
    pub fn advance(&mut self, op: FlashOp<'_>) -> Progress {
        match op {
            FlashOp::Write { offset, bytes } => {
                let words = bytes.as_chunks().0.iter().map(|&w| u32::from_le_bytes(w));
                let start = self.address(offset, bytes.len()).addr() as u32;
                assert!(offset.is_multiple_of(WORD_SIZE));
                for (address, word) in (start..).step_by(WORD_SIZE as usize).zip(words) {
                    // SAFETY: the word is aligned and in this region, which no reference covers.
                    unsafe { nvmc::write(address, word) };
                }
                Progress::Done
            }
            FlashOp::Erase { page } => self.erase_slice(page),
        }
    }

    /// Erases each page whose first word is not blank. This blocks, so call it before the radio
    /// starts.
    pub(crate) fn clear(&mut self) {
        for page in 0..self.pages {
            let mut first = [0; WORD_SIZE as usize];
            self.read(page * PAGE_SIZE, &mut first);
            if u32::from_le_bytes(first) != u32::MAX {
                while self.erase_slice(page) != Progress::Done {}
            }
        }
    }

    /// Erases a page for one slice, if the radio will be idle for long enough.
    fn erase_slice(&mut self, page: u32) -> Progress {
        let address = self.address(page * PAGE_SIZE, PAGE_SIZE as usize).addr();
        let done = match self.erasing {
            (erasing, done) if erasing == page => done,
            _ => 0,
        };
        let wanted = (ERASE_MS - done).clamp(MIN_SLICE_MS, MAX_SLICE_MS);
        let free = erase_window::request() - SLICE_MARGIN - clock::now();
        let slice = free.min(Duration::from_millis(wanted.into())).as_millis() as u32;
        if slice < MIN_SLICE_MS {
            return Progress::Blocked;
        }
        // SAFETY: the page is in this region.
        unsafe { nvmc::erase_partly(address as u32, slice as u8) };
        let finished = done + slice >= ERASE_MS;
        self.erasing = (page, if finished { 0 } else { done + slice });
        if finished {
            Progress::Done
        } else {
            Progress::Partial
        }
    }

    /// Translates an offset into an address. Panics if the bytes are not all within the region and
    /// contiguous in flash.
    fn address(&self, offset: u32, length: usize) -> *mut u8 {
        let size = self.pages * PAGE_SIZE;
        let position = (offset + self.wrapped_pages * PAGE_SIZE) % size;
        assert!(offset <= size && length <= (size - offset.max(position)) as usize);
        ptr::with_exposed_provenance_mut((self.start + position) as usize)
    }
}

impl Flash for FlashRegion {
    fn pages(&self) -> u32 {
        self.pages
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        let source = self.address(offset, buffer.len());
        // SAFETY: the range is inside this region, and flash is mapped into memory.
        unsafe { ptr::copy_nonoverlapping(source, buffer.as_mut_ptr(), buffer.len()) }
    }
}
