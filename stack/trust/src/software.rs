//! An implementation of [`Crypto`] in software.

#![cfg_attr(soak, allow(dead_code, unused_imports))]

use dsme_lora::{Aes, software_aes};
use ecdsa::hazmat::sign_prehashed_rfc6979;
use p256::NistP256;
use p256::elliptic_curve::sec1::ToSec1Point;
use sha2::Sha256;

use crate::{Crypto, PublicKey, SecretKey, Signature, sha256};

/// The [`Crypto`] of hosts and simulated boards.
///
/// The `p256` crate signs, since `ring` cannot sign deterministically. `ring` verifies, since it is
/// several times faster. Without `std`, `p256` does both.
#[derive(Clone, Copy, Debug, Default)]
pub struct SoftwareCrypto;

fn scalar(secret: &SecretKey) -> Option<p256::SecretKey> {
    p256::SecretKey::from_slice(&secret.0).ok()
}

fn point(key: &PublicKey) -> Option<p256::PublicKey> {
    p256::PublicKey::from_sec1_bytes(&key.0).ok()
}

fn uncompressed(key: &PublicKey) -> Option<[u8; 65]> {
    point(key)?.to_sec1_point(false).as_bytes().try_into().ok()
}

/// Decompresses a key, and caches the last result. Decompression takes a square root, and a host
/// verifies nearly everything under one gateway's key.
#[cfg(feature = "software")]
fn uncompressed_cached(key: &PublicKey) -> Option<[u8; 65]> {
    extern crate std;
    use core::cell::Cell;

    std::thread_local!(static LAST: Cell<Option<(PublicKey, [u8; 65])>> = const { Cell::new(None) });
    if let Some((_, bytes)) = LAST.get().filter(|(last, _)| last == key) {
        return Some(bytes);
    }
    let bytes = uncompressed(key)?;
    LAST.set(Some((*key, bytes)));
    Some(bytes)
}

impl Crypto for SoftwareCrypto {
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey> {
        let derive = || {
            let point = scalar(secret)?.public_key().to_sec1_point(true);
            point.as_bytes().try_into().ok().map(PublicKey)
        };
        #[cfg(soak)]
        let derive = || crate::soak::public_key(secret, derive);
        derive()
    }

    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]> {
        uncompressed(key)?[1..].try_into().ok()
    }

    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]> {
        let (secret, point) = (scalar(secret)?, point(&PublicKey::from_x(x, false))?);
        let shared = p256::ecdh::diffie_hellman(secret.to_nonzero_scalar(), point.as_affine());
        Some((*shared.raw_secret_bytes()).into())
    }

    #[cfg(soak)]
    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature> {
        Some(crate::soak::signature(&self.public_key(secret)?, parts))
    }

    #[cfg(soak)]
    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        crate::soak::signature(key, parts) == *signature
    }

    #[cfg(not(soak))]
    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature> {
        // `p256`'s `SigningKey` would compute the public key first, which doubles the time.
        let key = scalar(secret)?.to_nonzero_scalar();
        let (signature, _) = sign_prehashed_rfc6979::<NistP256, Sha256>(&key, &sha256(parts), &[]);
        Some(Signature(signature.to_bytes().into()))
    }

    #[cfg(not(feature = "software"))]
    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        use p256::ecdsa::VerifyingKey;
        use p256::ecdsa::signature::hazmat::PrehashVerifier;

        let signature = p256::ecdsa::Signature::from_slice(&signature.0).ok();
        point(key).zip(signature).is_some_and(|(point, signature)| {
            (VerifyingKey::from(point).verify_prehash(&sha256(parts), &signature)).is_ok()
        })
    }

    #[cfg(all(feature = "software", not(soak)))]
    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool {
        use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

        uncompressed_cached(key).is_some_and(|point| {
            let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
            key.verify(&parts.concat(), &signature.0).is_ok()
        })
    }

    fn aes(&self) -> Aes {
        software_aes
    }
}
