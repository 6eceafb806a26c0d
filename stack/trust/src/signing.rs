//! Signing NDN packets, and checking their signatures.

use core::cell::Cell;

use ndn::{HmacKey, KeyLocator, NameBuf, SignatureInfo, SigningKey, signature_type};

use crate::{Crypto, PublicKey, SecretKey, Signature};

/// The name of a certificate, which is how a packet names the key that signed it.
pub type CertificateName = NameBuf<104>;

fn ecdsa_info(locator: &CertificateName) -> SignatureInfo<'_> {
    let key = KeyLocator::Name(locator.as_name());
    SignatureInfo::new(signature_type::ECDSA_SHA256, Some(key))
}

/// A secret key that signs packets.
pub struct EcdsaSigner<'a> {
    crypto: &'a dyn Crypto,
    secret: &'a SecretKey,
    locator: CertificateName,
    last: Cell<Option<Signature>>,
}

impl<'a> EcdsaSigner<'a> {
    pub fn new(crypto: &'a dyn Crypto, secret: &'a SecretKey, locator: CertificateName) -> Self {
        Self {
            crypto,
            secret,
            locator,
            last: Cell::new(None),
        }
    }

    /// The signature of the last packet, from which a [`Presigned`] makes that packet again.
    pub fn last_signature(&self) -> Option<Signature> {
        self.last.get()
    }
}

impl SigningKey for EcdsaSigner<'_> {
    fn info(&self) -> SignatureInfo<'_> {
        ecdsa_info(&self.locator)
    }

    fn sign(&self, parts: &[&[u8]], signature: &mut [u8]) -> Option<usize> {
        self.last.set(self.crypto.sign(self.secret, parts));
        self.last_signature()?.to_der(signature)
    }
}

/// A signature that was made elsewhere, to be put back on its packet.
pub struct Presigned {
    pub locator: CertificateName,
    pub signature: Signature,
}

impl SigningKey for Presigned {
    fn info(&self) -> SignatureInfo<'_> {
        ecdsa_info(&self.locator)
    }

    fn sign(&self, _: &[&[u8]], signature: &mut [u8]) -> Option<usize> {
        self.signature.to_der(signature)
    }
}

impl PublicKey {
    /// Whether a packet's signature is this key's.
    pub fn has_signed(&self, crypto: &dyn Crypto, signature: &ndn::Signature<'_>) -> bool {
        signature.info.kind == signature_type::ECDSA_SHA256
            && Signature::from_der(signature.value)
                .is_some_and(|value| crypto.verify(self, &signature.covered, &value))
    }
}

/// The secret that a site's gateways share with its sink, for triggers, acknowledgements and time.
#[derive(Clone, PartialEq, Eq)]
pub struct SinkKey(pub [u8; 32]);

impl SinkKey {
    /// For [`ndn::Signer::Key`].
    pub fn hmac(&self) -> HmacKey<'_> {
        HmacKey {
            name: ndn::Name::parse(b"\x08\x04sink\x08\x03KEY").unwrap_or_default(),
            secret: &self.0,
        }
    }

    pub fn has_signed(&self, signature: &ndn::Signature<'_>) -> bool {
        signature.is_valid_hmac(&self.0)
    }
}

impl core::fmt::Debug for SinkKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("SinkKey")
    }
}
