//! Limits how fast readings wear the flash.

use journal::flash::PAGE_SIZE;

/// The rate, in bytes of flash a second, up to which every reading is written at once and so
/// survives a restart.
///
/// That is about 16 short readings a minute, and half the rate that wears out a board's journal in
/// ten years. Above it, readings are held in RAM for the sink wherever that is possible.
pub const WRITE_BUDGET: u32 = 10;

/// The number of bytes by which writes may run ahead of the budget.
const WRITE_BURST: u64 = 2 * PAGE_SIZE as u64;

/// A token bucket that fills at [`WRITE_BUDGET`] and holds [`WRITE_BURST`].
#[derive(Default)]
pub(super) struct WriteBudget {
    /// The bytes that readings have used since the boot, plus the budget that has expired unused.
    spent: u64,
}

impl WriteBudget {
    pub(super) fn spend(&mut self, bytes: usize) {
        self.spent += bytes as u64;
    }

    /// Returns whether the writes so far exceed the budget. Unused budget is discarded first, so
    /// that a quiet period allows no more than [`WRITE_BURST`] afterwards.
    pub(super) fn is_exceeded(&mut self, now_s: u32) -> bool {
        let earned = u64::from(now_s) * u64::from(WRITE_BUDGET);
        self.spent = self.spent.max(earned);
        self.spent > earned + WRITE_BURST
    }
}
