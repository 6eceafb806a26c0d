//! Hashing, key derivation and authenticated encryption.

use ccm::consts::{U8, U13};
use ccm::{AeadInOut, Ccm};
use dsme_lora::{Aes, Cipher, Key};
use hkdf::Hkdf;
use sha2::{Digest, Sha256};

/// Returns the SHA-256 of the concatenation of `parts`.
pub fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    parts.iter().for_each(|part| hash.update(part));
    hash.finalize().into()
}

/// Derives a key with HKDF-SHA-256 and no salt. `info` must start with a string that no other use
/// shares.
pub(crate) fn derive<const N: usize>(secret: &[u8], info: &[&[u8]]) -> [u8; N] {
    let mut key = [0; N];
    let fitted = Hkdf::<Sha256>::new(None, secret).expand_multi_info(info, &mut key);
    debug_assert!(fitted.is_ok());
    key
}

/// The length of an AES-CCM authentication tag.
pub(crate) const TAG_LEN: usize = 8;

/// The parameters for encrypting or decrypting one message with AES-CCM-16-64-128, as COSE names
/// it.
pub(crate) struct Aead<'a> {
    pub(crate) aes: Aes,
    pub(crate) key: &'a Key,
    pub(crate) nonce: [u8; 13],
    pub(crate) associated: &'a [u8],
}

impl Aead<'_> {
    fn ccm(&self) -> Ccm<Cipher<'_>, U8, U13> {
        Cipher::new(self.aes, self.key).into()
    }

    /// Encrypts all but the last [`TAG_LEN`] bytes of `message` in place, and writes the tag into
    /// those bytes.
    pub(crate) fn seal(&self, message: &mut [u8]) -> Option<()> {
        let (text, tag) = message.split_last_chunk_mut::<TAG_LEN>()?;
        let made =
            (self.ccm()).encrypt_inout_detached(&self.nonce.into(), self.associated, text.into());
        *tag = made.ok()?.into();
        Some(())
    }

    /// Checks the tag at the end of `message`, decrypts the rest in place and returns the
    /// plaintext.
    pub(crate) fn open<'m>(&self, message: &'m mut [u8]) -> Option<&'m [u8]> {
        let (text, tag) = message.split_last_chunk_mut::<TAG_LEN>()?;
        let (nonce, tag) = (self.nonce.into(), (*tag).into());
        (self.ccm())
            .decrypt_inout_detached(&nonce, self.associated, text.into(), &tag)
            .ok()?;
        Some(text)
    }
}
