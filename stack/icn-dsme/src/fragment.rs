//! Fragmentation of packets that do not fit one frame (RFC 4944, 5.3).
//!
//! Unlike in the RFC, fragments must arrive in order, so reassembly needs no bitmap.

use crate::Error;
use crate::bytes::{Reader, Writer};

/// The dispatch of a first fragment.
const FRAG1: u8 = 0b1100_0000;
/// The dispatch of every later fragment.
const FRAGN: u8 = 0b1110_0000;
const DISPATCH_MASK: u8 = 0b1111_1000;
/// The length of a later fragment's header, in bytes. That of a first fragment is one less.
pub const MAX_HEADER_LEN: usize = 5;
/// The unit of a fragment's offset, in bytes.
const OFFSET_UNIT: usize = 8;
/// The longest packet that can be fragmented, since the size field has 11 bits.
pub const MAX_SIZE: usize = 2047;

/// Returns how many bytes of the packet each fragment but the last carries.
fn bytes_per_fragment(max_payload: usize) -> usize {
    (max_payload.saturating_sub(MAX_HEADER_LEN) / OFFSET_UNIT).max(1) * OFFSET_UNIT
}

/// Returns how many frames a packet of `size` bytes takes.
pub fn count(size: usize, max_payload: usize) -> usize {
    if size <= max_payload {
        1
    } else {
        size.div_ceil(bytes_per_fragment(max_payload))
    }
}

/// Encodes fragment `index` of a packet, counting from 0 up to [`count`].
///
/// `frame` must be exactly as long as the longest payload. A packet that fits it is copied whole,
/// without a fragment header.
pub fn emit<'b>(
    packet: &[u8],
    tag: u16,
    index: usize,
    frame: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let (max_payload, piece_len) = (frame.len(), bytes_per_fragment(frame.len()));
    let mut writer = Writer::new(frame);
    if packet.len() <= max_payload {
        writer.put(packet);
        return writer.finish();
    }
    let piece = packet.chunks(piece_len).nth(index);
    let piece = piece.filter(|_| packet.len() <= MAX_SIZE);
    let [high, low] = (packet.len() as u16).to_be_bytes();
    let dispatch = if index == 0 { FRAG1 } else { FRAGN };
    writer.put(&[dispatch | high, low]).put(&tag.to_be_bytes());
    if index > 0 {
        writer.byte((index * piece_len / OFFSET_UNIT) as u8);
    }
    writer.put(piece.ok_or(Error::TooLong)?);
    writer.finish()
}

/// One received fragment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fragment<'a> {
    /// The length of the whole packet, in bytes.
    pub size: usize,
    /// The datagram tag, which all fragments of one packet share.
    pub tag: u16,
    /// The position of `bytes` in the packet.
    pub offset: usize,
    /// This fragment's part of the packet.
    pub bytes: &'a [u8],
}

impl<'a> Fragment<'a> {
    /// Parses a frame's payload. Returns `Ok(None)` if the payload is not a fragment.
    pub fn parse(payload: &'a [u8]) -> Result<Option<Self>, Error> {
        let dispatch = payload.first().ok_or(Error::Malformed)? & DISPATCH_MASK;
        if dispatch != FRAG1 && dispatch != FRAGN {
            return Ok(None);
        }
        let mut reader = Reader::new(payload);
        let size = usize::from(u16::from_be_bytes(reader.array()?)) & MAX_SIZE;
        let tag = u16::from_be_bytes(reader.array()?);
        let offset = match dispatch {
            FRAG1 => 0,
            _ => usize::from(reader.byte()?) * OFFSET_UNIT,
        };
        let bytes = reader.rest();
        if bytes.is_empty() || offset + bytes.len() > size {
            return Err(Error::Malformed);
        }
        Ok(Some(Self {
            size,
            tag,
            offset,
            bytes,
        }))
    }

    /// Whether this fragment starts its packet.
    pub fn is_first(&self) -> bool {
        self.offset == 0
    }
}

/// Reassembles one packet of at most `N` bytes at a time, from one sender.
#[derive(Clone, Debug, Default)]
pub struct Reassembly<const N: usize> {
    size: usize,
    tag: u16,
    bytes: heapless::Vec<u8, N>,
}

impl<const N: usize> Reassembly<N> {
    /// A buffer that has received no fragment.
    pub const EMPTY: Self = Self {
        size: 0,
        tag: 0,
        bytes: heapless::Vec::new(),
    };

    /// Adds a fragment, and returns whether the packet is now complete.
    ///
    /// A first fragment discards any unfinished packet. A repeated fragment is accepted again,
    /// since its acknowledgement may have been lost.
    pub fn add(&mut self, fragment: &Fragment<'_>) -> Result<bool, Error> {
        if fragment.size > N {
            return Err(Error::TooLong);
        }
        if fragment.is_first() {
            (self.size, self.tag) = (fragment.size, fragment.tag);
        } else if (self.size, self.tag) != (fragment.size, fragment.tag)
            || fragment.offset > self.bytes.len()
        {
            return Err(Error::OutOfOrder);
        }
        self.bytes.truncate(fragment.offset);
        let added = self.bytes.extend_from_slice(fragment.bytes);
        added.map_err(|_| Error::TooLong)?;
        Ok(self.packet().is_some())
    }

    /// Returns the packet once it is complete.
    pub fn packet(&self) -> Option<&[u8]> {
        (self.bytes.len() == self.size).then_some(&self.bytes)
    }
}
