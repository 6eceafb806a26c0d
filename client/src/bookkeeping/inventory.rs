//! Tracks which readings of one node a collector has received, and so which it lacks.

use std::collections::BTreeMap;
use std::ops::Range;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::push::MissingReadings;
use icn_dsme::{Error, HEALTH_STREAM, Label, NodeHealth, Reading};

use super::OTHER_BOARD_DISTANCE;
use super::number_set::{self, NumberSet};
use crate::encoding::to_bytes;

/// The version of the stored format.
const VERSION: u8 = 1;

/// How many ranges are kept in each of a stream's sets. Beyond this the oldest gaps are forgotten,
/// and no longer requested.
const MAX_RANGES: usize = 1024;

/// How many streams are tracked for one node, over all changes of its firmware. The readings of
/// further streams are never requested.
const MAX_STREAMS: usize = 64;

/// The reading numbers of one stream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct StreamInventory {
    /// The numbers that the collector has stored.
    received: NumberSet,
    /// The numbers that the node has reported as no longer in its log.
    unavailable: NumberSet,
    /// Gaps below this number are ignored, because [`Self::trim`] has dropped ranges there.
    ignore_before: u64,
    /// The numbers that the node's log held at its newest report.
    logged: Option<Range<u64>>,
}

impl StreamInventory {
    /// Forgets the lowest ranges until both sets are within [`MAX_RANGES`].
    fn trim(&mut self) {
        for ranges in [&mut self.received, &mut self.unavailable] {
            while ranges.len() > MAX_RANGES
                && let Some(lowest) = ranges.first().cloned()
            {
                self.ignore_before = self.ignore_before.max(lowest.end);
                ranges.remove(lowest);
            }
        }
    }

    /// Iterates over the gaps in `received` that lie `within` a range and not below
    /// `ignore_before`.
    fn not_received(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        number_set::gaps(
            &self.received,
            within.start.max(self.ignore_before)..within.end,
        )
    }

    /// Iterates over the gaps that the node should still be able to fill.
    fn missing(&self) -> impl Iterator<Item = Range<u64>> {
        let used = self.logged.iter().map(|logged| {
            // Readings that arrived after the report show that the log has grown since.
            let limit = logged.end.saturating_add(OTHER_BOARD_DISTANCE.into());
            let last = self.received.overlapping(0..limit).next_back();
            logged.start..logged.end.max(last.map_or(0, |it| it.end))
        });
        used.flat_map(|used| self.not_received(used))
            .flat_map(|gap| number_set::gaps(&self.unavailable, gap))
    }

    /// Iterates over the gaps that the node can no longer fill.
    fn lost(&self) -> impl Iterator<Item = Range<u64>> {
        self.unavailable
            .iter()
            .flat_map(|unavailable| self.not_received(unavailable.clone()))
    }
}

/// The readings of one node that a collector has and lacks.
///
/// The node's health reports tell which numbers exist. Until the first report, nothing counts as
/// missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    streams: BTreeMap<Label, StreamInventory>,
    /// The number of the newest health report.
    newest_report: Option<u32>,
    /// The first number of the log that the newest report came from, which identifies the board.
    log_start: u32,
}

impl Inventory {
    /// Records a reading of this node. Returns false if it is a known duplicate.
    pub fn record(&mut self, reading: &Reading<'_>) -> bool {
        let number = u64::from(reading.number);
        if let Some(stream) = reading.stream.parse().ok().and_then(|n| self.stream_mut(n)) {
            if stream.received.contains(&number) {
                return false;
            }
            stream.received.insert(number..number + 1);
            stream.trim();
        }
        if reading.stream == HEALTH_STREAM
            && let Ok(health) = NodeHealth::parse(reading.value)
        {
            self.apply_report(reading.number, health);
        }
        true
    }

    /// Returns the highest number received in any stream.
    pub fn highest(&self) -> Option<u32> {
        let ends = self
            .streams
            .values()
            .flat_map(|stream| stream.received.iter());
        u32::try_from(ends.map(|received| received.end).max()?.checked_sub(1)?).ok()
    }

    /// Returns the range to request from the node next.
    pub fn missing(&self) -> Option<MissingReadings> {
        self.all_missing().next()
    }

    /// Returns the range to request in the acknowledgement of `reading`, which must have been
    /// recorded.
    ///
    /// If `reading` is the last health report of a previous declaration, the range lies within the
    /// numbers that this report lists. Otherwise it is [`Self::missing`].
    pub fn missing_for(&self, reading: &Reading<'_>) -> Option<MissingReadings> {
        let report = NodeHealth::parse(reading.value).ok();
        let Some(report) = report.filter(|it| reading.stream == HEALTH_STREAM && it.is_previous)
        else {
            return self.missing();
        };
        report.streams.iter().find_map(|reported| {
            let stream = self.streams.get(&reported.name)?;
            let gaps = stream.not_received(reported.oldest.into()..reported.next.into());
            let gap = gaps
                .flat_map(|gap| number_set::gaps(&stream.unavailable, gap))
                .next()?;
            Some(to_missing(&reported.name, gap))
        })
    }

    /// Iterates over every missing range that the node should still be able to resend.
    pub fn all_missing(&self) -> impl Iterator<Item = MissingReadings> {
        let streams = self.streams.iter();
        streams.flat_map(|(name, stream)| stream.missing().map(|gap| to_missing(name, gap)))
    }

    /// Iterates over every range that never arrived, and that the node has overwritten or could not
    /// find.
    pub fn lost(&self) -> impl Iterator<Item = MissingReadings> {
        let streams = self.streams.iter();
        streams.flat_map(|(name, stream)| stream.lost().map(|gap| to_missing(name, gap)))
    }

    /// Encodes the inventory for a database. It takes a few dozen bytes, unless there are many
    /// gaps.
    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(|writer| self.write(writer))
    }

    /// Decodes what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(bytes);
        reader.version(VERSION)?;
        let mut inventory = Self {
            newest_report: reader.optional()?,
            log_start: reader.number()?,
            ..Self::default()
        };
        while !reader.rest().is_empty() {
            let name = Label::from_bytes(reader.counted()?)?;
            let stream = StreamInventory {
                received: number_set::read(reader)?,
                unavailable: number_set::read(reader)?,
                ignore_before: reader.number()?,
                logged: match reader.optional()? {
                    Some(start) => Some(start..reader.number()?),
                    None => None,
                },
            };
            inventory.streams.insert(name, stream);
        }
        Ok(inventory)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer
            .byte(VERSION)
            .optional(self.newest_report)
            .number(self.log_start);
        for (name, stream) in &self.streams {
            writer.counted(name.as_bytes());
            number_set::write(&stream.received, writer);
            number_set::write(&stream.unavailable, writer);
            writer.number(stream.ignore_before);
            match &stream.logged {
                Some(logged) => writer.optional(Some(logged.start)).number(logged.end),
                None => writer.optional(None::<u64>),
            };
        }
    }

    /// Returns a stream's entry, which is created if need be. Returns `None` if the table is full.
    fn stream_mut(&mut self, name: Label) -> Option<&mut StreamInventory> {
        let has_room = self.streams.len() < MAX_STREAMS || self.streams.contains_key(&name);
        has_room.then(|| self.streams.entry(name).or_default())
    }

    /// Applies the health report with this number.
    fn apply_report(&mut self, number: u32, health: NodeHealth) {
        // A higher number means a newer report only within one log. A report from another log
        // always counts as newer, since the original board, with its lower numbers, may be put back
        // in place of a spare.
        let log = health.streams.last().map_or(0, |stream| stream.first);
        let is_later =
            log != self.log_start || self.newest_report.is_none_or(|report| report < number);
        let is_newest = is_later && !health.is_previous;
        if is_newest {
            (self.newest_report, self.log_start) = (Some(number), log);
            self.streams.values_mut().for_each(|it| it.logged = None);
        }
        for reported in health.streams {
            let Some(stream) = self.stream_mut(reported.name) else {
                continue;
            };
            let Range { start, end } = reported.absent;
            let end = end.min(reported.next);
            number_set::insert(&mut stream.unavailable, start.into()..end.into());
            let overwritten = reported.first.into()..reported.oldest.into();
            number_set::insert(&mut stream.unavailable, overwritten);
            stream.trim();
            if is_newest {
                stream.logged = Some(reported.oldest.into()..reported.next.into());
            }
        }
    }
}

fn to_missing(stream: &Label, gap: Range<u64>) -> MissingReadings {
    let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
    MissingReadings {
        stream: stream.clone(),
        numbers: narrow(gap.start)..narrow(gap.end),
    }
}
