//! A firmware image as a file: it names its version, and ends in its own SHA-256.

use trust::sha256;

/// The version follows it as a little-endian `u32`, at a multiple of 4 within [`HEAD`] bytes.
pub const MARKER: &[u8; 8] = b"LICNnode";
pub const HEAD: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    #[error("it is not a node's update image: give the node.bin that `make firmware` writes")]
    Foreign,
    #[error("it is damaged or cut short, since its checksum is wrong: build or copy it again")]
    Damaged,
}

/// The version in the first bytes of an image.
pub fn version(head: &[u8]) -> Option<u32> {
    let mut places = (0..HEAD).step_by(4).map_while(|at| head.get(at..));
    let found = places.find_map(|rest| rest.strip_prefix(MARKER))?;
    Some(u32::from_le_bytes(*found.first_chunk()?))
}

/// The version of a file that is whole.
pub fn check(file: &[u8]) -> Result<u32, ImageError> {
    // An ELF file holds the marker too, but later on.
    let version = version(file).ok_or(ImageError::Foreign)?;
    let whole = file.split_last_chunk();
    match whole.is_some_and(|(image, digest)| sha256(&[image]) == *digest) {
        true => Ok(version),
        false => Err(ImageError::Damaged),
    }
}
