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
    /// Whether any was whole.
    pub found: bool,
}

impl Repair {
    pub(crate) fn new(port: &dyn Port, log: &Log, stream: StreamId, numbers: Range<u32>) -> Self {
        let wanted = |found: &Found| found.stream == stream && numbers.contains(&found.number);
        let first = log.readings(port, Position::START).find(wanted);
        Self {
            stream,
            numbers,
            cursor: first.map_or(Position::from_bits(u32::MAX), |f| f.record.position()),
            found: false,
        }
    }

    /// The readings still to send.
    pub(crate) fn rest<'a>(
        &'a self,
        port: &'a dyn Port,
        log: &'a Log,
    ) -> impl Iterator<Item = Found> {
        // A torn record's number may end this early. The collector then asks for the remainder.
        log.readings(port, self.cursor)
            .filter(|found| found.stream == self.stream)
            .take_while(|found| found.number < self.numbers.end)
    }
}
