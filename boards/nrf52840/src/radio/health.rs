//! The radio's faults, which the radio task records and thread mode reports.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use embassy_sync::blocking_mutex::CriticalSectionMutex;
use micros::count;
use sx1276::Error;

use crate::wake::wake_core;

micros::counters! {
    /// Counts of radio operations that went wrong.
    pub struct Counters {
        /// Operations that were dropped because their start time had passed.
        late,
        /// Errors of the chip or its wiring. The chip is reset after each.
        faults,
    }
}

/// What has gone wrong with the radio since the board started.
#[derive(Clone, Copy, Default)]
pub(crate) struct RadioHealth {
    pub(crate) counters: Counters,
    /// Why the last reset of the chip failed. While this is set the radio is out of use.
    pub(crate) failure: Option<Error>,
    /// The latest error during an operation.
    pub(crate) last_fault: Option<Error>,
}

/// The radio's present health. `None` stands for the default value, which cannot be built in a
/// constant.
static HEALTH: CriticalSectionMutex<Cell<Option<RadioHealth>>> =
    CriticalSectionMutex::new(Cell::new(None));
static IS_STARTING: AtomicBool = AtomicBool::new(false);

pub(crate) fn health() -> RadioHealth {
    HEALTH.lock(Cell::get).unwrap_or_default()
}

/// Returns why the radio is out of use, if it is. The core is woken whenever this changes.
pub fn failure() -> Option<Error> {
    health().failure
}

/// Returns whether the first reset of the chip is under way, so that [`failure`] is not yet known.
pub(crate) fn is_starting() -> bool {
    IS_STARTING.load(Ordering::Relaxed)
}

pub(super) fn record_start() {
    IS_STARTING.store(true, Ordering::Relaxed);
}

/// Records the result of a reset of the chip.
pub(super) fn record_reset(error: Option<Error>) {
    if error != failure() {
        update(|health| health.failure = error);
        wake_core();
    }
    IS_STARTING.store(false, Ordering::Relaxed);
}

pub(super) fn record_fault(error: Error) {
    update(|health| {
        health.last_fault = Some(error);
        count(&mut health.counters.faults);
    });
}

pub(super) fn record_late_operation() {
    update(|health| count(&mut health.counters.late));
}

/// Changes [`HEALTH`]. Only the radio task writes it, so the read and the write need not be one
/// critical section.
fn update(change: impl FnOnce(&mut RadioHealth)) {
    let mut health = health();
    change(&mut health);
    HEALTH.lock(|cell| cell.set(Some(health)));
}
