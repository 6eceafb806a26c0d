//! The forwarder's view of its surroundings: faces, routes and outgoing packets.

use crate::{Error, Frame, NackReason, Name};

/// Identifies a face: a link or a local application. The forwarder's owner chooses the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FaceId(pub u32);

/// The FIB and the properties of faces, which the forwarder's owner supplies.
pub trait Routes {
    /// Returns the face to which to send an Interest for `name` that arrived on `from`.
    fn next_hop(&self, name: Name, from: FaceId) -> Option<FaceId>;

    /// Whether `face` ends on this host, and so may carry `/localhost` packets.
    fn is_local(&self, _face: FaceId) -> bool {
        false
    }

    /// Whether `face` understands Nacks. A face that leads to CCN-lite does not.
    fn accepts_nacks(&self, _face: FaceId) -> bool {
        true
    }
}

/// A packet that the forwarder's owner must send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// The face on which to send the packet.
    pub face: FaceId,
    /// The encoded Interest or Data, without an LpPacket around it.
    pub packet: &'a [u8],
    /// If set, `packet` is an Interest that is being returned as a Nack for this reason.
    pub nack: Option<NackReason>,
    /// The PIT token that came with the Interest that this packet answers.
    pub pit_token: Option<&'a [u8]>,
}

impl<'a> Outgoing<'a> {
    pub(crate) fn new(face: FaceId, packet: &'a [u8], pit_token: Option<&'a [u8]>) -> Self {
        Self {
            face,
            packet,
            nack: None,
            pit_token,
        }
    }

    /// Encodes the packet for its link, in at most [`Frame::MAX_OVERHEAD`] more bytes than
    /// `packet`. It is wrapped in an LpPacket only if it is a Nack or returns a PIT token.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        Frame::emit(self.packet, self.nack, self.pit_token, buffer)
    }

    /// Returns the same bytes as [`Outgoing::emit`], on the heap.
    #[cfg(feature = "alloc")]
    pub fn to_vec(&self) -> alloc::vec::Vec<u8> {
        let mut bytes = alloc::vec![0; self.packet.len() + Frame::MAX_OVERHEAD];
        let len = self.emit(&mut bytes).map_or(0, <[u8]>::len);
        bytes.truncate(len);
        bytes
    }
}
