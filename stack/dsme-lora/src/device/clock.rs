//! Converts between a device's own clock and its coordinator's, and says how far to trust that.

use micros::{Duration, Instant};

use crate::scheduler::TIMING_MARGIN;

/// Rates are in units of 2^-32.
const RATE_BITS: u32 = 32;
const PPM: u32 = 4_295;
/// How far a rate may have moved since it was measured, mostly with temperature.
const MAX_WANDER: u32 = 5 * PPM;
/// How far apart two clocks may run before the rate has been measured: 1.6 %.
const TOLERANCE: u32 = 1 << (RATE_BITS - 6);
/// How far a coordinator's clock may run from UTC.
const COORDINATOR_ERROR: u32 = 50 * PPM;
const MAX_UTC_ERROR: Duration = Duration::from_millis(400);
/// The rate is measured over one to two of these. Longer ones hide jitter but follow changes late.
const BASELINE: Duration = Duration::from_secs(20 * 60);
/// A measurement older than this is of no use. It also bounds the products below.
const MAX_GAP: Duration = Duration::from_secs(4 * 3_600);

/// More than a time can lose by being converted there and back.
pub const ROUNDING: Duration = Duration::from_micros(16);

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct SyncPoint {
    pub local: Instant,
    pub remote: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    anchor: SyncPoint,
    /// What a span gains when it is converted to local time, and back.
    to_local: i32,
    to_remote: i32,
    /// The most by which these rates may be wrong.
    rate_error: u32,
}

/// `to` plus the span from `from` to `value`, stretched by `rate`.
fn project(value: u64, from: u64, to: u64, rate: i32) -> u64 {
    let span = value.min(i64::MAX as u64).wrapping_sub(from) as i64;
    let gain = span.saturating_mul(rate.into()) >> RATE_BITS;
    to.saturating_add_signed(span.saturating_add(gain))
}

fn scale_by_rate(span: Duration, rate: u32) -> Duration {
    Duration::from_micros((span * rate.into()).as_micros() >> RATE_BITS)
}

fn distance(a: Instant, b: Instant) -> Duration {
    (a - b).max(b - a)
}

/// `part / whole` as a rate, held to twice the tolerance.
fn rate(part: Duration, whole: Duration) -> i32 {
    let rate = part * (1 << RATE_BITS) / whole.as_micros();
    rate.as_micros().min(2 * u64::from(TOLERANCE)) as i32
}

impl Clock {
    /// A clock as good as one that has followed beacons for long, and heard one at time zero.
    pub fn settled() -> Self {
        let mut clock = ClockEstimator::new(SyncPoint {
            local: Instant::ZERO,
            remote: Duration::ZERO,
        })
        .clock;
        clock.rate_error = rate(TIMING_MARGIN, BASELINE) as u32 + MAX_WANDER;
        clock
    }

    pub fn local(&self, remote: Duration) -> Instant {
        let (from, to) = (self.anchor.remote.as_micros(), self.anchor.local);
        Instant::from_micros(project(
            remote.as_micros(),
            from,
            to.as_micros(),
            self.to_local,
        ))
    }

    pub fn remote(&self, local: Instant) -> Duration {
        let (from, to) = (self.anchor.local.as_micros(), self.anchor.remote);
        Duration::from_micros(project(
            local.as_micros(),
            from,
            to.as_micros(),
            self.to_remote,
        ))
    }

    pub fn is_calibrated(&self) -> bool {
        self.rate_error != TOLERANCE
    }

    /// The most by which a conversion at `at` may be wrong.
    pub fn uncertainty(&self, at: Instant) -> Duration {
        TIMING_MARGIN + scale_by_rate(distance(at, self.anchor.local), self.rate_error)
    }

    /// For how long after the last beacon the uncertainty stays within `limit`.
    pub fn holdover(&self, limit: Duration) -> Duration {
        (limit - TIMING_MARGIN) * (1 << RATE_BITS) / self.rate_error.into()
    }

    /// A clock whose remote side is UTC, which was `utc` at network time `time`.
    pub fn to_utc(mut self, time: Duration, utc: u64) -> Self {
        self.anchor.remote = Duration::from_micros(utc) + (self.anchor.remote - time);
        self.rate_error += COORDINATOR_ERROR;
        self
    }

    pub fn utc(&self, at: Instant) -> Option<u64> {
        (self.uncertainty(at) <= MAX_UTC_ERROR).then(|| self.remote(at).as_micros())
    }
}

/// Keeps a [`Clock`] up to date from beacons.
#[derive(Clone, Copy, Debug)]
pub struct ClockEstimator {
    pub clock: Clock,
    base: SyncPoint,
    next_base: SyncPoint,
}

impl ClockEstimator {
    pub fn new(fix: SyncPoint) -> Self {
        Self {
            clock: Clock {
                anchor: fix,
                to_local: 0,
                to_remote: 0,
                rate_error: TOLERANCE,
            },
            base: fix,
            next_base: fix,
        }
    }

    /// Whether a fix can come from the same coordinator clock as the last.
    pub fn is_consistent(&self, fix: SyncPoint) -> bool {
        let anchor = self.clock.anchor;
        let span = fix.remote - anchor.remote;
        span > Duration::ZERO && distance(anchor.local + span, fix.local) <= span / 64 + TIMING_MARGIN * 2
    }

    /// Takes in a fix that [continues](Self::continues) the earlier ones. One that the measured
    /// rate did not foresee starts the measurement over.
    pub fn observe(&mut self, fix: SyncPoint) {
        let error = distance(self.clock.local(fix.remote), fix.local);
        if error > self.clock.uncertainty(fix.local) + TIMING_MARGIN
            || fix.remote - self.clock.anchor.remote > MAX_GAP
        {
            *self = Self::new(fix);
            return;
        }
        if fix.remote - self.next_base.remote >= BASELINE {
            self.base = core::mem::replace(&mut self.next_base, fix);
        }
        let (local, remote) = (fix.local - self.base.local, fix.remote - self.base.remote);
        let (gap, sign) = match local >= remote {
            true => (local - remote, 1),
            false => (remote - local, -1),
        };
        self.clock = Clock {
            anchor: fix,
            to_local: sign * rate(gap, remote),
            to_remote: -sign * rate(gap, local),
            rate_error: rate(TIMING_MARGIN, remote) as u32 + MAX_WANDER,
        };
    }
}
