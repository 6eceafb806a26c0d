//! The ranges of reading numbers that keep a name's successive boards apart.

/// How many ranges there are of each length, in the order in which they are used. A node's flash is
/// rated for some 93 million readings, so no board outlives a long range. The shorter ones are for a
/// name whose boards are changed often.
const LENGTHS: [(u16, u32); 3] = [(20, 100_000_000), (100, 10_000_000), (1294, 1_000_000)];

/// Which range of numbers a board uses under a name. The name's first board has range 0, and each
/// later one has a higher range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumberRange(pub u16);

impl NumberRange {
    /// How many ranges a name has.
    pub const COUNT: u16 = LENGTHS[0].0 + LENGTHS[1].0 + LENGTHS[2].0;

    /// The number at which a blank board starts.
    pub fn start(self) -> u32 {
        let (mut before, mut start) = (self.0, 0);
        for (count, length) in LENGTHS {
            start += u32::from(before.min(count)) * length;
            before = before.saturating_sub(count);
        }
        start
    }

    /// The first number that belongs to a later range.
    pub fn end(self) -> u32 {
        self.next().start()
    }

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
