//! The checksum that this project adds to ethos, which has none of its own.
//!
//! A sender appends the CRC-32 of the Ethernet header and the packet, least significant octet
//! first. Other software treats these bytes as Ethernet padding.

use crc::{CRC_32_ISO_HDLC, Crc};

use crate::ethernet::{Frame, HEADER_LEN};

/// The length of the trailer, in bytes.
pub(crate) const LEN: usize = 4;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// Computes the trailer of a frame.
pub(crate) fn compute(header: &[u8; HEADER_LEN], packet: &[u8]) -> [u8; LEN] {
    let mut digest = CRC.digest();
    digest.update(header);
    digest.update(packet);
    digest.finalize().to_le_bytes()
}

/// Returns the payload of an Ethernet frame if the frame ends in a correct trailer.
pub(crate) fn checked_payload(frame: &[u8]) -> Option<&[u8]> {
    let (covered, trailer) = frame.split_last_chunk()?;
    let is_correct = CRC.checksum(covered).to_le_bytes() == *trailer;
    covered.get(HEADER_LEN..).filter(|_| is_correct)
}

/// Checks the NDN frames from a peer that may or may not send trailers.
#[derive(Default)]
pub(crate) struct Checker {
    /// Whether the peer has sent a correct trailer, and so is expected to send one in every frame.
    is_required: bool,
}

impl Checker {
    /// Accepts a frame whose trailer is correct. A frame without one is accepted only if its
    /// padding is zeros and the peer has not sent a correct trailer yet.
    pub(crate) fn accept(&mut self, frame: &Frame) -> bool {
        let trailer = CRC.checksum(frame.unpadded()).to_le_bytes();
        if frame.padding().starts_with(&trailer) {
            self.is_required = true;
            return true;
        }
        !self.is_required && frame.padding().iter().all(|&byte| byte == 0)
    }
}
