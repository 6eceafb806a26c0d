//! A firmware image as a file: a header gives its version, product and board, and it ends in its
//! own SHA-256.

use icn_dsme::Label;
use trust::sha256;

use crate::Target;

/// The start of the header, which lies at a multiple of 4 within the first [`HEAD`] bytes.
pub const MARKER: &[u8; 8] = b"LICNnode";
pub const HEADER_SEARCH_LEN: usize = 1024;

/// Follows the version in a header that goes on with the two names.
const NAMED: &[u8; 4] = b"NAME";

/// The names that `make firmware` gives the project's own image.
pub const STOCK_PRODUCT: &str = "lora-icn-node";
pub const STOCK_BOARD: &str = "nrf52840dk-sx1276";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    #[error("it is not a node's update image: give the node.bin that `make firmware` writes")]
    NotAnImage,
    #[error("it is damaged or cut short, since its checksum is wrong: build or copy it again")]
    Damaged,
}

/// What an image says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u32,
    /// The product and the board. Images that release 0.1 built have neither.
    pub names: Option<[Label; 2]>,
}

impl Header {
    /// The marker, the version as a little-endian `u32`, `NAME`, and each name filled up with zeros.
    pub const LEN: usize = 16 + 2 * Label::MAX_LEN;

    /// Finds the header in the first bytes of an image.
    pub fn find(head: &[u8]) -> Option<Self> {
        let mut places = (0..HEADER_SEARCH_LEN).step_by(4).map_while(|at| head.get(at..));
        let found = places.find_map(|rest| rest.strip_prefix(MARKER))?;
        let (version, rest) = found.split_first_chunk()?;
        let name = |index: usize| {
            let field = rest.strip_prefix(NAMED)?.chunks(Label::MAX_LEN).nth(index)?;
            Label::from_bytes(field.split(|&byte| byte == 0).next()?).ok()
        };
        Some(Self {
            version: u32::from_le_bytes(*version),
            names: name(0).zip(name(1)).map(Into::into),
        })
    }

    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(MARKER);
        bytes[8..12].copy_from_slice(&self.version.to_le_bytes());
        if let Some(names) = &self.names {
            bytes[12..16].copy_from_slice(NAMED);
            for (field, name) in bytes[16..].chunks_mut(Label::MAX_LEN).zip(names) {
                field[..name.len()].copy_from_slice(name.as_bytes());
            }
        }
        bytes
    }

    pub fn target(&self) -> Target {
        (self.names.as_ref()).map_or(Target::UNNAMED, |[product, board]| {
            Target::from_names(product, board)
        })
    }
}

/// The header of a file that is whole.
pub fn verify(file: &[u8]) -> Result<Header, ImageError> {
    // An ELF file holds the marker too, but later on.
    let header = Header::find(file).ok_or(ImageError::NotAnImage)?;
    let whole = file.split_last_chunk();
    match whole.is_some_and(|(image, digest)| sha256(&[image]) == *digest) {
        true => Ok(header),
        false => Err(ImageError::Damaged),
    }
}
