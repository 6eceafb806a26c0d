//! The ranges of reading numbers that keep successive boards with the same node name from reusing a
//! number.

/// The sizes of the ranges, in the order in which they are used. Each pair is a count of ranges and
/// the reading numbers in each.
///
/// A node's flash is rated for about 93 million readings, so no board uses up one of the first
/// ranges. The shorter ranges serve a name whose board is replaced often.
const LENGTHS: [(u16, u32); 3] = [(20, 100_000_000), (100, 10_000_000), (1294, 1_000_000)];

/// The index of the range of reading numbers that a board uses under a node name. The first board
/// with that name has range 0, and each later board has a higher range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumberRange(pub u16);

impl NumberRange {
    /// How many ranges a node name has.
    pub const COUNT: u16 = LENGTHS[0].0 + LENGTHS[1].0 + LENGTHS[2].0;

    /// Returns the first number of the range, at which a board with blank flash starts.
    pub fn start(self) -> u32 {
        let (mut before, mut start) = (self.0, 0);
        for (count, length) in LENGTHS {
            start += u32::from(before.min(count)) * length;
            before = before.saturating_sub(count);
        }
        start
    }

    /// Returns the first number after the range.
    pub fn end(self) -> u32 {
        self.next().start()
    }

    /// Returns the range for the next board that takes the name.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_start_at_zero_and_each_has_room_for_a_million_readings() {
        assert_eq!(NumberRange(0).start(), 0);
        assert_eq!(NumberRange(1).start(), 100_000_000);
        for range in (0..NumberRange::COUNT).map(NumberRange) {
            assert!(range.end() - range.start() >= 1_000_000);
        }
        assert_eq!(NumberRange(u16::MAX).end(), 4_294_000_000);
    }
}
