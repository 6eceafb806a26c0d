//! The node's readings in flash. A mark on a record means that it needs no more sending.
//!
//! A record's kind is also its version: another layout takes another kind.

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::run::Entry;
use icn_dsme::{Declaration, MAX_VALUE, Stamp, StreamId};
use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position, Record};
use trust::PublicKey;
use trust::handshake::Bond;

use crate::checkpoint::{Checkpoint, Numbering};
use crate::{Port, SetupError};

/// Stream tag (2 bytes), number (4), stamp, value.
const READING: u8 = 0;
const CHECKPOINT: u8 = 1;

const KEY: usize = 6;
pub(crate) const MAX_RECORD: usize = KEY + Stamp::MAX + MAX_VALUE;

/// A reading's record, before its checksum has been looked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub record: Record,
    pub stream: StreamId,
    pub number: u32,
}

/// A port's flash without the pages for staging.
struct LogPart<'a>(&'a dyn Port);

impl Flash for LogPart<'_> {
    fn pages(&self) -> u32 {
        self.0.pages().min(crate::FLASH_PAGES)
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.0.read(offset, buffer);
    }
}

#[derive(Debug)]
pub(crate) struct Log {
    journal: Journal<{ journal::footprint(MAX_RECORD) }>,
    state: Checkpoint,
    /// The page that has this boot's latest checkpoint, unless the state has changed since.
    checkpoint_page: Option<u32>,
    /// The reading that is being written.
    appending: Option<(StreamId, u32)>,
    /// No unmarked reading lies before this.
    backlog_from: Position,
    backlog: u32,
}

impl Log {
    /// Without custody, what earlier boots left unsent is forgotten.
    pub(crate) fn mount(
        declaration: &Declaration,
        custody: bool,
        port: &mut dyn Port,
    ) -> Result<Self, SetupError> {
        let mut log = Self {
            journal: Journal::mount(&LogPart(port))?,
            state: Checkpoint::default(),
            checkpoint_page: None,
            appending: None,
            backlog_from: Position::START,
            backlog: 0,
        };
        log.recover_numbering(port);
        let end = log.journal.end();
        log.state.begin(declaration, port.random() as u32, end)?;
        log.backlog_from = if custody { log.journal.start() } else { end };
        log.backlog = log.unsent(port).count() as u32;
        Ok(log)
    }

    #[inline(never)]
    fn recover_numbering(&mut self, port: &dyn Port) {
        let buffer = &mut [0; MAX_RECORD];
        let mut from = Position::START;
        for record in self.journal.records(port, from) {
            if record.kind() == CHECKPOINT
                && let Some(payload) = record.read(port, buffer)
                && let Ok(state) = Checkpoint::read(&mut Reader::new(payload))
            {
                (self.state, from) = (state, record.end());
            }
        }
        for record in self.journal.records(port, from) {
            if let Some(entry) = self.decode(port, record, buffer) {
                self.state.streams[entry.stream.index()].next = entry.number.saturating_add(1);
            }
        }
    }

    pub(crate) fn state(&self) -> &Checkpoint {
        &self.state
    }

    pub(crate) fn numbering(&self, stream: StreamId) -> Numbering {
        self.state.streams[stream.index()]
    }

    /// A checkpoint follows.
    pub(crate) fn change(&mut self) -> &mut Checkpoint {
        self.checkpoint_page = None;
        &mut self.state
    }

    /// Whether every change is in flash, and the journal is at rest.
    pub(crate) fn is_settled(&self) -> bool {
        self.checkpoint_page.is_some() && self.journal.is_idle()
    }

    pub(crate) fn number_from(&mut self, floor: u32) {
        self.change().number_from(floor);
    }

    pub(crate) fn keep_bond(&mut self, bond: Bond, anchor: &PublicKey) {
        self.change().bond = Some((bond, anchor.identity().key_id()));
    }

    pub(crate) fn skip_to(&mut self, stream: StreamId, number: u32) {
        self.state.streams[stream.index()].next = number;
    }

    /// How many readings await sending.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.journal.flash_done();
    }

    /// Writes a checkpoint if one is due. Call it before any other change.
    pub(crate) fn keep_checkpoint(&mut self, declaration: &Declaration) {
        let page = self.journal.end().page();
        if !self.journal.is_idle() || self.checkpoint_page.is_some_and(|last| last >= page) {
            return;
        }
        let mut payload = [0; Checkpoint::MAX];
        let mut writer = Writer::new(&mut payload);
        self.state.write(declaration, &mut writer);
        let payload = writer.finish().unwrap_or_default();
        let started = self.journal.append(CHECKPOINT, &[payload], false);
        self.checkpoint_page = started.ok().map(|()| page);
    }

    /// Whether a reading can be appended now.
    pub(crate) fn is_ready(&self) -> bool {
        self.state.is_numbered
            && self.journal.is_idle()
            && self.checkpoint_page.is_some()
            && self.appending.is_none()
    }

    /// Starts to write a stream's next reading, and gives its number.
    pub(crate) fn append(
        &mut self,
        stream: StreamId,
        stamp: Option<Stamp>,
        value: &[u8],
        to_send: bool,
    ) -> Option<u32> {
        let Numbering { tag, next, .. } = self.numbering(stream);
        let after = next.checked_add(1)?;
        let mut head = [0; KEY + Stamp::MAX];
        let mut writer = Writer::new(&mut head);
        writer.put(&tag.to_le_bytes()).put(&next.to_le_bytes());
        Stamp::write(stamp, &mut writer);
        let parts = [writer.finish().ok()?, value];
        self.journal.append(READING, &parts, !to_send).ok()?;
        self.appending = Some((stream, next));
        self.state.streams[stream.index()].next = after;
        self.backlog += u32::from(to_send);
        Some(next)
    }

    /// Whether a reading has a number and is not yet in flash.
    pub(crate) fn is_appending(&self) -> bool {
        self.appending.is_some()
    }

    /// Reads back what the port has done to the flash. Gives the reading that has become durable.
    pub(crate) fn verify(&mut self, port: &dyn Port) -> Option<(StreamId, u32)> {
        self.journal.verify(port);
        let page = self.journal.take_appended()?.page();
        if self.appending.is_none() {
            self.checkpoint_page = self.checkpoint_page.and(Some(page));
        }
        self.appending.take()
    }

    pub(crate) fn flash_faults(&self) -> u32 {
        self.journal.faults()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.journal.has_failed()
    }

    /// How many unsent readings the log has overwritten since the last call.
    pub(crate) fn take_overwritten(&mut self, port: &dyn Port) -> u32 {
        if self.backlog_from >= self.journal.start() || self.is_appending() {
            return 0;
        }
        self.backlog_from = self.journal.start();
        let left = self.unsent(port).count() as u32;
        core::mem::replace(&mut self.backlog, left).saturating_sub(left)
    }

    /// True once a reading is marked as sent. Until then, starts to mark it if the flash is free.
    pub(crate) fn mark(&mut self, port: &dyn Port, position: Position) -> bool {
        let record = self.journal.get(port, position);
        let is_unsent = record.is_some_and(|record| !record.is_marked(port));
        if is_unsent && self.journal.mark(port, position) && position >= self.backlog_from {
            self.backlog = self.backlog.saturating_sub(1);
        }
        !is_unsent
    }

    /// Moves the start of the backlog past what has been marked.
    pub(crate) fn trim_backlog(&mut self, port: &dyn Port) {
        if self.backlog_from >= self.journal.start() {
            let first = self.unsent(port).next();
            self.backlog_from = first.map_or(self.journal.end(), |f| f.record.position());
        }
    }

    pub(crate) fn unsent<'a>(&'a self, port: &'a dyn Port) -> impl Iterator<Item = Found> {
        let readings = self.readings(port, self.backlog_from);
        readings.filter(|found| !found.record.is_marked(port))
    }

    pub(crate) fn readings<'a>(
        &'a self,
        port: &'a dyn Port,
        from: Position,
    ) -> impl Iterator<Item = Found> {
        let records = self.journal.records(port, from.max(self.state.since));
        records.filter_map(|record| self.identify(port, record))
    }

    /// A reading that is whole.
    #[inline(never)]
    pub(crate) fn find(&self, port: &dyn Port, stream: StreamId, number: u32) -> Option<Found> {
        let buffer = &mut [0; MAX_RECORD];
        self.journal
            .recent(port, self.journal.end())
            .filter_map(|record| self.identify(port, record))
            .filter(|found| (found.stream, found.number) == (stream, number))
            .find(|found| found.record.read(port, buffer).is_some())
    }

    /// The lowest number that the log still has, or the next if it has none.
    #[inline(never)]
    pub(crate) fn oldest(&self, port: &dyn Port, stream: StreamId) -> u32 {
        let Numbering { first, next, .. } = self.numbering(stream);
        if self.journal.start() <= self.state.since || first == next {
            return first;
        }
        let buffer = &mut [0; MAX_RECORD];
        self.readings(port, Position::START)
            .find(|found| found.stream == stream && found.record.read(port, buffer).is_some())
            .map_or(next, |found| found.number.max(first))
    }

    /// None if the reading is torn or has been overwritten.
    pub(crate) fn read<'b>(
        &self,
        port: &dyn Port,
        position: Position,
        buffer: &'b mut [u8],
    ) -> Option<Entry<'b>> {
        self.decode(port, self.journal.get(port, position)?, buffer)
    }

    fn decode<'b>(
        &self,
        port: &dyn Port,
        record: Record,
        buffer: &'b mut [u8],
    ) -> Option<Entry<'b>> {
        let Found { stream, number, .. } = self.identify(port, record)?;
        let mut reader = Reader::new(record.read(port, buffer)?.get(KEY..)?);
        Some(Entry {
            signature: None,
            stream,
            number,
            stamp: Stamp::read(&mut reader).ok()?,
            value: reader.rest(),
        })
    }

    fn identify(&self, port: &dyn Port, record: Record) -> Option<Found> {
        if record.kind() != READING || record.position() < self.state.since {
            return None;
        }
        let [low, high, number @ ..] = record.peek::<KEY>(port)?;
        Some(Found {
            record,
            stream: self.state.find(u16::from_le_bytes([low, high]))?,
            number: u32::from_le_bytes(number),
        })
    }
}
