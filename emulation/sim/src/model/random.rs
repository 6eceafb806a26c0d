//! Provides seeded random numbers.
//!
//! Each part of a run draws from a stream of its own, so that changing one part, such as the loss
//! on a wire, leaves the draws of all other parts as they were.

use micros::Duration;
use oorandom::Rand64;

/// What a stream of random numbers is used for. The variant's position is part of the seed, so add
/// new variants at the end.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Position,
    Clock,
    RadioLoss,
    Wire,
    Sensor,
    Board,
    Traffic,
    Host,
    Key,
    Operator,
    Intruder,
    OperatorTask,
}

/// One stream of random numbers.
#[derive(Clone)]
pub(crate) struct Random(Rand64);

impl Random {
    /// Creates the stream for `purpose` that belongs to the radio, node or wire with this `index`.
    pub(crate) fn new(seed: u64, purpose: Purpose, index: usize) -> Self {
        // Generators with neighbouring seeds give related numbers, so the seed is itself drawn.
        let mut seeder =
            Rand64::new((seed as u128) << 48 | (purpose as u128) << 32 | index as u128);
        let (high, low) = (seeder.rand_u64(), seeder.rand_u64());
        Self(Rand64::new((high as u128) << 64 | low as u128))
    }

    /// Draws 64 random bits.
    pub(crate) fn bits(&mut self) -> u64 {
        self.0.rand_u64()
    }

    /// Draws a number uniformly from 0 up to, but not including, 1.
    pub(crate) fn fraction(&mut self) -> f64 {
        self.0.rand_float()
    }

    /// Draws a number uniformly from `low` up to `high`.
    pub(crate) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.fraction()
    }

    /// Returns true with the given probability. A probability of zero draws nothing from the
    /// stream.
    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.fraction() < probability
    }

    /// Draws a duration uniformly from zero to `longest`, inclusive.
    pub(crate) fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.0.rand_range(0..longest.as_micros() + 1))
    }

    /// Draws a duration from the exponential distribution with this mean.
    pub(crate) fn exponential(&mut self, mean: Duration) -> Duration {
        Duration::from_micros((-(1.0 - self.fraction()).ln() * mean.as_micros() as f64) as u64)
    }
}
