//! The keys that sign NDN packets and verify their signatures.

use core::cell::Cell;

use ndn::{HmacKey, KeyLocator, NameBuf, SignatureInfo, SigningKey, signature_type};

use crate::{Crypto, PublicKey, SecretKey, Signature};

/// The name of a certificate. A signed packet carries it as its KeyLocator.
pub type CertificateName = NameBuf<104>;

fn ecdsa_info(locator: &CertificateName) -> SignatureInfo<'_> {
    let key = KeyLocator::Name(locator.as_name());
    SignatureInfo::new(signature_type::ECDSA_SHA256, Some(key))
}

/// Signs NDN packets with a secret key, and remembers the last signature.
pub struct EcdsaSigner<'a> {
    crypto: &'a dyn Crypto,
    secret: &'a SecretKey,
    locator: CertificateName,
    last: Cell<Option<Signature>>,
}

impl<'a> EcdsaSigner<'a> {
    /// Makes a signer that puts `locator`, the name of the key's certificate, into each packet.
    pub fn new(crypto: &'a dyn Crypto, secret: &'a SecretKey, locator: CertificateName) -> Self {
        Self {
            crypto,
            secret,
            locator,
            last: Cell::new(None),
        }
    }

    /// Returns the signature of the last packet signed. [`Presigned`] can rebuild that packet from
    /// it.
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

/// A signature that was made elsewhere. Using it as the signing key rebuilds the packet that was
/// signed.
pub struct Presigned {
    /// The name of the signer's certificate.
    pub locator: CertificateName,
    /// The signature to put on the packet.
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
    /// Whether a packet's signature is a valid ECDSA signature by this key.
    pub fn has_signed(&self, crypto: &dyn Crypto, signature: &ndn::Signature<'_>) -> bool {
        signature.info.kind == signature_type::ECDSA_SHA256
            && Signature::from_der(signature.value)
                .is_some_and(|value| crypto.verify(self, &signature.covered, &value))
    }
}

/// The HMAC key that a site's gateways share with its sink. It authenticates triggers,
/// acknowledgements and the time.
#[derive(Clone, PartialEq, Eq)]
pub struct SinkKey(pub [u8; 32]);

impl SinkKey {
    /// Returns the key in the form that [`ndn::Signer::Key`] takes.
    pub fn hmac(&self) -> HmacKey<'_> {
        HmacKey {
            name: ndn::Name::parse(b"\x08\x04sink\x08\x03KEY").unwrap_or_default(),
            secret: &self.0,
        }
    }

    /// Whether a packet's signature is a valid HMAC under this key.
    pub fn has_signed(&self, signature: &ndn::Signature<'_>) -> bool {
        signature.is_valid_hmac(&self.0)
    }
}

impl core::fmt::Debug for SinkKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("SinkKey")
    }
}
