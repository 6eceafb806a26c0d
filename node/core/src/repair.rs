//! Sending readings apart from the backlog: a range that the collector lacks, or what a former
//! declaration has left unsent.

use core::ops::Range;

use icn_dsme::StreamId;
use journal::Position;

use crate::Port;
use crate::log::{Found, Log, Scope};

#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    Numbers(StreamId, Range<u32>),
    /// Every unmarked reading that the current backlog does not include.
    Unsent,
}

#[derive(Clone, Debug)]
pub(crate) struct Repair {
    scope: Scope,
    wanted: Wanted,
    /// The readings before this have been handed to the MAC.
    pub cursor: Position,
    /// The last record that is wanted.
    last: Position,
    /// Whether any was whole.
    pub found: bool,
}

impl Repair {
    pub(crate) fn new(port: &dyn Port, log: &Log, scope: Scope, wanted: Wanted) -> Self {
        let mut repair = Self {
            scope,
            wanted,
            cursor: Position::from_bits(u32::MAX),
            last: Position::START,
            found: false,
        };
        for found in log.readings(port, scope, Position::START..repair.cursor) {
            if repair.wants(port, log, &found) {
                repair.last = found.record.position();
                repair.cursor = repair.cursor.min(repair.last);
            }
        }
        repair
    }

    /// The readings still to send.
    pub(crate) fn rest<'a>(
        &'a self,
        port: &'a dyn Port,
        log: &'a Log,
    ) -> impl Iterator<Item = Found> {
        let end = Position::from_bits(self.last.to_bits() + 1);
        let readings = log.readings(port, self.scope, self.cursor..end);
        readings.filter(move |found| self.wants(port, log, found))
    }

    /// The range, if the log had none of it.
    pub(crate) fn absent(self) -> Option<(StreamId, Range<u32>)> {
        match self.wanted {
            Wanted::Numbers(stream, numbers) if !self.found => Some((stream, numbers)),
            _ => None,
        }
    }

    fn wants(&self, port: &dyn Port, log: &Log, found: &Found) -> bool {
        match &self.wanted {
            Wanted::Numbers(stream, numbers) => {
                found.stream == *stream && numbers.contains(&found.number)
            }
            Wanted::Unsent => log.is_former_backlog(port, found.record),
        }
    }
}
