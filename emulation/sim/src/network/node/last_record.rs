//! Inspects a node's journal after a power cut, to learn whether the last reading reached it.

use journal::Journal;
use journal::flash::{Flash, PAGE_SIZE};
use lora_icn_node::FLASH_PAGES;

use crate::model::flash::FlashChip;

/// The pages of a node's flash that hold its journal.
struct JournalPages<'a>(&'a FlashChip);

impl Flash for JournalPages<'_> {
    fn pages(&self) -> u32 {
        FLASH_PAGES
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

/// Returns whether the journal's last readable record is this reading, so that the next boot will
/// find it. In a reading's record, the number follows a two-byte tag, and the value comes last.
pub(super) fn is_logged(flash: &FlashChip, number: u32, value: &[u8]) -> bool {
    let (flash, buffer) = (&JournalPages(flash), &mut [0; PAGE_SIZE as usize]);
    let Ok(journal) = Journal::<0>::mount(flash) else {
        return false;
    };
    let records = Vec::from_iter(journal.records(flash, journal.start()));
    let mut readable = records.iter().rev().filter_map(|record| {
        let payload = record.read(flash, buffer)?;
        Some(payload.get(2..6) == Some(&number.to_le_bytes()) && payload.ends_with(value))
    });
    readable.next() == Some(true)
}
