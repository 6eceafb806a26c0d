//! Readings that a busy gateway keeps in RAM, to spare its flash.
//!
//! A reading is *held* while this is the gateway's only copy and the sink has not acknowledged it.
//! The reading's frame is not acknowledged during that time. After the sink has stored the reading,
//! it stays here until it is evicted, to answer consumers.

use core::ops::Range;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, StreamId};

use super::node_table::NodeTable;
use super::records::{ReadingKey, ReadingRecord};

/// The size of the buffer in bytes, which is room for about 800 readings of 4 bytes.
const CAPACITY: usize = 14 * 1024;

// An entry is a little-endian `u16` tag, the reading's number, a length, and then the record's
// details and value. From the top, the tag has the node index, one bit that is set while the
// reading is held, two bits for the kind of record, and two for the stream.
const INDEX_SHIFT: u32 = 5;
const HELD: u8 = 1 << 4;
const KIND_SHIFT: u32 = 2;

/// The most bytes that the tag, the number and the length take.
const MAX_HEADER_LEN: usize = 2 + 5 + 2;

/// Identifies a reading in RAM. It needs no generation, because a node index's readings are dropped
/// from RAM when the index gets a new owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RamKey {
    pub(super) index: u16,
    pub(super) stream: StreamId,
    pub(super) number: u32,
}

impl From<ReadingKey> for RamKey {
    fn from(key: ReadingKey) -> Self {
        Self {
            index: key.owner.index,
            stream: key.stream,
            number: key.number,
        }
    }
}

/// A parsed view of one entry.
struct RamEntry<'a> {
    /// Where the whole entry lies in the buffer.
    range: Range<usize>,
    key: RamKey,
    is_held: bool,
    kind: u8,
    /// The record's details and value.
    body: &'a [u8],
}

/// Readings of varying length, packed into one buffer in their order of arrival.
///
/// When the buffer is full, the oldest reading that is not its stream's latest is evicted first,
/// then the oldest health report, and then the oldest of all. A held reading is never evicted.
pub(crate) struct RamReadings(heapless::Vec<u8, CAPACITY>);

impl RamReadings {
    pub(crate) const EMPTY: Self = Self(heapless::Vec::new());

    /// Adds a reading as held, replacing any earlier copy. Returns false if held readings leave no
    /// room for it.
    #[inline(never)]
    pub(super) fn hold(&mut self, nodes: &NodeTable<'_>, record: &ReadingRecord<'_>) -> bool {
        let (key, value) = (RamKey::from(record.key()), record.entry.value);
        let details = &mut [0; ReadingRecord::MAX_HEAD_LEN];
        let mut writer = Writer::new(details);
        let kind = record.write_details(&mut writer);
        let details = writer.finish().unwrap_or_default();
        let flags = HELD | kind << KIND_SHIFT | key.stream.index() as u8;
        let header = &mut [0; MAX_HEADER_LEN];
        let mut writer = Writer::new(header);
        writer
            .put(&(key.index << INDEX_SHIFT | u16::from(flags)).to_le_bytes())
            .number(key.number)
            .number((details.len() + value.len()) as u32);
        let parts = [writer.finish().unwrap_or_default(), details, value];

        let priority = |&RamEntry { key, .. }: &RamEntry<'_>| {
            let next = nodes[key.index].window(key.stream).next();
            let is_latest = key.number.saturating_add(1) >= next;
            (is_latest, is_latest && key.stream != StreamId::HEALTH)
        };
        self.remove(key);
        while self.0.len() + parts.iter().map(|part| part.len()).sum::<usize>() > CAPACITY {
            match self.entries().filter(|it| !it.is_held).min_by_key(priority) {
                Some(entry) => self.remove_range(entry.range),
                None => return false,
            }
        }
        (parts.iter()).all(|part| self.0.extend_from_slice(part).is_ok())
    }

    /// Allows a held reading to be evicted from now on.
    pub(super) fn allow_eviction(&mut self, key: RamKey) {
        if let Some(start) = self.find(key).map(|entry| entry.range.start) {
            self.0[start] &= !HELD;
        }
    }

    pub(super) fn remove(&mut self, key: RamKey) {
        if let Some(entry) = self.find(key) {
            self.remove_range(entry.range);
        }
    }

    /// Drops all the readings of a node index.
    pub(super) fn remove_node(&mut self, index: u16) {
        while let Some(range) = self.first_range_of(index) {
            self.remove_range(range);
        }
    }

    /// Returns whether any reading of a node index is held.
    pub(super) fn holds_any_of(&self, index: u16) -> bool {
        self.entries().any(|it| it.is_held && it.key.index == index)
    }

    pub(super) fn contains(&self, key: RamKey) -> bool {
        self.find(key).is_some()
    }

    /// Copies a reading into `buffer` and parses it there, just as one is read from flash.
    pub(super) fn read<'b>(
        &self,
        nodes: &NodeTable<'_>,
        key: RamKey,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        let RamEntry { kind, body, .. } = self.find(key)?;
        let copy = buffer.get_mut(..body.len())?;
        copy.copy_from_slice(body);
        let key = ReadingKey {
            owner: nodes.owner(key.index),
            stream: key.stream,
            number: key.number,
        };
        ReadingRecord::parse_after_key(key, kind, copy).ok()
    }

    fn first_range_of(&self, index: u16) -> Option<Range<usize>> {
        Some(self.entries().find(|it| it.key.index == index)?.range)
    }

    #[inline(never)]
    fn find(&self, key: RamKey) -> Option<RamEntry<'_>> {
        self.entries().find(|entry| entry.key == key)
    }

    fn entries(&self) -> impl Iterator<Item = RamEntry<'_>> {
        core::iter::successors(self.entry_at(0).ok(), |it| self.entry_at(it.range.end).ok())
    }

    #[inline(never)]
    fn entry_at(&self, start: usize) -> Result<RamEntry<'_>, Error> {
        let reader = &mut Reader::new(&self.0[start..]);
        let tag @ [flags, _] = reader.array()?;
        let (number, body) = (reader.number()?, reader.counted()?);
        Ok(RamEntry {
            range: start..self.0.len() - reader.rest().len(),
            key: RamKey {
                index: u16::from_le_bytes(tag) >> INDEX_SHIFT,
                stream: StreamId::from_bits(flags),
                number,
            },
            is_held: flags & HELD != 0,
            kind: flags >> KIND_SHIFT & 3,
            body,
        })
    }

    #[inline(never)]
    fn remove_range(&mut self, range: Range<usize>) {
        self.0.copy_within(range.end.., range.start);
        self.0.truncate(self.0.len() - range.len());
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeMap;
    use std::vec;
    use std::vec::Vec;

    use icn_dsme::MAX_VALUE;
    use icn_dsme::batch::Entry;
    use oorandom::Rand32;

    use super::*;
    use crate::custody::{NodeState, Owner};

    fn key(index: u16, number: u32) -> RamKey {
        let stream = StreamId::from_bits(0);
        RamKey {
            index,
            stream,
            number,
        }
    }

    fn node_table() -> NodeTable<'static> {
        NodeTable::new(vec![NodeState::EMPTY; 1040].into(), vec![].into())
    }

    fn hold(ram: &mut RamReadings, nodes: &mut NodeTable<'_>, key: RamKey, value: &[u8]) -> bool {
        let index = key.index;
        let record = ReadingRecord {
            owner: Owner {
                index,
                generation: 0,
            },
            quality: None,
            signer: None,
            entry: Entry {
                stream: key.stream,
                number: key.number,
                timestamp: None,
                value,
                signature: None,
            },
        };
        nodes[index].windows[0].advance_to(key.number + 1);
        ram.hold(nodes, &record)
    }

    #[test]
    fn a_held_reading_is_never_lost_or_changed_whatever_else_comes_and_goes() {
        let (mut ram, mut nodes, mut random) = (RamReadings::EMPTY, node_table(), Rand32::new(1));
        let (mut held, mut refused) = (BTreeMap::<(u16, u32), Vec<u8>>::new(), 0);
        for _ in 0..3000 {
            let (index, number) = (random.rand_range(0..1040) as u16, random.rand_u32() >> 1);
            let value = vec![number as u8; random.rand_range(0..MAX_VALUE as u32 + 1) as usize];
            match hold(&mut ram, &mut nodes, key(index, number), &value) {
                true => drop(held.insert((index, number), value)),
                false => refused += 1,
            }
            if random.rand_float() < 0.8
                && let Some(((index, number), _)) = held.pop_first()
            {
                ram.allow_eviction(key(index, number));
            }
            for (&(index, number), value) in &held {
                let buffer = &mut [0; ReadingRecord::MAX_LEN];
                let found = ram.read(&nodes, key(index, number), buffer).unwrap();
                assert_eq!(found.entry.value, value);
            }
        }
        assert!(refused > 0);
    }

    #[test]
    fn the_latest_reading_of_a_slow_node_outlasts_the_older_ones_of_a_fast_node() {
        let (mut ram, mut nodes) = (RamReadings::EMPTY, node_table());
        let keys = [key(1, 7)].into_iter().chain((0..2000).map(|n| key(2, n)));
        for key in keys {
            assert!(hold(&mut ram, &mut nodes, key, &[0; 40]));
            ram.allow_eviction(key);
        }
        let has = |index, number| ram.contains(key(index, number));
        assert!(has(1, 7) && has(2, 1999) && has(2, 1800) && !has(2, 0));
        ram.remove_node(2);
        assert_eq!(ram.entries().count(), 1);
    }
}
