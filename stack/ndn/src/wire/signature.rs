//! Signatures of Data and Interests.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::name::Name;
use super::tlv::{self, Reader, Writer};
use super::{Error, types};

/// The values of SignatureType that this project uses.
pub mod signature_type {
    /// DigestSha256: a hash, without a key.
    pub const DIGEST_SHA256: u64 = 0;
    /// SignatureSha256WithEcdsa.
    pub const ECDSA_SHA256: u64 = 3;
    /// SignatureHmacWithSha256.
    pub const HMAC_SHA256: u64 = 4;
}

/// The longest signature that can be made, which is ECDSA on P-256 in DER. A signature of any
/// length can be parsed.
const MAX_SIGNATURE: usize = 72;

/// Identifies the key that made a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyLocator<'a> {
    /// The name of the key or its certificate.
    Name(Name<'a>),
    /// A digest of the key.
    Digest(&'a [u8]),
}

/// The SignatureInfo of a Data packet, or the InterestSignatureInfo of an Interest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SignatureInfo<'a> {
    /// The SignatureType: one of [`signature_type`].
    pub kind: u64,
    /// The KeyLocator.
    pub key: Option<KeyLocator<'a>>,
    /// The SignatureNonce, which protects an Interest against replay.
    pub nonce: Option<&'a [u8]>,
    /// The SignatureTime of an Interest, in milliseconds since 1970.
    pub time_ms: Option<u64>,
    /// The SignatureSeqNum of an Interest.
    pub sequence: Option<u64>,
    /// The encoded value of a certificate's ValidityPeriod.
    pub validity: Option<&'a [u8]>,
}

impl<'a> SignatureInfo<'a> {
    /// Makes a SignatureInfo that has only a type and a key locator.
    pub fn new(kind: u64, key: Option<KeyLocator<'a>>) -> Self {
        Self {
            kind,
            key,
            ..Self::default()
        }
    }

    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        const ORDER: [u32; 6] = [
            types::SIGNATURE_TYPE,
            types::KEY_LOCATOR,
            types::SIGNATURE_NONCE,
            types::SIGNATURE_TIME,
            types::SIGNATURE_SEQ_NUM,
            types::VALIDITY_PERIOD,
        ];
        let [kind, key, nonce, time, sequence, validity] = tlv::fields(bytes, &ORDER)?;
        let key = match key.and_then(|key| Reader::new(key).next()).transpose()? {
            None => None,
            Some((types::NAME, name)) => Some(KeyLocator::Name(Name::parse(name)?)),
            Some((types::KEY_DIGEST, digest)) => Some(KeyLocator::Digest(digest)),
            Some((other, _)) => return Err(Error::Unexpected(other)),
        };
        Ok(Self {
            kind: tlv::uint(kind.ok_or(Error::Missing(types::SIGNATURE_TYPE))?)?,
            key,
            nonce,
            time_ms: tlv::optional_uint(time)?,
            sequence: tlv::optional_uint(sequence)?,
            validity,
        })
    }

    pub(crate) fn write(&self, element: u32, writer: &mut Writer) {
        writer.nested(element, |writer| {
            writer.put_uint(types::SIGNATURE_TYPE, self.kind);
            if let Some(key) = self.key {
                let (kind, value) = match key {
                    KeyLocator::Name(name) => (types::NAME, name.as_bytes()),
                    KeyLocator::Digest(digest) => (types::KEY_DIGEST, digest),
                };
                writer.nested(types::KEY_LOCATOR, |writer| writer.put(kind, value));
            }
            if let Some(nonce) = self.nonce {
                writer.put(types::SIGNATURE_NONCE, nonce);
            }
            writer.put_optional_uint(types::SIGNATURE_TIME, self.time_ms);
            writer.put_optional_uint(types::SIGNATURE_SEQ_NUM, self.sequence);
            if let Some(validity) = self.validity {
                writer.put(types::VALIDITY_PERIOD, validity);
            }
        });
    }
}

/// The signature of a parsed packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature<'a> {
    /// The signature's type and key.
    pub info: SignatureInfo<'a>,
    /// The SignatureValue.
    pub value: &'a [u8],
    /// The signed bytes, which are the concatenation of these parts.
    pub covered: [&'a [u8]; 2],
}

impl Signature<'_> {
    /// Whether this is the placeholder that CCN-lite sends: type 0 with an empty value.
    pub fn is_empty(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256 && self.value.is_empty()
    }

    /// Whether this is a DigestSha256 that is correct.
    pub fn is_valid_digest(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256 && self.value == sha256(&self.covered)
    }

    /// Whether this is a DigestSha256 that is wrong.
    pub(crate) fn is_wrong_digest(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256
            && !self.is_empty()
            && !self.is_valid_digest()
    }

    /// Whether this is a correct HMAC-SHA256 under `secret`. The comparison takes constant time.
    pub fn is_valid_hmac(&self, secret: &[u8]) -> bool {
        self.info.kind == signature_type::HMAC_SHA256
            && hmac(secret, &self.covered).is_some_and(|mac| mac.verify_slice(self.value).is_ok())
    }
}

/// A key that signs synchronously. For an asynchronous one, see [`crate::Data::emit_unsigned`].
pub trait SigningKey {
    /// Returns the signature type and key locator to put into the packet.
    fn info(&self) -> SignatureInfo<'_>;

    /// Signs the concatenation of `parts` into `signature`, which has 72 bytes, and returns the
    /// length used.
    fn sign(&self, parts: &[&[u8]], signature: &mut [u8]) -> Option<usize>;
}

/// A key for HMAC-SHA256.
#[derive(Clone, Copy)]
pub struct HmacKey<'a> {
    /// The name in the KeyLocator, by which the verifier finds the key.
    pub name: Name<'a>,
    /// The shared secret.
    pub secret: &'a [u8],
}

impl SigningKey for HmacKey<'_> {
    fn info(&self) -> SignatureInfo<'_> {
        let key = KeyLocator::Name(self.name);
        SignatureInfo::new(signature_type::HMAC_SHA256, Some(key))
    }

    fn sign(&self, parts: &[&[u8]], signature: &mut [u8]) -> Option<usize> {
        let tag = hmac(self.secret, parts)?.finalize().into_bytes();
        signature.get_mut(..tag.len())?.copy_from_slice(&tag);
        Some(tag.len())
    }
}

/// How to sign a packet. Keys are behind a trait so that firmware links only those it uses.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Signer<'a> {
    /// Type 0 with an empty value, as CCN-lite sends. It protects nothing.
    Empty,
    /// DigestSha256, which detects damage but does not authenticate the producer.
    Digest,
    /// A signature made with this key.
    Key(&'a dyn SigningKey),
}

impl<'a> Signer<'a> {
    /// Returns the SignatureInfo that this signer puts into a packet.
    pub fn info(self) -> SignatureInfo<'a> {
        match self {
            Self::Empty | Self::Digest => SignatureInfo::new(signature_type::DIGEST_SHA256, None),
            Self::Key(key) => key.info(),
        }
    }

    /// Appends the signature of `before` and everything that `writer` holds from `start` on.
    pub(crate) fn append(self, element: u32, before: &[u8], start: usize, writer: &mut Writer) {
        let parts = [before, &writer.written()[start..]];
        match self {
            Self::Empty => writer.put(element, &[]),
            Self::Digest => writer.put(element, &sha256(&parts)),
            Self::Key(key) => {
                let mut room = [0; MAX_SIGNATURE];
                match key.sign(&parts, &mut room).and_then(|len| room.get(..len)) {
                    Some(signature) => writer.put(element, signature),
                    None => writer.fail(Error::Signing),
                }
            }
        }
    }
}

pub(crate) fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    parts.iter().for_each(|part| hash.update(part));
    hash.finalize().into()
}

fn hmac(secret: &[u8], parts: &[&[u8]]) -> Option<Hmac<Sha256>> {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret).ok()?;
    parts.iter().for_each(|part| mac.update(part));
    Some(mac)
}
