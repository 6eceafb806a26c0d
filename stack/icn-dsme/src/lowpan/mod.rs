//! ICNLoWPAN (RFC 9139). Each packet says where it ends, so a frame may hold several.

mod data;
mod interest;
mod name;
mod time;

use ndn::{Interest, Name, NameBuf, tlv};

use crate::Error;
use crate::bytes::{Reader, Writer};

pub(crate) use name::MAX_COMPONENT;
pub use name::{Contexts, MAX_NAME};

/// The switch to dispatch page 14.
pub(crate) const PAGE: u8 = 0xFE;

const UNCOMPRESSED_INTEREST: u8 = 0x00;
const UNCOMPRESSED_DATA: u8 = 0x20;

/// In the 16-bit dispatch of a compressed packet.
const KIND_MASK: u16 = 0xF000;
const HAS_CONTEXT: u16 = 1 << 1;

fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

/// Encodes an Interest for the air: compressed if `contexts` are given and its form allows.
/// Compression rounds its lifetime down and gives it a HopLimit.
pub fn emit_interest<'b>(
    interest: &Interest<'_>,
    contexts: Option<Contexts<'_>>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    let length = if contexts.is_some_and(|c| interest::compress(interest, c, &mut writer).is_ok()) {
        writer.finish()?.len()
    } else if interest.signature().is_some() {
        // Only the bytes that were parsed keep a signature valid.
        writer.truncate(0);
        writer.put(&[PAGE, UNCOMPRESSED_INTEREST]).put(interest.wire());
        writer.finish()?.len()
    } else {
        let (dispatch, rest) = buffer.split_first_chunk_mut().ok_or(Error::TooLong)?;
        *dispatch = [PAGE, UNCOMPRESSED_INTEREST];
        dispatch.len() + interest.emit(rest)?.len()
    };
    Ok(&buffer[..length])
}

/// Encodes Data for the air: compressed if `contexts` are given and that loses no byte.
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

/// Compresses an Interest that has a name and nothing else.
pub(crate) fn emit_bare_interest<'b>(name: Name<'_>, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    let rest = write_header(interest::DISPATCH, name, Contexts::None, &mut writer);
    let start = writer.written();
    name::compress(rest, &mut writer)?;
    writer.byte(interest::NO_HOP_LIMIT).insert_count(start);
    writer.finish()
}

/// Takes the first packet off `bytes` and gives it as NDN, in `buffer` if it was compressed.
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

/// Takes the first packet off `bytes` and gives only its name and, if it is Data, its Content.
/// That is all that a node needs, and it saves the ROM of the whole codec.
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

/// The Data at the start of `bytes` and whatever follows it, if that Data is not compressed.
pub fn uncompressed_data(bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[PAGE, UNCOMPRESSED_DATA])
}

/// A whole packet, or a compressed one's dispatch and what follows its name.
enum SplitPacket<'a> {
    Uncompressed(&'a [u8]),
    Interest(u16, Reader<'a>),
    Data(u16, Reader<'a>),
}

/// Takes the first packet off `bytes`, and expands a compressed one's name into `name`.
fn split_packet<'a>(
    bytes: &mut &'a [u8],
    contexts: Contexts<'_>,
    name: &mut NameBuf<MAX_NAME>,
) -> Result<SplitPacket<'a>, Error> {
    let mut reader = Reader::new(bytes);
    let [PAGE, first] = reader.array()? else {
        return Err(Error::Malformed);
    };
    let taken = if first == UNCOMPRESSED_INTEREST || first == UNCOMPRESSED_DATA {
        let length = tlv::packet_len(reader.rest())?.ok_or(Error::Malformed)?;
        SplitPacket::Uncompressed(reader.take(length)?)
    } else {
        let dispatch = u16::from_be_bytes([first, reader.byte()?]);
        let start = match dispatch & HAS_CONTEXT {
            0 => name::ElidedPrefix::Root,
            _ => name::ElidedPrefix::read(&mut reader, dispatch & KIND_MASK == data::DISPATCH)?,
        };
        let mut message = Reader::new(reader.counted()?);
        name::decompress(start, contexts, &mut message, name)?;
        match dispatch & KIND_MASK {
            interest::DISPATCH => SplitPacket::Interest(dispatch, message),
            data::DISPATCH => SplitPacket::Data(dispatch, message),
            _ => return Err(Error::Malformed),
        }
    };
    *bytes = reader.rest();
    Ok(taken)
}

/// Writes all that precedes a compressed message, and gives what is left of `name` to write.
fn write_header<'n>(
    dispatch: u16,
    name: Name<'n>,
    contexts: Contexts<'_>,
    writer: &mut Writer<'_>,
) -> Name<'n> {
    let (start, rest) = name::ElidedPrefix::longest_in(name, contexts, dispatch & KIND_MASK == data::DISPATCH);
    let dispatch = dispatch | flag(start != name::ElidedPrefix::Root, HAS_CONTEXT);
    writer.byte(PAGE).put(&dispatch.to_be_bytes());
    start.write(writer);
    rest
}
