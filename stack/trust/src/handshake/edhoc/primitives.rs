//! Adapts [`Crypto`] to the cryptography trait of the `lakers` crate.

use hkdf::Hkdf;
use lakers::{BytesMaxBuffer, BytesMaxInfoBuffer, EDHOCError, EdhocMessageBuffer};
use sha2::Sha256;

use crate::symmetric::{Aead, TAG_LEN};
use crate::{Crypto, SecretKey, sha256};

/// The cryptographic backend for one step of `lakers`.
pub(super) struct Primitives<'a> {
    crypto: &'a dyn Crypto,
    /// Whether any primitive has failed. The trait cannot return an error, for example for a point
    /// that is not on the curve, so it is recorded here.
    failed: bool,
}

impl<'a> Primitives<'a> {
    /// Runs one step of `lakers`, and returns its result only if every primitive succeeded.
    ///
    /// A step takes kilobytes of stack, so two steps must never be inlined into one stack frame.
    #[inline(never)]
    pub(super) fn run<T>(
        crypto: &'a dyn Crypto,
        step: impl FnOnce(&mut Self) -> Result<T, EDHOCError>,
    ) -> Option<T> {
        let mut primitives = Self {
            crypto,
            failed: false,
        };
        step(&mut primitives).ok().filter(|_| !primitives.failed)
    }

    fn aead<'e>(&self, key: &'e [u8; 16], nonce: &[u8; 13], associated: &'e [u8]) -> Aead<'e> {
        Aead {
            aes: self.crypto.aes(),
            key,
            nonce: *nonce,
            associated,
        }
    }
}

/// Runs HKDF-Expand. It is not inlined, because setting up the HMAC key is the deepest point of a
/// node's stack, and this function's locals need not be live then.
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
        let aead = self.aead(key, nonce, associated);
        self.failed |= message.extend_from_slice(&[0; TAG_LEN]).is_err()
            || aead.seal(&mut message.content[..message.len]).is_none();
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
            .aead(key, nonce, associated)
            .open(&mut message.content[..sealed.len]);
        message.len = text.ok_or(EDHOCError::MacVerificationFailed)?.len();
        Ok(message)
    }

    fn p256_ecdh(&mut self, secret: &[u8; 32], x: &[u8; 32]) -> [u8; 32] {
        let shared = self.crypto.agree(&SecretKey(*secret), x);
        self.failed |= shared.is_none();
        shared.unwrap_or_default()
    }

    // The steps that this crate uses get their ephemeral keys from the caller, so they call neither
    // of these two methods.
    fn get_random_byte(&mut self) -> u8 {
        self.failed = true;
        0
    }

    fn p256_generate_key_pair(&mut self) -> ([u8; 32], [u8; 32]) {
        self.failed = true;
        Default::default()
    }
}

#[cfg(test)]
mod tests {
    use lakers::{Credential, EdhocBuffer, WaitM2, WaitM4};

    use super::*;
    use crate::SoftwareCrypto;

    fn bytes(text: &str) -> EdhocMessageBuffer {
        EdhocMessageBuffer::from_hex(text)
    }

    fn array(text: &str) -> [u8; 32] {
        bytes(text).as_slice().try_into().unwrap()
    }

    /// The trace of RFC 9529, section 3, which uses every primitive.
    #[test]
    fn the_published_trace_is_accepted() {
        let first =
            bytes("0382060258208af6f430ebe18d34184017a9a11bf511c8dff8f834730b96c1b7c8dbca2fc3b637");
        let second = bytes(
            "582b419701d7f00a26c2dc587a36dd752549f33763c893422c8ea0f955a13a4ff5d59862a1eef9e0e7e1886fcd",
        );
        let claims = bytes(
            "a2026b6578616d706c652e65647508a101a501020241322001215820bbc34960526ea4d32e940cad2a234148\
             ddc21791a12afbcbac93622046dd44f02258204519e257236b2a0ce2023f0931f1f386ca7afda64fcde0108c\
             224c51eabf6072",
        );
        let own = array("fb13adeb6518cee5f88417660841142e830a81fe334380a953406a1305e8706b");
        let wait_m2 = WaitM2 {
            x: array("368ec1f69aeb659ba37d5a8d45b21bdc0299dceaa8ef235f3ca42ce3530f9525"),
            h_message_1: sha256(&[first.as_slice()]),
        };
        let finished = Primitives::run(&SoftwareCrypto, |it| {
            let key = claims.as_slice()[28..60].try_into().unwrap();
            let credential =
                Credential::new_ccs(EdhocBuffer::new_from_slice(claims.as_slice()).unwrap(), key);
            let (state, ..) = lakers::i_parse_message_2(&wait_m2, it, &second)?;
            let mut wait_m4 = WaitM4 {
                prk_4e3m: lakers::i_verify_message_2(&state, it, credential, &own)?.prk_4e3m,
                th_4: array("c902b1e3a4326c93c5551f5f3aa6c5ecc0246806765612e52b5d99e6059d6b6e"),
                prk_out: [0; 32],
                prk_exporter: [0; 32],
            };
            lakers::i_process_message_4(&mut wait_m4, it, &bytes("4828c966b7ca304f83"))
        });
        assert!(finished.is_some());
    }
}
