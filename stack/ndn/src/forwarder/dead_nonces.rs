//! The Dead Nonce List. It holds the nonces of Interests that expired unanswered, to detect a loop
//! that takes longer than an Interest's lifetime.

use managed::ManagedSlice;
use micros::{Duration, Instant};

use super::fingerprint::fingerprint;
use crate::{FaceId, Name};

/// How long a nonce is remembered, which is the same as in NFD.
const LIFETIME: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub(super) struct DeadNonce {
    /// A hash of the Interest's name and nonce.
    fingerprint: u32,
    from: FaceId,
    until: Instant,
}

impl DeadNonce {
    pub(super) const EMPTY: Self = Self {
        fingerprint: 0,
        from: FaceId(0),
        until: Instant::ZERO,
    };
}

/// A direct-mapped hash table of dead nonces. A new nonce replaces any older one in its slot, and a
/// loop that is missed for that reason is caught on a later round.
pub(super) struct DeadNonces<'a>(ManagedSlice<'a, DeadNonce>);

impl<'a> DeadNonces<'a> {
    pub(super) fn new(mut slots: ManagedSlice<'a, DeadNonce>) -> Self {
        slots.fill(DeadNonce::EMPTY);
        Self(slots)
    }

    pub(super) fn add(&mut self, now: Instant, name: Name, nonce: [u8; 4], from: FaceId) {
        if let Some((slot, fingerprint)) = self.slot(name, nonce) {
            self.0[slot] = DeadNonce {
                fingerprint,
                from,
                until: now + LIFETIME,
            };
        }
    }

    /// Whether this nonce expired here recently. A nonce that returns on the face that it first
    /// came from is not a loop, because CCN-lite retransmits in that way.
    pub(super) fn is_loop(&self, now: Instant, name: Name, nonce: [u8; 4], from: FaceId) -> bool {
        self.slot(name, nonce).is_some_and(|(slot, fingerprint)| {
            let dead = &self.0[slot];
            dead.fingerprint == fingerprint && dead.from != from && now < dead.until
        })
    }

    /// Returns the table index and the fingerprint for a nonce, or `None` if the table has no
    /// slots.
    fn slot(&self, name: Name, nonce: [u8; 4]) -> Option<(usize, u32)> {
        let fingerprint = fingerprint(&[name.as_bytes(), &nonce]);
        let slot = (fingerprint as usize).checked_rem(self.0.len())?;
        Some((slot, fingerprint))
    }
}
