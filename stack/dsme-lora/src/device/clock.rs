//! Converts between a device's own (local) clock and its coordinator's (remote) clock, and bounds
//! the error.

use micros::{Duration, Instant};

use crate::scheduler::TIMING_MARGIN;

/// Rates are relative differences between two clocks, in fixed point with this many fractional
/// bits.
const RATE_BITS: u32 = 32;
/// One part per million, as a rate.
const PPM: u32 = 4_295;
/// How far a rate may have drifted since it was measured, mostly with temperature.
const MAX_WANDER: u32 = 5 * PPM;
/// How far apart two clocks may run before the rate has been measured: 1.6 %.
const TOLERANCE: u32 = 1 << (RATE_BITS - 6);
/// How far a coordinator's clock may run from UTC.
const COORDINATOR_ERROR: u32 = 50 * PPM;
/// The largest error at which a time is still converted to UTC.
const MAX_UTC_ERROR: Duration = Duration::from_millis(400);
/// The rate is measured over one to two of these spans. A longer one averages out jitter but
/// follows changes later.
const BASELINE: Duration = Duration::from_secs(20 * 60);
/// A measurement older than this is discarded. That also keeps the products in this module from
/// overflowing.
const MAX_GAP: Duration = Duration::from_secs(4 * 3_600);

/// An upper bound on the rounding error of converting a time to the other clock and back.
pub(super) const ROUNDING: Duration = Duration::from_micros(16);

/// One moment, as read on the local clock and on the remote clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct SyncPoint {
    pub local: Instant,
    pub remote: Duration,
}

/// A linear mapping between local and remote time, with a bound on its error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    /// The latest sync point, from which conversions extrapolate.
    last_sync: SyncPoint,
    /// The rate by which a span grows when it is converted to local time.
    to_local: i32,
    /// The rate by which a span grows when it is converted to remote time.
    to_remote: i32,
    /// The most by which those rates may be wrong.
    rate_error: u32,
}

/// Returns `to` plus the span from `from` to `value`, stretched by `rate`.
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

/// Returns `part / whole` as a rate, capped at twice the tolerance.
fn rate(part: Duration, whole: Duration) -> i32 {
    let rate = part * (1 << RATE_BITS) / whole.as_micros();
    rate.as_micros().min(2 * u64::from(TOLERANCE)) as i32
}

impl Clock {
    /// Returns a clock with the accuracy that is reached after following beacons for a long time,
    /// and whose last beacon was at time zero. It serves for estimates.
    pub(super) fn settled() -> Self {
        let mut clock = ClockEstimator::new(SyncPoint {
            local: Instant::ZERO,
            remote: Duration::ZERO,
        })
        .clock;
        clock.rate_error = rate(TIMING_MARGIN, BASELINE) as u32 + MAX_WANDER;
        clock
    }

    /// Converts remote time to local time.
    pub(super) fn local(&self, remote: Duration) -> Instant {
        let (from, to) = (self.last_sync.remote.as_micros(), self.last_sync.local);
        Instant::from_micros(project(
            remote.as_micros(),
            from,
            to.as_micros(),
            self.to_local,
        ))
    }

    /// Converts local time to remote time.
    pub(super) fn remote(&self, local: Instant) -> Duration {
        let (from, to) = (self.last_sync.local.as_micros(), self.last_sync.remote);
        Duration::from_micros(project(
            local.as_micros(),
            from,
            to.as_micros(),
            self.to_remote,
        ))
    }

    /// Returns whether the rate has been measured, which takes two beacons.
    pub(super) fn is_calibrated(&self) -> bool {
        self.rate_error != TOLERANCE
    }

    /// Returns the most by which a conversion of the instant `at` may be wrong.
    pub(super) fn uncertainty(&self, at: Instant) -> Duration {
        TIMING_MARGIN + scale_by_rate(distance(at, self.last_sync.local), self.rate_error)
    }

    /// Returns for how long after the last beacon the uncertainty stays within `limit`.
    pub(super) fn holdover(&self, limit: Duration) -> Duration {
        (limit - TIMING_MARGIN) * (1 << RATE_BITS) / self.rate_error.into()
    }

    /// Returns a clock whose remote side is UTC, given that UTC was `utc` microseconds at network
    /// time `time`.
    pub(super) fn to_utc(mut self, time: Duration, utc: u64) -> Self {
        self.last_sync.remote = Duration::from_micros(utc) + (self.last_sync.remote - time);
        self.rate_error += COORDINATOR_ERROR;
        self
    }

    /// Converts local time with a clock from [`Self::to_utc`], unless the error may exceed
    /// [`MAX_UTC_ERROR`].
    pub(super) fn utc(&self, at: Instant) -> Option<u64> {
        (self.uncertainty(at) <= MAX_UTC_ERROR).then(|| self.remote(at).as_micros())
    }
}

/// Keeps a [`Clock`] up to date from the sync points that beacons give.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClockEstimator {
    pub clock: Clock,
    /// The sync point from which the rate is measured.
    base: SyncPoint,
    /// The sync point that replaces `base` once it is a [`BASELINE`] old.
    next_base: SyncPoint,
}

impl ClockEstimator {
    pub(super) fn new(point: SyncPoint) -> Self {
        Self {
            clock: Clock {
                last_sync: point,
                to_local: 0,
                to_remote: 0,
                rate_error: TOLERANCE,
            },
            base: point,
            next_base: point,
        }
    }

    /// Returns whether a sync point can come from the same coordinator clock as the last.
    pub(super) fn is_consistent(&self, point: SyncPoint) -> bool {
        let previous = self.clock.last_sync;
        let span = point.remote - previous.remote;
        span > Duration::ZERO
            && distance(previous.local + span, point.local) <= span / 64 + TIMING_MARGIN * 2
    }

    /// Updates the clock with a [consistent](Self::is_consistent) sync point. If the measured rate
    /// did not predict the point, the measurement starts over.
    pub(super) fn observe(&mut self, point: SyncPoint) {
        let error = distance(self.clock.local(point.remote), point.local);
        if error > self.clock.uncertainty(point.local) + TIMING_MARGIN
            || point.remote - self.clock.last_sync.remote > MAX_GAP
        {
            *self = Self::new(point);
            return;
        }
        if point.remote - self.next_base.remote >= BASELINE {
            self.base = core::mem::replace(&mut self.next_base, point);
        }
        let (local, remote) = (
            point.local - self.base.local,
            point.remote - self.base.remote,
        );
        let (gap, sign) = match local >= remote {
            true => (local - remote, 1),
            false => (remote - local, -1),
        };
        self.clock = Clock {
            last_sync: point,
            to_local: sign * rate(gap, remote),
            to_remote: -sign * rate(gap, local),
            rate_error: rate(TIMING_MARGIN, remote) as u32 + MAX_WANDER,
        };
    }
}
