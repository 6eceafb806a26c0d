//! P-256 for a Cortex-M4: [`trust::Crypto`] on the assembly routines of the crate `p256-cm4`.
//!
//! The firmware and the C library both use this crate, so it knows nothing of any particular chip.
#![no_std]

use dsme_lora::Aes;
use rfc6979::KGenerator;
use rfc6979::bigint::U256;
use sha2::Sha256;
use trust::{Crypto, PublicKey, SecretKey, Signature, sha256};

/// The order of P-256's group (FIPS 186-4, D.1.2.3).
const ORDER: U256 =
    U256::from_be_hex("ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551");

/// A 256-bit number as `p256-cm4` takes it, with the least significant word first.
type Words = [u32; 8];

/// The [`Crypto`] of a Cortex-M4.
pub struct CryptoEngine {
    aes: Aes,
}

impl CryptoEngine {
    /// Creates an engine that offers `aes` as its block cipher.
    pub const fn new(aes: Aes) -> Self {
        Self { aes }
    }
}

/// Converts 32 big-endian bytes.
fn to_words(big_endian: &[u8]) -> Words {
    let chunks = big_endian.as_chunks().0;
    core::array::from_fn(|at| u32::from_be_bytes(chunks[7 - at]))
}

/// Returns two numbers one after the other, each in big-endian order.
fn concatenate(first: &Words, second: &Words) -> [u8; 64] {
    let mut bytes = [0; 64];
    for (chunk, word) in bytes.rchunks_mut(4).zip(second.iter().chain(first)) {
        chunk.copy_from_slice(&word.to_be_bytes());
    }
    bytes
}

/// Returns the key as a number, if it is within the order of the group.
fn scalar(secret: &SecretKey) -> Option<Words> {
    Some(to_words(&secret.0)).filter(p256_cm4::check_range_n)
}

/// Decompresses a public key into its x and y, if it is a point on the curve.
fn point(key: &PublicKey) -> Option<(Words, Words)> {
    let (mut x, mut y) = Default::default();
    p256_cm4::octet_string_to_point(&mut x, &mut y, &key.0).then_some((x, y))
}

/// Derives the deterministic signature nonce of RFC 6979. This is not inlined, so that its hash
/// states are off the stack before the curve arithmetic starts.
#[inline(never)]
fn nonce(secret: &SecretKey, hash: &[u8; 32]) -> Words {
    let mut nonce = [0; 32];
    KGenerator::<Sha256, U256>::new(&secret.0, hash, &[], &ORDER).fill_next_k(&mut nonce);
    to_words(&nonce)
}

// None of these is inlined, because their tables would then stay on the stacks of their callers.
// The tests in Renode also find them by their symbols, to time them.
impl Crypto for CryptoEngine {
    #[inline(never)]
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey> {
        let (mut x, mut y) = Default::default();
        p256_cm4::keygen(&mut x, &mut y, &to_words(&secret.0)).then(|| {
            let mut key = [0; _];
            p256_cm4::point_to_octet_string_compressed(&mut key, &x, &y);
            PublicKey(key)
        })
    }

    #[inline(never)]
    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]> {
        point(key).map(|(x, y)| concatenate(&x, &y))
    }

    #[inline(never)]
    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]> {
        let (x, y) = point(&PublicKey::from_x(x, false))?;
        let mut shared = [0; _];
        p256_cm4::ecdh_calc_shared_secret(&mut shared, &scalar(secret)?, &x, &y).then_some(shared)
    }

    #[inline(never)]
    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature> {
        let (key, hash) = (scalar(secret)?, sha256(parts));
        let (mut r, mut s) = Default::default();
        p256_cm4::sign(&mut r, &mut s, &hash, &key, &nonce(secret, &hash))
            .then(|| Signature(concatenate(&r, &s)))
    }

    #[inline(never)]
    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        let (r, s) = signature.0.split_at(32);
        point(key).is_some_and(|(x, y)| {
            p256_cm4::verify(&x, &y, &sha256(parts), &to_words(r), &to_words(s))
        })
    }

    fn aes(&self) -> Aes {
        self.aes
    }
}
