//! The gateway's surroundings during one call: the time, the coordinator and the platform.
//!
//! A [`Context`] holds none of the gateway's parts. A part that needs another gets it as an
//! argument.
//!
//! Throughout this crate, a function with a large buffer is marked `#[inline(never)]`. If it were
//! inlined, the buffer would stay on a board's small stack under whatever the caller calls next.

use dsme_lora::Coordinator;
use micros::{Duration, Instant, count};
use ndn::Frame;

use crate::counters::Counters;
use crate::limits::MAX_PACKET;
use crate::platform::Platform;
use crate::settings::Settings;

/// The PIT token of an Interest from upstream, if it had one. The reply must carry the same token.
pub(crate) type PitToken<'a> = Option<&'a [u8]>;

/// A function that locks the coordinator and runs a closure on it.
type Lock<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&mut Coordinator<'_>));

/// Access to the coordinator. On a board the radio's task pre-empts the gateway and shares the
/// coordinator with it, so each access must be short.
pub(crate) struct SharedCoordinator<'a>(Lock<'a>);

impl SharedCoordinator<'_> {
    /// Runs `call` on the coordinator, and returns its result.
    pub(crate) fn with<R: Default>(
        &mut self,
        mut call: impl FnMut(&mut Coordinator<'_>) -> R,
    ) -> R {
        let mut result = R::default();
        (self.0)(&mut |coordinator| result = call(coordinator));
        result
    }
}

/// What the platform lends to the gateway for one call.
pub(crate) struct Io<'a> {
    now: Instant,
    coordinator: Lock<'a>,
    platform: &'a mut dyn Platform,
}

impl<'a> Io<'a> {
    pub(crate) fn new(now: Instant, coordinator: Lock<'a>, platform: &'a mut dyn Platform) -> Self {
        Self {
            now,
            coordinator,
            platform,
        }
    }

    /// Adds the gateway's settings and counters, to make the context for one step.
    pub(crate) fn context<'c>(
        &'c mut self,
        settings: &'c Settings,
        counters: &'c mut Counters,
    ) -> Context<'c> {
        Context {
            now: self.now,
            coordinator: SharedCoordinator(self.coordinator),
            platform: self.platform,
            settings,
            counters,
        }
    }
}

/// What every part needs to do its work: the time, I/O, the settings and the counters.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub coordinator: SharedCoordinator<'a>,
    pub platform: &'a mut dyn Platform,
    pub settings: &'a Settings,
    pub counters: &'a mut Counters,
}

impl Context<'_> {
    /// Runs `call` on the coordinator, and returns its result.
    pub(crate) fn mac<R: Default>(&mut self, call: impl FnMut(&mut Coordinator<'_>) -> R) -> R {
        self.coordinator.with(call)
    }

    /// Returns the instant at which `time` will have passed on the clocks of the hosts upstream.
    /// Those clocks are slower than the gateway's only in a live simulation that is sped up.
    pub(crate) fn after_host_time(&self, time: Duration) -> Instant {
        self.now + time * self.settings.time_scale()
    }

    /// Returns the time in whole seconds, which is how the large tables store it.
    pub(crate) fn seconds(&self) -> u32 {
        (self.now - Instant::ZERO).as_secs() as u32
    }

    /// Draws a nonce for an Interest.
    pub(crate) fn nonce(&mut self) -> [u8; 4] {
        (self.platform.random() as u32).to_be_bytes()
    }

    /// Sends upstream the packet that `emit` writes into a buffer. A failure is counted.
    #[inline(never)]
    pub(crate) fn send<E>(&mut self, emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) {
        match emit(&mut [0; MAX_PACKET]) {
            Ok(packet) if self.platform.send(packet) => {}
            Ok(_) => count(&mut self.counters.line_full),
            Err(_) => count(&mut self.counters.oversized),
        }
    }

    /// Sends Data upstream in reply to the Interest that had `token`. `None` stands for Data that
    /// did not fit its buffer, and is counted as oversized.
    pub(crate) fn send_reply(&mut self, token: PitToken<'_>, data: Option<&[u8]>) {
        match data {
            Some(data) => self.send(|buffer| Frame::emit(data, None, token, buffer)),
            None => count(&mut self.counters.oversized),
        }
    }
}

/// Returns the pause after `failures` failures in a row: a second, doubled each time up to `max`.
pub(crate) fn backoff(failures: u8, max: Duration) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(16)).min(max)
}
