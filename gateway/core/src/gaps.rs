//! Readings that the sink lacks: at most one range for each node.

use core::ops::Range;

use icn_dsme::StreamId;

/// Nodes whose gaps are followed at one time. A further gap is passed over until there is room:
/// the sink names it again with each of that node's readings.
const MAX_GAPS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gap {
    /// The node's place in the registry.
    pub index: u16,
    pub first: u32,
    pub count: u16,
    pub stream: StreamId,
    /// Sweeps since it last moved or was asked for.
    pub age: u8,
    /// Whether it has been asked for since the sink last named it, as it does with each reading.
    pub is_requested: bool,
}

impl Gap {
    pub(crate) fn numbers(self) -> Range<u32> {
        self.first..self.first.saturating_add(self.count.into())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Gaps(heapless::Vec<Gap, MAX_GAPS>);

impl Gaps {
    pub(crate) fn of(&mut self, index: u16) -> Option<&mut Gap> {
        self.0.iter_mut().find(|gap| gap.index == index)
    }

    /// Replaces a node's gap. One that starts where it did keeps its age.
    pub(crate) fn note(&mut self, mut gap: Gap) {
        if let Some(old) = self.remove(gap.index)
            && (old.stream, old.first) == (gap.stream, gap.first)
        {
            gap.age = old.age;
        }
        if gap.count > 0 {
            self.0.push(gap).ok();
        }
    }

    pub(crate) fn remove(&mut self, index: u16) -> Option<Gap> {
        let at = self.0.iter().position(|gap| gap.index == index)?;
        Some(self.0.swap_remove(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_follows_its_gaps_and_takes_another_when_one_closes() {
        let gap = |index, first| Gap {
            index,
            first,
            count: 2,
            stream: StreamId::from_bits(0),
            age: 0,
            is_requested: false,
        };
        let (mut gaps, extra) = (Gaps::default(), MAX_GAPS as u16);
        (0..=extra).for_each(|index| gaps.note(gap(index, 7)));
        assert!(gaps.of(extra).is_none());

        gaps.of(3).unwrap().age = 5;
        gaps.note(gap(3, 7));
        assert_eq!(gaps.of(3).unwrap().age, 5);
        gaps.note(gap(3, 8));
        assert_eq!(gaps.of(3).map(|it| (it.first, it.age)), Some((8, 0)));

        gaps.remove(3);
        gaps.note(gap(extra, 7));
        assert_eq!(gaps.of(extra).unwrap().numbers(), 7..9);
    }
}
