//! [`Crypto`] in the shape that lakers wants.

use hkdf::Hkdf;
use lakers::{BytesMaxBuffer, BytesMaxInfoBuffer, EDHOCError, EdhocMessageBuffer};
use sha2::Sha256;

use crate::crypto::{Envelope, TAG};
use crate::{Crypto, SecretKey, sha256};

pub struct Primitives<'a> {
    crypto: &'a dyn Crypto,
    /// lakers has no way to hear of a point that is not on the curve, so it is noted here.
    failed: bool,
}

impl<'a> Primitives<'a> {
    /// Runs a step of lakers, whose result counts only if every primitive succeeded.
    /// A step takes kilobytes of stack, so no two may be inlined into one frame.
    #[inline(never)]
    pub fn run<T>(
        crypto: &'a dyn Crypto,
        step: impl FnOnce(&mut Self) -> Result<T, EDHOCError>,
    ) -> Option<T> {
        let mut primitives = Self {
            crypto,
            failed: false,
        };
        step(&mut primitives).ok().filter(|_| !primitives.failed)
    }

    fn envelope<'e>(
        &self,
        key: &'e [u8; 16],
        nonce: &[u8; 13],
        associated: &'e [u8],
    ) -> Envelope<'e> {
        Envelope {
            aes: self.crypto.aes(),
            key,
            nonce: *nonce,
            associated,
        }
    }
}

/// Not inlined: making the key is the deepest point of a node's stack, and this need not be under it.
#[inline(never)]
fn expand(hkdf: &Hkdf<Sha256>, info: &[u8], output: &mut [u8]) -> bool {
    hkdf.expand(info, output).is_ok()
}

impl core::fmt::Debug for Primitives<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Primitives")
    }
}

impl lakers::CryptoTrait for Primitives<'_> {
    fn sha256_digest(&mut self, message: &BytesMaxBuffer, len: usize) -> [u8; 32] {
        sha256(&[&message[..len]])
    }

    #[inline(never)]
    fn hkdf_expand(
        &mut self,
        prk: &[u8; 32],
        info: &BytesMaxInfoBuffer,
        info_len: usize,
        len: usize,
    ) -> BytesMaxBuffer {
        let mut output = [0; _];
        let hkdf = Hkdf::<Sha256>::from_prk(prk);
        self.failed |= !hkdf
            .as_ref()
            .is_ok_and(|it| expand(it, &info[..info_len], &mut output[..len]));
        output
    }

    #[inline(never)]
    fn hkdf_extract(&mut self, salt: &[u8; 32], secret: &[u8; 32]) -> [u8; 32] {
        Hkdf::<Sha256>::extract(Some(salt), secret).0.into()
    }

    #[inline(never)]
    fn aes_ccm_encrypt_tag_8(
        &mut self,
        key: &[u8; 16],
        nonce: &[u8; 13],
        associated: &[u8],
        text: &EdhocMessageBuffer,
    ) -> EdhocMessageBuffer {
        let mut message = *text;
        let envelope = self.envelope(key, nonce, associated);
        self.failed |= message.extend_from_slice(&[0; TAG]).is_err()
            || envelope.seal(&mut message.content[..message.len]).is_none();
        message
    }

    #[inline(never)]
    fn aes_ccm_decrypt_tag_8(
        &mut self,
        key: &[u8; 16],
        nonce: &[u8; 13],
        associated: &[u8],
        sealed: &EdhocMessageBuffer,
    ) -> Result<EdhocMessageBuffer, EDHOCError> {
        let mut message = *sealed;
        let text = self
            .envelope(key, nonce, associated)
            .open(&mut message.content[..sealed.len]);
        message.len = text.ok_or(EDHOCError::MacVerificationFailed)?.len();
        Ok(message)
    }

    fn p256_ecdh(&mut self, secret: &[u8; 32], x: &[u8; 32]) -> [u8; 32] {
        let shared = self.crypto.agree(&SecretKey(*secret), x);
        self.failed |= shared.is_none();
        shared.unwrap_or_default()
    }

    // The steps that are used here get their ephemeral keys from the caller, and call neither.
    fn get_random_byte(&mut self) -> u8 {
        self.failed = true;
        0
    }

    fn p256_generate_key_pair(&mut self) -> ([u8; 32], [u8; 32]) {
        self.failed = true;
        Default::default()
    }
}
