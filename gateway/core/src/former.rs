//! Readings that a node logged under a former name, stream name or format.
//!
//! Each former declaration gets a registration record and a place in the registry, so that its
//! readings are stored and pushed like any others. It holds no name, route or slot.

use dsme_lora::{ChannelAccess, MAX_PAYLOAD, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::previous::{MAX_MESSAGE, Message};
use icn_dsme::push::MissingReadings;
use icn_dsme::{Declaration, Refusal};
use micros::count;

use crate::context::Context;
use crate::downlink;
use crate::gateway::Core;
use crate::intake::Progress;
use crate::records::Registration;

impl Core<'_> {
    /// Answers a node's declaration or lookup, unless a record must be written first.
    #[inline(never)]
    pub(crate) fn admit_former(
        &mut self,
        cx: &mut Context<'_>,
        (device, sender): (ShortAddress, &Registration),
        (id, message): (u32, &Message<'_>),
    ) -> Progress {
        let declaration = match *message {
            Message::Declare(bytes) => Declaration::read(&mut Reader::new(bytes)).ok(),
            Message::Lookup(fingerprint) => (self.store.nodes.node_indices())
                .filter_map(|index| self.store.registration(cx.platform, index))
                .find(|it| {
                    it.address == sender.address
                        && it.declaration.fingerprint(it.log) == fingerprint
                })
                .map(|it| it.declaration),
            _ => {
                count(&mut cx.counters.foreign);
                return Progress::Done;
            }
        };
        let declaration = declaration.as_ref().ok_or(Refusal::UnknownStream);
        let has_sink = cx.settings.sink.is_some();
        let (answer, found) = match declaration.and_then(|it| self.store_former(cx, sender, id, it))
        {
            Ok(false) => return Progress::Waiting,
            Ok(true) => (
                Message::Accepted {
                    has_sink,
                    declaration: &[],
                },
                declaration.ok(),
            ),
            Err(refusal) => {
                count(&mut cx.counters.refused_registrations);
                (Message::Refused(refusal), None)
            }
        };
        let found = found.filter(|_| matches!(message, Message::Lookup(_)));
        send(cx, (device, ChannelAccess::Cap), (id, &answer), found);
        Progress::Done
    }

    /// True once the declaration is in flash.
    fn store_former(
        &mut self,
        cx: &Context<'_>,
        sender: &Registration,
        id: u32,
        declaration: &Declaration,
    ) -> Result<bool, Refusal> {
        if declaration.site != cx.settings.site {
            return Err(Refusal::WrongSite);
        }
        if declaration.node == cx.settings.name || cx.settings.conflicts_with_sink(&declaration.node) {
            return Err(Refusal::NameTaken);
        }
        number_limit(cx, sender, declaration).ok_or(Refusal::WrongName)?;
        let known = self.store.find_previous(cx.platform, sender.address, id);
        if known.is_some_and(|known| known.declaration == *declaration) {
            return Ok(true);
        }
        let index = self.store.free_index();
        let index = index.filter(|_| self.store.has_room_for_registrations());
        let record = Registration {
            owner: self.store.nodes.next_owner(index.ok_or(Refusal::Full)?),
            address: sender.address,
            log: id,
            floor: 0,
            next_floor: 0,
            declaration: declaration.clone(),
            is_previous: true,
        };
        let failed = self.store.is_ready() && !self.store.append_registration(&record);
        if failed {
            Err(Refusal::Full)
        } else {
            Ok(false)
        }
    }

    /// Replaces a node's registration by that of its former declaration with this id, and gives the
    /// end of the numbers that it may send under that.
    #[inline(never)]
    pub(crate) fn switch_to_former(
        &mut self,
        cx: &Context<'_>,
        sender: &mut Registration,
        id: u32,
    ) -> Option<u32> {
        let former = self.store.find_previous(cx.platform, sender.address, id)?;
        let limit = number_limit(cx, sender, &former.declaration)?;
        let registry = &mut self.store.nodes;
        // A node has a certificate only for its current name.
        registry[former.owner.index].signs = registry[sender.owner.index].signs
            && former.declaration.node == sender.declaration.node;
        *sender = former;
        Some(limit)
    }

    /// Tells a node what the sink has answered to the report that closes a former declaration. If
    /// this is lost, the node reports again.
    #[inline(never)]
    pub(crate) fn answer_closing_report(
        &self,
        cx: &mut Context<'_>,
        index: u16,
        missing: Option<&MissingReadings>,
    ) -> Option<()> {
        let former = (self.store.registration(cx.platform, index)).filter(|it| it.is_previous)?;
        let answer = match missing {
            Some(MissingReadings { stream, numbers }) => {
                Message::Missing(former.declaration.find(stream)?, numbers.clone())
            }
            None => Message::Complete,
        };
        let device = cx.mac(|mac| mac.short_address_of(former.address))?;
        // The node waits for two of its slots. Later answers would only hold up its commands.
        let now = cx.now;
        let is_in_time = cx.mac(|mac| {
            let gap = mac.allocation_of(device)?.downlink()?.gap(&mac.schedule());
            Some(mac.next_downlink(device, now, 0, MAX_PAYLOAD)? <= now + gap * 2)
        });
        if is_in_time == Some(false) {
            count(&mut cx.counters.downlink_full);
            return None;
        }
        // Any node could forge a broadcast, so this goes in the node's own slot under every mapping.
        send(cx, (device, ChannelAccess::Slot), (former.log, &answer), None);
        Some(())
    }
}

/// None if the board has never had the name. Where there is no security, any board may use any name.
fn number_limit(cx: &Context<'_>, sender: &Registration, former: &Declaration) -> Option<u32> {
    match cx.office.is_none() || former.node == sender.declaration.node {
        true => Some(u32::MAX),
        false => cx.former_numbers(sender.address, &former.node),
    }
}

fn send(
    cx: &mut Context<'_>,
    (device, access): (ShortAddress, ChannelAccess),
    (id, message): (u32, &Message<'_>),
    declaration: Option<&Declaration>,
) {
    let buffer = &mut [0; MAX_MESSAGE];
    let mut writer = Writer::new(buffer);
    message.write(id, &mut writer);
    if let Some(declaration) = declaration {
        declaration.write(&mut writer);
    }
    if downlink::queue(
        cx,
        device,
        access,
        writer.finish().unwrap_or_default(),
        None,
    )
    .is_none()
    {
        count(&mut cx.counters.downlink_full);
    }
}
