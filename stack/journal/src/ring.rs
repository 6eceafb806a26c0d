//! The ring: finding its ends after a boot, and the flash operations that extend it.

use crate::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use crate::layout::{self, ERASED, PAGE_HEADER, Position, SEQUENCES, VERSION};
use crate::record::{self, Record};

/// Once a page is this full, the next is erased, so that an append seldom waits for an erase.
/// Lowering it makes reboots cost erases, since an earlier boot's erase may have been torn.
const ERASE_AHEAD_AT: u32 = PAGE_SIZE * 3 / 4;

const MIN_PAGES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MountError {
    #[error("the flash holds a newer journal: use newer firmware, or erase it")]
    Version(u8),
    #[error("a journal needs at least 3 pages of flash")]
    TooSmall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    #[error("a flash operation is under way")]
    Busy,
    #[error("the record is too long")]
    TooLong,
    #[error("the journal has run out of page numbers")]
    WornOut,
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Idle,
    Erase,
    Open([u8; PAGE_HEADER as usize]),
    Append,
    Mark { address: u32 },
}

/// A journal whose records take at most `N` bytes of flash each (see [`crate::footprint`]).
/// It does one change at a time, and refuses others meanwhile.
#[derive(Debug)]
pub struct Journal<const N: usize> {
    pages: u32,
    /// Sequence number of the oldest page that may be read.
    oldest: u32,
    /// Sequence number of the page to open next. The one before it is being filled.
    spare: u32,
    spare_is_erased: bool,
    /// Bytes used of the page being filled.
    used: u32,
    /// The record being appended, as it will lie in flash.
    staged: heapless::Vec<u8, N>,
    work: Work,
}

impl<const N: usize> Journal<N> {
    /// Finds the records of earlier boots. Pages that hold anything else count as free.
    /// The region keeps the size that it has now, so later calls may be given a longer one.
    pub fn mount(flash: &dyn Flash) -> Result<Self, MountError> {
        let pages = flash.pages();
        if pages < MIN_PAGES {
            return Err(MountError::TooSmall);
        }
        let headers = || (0..pages).filter_map(|page| layout::read_page_header(flash, page));
        // A torn erase can spoil the oldest page's version, so only the newest page's counts.
        let newest = headers().max_by_key(|&(_, sequence)| sequence);
        let (spare, used) = match newest {
            Some((VERSION, sequence)) => (sequence + 1, used_of(flash, sequence)),
            Some((version, _)) => return Err(MountError::Version(version)),
            None => (0, PAGE_SIZE),
        };
        let is_whole = |sequence: &u32| {
            layout::read_page_header(flash, sequence % pages) == Some((VERSION, *sequence))
        };
        Ok(Self {
            pages,
            oldest: (spare.saturating_sub(pages)..spare)
                .find(is_whole)
                .unwrap_or(spare),
            spare,
            spare_is_erased: false,
            used,
            staged: heapless::Vec::new(),
            work: Work::Idle,
        })
    }

    /// Records before this are gone.
    pub fn start(&self) -> Position {
        Position::new(self.oldest, 0)
    }

    /// Every record that is in flash lies before this, and every later one at or after it.
    pub fn end(&self) -> Position {
        match self.spare.checked_sub(1) {
            Some(page) => Position::new(page, self.used),
            None => Position::START,
        }
    }

    /// How many more pages can be filled before the record at `keep` is in danger.
    pub fn room(&self, keep: Position) -> u32 {
        (keep.page() + self.pages).saturating_sub(self.spare + 1)
    }

    /// The records from `from` on, oldest first.
    pub fn records<'f>(
        &self,
        flash: &'f dyn Flash,
        from: Position,
    ) -> impl Iterator<Item = Record> + use<'f, N> {
        between(flash, self.pages, from.max(self.start()), self.end())
    }

    /// The records of `from`'s page and of earlier ones: the newest page first, each in order.
    pub fn recent<'f>(
        &self,
        flash: &'f dyn Flash,
        from: Position,
    ) -> impl Iterator<Item = Record> + use<'f, N> {
        let pages = self.pages;
        let end = self.end();
        (self.oldest..=from.min(end).page())
            .rev()
            .flat_map(move |page| {
                let stop = Position::new(page + 1, 0).min(end);
                between(flash, pages, Position::new(page, 0), stop)
            })
    }

    /// The record at `position`, unless it has been overwritten or is not yet written.
    pub fn get(&self, flash: &dyn Flash, position: Position) -> Option<Record> {
        let first = self.records(flash, position).next();
        first.filter(|record| record.position() == position)
    }

    /// Whether the last change is in flash, and another can start.
    pub fn is_idle(&self) -> bool {
        matches!(self.work, Work::Idle)
    }

    /// Starts to add a record of `kind` (0 to 15) whose payload is `parts`, joined. It is durable
    /// once [`Self::end`] has passed the position returned.
    pub fn append(
        &mut self,
        kind: u8,
        parts: &[&[u8]],
        marked: bool,
    ) -> Result<Position, AppendError> {
        if !self.is_idle() {
            return Err(AppendError::Busy);
        }
        if self.spare >= SEQUENCES {
            return Err(AppendError::WornOut);
        }
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let longest = N.min((PAGE_SIZE - PAGE_HEADER) as usize);
        if length > longest || crate::footprint(length) > longest {
            return Err(AppendError::TooLong);
        }
        self.stage(kind & 0xF, parts, length, marked)
            .map_err(|_| AppendError::TooLong)?;
        let position = if self.staged_fits() {
            self.end()
        } else {
            Position::new(self.spare, PAGE_HEADER)
        };
        self.plan();
        Ok(position)
    }

    /// Starts to mark a record. False if the journal is busy.
    pub fn mark(&mut self, flash: &dyn Flash, position: Position) -> bool {
        if !self.is_idle() {
            return false;
        }
        if let Some(record) = self.get(flash, position)
            && !record.is_marked(flash)
        {
            let address = record.mark_address();
            self.work = Work::Mark { address };
        }
        true
    }

    /// What the port is to do: the same until it calls [`Self::flash_done`].
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        let spare = self.spare % self.pages;
        let (offset, bytes): (u32, &[u8]) = match &self.work {
            Work::Idle => return None,
            Work::Erase => return Some(FlashOp::Erase { page: spare }),
            Work::Open(header) => (spare * PAGE_SIZE, header),
            Work::Append => {
                let page = (self.spare - 1) % self.pages;
                // An unset mark stays unwritten, since a word is written only once.
                let unmarked = self.staged.strip_suffix(&ERASED.to_le_bytes());
                (
                    page * PAGE_SIZE + self.used,
                    unmarked.unwrap_or(&self.staged),
                )
            }
            Work::Mark { address } => (*address, &[0; WORD_SIZE as usize]),
        };
        Some(FlashOp::Write { offset, bytes })
    }

    pub fn flash_done(&mut self) {
        match self.work {
            Work::Idle => return,
            Work::Mark { .. } => {}
            Work::Erase => self.spare_is_erased = true,
            Work::Open(_) => {
                self.spare += 1;
                self.spare_is_erased = false;
                self.used = PAGE_HEADER;
            }
            Work::Append => {
                self.used += self.staged.len() as u32;
                self.staged.clear();
            }
        }
        self.plan();
    }

    fn stage(
        &mut self,
        kind: u8,
        parts: &[&[u8]],
        length: usize,
        marked: bool,
    ) -> Result<(), heapless::CapacityError> {
        let staged = &mut self.staged;
        staged.extend_from_slice(&layout::record_header(kind, length as u32).to_le_bytes())?;
        for part in parts {
            staged.extend_from_slice(part)?;
        }
        let check = record::checksum(kind, &staged[WORD_SIZE as usize..]);
        staged.resize(staged.len().next_multiple_of(WORD_SIZE as usize), 0)?;
        staged.extend_from_slice(&check.to_le_bytes())?;
        staged.extend_from_slice(&if marked { 0 } else { ERASED }.to_le_bytes())
    }

    fn staged_fits(&self) -> bool {
        self.used + self.staged.len() as u32 <= PAGE_SIZE
    }

    fn plan(&mut self) {
        let waiting = !self.staged.is_empty();
        self.work = if waiting && self.staged_fits() {
            Work::Append
        } else if waiting && self.spare_is_erased {
            Work::Open(layout::page_header(self.spare))
        } else if !self.spare_is_erased && (waiting || self.used >= ERASE_AHEAD_AT) {
            self.oldest = self.oldest.max((self.spare + 1).saturating_sub(self.pages));
            Work::Erase
        } else {
            Work::Idle
        };
    }
}

fn used_of(flash: &dyn Flash, page: u32) -> u32 {
    let mut from = Position::new(page, 0);
    while from.page() == page {
        match record::seek(flash, flash.pages(), from) {
            Ok(record) => from = record.end(),
            Err(offset) => return offset,
        }
    }
    PAGE_SIZE
}

fn between(
    flash: &dyn Flash,
    pages: u32,
    mut from: Position,
    end: Position,
) -> impl Iterator<Item = Record> {
    core::iter::from_fn(move || {
        while from < end {
            match record::seek(flash, pages, from) {
                Ok(record) => {
                    from = record.end();
                    return Some(record).filter(|record| record.position() < end);
                }
                Err(_) => from = Position::new(from.page() + 1, 0),
            }
        }
        None
    })
}
