//! The signal that wakes the protocol core before its deadline.

use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::signal::Signal;

static WAKE_CORE: Signal<CriticalSectionRawMutex, ()> = Signal::new();

/// Asks for the protocol core to be polled soon. Any task may call this.
pub fn wake_core() {
    WAKE_CORE.signal(());
}

/// Waits for [`wake_core`]. A call since the last wait counts too.
pub(crate) fn core_woken() -> impl Future<Output = ()> {
    WAKE_CORE.wait()
}
