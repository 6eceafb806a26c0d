//! Encodes logged readings as frame payloads, and signs them if the gateway requires that.

use dsme_lora::{FrameHandle, MAX_PAYLOAD};
use icn_dsme::batch::{Entry, ReadingBatch};
use icn_dsme::bytes::Writer;
use icn_dsme::notice::Notice;
use icn_dsme::previous::Message;
use icn_dsme::{
    Declaration, MAX_PACKET, MAX_SIGNED_PACKET, Mode, Profile, Reading, StreamId, lowpan,
};
use journal::Position;
use ndn::Signer;
use trust::{EcdsaSigner, Role, Signature};

use crate::EXPERIMENTS_ENABLED;
use crate::context::Context;
use crate::storage::{Log, MAX_RECORD, ReadingRecord, Scope};

/// Why a reading is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The gateway has requested it.
    Reply,
    /// It has never been delivered.
    Backlog,
    /// The collector lacks it, and has asked for it again.
    Resend,
    /// It was logged under the previous declaration that the log has open.
    Previous,
}

/// A reading to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    /// The position of its record in the log.
    pub position: Position,
    pub source: Source,
    /// Whether it is a health report, which the traffic counters leave out.
    pub is_health: bool,
}

impl Item {
    pub(super) fn new(found: ReadingRecord, source: Source) -> Self {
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

/// How the readings of one batch are encoded.
#[derive(Clone, Copy)]
struct Encoding<'a> {
    declaration: &'a Declaration,
    /// The id of the previous declaration that the readings belong to. It is written before the
    /// batch.
    previous: Option<u32>,
    /// Whether the node signs each reading.
    is_signed: bool,
}

impl<'a> Encoding<'a> {
    fn of<'c: 'a>(cx: &Context<'c>, log: &'a Log, scope: Scope) -> Self {
        let previous = log.previous().filter(|_| scope == Scope::Previous);
        let declaration = previous.and_then(|previous| previous.declaration.as_ref());
        let declaration = declaration.unwrap_or(cx.declaration);
        Self {
            declaration,
            previous: previous.map(|previous| previous.id()),
            // The node's certificate covers only its current name, so the gateway signs readings of
            // any other.
            is_signed: cx.signing_key_id.is_some() && declaration.node == cx.declaration.node,
        }
    }

    /// Starts a batch in `buffer`.
    fn start<'b>(&self, buffer: &'b mut [u8]) -> ReadingBatch<'b> {
        let mut writer = Writer::new(buffer);
        if let Some(id) = self.previous {
            Message::Batch(&[]).write(id, &mut writer);
        }
        ReadingBatch::with_writer(writer)
    }

    /// Adds a reading to a batch, with the node's signature if required. Returns false if it does
    /// not fit.
    fn push(&self, cx: &Context<'_>, batch: &mut ReadingBatch<'_>, entry: Entry<'_>) -> bool {
        let signature = self.is_signed.then(|| sign(cx, self.declaration, &entry));
        let signature = signature.flatten();
        let signature = signature.as_ref().map(|it| &it.0);
        batch.push(self.declaration, &Entry { signature, ..entry })
    }
}

/// The result of [`pack`].
pub(super) enum Packed {
    /// A frame with this many of the items is in the MAC's queue.
    Queued(FrameHandle, usize),
    /// The MAC's queue is full, or the node has no slot.
    Refused,
    /// The first item's record is damaged or has been overwritten.
    Unreadable,
    /// The first item does not fit a frame, or the profile has no batches. Use [`encode_packet`].
    NeedsOwnPacket,
}

/// Queues one frame: a batch with as many of `items` as fit, or an indication that announces the
/// first.
#[inline(never)]
pub(super) fn pack(cx: &mut Context<'_>, log: &Log, items: &[Item]) -> Packed {
    let record = &mut [0; MAX_RECORD];
    let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
    let scope = items.first().map_or(Scope::Current, Item::scope);
    let encoding = Encoding::of(cx, log, scope);
    let mut batch = encoding.start(frame);
    let mut taken = 0;
    for item in items.iter().take_while(|item| item.scope() == scope) {
        let entry = log.read(cx.platform, (scope, item.position), record);
        let indication = cx.profile.mapping.indication;
        match (entry, indication.filter(|_| EXPERIMENTS_ENABLED)) {
            (Some(entry), Some(access)) if is_pushed(cx, item, &entry) => {
                if taken > 0 {
                    break;
                }
                let Entry { stream, number, .. } = entry;
                let handle = cx.send_notice(access, &Notice::Have { stream, number });
                return handle.map_or(Packed::Refused, |handle| Packed::Queued(handle, 1));
            }
            // Two signatures never fit one frame.
            _ if taken > 0 && encoding.is_signed => break,
            (Some(entry), _)
                if cx.profile.uses_batches() && encoding.push(cx, &mut batch, entry) =>
            {
                taken += 1;
            }
            _ if taken > 0 => break,
            (Some(_), _) => return Packed::NeedsOwnPacket,
            (None, _) => return Packed::Unreadable,
        }
    }
    let payload = batch.finish().ok();
    let handle = payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
    handle.map_or(Packed::Refused, |handle| Packed::Queued(handle, taken))
}

/// Returns the node's signature over the Data packet that the gateway will rebuild from this
/// reading.
#[inline(never)]
fn sign(cx: &Context<'_>, declaration: &Declaration, entry: &Entry<'_>) -> Option<Signature> {
    let reading = Reading::from_entry(entry, declaration, cx.profile)?;
    let locator = Role::Node(reading.node)
        .certificate_name(reading.site, &(*cx.signing_key_id)?)
        .ok()?;
    let signer = EcdsaSigner::new(cx.platform.crypto(), &cx.credentials?.secret, locator);
    reading
        .emit(Signer::Key(&signer), &mut [0; MAX_SIGNED_PACKET])
        .ok()?;
    signer.last_signature()
}

/// Whether a reading is sent unrequested, as part of a push stream.
fn is_pushed(cx: &Context<'_>, item: &Item, entry: &Entry<'_>) -> bool {
    let stream = cx.declaration.stream(entry.stream);
    item.source == Source::Backlog && stream.is_some_and(|s| s.load.mode == Mode::Push)
}

/// Encodes one reading as a packet of its own: a batch of one, or a Data packet if the profile has
/// no batches. The result lies in one of the two buffers.
pub(super) fn encode_packet<'b>(
    cx: &Context<'_>,
    log: &Log,
    item: Item,
    [first, second]: &'b mut [[u8; MAX_PACKET]; 2],
) -> Option<&'b [u8]> {
    let entry = log.read(cx.platform, (item.scope(), item.position), first)?;
    if cx.profile.uses_batches() {
        let encoding = Encoding::of(cx, log, item.scope());
        let mut batch = encoding.start(second);
        return encoding
            .push(cx, &mut batch, entry)
            .then(|| batch.finish().ok())?;
    }
    // Without the `variants` feature, every profile that has no batches builds the same Data as the
    // paper's. A constant lets the compiler drop the code for the others.
    let (profile, contexts) = match EXPERIMENTS_ENABLED {
        true => (cx.profile, cx.compression_contexts()),
        false => (&Profile::PAPER, None),
    };
    let reading = Reading::from_entry(&entry, cx.declaration, profile)?;
    let wire = reading.emit(profile.signer(), second).ok()?;
    lowpan::emit_data(wire, contexts, first).ok()
}
