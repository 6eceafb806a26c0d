//! Compression of Interests (RFC 9139, 5.3.2).

use micros::Duration;
use ndn::{Component, Interest, NameBuf};

use super::{Contexts, HAS_CONTEXT, MAX_NAME, flag, name, time, write_header};
use crate::Error;
use crate::bytes::{Reader, Writer};

pub(super) const DISPATCH: u16 = 0x1000;
const CAN_BE_PREFIX: u16 = 1 << 11;
const MUST_BE_FRESH: u16 = 1 << 10;
const HAS_HINT: u16 = 1 << 9;
const HAS_PARAMETERS: u16 = 1 << 8;
const HAS_DIGEST: u16 = 1 << 7;
const RESERVED: u16 = 0x7F & !HAS_CONTEXT;

/// The HopLimit given to an Interest that has none, since the compressed form always has this
/// field.
pub(super) const NO_HOP_LIMIT: u8 = u8::MAX;

/// Writes the compressed form of an Interest. Fails if it is signed, has several forwarding hints
/// or has a name that cannot be compressed.
pub(super) fn compress(
    interest: &Interest<'_>,
    contexts: Contexts<'_>,
    writer: &mut Writer<'_>,
) -> Result<(), Error> {
    if interest.signature().is_some() || interest.forwarding_hints().nth(1).is_some() {
        return Err(Error::Malformed);
    }
    // The parameters digest is omitted, and the receiver computes it again.
    let full_name = interest.name_without_digest();
    let (full_name, digest) = full_name.split_last_of(Component::IMPLICIT_DIGEST);
    let dispatch = DISPATCH
        | flag(interest.can_be_prefix, CAN_BE_PREFIX)
        | flag(interest.must_be_fresh, MUST_BE_FRESH)
        | flag(interest.forwarding_hint.is_some(), HAS_HINT)
        | flag(interest.parameters.is_some(), HAS_PARAMETERS)
        | flag(digest.is_some(), HAS_DIGEST);
    let rest = write_header(dispatch, full_name, contexts, writer);

    let start = writer.written();
    name::compress(rest, writer)?;
    writer.put(digest.unwrap_or_default());
    if let Some(hint) = interest.forwarding_hint {
        let start = writer.written();
        name::compress(hint, writer)?;
        writer.insert_count(start);
    }
    writer.byte(interest.hop_limit.unwrap_or(NO_HOP_LIMIT));
    if let Some(parameters) = interest.parameters {
        writer.counted(parameters);
    }
    if let Some(nonce) = &interest.nonce {
        writer.put(nonce);
    }
    if let Some(lifetime) = interest.lifetime {
        writer.byte(time::encode(lifetime.as_millis()));
    }
    writer.insert_count(start);
    Ok(())
}

/// Rebuilds an Interest from its dispatch, its `name` and the `message` after the name.
pub(super) fn decompress<'b>(
    dispatch: u16,
    name: &mut NameBuf<MAX_NAME>,
    message: &mut Reader<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b [u8], Error> {
    let has = |flag| dispatch & flag != 0;
    if has(RESERVED) {
        return Err(Error::Malformed);
    }
    if has(HAS_DIGEST) {
        let (kind, value) = (Component::IMPLICIT_DIGEST, message.take(32)?);
        name.push(Component { kind, value })?;
    }
    let hint = has(HAS_HINT)
        .then(|| name::decompress_without_context(&mut Reader::new(message.counted()?)));
    let hint = hint.transpose()?;

    let mut interest = Interest::new(name.as_name());
    interest.can_be_prefix = has(CAN_BE_PREFIX);
    interest.must_be_fresh = has(MUST_BE_FRESH);
    interest.forwarding_hint = hint.as_ref().map(NameBuf::as_name);
    interest.hop_limit = Some(message.byte()?);
    interest.parameters = has(HAS_PARAMETERS).then(|| message.counted()).transpose()?;
    interest.nonce = message.array().ok();
    interest.lifetime = match *message.rest() {
        [] => None,
        [code] => Some(Duration::from_millis(time::decode(code))),
        _ => return Err(Error::Malformed),
    };
    Ok(interest.emit(buffer)?)
}
