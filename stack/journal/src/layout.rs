//! The bytes in flash, version 1. Words are little-endian.
//!
//! ```text
//! page:   "LJ", version, 0 | sequence | !sequence | records... | erased
//! record: length (12 bits), kind (4), their complement (16) | payload, padded | CRC-32 | mark
//! ```
//!
//! A page lies at its sequence number modulo the page count. Words are written in rising order,
//! so a torn header is followed by nothing and is skipped alone, and a torn payload fails the CRC.
//!
//! A later version must differ from this one in at least two bits, or it would pass for a bad bit.

use crate::flash::{Flash, PAGE_SIZE, WORD_SIZE};

pub(crate) const VERSION: u8 = 1;
pub(crate) const PAGE_HEADER: u32 = 3 * WORD_SIZE;
pub(crate) const ERASED: u32 = u32::MAX;

const WORDS_PER_PAGE: u32 = PAGE_SIZE / WORD_SIZE;

/// Page sequence numbers stay below this, which is far past the endurance of any flash.
pub(crate) const SEQUENCE_LIMIT: u32 = u32::MAX / WORDS_PER_PAGE;

/// A place in the journal. Later records have greater positions, and none is ever used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u32);

impl Position {
    /// Before every record.
    pub const START: Self = Self(0);

    pub(crate) const fn new(page: u32, offset: u32) -> Self {
        Self(page * WORDS_PER_PAGE + offset / WORD_SIZE)
    }

    /// The sequence number of its page.
    pub const fn page(self) -> u32 {
        self.0 / WORDS_PER_PAGE
    }

    pub(crate) const fn offset(self) -> u32 {
        self.0 % WORDS_PER_PAGE * WORD_SIZE
    }

    pub const fn to_bits(self) -> u32 {
        self.0
    }

    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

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

/// How many bits from `address` on differ from `expected`, which is whole words.
pub(crate) fn bad_bits(flash: &dyn Flash, address: u32, expected: &[u8]) -> u32 {
    let addresses = (address..).step_by(WORD_SIZE as usize);
    let words = expected.as_chunks().0.iter().zip(addresses);
    words
        .map(|(bytes, at)| (read_word(flash, at) ^ u32::from_le_bytes(*bytes)).count_ones())
        .sum()
}

/// Whether the page with this sequence number has its header, with at most one bad bit.
pub(crate) fn has_page_header(flash: &dyn Flash, pages: u32, sequence: u32) -> bool {
    bad_bits(flash, sequence % pages * PAGE_SIZE, &page_header(sequence)) <= 1
}

/// The version and sequence number of a physical page, if it has a whole header.
pub(crate) fn read_page_header(flash: &dyn Flash, page: u32) -> Option<(u8, u32)> {
    let [tag, sequence, check] = [0, 1, 2].map(|n| read_word(flash, page * PAGE_SIZE + n * WORD_SIZE));
    let is_whole = sequence == !check && sequence < SEQUENCE_LIMIT && sequence % flash.pages() == page;
    match tag.to_le_bytes() {
        _ if !is_whole => None,
        _ if has_page_header(flash, flash.pages(), sequence) => Some((VERSION, sequence)),
        [b'L', b'J', version, 0] => Some((version, sequence)),
        _ => None,
    }
}

pub(crate) fn record_header(kind: u8, length: u32) -> u32 {
    let half = length | u32::from(kind & 0xF) << 12;
    half | !half << 16
}
