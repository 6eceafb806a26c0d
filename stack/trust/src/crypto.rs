//! The primitives: those that a port supplies, and the constructions on top of them.

use ccm::consts::{U8, U13};
use ccm::{AeadInOut, Ccm};
use dsme_lora::{Aes, Cipher, Key};
use hkdf::Hkdf;
use sha2::{Digest, Sha256};

use crate::{PublicKey, SecretKey, Signature};

/// P-256 and AES. Each gives `None` or false for a scalar or point that is not valid.
pub trait Crypto {
    fn public_key(&self, secret: &SecretKey) -> Option<PublicKey>;

    /// Both coordinates of a key, x first.
    fn decompress(&self, key: &PublicKey) -> Option<[u8; 64]>;

    /// ECDH, with a point of which only the x coordinate is known.
    fn agree(&self, secret: &SecretKey, x: &[u8; 32]) -> Option<[u8; 32]>;

    /// ECDSA with SHA-256 over the parts, joined. It must be deterministic (RFC 6979), because one
    /// name must always have the same Data.
    fn sign(&self, secret: &SecretKey, parts: &[&[u8]]) -> Option<Signature>;

    fn verify(&self, key: &PublicKey, parts: &[&[u8]], signature: &Signature) -> bool;

    fn aes(&self) -> Aes;
}

/// SHA-256 of the parts, joined.
pub fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    parts.iter().for_each(|part| hash.update(part));
    hash.finalize().into()
}

/// HKDF-SHA-256 without a salt. `info` starts with a phrase that no other use has.
pub(crate) fn derive<const N: usize>(secret: &[u8], info: &[&[u8]]) -> [u8; N] {
    let mut key = [0; N];
    let fitted = Hkdf::<Sha256>::new(None, secret).expand_multi_info(info, &mut key);
    debug_assert!(fitted.is_ok());
    key
}

pub(crate) const TAG_LEN: usize = 8;

/// AES-CCM-16-64-128, as COSE calls it, for one message.
pub(crate) struct Aead<'a> {
    pub aes: Aes,
    pub key: &'a Key,
    pub nonce: [u8; 13],
    pub associated: &'a [u8],
}

impl Aead<'_> {
    fn ccm(&self) -> Ccm<Cipher<'_>, U8, U13> {
        Cipher::new(self.aes, self.key).into()
    }

    /// Encrypts all of `message` but its last [`TAG`] bytes, and puts the tag there.
    pub fn seal(&self, message: &mut [u8]) -> Option<()> {
        let (text, tag) = message.split_last_chunk_mut::<TAG_LEN>()?;
        let made =
            (self.ccm()).encrypt_inout_detached(&self.nonce.into(), self.associated, text.into());
        *tag = made.ok()?.into();
        Some(())
    }

    pub fn open<'m>(&self, message: &'m mut [u8]) -> Option<&'m [u8]> {
        let (text, tag) = message.split_last_chunk_mut::<TAG_LEN>()?;
        let (nonce, tag) = (self.nonce.into(), (*tag).into());
        (self.ccm())
            .decrypt_inout_detached(&nonce, self.associated, text.into(), &tag)
            .ok()?;
        Some(text)
    }
}
