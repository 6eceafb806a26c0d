//! The layout of a journal in flash, version 1. Words are little-endian.
//!
//! ```text
//! page:   "LJ", version, 0 | sequence | !sequence | records... | erased
//! record: length (12 bits), kind (4), their complement (16) | payload, padded | CRC-32 | mark
//! ```
//!
//! A page lies at its sequence number modulo the page count. Words are written in ascending order.
//! So nothing follows a torn record header, and only that word is skipped, while a torn payload
//! fails the CRC.
//!
//! A later version number must differ from this one in at least two bits, or it would be corrected
//! as a bad bit.

use crate::flash::{Flash, PAGE_SIZE, WORD_SIZE};

pub(crate) const VERSION: u8 = 1;
/// The length of a page's header, in bytes.
pub(crate) const PAGE_HEADER: u32 = 3 * WORD_SIZE;
/// The value of a word that has not been written since its page was erased.
pub(crate) const ERASED: u32 = u32::MAX;

const WORDS_PER_PAGE: u32 = PAGE_SIZE / WORD_SIZE;

/// Page sequence numbers stay below this limit, so that a [`Position`] fits in 32 bits. The limit
/// is far beyond the endurance of any flash.
pub(crate) const SEQUENCE_LIMIT: u32 = u32::MAX / WORDS_PER_PAGE;

/// The fill level of a page, in bytes, at which the next page is erased, so that an append seldom
/// waits for an erase.
///
/// Only the append that crosses this level starts the erase. Mounting does not, although an erase
/// from an earlier boot may have been torn and has to be repeated. Otherwise a board in a restart
/// loop would erase the page at every start.
pub(crate) const ERASE_AHEAD_AT: u32 = PAGE_SIZE * 3 / 4;

/// The most pages on which the journal tries to write one record. After that it stops until the
/// next boot, so that a flash which accepts no write does not have all its records erased.
pub(crate) const MAX_PAGES_PER_RECORD: u32 = 3;

/// The position of a record in the journal. Later records have greater positions, and no position
/// is ever reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u32);

impl Position {
    /// A position before every record.
    pub const START: Self = Self(0);

    pub(crate) const fn new(page: u32, offset: u32) -> Self {
        Self(page * WORDS_PER_PAGE + offset / WORD_SIZE)
    }

    /// Returns the sequence number of the page that holds this position.
    pub const fn page(self) -> u32 {
        self.0 / WORDS_PER_PAGE
    }

    /// Returns the offset within the page, in bytes.
    pub(crate) const fn offset(self) -> u32 {
        self.0 % WORDS_PER_PAGE * WORD_SIZE
    }

    /// Returns the position as a number, for storing it.
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// Restores a position from [`Position::to_bits`].
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

/// Returns the bytes of flash that a record takes: its padded payload, header, checksum and mark.
pub(crate) const fn footprint(payload: u32) -> u32 {
    payload.next_multiple_of(WORD_SIZE) + 3 * WORD_SIZE
}

pub(crate) fn read_word(flash: &dyn Flash, address: u32) -> u32 {
    let mut bytes = [0; WORD_SIZE as usize];
    flash.read(address, &mut bytes);
    u32::from_le_bytes(bytes)
}

pub(crate) fn page_header(sequence: u32) -> [u8; PAGE_HEADER as usize] {
    let mut header = [b'L', b'J', VERSION, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    header[4..8].copy_from_slice(&sequence.to_le_bytes());
    header[8..].copy_from_slice(&(!sequence).to_le_bytes());
    header
}

/// Counts the bits from `address` on that differ from `expected`, which must be whole words.
pub(crate) fn bad_bits(flash: &dyn Flash, address: u32, expected: &[u8]) -> u32 {
    let addresses = (address..).step_by(WORD_SIZE as usize);
    let words = expected.as_chunks().0.iter().zip(addresses);
    words
        .map(|(bytes, at)| (read_word(flash, at) ^ u32::from_le_bytes(*bytes)).count_ones())
        .sum()
}

/// Whether the page for this sequence number has the matching header, with at most one bad bit.
pub(crate) fn has_page_header(flash: &dyn Flash, pages: u32, sequence: u32) -> bool {
    bad_bits(flash, sequence % pages * PAGE_SIZE, &page_header(sequence)) <= 1
}

/// Returns the version and sequence number of a physical page, if its header is complete.
pub(crate) fn read_page_header(flash: &dyn Flash, page: u32) -> Option<(u8, u32)> {
    let [tag, sequence, check] =
        [0, 1, 2].map(|n| read_word(flash, page * PAGE_SIZE + n * WORD_SIZE));
    let is_whole =
        sequence == !check && sequence < SEQUENCE_LIMIT && sequence % flash.pages() == page;
    match tag.to_le_bytes() {
        _ if !is_whole => None,
        _ if has_page_header(flash, flash.pages(), sequence) => Some((VERSION, sequence)),
        [b'L', b'J', version, 0] => Some((version, sequence)),
        _ => None,
    }
}

/// Returns the first word of a record: the length and the kind in the low half, and their
/// complement in the high half.
pub(crate) fn record_header(kind: u8, length: u32) -> u32 {
    let half = length | u32::from(kind & 0xF) << 12;
    half | !half << 16
}
