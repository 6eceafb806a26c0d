//! A consumer's timers, and their adaptation to a slow path.

use micros::Duration;
use ndn::{Interest, RttEstimator};

/// Unanswered attempts double the interval between retransmissions, up to this.
const MAX_INTERVAL: Duration = Duration::from_secs(8);

/// How a [`Consumer`](crate::Consumer) sends its Interests.
///
/// An *attempt* is one Interest and its retransmissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerOptions {
    /// Whether to send the gateway an ask for a reading and follow its WAIT, rather than only
    /// sending Interests for the reading's name.
    pub delay_aware: bool,
    /// The lifetime of each Interest. A retransmission does not extend an Interest that is still
    /// pending.
    pub lifetime: Duration,
    /// How many times an Interest is retransmitted in one attempt.
    pub retransmissions: u32,
    /// The time between retransmissions.
    pub interval: Duration,
    /// For how long after the request a failed attempt is followed by another.
    pub patience: Duration,
    /// Whether to lengthen `lifetime` and `interval` when asks take longer than a second or go
    /// unanswered.
    pub adaptive: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            delay_aware: true,
            lifetime: Interest::DEFAULT_LIFETIME,
            retransmissions: 3,
            interval: Duration::from_secs(1),
            patience: Duration::from_secs(300),
            adaptive: true,
        }
    }
}

impl ConsumerOptions {
    /// Returns the options with a lifetime and interval that suit the measured round trip, for a
    /// request whose last `timeouts` attempts went unanswered.
    pub(super) fn adapted(mut self, round_trip: &RttEstimator, timeouts: u8) -> Self {
        let timeout = round_trip.timeout();
        let doubled = (timeout * (1 << timeouts.min(8))).min(MAX_INTERVAL);
        let interval = timeout.max(doubled);
        if self.adaptive && interval > RttEstimator::default().timeout() {
            self.interval = self.interval.max(interval);
            let attempt = interval * (u64::from(self.retransmissions) + 1);
            self.lifetime = self.lifetime.max(attempt);
        }
        self
    }
}
