//! NOR flash in memory, and conversions between its contents and fuzzer input.

use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use journal::{Journal, Position};

const PAGE: usize = PAGE_SIZE as usize;
/// The bit that marks a record. It is in the first byte of a piece, above the record's kind.
const MARKED: u8 = 0x10;

/// The contents of a flash region.
#[derive(Clone)]
pub(crate) struct Memory(Vec<u8>);

impl Memory {
    pub(crate) fn blank(pages: u32) -> Self {
        Self(vec![0xFF; pages as usize * PAGE])
    }

    /// Fills the start of each page with one piece of `input`.
    pub(crate) fn from_pages(pages: u32, input: &[u8]) -> Self {
        let mut memory = Self::blank(pages);
        for (page, piece) in memory.0.chunks_mut(PAGE).zip(crate::input::pieces(input)) {
            let len = piece.len().min(PAGE);
            page[..len].copy_from_slice(&piece[..len]);
        }
        memory
    }

    /// Returns the input from which [`Memory::from_pages`] rebuilds these contents.
    pub(crate) fn to_pages(&self) -> Vec<u8> {
        let used = |page: &[u8]| {
            let len = page.iter().rposition(|&byte| byte != 0xFF);
            page[..len.map_or(0, |last| last + 1)].to_vec()
        };
        crate::input::join(&Vec::from_iter(self.0.chunks(PAGE).map(used)))
    }

    /// Builds a journal with correct checksums. Each piece of `input` is a byte with a record's
    /// kind and mark, followed by its payload.
    pub(crate) fn from_records(pages: u32, input: &[u8]) -> Self {
        let mut memory = Self::blank(pages);
        let mut journal = Journal::<PAGE>::mount(&memory).unwrap();
        for (head, payload) in crate::input::pieces(input).filter_map(<[u8]>::split_first) {
            _ = journal.append(*head, &[payload], head & MARKED != 0);
            while let Some(op) = journal.flash_op() {
                memory.apply(op);
                journal.flash_done();
                journal.verify(&memory);
            }
        }
        memory
    }

    /// Returns the pieces from which [`Memory::from_records`] rebuilds this journal.
    pub(crate) fn to_records(&self) -> Vec<Vec<u8>> {
        let journal = Journal::<PAGE>::mount(self).unwrap();
        let piece = |record: journal::Record| {
            let head = record.kind() | if record.is_marked(self) { MARKED } else { 0 };
            Some([&[head], record.read(self, &mut [0; PAGE])?].concat())
        };
        let records = journal.records(self, Position::START);
        records.filter_map(piece).collect()
    }

    pub(crate) fn first_pages(&self, pages: u32) -> Self {
        Self(self.0[..pages as usize * PAGE].to_vec())
    }

    pub(crate) fn overwrite_start(&mut self, start: &Self) {
        self.0[..start.0.len()].copy_from_slice(&start.0);
    }

    /// Carries out a write or an erase. As in NOR flash, a write can only clear bits.
    pub(crate) fn apply(&mut self, op: FlashOp<'_>) {
        match op {
            FlashOp::Write { offset, bytes } => {
                let cells = &mut self.0[within_page(offset, bytes.len())];
                (cells.iter_mut().zip(bytes)).for_each(|(cell, byte)| *cell &= byte);
            }
            FlashOp::Erase { page } => self.0[page as usize * PAGE..][..PAGE].fill(0xFF),
        }
    }
}

fn within_page(offset: u32, len: usize) -> std::ops::Range<usize> {
    let start = offset as usize;
    assert!(start % PAGE + len <= PAGE, "an access crosses a page's end");
    start..start + len
}

impl Flash for Memory {
    fn pages(&self) -> u32 {
        (self.0.len() / PAGE) as u32
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.0[within_page(offset, buffer.len())]);
    }
}
