//! A set of reading numbers, held as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The end of the last range that starts below `limit`.
    pub(crate) fn end_from_below(&self, limit: u64) -> u64 {
        self.0.range(..limit).next_back().map_or(0, |(_, &end)| end)
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        let below = self.0.range(..=number).next_back();
        below.is_some_and(|(_, &end)| number < end)
    }

    pub(crate) fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.0.range(..=end).next_back()
            && to >= start
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    /// Removes the lowest range, and gives its end.
    pub(crate) fn pop_lowest(&mut self) -> u64 {
        self.0.pop_first().map_or(0, |(_, end)| end)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// The parts of `within` that are not in the set, lowest first.
    pub(crate) fn gaps(&self, within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = within;
        let below = self.0.range(..=start).next_back();
        let mut from = below.map_or(start, |(_, &to)| to.max(start));
        let above = self.0.range(from..end.max(from));
        let above = above.map(|(&start, &end)| (start, end));
        above.chain([(end, end)]).filter_map(move |(start, end)| {
            let gap = std::mem::replace(&mut from, end)..start;
            (!gap.is_empty()).then_some(gap)
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.len() as u64);
        for Range { start, end } in self.iter() {
            writer.number(start).number(end - start);
        }
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut ranges = Self::default();
        for _ in 0..reader.number::<u64>()? {
            let start = reader.number::<u32>()?.into();
            ranges.insert(start..reader.number::<u64>()?.saturating_add(start));
        }
        Ok(ranges)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_behave_as_a_set() {
        let mut rng = oorandom::Rand64::new(1);
        for _ in 0..300 {
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for _ in 0..15 {
                let start = rng.rand_range(0..60);
                let added = start..start + rng.rand_range(0..6);
                ranges.insert(added.clone());
                set.extend(added);
                let within = rng.rand_range(0..70)..rng.rand_range(0..70);
                let absent = within.clone().filter(|n| !set.contains(n));
                assert!(ranges.gaps(within).flatten().eq(absent));
                assert!((0..70).all(|n| ranges.contains(n) == set.contains(&n)));
            }
            let starts = set.iter().filter(|&&n| n == 0 || !set.contains(&(n - 1)));
            assert_eq!(ranges.len(), starts.count());
        }
    }
}
