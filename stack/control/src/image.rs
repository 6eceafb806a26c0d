//! The file format of a firmware image. A header near the start gives the version, product and
//! board, and the file ends in the SHA-256 of all preceding bytes.

use icn_dsme::Label;
use trust::sha256;

use crate::Target;

/// The first bytes of the header, which lies at a multiple of 4 within the first
/// [`HEADER_SEARCH_LEN`] bytes.
pub const MARKER: &[u8; 8] = b"LICNnode";
/// How many bytes at the start of an image are searched for the header.
pub const HEADER_SEARCH_LEN: usize = 1024;

/// The tag that follows the version if the header continues with the product and board names.
const NAMED: &[u8; 4] = b"NAME";

/// The product name that `make firmware` gives the project's own node image.
pub const STOCK_PRODUCT: &str = "lora-icn-node";
/// The board name that `make firmware` gives the project's own node image.
pub const STOCK_BOARD: &str = "nrf52840dk-sx1276";

/// Why a file is not a usable firmware image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// The file has no header near its start.
    #[error("it is not a node's update image: give the node.bin that `make firmware` writes")]
    NotAnImage,
    /// The SHA-256 at the end of the file is wrong.
    #[error("it is damaged or cut short, since its checksum is wrong: build or copy it again")]
    Damaged,
}

/// The header of a firmware image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The firmware's version. A node installs only a higher one than it has had.
    pub version: u32,
    /// The product name and the board name. Images built by release 0.1 have neither.
    pub names: Option<[Label; 2]>,
}

impl Header {
    /// The encoded length: the marker, the version as a little-endian `u32`, `NAME`, and the two
    /// names, each padded with zeros.
    pub const LEN: usize = 16 + 2 * Label::MAX_LEN;

    /// Searches the first bytes of an image for the header.
    pub fn find(head: &[u8]) -> Option<Self> {
        let mut offsets = (0..HEADER_SEARCH_LEN)
            .step_by(4)
            .map_while(|at| head.get(at..));
        let found = offsets.find_map(|rest| rest.strip_prefix(MARKER))?;
        let (version, rest) = found.split_first_chunk()?;
        let name = |index: usize| {
            let field = rest
                .strip_prefix(NAMED)?
                .chunks(Label::MAX_LEN)
                .nth(index)?;
            Label::from_bytes(field.split(|&byte| byte == 0).next()?).ok()
        };
        Some(Self {
            version: u32::from_le_bytes(*version),
            names: name(0).zip(name(1)).map(Into::into),
        })
    }

    /// Encodes the header as it lies in an image.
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

    /// Returns the nodes that the image is built for.
    pub fn target(&self) -> Target {
        (self.names.as_ref()).map_or(Target::UNNAMED, |[product, board]| {
            Target::from_names(product, board)
        })
    }
}

/// Checks the SHA-256 of an image file, and returns its header.
pub fn verify(file: &[u8]) -> Result<Header, ImageError> {
    // An ELF file also contains the marker, but too far from its start to be found.
    let header = Header::find(file).ok_or(ImageError::NotAnImage)?;
    let whole = file.split_last_chunk();
    match whole.is_some_and(|(image, digest)| sha256(&[image]) == *digest) {
        true => Ok(header),
        false => Err(ImageError::Damaged),
    }
}
