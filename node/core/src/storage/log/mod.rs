//! The node's log: its readings and checkpoints in a flash journal.
//!
//! This file mounts the log and writes to it. [`lookup`] finds readings, and [`backlog`] tracks the
//! unsent ones. The journal can set a mark on a record after it was written, and a marked reading
//! needs no more sending.

mod backlog;
mod lookup;

use icn_dsme::bytes::Writer;
use icn_dsme::{Declaration, StreamId, Timestamp};
use journal::flash::{Flash, FlashOp};
use journal::{Journal, MountError, Position};
use trust::PublicKey;
use trust::handshake::ResumptionKey;

use self::backlog::Backlog;
pub(crate) use self::lookup::{ReadingRecord, Scope};
use super::checkpoint::{Checkpoint, Numbering};
use super::record::{
    BOOT, CHECKPOINT, MAX_HEADER_LEN, MAX_RECORD, NodeJournal, READING, emit_header,
};
use super::scanner::{LogScanner, PreviousDeclaration};
use crate::Platform;

/// The most boot records after one checkpoint. A further boot writes nothing until it has a reading
/// or a report to log, so a restart loop neither fills the log nor wears the flash.
const MAX_BOOT_RECORDS: u32 = 8;

// The journal's write buffer must hold a checkpoint too.
const _: () = assert!(Checkpoint::MAX_LEN <= MAX_RECORD);

/// The part of the platform's flash that belongs to the log. The staging pages follow it.
struct LogFlash<'a>(&'a dyn Platform);

impl Flash for LogFlash<'_> {
    fn pages(&self) -> u32 {
        self.0.pages().min(crate::FLASH_PAGES)
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

/// What the record that is being written holds.
#[derive(Clone, Copy, Debug)]
enum Writing {
    Checkpoint,
    Reading(StreamId, u32),
}

/// The readings and the persistent state of a node.
///
/// When the log is full, its oldest page is erased, whether or not the readings there have been
/// sent.
#[derive(Debug)]
pub(crate) struct Log {
    journal: NodeJournal,
    /// The current state, which may be newer than the last checkpoint in flash.
    state: Checkpoint,
    /// The page that holds the latest checkpoint, or `None` if the state has changed since.
    checkpoint_page: Option<u32>,
    /// The page and digest of the last boot's checkpoint. The first poll compares the digest with
    /// the current state's, to decide whether a new checkpoint is needed.
    last_boot_checkpoint: Option<(u32, u32)>,
    /// Whether this boot still has to write a boot record, if it writes no checkpoint.
    wants_boot_record: bool,
    writing: Option<Writing>,
    /// The unsent readings of the current streams.
    backlog: Backlog,
    /// The unsent readings of all previous declarations.
    previous_backlog: Backlog,
    /// The previous declaration whose readings are being delivered.
    previous: Option<PreviousDeclaration>,
}

impl Log {
    /// Opens the log and recovers the state. Without `custody`, readings that earlier boots left
    /// unsent are not sent.
    pub(crate) fn mount(
        declaration: &Declaration,
        custody: bool,
        platform: &mut dyn Platform,
    ) -> Result<Self, MountError> {
        let journal = Journal::mount(&LogFlash(platform))?;
        let fresh_id = platform.random() as u32;
        let scanner = LogScanner {
            journal: &journal,
            platform,
        };
        let mut state = Checkpoint::default();
        let recovered = scanner.recover(&mut state, declaration, fresh_id);
        let (backlog_from, previous_backlog_from) = match custody {
            true => (
                journal.start(),
                scanner.ignore_before().max(journal.start()),
            ),
            false => (journal.end(), journal.end()),
        };
        let mut log = Self {
            journal,
            state,
            checkpoint_page: None,
            last_boot_checkpoint: recovered.checkpoint,
            wants_boot_record: recovered.boot_records < MAX_BOOT_RECORDS,
            writing: None,
            backlog: Backlog::starting_at(backlog_from),
            previous_backlog: Backlog::starting_at(previous_backlog_from),
            previous: None,
        };
        log.count_backlogs(platform);
        Ok(log)
    }

    pub(crate) fn state(&self) -> &Checkpoint {
        &self.state
    }

    /// Returns the previous declaration that is open.
    pub(crate) fn previous(&self) -> Option<&PreviousDeclaration> {
        self.previous.as_ref()
    }

    pub(crate) fn previous_mut(&mut self) -> Option<&mut PreviousDeclaration> {
        self.previous.as_mut()
    }

    /// Opens the next previous declaration whose checkpoint lies after `after`.
    /// [`Self::is_flushed`] must be true.
    pub(crate) fn open_previous(
        &mut self,
        platform: &dyn Platform,
        after: Position,
    ) -> Option<&PreviousDeclaration> {
        let journal = &self.journal;
        self.previous = LogScanner { journal, platform }.next_previous(&self.state, after);
        self.previous()
    }

    pub(crate) fn close_previous(&mut self) {
        self.previous = None;
    }

    /// Returns the state for changing it, and schedules a checkpoint.
    pub(crate) fn state_mut(&mut self) -> &mut Checkpoint {
        self.checkpoint_page = None;
        &mut self.state
    }

    /// Whether every change of state is in flash, and the journal is idle.
    pub(crate) fn is_flushed(&self) -> bool {
        self.checkpoint_page.is_some() && self.journal.is_idle()
    }

    /// Starts the numbering of every stream at `first_number`.
    pub(crate) fn start_numbering_at(&mut self, first_number: u32) {
        self.state_mut().start_numbering_at(first_number);
    }

    /// Stores the resumption key from a handshake with a gateway that `anchor` vouched for.
    pub(crate) fn store_resumption_key(
        &mut self,
        resumption_key: ResumptionKey,
        anchor: &PublicKey,
    ) {
        self.state_mut().resumption_key = Some((resumption_key, anchor.identity().key_id()));
    }

    /// Makes `number` the stream's next number. The reading's own record stores that, so no
    /// checkpoint is needed.
    pub(crate) fn skip_to(&mut self, stream: StreamId, number: u32) {
        self.state.streams[stream.index()].next = number;
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.journal.flash_done();
    }

    /// Starts to write a checkpoint if the state has changed or a new page has begun, or else this
    /// boot's boot record. Call it before appending or marking anything.
    pub(crate) fn write_checkpoint_if_due(&mut self, declaration: &Declaration) {
        if let Some((page, digest)) = self.last_boot_checkpoint.take() {
            self.checkpoint_page = (digest == self.state.digest()).then_some(page);
        }
        if !self.journal.is_idle() {
            return;
        }
        let page = self.journal.end().page();
        let wants_boot_record = core::mem::take(&mut self.wants_boot_record);
        if self.checkpoint_page.is_none_or(|last| last < page) {
            self.checkpoint_page = self.write_checkpoint(declaration).map(|()| page);
        } else if wants_boot_record && self.journal.fits_without_erase(size_of::<u32>()) {
            _ = (self.journal).append(BOOT, &[&self.state.boot.to_le_bytes()], false);
        }
    }

    #[inline(never)]
    fn write_checkpoint(&mut self, declaration: &Declaration) -> Option<()> {
        let mut payload = [0; Checkpoint::MAX_LEN];
        let mut writer = Writer::new(&mut payload);
        self.state.write(Some(declaration), &mut writer);
        let payload = writer.finish().ok()?;
        self.journal.append(CHECKPOINT, &[payload], false).ok()?;
        self.writing = Some(Writing::Checkpoint);
        Some(())
    }

    /// Whether a reading can be appended now.
    pub(crate) fn can_append(&self) -> bool {
        self.state.is_numbered && self.journal.is_idle() && self.checkpoint_page.is_some()
    }

    /// Starts to write a stream's next reading, and returns its number. Unless `to_send` is set,
    /// the record is marked from the start and stays out of the backlog.
    pub(crate) fn append(
        &mut self,
        (scope, stream): (Scope, StreamId),
        timestamp: Option<Timestamp>,
        value: &[u8],
        to_send: bool,
    ) -> Option<u32> {
        let Numbering { tag, next, .. } = self.numbering_in(scope, stream);
        let after = next.checked_add(1)?;
        let buffer = &mut [0; MAX_HEADER_LEN];
        let parts = [emit_header(tag, next, timestamp, buffer)?, value];
        self.journal.append(READING, &parts, !to_send).ok()?;
        self.writing = Some(Writing::Reading(stream, next));
        match &mut self.previous {
            Some(previous) if tag != self.state.streams[stream.index()].tag => {
                previous.streams[stream.index()].next = after;
            }
            _ => self.state.streams[stream.index()].next = after,
        }
        if to_send {
            self.backlog.add_one();
        }
        Some(next)
    }

    /// Whether a reading has been given a number but is not yet in flash.
    pub(crate) fn is_appending(&self) -> bool {
        matches!(self.writing, Some(Writing::Reading(..)))
    }

    /// Reads back the last flash operation. Returns the stream and number of a reading that has
    /// just become durable.
    pub(crate) fn verify(&mut self, platform: &dyn Platform) -> Option<(StreamId, u32)> {
        self.journal.verify(platform);
        let page = self.journal.take_appended()?.page();
        match self.writing.take()? {
            Writing::Reading(stream, number) => Some((stream, number)),
            Writing::Checkpoint => {
                self.checkpoint_page = self.checkpoint_page.and(Some(page));
                None
            }
        }
    }

    /// Returns how many flash faults the journal has found since boot.
    pub(crate) fn flash_faults(&self) -> u32 {
        self.journal.faults()
    }

    /// Whether the journal has stopped because the flash takes no more records.
    pub(crate) fn has_failed(&self) -> bool {
        self.journal.has_failed()
    }
}
