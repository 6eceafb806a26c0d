//! Generates the times at which a node's readings fall due.

use capacity::Traffic;
use micros::Instant;

use super::random::Random;

/// The sequence of times that a [`Traffic`] describes.
pub(crate) struct Arrivals {
    traffic: Traffic,
    random: Random,
    /// The time of the last reading before jitter was added.
    nominal: Instant,
    /// The time of the last reading. Jitter never moves the next reading before it.
    last: Instant,
}

impl Arrivals {
    pub(crate) fn new(traffic: Traffic, random: Random) -> Self {
        Self {
            traffic,
            random,
            nominal: Instant::ZERO,
            last: Instant::ZERO,
        }
    }

    /// Starts counting intervals at `now`, and returns the time of the first reading, one interval
    /// later.
    pub(crate) fn start(&mut self, now: Instant) -> Instant {
        (self.nominal, self.last) = (now, now);
        self.next()
    }

    /// Returns the time of the first reading, drawn from the interval that begins at `now`, and
    /// starts counting intervals there.
    pub(crate) fn start_at_random_phase(&mut self, now: Instant) -> Instant {
        self.nominal = now + self.random.up_to(self.traffic.interval);
        self.last = self.nominal;
        self.last
    }

    /// Returns the time of the next reading.
    pub(crate) fn next(&mut self) -> Instant {
        let Traffic {
            interval,
            jitter,
            exponential,
        } = self.traffic;
        self.nominal += if exponential {
            self.random.exponential(interval)
        } else {
            interval
        };
        self.last = self
            .last
            .max(self.nominal + self.random.up_to(jitter * 2) - jitter);
        self.last
    }
}

#[cfg(test)]
mod tests {
    use micros::Duration;

    use super::super::random::Purpose;
    use super::*;

    #[test]
    fn jitter_does_not_add_up() {
        let (interval, jitter) = (Duration::from_secs(60), Duration::from_secs(10));
        let traffic = Traffic {
            interval,
            jitter,
            exponential: false,
        };
        let mut arrivals = Arrivals::new(traffic, Random::new(1, Purpose::Traffic, 0));
        let offset_ms = |count: i64| arrivals.next().as_micros() as i64 / 1000 - count * 60_000;
        let offsets: Vec<_> = (1..5000).map(offset_ms).collect();
        assert!((-10_000..-9_900).contains(offsets.iter().min().unwrap()));
        assert!((9_900..=10_000).contains(offsets.iter().max().unwrap()));
    }
}
