//! Short keyed digests, which stand for the nodes of a list that is too long to hold in full.
//!
//! Only the site and the one gateway know the key. So nobody can search for a key or a name that
//! fits a digest, except by asking that gateway over the radio, one guess at a time.

use dsme_lora::ExtendedAddress;

use crate::crypto::derive;
use crate::{Crypto, Identity, PublicKey, SecretKey};

/// A node's digest. The first 28 bits bind its name to its radio address, which is all that a
/// gateway knows at registration. The other 12 bind its whole identity, which a handshake shows.
pub type Digest = [u8; 5];

/// The bits of a digest's first four octets that depend on the address and the name alone.
const NAME_BITS: u32 = !0xF;

/// A gateway compares a node only with the digests in the bucket of its address.
pub fn bucket_of(address: ExtendedAddress) -> u8 {
    address.0 as u8
}

/// The key of the digests in one gateway's charter.
#[derive(Clone)]
pub struct DigestKey([u8; 16]);

impl DigestKey {
    /// The site and the gateway each work it out from their own secret key and the other's public
    /// key. None if a key is not valid.
    pub fn agree(crypto: &dyn Crypto, own: &SecretKey, other: &PublicKey) -> Option<Self> {
        let shared = crypto.agree(own, other.x())?;
        Some(Self(derive(&shared, &[b"LoRa-ICN digest key 1"])))
    }

    pub fn digest(&self, identity: &Identity, name: &str) -> Digest {
        let [high, low]: [u8; 2] = derive(&self.0, &[b"identity", &identity.0, name.as_bytes()]);
        let start = self.name_bits(identity.address(), name) | u32::from(high) & !NAME_BITS;
        let [a, b, c, d] = start.to_be_bytes();
        [a, b, c, d, low]
    }

    /// Gives a test of whether a digest lists this address under this name.
    pub fn matcher(&self, address: ExtendedAddress, name: &str) -> impl Fn(&Digest) -> bool + use<> {
        let wanted = self.name_bits(address, name);
        move |&[a, b, c, d, _]| u32::from_be_bytes([a, b, c, d]) & NAME_BITS == wanted
    }

    fn name_bits(&self, address: ExtendedAddress, name: &str) -> u32 {
        let info = [b"name", &address.0.to_be_bytes()[..], name.as_bytes()];
        u32::from_be_bytes(derive(&self.0, &info)) & NAME_BITS
    }
}
