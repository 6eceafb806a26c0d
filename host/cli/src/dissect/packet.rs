//! Lists the fields of an NDN packet.

use ndn::{Data, Frame, Interest, KeyLocator, Packet, Signature, signature_type};
use serde_json::json;

use super::Fields;

/// Returns the packet's `type`, followed by its fields in wire order.
pub(crate) fn packet_fields(frame: &Frame) -> Fields {
    let (kind, inner) = match frame.packet {
        Packet::Interest(interest) => ("Interest", interest_fields(&interest)),
        Packet::Data(data) => ("Data", data_fields(&data)),
    };
    let mut fields = vec![
        ("type", json!(if frame.wrapped { "LpPacket" } else { kind })),
        ("pit_token_hex", json!(frame.pit_token.map(hex::encode))),
        ("nack_reason", json!(frame.nack.map(|nack| nack.code()))),
        ("inner_type", json!(frame.wrapped.then_some(kind))),
        ("name", json!(frame.packet.name().to_string())),
    ];
    fields.extend(inner);
    fields
}

fn interest_fields(interest: &Interest) -> Fields {
    let hint = interest.forwarding_hint.map(|hint| hint.to_string());
    let lifetime = interest.lifetime.map(|lifetime| lifetime.as_millis());
    let intact = interest.parameters.map(|_| !interest.is_damaged());
    let mut fields = vec![
        ("can_be_prefix", json!(interest.can_be_prefix)),
        ("must_be_fresh", json!(interest.must_be_fresh)),
        ("forwarding_hint", json!(hint)),
        ("nonce_hex", json!(interest.nonce.map(hex::encode))),
        ("lifetime_ms", json!(lifetime)),
        ("hop_limit", json!(interest.hop_limit)),
        (
            "app_params_hex",
            json!(interest.parameters.map(hex::encode)),
        ),
        ("params_digest_ok", json!(intact)),
    ];
    fields.extend(interest.signature().iter().flat_map(signature_fields));
    fields
}

fn data_fields(data: &Data) -> Fields {
    let freshness = data.freshness.map(|freshness| freshness.as_millis());
    let final_block = data.final_block_id.map(|id| id.to_string());
    let app_meta = (!data.app_meta.is_empty()).then(|| hex::encode(data.app_meta));
    let mut fields = vec![
        ("content_type", json!(data.content_type)),
        ("freshness_ms", json!(freshness)),
        ("final_block_id", json!(final_block)),
        ("app_meta_hex", json!(app_meta)),
        ("content_hex", json!(hex::encode(data.content))),
    ];
    fields.extend(signature_fields(data.signature()));
    fields
}

fn signature_fields(signature: &Signature) -> Fields {
    let info = signature.info;
    let key = info.key.map(|key| match key {
        KeyLocator::Name(name) => name.to_string(),
        KeyLocator::Digest(digest) => hex::encode(digest),
    });
    let is_digest = info.kind == signature_type::DIGEST_SHA256 && !signature.is_empty();
    let intact = is_digest.then(|| signature.is_valid_digest());
    vec![
        ("signature_type", json!(info.kind)),
        ("key_locator", json!(key)),
        ("signature_nonce_hex", json!(info.nonce.map(hex::encode))),
        ("signature_time_ms", json!(info.time_ms)),
        ("signature_value_hex", json!(hex::encode(signature.value))),
        ("digest_ok", json!(intact)),
    ]
}
