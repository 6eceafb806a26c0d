//! Signatures of Data and Interests.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::name::Name;
use super::tlv::{self, Reader, Writer};
use super::{Error, types};

/// Values of SignatureType.
pub mod signature_type {
    pub const DIGEST_SHA256: u64 = 0;
    pub const ECDSA_SHA256: u64 = 3;
    pub const HMAC_SHA256: u64 = 4;
}

/// The longest signature that can be made: ECDSA on P-256, in DER. Any length can be read.
const MAX_SIGNATURE: usize = 72;

/// Says which key made a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyLocator<'a> {
    Name(Name<'a>),
    Digest(&'a [u8]),
}

/// What a packet says about its signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SignatureInfo<'a> {
    /// One of [`signature_type`].
    pub kind: u64,
    pub key: Option<KeyLocator<'a>>,
    /// Interests only, against replay.
    pub nonce: Option<&'a [u8]>,
    /// Interests only: milliseconds since 1970.
    pub time_ms: Option<u64>,
    /// Interests only.
    pub sequence: Option<u64>,
    /// Certificates only: the value of the ValidityPeriod.
    pub validity: Option<&'a [u8]>,
}

impl<'a> SignatureInfo<'a> {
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
    pub info: SignatureInfo<'a>,
    pub value: &'a [u8],
    /// The signed bytes are these parts, joined.
    pub covered: [&'a [u8]; 2],
}

impl Signature<'_> {
    /// Whether this is CCN-lite's stand-in for a signature: type 0 with no value.
    pub fn is_empty(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256 && self.value.is_empty()
    }

    /// Whether this is a DigestSha256, and the right one.
    pub fn is_valid_digest(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256 && self.value == sha256(&self.covered)
    }

    /// Whether this is a DigestSha256, but the wrong one.
    pub fn is_wrong_digest(&self) -> bool {
        self.info.kind == signature_type::DIGEST_SHA256
            && !self.is_empty()
            && !self.is_valid_digest()
    }

    /// Whether this is an HMAC-SHA256 under `secret`. Compares in constant time.
    pub fn is_valid_hmac(&self, secret: &[u8]) -> bool {
        self.info.kind == signature_type::HMAC_SHA256
            && hmac(secret, &self.covered).is_some_and(|mac| mac.verify_slice(self.value).is_ok())
    }
}

/// A key that signs at once. For a slow one, see [`crate::Data::emit_unsigned`].
pub trait SigningKey {
    /// The signature type and key locator to put in the packet.
    fn info(&self) -> SignatureInfo<'_>;

    /// Signs `parts`, joined, into `signature` (72 bytes), and returns the length used.
    fn sign(&self, parts: &[&[u8]], signature: &mut [u8]) -> Option<usize>;
}

/// A shared secret for HMAC-SHA256, and the name by which the verifier finds it.
#[derive(Clone, Copy)]
pub struct HmacKey<'a> {
    pub name: Name<'a>,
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
    /// DigestSha256, which shows damage but not who made the packet.
    Digest,
    Key(&'a dyn SigningKey),
}

impl<'a> Signer<'a> {
    pub fn info(self) -> SignatureInfo<'a> {
        match self {
            Self::Empty | Self::Digest => SignatureInfo::new(signature_type::DIGEST_SHA256, None),
            Self::Key(key) => key.info(),
        }
    }

    /// Appends the signature over `before` and everything written from `start` on.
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
