//! What every command needs from the operating system: time, entropy and signals.

use std::io;
use std::path::PathBuf;

pub(crate) use lora_icn_site::bad_input;
use micros::Instant;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A monotonic clock that gives the `Instant`s which the sans-IO crates take.
#[derive(Clone, Copy)]
pub(crate) enum Clock {
    /// The clock showed zero at the instant `zero`, and runs `speed` times as fast as the wall
    /// clock.
    Running {
        zero: tokio::time::Instant,
        speed: u64,
    },
    /// The clock stands still at this time, which is as far as an emulator has got.
    Held(Instant),
}

impl Clock {
    /// Returns a clock that starts at zero now.
    pub(crate) fn start() -> Self {
        Self::Running {
            zero: tokio::time::Instant::now(),
            speed: 1,
        }
    }

    /// Returns a clock that other processes can share. It was at zero at `start`, a past time since
    /// 1970, and runs `speed` times as fast as the wall clock.
    pub(crate) fn shared(start: micros::Duration, speed: u32) -> Self {
        let (elapsed, now) = (unix_time() - start, tokio::time::Instant::now());
        Self::Running {
            zero: now.checked_sub(elapsed.into()).unwrap_or(now),
            speed: speed.max(1).into(),
        }
    }

    pub(crate) fn now(self) -> Instant {
        match self {
            Self::Running { zero, speed } => {
                Instant::ZERO + micros::Duration::from(zero.elapsed()) * speed
            }
            Self::Held(now) => now,
        }
    }

    pub(crate) async fn sleep_until(self, deadline: Instant) {
        match self {
            Self::Running { speed, .. } => {
                tokio::time::sleep(((deadline - self.now()) / speed).into()).await
            }
            Self::Held(now) if deadline <= now => tokio::task::yield_now().await,
            Self::Held(_) => std::future::pending().await,
        }
    }
}

/// Returns the time since 1970.
pub(crate) fn unix_time() -> micros::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

/// Returns 64 random bits from the operating system, which are good enough for keys.
pub(crate) fn random_seed() -> u64 {
    getrandom::u64().expect("the operating system has entropy")
}

/// Catches Ctrl-C and SIGTERM from the moment that it is created.
pub(crate) struct StopSignal(Signal, Signal);

impl StopSignal {
    pub(crate) fn new() -> io::Result<Self> {
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self(signal(interrupt)?, signal(terminate)?))
    }

    /// Waits for either signal. This is cancel safe.
    pub(crate) async fn requested(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

/// The path of a file that is removed when this value is dropped.
pub(crate) struct RemoveOnDrop(pub PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // If removal fails, the next user of the path replaces the file.
        let _ = std::fs::remove_file(&self.0);
    }
}
