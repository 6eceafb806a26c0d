//! Scans across pages: finding the newest page after a boot, and iterating over records.

use crate::error::MountError;
use crate::flash::{Flash, PAGE_SIZE};
use crate::layout::{self, ERASE_AHEAD_AT, MAX_PAGES_PER_RECORD, PAGE_HEADER, Position, VERSION};
use crate::record::{self, Record};

/// Returns the sequence number after that of the newest page in use.
pub(crate) fn find_spare(flash: &dyn Flash) -> Result<u32, MountError> {
    let pages = flash.pages();
    let headers = || (0..pages).filter_map(|page| layout::read_page_header(flash, page));
    // A torn erase can corrupt the oldest page's version, so only the newest page's is checked.
    let newest = headers().max_by_key(|&(_, sequence)| sequence);
    let mut spare = match newest {
        Some((VERSION, sequence)) => sequence + 1,
        Some((version, _)) => return Err(MountError::Version(version)),
        None => 0,
    };
    // `headers` misses a newer page whose sequence number has a bad bit. Such a page may also
    // follow pages that were skipped as bad, so the next few numbers are all tried.
    let first = spare;
    for sequence in first..first + MAX_PAGES_PER_RECORD {
        if has_been_started(flash, sequence, sequence == spare) {
            spare = sequence + 1;
        }
    }
    Ok(spare)
}

/// Whether a page has been in use under this sequence number, even if its header has a bad bit.
/// `follows_newest` is set if the page before it is the newest one found so far.
fn has_been_started(flash: &dyn Flash, sequence: u32, follows_newest: bool) -> bool {
    let pages = flash.pages();
    // A header without records may be torn, and then it is safer to erase the page again.
    if !layout::has_page_header(flash, pages, sequence)
        || used_bytes(flash, sequence) == PAGE_HEADER
    {
        return false;
    }
    if sequence < pages || !layout::has_page_header(flash, pages, sequence - pages) {
        return true;
    }
    // The header is also within one bit of the header that this page had on the ring's previous
    // lap, so the page may be new or old. It counts as new if the page before it was filled and its
    // own records are nearly all intact. An old page whose erase was torn has damage in many
    // records.
    let [start, end] = [sequence, sequence + 1].map(|page| Position::new(page, 0));
    let damaged =
        records_between(flash, pages, start, end).filter(|record| !record.is_intact(flash));
    follows_newest && used_bytes(flash, sequence - 1) >= ERASE_AHEAD_AT && damaged.count() <= 2
}

/// Returns how many bytes are used in the page with this sequence number.
pub(crate) fn used_bytes(flash: &dyn Flash, page: u32) -> u32 {
    let mut from = Position::new(page, 0);
    while from.page() == page {
        match record::seek(flash, flash.pages(), from) {
            Ok(record) => from = record.end(),
            Err(offset) => return offset,
        }
    }
    PAGE_SIZE
}

/// Iterates over the records from `from` up to `end`.
pub(crate) fn records_between(
    flash: &dyn Flash,
    pages: u32,
    mut from: Position,
    end: Position,
) -> impl Iterator<Item = Record> {
    core::iter::from_fn(move || {
        while from < end {
            // A skipped page may still hold records from the ring's previous lap.
            let has_header =
                from.offset() > PAGE_HEADER || layout::has_page_header(flash, pages, from.page());
            match has_header.then(|| record::seek(flash, pages, from)) {
                Some(Ok(record)) => {
                    from = record.end();
                    return Some(record).filter(|record| record.position() < end);
                }
                _ => from = Position::new(from.page() + 1, 0),
            }
        }
        None
    })
}
