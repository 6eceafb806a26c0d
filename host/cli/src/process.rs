//! What every command needs from the operating system: time, entropy and signals.

use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;

use micros::Instant;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// An error in what the user gave us: exit status 2. Any other error gives 1.
#[derive(Debug)]
pub struct BadInput(String);

impl Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for BadInput {}

pub fn bad_input(message: impl Display) -> anyhow::Error {
    BadInput(message.to_string()).into()
}

/// A monotonic clock that gives the `Instant`s which the sans-IO crates take.
#[derive(Clone, Copy)]
pub enum Clock {
    /// It was at zero at `zero`, and runs `speed` times as fast as the wall clock.
    Running {
        zero: tokio::time::Instant,
        speed: u64,
    },
    /// It stands still at the time that an emulator has reached.
    Held(Instant),
}

impl Clock {
    /// Returns a clock that starts at zero now.
    pub fn start() -> Self {
        Self::Running {
            zero: tokio::time::Instant::now(),
            speed: 1,
        }
    }

    /// Returns a clock that other processes can share. It was at zero at `start`, a past time since
    /// 1970, and runs `speed` times as fast as the wall clock.
    pub fn shared(start: micros::Duration, speed: u32) -> Self {
        let (elapsed, now) = (unix_time() - start, tokio::time::Instant::now());
        Self::Running {
            zero: now.checked_sub(elapsed.into()).unwrap_or(now),
            speed: speed.max(1).into(),
        }
    }

    pub fn now(self) -> Instant {
        match self {
            Self::Running { zero, speed } => {
                Instant::ZERO + micros::Duration::from(zero.elapsed()) * speed
            }
            Self::Held(now) => now,
        }
    }

    pub async fn sleep_until(self, deadline: Instant) {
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
pub fn unix_time() -> micros::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

/// Returns 64 random bits from the operating system, which are good enough for keys.
pub fn random_seed() -> u64 {
    getrandom::u64().expect("the operating system has entropy")
}

/// Catches Ctrl-C and SIGTERM from the moment that it is created.
pub struct StopSignal(Signal, Signal);

impl StopSignal {
    pub fn new() -> io::Result<Self> {
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self(signal(interrupt)?, signal(terminate)?))
    }

    /// Waits for either signal. This is cancel safe.
    pub async fn requested(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

/// The path of a file that is removed when this value is dropped.
pub struct RemoveOnDrop(pub PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // If removal fails, the next user of the path replaces the file.
        let _ = std::fs::remove_file(&self.0);
    }
}
