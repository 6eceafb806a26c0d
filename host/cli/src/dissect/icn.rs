//! Dissects readings, registrations, notices and the other NDN packets on the air.

use dsme_lora::Gts;
use icn_dsme::batch::Entry;
use icn_dsme::notice::Notice;
use icn_dsme::registration::{self, Request};
use icn_dsme::{Declaration, DeclaredStream, Error, Mode, Profile, Reading, StreamId, Timestamp};
use lora_icn_collector::{Utc, Value};
use ndn::{Frame, Packet};
use serde_json::{Value as Json, json};

use super::{Fields, Message, packet_fields};

/// Dissects one entry of a reading batch.
pub(crate) fn entry(entry: &Entry<'_>, declaration: &Declaration) -> Result<Message, Error> {
    let reading = Reading::from_entry(entry, declaration, &Profile::DEFAULT);
    let mut message = self::reading(&reading.ok_or(Error::Malformed)?)?;
    message
        .fields
        .extend(fields!["signed": entry.signature.is_some()]);
    Ok(message)
}

/// Dissects an NDN packet. For a registration request, it also returns the node's declaration,
/// which is needed to decompress that node's later frames.
pub(crate) fn packet(
    frame: &Frame<'_>,
    sender: Option<&Declaration>,
) -> Result<(Message, Option<Declaration>), Error> {
    let is_registration = registration::is_registration(frame.packet.name());
    let plain = |kind| {
        let mut fields = packet_fields(frame);
        fields.retain(|(key, _)| *key != "type");
        Message::new(kind, fields)
    };
    let message = match &frame.packet {
        Packet::Interest(interest) if is_registration => {
            let request = Request::parse(interest.name)?;
            return Ok((self::request(&request), Some(request.declaration)));
        }
        Packet::Data(data) if is_registration => reply(data.content)?,
        Packet::Interest(interest) => {
            let notice = Notice::parse(interest.name).and_then(|it| notice(it, sender));
            notice.unwrap_or_else(|| plain("interest"))
        }
        Packet::Data(data) => match Reading::from_data(data) {
            Some(found) => {
                let mut message = reading(&found)?;
                let is_signature = |key: &str| matches!(key, "key_locator" | "digest_ok");
                let signature = packet_fields(frame).into_iter();
                message
                    .fields
                    .extend(signature.filter(|(key, _)| is_signature(key)));
                message
            }
            None => plain("data"),
        },
    };
    Ok((message, None))
}

fn reading(reading: &Reading<'_>) -> Result<Message, Error> {
    let mut fields = fields!["name": reading.name()?.as_name().to_string()];
    fields.extend(match reading.timestamp {
        None => Fields::new(),
        Some(Timestamp::Utc(micros)) => fields!["sampled": Utc::from_micros(micros)],
        Some(Timestamp::Local { boot, uptime }) => {
            fields!["boot": boot, "uptime_s": uptime.as_secs_f64()]
        }
    });
    Ok(Message {
        value: Some(Value::of(reading)),
        ..Message::new("reading", fields)
    })
}

fn request(request: &Request) -> Message {
    let declaration = &request.declaration;
    let stream = |(id, DeclaredStream { name, load, format }): (StreamId, &DeclaredStream)| {
        json!({
            "name": name.as_str(),
            "mode": if load.mode == Mode::Push { "push" } else { "pull" },
            "interval_s": load.interval.as_secs_f64(),
            "size": load.size,
            "unit": format.unit.as_str(),
            "next": request.next.map(|next| next[id.index()]),
        })
    };
    let fields = fields![
        "site": declaration.site.as_str(),
        "node": declaration.node.as_str(),
        "log": format!("{:08x}", request.log),
        "blank": request.next.is_none(),
        "max_delay_s": declaration.max_delay.map(|delay| delay.as_secs_f64()),
        "streams": Vec::from_iter(declaration.ids().zip(&declaration.streams).map(stream)),
    ];
    Message::new("registration", fields)
}

/// Dissects the Content of a registration reply.
fn reply(content: &[u8]) -> Result<Message, Error> {
    let gts = |gts: Gts| json!({"gts": gts.index(), "every": gts.period(), "phase": gts.phase()});
    Ok(match registration::parse_reply(content)? {
        Err(refusal) => Message::new("refusal", fields!["reason": refusal.to_string()]),
        Ok(grant) => {
            let fields = fields![
                "lifetime_s": grant.lifetime.as_secs(),
                "first_number": grant.first_number,
                "up": grant.allocation.uplink().map(gts),
                "down": grant.allocation.downlink().map(gts),
                "shares_down": grant.allocation.shares_downlink(),
                "signs": grant.signs,
                "next_key_index": grant.next_key.map(|key| key.index),
                "site_epoch": grant.epoch_notice.map(|notice| notice.epoch),
            ];
            Message::new("grant", fields)
        }
    })
}

/// Dissects a notice, or returns `None` for a kind that is shown as a plain Interest.
fn notice(notice: Notice, node: Option<&Declaration>) -> Option<Message> {
    let (kind, stream, more) = match notice {
        Notice::Have { stream, number } => ("have", stream, fields!["number": number]),
        Notice::Refuse {
            stream,
            number,
            reason,
        } => (
            "refuse",
            stream,
            fields!["number": number, "reason": reason.to_string()],
        ),
        Notice::Resend { stream, numbers } => (
            "resend",
            stream,
            fields!["number": numbers.start, "count": numbers.len()],
        ),
        _ => return None,
    };
    let name = node.and_then(|node| node.stream_name(stream));
    let stream = name.map_or(Json::from(stream.index()), Json::from);
    Some(Message::new(
        kind,
        [fields!["stream": stream], more].concat(),
    ))
}
