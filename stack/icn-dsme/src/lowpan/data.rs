//! Compression of Data packets (RFC 9139, 5.4.2).
//!
//! A signature covers the encoded packet, so this works on the TLV elements themselves, and refuses
//! any packet that it could not restore byte for byte.

use ndn::{Name, NameBuf, tlv};

use super::{Contexts, HAS_CONTEXT, MAX_NAME, flag, name, time, write_header};
use crate::Error;
use crate::bytes::{Reader, Writer};

pub(super) const DISPATCH: u16 = 0x3000;
const HAS_FINAL_BLOCK: u16 = 1 << 11;
const HAS_CONTENT_TYPE: u16 = 1 << 10;
const HAS_KEY_DIGEST: u16 = 1 << 9;
const RESERVED: u16 = 0x1FF & !HAS_CONTEXT;

// NDN's TLV types.
const DATA: u32 = 6;
const NAME: u32 = 7;
const META_INFO: u32 = 20;
const CONTENT: u32 = 21;
const SIGNATURE_INFO: u32 = 22;
const SIGNATURE_VALUE: u32 = 23;
const CONTENT_TYPE: u32 = 24;
const FRESHNESS: u32 = 25;
const FINAL_BLOCK: u32 = 26;
const SIGNATURE_TYPE: u32 = 27;
const KEY_LOCATOR: u32 = 28;
const KEY_DIGEST: u32 = 29;

/// Splits `bytes` into the elements listed in `order`. Fails if there is any other element, or if
/// `bytes` is present but empty, since compression would lose either.
fn exact_fields<const N: usize>(
    bytes: Option<&[u8]>,
    order: [u32; N],
) -> Result<[Option<&[u8]>; N], Error> {
    if bytes.is_some_and(<[u8]>::is_empty) {
        return Err(Error::Malformed);
    }
    let bytes = bytes.unwrap_or_default();
    let fields = tlv::fields(bytes, &order)?;
    let none_skipped = fields.iter().flatten().count() == tlv::Reader::new(bytes).count();
    none_skipped.then_some(fields).ok_or(Error::Malformed)
}

/// Converts the value of a FreshnessPeriod to a time code. Fails unless the code gives back the
/// same bytes.
fn freshness_code(value: &[u8]) -> Result<u8, Error> {
    let code = time::encode(tlv::uint(value)?);
    let mut restored = [0; 10];
    let mut writer = tlv::Writer::new(&mut restored);
    writer.put_uint(FRESHNESS, time::decode(code));
    let is_exact = writer.finish()?.get(2..) == Some(value);
    is_exact.then_some(code).ok_or(Error::Malformed)
}

/// Writes the compressed form of an encoded Data packet. After an error, `writer` may hold part of
/// it.
pub(super) fn compress(
    wire: &[u8],
    contexts: Contexts<'_>,
    writer: &mut Writer<'_>,
) -> Result<(), Error> {
    let [body] = exact_fields(Some(wire), [DATA])?;
    let order = [NAME, META_INFO, CONTENT, SIGNATURE_INFO, SIGNATURE_VALUE];
    let [Some(full_name), meta, Some(content), info, Some(signature)] = exact_fields(body, order)?
    else {
        return Err(Error::Malformed);
    };
    let [content_type, freshness, final_block] =
        exact_fields(meta, [CONTENT_TYPE, FRESHNESS, FINAL_BLOCK])?;
    let [kind, key] = exact_fields(info, [SIGNATURE_TYPE, KEY_LOCATOR])?;
    let [key_name, key_digest] = exact_fields(key, [NAME, KEY_DIGEST])?;
    let dispatch = DISPATCH
        | flag(final_block.is_some(), HAS_FINAL_BLOCK)
        | flag(content_type.is_some(), HAS_CONTENT_TYPE)
        | flag(key_digest.is_some(), HAS_KEY_DIGEST);
    let rest = write_header(dispatch, Name::parse(full_name)?, contexts, writer);

    let message = writer.written();
    name::compress(rest, writer)?;
    if let Some(content_type) = content_type {
        writer.counted(content_type);
    }
    if let Some(final_block) = final_block {
        name::compress(Name::parse(final_block)?, writer)?;
    }
    writer.counted(content);

    let info = writer.written();
    writer.counted(kind.ok_or(Error::Malformed)?);
    match (key_name, key_digest) {
        (None, None) => {}
        (Some(key), None) => name::compress(Name::parse(key)?, writer)?,
        (None, Some(digest)) => _ = writer.counted(digest),
        (Some(_), Some(_)) => return Err(Error::Malformed),
    }
    writer.insert_count(info);
    writer.counted(signature).insert_count(info);
    if let Some(freshness) = freshness {
        writer.byte(freshness_code(freshness)?);
    }
    writer.insert_count(message);
    Ok(())
}

/// Reads the fields that follow a compressed name, up to the Content. Returns the ContentType and
/// the Content, and appends any FinalBlockId to `final_block`.
pub(super) fn read_up_to_content<'a>(
    dispatch: u16,
    message: &mut Reader<'a>,
    final_block: &mut NameBuf<MAX_NAME>,
) -> Result<(Option<&'a [u8]>, &'a [u8]), Error> {
    let content_type = (dispatch & HAS_CONTENT_TYPE != 0).then(|| message.counted());
    if dispatch & HAS_FINAL_BLOCK != 0 {
        name::decompress_onto(final_block, message)?;
    }
    Ok((content_type.transpose()?, message.counted()?))
}

/// Returns the name of an uncompressed packet and, if the packet is Data, its Content.
pub(super) fn parse_uncompressed_name_and_content(
    wire: &[u8],
) -> Result<(Name<'_>, Option<&[u8]>), Error> {
    let (kind, body) = tlv::Reader::new(wire).next().ok_or(Error::Malformed)??;
    let mut fields = tlv::Reader::new(body);
    let name = Name::parse(fields.expect(NAME)?)?;
    let mut content = &[][..];
    for field in fields {
        if let (CONTENT, value) = field? {
            content = value;
        }
    }
    Ok((name, (kind == DATA).then_some(content)))
}

/// Rebuilds a Data packet from its dispatch, its name and the `message` after the name.
pub(super) fn decompress<'b>(
    dispatch: u16,
    full_name: Name<'_>,
    message: &mut Reader<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let has = |flag| dispatch & flag != 0;
    let final_block = &mut NameBuf::new();
    let (content_type, content) = read_up_to_content(dispatch, message, final_block)?;
    let final_block = has(HAS_FINAL_BLOCK).then_some(final_block);
    let signature = &mut Reader::new(message.counted()?);
    let info = &mut Reader::new(signature.counted()?);
    let (kind, value) = (info.counted()?, signature.counted()?);
    let key_digest = has(HAS_KEY_DIGEST).then(|| info.counted()).transpose()?;
    let key_name = (!info.rest().is_empty()).then(|| name::decompress_without_context(info));
    let key_name = key_name.transpose()?;
    let key_name = key_name.as_ref().map(|key| key.as_name().as_bytes());
    let freshness = message.byte().ok();
    if has(RESERVED) || !message.rest().is_empty() {
        return Err(Error::Malformed);
    }

    let mut writer = tlv::Writer::new(buffer);
    writer.nested(DATA, |writer| {
        writer.put(NAME, full_name.as_bytes());
        if content_type.is_some() || freshness.is_some() || final_block.is_some() {
            writer.nested(META_INFO, |writer| {
                if let Some(content_type) = content_type {
                    writer.put(CONTENT_TYPE, content_type);
                }
                if let Some(code) = freshness {
                    writer.put_uint(FRESHNESS, time::decode(code));
                }
                if let Some(final_block) = &final_block {
                    writer.put(FINAL_BLOCK, final_block.as_name().as_bytes());
                }
            });
        }
        writer.put(CONTENT, content);
        writer.nested(SIGNATURE_INFO, |writer| {
            writer.put(SIGNATURE_TYPE, kind);
            if let Some((kind, key)) = key_digest
                .map(|digest| (KEY_DIGEST, digest))
                .or(key_name.map(|name| (NAME, name)))
            {
                writer.nested(KEY_LOCATOR, |writer| writer.put(kind, key));
            }
        });
        writer.put(SIGNATURE_VALUE, value);
    });
    Ok(writer.finish()?)
}
