//! One end of the line.
//!
//! ethos has no checksum, so each end of ours puts the CRC-32 of header and packet after the NDN
//! packet, least significant octet first. Other software takes it for Ethernet padding. A frame
//! is believed if that trailer is right. Without one it is believed only if its padding is zeros
//! and the peer has sent no right trailer since its last hello.

use crc::{CRC_32_ISO_HDLC, Crc};
use micros::count;

use crate::ethernet::{Address, Frame, HEADER_LEN, ParseError, Peer};
use crate::framing::{Decoder, FrameType, encode, flush};
use crate::{MAX_PACKET, capture};

pub(crate) const TRAILER_LEN: usize = 4;
static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

micros::counters! {
    /// What has arrived on the line.
    pub struct Counters {
        /// Whole NDN packets.
        packets,
        /// Frames dropped for a wrong or missing checksum, a wrong length or an unknown escape.
        damaged,
        /// Frames of other EtherTypes, and bytes outside any frame, such as a boot loader's text.
        foreign,
    }
}

/// Something that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An NDN packet, and the Ethernet frame around it, both without padding or checksum.
    Packet { packet: &'a [u8], frame: &'a [u8] },
    /// A piece of console text.
    Text(&'a [u8]),
    /// The other end has started afresh. Answer with [`Link::hello_reply`].
    Hello(Address),
    /// The answer to [`Link::hello`].
    HelloReply(Address),
    /// The bytes of a [`capture::Message`].
    Capture(&'a [u8]),
    /// An Ethernet frame that is not NDN, or bytes outside any frame.
    Foreign(&'a [u8]),
}

/// A packet of more than [`MAX_PACKET`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLong;

/// Turns the line's bytes into events, and packets into bytes.
///
/// What is to be sent comes as an iterator, so it needs no buffer; `clone().count()` tells how
/// much room it takes.
pub struct Link {
    address: Address,
    decoder: Decoder,
    peer: Peer,
    peer_checksums: bool,
    counters: Counters,
}

impl Link {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            decoder: Decoder::new(),
            peer: Peer::UNKNOWN,
            peer_checksums: false,
            counters: Counters::default(),
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Takes the next byte from the line.
    pub fn handle_byte(&mut self, byte: u8) -> Option<Event<'_>> {
        let event = match self.decoder.push(byte)? {
            Err(_) => None,
            Ok((FrameType::Text, text)) => Some(Event::Text(text)),
            Ok((FrameType::Hello, address)) => address.try_into().ok().map(Event::Hello),
            Ok((FrameType::HelloReply, address)) => address.try_into().ok().map(Event::HelloReply),
            Ok((FrameType::Ethernet, bytes)) if capture::is_capture_frame(bytes) => {
                checked_payload(bytes).map(Event::Capture)
            }
            Ok((FrameType::Ethernet, bytes)) => match Frame::parse(bytes) {
                Ok(frame) if is_intact(&frame, &mut self.peer_checksums) => {
                    self.peer = frame.sender();
                    Some(Event::Packet {
                        packet: frame.packet(),
                        frame: frame.unpadded(),
                    })
                }
                Ok(_) | Err(ParseError::Truncated) => None,
                Err(ParseError::NotNdn) => Some(Event::Foreign(bytes)),
            },
        };
        match event {
            None => count(&mut self.counters.damaged),
            Some(Event::Packet { .. }) => count(&mut self.counters.packets),
            Some(Event::Foreign(_)) => count(&mut self.counters.foreign),
            Some(Event::Hello(_) | Event::HelloReply(_)) => {
                self.peer = Peer::UNKNOWN;
                self.peer_checksums = false;
            }
            Some(Event::Text(_) | Event::Capture(_)) => {}
        }
        event
    }

    /// What to send on starting.
    pub fn emit_hello(&self) -> impl Iterator<Item = u8> + Clone + use<> {
        flush().chain(encode(FrameType::Hello, self.address.into_iter()))
    }

    pub fn emit_hello_reply(&self) -> impl Iterator<Item = u8> + Clone + use<> {
        encode(FrameType::HelloReply, self.address.into_iter())
    }

    /// An NDN packet, addressed in the form that the other end used last.
    pub fn emit_packet<'a>(
        &self,
        packet: &'a [u8],
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        emit_with_trailer(self.peer.header(self.address), packet)
    }

    /// The bytes of a [`capture::Message`].
    pub fn emit_capture<'a>(
        &self,
        message: &'a [u8],
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        emit_with_trailer(capture::header(self.address), message)
    }

    /// The NDN packet of a frame from elsewhere, under that frame's own header.
    pub fn emit_relayed<'a>(
        &self,
        frame: &Frame<'a>,
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        let header = core::array::from_fn(|i| frame.unpadded()[i]);
        emit_with_trailer(header, frame.packet())
    }
}

/// Console text, in as many frames as it needs.
pub fn emit_text(text: &[u8]) -> impl Iterator<Item = u8> + Clone {
    text.chunks(MAX_PACKET)
        .flat_map(|chunk| encode(FrameType::Text, chunk.iter().copied()))
}

fn emit_with_trailer(
    header: [u8; HEADER_LEN],
    packet: &[u8],
) -> Result<impl Iterator<Item = u8> + Clone, TooLong> {
    if packet.len() > MAX_PACKET {
        return Err(TooLong);
    }
    let mut digest = CRC.digest();
    digest.update(&header);
    digest.update(packet);
    let frame = header.into_iter().chain(packet.iter().copied());
    let trailer = digest.finalize().to_le_bytes();
    Ok(encode(FrameType::Ethernet, frame.chain(trailer)))
}

/// Of a frame that must end in its trailer.
fn checked_payload(frame: &[u8]) -> Option<&[u8]> {
    let (covered, trailer) = frame.split_last_chunk()?;
    let is_right = CRC.checksum(covered).to_le_bytes() == *trailer;
    covered.get(HEADER_LEN..).filter(|_| is_right)
}

fn is_intact(frame: &Frame, peer_checksums: &mut bool) -> bool {
    let trailer = CRC.checksum(frame.unpadded()).to_le_bytes();
    if frame.padding().starts_with(&trailer) {
        *peer_checksums = true;
        return true;
    }
    !*peer_checksums && frame.padding().iter().all(|&byte| byte == 0)
}
