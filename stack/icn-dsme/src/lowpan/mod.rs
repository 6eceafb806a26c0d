//! ICNLoWPAN (RFC 9139): the encoding of Interests and Data in a frame, with or without
//! compression.
//!
//! Each packet carries its own length, so a frame may hold several.

mod data;
mod interest;
mod name;
mod time;

use ndn::{Interest, Name, NameBuf, tlv};

use crate::Error;
use crate::bytes::{Reader, Writer};

pub(crate) use name::MAX_COMPONENT;
pub use name::{Contexts, MAX_NAME};

/// The 6LoWPAN octet that switches to dispatch page 14. It starts every ICNLoWPAN packet, and also
/// our own messages that use dispatches which RFC 9139 leaves unassigned.
pub const PAGE: u8 = 0xFE;

const UNCOMPRESSED_INTEREST: u8 = 0x00;
const UNCOMPRESSED_DATA: u8 = 0x20;

/// The bits of a compressed packet's 16-bit dispatch that tell an Interest from Data.
const KIND_MASK: u16 = 0xF000;
/// The CID flag: context identifiers follow the dispatch.
const HAS_CONTEXT: u16 = 1 << 1;

fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

/// Encodes an Interest for the air. It is compressed if `contexts` are given and its form allows
/// that.
///
/// Compression rounds the lifetime down to a time code, and adds a HopLimit if there is none.
pub fn emit_interest<'b>(
    interest: &Interest<'_>,
    contexts: Option<Contexts<'_>>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    let length = if contexts.is_some_and(|c| interest::compress(interest, c, &mut writer).is_ok()) {
        writer.finish()?.len()
    } else if interest.signature().is_some() {
        // Encoding the Interest again could invalidate its signature, so the parsed bytes are sent.
        writer.truncate(0);
        writer
            .put(&[PAGE, UNCOMPRESSED_INTEREST])
            .put(interest.wire());
        writer.finish()?.len()
    } else {
        let (dispatch, rest) = buffer.split_first_chunk_mut().ok_or(Error::TooLong)?;
        *dispatch = [PAGE, UNCOMPRESSED_INTEREST];
        dispatch.len() + interest.emit(rest)?.len()
    };
    Ok(&buffer[..length])
}

/// Encodes a Data packet for the air. It is compressed if `contexts` are given and the receiver can
/// restore it byte for byte.
pub fn emit_data<'b>(
    wire: &[u8],
    contexts: Option<Contexts<'_>>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    if contexts.is_none_or(|contexts| data::compress(wire, contexts, &mut writer).is_err()) {
        writer.truncate(0);
        writer.put(&[PAGE, UNCOMPRESSED_DATA]).put(wire);
    }
    writer.finish()
}

/// Encodes a compressed Interest that has only a name.
pub(crate) fn emit_bare_interest<'b>(
    name: Name<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    let rest = write_header(interest::DISPATCH, name, Contexts::None, &mut writer);
    let start = writer.written();
    name::compress(rest, &mut writer)?;
    writer.byte(interest::NO_HOP_LIMIT).insert_count(start);
    writer.finish()
}

/// Removes the first packet from `bytes` and returns it in NDN's own encoding. A compressed packet
/// is rebuilt in `buffer`.
#[inline(never)]
pub fn parse<'a: 'b, 'b>(
    bytes: &mut &'a [u8],
    contexts: Contexts<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let name = &mut NameBuf::new();
    match split_packet(bytes, contexts, name)? {
        SplitPacket::Uncompressed(wire) => Ok(wire),
        SplitPacket::Interest(dispatch, mut message) => {
            interest::decompress(dispatch, name, &mut message, buffer)
        }
        SplitPacket::Data(dispatch, mut message) => {
            data::decompress(dispatch, name.as_name(), &mut message, buffer)
        }
    }
}

/// Removes the first packet from `bytes` and returns only its name and, if it is Data, its Content.
///
/// A node needs no more than this, so its firmware can leave out the full decompressor.
pub fn parse_name_and_content<'a: 'b, 'b>(
    bytes: &mut &'a [u8],
    contexts: Contexts<'_>,
    name: &'b mut NameBuf<MAX_NAME>,
) -> Result<(Name<'b>, Option<&'b [u8]>), Error> {
    match split_packet(bytes, contexts, name)? {
        SplitPacket::Uncompressed(wire) => data::parse_uncompressed_name_and_content(wire),
        SplitPacket::Interest(..) => Ok((name.as_name(), None)),
        SplitPacket::Data(dispatch, mut message) => {
            let content = data::read_up_to_content(dispatch, &mut message, &mut NameBuf::new())?.1;
            Ok((name.as_name(), Some(content)))
        }
    }
}

/// If `bytes` starts with the dispatch of uncompressed Data, returns everything after that
/// dispatch.
pub fn uncompressed_data(bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[PAGE, UNCOMPRESSED_DATA])
}

/// A packet that has been separated from the rest of its frame. A compressed one is given as its
/// dispatch and the fields after its name.
enum SplitPacket<'a> {
    Uncompressed(&'a [u8]),
    Interest(u16, Reader<'a>),
    Data(u16, Reader<'a>),
}

/// Removes the first packet from `bytes`. If it is compressed, its name is restored into `name`.
fn split_packet<'a>(
    bytes: &mut &'a [u8],
    contexts: Contexts<'_>,
    name: &mut NameBuf<MAX_NAME>,
) -> Result<SplitPacket<'a>, Error> {
    let mut reader = Reader::new(bytes);
    let [PAGE, first] = reader.array()? else {
        return Err(Error::Malformed);
    };
    let packet = if first == UNCOMPRESSED_INTEREST || first == UNCOMPRESSED_DATA {
        let length = tlv::packet_len(reader.rest())?.ok_or(Error::Malformed)?;
        SplitPacket::Uncompressed(reader.take(length)?)
    } else {
        let dispatch = u16::from_be_bytes([first, reader.byte()?]);
        let elided = match dispatch & HAS_CONTEXT {
            0 => name::ElidedPrefix::Root,
            _ => name::ElidedPrefix::read(&mut reader, dispatch & KIND_MASK == data::DISPATCH)?,
        };
        let mut message = Reader::new(reader.counted()?);
        name::decompress(elided, contexts, &mut message, name)?;
        match dispatch & KIND_MASK {
            interest::DISPATCH => SplitPacket::Interest(dispatch, message),
            data::DISPATCH => SplitPacket::Data(dispatch, message),
            _ => return Err(Error::Malformed),
        }
    };
    *bytes = reader.rest();
    Ok(packet)
}

/// Writes the page, the dispatch and the context identifiers of a compressed packet. Returns the
/// part of `name` that the context does not cover.
fn write_header<'n>(
    dispatch: u16,
    name: Name<'n>,
    contexts: Contexts<'_>,
    writer: &mut Writer<'_>,
) -> Name<'n> {
    let (elided, rest) =
        name::ElidedPrefix::longest_in(name, contexts, dispatch & KIND_MASK == data::DISPATCH);
    let dispatch = dispatch | flag(elided != name::ElidedPrefix::Root, HAS_CONTEXT);
    writer.byte(PAGE).put(&dispatch.to_be_bytes());
    elided.write(writer);
    rest
}
