//! Measures how long public-key operations would keep a board's processor awake.

use std::cell::Cell;

use dsme_lora::Aes;
use micros::Duration;
use trust::{Crypto, PublicKey, SecretKey, Signature, SoftwareCrypto};

use super::energy::CryptoTimes;

/// Performs real cryptography, and adds up the time that a board would need for it.
///
/// The time counts towards energy but delays nothing, because on a board the radio pre-empts this
/// work.
pub(crate) struct TimedCrypto {
    times: CryptoTimes,
    busy_time: Cell<Duration>,
}

impl TimedCrypto {
    pub(crate) fn new(times: CryptoTimes) -> Self {
        Self {
            times,
            busy_time: Cell::default(),
        }
    }

    /// Returns the total time of the operations so far.
    pub(crate) fn busy_time(&self) -> Duration {
        self.busy_time.get()
    }

    /// Adds the time of one operation, and returns the implementation that performs it.
    fn add_time(&self, time: Duration) -> SoftwareCrypto {
        self.busy_time.update(|busy| busy + time);
        SoftwareCrypto
    }
}

impl Crypto for TimedCrypto {
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey> {
        self.add_time(self.times.public_key).public_key(secret)
    }

    /// Costs no time: only a gateway decompresses keys, and a gateway's energy is not modelled.
    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]> {
        SoftwareCrypto.decompress(key)
    }

    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]> {
        self.add_time(self.times.agree).agree(secret, x)
    }

    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature> {
        self.add_time(self.times.sign).sign(secret, parts)
    }

    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        self.add_time(self.times.verify)
            .verify(key, parts, signature)
    }

    fn aes(&self) -> Aes {
        SoftwareCrypto.aes()
    }
}
