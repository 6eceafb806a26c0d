//! The nonces of Interests that expired unanswered, which catch a loop longer than a lifetime.

use managed::ManagedSlice;
use micros::{Duration, Instant};

use super::{FaceId, fingerprint};
use crate::Name;

/// As long as NFD's dead nonce list remembers.
const LIFETIME: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub struct DeadNonce {
    fingerprint: u32,
    from: FaceId,
    until: Instant,
}

impl DeadNonce {
    pub const EMPTY: Self = Self {
        fingerprint: 0,
        from: FaceId(0),
        until: Instant::ZERO,
    };
}

/// Each nonce has one place, where it replaces an older one. A loop that is missed for that reason
/// is caught on a later round.
pub struct DeadNonces<'a>(ManagedSlice<'a, DeadNonce>);

impl<'a> DeadNonces<'a> {
    pub fn new(mut places: ManagedSlice<'a, DeadNonce>) -> Self {
        places.fill(DeadNonce::EMPTY);
        Self(places)
    }

    pub fn add(&mut self, now: Instant, name: Name, nonce: [u8; 4], from: FaceId) {
        if let Some((place, fingerprint)) = self.slot(name, nonce) {
            self.0[place] = DeadNonce {
                fingerprint,
                from,
                until: now + LIFETIME,
            };
        }
    }

    /// A nonce that comes again from its own face is no loop: CCN-lite retransmits like that.
    pub fn is_loop(&self, now: Instant, name: Name, nonce: [u8; 4], from: FaceId) -> bool {
        self.slot(name, nonce).is_some_and(|(place, fingerprint)| {
            let dead = &self.0[place];
            dead.fingerprint == fingerprint && dead.from != from && now < dead.until
        })
    }

    fn slot(&self, name: Name, nonce: [u8; 4]) -> Option<(usize, u32)> {
        let fingerprint = fingerprint([name.as_bytes(), &nonce]);
        let place = (fingerprint as usize).checked_rem(self.0.len())?;
        Some((place, fingerprint))
    }
}
