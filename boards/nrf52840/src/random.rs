//! Random numbers for keys and for the protocol.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng as _, SeedableRng};
use embassy_nrf::Peri;
use embassy_nrf::peripherals::RNG;
use embassy_nrf::rng::Rng;
use static_cell::StaticCell;

/// A cryptographic generator: ChaCha20, seeded at each boot from the chip's thermal noise.
pub struct Random(&'static mut ChaCha20Rng);

impl Random {
    pub(crate) fn new(source: Peri<'static, RNG>) -> Self {
        static GENERATOR: StaticCell<ChaCha20Rng> = StaticCell::new();
        let mut source = Rng::new_blocking(source);
        source.set_bias_correction(true);
        let mut seed = [0; 32];
        source.blocking_fill_bytes(&mut seed);
        Self(GENERATOR.init_with(|| ChaCha20Rng::from_seed(seed)))
    }

    /// Returns 64 random bits.
    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }
}
