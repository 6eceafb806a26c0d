//! Accepts the readings that a node logged under a previous name, stream name or format.
//!
//! The node first sends the *previous declaration*, with an id of its choice. That declaration gets
//! a registration record and a node index, so that its readings are stored and pushed like any
//! others, but it holds no name, route or slot. The node then sends the readings, and a closing
//! health report. The sink's acknowledgement of that report tells the node whether anything is
//! still missing.

use dsme_lora::{ChannelAccess, MAX_PAYLOAD, ShortAddress};
use icn_dsme::batch::Entry;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::previous::{MAX_MESSAGE, Message};
use icn_dsme::push::MissingReadings;
use icn_dsme::{Declaration, NodeHealth, Refusal, StreamId};
use micros::count;

use crate::context::Context;
use crate::custody::{Disposition, Registration, Store};
use crate::downlink;
use crate::security::{GatewayIdentity, authorisation};

/// A registered node's request to use a previous declaration.
pub(crate) struct PreviousRequest<'a> {
    pub device: ShortAddress,
    /// The node's current registration.
    pub sender: &'a Registration,
    /// The id that the node has given the declaration.
    pub id: u32,
    pub message: Message<'a>,
}

/// Answers a request that holds a previous declaration, or the fingerprint by which to look one up.
/// The request waits until the declaration is in flash.
#[inline(never)]
pub(crate) fn handle_request(
    cx: &mut Context<'_>,
    store: &mut Store<'_>,
    gateway: &GatewayIdentity,
    request: &PreviousRequest<'_>,
) -> Disposition {
    let declaration = match request.message {
        Message::Declare(bytes) => Declaration::read(&mut Reader::new(bytes)).ok(),
        Message::Lookup(fingerprint) => (store.nodes().node_indices())
            .filter_map(|index| store.registration(cx.platform, index))
            .filter(|it| it.address == request.sender.address)
            .find(|it| it.declaration.fingerprint(it.log_id) == fingerprint)
            .map(|it| it.declaration),
        _ => {
            count(&mut cx.counters.foreign);
            return Disposition::Done;
        }
    };
    let declaration = declaration.as_ref().ok_or(Refusal::UnknownStream);
    let (reply, accepted) =
        match declaration.and_then(|it| store_declaration(cx, store, gateway, request, it)) {
            Ok(false) => return Disposition::Waiting,
            Ok(true) => {
                let reply = Message::Accepted {
                    has_sink: cx.settings.sink.is_some(),
                    declaration: &[],
                };
                (reply, declaration.ok())
            }
            Err(refusal) => {
                count(&mut cx.counters.refused_registrations);
                (Message::Refused(refusal), None)
            }
        };
    let found = accepted.filter(|_| matches!(request.message, Message::Lookup(_)));
    send(
        cx,
        request.device,
        ChannelAccess::Cap,
        request.id,
        &reply,
        found,
    );
    Disposition::Done
}

/// Replaces `sender` by the record of its previous declaration with this id, for decoding a reading
/// batch. Returns the end of the reading numbers that the node may send under that declaration.
#[inline(never)]
pub(crate) fn switch_to_previous(
    cx: &Context<'_>,
    store: &mut Store<'_>,
    gateway: &GatewayIdentity,
    sender: &mut Registration,
    id: u32,
) -> Option<u32> {
    let previous = store.find_previous(cx.platform, sender.address, id)?;
    let limit = number_limit(cx, gateway, sender, &previous.declaration)?;
    let nodes = store.nodes_mut();
    // A node has a certificate only for its current name.
    let signs =
        nodes[sender.owner.index].signs() && previous.declaration.node == sender.declaration.node;
    nodes[previous.owner.index].set_signs(signs);
    *sender = previous;
    Some(limit)
}

/// Returns whether a reading is the health report that closes a previous declaration.
pub(crate) fn is_closing_report(entry: &Entry<'_>) -> bool {
    entry.stream == StreamId::HEALTH && NodeHealth::closes_previous(entry.value)
}

/// Tells a node what the sink still lacks, now that it has stored the closing report of the
/// previous declaration at `index`. If this message is lost or not sent, the node reports again.
#[inline(never)]
pub(crate) fn answer_closing_report(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    index: u16,
    missing: Option<MissingReadings>,
) -> Option<()> {
    let previous = (store.registration(cx.platform, index)).filter(|it| it.is_previous)?;
    let answer = match missing {
        Some(MissingReadings { stream, numbers }) => {
            Message::Missing(previous.declaration.find(&stream)?, numbers)
        }
        None => Message::Complete,
    };
    let device = cx.mac(|mac| mac.short_address_of(previous.address))?;
    // The node allows two intervals of its downlink slot for this answer. An answer that would be
    // sent later is dropped, since it would only take a slot from the node's commands.
    let now = cx.now;
    let is_in_time = cx.mac(|mac| {
        let gap = mac.allocation_of(device)?.downlink()?.gap(&mac.schedule());
        Some(mac.next_downlink(device, now, 0, MAX_PAYLOAD)? <= now + gap * 2)
    });
    if is_in_time == Some(false) {
        count(&mut cx.counters.downlink_full);
        return None;
    }
    // Any node could forge a broadcast, since all have the group key. So this goes in the node's
    // own slot under every mapping.
    send(
        cx,
        device,
        ChannelAccess::Slot,
        previous.log_id,
        &answer,
        None,
    );
    Some(())
}

/// Checks a previous declaration, and starts to write its record if the flash is idle. Returns true
/// once the record is in flash.
fn store_declaration(
    cx: &Context<'_>,
    store: &mut Store<'_>,
    gateway: &GatewayIdentity,
    &PreviousRequest { sender, id, .. }: &PreviousRequest<'_>,
    declaration: &Declaration,
) -> Result<bool, Refusal> {
    if declaration.site != cx.settings.site {
        return Err(Refusal::WrongSite);
    }
    if cx.settings.is_reserved_name(&declaration.node) {
        return Err(Refusal::NameTaken);
    }
    number_limit(cx, gateway, sender, declaration).ok_or(Refusal::WrongName)?;
    let stored = store.find_previous(cx.platform, sender.address, id);
    if stored.is_some_and(|stored| stored.declaration == *declaration) {
        return Ok(true);
    }
    let index = store
        .free_index()
        .filter(|_| store.has_room_for_registrations());
    let record = Registration {
        owner: store.nodes().next_owner(index.ok_or(Refusal::Full)?),
        address: sender.address,
        log_id: id,
        first_number: 0,
        next_log_start: 0,
        declaration: declaration.clone(),
        is_previous: true,
    };
    if store.is_idle() && !store.append_registration(&record) {
        return Err(Refusal::Full);
    }
    Ok(false)
}

/// Returns the end of the numbers that a node may send under a previous declaration, or `None` if
/// the node has never had that name. Without security, any node may use any name.
fn number_limit(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    sender: &Registration,
    previous: &Declaration,
) -> Option<u32> {
    match !gateway.is_secured() || previous.node == sender.declaration.node {
        true => Some(u32::MAX),
        false => authorisation::previous_name_limit(cx, gateway, sender.address, &previous.node),
    }
}

/// Queues a message about the previous declaration `id`, followed by `declaration` if that is
/// given.
fn send(
    cx: &mut Context<'_>,
    device: ShortAddress,
    access: ChannelAccess,
    id: u32,
    message: &Message<'_>,
    declaration: Option<&Declaration>,
) {
    let buffer = &mut [0; MAX_MESSAGE];
    let mut writer = Writer::new(buffer);
    message.write(id, &mut writer);
    if let Some(declaration) = declaration {
        declaration.write(&mut writer);
    }
    downlink::queue_reply(cx, device, access, writer.finish().unwrap_or_default());
}
