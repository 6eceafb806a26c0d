//! Resending a range of readings that the collector lacks.

use core::ops::Range;

use icn_dsme::StreamId;
use journal::Position;

use crate::Port;
use crate::log::{Found, Log};

#[derive(Clone, Debug)]
pub(crate) struct Repair {
    pub stream: StreamId,
    pub numbers: Range<u32>,
    /// The readings before this have been handed to the MAC.
    pub cursor: Position,
    /// The last record of the range.
    last: Position,
    /// Whether any was whole.
    pub found: bool,
}

impl Repair {
    /// A torn record can seem to have any number, so numbers cannot say where the range ends.
    pub(crate) fn new(port: &dyn Port, log: &Log, stream: StreamId, numbers: Range<u32>) -> Self {
        let mut repair = Self {
            stream,
            numbers,
            cursor: Position::from_bits(u32::MAX),
            last: Position::START,
            found: false,
        };
        for found in log.readings(port, Position::START) {
            if repair.wants(&found) {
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
        log.readings(port, self.cursor)
            .take_while(|found| found.record.position() <= self.last)
            .filter(|found| self.wants(found))
    }

    fn wants(&self, found: &Found) -> bool {
        found.stream == self.stream && self.numbers.contains(&found.number)
    }
}
