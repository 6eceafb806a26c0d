//! A checksum that replaces ECDSA in `make soak`, the only build that sets `--cfg soak`.
//!
//! Signing would take most of that run's time. The checksum still fails for another key or other
//! bytes, but anybody can compute it, so it protects nothing.

extern crate std;

use core::cell::RefCell;
use std::collections::BTreeMap;

use crate::{PublicKey, SecretKey, Signature, sha256};

/// Computes the checksum of `parts` under a public key.
pub(crate) fn signature(key: &PublicKey, parts: &[&[u8]]) -> Signature {
    let half = sha256(&[&key.0, &sha256(parts)]);
    Signature(core::array::from_fn(|index| half[index % half.len()]))
}

/// Returns the public key that `derive` computes, and caches it for each secret key.
pub(crate) fn public_key(
    secret: &SecretKey,
    derive: impl FnOnce() -> Option<PublicKey>,
) -> Option<PublicKey> {
    std::thread_local! {
        static KNOWN: RefCell<BTreeMap<[u8; 32], Option<PublicKey>>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| *known.entry(secret.0).or_insert_with(derive))
}
