//! Sets of reading numbers, held as ranges, and their stored format.
//!
//! Ranges come from nodes' reports and may be empty or reversed, which `rangemap` does not accept.
//! The functions here treat such a range as containing no numbers.

use std::ops::Range;

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

/// Reading numbers are `u32`. The set uses `u64` so that a range can end after the highest one.
pub(super) type NumberSet = rangemap::RangeSet<u64>;

pub(super) fn insert(set: &mut NumberSet, numbers: Range<u64>) {
    if !numbers.is_empty() {
        set.insert(numbers);
    }
}

/// Iterates over the parts of `within` that are not in the set, lowest first.
pub(super) fn gaps(set: &NumberSet, within: Range<u64>) -> std::vec::IntoIter<Range<u64>> {
    match within.is_empty() {
        true => Vec::new().into_iter(),
        false => Vec::from_iter(set.gaps(&within)).into_iter(),
    }
}

/// Writes the number of ranges, and then each one's start and length.
pub(super) fn write(set: &NumberSet, writer: &mut Writer<'_>) {
    writer.number(set.len() as u64);
    for &Range { start, end } in set.iter() {
        writer.number(start).number(end - start);
    }
}

pub(super) fn read(reader: &mut Reader<'_>) -> Result<NumberSet, Error> {
    let mut set = NumberSet::new();
    for _ in 0..reader.number::<u64>()? {
        let start = reader.number::<u32>()?.into();
        let end = reader.number::<u64>()?.saturating_add(start);
        insert(&mut set, start..end);
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn gaps_are_the_absent_numbers_also_for_empty_and_reversed_ranges() {
        let mut rng = oorandom::Rand64::new(1);
        for _ in 0..300 {
            let (mut ranges, mut set) = (NumberSet::new(), BTreeSet::new());
            for _ in 0..15 {
                let start = rng.rand_range(0..60);
                let added = start..start + rng.rand_range(0..6);
                insert(&mut ranges, added.clone());
                set.extend(added);
                let within = rng.rand_range(0..70)..rng.rand_range(0..70);
                let absent = within.clone().filter(|n| !set.contains(n));
                assert!(gaps(&ranges, within).flatten().eq(absent));
                assert!((0..70).all(|n| ranges.contains(&n) == set.contains(&n)));
            }
            let starts = set.iter().filter(|&&n| n == 0 || !set.contains(&(n - 1)));
            assert_eq!(ranges.len(), starts.count());
        }
    }
}
