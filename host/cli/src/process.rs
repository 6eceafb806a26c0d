//! What every command needs from the operating system: time, entropy, signals and exit status.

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

/// The monotonic clock, in the form that the protocol cores take.
#[derive(Clone, Copy)]
pub enum Clock {
    Running {
        zero: tokio::time::Instant,
        speed: u64,
    },
    /// At the time that an emulator has reached.
    Held(Instant),
}

impl Clock {
    pub fn start() -> Self {
        Self::Running {
            zero: tokio::time::Instant::now(),
            speed: 1,
        }
    }

    /// A clock that other processes have too. It was at zero at `start`, a time since 1970 that
    /// has passed, and runs `speed` times as fast as the wall clock.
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

/// Time since 1970.
pub fn unix_time() -> micros::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

pub fn random_seed() -> u64 {
    getrandom::u64().expect("the operating system has entropy")
}

/// Ctrl-C and SIGTERM, caught from the moment this is made.
pub struct StopSignal(Signal, Signal);

impl StopSignal {
    pub fn new() -> io::Result<Self> {
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self(signal(interrupt)?, signal(terminate)?))
    }

    /// Nothing is lost if the wait is cancelled.
    pub async fn requested(&mut self) {
        tokio::select! { _ = self.0.recv() => {}, _ = self.1.recv() => {} }
    }
}

/// A file that is removed when this is dropped.
pub struct RemoveOnDrop(pub PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // Whoever uses the path next replaces a file that is left over.
        let _ = std::fs::remove_file(&self.0);
    }
}
