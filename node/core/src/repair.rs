//! Sending readings apart from the backlog: a range that the collector lacks, or what a former
//! declaration has left unsent.

use core::ops::Range;

use icn_dsme::StreamId;
use journal::Position;

use crate::Platform;
use crate::log::{ReadingRecord, Log, Scope};

#[derive(Clone, Debug)]
pub(crate) enum Selection {
    Numbers(StreamId, Range<u32>),
    /// Every unmarked reading that the current backlog does not include.
    Unsent,
}

#[derive(Clone, Debug)]
pub(crate) struct Repair {
    scope: Scope,
    selection: Selection,
    /// The readings before this have been handed to the MAC.
    pub cursor: Position,
    /// The last record that is wanted.
    last: Position,
    /// Whether any was whole.
    pub has_found_any: bool,
}

impl Repair {
    pub(crate) fn new(port: &dyn Platform, log: &Log, scope: Scope, wanted: Selection) -> Self {
        let mut repair = Self {
            scope,
            selection: wanted,
            cursor: Position::from_bits(u32::MAX),
            last: Position::START,
            has_found_any: false,
        };
        for found in log.readings(port, scope, Position::START..repair.cursor) {
            if repair.selects(port, log, &found) {
                repair.last = found.record.position();
                repair.cursor = repair.cursor.min(repair.last);
            }
        }
        repair
    }

    /// The readings still to send.
    pub(crate) fn remaining<'a>(
        &'a self,
        port: &'a dyn Platform,
        log: &'a Log,
    ) -> impl Iterator<Item = ReadingRecord> {
        let end = Position::from_bits(self.last.to_bits() + 1);
        let readings = log.readings(port, self.scope, self.cursor..end);
        readings.filter(move |found| self.selects(port, log, found))
    }

    /// The range, if the log had none of it.
    pub(crate) fn absent(self) -> Option<(StreamId, Range<u32>)> {
        match self.selection {
            Selection::Numbers(stream, numbers) if !self.has_found_any => Some((stream, numbers)),
            _ => None,
        }
    }

    fn selects(&self, port: &dyn Platform, log: &Log, found: &ReadingRecord) -> bool {
        match &self.selection {
            Selection::Numbers(stream, numbers) => {
                found.stream == *stream && numbers.contains(&found.number)
            }
            Selection::Unsent => log.is_previous_backlog(port, found.record),
        }
    }
}
