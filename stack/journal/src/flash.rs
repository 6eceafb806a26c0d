//! The interface between the journal and the platform that owns the flash: a board or the
//! simulator.

/// The size of a page in bytes. An erase sets one whole page to 0xFF.
pub const PAGE_SIZE: u32 = 4096;

/// The size of a word in bytes. A word is the unit of writing. The journal writes each word at most
/// once between erases.
pub const WORD_SIZE: u32 = 4;

/// Read access to a region of flash. Reads are fast, so they are synchronous calls.
pub trait Flash {
    /// Returns the size of the region, in pages.
    fn pages(&self) -> u32;

    /// Fills `buffer` from `offset` bytes into the region. The range is always inside one page.
    fn read(&self, offset: u32, buffer: &mut [u8]);
}

/// A write or an erase for the platform to carry out.
///
/// These are slow, so the platform takes one at a time and reports when it has finished. A power
/// cut may leave an operation partly done, which this crate calls *torn*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlashOp<'a> {
    /// Programs whole, aligned words inside one page, in ascending order.
    Write {
        /// The position of the first word, in bytes from the start of the region.
        offset: u32,
        /// The bytes to program.
        bytes: &'a [u8],
    },
    /// Erases one page.
    Erase {
        /// The index of the page in the region.
        page: u32,
    },
}
