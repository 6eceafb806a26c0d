//! A wake-up between tasks. Embassy's `Signal` does the same in several times the code.

use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll};

use embassy_sync::waitqueue::AtomicWaker;

/// Remembers a ring until the one task that listens has heard it.
pub struct Bell {
    rung: AtomicBool,
    listener: AtomicWaker,
}

impl Bell {
    pub const fn new() -> Self {
        Self {
            rung: AtomicBool::new(false),
            listener: AtomicWaker::new(),
        }
    }

    #[inline(never)]
    pub fn ring(&self) {
        self.rung.store(true, Ordering::Release);
        self.listener.wake();
    }

    /// Whether it has rung since this was last asked.
    pub fn take(&self) -> bool {
        self.rung.swap(false, Ordering::Acquire)
    }

    pub fn heard(&self) -> impl Future<Output = ()> {
        poll_fn(|context| self.poll(context))
    }

    #[inline(never)]
    fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        self.listener.register(context.waker());
        if self.take() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}
