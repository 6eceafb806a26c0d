//! Tells the flash driver when the radio is idle.
//!
//! An erase stops the processor, so it may run only while the radio task sleeps. Each such sleep is
//! an *erase window*: the radio task announces when it will end, and the flash driver erases only
//! until then.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering};

use embassy_sync::blocking_mutex::CriticalSectionMutex;
use micros::{Duration, Instant};

use crate::clock;
use crate::wake::wake_core;

/// A window that is longer than this has room for polling the core and for the shortest slice of an
/// erase. The core is not woken for a shorter one.
const MIN_USEFUL_WINDOW: Duration = Duration::from_millis(5);

/// When the radio task next has work. Until that task has started, erasing is always allowed.
static WINDOW_END: CriticalSectionMutex<Cell<Instant>> =
    CriticalSectionMutex::new(Cell::new(Instant::NEVER));
/// Whether an erase may be waiting for the next window.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// Allows erasing until `end`, and wakes the core if an erase is waiting.
pub(crate) fn open_until(end: Instant) {
    WINDOW_END.lock(|cell| cell.set(end));
    if end - clock::now() > MIN_USEFUL_WINDOW && IS_WANTED.swap(false, Ordering::Relaxed) {
        wake_core();
    }
}

/// Forbids erasing, because the radio task has work.
pub(crate) fn close() {
    WINDOW_END.lock(|cell| cell.set(Instant::ZERO));
}

/// Returns the end of the current window, which is in the past if none is open. The core will be
/// woken when the next useful window opens.
pub(crate) fn request() -> Instant {
    // The flag is set first, so that a window that opens just after the read is not missed.
    IS_WANTED.store(true, Ordering::Relaxed);
    WINDOW_END.lock(Cell::get)
}
