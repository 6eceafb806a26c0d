//! Seeded randomness. Each part of a run has its own stream, so that changing one part, say the
//! loss on a wire, leaves the draws of the others as they were.

use micros::Duration;
use oorandom::Rand64;

#[derive(Clone, Copy)]
pub enum Purpose {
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

#[derive(Clone)]
pub struct Random(Rand64);

impl Random {
    pub fn new(seed: u64, purpose: Purpose, index: usize) -> Self {
        // Generators with neighbouring seeds are related, so the seed is itself drawn.
        let mut seeder =
            Rand64::new((seed as u128) << 48 | (purpose as u128) << 32 | index as u128);
        let (high, low) = (seeder.rand_u64(), seeder.rand_u64());
        Self(Rand64::new((high as u128) << 64 | low as u128))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.rand_u64()
    }

    /// Uniform from 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        self.0.rand_float()
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.fraction()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.fraction() < probability
    }

    /// Uniform from 0 to `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_micros(self.0.rand_range(0..longest.as_micros() + 1))
    }

    pub fn exponential(&mut self, mean: Duration) -> Duration {
        Duration::from_micros((-(1.0 - self.fraction()).ln() * mean.as_micros() as f64) as u64)
    }
}
