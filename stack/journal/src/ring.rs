//! The state machine that appends and marks records, one flash operation at a time.

use crate::checksum::Checksum;
use crate::error::{AppendError, MountError};
use crate::flash::{Flash, FlashOp, PAGE_SIZE, WORD_SIZE};
use crate::layout::{
    self, ERASE_AHEAD_AT, ERASED, MAX_PAGES_PER_RECORD, PAGE_HEADER, Position, SEQUENCE_LIMIT,
};
use crate::record::Record;
use crate::scan::{find_spare, records_between, used_bytes};

const MIN_PAGES: u32 = 3;

/// An erased page with up to this many stuck bits is still used, and records are written around
/// them.
const MAX_STUCK_BITS: u32 = 16;

/// After this many failed writes of one record in one page, the record is written to the next page.
const MAX_TRIES_PER_PAGE: u8 = 8;

/// The flash operation that is in progress.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Idle,
    /// Erasing the spare page.
    Erase,
    /// Writing this header to the spare page.
    WritePageHeader([u8; PAGE_HEADER as usize]),
    /// Writing the staged record.
    Append,
    /// Setting this record's mark.
    Mark(Record),
    /// The flash accepts no more records.
    Failed,
}

/// The state of the spare page, which is the next to be filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SpareState {
    /// The page has not been erased since the journal was mounted.
    Unerased,
    Erased,
    /// An erase left too many stuck bits, so the page is skipped.
    Bad,
}

/// A journal whose records take at most `N` bytes of flash each (see [`crate::footprint`]).
///
/// It makes one change at a time, and refuses others meanwhile. After [`Self::append`] or
/// [`Self::mark`], repeat these steps until [`Self::is_idle`]:
///
/// 1. Carry out [`Self::flash_op`].
/// 2. Call [`Self::flash_done`] when the operation has finished.
/// 3. Call [`Self::verify`], which reads the change back.
#[derive(Debug)]
pub struct Journal<const N: usize> {
    pages: u32,
    /// The sequence number of the oldest page that may be read.
    oldest: u32,
    /// The sequence number of the spare page. The page before it is being filled.
    spare: u32,
    spare_state: SpareState,
    /// How many bytes of the page being filled are used.
    used: u32,
    /// The record being appended, as it will lie in flash.
    staged: heapless::Vec<u8, N>,
    /// How many writes of the staged record have failed in this page.
    tries: u8,
    /// How many pages have been started for the staged record.
    pages_started: u32,
    operation: Operation,
    /// Whether the platform has finished the operation, and it has yet to be read back.
    is_unverified: bool,
    /// The position for [`Self::take_appended`] to return.
    appended: Option<Position>,
    /// The last record whose mark could not be written.
    unmarkable: Option<Position>,
    /// See [`Self::faults`].
    faults: u32,
}

impl<const N: usize> Journal<N> {
    /// Opens the journal in `flash`, and finds the records of earlier boots. Pages that hold
    /// anything else count as free.
    ///
    /// The journal keeps the size that the region has now, so later calls may be given a longer
    /// region.
    pub fn mount(flash: &dyn Flash) -> Result<Self, MountError> {
        let pages = flash.pages();
        if pages < MIN_PAGES {
            return Err(MountError::TooSmall);
        }
        let spare = find_spare(flash)?;
        Ok(Self {
            pages,
            oldest: (spare.saturating_sub(pages)..spare)
                .find(|&sequence| layout::has_page_header(flash, pages, sequence))
                .unwrap_or(spare),
            spare,
            spare_state: SpareState::Unerased,
            used: (spare.checked_sub(1)).map_or(PAGE_SIZE, |page| used_bytes(flash, page)),
            staged: heapless::Vec::new(),
            tries: 0,
            pages_started: 0,
            operation: Operation::Idle,
            is_unverified: false,
            appended: None,
            unmarkable: None,
            faults: 0,
        })
    }

    /// Returns the position before which all records have been erased.
    pub fn start(&self) -> Position {
        Position::new(self.oldest, 0)
    }

    /// Returns the position after every record in flash. Each later record lies at or after it.
    pub fn end(&self) -> Position {
        match self.spare.checked_sub(1) {
            Some(page) => Position::new(page, self.used),
            None => Position::START,
        }
    }

    /// Returns how many more pages can be filled before the record at `keep` may be erased.
    pub fn free_pages(&self, keep: Position) -> u32 {
        (keep.page() + self.pages).saturating_sub(self.spare + 1)
    }

    /// Iterates over the records from `from` on, oldest first.
    pub fn records<'f>(
        &self,
        flash: &'f dyn Flash,
        from: Position,
    ) -> impl Iterator<Item = Record> + use<'f, N> {
        records_between(flash, self.pages, from.max(self.start()), self.end())
    }

    /// Iterates over the records of `from`'s page and all earlier pages. The newest page comes
    /// first, and within a page the oldest record.
    pub fn newest_pages_first<'f>(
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
                records_between(flash, pages, Position::new(page, 0), stop)
            })
    }

    /// Returns the record at `position`, unless it has been erased or is not yet written.
    pub fn get(&self, flash: &dyn Flash, position: Position) -> Option<Record> {
        let first = self.records(flash, position).next();
        first.filter(|record| record.position() == position)
    }

    /// Whether the last change is complete, so that another can start.
    pub fn is_idle(&self) -> bool {
        matches!(self.operation, Operation::Idle)
    }

    /// Whether the flash accepts no more records. The journal then never becomes idle again.
    pub fn has_failed(&self) -> bool {
        matches!(self.operation, Operation::Failed)
    }

    /// Whether a record failed verification and is about to be written again. Its bad copy may not
    /// be marked yet.
    pub fn is_rewriting(&self) -> bool {
        matches!(self.operation, Operation::Mark(_)) && !self.staged.is_empty()
    }

    /// Returns the number of faults since mounting: writes and erases that failed verification, and
    /// records that had a bad bit when they were marked.
    pub fn faults(&self) -> u32 {
        self.faults
    }

    /// Whether a record with `payload` bytes can be appended without starting an erase.
    pub fn fits_without_erase(&self, payload: usize) -> bool {
        let limit = match self.used {
            ..ERASE_AHEAD_AT => ERASE_AHEAD_AT - 1,
            _ => PAGE_SIZE,
        };
        self.used as usize + crate::footprint(payload) <= limit as usize
    }

    /// Starts to append a record of `kind` (0 to 15) whose payload is the concatenation of `parts`,
    /// with its mark already set if `marked`.
    ///
    /// The record is durable once [`Self::take_appended`] returns its position.
    pub fn append(&mut self, kind: u8, parts: &[&[u8]], marked: bool) -> Result<(), AppendError> {
        if !self.is_idle() {
            return Err(AppendError::Busy);
        }
        if self.spare >= SEQUENCE_LIMIT {
            return Err(AppendError::WornOut);
        }
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let longest = N.min((PAGE_SIZE - PAGE_HEADER) as usize);
        if length > longest || crate::footprint(length) > longest {
            return Err(AppendError::TooLong);
        }
        self.stage(kind & 0xF, parts, length, marked)
            .map_err(|_| AppendError::TooLong)?;
        (self.tries, self.pages_started, self.appended) = (0, 0, None);
        self.plan_next_operation();
        Ok(())
    }

    /// Returns the position of the last appended record once it has been verified. Each position is
    /// returned only once.
    pub fn take_appended(&mut self) -> Option<Position> {
        self.appended.take()
    }

    /// Starts to set the mark of the record at `position`, unless it is marked or gone. Returns
    /// false if the journal is busy.
    pub fn mark(&mut self, flash: &dyn Flash, position: Position) -> bool {
        if !self.is_idle() {
            return false;
        }
        if let Some(record) = self.get(flash, position)
            && !record.is_marked(flash)
        {
            self.count_fault(record.is_corrected(flash));
            self.operation = Operation::Mark(record);
        }
        true
    }

    /// Whether this record's mark was written and still reads as unset, so that trying again is
    /// futile.
    pub fn is_unmarkable(&self, position: Position) -> bool {
        self.unmarkable == Some(position)
    }

    /// Returns the operation that the platform must carry out. It stays the same until
    /// [`Self::flash_done`] is called.
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        let spare = self.spare % self.pages;
        let (offset, bytes): (u32, &[u8]) = match &self.operation {
            _ if self.is_unverified => return None,
            Operation::Idle | Operation::Failed => return None,
            Operation::Erase => return Some(FlashOp::Erase { page: spare }),
            Operation::WritePageHeader(header) => (spare * PAGE_SIZE, header),
            Operation::Append => {
                // An unset mark stays unwritten, since a word is written only once.
                let unmarked = self.staged.strip_suffix(&ERASED.to_le_bytes());
                (self.end_address(), unmarked.unwrap_or(&self.staged))
            }
            Operation::Mark(record) => (record.mark_address(), &[0; WORD_SIZE as usize]),
        };
        Some(FlashOp::Write { offset, bytes })
    }

    /// Records that the platform has finished the operation. Nothing more happens until
    /// [`Self::verify`] is called.
    pub fn flash_done(&mut self) {
        self.is_unverified |= self.flash_op().is_some();
    }

    /// Reads back the finished operation, if there is one, and chooses the next.
    pub fn verify(&mut self, flash: &dyn Flash) {
        if !core::mem::take(&mut self.is_unverified) {
            return;
        }
        let spare = self.spare % self.pages * PAGE_SIZE;
        match self.operation {
            Operation::Idle | Operation::Failed => return,
            Operation::Append => return self.verify_append(flash),
            Operation::Mark(record) => {
                self.count_fault(layout::read_word(flash, record.mark_address()) != 0);
                if !record.is_marked(flash) {
                    self.unmarkable = Some(record.position());
                }
            }
            Operation::Erase => {
                let words = (spare..spare + PAGE_SIZE).step_by(WORD_SIZE as usize);
                let stuck: u32 = words
                    .map(|at| layout::read_word(flash, at).count_zeros())
                    .sum();
                self.count_fault(stuck > 0);
                self.spare_state = match stuck {
                    ..=MAX_STUCK_BITS => SpareState::Erased,
                    _ => SpareState::Bad,
                };
            }
            Operation::WritePageHeader(header) => {
                let is_bad = layout::bad_bits(flash, spare, &header) > 0;
                self.count_fault(is_bad);
                self.start_page(if is_bad { PAGE_SIZE } else { PAGE_HEADER });
            }
        }
        self.plan_next_operation();
    }

    /// Completes the append if the record reads back correctly, and otherwise arranges to write it
    /// again.
    fn verify_append(&mut self, flash: &dyn Flash) {
        let (position, address, before) = (self.end(), self.end_address(), self.used);
        self.used += self.staged.len() as u32;
        if layout::bad_bits(flash, address, &self.staged) == 0 {
            self.appended = Some(position);
            self.staged.clear();
            return match before < ERASE_AHEAD_AT && self.used >= ERASE_AHEAD_AT {
                true => self.erase_spare(),
                false => self.plan_next_operation(),
            };
        }
        self.count_fault(true);
        self.tries += 1;
        // A reader finds each record from the length in the header before it. So after a damaged
        // header the rest of the page is left unused, as it is after too many tries.
        let header = &self.staged[..WORD_SIZE as usize];
        if self.tries == MAX_TRIES_PER_PAGE || layout::bad_bits(flash, address, header) > 0 {
            self.used = PAGE_SIZE;
        }
        // The bad copy may still be readable, so it is marked to keep the owner from acting on it.
        match self.get(flash, position).filter(|it| !it.is_marked(flash)) {
            Some(record) => self.operation = Operation::Mark(record),
            None => self.plan_next_operation(),
        }
    }

    fn count_fault(&mut self, is_fault: bool) {
        self.faults = self.faults.saturating_add(is_fault.into());
    }

    /// Returns the offset in the region at which the next record goes.
    fn end_address(&self) -> u32 {
        (self.spare - 1) % self.pages * PAGE_SIZE + self.used
    }

    /// Makes the spare page the one being filled, with `used` bytes taken. Passing [`PAGE_SIZE`]
    /// skips the page.
    fn start_page(&mut self, used: u32) {
        (self.spare, self.spare_state) = (self.spare + 1, SpareState::Unerased);
        (self.used, self.tries) = (used, 0);
        self.pages_started += 1;
    }

    /// Encodes a record into the staging buffer.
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
        let mut check = Checksum::new(kind);
        check.add(&staged[WORD_SIZE as usize..]);
        staged.resize(staged.len().next_multiple_of(WORD_SIZE as usize), 0)?;
        staged.extend_from_slice(&check.finish().to_le_bytes())?;
        staged.extend_from_slice(&if marked { 0 } else { ERASED }.to_le_bytes())
    }

    /// Chooses the next operation that the staged record needs: the write itself, or first the
    /// erase and the header of a new page.
    fn plan_next_operation(&mut self) {
        if self.staged.is_empty() {
            self.operation = Operation::Idle;
        } else if self.used + self.staged.len() as u32 <= PAGE_SIZE {
            self.operation = Operation::Append;
        } else if self.pages_started >= MAX_PAGES_PER_RECORD.min(self.pages - 1) {
            self.operation = Operation::Failed;
        } else {
            match self.spare_state {
                SpareState::Unerased => self.erase_spare(),
                SpareState::Erased => {
                    self.operation = Operation::WritePageHeader(layout::page_header(self.spare))
                }
                SpareState::Bad => {
                    self.start_page(PAGE_SIZE);
                    self.plan_next_operation();
                }
            }
        }
    }

    /// Starts to erase the spare page, which drops the oldest records if the ring is full.
    fn erase_spare(&mut self) {
        self.oldest = self.oldest.max((self.spare + 1).saturating_sub(self.pages));
        self.operation = Operation::Erase;
    }
}
