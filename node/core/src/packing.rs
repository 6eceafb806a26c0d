//! From logged readings to the bytes of a frame.

use dsme_lora::{MAX_PAYLOAD, Ticket};
use icn_dsme::notice::Notice;
use icn_dsme::run::{Entry, Run};
use icn_dsme::{MAX_PACKET, MAX_SIGNED, Mode, Profile, Reading, StreamId, lowpan};
use journal::Position;
use ndn::Signer;
use trust::{Role, Signatory, Signature};

use crate::VARIANTS;
use crate::link::Context;
use crate::log::{Found, Log, MAX_RECORD};

/// Why a reading is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Reply,
    Backlog,
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub position: Position,
    pub source: Source,
    pub is_health: bool,
}

impl Item {
    pub(crate) fn new(found: Found, source: Source) -> Self {
        Self {
            position: found.record.position(),
            source,
            is_health: found.stream == StreamId::HEALTH,
        }
    }
}

pub(crate) enum Packed {
    /// A frame with this many of the items is in the MAC's queue.
    Queued(Ticket, usize),
    /// The MAC has no room, or no slot.
    Refused,
    /// The first item cannot be read.
    Torn,
    /// The first item needs a packet of its own: see [`encode`].
    Alone,
}

/// Queues a run of as many of `items` as fit, or an indication of the first.
#[inline(never)]
pub(crate) fn pack(cx: &mut Context<'_>, log: &Log, items: &[Item]) -> Packed {
    let record = &mut [0; MAX_RECORD];
    let frame = &mut [0; MAX_PAYLOAD][..cx.max_payload()];
    let mut run = Run::new(frame);
    let mut taken = 0;
    for item in items {
        let entry = log.read(cx.port, item.position, record);
        match (entry, cx.profile.mapping.indication.filter(|_| VARIANTS)) {
            (Some(entry), Some(access)) if is_pushed(cx, item, &entry) => {
                if taken > 0 {
                    break;
                }
                let Entry { stream, number, .. } = entry;
                let ticket = cx.notify(access, &Notice::Have { stream, number });
                return ticket.map_or(Packed::Refused, |ticket| Packed::Queued(ticket, 1));
            }
            // Two signatures never fit one frame.
            _ if taken > 0 && cx.signs_as.is_some() => break,
            (Some(entry), _) if cx.profile.uses_runs() && push(cx, &mut run, entry) => {
                taken += 1;
            }
            _ if taken > 0 => break,
            (Some(_), _) => return Packed::Alone,
            (None, _) => return Packed::Torn,
        }
    }
    let payload = run.finish().ok();
    let ticket = payload.and_then(|payload| cx.send(cx.profile.mapping.data_up, payload));
    ticket.map_or(Packed::Refused, |ticket| Packed::Queued(ticket, taken))
}

/// Adds a reading to a run, with the node's signature if the gateway wants one.
fn push(cx: &Context<'_>, run: &mut Run<'_>, entry: Entry<'_>) -> bool {
    let signature = cx.signs_as.and_then(|_| sign(cx, &entry));
    let signature = signature.as_ref().map(|it| &it.0);
    run.push(cx.declaration, &Entry { signature, ..entry })
}

#[inline(never)]
fn sign(cx: &Context<'_>, entry: &Entry<'_>) -> Option<Signature> {
    let reading = Reading::from_entry(entry, cx.declaration, cx.profile)?;
    let locator = Role::Node(reading.node)
        .locator(reading.site, &(*cx.signs_as)?)
        .ok()?;
    let signatory = Signatory::new(cx.port.crypto(), &cx.credentials?.secret, locator);
    reading
        .emit(Signer::Key(&signatory), &mut [0; MAX_SIGNED])
        .ok()?;
    signatory.last()
}

fn is_pushed(cx: &Context<'_>, item: &Item, entry: &Entry<'_>) -> bool {
    let stream = cx.declaration.stream(entry.stream);
    item.source == Source::Backlog && stream.is_some_and(|s| s.load.mode == Mode::Push)
}

/// The packet of one reading, in one of the buffers.
pub(crate) fn encode<'b>(
    cx: &Context<'_>,
    log: &Log,
    position: Position,
    [first, second]: &'b mut [[u8; MAX_PACKET]; 2],
) -> Option<&'b [u8]> {
    let entry = log.read(cx.port, position, first)?;
    if cx.profile.uses_runs() {
        let mut run = Run::new(second);
        return push(cx, &mut run, entry).then(|| run.finish().ok())?;
    }
    let (profile, contexts) = match VARIANTS {
        true => (cx.profile, cx.contexts()),
        false => (&Profile::PAPER, None),
    };
    let reading = Reading::from_entry(&entry, cx.declaration, profile)?;
    let wire = reading.emit(profile.signer(), second).ok()?;
    lowpan::pack_data(wire, contexts, first).ok()
}
