//! Records which recent readings of a stream are stored, so that a duplicate costs no search.

/// The highest number of a stream, and a bitmap of which of its last 32 readings are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NumberWindow {
    next: u32,
    stored: u32,
}

impl NumberWindow {
    /// Returns a window that ends before `next`, with no reading stored.
    pub(super) const fn at(next: u32) -> Self {
        Self { next, stored: 0 }
    }

    /// Returns one more than the highest number that is known to exist.
    pub(crate) fn next(self) -> u32 {
        self.next
    }

    /// Returns the bitmap, in which bit `i` is set if the reading `next - 1 - i` is stored.
    pub(crate) fn bits(self) -> u32 {
        self.stored
    }

    pub(super) fn is_empty(self) -> bool {
        self.stored == 0
    }

    /// Slides the window forward so that it ends before `next`. It never slides back.
    pub(super) fn advance_to(&mut self, next: u32) {
        if let Some(step) = next.checked_sub(self.next) {
            (self.next, self.stored) = (next, self.stored.unbounded_shl(step));
        }
    }

    /// Records that the reading with this number is stored.
    pub(super) fn insert(&mut self, number: u32) {
        self.advance_to(number.saturating_add(1));
        self.stored |= self.bit(number).unwrap_or(0);
    }

    /// Returns whether a reading is stored, or `None` if its number is below the window.
    pub(super) fn contains(self, number: u32) -> Option<bool> {
        if number >= self.next {
            return Some(false);
        }
        self.bit(number).map(|bit| self.stored & bit != 0)
    }

    fn bit(self, number: u32) -> Option<u32> {
        1u32.checked_shl(self.next.checked_sub(number)?.checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_exact_for_32_numbers_and_unsure_below() {
        let mut window = NumberWindow::at(0);
        for number in [0, 40, 9, 8, 38, u32::MAX - 1] {
            window.insert(number);
            if number == 38 {
                let stored = (9..50).filter(|&n| window.contains(n) == Some(true));
                assert!(stored.eq([9, 38, 40]));
                assert_eq!(
                    (window.contains(8), window.contains(39)),
                    (None, Some(false))
                );
            }
        }
        window.insert(u32::MAX);
        assert_eq!(window.contains(u32::MAX - 1), Some(true));
        assert_eq!(window.contains(40), None);
    }
}
