//! Selects readings that are sent apart from the backlog: a range that the collector lacks, or the
//! unsent readings of a previous declaration.

use core::ops::Range;

use icn_dsme::StreamId;
use journal::Position;

use crate::Platform;
use crate::storage::{Log, ReadingRecord, Scope};

/// Which readings a [`ReadingCursor`] visits.
#[derive(Clone, Debug)]
pub(super) enum Selection {
    /// A range of one stream's readings, whether or not they were delivered before.
    Numbers(StreamId, Range<u32>),
    /// Every unmarked reading that is not in the current streams' backlog.
    Unsent,
}

/// A cursor over the selected readings in the log.
#[derive(Clone, Debug)]
pub(crate) struct ReadingCursor {
    scope: Scope,
    selection: Selection,
    /// The selected readings before this position have been handed to the MAC.
    pub position: Position,
    /// The position of the last selected record.
    last: Position,
    /// Whether any selected reading was intact.
    pub has_found_any: bool,
}

impl ReadingCursor {
    /// Scans the log once for the first and last selected reading.
    pub(super) fn new(
        platform: &dyn Platform,
        log: &Log,
        scope: Scope,
        selection: Selection,
    ) -> Self {
        let mut cursor = Self {
            scope,
            selection,
            position: Position::from_bits(u32::MAX),
            last: Position::START,
            has_found_any: false,
        };
        for found in log.readings(platform, scope, Position::START..cursor.position) {
            if cursor.selects(platform, log, &found) {
                cursor.last = found.record.position();
                cursor.position = cursor.position.min(cursor.last);
            }
        }
        cursor
    }

    /// Iterates over the readings that remain to be sent.
    pub(super) fn remaining<'a>(
        &'a self,
        platform: &'a dyn Platform,
        log: &'a Log,
    ) -> impl Iterator<Item = ReadingRecord> {
        let end = Position::from_bits(self.last.to_bits() + 1);
        let readings = log.readings(platform, self.scope, self.position..end);
        readings.filter(move |found| self.selects(platform, log, found))
    }

    /// Returns the requested range, if the log had none of its readings.
    pub(crate) fn absent(self) -> Option<(StreamId, Range<u32>)> {
        match self.selection {
            Selection::Numbers(stream, numbers) if !self.has_found_any => Some((stream, numbers)),
            _ => None,
        }
    }

    fn selects(&self, platform: &dyn Platform, log: &Log, found: &ReadingRecord) -> bool {
        match &self.selection {
            Selection::Numbers(stream, numbers) => {
                found.stream == *stream && numbers.contains(&found.number)
            }
            Selection::Unsent => log.is_previous_backlog(platform, found.record),
        }
    }
}
