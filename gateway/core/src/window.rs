//! Which recent readings of a stream are in the store, so that a repeat costs no search.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NumberWindow {
    /// One more than the highest number that is known to exist.
    next: u32,
    /// Bit `i` stands for `next - 1 - i`.
    stored: u32,
}

impl NumberWindow {
    pub(crate) const fn at(next: u32) -> Self {
        Self { next, stored: 0 }
    }

    pub(crate) fn next(self) -> u32 {
        self.next
    }

    /// Bit `i` is set if the reading `next - 1 - i` is stored.
    pub(crate) fn bits(self) -> u32 {
        self.stored
    }

    pub(crate) fn is_empty(self) -> bool {
        self.stored == 0
    }

    pub(crate) fn advance_to(&mut self, next: u32) {
        if let Some(step) = next.checked_sub(self.next) {
            (self.next, self.stored) = (next, self.stored.unbounded_shl(step));
        }
    }

    pub(crate) fn insert(&mut self, number: u32) {
        self.advance_to(number.saturating_add(1));
        self.stored |= self.bit(number).unwrap_or(0);
    }

    /// None if the number is too old to tell.
    pub(crate) fn contains(self, number: u32) -> Option<bool> {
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
                let held = (9..50).filter(|&n| window.contains(n) == Some(true));
                assert!(held.eq([9, 38, 40]));
                assert_eq!((window.contains(8), window.contains(39)), (None, Some(false)));
            }
        }
        window.insert(u32::MAX);
        assert_eq!(window.contains(u32::MAX - 1), Some(true));
        assert_eq!(window.contains(40), None);
    }
}
