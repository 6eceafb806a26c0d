//! Round-trip time estimation and retransmission timeouts for Interests, after RFC 6298.

use micros::Duration;

/// The shortest timeout, which is also the timeout before the first answer (RFC 6298, 2.1 and 2.4).
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The longest interval between retransmissions before any answer has arrived.
const MAX_UNMEASURED_INTERVAL: Duration = Duration::from_secs(8);
/// The longest timeout or interval once there is an estimate.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

/// Once there is an estimate, the interval between retransmissions doubles once in this many tries.
///
/// Two links that each lose 30 % of packets let one try in four succeed. Doubling after every try,
/// as TCP does, would then make the mean time of an exchange unbounded.
const TRIES_PER_DOUBLING: u32 = 8;

/// After this many consecutive answers that all needed a retransmission, the path is assumed to
/// have become slower. Loss alone seldom explains so many.
const MAX_AMBIGUOUS_ANSWERS: u8 = 12;

/// Estimates the time from an Interest to its answer, on one path.
///
/// The answer to a retransmitted Interest may belong to any of its copies, so it is *ambiguous* and
/// gives no sample (Karn's rule). The time since the first copy is still an upper bound, and the
/// least such bound replaces the estimate while there are no samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RttEstimator {
    /// SRTT, which is zero until the first sample.
    smoothed: Duration,
    /// RTTVAR.
    variation: Duration,
    /// The upper bound on the round trip that ambiguous answers have given, or zero if there is
    /// none. The next sample clears it.
    upper_bound: Duration,
    /// How many consecutive answers were ambiguous.
    ambiguous: u8,
    /// The shortest time that any of those answers took.
    min_ambiguous: Duration,
}

impl RttEstimator {
    /// A lifetime for Interests that are answered at once. It keeps their PIT entries alive for
    /// longer than any round trip that the timeout can follow.
    pub const LIFETIME: Duration = Duration::from_secs(60);

    /// Records the first answer to an Interest that was sent `tries` times, starting `elapsed` ago.
    ///
    /// Returns true if so many answers in a row were ambiguous that the path is taken to be slower
    /// than the timeout.
    #[inline(never)]
    pub fn handle_answer(&mut self, elapsed: Duration, tries: u32) -> bool {
        let elapsed = elapsed.max(Duration::from_micros(1));
        if tries <= 1 {
            self.measure(elapsed);
            return false;
        }
        self.min_ambiguous = match self.ambiguous {
            0 => elapsed,
            _ => self.min_ambiguous.min(elapsed),
        };
        self.ambiguous = (self.ambiguous + 1) % MAX_AMBIGUOUS_ANSWERS;
        if self.ambiguous == 0 || !self.has_estimate() {
            self.upper_bound = self.min_ambiguous;
        }
        self.ambiguous == 0
    }

    /// Returns the retransmission timeout, RTO.
    #[inline(never)]
    pub fn timeout(&self) -> Duration {
        // On a steady path the variation tends to zero, so the margin is at least a quarter of
        // SRTT.
        let margin = (self.variation * 4).max(self.smoothed / 4);
        let longer = (self.smoothed + margin).max(self.upper_bound + self.upper_bound / 4);
        longer.clamp(MIN_TIMEOUT, MAX_TIMEOUT)
    }

    /// Returns how long to wait for an answer after sending an Interest for the `tries`th time.
    pub fn interval(&self, tries: u32) -> Duration {
        let repeats = tries.saturating_sub(1);
        let (doublings, limit) = match self.has_estimate() {
            true => (repeats / TRIES_PER_DOUBLING, MAX_TIMEOUT),
            false => (repeats, MAX_UNMEASURED_INTERVAL),
        };
        (self.timeout() * (1 << doublings.min(5))).min(limit)
    }

    fn has_estimate(&self) -> bool {
        self.smoothed.max(self.upper_bound) > Duration::ZERO
    }

    /// Updates SRTT and RTTVAR from an unambiguous sample (RFC 6298, 2.2 and 2.3).
    fn measure(&mut self, sample: Duration) {
        if self.smoothed == Duration::ZERO {
            (self.smoothed, self.variation) = (sample, sample / 2);
        } else {
            let error = (sample - self.smoothed).max(self.smoothed - sample);
            self.variation = (self.variation * 3 + error) / 4;
            self.smoothed = (self.smoothed * 7 + sample) / 8;
        }
        (self.upper_bound, self.ambiguous) = (Duration::ZERO, 0);
    }
}
