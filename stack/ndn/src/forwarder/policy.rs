//! What can be set about a forwarder, and what it counts.

use micros::Duration;

use crate::Interest;

/// The rules of the PIT. Start from [`Policy::DEFAULT`] or [`Policy::fixed`], and set fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// No Interest keeps an entry for longer than this.
    pub max_lifetime: Option<Duration>,
    /// Entries last this long whatever the Interest asks for. Its own field travels unchanged.
    pub lifetime: Option<Duration>,
    /// In-network retransmission: how many times an unanswered Interest is sent again, and after
    /// how long each time. It does not extend the entry.
    pub retransmit: Option<(u8, Duration)>,
    /// An Interest that meets a live entry is never forwarded and does not extend it, as in
    /// CCN-lite. Otherwise, as in NFD, a consumer's retransmission does both.
    pub aggregate_retransmissions: bool,
}

impl Policy {
    /// Believes lifetimes up to an hour, and leaves retransmission to consumers.
    pub const DEFAULT: Self = Self {
        max_lifetime: Some(Duration::from_secs(3600)),
        lifetime: None,
        retransmit: None,
        aggregate_retransmissions: false,
    };

    /// Entries last exactly `lifetime` from the first Interest: a cell of the paper's Table 6.1.
    pub const fn fixed(lifetime: Duration, retransmit: Option<(u8, Duration)>) -> Self {
        Self {
            max_lifetime: None,
            lifetime: Some(lifetime),
            retransmit,
            aggregate_retransmissions: true,
        }
    }

    /// How long an Interest is taken to stay pending upstream.
    pub(super) fn uncapped_lifetime(&self, interest: &Interest) -> Duration {
        let lifetime = self.lifetime.or(interest.lifetime);
        lifetime.unwrap_or(Interest::DEFAULT_LIFETIME)
    }

    pub(super) fn cap(&self, lifetime: Duration) -> Duration {
        lifetime.min(self.max_lifetime.unwrap_or(Duration::MAX))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::DEFAULT
    }
}

micros::counters! {
    /// What a forwarder has done, and every reason for which it dropped something.
    pub struct Counters {
        interests_in,
        /// Retransmissions included.
        interests_out,
        data_in,
        data_out,
        nacks_in,
        nacks_out,
        /// Interests answered from the content store.
        cache_hits,
        /// Data dropped from the full content store.
        cache_evictions,
        /// Interests that joined one already sent.
        aggregated,
        /// Interests that the forwarder sent again by itself.
        retransmitted,
        /// Interests routed back along a trigger.
        reflexive,
        /// Entries whose time ran out.
        expired,
        /// Entries whose face closed.
        abandoned,
        /// Interests refused because the PIT was full.
        pit_full,
        /// Entries that gave way in a full PIT.
        displaced,
        no_route,
        /// Interests that came round a loop.
        duplicates,
        hop_limit_reached,
        /// `/localhost` packets from a remote face.
        out_of_scope,
        /// Data or Nacks that answer no Interest sent to their face.
        unsolicited,
        /// Packets whose DigestSha256 or parameters digest is wrong.
        damaged,
        /// Packets that could not be read.
        malformed,
        /// Packets or names over the limits.
        oversized,
        /// Link fragments, which are not reassembled.
        fragments,
        /// Link packets with nothing in them.
        idle,
    }
}
