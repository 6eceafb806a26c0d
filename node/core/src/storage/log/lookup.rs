//! Finds and reads the readings in the log.

use core::ops::Range;

use icn_dsme::batch::Entry;
use icn_dsme::bytes::Reader;
use icn_dsme::{StreamId, Timestamp};
use journal::{Position, Record};

use super::Log;
use crate::Platform;
use crate::storage::checkpoint::Numbering;
use crate::storage::record::{KEY_LEN, READING, split_key};

/// Selects the declaration whose streams an operation refers to.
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

impl Log {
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
            .filter_map(move |record| self.decode_key(scope, record, record.read_prefix(platform)?))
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
            let found = self.decode_key(Scope::Current, record, key?)?;
            ((found.stream, found.number) == (stream, number)).then_some(found)
        };
        // Checksums are slow, so only records whose number is at most one bit off are checked. The
        // checksum corrects one bad bit.
        let is_near = |record: &Record| {
            let key = record.peek(platform).map(split_key);
            key.is_some_and(|(_, seen)| (seen ^ number).count_ones() <= 1)
        };
        let records = self
            .journal
            .newest_pages_first(platform, self.journal.end());
        (records.filter(is_near)).find_map(|record| is_wanted(record, record.read_prefix(platform)))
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
        let ReadingRecord { stream, number, .. } = self.decode_key(scope, record, key)?;
        let mut reader = Reader::new(rest);
        Some(Entry {
            signature: None,
            stream,
            number,
            timestamp: Timestamp::read(&mut reader).ok()?,
            value: reader.rest(),
        })
    }

    /// Decodes a record's key, if the record is a reading of a current stream. For speed, the
    /// checksum is verified only if the tag is unknown, in case the tag has a bad bit that can be
    /// corrected.
    pub(super) fn as_current_reading(
        &self,
        platform: &dyn Platform,
        record: Record,
    ) -> Option<ReadingRecord> {
        let decode_key = |key| self.decode_key(Scope::Current, record, key);
        (record.kind() == READING).then_some(())?;
        decode_key(record.peek(platform)?).or_else(|| decode_key(record.read_prefix(platform)?))
    }

    /// Decodes a record's key, if the record is a reading of one of the scope's streams.
    fn decode_key(
        &self,
        scope: Scope,
        record: Record,
        key: [u8; KEY_LEN],
    ) -> Option<ReadingRecord> {
        let ((streams, name_start), (tag, number)) = (self.streams(scope), split_key(key));
        let index = streams.iter().position(|it| it.tag == tag && tag != 0)?;
        (record.kind() == READING && record.position() >= name_start).then_some(ReadingRecord {
            record,
            stream: StreamId::from_bits(index as u8),
            number,
        })
    }

    /// Returns a scope's streams, and the position at which its records start.
    fn streams(&self, scope: Scope) -> ([Numbering; StreamId::COUNT], Position) {
        match (scope, &self.previous) {
            (Scope::Current, _) => (self.state.streams, self.state.name_start),
            (Scope::Previous, Some(previous)) => (previous.streams, previous.name_start),
            (Scope::Previous, None) => (Default::default(), self.journal.end()),
        }
    }
}
