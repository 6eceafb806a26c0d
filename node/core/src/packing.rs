//! From logged readings to the bytes of a frame.

use dsme_lora::{MAX_PAYLOAD, FrameHandle};
use icn_dsme::bytes::Writer;
use icn_dsme::previous::Message;
use icn_dsme::notice::Notice;
use icn_dsme::batch::{Entry, ReadingBatch};
use icn_dsme::{Declaration, MAX_PACKET, MAX_SIGNED_PACKET, Mode, Profile, Reading, StreamId, lowpan};
use journal::Position;
use ndn::Signer;
use trust::{Role, EcdsaSigner, Signature};

use crate::VARIANTS;
use crate::context::Context;
use crate::log::{ReadingRecord, Log, MAX_RECORD, Scope};

/// Why a reading is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Reply,
    Backlog,
    Repair,
    /// It was logged under the former declaration that the log has open.
    Previous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub position: Position,
    pub source: Source,
    pub is_health: bool,
}

impl Item {
    pub(crate) fn new(found: ReadingRecord, source: Source) -> Self {
        Self {
            position: found.record.position(),
            source,
            is_health: found.stream == StreamId::HEALTH,
        }
    }

    fn scope(&self) -> Scope {
        match self.source {
            Source::Previous => Scope::Previous,
            _ => Scope::Current,
        }
    }
}

/// How the entries of one run are written.
#[derive(Clone, Copy)]
struct Encoding<'a> {
    declaration: &'a Declaration,
    /// The id of a former declaration, which precedes the run.
    previous: Option<u32>,
    is_signed: bool,
}

impl<'a> Encoding<'a> {
    fn of<'c: 'a>(cx: &Context<'c>, log: &'a Log, scope: Scope) -> Self {
        let former = log.previous().filter(|_| scope == Scope::Previous);
        let declaration = former.and_then(|former| former.declaration.as_ref());
        let declaration = declaration.unwrap_or(cx.declaration);
        Self {
            declaration,
            previous: former.map(|former| former.id()),
            // The node's certificate is for its current name, so the gateway signs for any other.
            is_signed: cx.signing_key_id.is_some() && declaration.node == cx.declaration.node,
        }
    }

    fn start<'b>(&self, buffer: &'b mut [u8]) -> ReadingBatch<'b> {
        let mut writer = Writer::new(buffer);
        if let Some(id) = self.previous {
            Message::Batch(&[]).write(id, &mut writer);
        }
        ReadingBatch::with_writer(writer)
    }

    /// Adds a reading to a run, with the node's signature if the gateway wants one.
    fn push(&self, cx: &Context<'_>, run: &mut ReadingBatch<'_>, entry: Entry<'_>) -> bool {
        let signature = self.is_signed.then(|| sign(cx, self.declaration, &entry));
        let signature = signature.flatten();
        let signature = signature.as_ref().map(|it| &it.0);
        run.push(self.declaration, &Entry { signature, ..entry })
    }
}

pub(crate) enum Packed {
    /// A frame with this many of the items is in the MAC's queue.
    Queued(FrameHandle, usize),
    /// The MAC has no room, or no slot.
    Refused,
    /// The first item cannot be read.
    Torn,
    /// The first item needs a packet of its own: see [`encode`].
    NeedsOwnPacket,
}

/// Queues a run of as many of `items` as fit, or an indication of the first.
#[inline(never)]
pub(crate) fn pack(cx: &mut Context<'_>, log: &Log, items: &[Item]) -> Packed {
    let record = &mut [0; MAX_RECORD];
    let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
    let scope = items.first().map_or(Scope::Current, Item::scope);
    let encoding = Encoding::of(cx, log, scope);
    let mut run = encoding.start(frame);
    let mut taken = 0;
    for item in items.iter().take_while(|item| item.scope() == scope) {
        let entry = log.read(cx.platform, (scope, item.position), record);
        match (entry, cx.profile.mapping.indication.filter(|_| VARIANTS)) {
            (Some(entry), Some(access)) if is_pushed(cx, item, &entry) => {
                if taken > 0 {
                    break;
                }
                let Entry { stream, number, .. } = entry;
                let ticket = cx.send_notice(access, &Notice::Have { stream, number });
                return ticket.map_or(Packed::Refused, |ticket| Packed::Queued(ticket, 1));
            }
            // Two signatures never fit one frame.
            _ if taken > 0 && encoding.is_signed => break,
            (Some(entry), _) if cx.profile.uses_batches() && encoding.push(cx, &mut run, entry) => {
                taken += 1;
            }
            _ if taken > 0 => break,
            (Some(_), _) => return Packed::NeedsOwnPacket,
            (None, _) => return Packed::Torn,
        }
    }
    let payload = run.finish().ok();
    let ticket = payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
    ticket.map_or(Packed::Refused, |ticket| Packed::Queued(ticket, taken))
}

#[inline(never)]
fn sign(cx: &Context<'_>, declaration: &Declaration, entry: &Entry<'_>) -> Option<Signature> {
    let reading = Reading::from_entry(entry, declaration, cx.profile)?;
    let locator = Role::Node(reading.node)
        .certificate_name(reading.site, &(*cx.signing_key_id)?)
        .ok()?;
    let signatory = EcdsaSigner::new(cx.platform.crypto(), &cx.credentials?.secret, locator);
    reading
        .emit(Signer::Key(&signatory), &mut [0; MAX_SIGNED_PACKET])
        .ok()?;
    signatory.last_signature()
}

fn is_pushed(cx: &Context<'_>, item: &Item, entry: &Entry<'_>) -> bool {
    let stream = cx.declaration.stream(entry.stream);
    item.source == Source::Backlog && stream.is_some_and(|s| s.load.mode == Mode::Push)
}

/// The packet of one reading, in one of the buffers.
pub(crate) fn encode_packet<'b>(
    cx: &Context<'_>,
    log: &Log,
    item: Item,
    [first, second]: &'b mut [[u8; MAX_PACKET]; 2],
) -> Option<&'b [u8]> {
    let entry = log.read(cx.platform, (item.scope(), item.position), first)?;
    if cx.profile.uses_batches() {
        let encoding = Encoding::of(cx, log, item.scope());
        let mut run = encoding.start(second);
        return encoding
            .push(cx, &mut run, entry)
            .then(|| run.finish().ok())?;
    }
    let (profile, contexts) = match VARIANTS {
        true => (cx.profile, cx.compression_contexts()),
        false => (&Profile::PAPER, None),
    };
    let reading = Reading::from_entry(&entry, cx.declaration, profile)?;
    let wire = reading.emit(profile.signer(), second).ok()?;
    lowpan::emit_data(wire, contexts, first).ok()
}
