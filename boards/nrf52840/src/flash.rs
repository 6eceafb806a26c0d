//! The flash map, and changes to flash that never delay the radio.
//!
//! Stored data lies at the top and never moves. docs/hardware.md shows what the gaps are kept for.

use core::ptr;

use journal::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use lora_icn_boot::{ACTIVE, SPARE, nvmc};
use micros::Duration;

use crate::{clock, radio};

const SETTINGS_START: u32 = 0xF_C000;
const SETTINGS_PAGES: u32 = 4;
const KEYS_START: u32 = 0xF_8000;
const KEYS_PAGES: u32 = 4;
const LOG_END: u32 = KEYS_START;
/// A log's first pages, up to this many, end at `LOG_END`. Further ones lie below them, so that a
/// log can grow from one release to the next without moving what it holds.
const LOG_TOP_PAGES: u32 = 160;
pub(crate) const IMAGE_END: u32 = ACTIVE.end;

/// tERASEPAGE. An erase stops the processor, so it is done in slices that add up to this.
const ERASE_MS: u32 = 85;
/// The shortest slice that the chip allows.
const MIN_SLICE_MS: u32 = 2;
/// Raising it delays the protocol core for longer, and needs larger serial buffers.
const MAX_SLICE_MS: u32 = 10;
/// Covers a slice's tolerance of 5 % and the time to set it up.
const SLICE_MARGIN: Duration = Duration::from_millis(1);
/// A sleep of the radio that is sure to have room for a slice, once the core has been polled.
pub(crate) const MIN_GAP: Duration = Duration::from_millis(5);

/// What [`Region::advance`] achieved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// Call again with the same operation.
    Partial,
    /// The radio is busy or due soon. It wakes the core when it next sleeps.
    Blocked,
}

/// Pages of flash, for use in thread mode.
pub struct Region {
    start: u32,
    pages: u32,
    /// How many of its last pages lie before its first.
    wrapped: u32,
    /// The page being erased, and for how many milliseconds it has been.
    erasing: (u32, u32),
}

impl Region {
    const fn new(start: u32, pages: u32) -> Self {
        assert!(start >= IMAGE_END);
        Self {
            start,
            pages,
            wrapped: 0,
            erasing: (0, 0),
        }
    }

    pub(crate) const fn settings() -> Self {
        Self::new(SETTINGS_START, SETTINGS_PAGES)
    }

    pub(crate) const fn keys() -> Self {
        Self::new(KEYS_START, KEYS_PAGES)
    }

    /// Where a node with a log of `log_pages` receives files and updates. The bootloader takes a new
    /// image from its start.
    pub const fn staging(pages: u32, log_pages: u32) -> Self {
        let (end, log) = (SPARE.start + pages * PAGE_SIZE, Self::log(log_pages));
        assert!(SPARE.end <= log.start && end <= log.start);
        Self::new(SPARE.start, pages)
    }

    pub(crate) const fn log(pages: u32) -> Self {
        Self {
            wrapped: pages.saturating_sub(LOG_TOP_PAGES),
            ..Self::new(LOG_END - pages * PAGE_SIZE, pages)
        }
    }

    /// Does as much of `op` as the radio has time for. A write delays interrupts by only one
    /// word's 41 us, so it never waits.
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

    /// Erases each page that starts with anything. Only before the radio starts.
    pub(crate) fn clear(&mut self) {
        for page in 0..self.pages {
            let mut first = [0; WORD_SIZE as usize];
            self.read(page * PAGE_SIZE, &mut first);
            if u32::from_le_bytes(first) != u32::MAX {
                while self.erase_slice(page) != Progress::Done {}
            }
        }
    }

    fn erase_slice(&mut self, page: u32) -> Progress {
        let address = self.address(page * PAGE_SIZE, PAGE_SIZE as usize).addr();
        let done = match self.erasing {
            (erasing, done) if erasing == page => done,
            _ => 0,
        };
        let wanted = (ERASE_MS - done).clamp(MIN_SLICE_MS, MAX_SLICE_MS);
        // Asked first, so that a sleep that begins just after the look is not missed.
        radio::report_next_sleep();
        let free = radio::quiet_until() - SLICE_MARGIN - clock::now();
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

    fn address(&self, offset: u32, length: usize) -> *mut u8 {
        let size = self.pages * PAGE_SIZE;
        let place = (offset + self.wrapped * PAGE_SIZE) % size;
        assert!(offset <= size && length <= (size - offset.max(place)) as usize);
        ptr::with_exposed_provenance_mut((self.start + place) as usize)
    }
}

impl Flash for Region {
    fn pages(&self) -> u32 {
        self.pages
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        let source = self.address(offset, buffer.len());
        // SAFETY: the range is inside this region, and flash is mapped into memory.
        unsafe { ptr::copy_nonoverlapping(source, buffer.as_mut_ptr(), buffer.len()) }
    }
}
