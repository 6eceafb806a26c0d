//! The manifest: the site's signed description of a file or firmware image.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use trust::{Crypto, PublicKey, SecretKey, Signature, sha256};

use crate::Target;
use crate::multicast::FormatVersion;

/// The longest object, in bytes.
pub const MAX_OBJECT: u32 = 192 * 1024;

/// What an object is, and which nodes may accept it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// A file for the node's application. The object is the file, its name, and one byte with the
    /// name's length.
    File {
        /// A node whose [`StoredFile`](crate::multicast::StoredFile) has this id accepts the file
        /// whatever its version.
        replaces: Option<u32>,
    },
    /// A firmware [image](crate::image).
    Firmware {
        /// The product and board that can run the image.
        target: Target,
    },
}

impl ObjectKind {
    /// Whether the object is a firmware image.
    pub fn is_firmware(self) -> bool {
        matches!(self, Self::Firmware { .. })
    }
}

/// The signed description of an object. A node accepts an object only if it matches such a
/// manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The format in which the manifest is signed and sent. [`FormatVersion::V1`] has no room for
    /// the fields of `kind`, and reads them as absent.
    pub format: FormatVersion,
    /// What the object is.
    pub kind: ObjectKind,
    /// The object's version. A node accepts only a version above the highest that it has had of
    /// that kind.
    pub version: u32,
    /// The object's length, in bytes.
    pub len: u32,
    /// The start of the object's SHA-256, shortened so that the manifest fits one frame.
    pub digest: [u8; 24],
    /// The site key's signature of the other fields.
    pub signature: Signature,
}

impl Manifest {
    /// The most bytes that precede the signature.
    const MAX_SIGNED_LEN: usize = 38;

    /// Builds the manifest of `object` and signs it with the site's `secret` key. Returns `None` if
    /// the object is empty or too long, or the key is invalid.
    pub fn sign(
        crypto: &dyn Crypto,
        secret: &SecretKey,
        kind: ObjectKind,
        version: u32,
        object: &[u8],
    ) -> Option<Self> {
        let len = u32::try_from(object.len()).ok();
        let manifest = Self {
            format: FormatVersion::V2,
            kind,
            version,
            len: len.filter(|len| (1..=MAX_OBJECT).contains(len))?,
            digest: *sha256(&[object]).first_chunk()?,
            signature: Signature([0; 64]),
        };
        manifest.sign_again(crypto, secret)
    }

    /// Signs the manifest again after a field has been changed. Returns `None` if the key is
    /// invalid.
    pub fn sign_again(mut self, crypto: &dyn Crypto, secret: &SecretKey) -> Option<Self> {
        self.signature = crypto.sign(secret, &self.signed_bytes(&mut [0; _]))?;
        Some(self)
    }

    /// Whether the site's key, `anchor`, signed this manifest.
    pub fn has_valid_signature(&self, crypto: &dyn Crypto, anchor: &PublicKey) -> bool {
        crypto.verify(anchor, &self.signed_bytes(&mut [0; _]), &self.signature)
    }

    /// Returns the tag that each block of the object carries, which tells it from the blocks of
    /// other objects.
    pub fn tag(&self) -> u16 {
        u16::from_be_bytes([self.digest[0], self.digest[1]])
    }

    /// Returns the bytes that the signature covers: a domain separation string and the fields.
    fn signed_bytes<'b>(&self, buffer: &'b mut [u8; Self::MAX_SIGNED_LEN]) -> [&'b [u8]; 2] {
        let mut writer = Writer::new(buffer);
        self.write_fields(&mut writer);
        let context = match self.format {
            FormatVersion::V1 => b"LoRa-ICN manifest 1",
            FormatVersion::V2 => b"LoRa-ICN manifest 2",
        };
        [context, writer.finish().unwrap_or_default()]
    }

    fn write_fields(&self, writer: &mut Writer<'_>) {
        writer
            .put(&(u32::from(self.kind.is_firmware()) << 24 | self.len).to_be_bytes())
            .put(&self.version.to_be_bytes())
            .put(&self.digest);
        match (self.format, self.kind) {
            (FormatVersion::V1, _) => writer,
            (FormatVersion::V2, ObjectKind::File { replaces }) => writer.optional(replaces),
            (FormatVersion::V2, ObjectKind::Firmware { target }) => {
                writer.put(&target.product).put(&target.board)
            }
        };
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.write_fields(writer);
        writer.put(&self.signature.0);
    }

    pub(crate) fn read(format: FormatVersion, reader: &mut Reader<'_>) -> Result<Self, Error> {
        let [kind, high, middle, low] = reader.array()?;
        let manifest = Self {
            format,
            len: u32::from_be_bytes([0, high, middle, low]),
            version: u32::from_be_bytes(reader.array()?),
            digest: reader.array()?,
            kind: match (kind, format) {
                (0, FormatVersion::V1) => ObjectKind::File { replaces: None },
                (0, FormatVersion::V2) => ObjectKind::File {
                    replaces: reader.optional()?,
                },
                (1, FormatVersion::V1) => ObjectKind::Firmware {
                    target: Target::UNNAMED,
                },
                (1, FormatVersion::V2) => ObjectKind::Firmware {
                    target: Target {
                        product: reader.array()?,
                        board: reader.array()?,
                    },
                },
                _ => return Err(Error::UnsupportedVersion),
            },
            signature: Signature(reader.array()?),
        };
        let fits = (1..=MAX_OBJECT).contains(&manifest.len);
        fits.then_some(manifest).ok_or(Error::TooLong)
    }
}
