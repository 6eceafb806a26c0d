//! The hash by which the forwarder compares nonces and Interests without storing them in full.

use core::hash::Hasher as _;

use hash32::{FnvHasher, Hasher as _};

/// Returns the 32-bit FNV-1a hash of the concatenation of `parts`.
pub(super) fn fingerprint(parts: &[&[u8]]) -> u32 {
    let mut hasher = FnvHasher::default();
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish32()
}
