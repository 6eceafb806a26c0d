//! When each push stream samples.

use icn_dsme::{Declaration, MAX_STREAMS, Mode, StreamId};
use micros::{Duration, Instant};

use crate::{Platform, Stream};

#[derive(Clone, Copy, Debug)]
struct Timer {
    stream: StreamId,
    interval: Duration,
    jitter: Duration,
    exponential: bool,
    /// The sample's time without jitter, so that jitter does not add up.
    base: Instant,
    due: Instant,
}

impl Timer {
    fn advance(&mut self, now: Instant, random: u64) {
        if crate::VARIANTS && self.exponential {
            self.base += exponential(self.interval, random as u32);
            self.due = self.base;
        } else {
            // A port that has stood still for over an interval does not catch up in a burst.
            self.base = (self.base + self.interval).max(now - self.jitter);
            let span = (self.jitter * 2).as_micros().saturating_add(1);
            self.due = self.base + Duration::from_micros(random % span) - self.jitter;
        }
    }
}

#[derive(Debug)]
pub(crate) struct Sampler(heapless::Vec<Timer, MAX_STREAMS>);

impl Sampler {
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

    /// The first samples come one interval from now.
    pub(crate) fn start(&mut self, now: Instant, port: &mut dyn Platform) {
        for timer in &mut self.0 {
            timer.base = now;
            timer.advance(now, port.random());
        }
    }

    /// Takes the intervals of a declaration. A new one counts from now.
    pub(crate) fn update_intervals(&mut self, declaration: &Declaration, now: Instant, port: &mut dyn Platform) {
        for timer in &mut self.0 {
            let stream = declaration.stream(timer.stream);
            let interval = stream.map_or(timer.interval, |stream| stream.load.interval);
            if core::mem::replace(&mut timer.interval, interval) != interval {
                timer.jitter = timer.jitter.min(interval);
                if timer.due != Instant::NEVER {
                    timer.base = now;
                    timer.advance(now, port.random());
                }
            }
        }
    }

    pub(crate) fn stop(&mut self) {
        self.0.clear();
    }

    pub(crate) fn pop_due(&mut self, now: Instant, port: &mut dyn Platform) -> Option<StreamId> {
        let timer = self.0.iter_mut().find(|timer| timer.due <= now)?;
        timer.advance(now, port.random());
        Some(timer.stream)
    }

    pub(crate) fn deadline(&self) -> Instant {
        let dues = self.0.iter().map(|timer| timer.due);
        dues.min().unwrap_or(Instant::NEVER)
    }
}

/// `-mean * ln(u)` for `u` uniform in (0, 1], in 16-bit fixed point: the board links no floats.
fn exponential(mean: Duration, random: u32) -> Duration {
    const LN_2: u64 = 45_426;
    let scaled = u64::from(random) + 1;
    let mut log2 = u64::from(scaled.ilog2());
    let mut mantissa = (scaled << 31) >> log2;
    for _ in 0..16 {
        // Squaring doubles the logarithm, which brings its next bit up to the units.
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
