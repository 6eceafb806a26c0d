//! The CBOR that both sides of EDHOC exchange: credentials and external authorization data.

use dsme_lora::LinkKeys;
use icn_dsme::Refusal;
use icn_dsme::bytes::Writer;
use lakers::{ConnId, Credential, EADItem, EdhocBuffer, EdhocMessageBuffer, IdCred};

use crate::PublicKey;
use crate::handshake::keys::ResumptionKey;

// The labels of external authorization data (EAD). They are not registered with IANA, and have a
// meaning only on this link.
pub(super) const EAD_SUPPORTS_EPOCHS: u8 = 20;
pub(super) const EAD_VOUCHER: u8 = 21;
pub(super) const EAD_NAME: u8 = 22;
pub(super) const EAD_RESULT: u8 = 23;

/// The bytes of a CWT claims set that precede the x coordinate of its confirmation key, which has
/// type EC2 on P-256.
const CLAIMS: [u8; 12] = [0xA1, 8, 0xA1, 1, 0xA4, 1, 2, 0x20, 1, 0x21, 0x58, 32];
/// The COSE label of the y coordinate, which follows x. Its value is the sign of y, as a CBOR
/// boolean.
const Y: u8 = 0x22;
/// CBOR's `false`. `true` is one more.
const FALSE: u8 = 0xF4;
/// The start of a CBOR map with the header parameter `kccs`, which carries a credential by value.
const BY_VALUE: [u8; 2] = [0xA1, 14];

/// The head of a CBOR byte string whose length is in the head's low bits.
const SHORT_STRING: u8 = 0x40;
/// The head of a CBOR byte string whose length is in the next byte.
const LONG_STRING: u8 = 0x58;

/// The gateway's answer to an authenticated node: its keys, or the reason for refusing it.
pub type JoinResult = Result<(ResumptionKey, LinkKeys), Refusal>;

/// Encodes a public key as an EDHOC credential.
pub(super) fn credential(key: &PublicKey) -> Option<Credential> {
    let mut claims = [0; CLAIMS.len() + 34];
    let sign = FALSE + (key.0[0] & 1);
    Writer::new(&mut claims)
        .put(&CLAIMS)
        .put(key.x())
        .put(&[Y, sign]);
    Some(Credential::new_ccs(
        EdhocBuffer::new_from_slice(&claims).ok()?,
        *key.x(),
    ))
}

/// Extracts the public key from a credential that was sent by value.
pub(super) fn key_of(id: &IdCred) -> Option<PublicKey> {
    let key = id
        .as_full_value()
        .strip_prefix(&BY_VALUE)?
        .strip_prefix(&CLAIMS)?;
    match key.split_first_chunk()? {
        (x, &[Y, sign]) if sign & !1 == FALSE => Some(PublicKey::from_x(x, sign != FALSE)),
        _ => None,
    }
}

/// Returns the contents of `encoded` if it is exactly one CBOR byte string.
fn parse_byte_string(encoded: &[u8]) -> Option<&[u8]> {
    let (len, rest) = match encoded {
        [head @ SHORT_STRING..LONG_STRING, rest @ ..] => (head - SHORT_STRING, rest),
        [LONG_STRING, len @ 24..=255, rest @ ..] => (*len, rest),
        _ => return None,
    };
    (rest.len() == usize::from(len)).then_some(rest)
}

/// Builds a critical EAD item whose value is a byte string.
pub(super) fn ead_item(label: u8, bytes: &[u8]) -> Option<EADItem> {
    let head: &[u8] = match bytes.len() as u8 {
        len @ ..24 => &[SHORT_STRING + len],
        len => &[LONG_STRING, len],
    };
    let mut value = EdhocMessageBuffer::new_from_slice(head).ok()?;
    value.extend_from_slice(bytes).ok()?;
    Some(EADItem {
        label: label.into(),
        is_critical: true,
        value: Some(value),
    })
}

/// Returns the byte string in an EAD item, if the item has this label.
pub(super) fn ead_value(item: &Option<EADItem>, label: u8) -> Option<&[u8]> {
    let item = item.as_ref().filter(|item| item.label == label.into())?;
    parse_byte_string(item.value.as_ref()?.as_slice())
}

/// Copies message 2, 3 or 4 into a buffer for `lakers`. Each is one byte string, whose length is
/// checked here because `lakers` trusts it.
pub(super) fn message_buffer(body: &[u8]) -> Option<EdhocMessageBuffer> {
    parse_byte_string(body)?;
    EdhocMessageBuffer::new_from_slice(body).ok()
}

/// Builds a connection identifier. They are constant, since the MAC address tells handshakes apart.
pub(super) fn connection_id(id: u8) -> Option<ConnId> {
    ConnId::from_slice(&[id])
}
