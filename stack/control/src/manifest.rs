//! The site's word on an object.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use trust::{Crypto, PublicKey, SecretKey, Signature, sha256};

/// The longest object, in bytes.
pub const MAX_OBJECT: u32 = 192 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// For the node's application: the file, its name, and a byte with the name's length.
    File,
    Firmware,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub kind: Kind,
    /// A node takes only a version above its last of that kind.
    pub version: u32,
    pub len: u32,
    /// The start of the object's SHA-256: as much as leaves the manifest within one frame.
    pub digest: [u8; 24],
    pub signature: Signature,
}

impl Manifest {
    pub const LEN: usize = 96;
    const SIGNED: usize = Self::LEN - 64;

    /// None if the object is empty or too long, or the key is not valid.
    pub fn sign(
        crypto: &dyn Crypto,
        secret: &SecretKey,
        kind: Kind,
        version: u32,
        object: &[u8],
    ) -> Option<Self> {
        let len = u32::try_from(object.len()).ok();
        let mut manifest = Self {
            kind,
            version,
            len: len.filter(|len| (1..=MAX_OBJECT).contains(len))?,
            digest: *sha256(&[object]).first_chunk()?,
            signature: Signature([0; 64]),
        };
        manifest.signature = crypto.sign(secret, &text(&manifest.to_bytes()))?;
        Some(manifest)
    }

    pub fn is_signed(&self, crypto: &dyn Crypto, anchor: &PublicKey) -> bool {
        crypto.verify(anchor, &text(&self.to_bytes()), &self.signature)
    }

    /// What tells the object's blocks from those of another.
    pub fn tag(&self) -> u16 {
        u16::from_be_bytes([self.digest[0], self.digest[1]])
    }

    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        Writer::new(&mut bytes)
            .put(&((self.kind as u32) << 24 | self.len).to_be_bytes())
            .put(&self.version.to_be_bytes())
            .put(&self.digest)
            .put(&self.signature.0);
        bytes
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let [kind, high, middle, low] = reader.array()?;
        let manifest = Self {
            kind: match kind {
                0 => Kind::File,
                1 => Kind::Firmware,
                _ => return Err(Error::Version),
            },
            len: u32::from_be_bytes([0, high, middle, low]),
            version: u32::from_be_bytes(reader.array()?),
            digest: reader.array()?,
            signature: Signature(reader.array()?),
        };
        let fits = (1..=MAX_OBJECT).contains(&manifest.len);
        fits.then_some(manifest).ok_or(Error::TooLong)
    }
}

fn text(bytes: &[u8; Manifest::LEN]) -> [&[u8]; 2] {
    [b"LoRa-ICN manifest 1", &bytes[..Manifest::SIGNED]]
}
