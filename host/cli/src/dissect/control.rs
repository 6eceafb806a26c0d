//! Dissects the messages of the `control` crate: commands to nodes, and multicast transfers.

use control::multicast::{FormatVersion, RecipientBitmap};
use control::{Manifest, Message as Control, ObjectKind, Response, SettingsChange, Target};
use dsme_lora::ShortAddress;

use super::Message;
use super::mac::hex16;

pub(crate) fn message(message: &Control<'_>) -> Message {
    let (kind, fields) = match message {
        Control::Call(call) => {
            let is_change = call.method.as_str() == SettingsChange::METHOD;
            let change = SettingsChange::parse(call.argument)
                .ok()
                .filter(|_| is_change);
            let fields = fields![
                "sequence": call.sequence,
                "count": call.validity.count,
                "deadline_s": call.validity.deadline_s,
                "method": call.method.as_str(),
                "argument_hex": hex::encode(call.argument),
                "interval_s": change.and_then(|it| it.interval_s),
                "max_delay_s": change.and_then(|it| it.max_delay_s),
            ];
            ("call", fields)
        }
        Control::CommandPending(device) => ("command-pending", fields!["device": hex16(device.0)]),
        Control::FetchCommand => ("fetch-command", Vec::new()),
        Control::Response(Response { answer, count, .. }) => (
            "return",
            fields![
                "sequence": answer.sequence,
                "count": count,
                "outcome": answer.outcome.to_string(),
                "result_hex": hex::encode(&answer.result),
            ],
        ),
        Control::Announcement { session } => ("announcement", fields!["session": session]),
        Control::RecipientBitmap(bitmap) => (
            "recipient-bitmap",
            fields![
                "session": bitmap.session,
                "spread_s": bitmap.spread_s,
                "format": version_number(bitmap.format),
                "restart_s": bitmap.restart_s,
                "installer": hex16(bitmap.installer),
                "members": addresses_with_bit(bitmap, RecipientBitmap::MEMBER),
                "awaited": addresses_with_bit(bitmap, RecipientBitmap::REPORT_REQUESTED),
            ],
        ),
        Control::Manifest { session, manifest } => (
            "manifest",
            fields![
                "session": session,
                "kind": if manifest.kind.is_firmware() { "firmware" } else { "file" },
                "format": version_number(manifest.format),
                "product_hex": target(manifest).map(|it| hex::encode(it.product)),
                "board_hex": target(manifest).map(|it| hex::encode(it.board)),
                "version": manifest.version,
                "length": manifest.len,
                "tag": hex16(manifest.tag()),
                "digest_hex": hex::encode(manifest.digest),
            ],
        ),
        Control::Block { tag, index, .. } => ("block", fields!["tag": hex16(*tag), "index": index]),
        Control::Report(report) => (
            "report",
            fields![
                "session": report.session,
                "state": report.state.to_string(),
                "missing": report.missing,
                "deficit": report.deficit,
                "last": report.last_block,
            ],
        ),
        other => ("control", fields!["message": format!("{other:?}")]),
    };
    Message::new(kind, fields)
}

fn version_number(format: FormatVersion) -> u8 {
    match format {
        FormatVersion::V1 => 1,
        FormatVersion::V2 => 2,
    }
}

/// Returns the product and board that a firmware manifest is meant for, if it names them.
fn target(manifest: &Manifest) -> Option<Target> {
    match manifest.kind {
        ObjectKind::Firmware { target } if target != Target::UNNAMED => Some(target),
        _ => None,
    }
}

/// Returns the short addresses whose entry in the bitmap has `bit` set.
fn addresses_with_bit(bitmap: &RecipientBitmap<'_>, bit: u8) -> Vec<String> {
    let bits = (bitmap.first_address..=u16::MAX)
        .map_while(|at| Some((at, bitmap.bits_for(ShortAddress(at))?)));
    let selected = bits.filter(|(_, bits)| bits & bit != 0);
    selected.map(|(at, _)| hex16(at)).collect()
}
