//! Short keyed digests, which replace the node entries of an access list that would otherwise be
//! too long.
//!
//! Only the site and the one gateway know the key. An attacker therefore cannot search offline for
//! a key or a name that matches a digest, and must try one guess at a time over the radio.

use dsme_lora::ExtendedAddress;

use crate::symmetric::derive;
use crate::{Crypto, Identity, PublicKey, SecretKey};

/// The 40-bit digest of one node.
///
/// The first 28 bits bind the node's name to its radio address, which is all that a gateway knows
/// at registration. The other 12 bind the name to the node's whole identity, which the handshake
/// reveals.
pub type Digest = [u8; 5];

/// The bits of a digest's first four octets that depend on the address and the name alone.
const NAME_BITS: u32 = !0xF;

/// Returns the bucket of an address. A gateway compares a node only with the digests in that
/// bucket.
pub fn bucket_of(address: ExtendedAddress) -> u8 {
    address.0 as u8
}

/// The key of the digests in one gateway's access list.
#[derive(Clone)]
pub struct DigestKey([u8; 16]);

impl DigestKey {
    /// Derives the key by ECDH. The site and the gateway each pass their own secret key and the
    /// other's public key. Returns `None` if a key is invalid.
    pub fn agree(crypto: &dyn Crypto, own: &SecretKey, other: &PublicKey) -> Option<Self> {
        let shared = crypto.agree(own, other.x())?;
        Some(Self(derive(&shared, &[b"LoRa-ICN digest key 1"])))
    }

    /// Computes the digest that admits the board with this identity under this name.
    pub fn digest(&self, identity: &Identity, name: &str) -> Digest {
        let [high, low]: [u8; 2] = derive(&self.0, &[b"identity", &identity.0, name.as_bytes()]);
        let start = self.name_bits(identity.address(), name) | u32::from(high) & !NAME_BITS;
        let [a, b, c, d] = start.to_be_bytes();
        [a, b, c, d, low]
    }

    /// Returns a predicate that tests whether a digest admits this address under this name.
    pub fn matcher(
        &self,
        address: ExtendedAddress,
        name: &str,
    ) -> impl Fn(&Digest) -> bool + use<> {
        let wanted = self.name_bits(address, name);
        move |&[a, b, c, d, _]| u32::from_be_bytes([a, b, c, d]) & NAME_BITS == wanted
    }

    fn name_bits(&self, address: ExtendedAddress, name: &str) -> u32 {
        let info = [b"name", &address.0.to_be_bytes()[..], name.as_bytes()];
        u32::from_be_bytes(derive(&self.0, &info)) & NAME_BITS
    }
}
