//! `lora-icn decode`

use std::io::{Read, Write, stdin, stdout};

use anyhow::Result;
use ndn::{Data, Frame, Interest, KeyLocator, Packet, Signature, signature_type};
use serde_json::{Map, Value, json};

use crate::process::bad_input;

/// Room for the longest packet with a separator after each byte, several times over.
const MAX_TEXT: u64 = 100_000;

/// Show the fields of one NDN packet
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn decode 050a07080803786964080131
  xxd -p packet.bin | lora-icn decode - --json")]
pub struct Args {
    /// The packet in hexadecimal, or - to read that from standard input; spaces and colons are ignored
    #[arg(required = true)]
    hex: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// In the order of the packet. A field that the packet lacks is null, and is not printed.
type Fields = Vec<(&'static str, Value)>;

pub fn run(args: Args) -> Result<()> {
    let mut text = args.hex.join(" ");
    if text == "-" {
        text.clear();
        let read = stdin().take(MAX_TEXT).read_to_string(&mut text);
        read.map_err(|error| bad_input(format!("{error}; pass binary data through `xxd -p`")))?;
    }
    let mut fields = describe(&from_hex(&text)?)?;
    fields.retain(|(key, value)| *key == "name" || !value.is_null());
    let mut out = stdout().lock();
    if args.json {
        let object = Map::from_iter(fields.into_iter().map(|(key, value)| (key.into(), value)));
        return Ok(writeln!(out, "{}", Value::Object(object))?);
    }
    for (key, value) in fields {
        match value {
            Value::String(text) => writeln!(out, "{key:<20} {text}")?,
            other => writeln!(out, "{key:<20} {other}")?,
        }
    }
    Ok(())
}

fn from_hex(text: &str) -> Result<Vec<u8>> {
    let text = text.to_ascii_lowercase();
    let words = text.split(|c: char| c.is_whitespace() || matches!(c, ':' | ',' | '\u{feff}'));
    let digits = String::from_iter(words.map(|word| word.trim_start_matches("0x")));
    hex::decode(digits).map_err(|error| {
        bad_input(format!(
            "this is not hexadecimal ({error}); give two digits for each byte, as in 050a07..."
        ))
    })
}

fn describe(bytes: &[u8]) -> Result<Fields> {
    let frame = match Frame::parse(bytes) {
        Ok(frame) => frame,
        Err(ndn::Error::Idle) => {
            return Ok(vec![("type", json!("LpPacket")), ("name", Value::Null)]);
        }
        Err(error) => {
            return Err(bad_input(format!(
                "this is not an NDN packet: {error}. Give a whole Interest (05...), Data (06...) \
                 or LpPacket (64...), without lower headers"
            )));
        }
    };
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
    Ok(fields)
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
