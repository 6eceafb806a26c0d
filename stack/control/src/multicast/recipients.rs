//! The bitmap that tells nodes whether a session is for them.

use dsme_lora::ShortAddress;

use super::FormatVersion;

/// A broadcast that tells each node in a range of short addresses whether the object is for it, and
/// whether it should report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecipientBitmap<'a> {
    /// The format in which the bitmap is sent.
    pub format: FormatVersion,
    /// The random id of the session.
    pub session: u16,
    /// The time over which nodes spread their reports, in seconds.
    pub spread_s: u16,
    /// The time over which nodes spread their restarts into new firmware, in seconds.
    pub restart_s: u16,
    /// The short address of the one node that may install the image, or [`Self::EVERYBODY`] or
    /// [`Self::NOBODY`]. The other nodes keep the image and wait. [`FormatVersion::V1`] has no such
    /// field.
    pub installer: u16,
    /// The short address that the first two bits stand for.
    pub first_address: u16,
    /// Two bits for each address, lowest bits first: [`Self::MEMBER`] and
    /// [`Self::REPORT_REQUESTED`].
    pub bits: &'a [u8],
}

impl RecipientBitmap<'_> {
    /// The bit that marks a node as a recipient of the object.
    pub const MEMBER: u8 = 1;
    /// The bit that asks a node to send a [`Report`](super::Report).
    pub const REPORT_REQUESTED: u8 = 2;
    /// How many addresses a bitmap covers when it fills a frame.
    pub const MAX_ADDRESSES: usize = 4 * 94;
    /// The `installer` that lets every recipient install the image.
    pub const EVERYBODY: u16 = u16::MAX;
    /// The `installer` that lets no recipient install the image yet.
    pub const NOBODY: u16 = 0;

    /// Returns the two bits for `device`, or `None` if the bitmap does not cover its address.
    pub fn bits_for(&self, device: ShortAddress) -> Option<u8> {
        let at = usize::from(device.0.checked_sub(self.first_address)?);
        Some(self.bits.get(at / 4)? >> (at % 4 * 2) & 3)
    }
}
