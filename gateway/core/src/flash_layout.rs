//! How the gateway divides its flash region: the journal, and then two banks for the access list.

use journal::flash::Flash;

/// The number of pages in a board's journal. They hold about 17,000 readings of up to 5 bytes.
pub const JOURNAL_PAGES: u32 = 160;

/// The number of pages in each of the two banks for the access list.
pub(crate) const BANK_PAGES: u32 = 12;

/// The number of pages in a board's whole flash region: the journal and the access list's banks.
pub const FLASH_PAGES: u32 = JOURNAL_PAGES + 2 * BANK_PAGES;

/// The journal's part of a flash region, which is everything before the two banks.
pub(crate) struct JournalRegion<'a>(pub &'a dyn Flash);

impl Flash for JournalRegion<'_> {
    fn pages(&self) -> u32 {
        self.0.pages().saturating_sub(2 * BANK_PAGES)
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}
