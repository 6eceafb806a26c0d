//! The timers that decide when each push stream takes a sample.

use icn_dsme::{Declaration, MAX_STREAMS, Mode, StreamId};
use micros::{Duration, Instant};

use crate::{Platform, Stream};

/// The sampling timer of one stream.
#[derive(Clone, Copy, Debug)]
struct Timer {
    stream: StreamId,
    interval: Duration,
    jitter: Duration,
    exponential: bool,
    /// The sample's time without jitter. The next time is counted from it, so that jitter does not
    /// accumulate.
    base: Instant,
    /// The sample's time with jitter, or [`Instant::NEVER`] until the timer is started.
    due: Instant,
}

impl Timer {
    /// Schedules the next sample.
    fn advance(&mut self, now: Instant, random: u64) {
        if crate::EXPERIMENTS_ENABLED && self.exponential {
            self.base += exponential(self.interval, random as u32);
            self.due = self.base;
        } else {
            // After a stall of more than an interval, the missed samples are skipped.
            self.base = (self.base + self.interval).max(now - self.jitter);
            let span = (self.jitter * 2).as_micros().saturating_add(1);
            self.due = self.base + Duration::from_micros(random % span) - self.jitter;
        }
    }
}

/// One timer for each push stream.
#[derive(Debug)]
pub(crate) struct Sampler(heapless::Vec<Timer, MAX_STREAMS>);

impl Sampler {
    /// Creates the timers, which do not run until [`Self::start`].
    pub(crate) fn new(streams: &[Stream]) -> Self {
        let pushing = (0..).zip(streams).filter(|(_, s)| s.mode == Mode::Push);
        let timers = pushing.map(|(index, stream)| Timer {
            stream: StreamId::from_bits(index),
            interval: stream.interval,
            jitter: stream.jitter,
            exponential: stream.exponential,
            base: Instant::NEVER,
            due: Instant::NEVER,
        });
        Self(timers.collect())
    }

    /// Starts the timers. The first samples are due one interval from now.
    pub(crate) fn start(&mut self, now: Instant, platform: &mut dyn Platform) {
        for timer in &mut self.0 {
            timer.base = now;
            timer.advance(now, platform.random());
        }
    }

    /// Applies the intervals of a declaration. A changed interval counts from now.
    pub(crate) fn update_intervals(
        &mut self,
        declaration: &Declaration,
        now: Instant,
        platform: &mut dyn Platform,
    ) {
        for timer in &mut self.0 {
            let stream = declaration.stream(timer.stream);
            let interval = stream.map_or(timer.interval, |stream| stream.load.interval);
            if core::mem::replace(&mut timer.interval, interval) != interval {
                timer.jitter = timer.jitter.min(interval);
                if timer.due != Instant::NEVER {
                    timer.base = now;
                    timer.advance(now, platform.random());
                }
            }
        }
    }

    /// Stops all sampling until the next boot.
    pub(crate) fn stop(&mut self) {
        self.0.clear();
    }

    /// Returns a stream whose sample is due, and schedules that stream's next one.
    pub(crate) fn pop_due(
        &mut self,
        now: Instant,
        platform: &mut dyn Platform,
    ) -> Option<StreamId> {
        let timer = self.0.iter_mut().find(|timer| timer.due <= now)?;
        timer.advance(now, platform.random());
        Some(timer.stream)
    }

    pub(crate) fn deadline(&self) -> Instant {
        let dues = self.0.iter().map(|timer| timer.due);
        dues.min().unwrap_or(Instant::NEVER)
    }
}

/// Returns an exponentially distributed time: `-mean * ln(u)`, for `u` uniform in (0, 1]. It uses
/// fixed point with 16 fractional bits, because the firmware links no floating-point code.
fn exponential(mean: Duration, random: u32) -> Duration {
    const LN_2: u64 = 45_426;
    let scaled = u64::from(random) + 1;
    let mut log2 = u64::from(scaled.ilog2());
    let mut mantissa = (scaled << 31) >> log2;
    for _ in 0..16 {
        // Squaring doubles the logarithm, which shifts its next fractional bit into the integer
        // part.
        mantissa = (mantissa * mantissa) >> 31;
        let bit = mantissa >> 32;
        mantissa >>= bit;
        log2 = log2 << 1 | bit;
    }
    mean * ((((32 << 16) - log2) * LN_2) >> 16) / (1 << 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exponential_times_follow_the_logarithm() {
        for random in (0..=u32::MAX).step_by(9_999_991).chain([u32::MAX]) {
            let expected = -60.0 * ((f64::from(random) + 1.0) / 2f64.powi(32)).ln();
            let found = exponential(Duration::from_secs(60), random).as_secs_f64();
            assert!((found - expected).abs() < 0.01, "{found} for {expected}");
        }
    }
}
