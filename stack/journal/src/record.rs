//! Reading records.

use crate::flash::{Flash, PAGE_SIZE, WORD_SIZE};
use crate::layout::{self, CRC, ERASED, PAGE_HEADER, Position};

/// A record whose header is whole. Only [`Record::read`] shows that the rest is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    position: Position,
    address: u32,
    length: u16,
    kind: u8,
}

impl Record {
    pub fn position(&self) -> Position {
        self.position
    }

    /// Where the next record starts, at the earliest.
    pub fn end(&self) -> Position {
        let size = layout::footprint(self.length.into());
        Position::new(self.position.page(), self.position.offset() + size)
    }

    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// The payload, unless it is torn or longer than `buffer`.
    pub fn read<'b>(&self, flash: &dyn Flash, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let payload = buffer.get_mut(..self.length.into())?;
        flash.read(self.address + WORD_SIZE, payload);
        let check = layout::word(flash, self.mark_address() - WORD_SIZE);
        (check == checksum(self.kind, payload)).then_some(payload)
    }

    /// The payload's first bytes, unchecked: a quick way to pass over records.
    pub fn peek<const N: usize>(&self, flash: &dyn Flash) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (N <= self.length.into()).then(|| {
            flash.read(self.address + WORD_SIZE, &mut bytes);
            bytes
        })
    }

    /// A mark that was torn counts as made.
    pub fn is_marked(&self, flash: &dyn Flash) -> bool {
        layout::word(flash, self.mark_address()) != ERASED
    }

    pub(crate) fn mark_address(&self) -> u32 {
        self.address + layout::footprint(self.length.into()) - WORD_SIZE
    }
}

/// Never the erased value, which is what an unwritten check reads as.
pub(crate) fn checksum(kind: u8, payload: &[u8]) -> u32 {
    let mut digest = CRC.digest();
    digest.update(&[kind]);
    digest.update(payload);
    digest.finalize().min(ERASED - 1)
}

/// The first record of `from`'s page at or after it, or else the offset at which the page's
/// erased part starts.
pub(crate) fn seek(flash: &dyn Flash, pages: u32, from: Position) -> Result<Record, u32> {
    let base = from.page() % pages * PAGE_SIZE;
    let mut offset = from.offset().max(PAGE_HEADER);
    while offset < PAGE_SIZE {
        let word = layout::word(flash, base + offset);
        if word == ERASED {
            break;
        }
        if let Some((kind, length)) = layout::parse_record_header(word)
            && offset + layout::footprint(length) <= PAGE_SIZE
        {
            return Ok(Record {
                position: Position::new(from.page(), offset),
                address: base + offset,
                length: length as u16,
                kind,
            });
        }
        offset += WORD_SIZE;
    }
    Err(offset)
}
