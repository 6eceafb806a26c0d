//! The node's readings in flash. A mark on a record means that it needs no more sending.
//!
//! A record's kind is also its version: another layout takes another kind.

use core::ops::Range;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::batch::Entry;
use icn_dsme::{Declaration, MAX_VALUE, Timestamp, StreamId};
use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position, Record};
use trust::PublicKey;
use trust::handshake::ResumptionKey;

use crate::checkpoint::{Checkpoint, Numbering};
use crate::declarations::{LogScanner, PreviousDeclaration};
use crate::{Platform, SetupError};

/// Stream tag (2 bytes), number (4), stamp, value.
pub(crate) const READING: u8 = 0;
pub(crate) const CHECKPOINT: u8 = 1;
/// The count of boots (4 bytes). A boot that changes nothing else writes this and no checkpoint.
pub(crate) const BOOT: u8 = 2;

/// Boot records behind one checkpoint. A further boot writes nothing until it has a reading or a
/// report to log, so a restart loop neither fills the log nor wears the flash.
const MAX_BOOT_RECORDS: u32 = 8;

pub(crate) const KEY_LEN: usize = 6;
pub(crate) const MAX_RECORD: usize = KEY_LEN + Timestamp::MAX_LEN + MAX_VALUE;
const _: () = assert!(Checkpoint::MAX <= MAX_RECORD);

pub(crate) type NodeJournal = Journal<{ journal::footprint(MAX_RECORD) }>;

/// Whose streams are meant: the running declaration's, or those of the former one that is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Current,
    Previous,
}

/// A reading's record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadingRecord {
    pub record: Record,
    pub stream: StreamId,
    pub number: u32,
}

/// The stream's tag and the number, with which a reading's record starts.
pub(crate) fn split_key([low, high, number @ ..]: [u8; KEY_LEN]) -> (u16, u32) {
    (u16::from_le_bytes([low, high]), u32::from_le_bytes(number))
}

/// A port's flash without the pages for staging.
struct LogFlash<'a>(&'a dyn Platform);

impl Flash for LogFlash<'_> {
    fn pages(&self) -> u32 {
        self.0.pages().min(crate::FLASH_PAGES)
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

/// The record that is being written.
#[derive(Clone, Copy, Debug)]
enum Writing {
    Checkpoint,
    Reading(StreamId, u32),
}

#[derive(Debug)]
pub(crate) struct Log {
    journal: NodeJournal,
    state: Checkpoint,
    /// The page that has the latest checkpoint, unless the state has changed since.
    checkpoint_page: Option<u32>,
    /// Until this boot's first look at its state: the page and digest of the last boot's checkpoint.
    inherited: Option<(u32, u32)>,
    wants_boot_record: bool,
    writing: Option<Writing>,
    /// No unmarked reading of the current streams lies before this.
    backlog_from: Position,
    backlog: u32,
    /// The same for the streams of former declarations.
    previous_backlog_from: Position,
    previous_backlog: u32,
    previous: Option<PreviousDeclaration>,
}

impl Log {
    /// Without custody, what earlier boots left unsent is forgotten.
    pub(crate) fn mount(
        declaration: &Declaration,
        custody: bool,
        port: &mut dyn Platform,
    ) -> Result<Self, SetupError> {
        let (journal, fresh_id) = (Journal::mount(&LogFlash(port))?, port.random() as u32);
        let declarations = LogScanner {
            journal: &journal,
            port,
        };
        let mut state = Checkpoint::default();
        let recovered = declarations.recover(&mut state, declaration, fresh_id);
        let (backlog_from, former_backlog_from) = match custody {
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
            previous_backlog_from: former_backlog_from,
            previous_backlog: 0,
            previous: None,
        };
        log.backlog = log.unsent(port).count() as u32;
        log.previous_backlog = log.count_previous_backlog(port);
        Ok(log)
    }

    pub(crate) fn state(&self) -> &Checkpoint {
        &self.state
    }

    pub(crate) fn numbering(&self, stream: StreamId) -> Numbering {
        self.state.streams[stream.index()]
    }

    /// The same in either scope. A former declaration with the current name shares its health stream.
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

    pub(crate) fn previous(&self) -> Option<&PreviousDeclaration> {
        self.previous.as_ref()
    }

    pub(crate) fn previous_mut(&mut self) -> Option<&mut PreviousDeclaration> {
        self.previous.as_mut()
    }

    /// Opens the next former declaration whose checkpoint lies after `after`. The log must be settled.
    pub(crate) fn open_previous(&mut self, port: &dyn Platform, after: Position) -> Option<&PreviousDeclaration> {
        let journal = &self.journal;
        self.previous = LogScanner { journal, port }.next_previous(&self.state, after);
        self.previous()
    }

    pub(crate) fn close_previous(&mut self) {
        self.previous = None;
    }

    /// A checkpoint follows.
    pub(crate) fn state_mut(&mut self) -> &mut Checkpoint {
        self.checkpoint_page = None;
        &mut self.state
    }

    /// Whether every change is in flash, and the journal is at rest.
    pub(crate) fn is_settled(&self) -> bool {
        self.checkpoint_page.is_some() && self.journal.is_idle()
    }

    pub(crate) fn number_from(&mut self, floor: u32) {
        self.state_mut().number_from(floor);
    }

    pub(crate) fn store_resumption_key(&mut self, bond: ResumptionKey, anchor: &PublicKey) {
        self.state_mut().resumption_key = Some((bond, anchor.identity().key_id()));
    }

    pub(crate) fn skip_to(&mut self, stream: StreamId, number: u32) {
        self.state.streams[stream.index()].next = number;
    }

    /// How many readings await sending.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog
    }

    /// How many readings of former declarations do.
    pub(crate) fn previous_backlog(&self) -> u32 {
        self.previous_backlog
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.journal.flash_done();
    }

    /// Writes a checkpoint if one is due. Call it before any other change.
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

    /// Starts to write a stream's next reading, and gives its number.
    pub(crate) fn append(
        &mut self,
        (scope, stream): (Scope, StreamId),
        stamp: Option<Timestamp>,
        value: &[u8],
        to_send: bool,
    ) -> Option<u32> {
        let Numbering { tag, next, .. } = self.numbering_in(scope, stream);
        let after = next.checked_add(1)?;
        let mut head = [0; KEY_LEN + Timestamp::MAX_LEN];
        let mut writer = Writer::new(&mut head);
        writer.put(&tag.to_le_bytes()).put(&next.to_le_bytes());
        Timestamp::write(stamp, &mut writer);
        let parts = [writer.finish().ok()?, value];
        self.journal.append(READING, &parts, !to_send).ok()?;
        self.writing = Some(Writing::Reading(stream, next));
        match &mut self.previous {
            Some(former) if tag != self.state.streams[stream.index()].tag => {
                former.streams[stream.index()].next = after;
            }
            _ => self.state.streams[stream.index()].next = after,
        }
        self.backlog += u32::from(to_send);
        Some(next)
    }

    /// Whether a reading has a number and is not yet in flash.
    pub(crate) fn is_appending(&self) -> bool {
        matches!(self.writing, Some(Writing::Reading(..)))
    }

    /// Reads back what the port has done to the flash. Gives the reading that has become durable.
    pub(crate) fn verify(&mut self, port: &dyn Platform) -> Option<(StreamId, u32)> {
        self.journal.verify(port);
        let page = self.journal.take_appended()?.page();
        match self.writing.take()? {
            Writing::Reading(stream, number) => Some((stream, number)),
            Writing::Checkpoint => {
                self.checkpoint_page = self.checkpoint_page.and(Some(page));
                None
            }
        }
    }

    pub(crate) fn flash_faults(&self) -> u32 {
        self.journal.faults()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.journal.has_failed()
    }

    /// How many unsent readings the log has overwritten since the last call.
    pub(crate) fn take_overwritten(&mut self, port: &dyn Platform) -> u32 {
        let (start, before) = (self.journal.start(), self.backlog + self.previous_backlog);
        if self.backlog_from < start && !self.is_appending() {
            self.backlog_from = start;
            self.backlog = self.unsent(port).count() as u32;
        }
        if self.previous_backlog_from < start && self.previous_backlog > 0 {
            self.previous_backlog_from = start;
            self.previous_backlog = self.count_previous_backlog(port);
        }
        before.saturating_sub(self.backlog + self.previous_backlog)
    }

    /// True once a record is marked, or cannot be. Until then, starts to mark it if the flash is free.
    pub(crate) fn mark(&mut self, port: &dyn Platform, position: Position) -> bool {
        let record = self.journal.get(port, position);
        let Some(record) = record.filter(|record| !record.is_marked(port)) else {
            return true;
        };
        if self.journal.is_unmarkable(position) {
            // The reading would otherwise be sent for ever. While an older one waits, it is sent again.
            if self.unsent(port).next().map(|first| first.record) == Some(record) {
                self.backlog_from = record.end();
            }
            return true;
        }
        if self.journal.mark(port, position) {
            if self.identify(port, record).is_some() && position >= self.backlog_from {
                self.backlog = self.backlog.saturating_sub(1);
            } else if self.is_previous_backlog(port, record) {
                self.previous_backlog = self.previous_backlog.saturating_sub(1);
            }
        }
        false
    }

    /// Moves the start of the backlog past what has been marked.
    pub(crate) fn trim_backlog(&mut self, port: &dyn Platform) {
        if self.backlog_from >= self.journal.start() {
            let first = self.unsent(port).next();
            self.backlog_from = first.map_or(self.journal.end(), |f| f.record.position());
        }
    }

    /// The backlog of the current streams. It may include torn records, with any number.
    pub(crate) fn unsent<'a>(&'a self, port: &'a dyn Platform) -> impl Iterator<Item = ReadingRecord> {
        let records = (self.journal).records(port, self.backlog_from.max(self.state.since));
        let unmarked = records.filter(|record| !record.is_marked(port));
        unmarked.filter_map(|record| self.identify(port, record))
    }

    /// Whether a record is a whole, unsent reading of a stream that the node no longer has.
    pub(crate) fn is_previous_backlog(&self, port: &dyn Platform, record: Record) -> bool {
        record.kind() == READING
            && !record.is_marked(port)
            && self.identify(port, record).is_none()
            && record.read_prefix::<KEY_LEN>(port).is_some()
    }

    fn count_previous_backlog(&self, port: &dyn Platform) -> u32 {
        let records = self.journal.records(port, self.previous_backlog_from);
        (records.filter(|&record| self.is_previous_backlog(port, record))).count() as u32
    }

    /// The whole readings of a scope that lie in a part of the log.
    pub(crate) fn readings<'a>(
        &'a self,
        port: &'a dyn Platform,
        scope: Scope,
        part: Range<Position>,
    ) -> impl Iterator<Item = ReadingRecord> {
        let records = (self.journal).records(port, part.start.max(self.streams(scope).1));
        records
            .take_while(move |record| record.position() < part.end)
            .filter_map(move |record| self.with_key(scope, record, record.read_prefix(port)?))
    }

    /// A reading that is whole.
    #[inline(never)]
    pub(crate) fn find(&self, port: &dyn Platform, stream: StreamId, number: u32) -> Option<ReadingRecord> {
        let is_it = |record: Record, key: Option<[u8; KEY_LEN]>| {
            let found = self.with_key(Scope::Current, record, key?)?;
            ((found.stream, found.number) == (stream, number)).then_some(found)
        };
        // Checksums are slow, so they are worked out only where a bad bit may hide the number.
        let near = |record: &Record| {
            let key = record.peek(port).map(split_key);
            key.is_some_and(|(_, seen)| (seen ^ number).count_ones() <= 1)
        };
        let records = self.journal.newest_pages_first(port, self.journal.end());
        (records.filter(near)).find_map(|record| is_it(record, record.read_prefix(port)))
    }

    /// The lowest number that the log still has, or the next if it has none.
    #[inline(never)]
    pub(crate) fn oldest(&self, port: &dyn Platform, scope: Scope, stream: StreamId) -> u32 {
        let Numbering { first, next, .. } = self.numbering_in(scope, stream);
        if self.journal.start() <= self.streams(scope).1 || first == next {
            return first;
        }
        self.readings(port, scope, Position::START..self.journal.end())
            .find(|found| found.stream == stream)
            .map_or(next, |found| found.number.max(first).min(next))
    }

    /// Where the record behind this one starts, at the earliest.
    pub(crate) fn end_of(&self, port: &dyn Platform, position: Position) -> Option<Position> {
        Some(self.journal.get(port, position)?.end())
    }

    /// None if the reading is torn or has been overwritten.
    pub(crate) fn read<'b>(
        &self,
        port: &dyn Platform,
        (scope, position): (Scope, Position),
        buffer: &'b mut [u8],
    ) -> Option<Entry<'b>> {
        let record = self.journal.get(port, position)?;
        let (&key, rest) = record.read(port, buffer)?.split_first_chunk()?;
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

    /// A reading of a current stream. Its checksum is looked at only if its tag is unknown.
    fn identify(&self, port: &dyn Platform, record: Record) -> Option<ReadingRecord> {
        let with_key = |key| self.with_key(Scope::Current, record, key);
        (record.kind() == READING).then_some(())?;
        with_key(record.peek(port)?).or_else(|| with_key(record.read_prefix(port)?))
    }

    fn with_key(&self, scope: Scope, record: Record, key: [u8; KEY_LEN]) -> Option<ReadingRecord> {
        let ((streams, since), (tag, number)) = (self.streams(scope), split_key(key));
        let index = streams.iter().position(|it| it.tag == tag && tag != 0)?;
        (record.kind() == READING && record.position() >= since).then_some(ReadingRecord {
            record,
            stream: StreamId::from_bits(index as u8),
            number,
        })
    }

    /// A scope's streams, and the position before which it has no records.
    fn streams(&self, scope: Scope) -> ([Numbering; StreamId::COUNT], Position) {
        match (scope, &self.previous) {
            (Scope::Current, _) => (self.state.streams, self.state.since),
            (Scope::Previous, Some(former)) => (former.streams, former.since),
            (Scope::Previous, None) => (Default::default(), self.journal.end()),
        }
    }
}
