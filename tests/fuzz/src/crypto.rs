//! Stand-in cryptography that protects nothing, so that mutated input passes every tag and
//! signature check, and quickly.

use dsme_lora::{Aes, Key};
use trust::{Credentials, Crypto, PublicKey, SecretKey, Signature, SiteAuthority};

pub(crate) const SITE: &str = "lora";
pub(crate) const GATEWAY: &str = "gw";
pub(crate) const NODE: &str = "n1";
pub(crate) const SITE_KEY: SecretKey = SecretKey([1; 32]);
pub(crate) const GATEWAY_KEY: SecretKey = SecretKey([2; 32]);
pub(crate) const NODE_KEY: SecretKey = SecretKey([3; 32]);

/// A block cipher that outputs zeros. With it, CCM leaves the text unchanged and produces a tag of
/// zeros.
pub(crate) extern "C" fn null_aes(_: &Key, block: &mut [u8; 16]) {
    *block = [0; 16];
}

/// Public-key operations in which a public key equals its secret key, and every signature is the
/// same.
pub(crate) struct Transparent;

const SIGNATURE: Signature = Signature([0x55; 64]);

/// Stands in for the check that `x` belongs to a point on the curve.
fn is_valid(x: &[u8; 32]) -> bool {
    x[..2] != [0xFF; 2]
}

impl Crypto for Transparent {
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey> {
        Some(public(secret))
    }

    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]> {
        let mut point = [key.0[0]; 64];
        point[..32].copy_from_slice(key.x());
        is_valid(key.x()).then_some(point)
    }

    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]> {
        is_valid(x).then(|| std::array::from_fn(|at| secret.0[at] ^ x[at]))
    }

    fn sign(&self, _: &SecretKey, _: &[&[u8]]) -> Option<Signature> {
        Some(SIGNATURE)
    }

    fn verify(&self, key: &PublicKey, _: &[&[u8]], signature: &Signature) -> bool {
        is_valid(key.x()) && *signature == SIGNATURE
    }

    fn aes(&self) -> Aes {
        null_aes
    }
}

pub(crate) fn public(secret: &SecretKey) -> PublicKey {
    PublicKey::from_x(&secret.0, false)
}

pub(crate) fn credentials(secret: SecretKey) -> Credentials {
    let anchor = public(&SITE_KEY);
    Credentials { secret, anchor }
}

pub(crate) fn authority() -> SiteAuthority<'static> {
    SiteAuthority::new(&Transparent, SITE, &SITE_KEY).unwrap()
}
