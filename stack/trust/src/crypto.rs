//! The cryptographic primitives that each platform supplies.

use dsme_lora::Aes;

use crate::{PublicKey, SecretKey, Signature};

/// P-256 and AES, which a board may run in hardware.
///
/// A method returns `None` or false if a scalar or a point is invalid.
pub trait Crypto {
    /// Computes the public key of a secret key.
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey>;

    /// Returns both coordinates of a public key, x first.
    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]>;

    /// Computes the ECDH shared secret with a point of which only the x coordinate is known.
    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]>;

    /// Signs the concatenation of `parts` with ECDSA and SHA-256.
    ///
    /// The signature must be deterministic (RFC 6979), because one name must always have the same
    /// Data.
    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature>;

    /// Whether `signature` is this key's ECDSA signature of the concatenation of `parts`.
    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool;

    /// Returns the AES-128 block function.
    fn aes(&self) -> Aes;
}

impl SecretKey {
    /// Generates a valid key pair. `random` must be unpredictable.
    pub fn generate(crypto: &dyn Crypto, random: &mut dyn FnMut() -> u64) -> (Self, PublicKey) {
        loop {
            let secret = Self::ephemeral(random);
            if let Some(public) = crypto.public_key(&secret) {
                return (secret, public);
            }
        }
    }
}
