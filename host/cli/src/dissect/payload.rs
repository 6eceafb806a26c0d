//! Splits the payload of a frame into messages: fragments, handshakes, control messages, compressed
//! NDN packets and reading batches.

use std::collections::HashMap;

use dsme_lora::{Key, ShortAddress};
use icn_dsme::fragment::{Fragment, MAX_SIZE, Reassembly};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::{Declaration, Error, Label, batch, previous};
use ndn::Frame;
use trust::handshake::MessageKind;

use super::flow::Flow;
use super::previous::PreviousDeclarations;
use super::{Message, control, icn};

/// The most flows whose fragments are kept, at 2 kB each. When the table is full, it is cleared.
const MAX_REASSEMBLIES: usize = 16_384;

const MISSING_REGISTRATION: &str =
    "it is compressed against a registration that is not in the capture";

/// Dissects payloads, and keeps the state that reassembly and decompression need.
#[derive(Default)]
pub(crate) struct PayloadDissector {
    reassemblies: HashMap<Flow, Box<Reassembly<MAX_SIZE>>>,
    /// The latest declaration from each pair of PAN id and short address.
    declarations: HashMap<(u16, ShortAddress), Declaration>,
    /// The latest declaration under each link key. This stays correct for a frame that is replayed
    /// after its address has passed to another node.
    by_key: HashMap<Key, Declaration>,
    /// The site's name in each network, by PAN id.
    sites: HashMap<u16, Label>,
    previous: PreviousDeclarations,
}

impl PayloadDissector {
    /// Returns the declaration of the node in `flow`, if its registration is in the capture.
    pub(crate) fn declaration(&self, flow: &Flow) -> Option<&Declaration> {
        match &flow.key {
            Some(key) => self.by_key.get(key),
            None => self.declarations.get(&(flow.pan, flow.device)),
        }
    }

    /// Forgets the declaration of an address that has been assigned anew, perhaps to another node.
    pub(crate) fn forget(&mut self, pan: u16, device: ShortAddress) {
        self.declarations.remove(&(pan, device));
    }

    /// Dissects a payload. The last fragment of a packet also yields that packet's messages.
    pub(crate) fn read(&mut self, flow: Flow, payload: &[u8]) -> Vec<Message> {
        let fragment = match Fragment::parse(payload) {
            Ok(Some(fragment)) => fragment,
            Ok(None) => return self.read_whole(flow, payload),
            Err(error) => return vec![Message::unreadable(error, payload)],
        };
        if self.reassemblies.len() == MAX_REASSEMBLIES {
            self.reassemblies.clear();
        }
        let assembly = self.reassemblies.entry(flow).or_default();
        let added = assembly.add(&fragment);
        let whole = assembly.packet().filter(|_| added.is_ok()).map(Vec::from);
        let fields = fields![
            "tag": fragment.tag,
            "offset": fragment.offset,
            "length": fragment.bytes.len(),
            "size": fragment.size,
            "completes": whole.is_some(),
            "out_of_order": added.is_err(),
        ];
        let mut messages = vec![Message::new("fragment", fields)];
        messages.extend(whole.iter().flat_map(|whole| self.read_whole(flow, whole)));
        messages
    }

    /// Dissects a payload that is not a fragment, or that has been reassembled.
    fn read_whole(&mut self, flow: Flow, mut rest: &[u8]) -> Vec<Message> {
        if let Some((step, body)) = MessageKind::parse(rest) {
            return vec![handshake(step, body)];
        }
        match ::control::Message::parse(rest) {
            Some(Ok(message)) => return vec![control::message(&message)],
            Some(Err(error)) => return vec![Message::unreadable(error, rest)],
            None => {}
        }
        if let Some(message) = previous::Message::parse(rest) {
            return match message.and_then(|(id, it)| self.previous.read(&flow, id, it)) {
                Ok(messages) => messages,
                Err(Error::UnknownContext) => vec![Message::unreadable(MISSING_REGISTRATION, rest)],
                Err(error) => vec![Message::unreadable(error, rest)],
            };
        }
        let mut messages = Vec::new();
        while !rest.is_empty() {
            let bytes = rest;
            let read = match batch::is_batch(rest) {
                true => self.read_batch(flow, std::mem::take(&mut rest), &mut messages),
                false => self
                    .read_packet(flow, &mut rest)
                    .map(|it| messages.push(it)),
            };
            match read {
                Ok(()) => continue,
                Err(Error::UnknownContext) => {
                    messages.push(Message::unreadable(MISSING_REGISTRATION, bytes))
                }
                Err(error) => messages.push(Message::unreadable(error, bytes)),
            }
            break;
        }
        messages
    }

    fn read_batch(
        &self,
        flow: Flow,
        bytes: &[u8],
        messages: &mut Vec<Message>,
    ) -> Result<(), Error> {
        let declaration = self.declaration(&flow).ok_or(Error::UnknownContext)?;
        for entry in batch::parse(bytes, declaration).into_iter().flatten() {
            messages.push(icn::entry(&entry?, declaration)?);
        }
        Ok(())
    }

    /// Decompresses and dissects the NDN packet at the front of `rest`, and advances `rest` past
    /// it.
    fn read_packet(&mut self, flow: Flow, rest: &mut &[u8]) -> Result<Message, Error> {
        let site = self.sites.get(&flow.pan);
        let declaration = self.declaration(&flow);
        let contexts = declaration.map(Contexts::Node);
        let contexts = contexts.or(site.map(|site| Contexts::Site(site)));
        let (bytes, buffer) = (*rest, &mut [0; 2 * MAX_SIZE]);
        let wire = lowpan::parse(rest, contexts.unwrap_or(Contexts::None), buffer)?;
        let packet = Frame::parse(wire)?;
        let (mut message, declared) = icn::packet(&packet, declaration)?;
        message.fields.extend(fields![
            "air_bytes": bytes.len() - rest.len(),
            "ndn_bytes": wire.len(),
        ]);
        if let Some(declared) = declared {
            self.sites.insert(flow.pan, declared.site.clone());
            self.by_key
                .extend(flow.key.map(|key| (key, declared.clone())));
            self.declarations.insert((flow.pan, flow.device), declared);
        }
        Ok(message)
    }
}

/// Shows only the step and length of a handshake message. All but the first are encrypted under
/// keys that no capture has.
fn handshake(step: MessageKind, body: &[u8]) -> Message {
    let step = match step {
        MessageKind::Edhoc1 => "edhoc-1",
        MessageKind::Edhoc2 => "edhoc-2",
        MessageKind::Edhoc3 => "edhoc-3",
        MessageKind::Edhoc4 => "edhoc-4",
        MessageKind::ResumeRequest => "resume",
        MessageKind::ResumeReply => "resumed",
        MessageKind::Retry => "retry",
        MessageKind::UnknownKey => "unknown-key",
    };
    Message::new("handshake", fields!["step": step, "length": body.len()])
}
