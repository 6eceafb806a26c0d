//! The forwarder's settings and counters.

use micros::Duration;

use crate::Interest;

/// The rules for PIT lifetimes and retransmission. Start from [`Policy::DEFAULT`] or
/// [`Policy::fixed`], and set fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// An upper limit on the lifetime of an entry.
    pub max_lifetime: Option<Duration>,
    /// If set, entries last this long whatever the InterestLifetime. That field is still forwarded
    /// unchanged.
    pub lifetime: Option<Duration>,
    /// In-network retransmission: how many times an unanswered Interest is sent again, and the
    /// interval. It does not extend the entry.
    pub retransmit: Option<(u8, Duration)>,
    /// If true, an Interest that matches a live entry is never forwarded and does not extend the
    /// entry, as in CCN-lite. If false, a consumer's retransmission does both, as in NFD.
    pub aggregate_retransmissions: bool,
}

impl Policy {
    /// Honours InterestLifetimes of up to an hour, and leaves retransmission to consumers.
    pub const DEFAULT: Self = Self {
        max_lifetime: Some(Duration::from_secs(3600)),
        lifetime: None,
        retransmit: None,
        aggregate_retransmissions: false,
    };

    /// Makes entries last exactly `lifetime` from the first Interest, as the forwarders in Table
    /// 6.1 of the paper do.
    pub const fn fixed(lifetime: Duration, retransmit: Option<(u8, Duration)>) -> Self {
        Self {
            max_lifetime: None,
            lifetime: Some(lifetime),
            retransmit,
            aggregate_retransmissions: true,
        }
    }

    /// Returns how long an Interest is assumed to stay pending upstream.
    pub(super) fn uncapped_lifetime(&self, interest: &Interest) -> Duration {
        let lifetime = self.lifetime.or(interest.lifetime);
        lifetime.unwrap_or(Interest::DEFAULT_LIFETIME)
    }

    /// Limits a lifetime to `max_lifetime`.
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
    /// Counts of what a forwarder has done, and of every reason for which it dropped a packet.
    pub struct Counters {
        /// Interests received.
        interests_in,
        /// Interests sent, including retransmissions.
        interests_out,
        /// Data packets received.
        data_in,
        /// Data packets sent.
        data_out,
        /// Nacks received.
        nacks_in,
        /// Nacks sent.
        nacks_out,
        /// Interests answered from the content store.
        cache_hits,
        /// Data dropped from the full content store.
        cache_evictions,
        /// Interests that were aggregated with one already sent.
        aggregated,
        /// Interests that the forwarder sent again by itself.
        retransmitted,
        /// Reflexive Interests routed back along the path of a trigger.
        reflexive,
        /// PIT entries that expired.
        expired,
        /// PIT entries whose downstream face closed.
        abandoned,
        /// Interests refused because the PIT was full.
        pit_full,
        /// Entries evicted from a full PIT.
        displaced,
        /// Interests that had no next hop.
        no_route,
        /// Interests whose nonce showed a loop.
        duplicates,
        /// Interests whose HopLimit was used up.
        hop_limit_reached,
        /// `/localhost` packets from a remote face.
        out_of_scope,
        /// Data or Nacks that answer no Interest sent to their face.
        unsolicited,
        /// Packets whose DigestSha256 or parameters digest is wrong.
        damaged,
        /// Packets that could not be parsed.
        malformed,
        /// Packets that are too long, or whose names have too many components.
        oversized,
        /// NDNLPv2 fragments, which are not reassembled.
        fragments,
        /// LpPackets that carry no Interest or Data.
        idle,
    }
}
