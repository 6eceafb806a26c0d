//! The node's log: its readings and checkpoints in a flash journal.
//!
//! The journal can set a mark on a record after it was written. A marked reading needs no more
//! sending.

use core::ops::Range;

use icn_dsme::batch::Entry;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, MAX_VALUE, StreamId, Timestamp};
use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position, Record};
use trust::PublicKey;
use trust::handshake::ResumptionKey;

use crate::checkpoint::{Checkpoint, Numbering};
use crate::declarations::{LogScanner, PreviousDeclaration};
use crate::{Platform, SetupError};

/// The record kind of a reading: stream tag (2 bytes), number (4 bytes), timestamp and value.
pub(crate) const READING: u8 = 0;
/// The record kind of a checkpoint.
pub(crate) const CHECKPOINT: u8 = 1;
/// The record kind that holds the boot number (4 bytes). A boot that changes nothing else writes
/// this in place of a checkpoint.
pub(crate) const BOOT: u8 = 2;

/// The most boot records after one checkpoint. A further boot writes nothing until it has a reading
/// or a report to log, so a restart loop neither fills the log nor wears the flash.
const MAX_BOOT_RECORDS: u32 = 8;

/// The length of the stream tag and the number with which a reading's record starts.
pub(crate) const KEY_LEN: usize = 6;
/// The longest record payload, in bytes.
pub(crate) const MAX_RECORD: usize = KEY_LEN + Timestamp::MAX_LEN + MAX_VALUE;
const _: () = assert!(Checkpoint::MAX <= MAX_RECORD);

/// A journal whose write buffer holds the longest record.
pub(crate) type NodeJournal = Journal<{ journal::footprint(MAX_RECORD) }>;

/// Selects whose streams an operation refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The declaration that the node is running with.
    Current,
    /// The previous declaration opened by [`Log::open_previous`].
    Previous,
}

/// A reading's record, with its stream and number decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadingRecord {
    pub record: Record,
    pub stream: StreamId,
    pub number: u32,
}

/// Splits the start of a reading's record into the stream tag and the number.
pub(crate) fn split_key([low, high, number @ ..]: [u8; KEY_LEN]) -> (u16, u32) {
    (u16::from_le_bytes([low, high]), u32::from_le_bytes(number))
}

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
    /// The page and digest of the last boot's checkpoint, until the first poll has compared the
    /// state with it.
    inherited: Option<(u32, u32)>,
    /// Whether this boot still has to write a boot record, if it writes no checkpoint.
    wants_boot_record: bool,
    writing: Option<Writing>,
    backlog_from: Position,
    backlog: u32,
    previous_backlog_from: Position,
    previous_backlog: u32,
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
    ) -> Result<Self, SetupError> {
        let (journal, fresh_id) = (
            Journal::mount(&LogFlash(platform))?,
            platform.random() as u32,
        );
        let declarations = LogScanner {
            journal: &journal,
            platform,
        };
        let mut state = Checkpoint::default();
        let recovered = declarations.recover(&mut state, declaration, fresh_id);
        let (backlog_from, previous_backlog_from) = match custody {
            true => (journal.start(), declarations.horizon().max(journal.start())),
            false => (journal.end(), journal.end()),
        };
        let mut log = Self {
            journal,
            state,
            checkpoint_page: None,
            inherited: recovered.saved,
            wants_boot_record: recovered.boot_records < MAX_BOOT_RECORDS,
            writing: None,
            backlog_from,
            backlog: 0,
            previous_backlog_from,
            previous_backlog: 0,
            previous: None,
        };
        log.backlog = log.unsent(platform).count() as u32;
        log.previous_backlog = log.count_previous_backlog(platform);
        Ok(log)
    }

    pub(crate) fn state(&self) -> &Checkpoint {
        &self.state
    }

    /// Returns the numbering of a current stream.
    pub(crate) fn numbering(&self, stream: StreamId) -> Numbering {
        self.state.streams[stream.index()]
    }

    /// Returns the numbering of a stream in either scope. A previous declaration with the current
    /// node name shares the current health stream.
    pub(crate) fn numbering_in(&self, scope: Scope, stream: StreamId) -> Numbering {
        let (own, current) = (
            self.streams(scope).0[stream.index()],
            self.numbering(stream),
        );
        match stream == StreamId::HEALTH && own.tag == current.tag {
            true => current,
            false => own,
        }
    }

    /// Returns the previous declaration that is open.
    pub(crate) fn previous(&self) -> Option<&PreviousDeclaration> {
        self.previous.as_ref()
    }

    pub(crate) fn previous_mut(&mut self) -> Option<&mut PreviousDeclaration> {
        self.previous.as_mut()
    }

    /// Opens the next previous declaration whose checkpoint lies after `after`. The log must be
    /// settled.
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
    pub(crate) fn is_settled(&self) -> bool {
        self.checkpoint_page.is_some() && self.journal.is_idle()
    }

    /// Starts the numbering of every stream at `first`.
    pub(crate) fn number_from(&mut self, first_number: u32) {
        self.state_mut().number_from(first_number);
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

    /// Returns how many readings of the current streams are unsent.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog
    }

    /// Returns how many readings of previous declarations are unsent.
    pub(crate) fn previous_backlog(&self) -> u32 {
        self.previous_backlog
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
        if let Some((page, digest)) = self.inherited.take() {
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
        let mut payload = [0; Checkpoint::MAX];
        let mut writer = Writer::new(&mut payload);
        self.state.write(Some(declaration), &mut writer);
        let payload = writer.finish().ok()?;
        self.journal.append(CHECKPOINT, &[payload], false).ok()?;
        self.writing = Some(Writing::Checkpoint);
        Some(())
    }

    /// Whether a reading can be appended now.
    pub(crate) fn is_ready(&self) -> bool {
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
        let mut head = [0; KEY_LEN + Timestamp::MAX_LEN];
        let mut writer = Writer::new(&mut head);
        writer.put(&tag.to_le_bytes()).put(&next.to_le_bytes());
        Timestamp::write(timestamp, &mut writer);
        let parts = [writer.finish().ok()?, value];
        self.journal.append(READING, &parts, !to_send).ok()?;
        self.writing = Some(Writing::Reading(stream, next));
        match &mut self.previous {
            Some(previous) if tag != self.state.streams[stream.index()].tag => {
                previous.streams[stream.index()].next = after;
            }
            _ => self.state.streams[stream.index()].next = after,
        }
        self.backlog += u32::from(to_send);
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

    /// Returns how many unsent readings have been erased to make room since the last call.
    pub(crate) fn take_overwritten(&mut self, platform: &dyn Platform) -> u32 {
        let (start, before) = (self.journal.start(), self.backlog + self.previous_backlog);
        if self.backlog_from < start && !self.is_appending() {
            self.backlog_from = start;
            self.backlog = self.unsent(platform).count() as u32;
        }
        if self.previous_backlog_from < start && self.previous_backlog > 0 {
            self.previous_backlog_from = start;
            self.previous_backlog = self.count_previous_backlog(platform);
        }
        before.saturating_sub(self.backlog + self.previous_backlog)
    }

    /// Starts to mark the record at `position`, if the flash is free. Returns true once the record
    /// is marked, or if it never can be; call it until then.
    pub(crate) fn mark(&mut self, platform: &dyn Platform, position: Position) -> bool {
        let record = self.journal.get(platform, position);
        let Some(record) = record.filter(|record| !record.is_marked(platform)) else {
            return true;
        };
        if self.journal.is_unmarkable(position) {
            // Move the backlog's start past the reading, or it would be sent for ever. That is
            // possible only once no older reading waits; until then it is sent again.
            if self.unsent(platform).next().map(|first| first.record) == Some(record) {
                self.backlog_from = record.end();
            }
            return true;
        }
        if self.journal.mark(platform, position) {
            if self.identify(platform, record).is_some() && position >= self.backlog_from {
                self.backlog = self.backlog.saturating_sub(1);
            } else if self.is_previous_backlog(platform, record) {
                self.previous_backlog = self.previous_backlog.saturating_sub(1);
            }
        }
        false
    }

    /// Advances the start of the backlog past marked readings, which shortens later searches.
    pub(crate) fn trim_backlog(&mut self, platform: &dyn Platform) {
        if self.backlog_from >= self.journal.start() {
            let first = self.unsent(platform).next();
            self.backlog_from = first.map_or(self.journal.end(), |f| f.record.position());
        }
    }

    /// Iterates over the unsent readings of the current streams, oldest first. Checksums are not
    /// verified, so a torn record may appear, with any number.
    pub(crate) fn unsent<'a>(
        &'a self,
        platform: &'a dyn Platform,
    ) -> impl Iterator<Item = ReadingRecord> {
        let records = (self.journal).records(platform, self.backlog_from.max(self.state.since));
        let unmarked = records.filter(|record| !record.is_marked(platform));
        unmarked.filter_map(|record| self.identify(platform, record))
    }

    /// Whether a record is an intact, unsent reading of a stream that the node no longer has.
    pub(crate) fn is_previous_backlog(&self, platform: &dyn Platform, record: Record) -> bool {
        record.kind() == READING
            && !record.is_marked(platform)
            && self.identify(platform, record).is_none()
            && record.read_prefix::<KEY_LEN>(platform).is_some()
    }

    fn count_previous_backlog(&self, platform: &dyn Platform) -> u32 {
        let records = self.journal.records(platform, self.previous_backlog_from);
        (records.filter(|&record| self.is_previous_backlog(platform, record))).count() as u32
    }

    /// Iterates over the intact readings of a scope that lie within `part` of the log.
    pub(crate) fn readings<'a>(
        &'a self,
        platform: &'a dyn Platform,
        scope: Scope,
        part: Range<Position>,
    ) -> impl Iterator<Item = ReadingRecord> {
        let records = (self.journal).records(platform, part.start.max(self.streams(scope).1));
        records
            .take_while(move |record| record.position() < part.end)
            .filter_map(move |record| self.with_key(scope, record, record.read_prefix(platform)?))
    }

    /// Finds an intact reading of a current stream by its number.
    #[inline(never)]
    pub(crate) fn find(
        &self,
        platform: &dyn Platform,
        stream: StreamId,
        number: u32,
    ) -> Option<ReadingRecord> {
        let is_wanted = |record: Record, key: Option<[u8; KEY_LEN]>| {
            let found = self.with_key(Scope::Current, record, key?)?;
            ((found.stream, found.number) == (stream, number)).then_some(found)
        };
        // Checksums are slow, so only records whose number is at most one bit off are checked. The
        // checksum corrects one bad bit.
        let near = |record: &Record| {
            let key = record.peek(platform).map(split_key);
            key.is_some_and(|(_, seen)| (seen ^ number).count_ones() <= 1)
        };
        let records = self
            .journal
            .newest_pages_first(platform, self.journal.end());
        (records.filter(near)).find_map(|record| is_wanted(record, record.read_prefix(platform)))
    }

    /// Returns the lowest number of a stream that the log still holds, or its next number if the
    /// log holds none.
    #[inline(never)]
    pub(crate) fn oldest(&self, platform: &dyn Platform, scope: Scope, stream: StreamId) -> u32 {
        let Numbering { first, next, .. } = self.numbering_in(scope, stream);
        if self.journal.start() <= self.streams(scope).1 || first == next {
            return first;
        }
        self.readings(platform, scope, Position::START..self.journal.end())
            .find(|found| found.stream == stream)
            .map_or(next, |found| found.number.max(first).min(next))
    }

    /// Returns the end of the record at `position`, which is the earliest start of the next.
    pub(crate) fn end_of(&self, platform: &dyn Platform, position: Position) -> Option<Position> {
        Some(self.journal.get(platform, position)?.end())
    }

    /// Reads the reading at a position into `buffer`. Returns `None` if it is torn or has been
    /// overwritten.
    pub(crate) fn read<'b>(
        &self,
        platform: &dyn Platform,
        (scope, position): (Scope, Position),
        buffer: &'b mut [u8],
    ) -> Option<Entry<'b>> {
        let record = self.journal.get(platform, position)?;
        let (&key, rest) = record.read(platform, buffer)?.split_first_chunk()?;
        let ReadingRecord { stream, number, .. } = self.with_key(scope, record, key)?;
        let mut reader = Reader::new(rest);
        Some(Entry {
            signature: None,
            stream,
            number,
            timestamp: Timestamp::read(&mut reader).ok()?,
            value: reader.rest(),
        })
    }

    /// Recognises a reading of a current stream. For speed, the checksum is used only if the tag is
    /// unknown, since one bit of it may be bad.
    fn identify(&self, platform: &dyn Platform, record: Record) -> Option<ReadingRecord> {
        let with_key = |key| self.with_key(Scope::Current, record, key);
        (record.kind() == READING).then_some(())?;
        with_key(record.peek(platform)?).or_else(|| with_key(record.read_prefix(platform)?))
    }

    /// Decodes a record's key, if the record is a reading of one of the scope's streams.
    fn with_key(&self, scope: Scope, record: Record, key: [u8; KEY_LEN]) -> Option<ReadingRecord> {
        let ((streams, since), (tag, number)) = (self.streams(scope), split_key(key));
        let index = streams.iter().position(|it| it.tag == tag && tag != 0)?;
        (record.kind() == READING && record.position() >= since).then_some(ReadingRecord {
            record,
            stream: StreamId::from_bits(index as u8),
            number,
        })
    }

    /// Returns a scope's streams, and the position at which its records start.
    fn streams(&self, scope: Scope) -> ([Numbering; StreamId::COUNT], Position) {
        match (scope, &self.previous) {
            (Scope::Current, _) => (self.state.streams, self.state.since),
            (Scope::Previous, Some(previous)) => (previous.streams, previous.since),
            (Scope::Previous, None) => (Default::default(), self.journal.end()),
        }
    }
}
