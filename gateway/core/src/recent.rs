//! Readings that a busy gateway keeps in RAM, to spare its flash.
//!
//! A reading is *held* until the sink or the flash has it, and its node is not acknowledged before
//! then. One that the sink has taken stays here afterwards, to answer consumers.

use core::ops::Range;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, StreamId};

use crate::records::{ReadingKey, Owner, ReadingRecord};
use crate::registry::NodeTable;

/// Room for about 800 readings of 4 bytes.
const BYTES: usize = 14 * 1024;

/// An entry is a little-endian `u16`, the reading's number, and its counted details. From the top,
/// the `u16` has the place in the registry, a bit that says that the reading is held, two for the
/// kind of record and two for the stream.
const INDEX_SHIFT: u32 = 5;
const HELD: u8 = 1 << 4;
const KIND_SHIFT: u32 = 2;

/// The `u16` and two numbers, at their longest.
const HEADER: usize = 2 + 5 + 2;

/// Names a reading in RAM. It needs no registration's key, since the readings of a place in the
/// registry are dropped when the place gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RamKey {
    pub index: u16,
    pub stream: StreamId,
    pub number: u32,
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

struct RamEntry<'a> {
    range: Range<usize>,
    id: RamKey,
    is_held: bool,
    kind: u8,
    details: &'a [u8],
}

/// Entries in the order of their arrival. When it is full, the oldest that is not its stream's
/// latest gives way, then the oldest health report, and then the oldest of all. A held one never does.
pub(crate) struct RamReadings(heapless::Vec<u8, BYTES>);

impl RamReadings {
    pub(crate) const EMPTY: Self = Self(heapless::Vec::new());

    /// Adds a reading as held, in place of any earlier copy. False if held ones leave no room.
    #[inline(never)]
    pub(crate) fn hold(&mut self, registry: &NodeTable<'_>, stored: &ReadingRecord<'_>) -> bool {
        let (id, value) = (RamKey::from(stored.key()), stored.entry.value);
        let (head, header) = (&mut [0; ReadingRecord::HEAD], &mut [0; HEADER]);
        let mut writer = Writer::new(head);
        let kind = stored.write_details(&mut writer);
        let head = writer.finish().unwrap_or_default();
        let flags = HELD | kind << KIND_SHIFT | id.stream.index() as u8;
        let mut writer = Writer::new(header);
        writer
            .put(&(id.index << INDEX_SHIFT | u16::from(flags)).to_le_bytes())
            .number(id.number)
            .number((head.len() + value.len()) as u32);
        let parts = [writer.finish().unwrap_or_default(), head, value];

        let worth = |slot: &RamEntry<'_>| {
            let RamKey { index, stream, .. } = slot.id;
            let next = registry[index].windows[stream.index()].next();
            let is_latest = slot.id.number.saturating_add(1) >= next;
            (is_latest, is_latest && stream != StreamId::HEALTH)
        };
        self.remove(id);
        while self.0.len() + parts.iter().map(|part| part.len()).sum::<usize>() > BYTES {
            match self.slots().filter(|slot| !slot.is_held).min_by_key(worth) {
                Some(slot) => self.cut(slot.range),
                None => return false,
            }
        }
        (parts.iter()).all(|part| self.0.extend_from_slice(part).is_ok())
    }

    /// Lets a held reading give way to others from now on.
    pub(crate) fn release(&mut self, id: RamKey) {
        if let Some(start) = self.find(id).map(|slot| slot.range.start) {
            self.0[start] &= !HELD;
        }
    }

    pub(crate) fn remove(&mut self, id: RamKey) {
        if let Some(slot) = self.find(id) {
            self.cut(slot.range);
        }
    }

    /// Drops the readings of a place in the registry.
    pub(crate) fn clear(&mut self, index: u16) {
        while let Some(range) = self.first_of(index) {
            self.cut(range);
        }
    }

    pub(crate) fn holds_any_of(&self, index: u16) -> bool {
        self.slots().any(|it| it.is_held && it.id.index == index)
    }

    pub(crate) fn contains(&self, id: RamKey) -> bool {
        self.find(id).is_some()
    }

    /// Reads a reading into `buffer`, as one is read from flash.
    pub(crate) fn copy<'b>(
        &self,
        registry: &NodeTable<'_>,
        id: RamKey,
        buffer: &'b mut [u8],
    ) -> Option<ReadingRecord<'b>> {
        let RamEntry { kind, details, .. } = self.find(id)?;
        let copy = buffer.get_mut(..details.len())?;
        copy.copy_from_slice(details);
        let (index, key) = (id.index, registry[id.index].generation);
        let key = ReadingKey {
            owner: Owner { index, generation: key },
            stream: id.stream,
            number: id.number,
        };
        ReadingRecord::read_details(key, kind, copy).ok()
    }

    fn first_of(&self, index: u16) -> Option<Range<usize>> {
        Some(self.slots().find(|slot| slot.id.index == index)?.range)
    }

    #[inline(never)]
    fn find(&self, id: RamKey) -> Option<RamEntry<'_>> {
        self.slots().find(|slot| slot.id == id)
    }

    fn slots(&self) -> impl Iterator<Item = RamEntry<'_>> {
        core::iter::successors(self.slot_at(0).ok(), |it| self.slot_at(it.range.end).ok())
    }

    #[inline(never)]
    fn slot_at(&self, start: usize) -> Result<RamEntry<'_>, Error> {
        let reader = &mut Reader::new(&self.0[start..]);
        let tag @ [flags, _] = reader.array()?;
        let (number, details) = (reader.number()?, reader.counted()?);
        Ok(RamEntry {
            range: start..self.0.len() - reader.rest().len(),
            id: RamKey {
                index: u16::from_le_bytes(tag) >> INDEX_SHIFT,
                stream: StreamId::from_bits(flags),
                number,
            },
            is_held: flags & HELD != 0,
            kind: flags >> KIND_SHIFT & 3,
            details,
        })
    }

    #[inline(never)]
    fn cut(&mut self, range: Range<usize>) {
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
    use crate::registry::NodeState;

    fn id(index: u16, number: u32) -> RamKey {
        let stream = StreamId::from_bits(0);
        RamKey {
            index,
            stream,
            number,
        }
    }

    fn registry() -> NodeTable<'static> {
        NodeTable::new(vec![NodeState::EMPTY; 1040].into(), vec![].into())
    }

    fn hold(recent: &mut RamReadings, registry: &mut NodeTable<'_>, id: RamKey, value: &[u8]) -> bool {
        let index = id.index;
        let stored = ReadingRecord {
            owner: Owner { index, generation: 0 },
            quality: None,
            signer: None,
            entry: Entry {
                stream: id.stream,
                number: id.number,
                timestamp: None,
                value,
                signature: None,
            },
        };
        registry[index].windows[0].advance_to(id.number + 1);
        recent.hold(registry, &stored)
    }

    #[test]
    fn a_held_reading_is_never_lost_or_changed_whatever_else_comes_and_goes() {
        let (mut recent, mut registry, mut random) = (RamReadings::EMPTY, registry(), Rand32::new(1));
        let (mut held, mut refused) = (BTreeMap::<(u16, u32), Vec<u8>>::new(), 0);
        for _ in 0..3000 {
            let (index, number) = (random.rand_range(0..1040) as u16, random.rand_u32() >> 1);
            let value = vec![number as u8; random.rand_range(0..MAX_VALUE as u32 + 1) as usize];
            match hold(&mut recent, &mut registry, id(index, number), &value) {
                true => drop(held.insert((index, number), value)),
                false => refused += 1,
            }
            if random.rand_float() < 0.8
                && let Some(((index, number), _)) = held.pop_first()
            {
                recent.release(id(index, number));
            }
            for (&(index, number), value) in &held {
                let buffer = &mut [0; ReadingRecord::MAX];
                let found = recent.copy(&registry, id(index, number), buffer).unwrap();
                assert_eq!(found.entry.value, value);
            }
        }
        assert!(refused > 0);
    }

    #[test]
    fn the_latest_reading_of_a_slow_node_outlasts_the_older_ones_of_a_fast_node() {
        let (mut recent, mut registry) = (RamReadings::EMPTY, registry());
        let ids = [id(1, 7)].into_iter().chain((0..2000).map(|n| id(2, n)));
        for id in ids {
            assert!(hold(&mut recent, &mut registry, id, &[0; 40]));
            recent.release(id);
        }
        let has = |index, number| recent.contains(id(index, number));
        assert!(has(1, 7) && has(2, 1999) && has(2, 1800) && !has(2, 0));
        recent.clear(2);
        assert_eq!(recent.slots().count(), 1);
    }
}
