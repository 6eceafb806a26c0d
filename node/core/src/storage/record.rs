//! The kinds of record in the node's journal, and the layout of a reading's record.
//!
//! A record's kind is also its version: a different layout needs a new kind.

use icn_dsme::bytes::Writer;
use icn_dsme::{MAX_VALUE, Timestamp};
use journal::Journal;

/// The record kind of a reading: stream tag (2 bytes), number (4 bytes), timestamp and value.
pub(super) const READING: u8 = 0;

/// The record kind of a checkpoint.
pub(super) const CHECKPOINT: u8 = 1;

/// The record kind that holds the boot number (4 bytes). A boot that changes nothing else writes
/// this in place of a checkpoint.
pub(super) const BOOT: u8 = 2;

/// The length of the stream tag and the number with which a reading's record starts.
pub(super) const KEY_LEN: usize = 6;

/// The longest record payload, in bytes.
pub(crate) const MAX_RECORD: usize = KEY_LEN + Timestamp::MAX_LEN + MAX_VALUE;

/// The longest header of a reading's record: all that precedes the value.
pub(super) const MAX_HEADER_LEN: usize = KEY_LEN + Timestamp::MAX_LEN;

/// The length of an encoded UTC timestamp.
const UTC_LEN: usize = 6;

/// A journal whose write buffer holds the longest record.
pub(super) type NodeJournal = Journal<{ journal::footprint(MAX_RECORD) }>;

/// Splits the start of a reading's record into the stream tag and the number.
pub(super) fn split_key([low, high, number @ ..]: [u8; KEY_LEN]) -> (u16, u32) {
    (u16::from_le_bytes([low, high]), u32::from_le_bytes(number))
}

/// Encodes the header of a reading's record.
pub(super) fn emit_header(
    tag: u16,
    number: u32,
    timestamp: Option<Timestamp>,
    buffer: &mut [u8; MAX_HEADER_LEN],
) -> Option<&[u8]> {
    let mut writer = Writer::new(buffer);
    writer.put(&tag.to_le_bytes()).put(&number.to_le_bytes());
    Timestamp::write(timestamp, &mut writer);
    writer.finish().ok()
}

/// Returns how many bytes of the log one reading takes, with a UTC timestamp and a value of
/// `value_len` bytes.
pub const fn reading_footprint(value_len: usize) -> usize {
    journal::footprint(KEY_LEN + UTC_LEN + value_len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_footprint_of_a_reading_follows_its_encoding() {
        let (timestamp, buffer) = (Timestamp::Utc(1_767_225_600_000_000), &mut [0; _]);
        let header = emit_header(7, 1_000_000, Some(timestamp), buffer).unwrap();
        for value_len in 0..=MAX_VALUE {
            let written = journal::footprint(header.len() + value_len);
            assert_eq!(reading_footprint(value_len), written);
        }
        assert_eq!(reading_footprint(4), 28);
    }
}
