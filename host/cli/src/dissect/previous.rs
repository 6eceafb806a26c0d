//! Dissects the messages that deliver readings of a node's previous name, stream or format.

use std::collections::HashMap;

use dsme_lora::ShortAddress;
use icn_dsme::bytes::Reader;
use icn_dsme::previous::Message as Previous;
use icn_dsme::{Declaration, Error, batch};

use super::flow::Flow;
use super::{Message, icn};

/// The previous declarations seen in a capture, by PAN id, short address and the node's id for the
/// declaration.
#[derive(Default)]
pub(crate) struct PreviousDeclarations(HashMap<(u16, ShortAddress, u32), Declaration>);

impl PreviousDeclarations {
    /// Dissects one message about the declaration `id`, and remembers the declaration if the
    /// message carries it.
    pub(crate) fn read(
        &mut self,
        flow: &Flow,
        id: u32,
        message: Previous,
    ) -> Result<Vec<Message>, Error> {
        let key = (flow.pan, flow.device, id);
        if let Previous::Declare(bytes @ [_, ..])
        | Previous::Accepted {
            declaration: bytes @ [_, ..],
            ..
        } = message
        {
            (self.0).insert(key, Declaration::read(&mut Reader::new(bytes))?);
        }
        let known = self.0.get(&key);
        let (step, details) = match message {
            Previous::Batch(bytes) => {
                let declaration = known.ok_or(Error::UnknownContext)?;
                let entries = batch::parse(bytes, declaration).ok_or(Error::Malformed)?;
                return entries.map(|it| icn::entry(&it?, declaration)).collect();
            }
            Previous::Declare(_) => ("declare", fields![]),
            Previous::Lookup(fingerprint) => ("lookup", fields!["fingerprint": fingerprint]),
            Previous::Accepted { has_sink, .. } => ("accepted", fields!["has_sink": has_sink]),
            Previous::Refused(refusal) => ("refused", fields!["reason": refusal.to_string()]),
            Previous::Missing(stream, numbers) => {
                let stream = known.and_then(|it| it.stream_name(stream));
                let (first, count) = (numbers.start, numbers.len());
                (
                    "missing",
                    fields!["stream": stream, "first": first, "count": count],
                )
            }
            Previous::Complete => ("complete", fields![]),
        };
        let node = known.map(|it| it.node.as_str());
        let mut message = Message::new("previous", fields!["step": step, "id": id, "node": node]);
        message.fields.extend(details);
        Ok(vec![message])
    }
}
