//! ICNLoWPAN (RFC 9139). Each packet says where it ends, so a frame may hold several.

mod data;
mod interest;
mod name;
mod time;

use ndn::{Interest, tlv};

use crate::Error;
use crate::bytes::{Reader, Writer};

pub use name::Contexts;
pub(crate) use name::{MAX_COMPONENT, MAX_NAME};

/// The switch to dispatch page 14.
pub(crate) const PAGE: u8 = 0xFE;

const PLAIN_INTEREST: u8 = 0x00;
const PLAIN_DATA: u8 = 0x20;

/// In the 16-bit dispatch of a compressed packet.
const KIND: u16 = 0xF000;
const HAS_CONTEXT: u16 = 1 << 1;

fn flag(is_set: bool, flag: u16) -> u16 {
    if is_set { flag } else { 0 }
}

/// Encodes an Interest for the air: compressed if `contexts` are given and its form allows.
/// Compression rounds its lifetime down and gives it a HopLimit.
pub fn pack_interest<'b>(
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
        writer.put(&[PAGE, PLAIN_INTEREST]).put(interest.wire());
        writer.finish()?.len()
    } else {
        let (dispatch, rest) = buffer.split_first_chunk_mut().ok_or(Error::TooLong)?;
        *dispatch = [PAGE, PLAIN_INTEREST];
        dispatch.len() + interest.emit(rest)?.len()
    };
    Ok(&buffer[..length])
}

/// Encodes Data for the air: compressed if `contexts` are given and that loses no byte.
pub fn pack_data<'b>(
    wire: &[u8],
    contexts: Option<Contexts<'_>>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut writer = Writer::new(buffer);
    if contexts.is_none_or(|contexts| data::compress(wire, contexts, &mut writer).is_err()) {
        writer.truncate(0);
        writer.put(&[PAGE, PLAIN_DATA]).put(wire);
    }
    writer.finish()
}

/// Takes the first packet off `bytes` and gives it as NDN, in `buffer` if it was compressed.
pub fn unpack<'a: 'b, 'b>(
    bytes: &mut &'a [u8],
    contexts: Contexts<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let mut reader = Reader::new(bytes);
    let [PAGE, first] = reader.array()? else {
        return Err(Error::Malformed);
    };
    let packet = if first == PLAIN_INTEREST || first == PLAIN_DATA {
        let length = tlv::packet_len(reader.rest())?.ok_or(Error::Malformed)?;
        reader.take(length)?
    } else {
        let dispatch = u16::from_be_bytes([first, reader.byte()?]);
        let is_data = dispatch & KIND == data::DISPATCH;
        let start = match dispatch & HAS_CONTEXT {
            0 => name::Start::Root,
            _ => name::Start::read(&mut reader, is_data)?,
        };
        let message = &mut Reader::new(reader.counted()?);
        let name = name::expand(start, contexts, message)?;
        match dispatch & KIND {
            interest::DISPATCH => interest::expand(dispatch, name, message, buffer)?,
            data::DISPATCH => data::expand(dispatch, name.as_name(), message, buffer)?,
            _ => return Err(Error::Malformed),
        }
    };
    *bytes = reader.rest();
    Ok(packet)
}

/// Writes all that precedes a compressed message, and gives what is left of `name` to write.
fn write_header<'n>(
    dispatch: u16,
    name: ndn::Name<'n>,
    contexts: Contexts<'_>,
    writer: &mut Writer<'_>,
) -> ndn::Name<'n> {
    let (start, rest) = name::Start::of(name, contexts, dispatch & KIND == data::DISPATCH);
    let dispatch = dispatch | flag(start != name::Start::Root, HAS_CONTEXT);
    writer.byte(PAGE).put(&dispatch.to_be_bytes());
    start.write(writer);
    rest
}
