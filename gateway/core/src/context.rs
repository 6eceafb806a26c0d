//! What every step of one call shares.

use dsme_lora::Coordinator;
use micros::{Duration, Instant, count};

use crate::signing::GatewayIdentity;
use crate::{Counters, MAX_PACKET, Platform, Settings};

/// Runs a closure on the coordinator, which may be at a higher priority.
pub(crate) type Radio<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&mut Coordinator<'_>));

pub(crate) struct Context<'a> {
    pub now: Instant,
    pub radio: Radio<'a>,
    pub platform: &'a mut dyn Platform,
    pub settings: &'a Settings,
    pub counters: &'a mut Counters,
    /// None unless the profile is secured.
    pub office: &'a mut Option<GatewayIdentity>,
}

impl Context<'_> {
    pub(crate) fn mac<R: Default>(&mut self, mut call: impl FnMut(&mut Coordinator<'_>) -> R) -> R {
        let mut result = R::default();
        (self.radio)(&mut |coordinator| result = call(coordinator));
        result
    }

    /// When `time` will have passed for the hosts upstream.
    pub(crate) fn after_wire_time(&self, time: Duration) -> Instant {
        self.now + time * self.settings.time_scale()
    }

    /// Seconds on the gateway's clock, as its tables keep time.
    pub(crate) fn seconds(&self) -> u32 {
        (self.now - Instant::ZERO).as_secs() as u32
    }

    pub(crate) fn nonce(&mut self) -> [u8; 4] {
        (self.platform.random() as u32).to_be_bytes()
    }

    /// Sends upstream what `emit` writes. Not inlined, like every function here that has a large
    /// buffer: on a board, the buffer would stay on the stack under whatever its caller calls next.
    #[inline(never)]
    pub(crate) fn send<E>(&mut self, emit: impl FnOnce(&mut [u8]) -> Result<&[u8], E>) {
        match emit(&mut [0; MAX_PACKET]) {
            Ok(packet) if self.platform.send(packet) => {}
            Ok(_) => count(&mut self.counters.line_full),
            Err(_) => count(&mut self.counters.oversized),
        }
    }
}

/// The pause after so many failures in a row: a second, doubled each time up to `longest`.
pub(crate) fn backoff(failures: u8, longest: Duration) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(16)).min(longest)
}
