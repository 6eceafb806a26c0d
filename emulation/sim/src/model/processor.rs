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
    busy: Cell<Duration>,
}

impl TimedCrypto {
    pub(crate) fn new(times: CryptoTimes) -> Self {
        Self {
            times,
            busy: Cell::default(),
        }
    }

    /// Returns the total time of the operations so far.
    pub(crate) fn busy(&self) -> Duration {
        self.busy.get()
    }

    /// Adds the time of one operation, and returns the implementation that performs it.
    fn spend(&self, time: Duration) -> SoftwareCrypto {
        self.busy.update(|busy| busy + time);
        SoftwareCrypto
    }
}

impl Crypto for TimedCrypto {
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey> {
        self.spend(self.times.public_key).public_key(secret)
    }

    /// Costs no time: only a gateway decompresses keys, and a gateway's energy is not modelled.
    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]> {
        SoftwareCrypto.decompress(key)
    }

    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]> {
        self.spend(self.times.agree).agree(secret, x)
    }

    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature> {
        self.spend(self.times.sign).sign(secret, parts)
    }

    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        self.spend(self.times.verify).verify(key, parts, signature)
    }

    fn aes(&self) -> Aes {
        SoftwareCrypto.aes()
    }
}
