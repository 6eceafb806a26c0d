//! Adjusts the rate of a coordinator's network time to follow a neighbour's, so that their beacons
//! do not drift into each other.
//!
//! The *leader* is the neighbour that has run longest, and so has the highest beacon number. A
//! proportional-integral loop follows it, and settles in about 20 beacons. The adjustments are so
//! small that the coordinator's devices treat them as ordinary clock drift.

use micros::{Duration, Instant};

const BILLION: i64 = 1_000_000_000;

/// The most that network time is sped up or slowed down, in parts per billion. Neighbours' beacons
/// cannot be authenticated, so this also bounds the effect of a forged one.
const MAX_RATE_PPB: i64 = 150_000;

/// After this many beacon intervals without a beacon from the leader, a neighbour that started
/// later can become the leader.
const LEADER_TIMEOUT_INTERVALS: u64 = 4;

/// The state of the control loop.
pub(super) struct Steering {
    /// The integral term: the rate that matches the leader's clock.
    rate_ppb: i64,
    /// The proportional term, which corrects the phase for one beacon interval after
    /// `leader_heard_at`.
    correction_ppb: i64,
    /// By how many beacon intervals the leader started before this coordinator.
    leader_age: u32,
    leader_heard_at: Instant,
    /// Up to when the rate has been applied.
    steered_until: Instant,
    /// The shift that is still to be applied, in billionths of a microsecond.
    remainder: i64,
}

impl Steering {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            rate_ppb: 0,
            correction_ppb: 0,
            leader_age: 0,
            leader_heard_at: now,
            steered_until: now,
            remainder: 0,
        }
    }

    /// Updates the loop from the beacon of a neighbour that started `age` beacon intervals before
    /// this coordinator. The beacon is ignored unless that neighbour is or becomes the leader.
    /// `error_us` is how much later this coordinator's next beacon should start.
    pub(super) fn observe(&mut self, age: u32, error_us: i64, interval: Duration, now: Instant) {
        let is_leader_lost = now - self.leader_heard_at > interval * LEADER_TIMEOUT_INTERVALS;
        if age >= self.leader_age || is_leader_lost {
            let error_ppb = error_us * BILLION / interval.as_micros() as i64;
            self.rate_ppb = (self.rate_ppb + error_ppb / 32).clamp(-MAX_RATE_PPB, MAX_RATE_PPB);
            self.correction_ppb = error_ppb / 4;
            (self.leader_age, self.leader_heard_at) = (age, now);
        }
    }

    /// Returns by how many microseconds to shift the time origin, for the time since the last call.
    pub(super) fn take_shift(&mut self, interval: Duration, now: Instant) -> i64 {
        let since = core::mem::replace(&mut self.steered_until, now);
        let correction = self.correction_ppb * i64::from(now - self.leader_heard_at <= interval);
        let rate = (self.rate_ppb + correction).clamp(-MAX_RATE_PPB, MAX_RATE_PPB);
        self.remainder += rate * (now - since).min(interval).as_micros() as i64;
        let shift = self.remainder / BILLION;
        self.remainder %= BILLION;
        shift
    }
}
