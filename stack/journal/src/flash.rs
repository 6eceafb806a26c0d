//! The contract between the journal and whatever holds its flash: a board or the simulator.

/// Bytes that one erase sets to 0xFF.
pub const PAGE_SIZE: u32 = 4096;

/// Bytes that one write programs. A word is written once between erases.
pub const WORD_SIZE: u32 = 4;

/// Reading a region of flash, which is quick and so is a plain call.
pub trait Flash {
    /// The region's size, in pages.
    fn pages(&self) -> u32;

    /// Fills `buffer` from `offset` bytes into the region. The range is always inside one page.
    fn read(&self, offset: u32, buffer: &mut [u8]);
}

/// A change to the region, which is slow and so is handed to the port, one at a time. The port
/// reports its end. A power cut may leave it done in part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlashOp<'a> {
    /// Programs whole, aligned words inside one page, in rising order.
    Write {
        offset: u32,
        bytes: &'a [u8],
    },
    Erase {
        page: u32,
    },
}
