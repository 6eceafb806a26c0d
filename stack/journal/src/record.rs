//! Finds and reads the records in one page.

use crate::checksum::{Checksum, Integrity};
use crate::flash::{Flash, PAGE_SIZE, WORD_SIZE};
use crate::layout::{self, ERASED, PAGE_HEADER, Position};

/// A handle to a record in flash whose header is valid. The payload is checked only when it is
/// read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    position: Position,
    /// The offset of the record's header in the flash region.
    address: u32,
    length: u16,
    kind: u8,
}

impl Record {
    /// Returns the record's position in the journal.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Returns the earliest position at which the next record can start.
    pub fn end(&self) -> Position {
        let size = layout::footprint(self.length.into());
        Position::new(self.position.page(), self.position.offset() + size)
    }

    /// Returns the kind, from 0 to 15, that the owner gave the record.
    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// Reads the payload, and corrects a single bad bit. Returns `None` if the record is torn, has
    /// more bad bits or is longer than `buffer`.
    pub fn read<'b>(&self, flash: &dyn Flash, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let payload = buffer.get_mut(..self.length.into())?;
        flash.read(self.address + WORD_SIZE, payload);
        self.integrity(flash).correct(payload)?;
        Some(payload)
    }

    /// Reads the first `N` bytes of the payload, checked and corrected as by [`Self::read`].
    pub fn read_prefix<const N: usize>(&self, flash: &dyn Flash) -> Option<[u8; N]> {
        let mut bytes = self.peek(flash)?;
        self.integrity(flash).correct(&mut bytes)?;
        Some(bytes)
    }

    /// Reads the first `N` bytes of the payload without checking them, which is a fast way to skip
    /// records. Returns `None` if the payload is shorter.
    pub fn peek<const N: usize>(&self, flash: &dyn Flash) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (N <= self.length.into()).then(|| {
            flash.read(self.address + WORD_SIZE, &mut bytes);
            bytes
        })
    }

    /// Whether the record's mark is set. A torn mark counts as set, but a single cleared bit does
    /// not, since it may be a bad bit.
    pub fn is_marked(&self, flash: &dyn Flash) -> bool {
        layout::read_word(flash, self.mark_address()).count_zeros() > 1
    }

    /// Whether the record is readable only because a bad bit is corrected.
    pub(crate) fn is_corrected(&self, flash: &dyn Flash) -> bool {
        let header = layout::record_header(self.kind, self.length.into());
        match self.integrity(flash) {
            Integrity::Intact => layout::read_word(flash, self.address) != header,
            Integrity::BadChecksumBit | Integrity::BadBit(_) => true,
            Integrity::Unreadable => false,
        }
    }

    /// Whether the payload and the checksum agree without correction.
    pub(crate) fn is_intact(&self, flash: &dyn Flash) -> bool {
        self.integrity(flash) == Integrity::Intact
    }

    pub(crate) fn mark_address(&self) -> u32 {
        self.address + layout::footprint(self.length.into()) - WORD_SIZE
    }

    fn integrity(&self, flash: &dyn Flash) -> Integrity {
        const PIECE: usize = 32;
        let (mut checksum, length) = (Checksum::new(self.kind), usize::from(self.length));
        for done in (0..length).step_by(PIECE) {
            let piece = &mut [0; PIECE][..PIECE.min(length - done)];
            flash.read(self.address + WORD_SIZE + done as u32, piece);
            checksum.add(piece);
        }
        let stored = layout::read_word(flash, self.mark_address() - WORD_SIZE);
        Integrity::of(checksum.finish(), stored, length)
    }

    /// Decodes the record whose first word, at `address`, is `header`.
    fn parse(flash: &dyn Flash, position: Position, address: u32, header: u32) -> Option<Self> {
        let with = |half: u16| {
            let (kind, length) = ((half >> 12) as u8, half & 0xFFF);
            let fits = position.offset() + layout::footprint(length.into()) <= PAGE_SIZE;
            fits.then_some(Self {
                position,
                address,
                length,
                kind,
            })
        };
        let halves = [header as u16, !(header >> 16) as u16];
        match (halves[0] ^ halves[1]).count_ones() {
            0 => with(halves[0]),
            // The header's two copies of the length and kind differ in one bit. The checksum shows
            // which copy is right.
            1 => (halves.into_iter().filter_map(with)).find(|record| record.is_intact(flash)),
            _ => None,
        }
    }
}

/// Returns the first record at or after `from` in the same page. If there is none, the error is the
/// offset at which the page's erased part starts.
pub(crate) fn seek(flash: &dyn Flash, pages: u32, from: Position) -> Result<Record, u32> {
    let base = from.page() % pages * PAGE_SIZE;
    let start = from.offset().max(PAGE_HEADER);
    let mut erased_from = start;
    for offset in (start..PAGE_SIZE).step_by(WORD_SIZE as usize) {
        let (position, address) = (Position::new(from.page(), offset), base + offset);
        match layout::read_word(flash, address) {
            ERASED if offset == start => break,
            // The scan goes on after an invalid header. An erased word there does not end the
            // page's records, since it may be the damaged record's unset mark.
            ERASED => {}
            header => match Record::parse(flash, position, address, header) {
                Some(record) => return Ok(record),
                None => erased_from = offset + WORD_SIZE,
            },
        }
    }
    Err(erased_from)
}
