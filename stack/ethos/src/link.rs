//! One end of the serial line.

use micros::count;

use crate::ethernet::{Address, Frame, HEADER_LEN, ParseError, Peer};
use crate::framing::{Decoder, FrameType, encode, flush};
use crate::{MAX_PACKET, capture, trailer};

micros::counters! {
    /// Counts of what has arrived on the line.
    pub struct Counters {
        /// NDN packets that arrived intact.
        packets,
        /// Frames dropped for a wrong or missing checksum, a wrong length or an unknown escape.
        damaged,
        /// Frames of other EtherTypes, and bytes outside any frame, such as a bootloader's text.
        foreign,
    }
}

/// A complete message that has arrived on the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An NDN packet has arrived.
    Packet {
        /// The NDN packet, without padding or checksum.
        packet: &'a [u8],
        /// The Ethernet header followed by that packet.
        frame: &'a [u8],
    },
    /// A piece of console text.
    Text(&'a [u8]),
    /// The other end, which has this address, has started. Answer with [`Link::emit_hello_reply`].
    Hello(Address),
    /// The other end, which has this address, answers [`Link::emit_hello`].
    HelloReply(Address),
    /// The bytes of a [`capture::Message`].
    Capture(&'a [u8]),
    /// An Ethernet frame that is not NDN, or bytes outside any frame.
    Foreign(&'a [u8]),
}

/// The error for a packet of more than [`MAX_PACKET`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLong;

/// One end of the line. It turns received bytes into events, and packets into bytes to send.
///
/// The `emit_*` methods return iterators, so sending needs no buffer. `clone().count()` gives the
/// number of bytes.
pub struct Link {
    address: Address,
    decoder: Decoder,
    peer: Peer,
    /// Checks the frames' checksums. It is reset at each hello, since the peer may then be other
    /// software that sends none.
    checker: trailer::Checker,
    counters: Counters,
}

impl Link {
    /// Makes the end that has this MAC address.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            decoder: Decoder::new(),
            peer: Peer::UNKNOWN,
            checker: trailer::Checker::default(),
            counters: Counters::default(),
        }
    }

    /// Returns the counts of what has arrived.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Handles the next byte from the line, and returns the message that it completes, if any.
    pub fn handle_byte(&mut self, byte: u8) -> Option<Event<'_>> {
        let event = match self.decoder.push(byte)? {
            Err(_) => None,
            Ok((FrameType::Text, text)) => Some(Event::Text(text)),
            Ok((FrameType::Hello, address)) => address.try_into().ok().map(Event::Hello),
            Ok((FrameType::HelloReply, address)) => address.try_into().ok().map(Event::HelloReply),
            Ok((FrameType::Ethernet, bytes)) if capture::is_capture_frame(bytes) => {
                trailer::checked_payload(bytes).map(Event::Capture)
            }
            Ok((FrameType::Ethernet, bytes)) => match Frame::parse(bytes) {
                Ok(frame) if self.checker.accept(&frame) => {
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
                self.checker = trailer::Checker::default();
            }
            Some(Event::Text(_) | Event::Capture(_)) => {}
        }
        event
    }

    /// Returns the hello that an end sends when it starts.
    pub fn emit_hello(&self) -> impl Iterator<Item = u8> + Clone + use<> {
        flush().chain(encode(FrameType::Hello, self.address.into_iter()))
    }

    /// Returns the answer to an [`Event::Hello`].
    pub fn emit_hello_reply(&self) -> impl Iterator<Item = u8> + Clone + use<> {
        encode(FrameType::HelloReply, self.address.into_iter())
    }

    /// Frames an NDN packet, addressed in the form that the other end used last.
    pub fn emit_packet<'a>(
        &self,
        packet: &'a [u8],
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        emit_with_trailer(self.peer.header(self.address), packet)
    }

    /// Frames an encoded [`capture::Message`].
    pub fn emit_capture<'a>(
        &self,
        message: &'a [u8],
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        emit_with_trailer(capture::header(self.address), message)
    }

    /// Frames the NDN packet of an Ethernet frame from another link, and keeps that frame's header.
    pub fn emit_relayed<'a>(
        &self,
        frame: &Frame<'a>,
    ) -> Result<impl Iterator<Item = u8> + Clone + use<'a>, TooLong> {
        let header = core::array::from_fn(|i| frame.unpadded()[i]);
        emit_with_trailer(header, frame.packet())
    }
}

/// Frames console text, in as many frames as it needs.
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
    let frame = header.into_iter().chain(packet.iter().copied());
    let trailer = trailer::compute(&header, packet);
    Ok(encode(FrameType::Ethernet, frame.chain(trailer)))
}
