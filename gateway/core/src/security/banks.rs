//! Writes access lists to flash, in two banks: one holds the list in force, and the other is spare.
//!
//! A bank ends in a trailer, which is erased before a new list is written, and is written last to
//! commit that list. A power cut therefore leaves either the old list or the new one in force, and
//! never a part of one.

use icn_dsme::bytes::{Reader, Writer};
use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use trust::access_list;
use trust::manage::{CHUNK_LEN, Failure};

use super::access_list::StoredAccessList;
use crate::flash_layout::{BANK_PAGES, JournalRegion};

/// A trailer holds the list's serial number and length, each a `u32`, and 8 bytes of its SHA-256.
const TRAILER_LEN: usize = 16;
const _: () = assert!(access_list::MAX_LEN + TRAILER_LEN <= (BANK_PAGES * PAGE_SIZE) as usize);

/// The two banks, and the progress of writing a new list into the spare one.
pub(crate) struct AccessListBanks {
    /// The first page of each bank.
    pages: [u32; 2],
    newest: Option<StoredAccessList>,
    /// How many bytes of the new list have been received.
    written: u32,
    /// The pages that must be erased before `write_bytes` are written.
    erases: heapless::Deque<u32, 2>,
    /// The write that the flash has yet to do. There is none while `write_bytes` is empty.
    write_offset: u32,
    write_bytes: heapless::Vec<u8, CHUNK_LEN>,
    /// The list whose trailer is being written.
    committing: Option<StoredAccessList>,
}

impl AccessListBanks {
    /// Finds the banks at the end of the flash region, and the newest committed list in them.
    pub(crate) fn mount(flash: &dyn Flash) -> Self {
        let first = JournalRegion(flash).pages();
        let pages = [first, first + BANK_PAGES];
        let committed = pages.iter().filter_map(|&page| read_committed(flash, page));
        Self {
            pages,
            newest: committed.max_by_key(|list| list.serial),
            written: 0,
            erases: heapless::Deque::new(),
            write_offset: 0,
            write_bytes: heapless::Vec::new(),
            committing: None,
        }
    }

    /// Returns the newest committed list. It may have been made for another gateway or site.
    pub(crate) fn newest(&self) -> Option<StoredAccessList> {
        self.newest
    }

    /// Returns whether the last chunk or trailer has yet to be written or verified.
    pub(crate) fn is_busy(&self) -> bool {
        self.flash_op().is_some() || self.committing.is_some()
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        let (offset, bytes) = (self.write_offset, &self.write_bytes[..]);
        let write = (!bytes.is_empty()).then_some(FlashOp::Write { offset, bytes });
        let erase = self.erases.front().map(|&page| FlashOp::Erase { page });
        erase.or(write)
    }

    pub(crate) fn flash_done(&mut self) {
        if self.erases.pop_front().is_none() {
            self.write_bytes.clear();
        }
    }

    /// Starts to write a chunk of a new list. Chunks must come in order, and one at offset 0 starts
    /// the list afresh. The banks must not be busy.
    pub(crate) fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Failure> {
        let end = offset.saturating_add(bytes.len() as u32);
        if offset != 0 && end == self.written {
            // The sender repeats the last chunk, because the reply to it was lost.
            return Ok(());
        }
        let is_in_order =
            offset == 0 || offset == self.written && offset.is_multiple_of(CHUNK_LEN as u32);
        let fits = (1..=CHUNK_LEN).contains(&bytes.len()) && end as usize <= access_list::MAX_LEN;
        if !is_in_order || !fits {
            return Err(Failure::Incomplete);
        }
        let spare = self.spare_bank();
        let trailer_page = (offset == 0).then_some(spare + BANK_PAGES - 1);
        let new_page = (offset.is_multiple_of(PAGE_SIZE)).then_some(spare + offset / PAGE_SIZE);
        self.erases.extend(trailer_page.into_iter().chain(new_page));
        let padded = bytes.iter().copied().chain([0xFF; 3]);
        self.write_bytes = padded.take(bytes.len().next_multiple_of(4)).collect();
        (self.write_offset, self.written) = (spare * PAGE_SIZE + offset, end);
        Ok(())
    }

    /// Returns the uncommitted list in the spare bank, if it is well formed and has the length and
    /// digest that its sender states.
    pub(crate) fn uncommitted_list(
        &self,
        flash: &dyn Flash,
        len: u32,
        digest: [u8; 32],
    ) -> Option<StoredAccessList> {
        let serial = self.newest.map_or(0, |list| list.serial.saturating_add(1));
        StoredAccessList::hash(flash, self.spare_bank(), serial, len)
            .filter(|it| len == self.written && it.digest == digest && it.is_well_formed(flash))
    }

    /// Starts to write the trailer that makes an uncommitted list the newest. The banks must not be
    /// busy.
    pub(crate) fn commit(&mut self, list: StoredAccessList) {
        let mut trailer = [0; TRAILER_LEN];
        let [serial, len] = [list.serial, list.len].map(u32::to_le_bytes);
        Writer::new(&mut trailer)
            .put(&serial)
            .put(&len)
            .put(&list.digest[..8]);
        self.write_offset = trailer_offset(list.first_page);
        self.write_bytes = heapless::Vec::from_array(trailer);
        (self.committing, self.written) = (Some(list), 0);
    }

    /// Returns the list whose trailer has been written since the last call. If the trailer does not
    /// read back, the old list stays in force, as it would after a restart.
    pub(crate) fn poll_committed(&mut self, flash: &dyn Flash) -> Option<StoredAccessList> {
        let list = self.committing.take_if(|_| self.write_bytes.is_empty())?;
        let committed =
            read_committed(flash, list.first_page).filter(|it| it.serial == list.serial)?;
        Some(*self.newest.insert(committed))
    }

    /// Returns the first page of the bank that does not hold the newest list.
    fn spare_bank(&self) -> u32 {
        let is_first_in_use = self.newest.is_some_and(|it| it.first_page == self.pages[0]);
        self.pages[usize::from(is_first_in_use)]
    }
}

/// Returns the list in the bank that starts at `first_page`, if the list matches the bank's
/// trailer.
fn read_committed(flash: &dyn Flash, first_page: u32) -> Option<StoredAccessList> {
    let mut trailer = [0; TRAILER_LEN];
    flash.read(trailer_offset(first_page), &mut trailer);
    let reader = &mut Reader::new(&trailer);
    let [serial, len] = [reader.array().ok()?, reader.array().ok()?].map(u32::from_le_bytes);
    StoredAccessList::hash(flash, first_page, serial, len)
        .filter(|list| list.digest.starts_with(reader.rest()))
}

fn trailer_offset(first_page: u32) -> u32 {
    (first_page + BANK_PAGES) * PAGE_SIZE - TRAILER_LEN as u32
}
