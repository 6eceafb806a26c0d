//! Keys, signatures and identities, and their text forms.

use core::fmt;
use core::str::FromStr;

use der::asn1::{SequenceRef, UintRef};
use der::{Decode, Encode, Reader, SliceReader};
use dsme_lora::ExtendedAddress;

use crate::sha256;

/// A P-256 secret key: a big-endian scalar.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretKey(pub [u8; 32]);

impl SecretKey {
    /// Draws a key for a single use, without validating it. About one in four billion is not a
    /// valid scalar, and that use then fails.
    pub fn ephemeral(random: &mut dyn FnMut() -> u64) -> Self {
        Self(random_bytes(random))
    }
}

pub(crate) fn random_bytes<const N: usize>(random: &mut dyn FnMut() -> u64) -> [u8; N] {
    let mut bytes = [0; N];
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&random().to_le_bytes()[..chunk.len()]);
    }
    bytes
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey")
    }
}

/// A P-256 public key: a point, compressed as in SEC 1. Its text form is 66 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey(pub [u8; 33]);

impl PublicKey {
    /// Builds a key from its x coordinate and the parity of y, without checking that the point is
    /// on the curve.
    pub fn from_x(x: &[u8; 32], y_is_odd: bool) -> Self {
        let mut key = [2 + u8::from(y_is_odd); 33];
        key[1..].copy_from_slice(x);
        Self(key)
    }

    /// Returns the x coordinate.
    pub fn x(&self) -> &[u8; 32] {
        let [_, x @ ..] = &self.0;
        x
    }

    /// Computes the identity of the board that has this key.
    pub fn identity(&self) -> Identity {
        let hash = sha256(&[&self.0]);
        Identity(core::array::from_fn(|at| hash[at]))
    }
}

/// The keys that a board needs to take part in a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The board's own secret key.
    pub secret: SecretKey,
    /// The site's public key, which is the trust anchor.
    pub anchor: PublicKey,
}

/// Identifies a board: the first 16 bytes of the SHA-256 of its [`PublicKey`].
///
/// The text form is four groups of eight hexadecimal digits, so that no spreadsheet converts it to
/// a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(pub [u8; 16]);

/// The component that identifies a key in the name of its certificate.
pub type KeyId = [u8; 8];

impl Identity {
    /// Returns the key id, which is the first 8 bytes of the identity.
    pub fn key_id(&self) -> KeyId {
        core::array::from_fn(|at| self.0[at])
    }

    /// Returns the board's EUI-64: the key id, marked as an individual and locally administered
    /// address.
    pub fn address(&self) -> ExtendedAddress {
        ExtendedAddress(u64::from_be_bytes(self.key_id()) & !(3 << 56) | 2 << 56)
    }
}

/// The text is not a valid identity or public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The text is not an [`Identity`].
    #[error("an identity has 32 hexadecimal digits: copy it from the board's `status`")]
    Identity,
    /// The text is not a [`PublicKey`].
    #[error("a public key has 66 hexadecimal digits and starts with 02 or 03")]
    Key,
}

fn write_hex(bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
}

/// Parses exactly `N` bytes from hexadecimal digits of either case, ignoring `-`, `:` and spaces.
fn parse_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut digits = text.bytes().filter(|byte| !b"-: ".contains(byte));
    let mut bytes = [0; N];
    for at in 0..2 * N {
        bytes[at / 2] = bytes[at / 2] << 4 | char::from(digits.next()?).to_digit(16)? as u8;
    }
    digits.next().is_none().then_some(bytes)
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, group) in self.0.chunks(4).enumerate() {
            f.write_str(if at == 0 { "" } else { "-" })?;
            write_hex(group, f)?;
        }
        Ok(())
    }
}

impl FromStr for Identity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_hex(text).map(Self).ok_or(ParseError::Identity)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_hex(&self.0, f)
    }
}

impl FromStr for PublicKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bytes = parse_hex(text).filter(|bytes: &[u8; 33]| matches!(bytes[0], 2 | 3));
        bytes.map(Self).ok_or(ParseError::Key)
    }
}

/// An ECDSA signature: r and s, big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub [u8; 64]);

impl Signature {
    /// Writes the signature in DER, as NDN packets carry it, and returns the length, which is at
    /// most 72.
    pub(crate) fn to_der(self, buffer: &mut [u8]) -> Option<usize> {
        let (r, s) = self.0.split_at(32);
        let integers = [UintRef::new(r).ok()?, UintRef::new(s).ok()?];
        Some(integers.encode_to_slice(buffer).ok()?.len())
    }

    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let mut reader = SliceReader::new(<&SequenceRef>::from_der(der).ok()?.as_bytes()).ok()?;
        let mut bytes = [0; 64];
        for half in bytes.chunks_mut(32) {
            let integer: UintRef<'_> = reader.decode().ok()?;
            let start = half.len().checked_sub(integer.as_bytes().len())?;
            half[start..].copy_from_slice(integer.as_bytes());
        }
        reader.is_finished().then_some(Self(bytes))
    }
}
