//! Registration: who may have which name, and when a name is given up.

use dsme_lora::{ChannelAccess, ExtendedAddress, ShortAddress};
use icn_dsme::registration::{self, Grant, Request};
use icn_dsme::{Declaration, Mode, Refusal};
use micros::{Duration, count};
use ndn::Name;

use crate::context::Context;
use crate::gateway::Core;
use crate::intake::Progress;
use crate::listing::Permit;
use crate::records::Registration;
use crate::registry::{LIFETIME_S, GATEWAY_INDEX, RouteState, NameState};
use crate::switch::face_of;
use crate::window::NumberWindow;
use crate::{Event, downlink};

impl Core<'_> {
    /// Answers a request, unless it must wait for the flash or the sink and then be looked at again.
    /// While a slow sink is being asked, the request is left for the node to repeat.
    #[inline(never)]
    pub(crate) fn admit(&mut self, cx: &mut Context<'_>, device: ShortAddress, name: Name) -> Progress {
        let request = Request::parse(name);
        let decision = match &request {
            Ok(request) => self.decide(cx, device, request),
            Err(_) => Err(Refusal::Malformed),
        };
        let reply = match decision {
            Ok(Ok(grant)) => Ok(grant),
            Ok(Err(progress)) => return progress,
            Err(refusal) => Err(refusal),
        };
        let address = cx.mac(|mac| mac.extended_address_of(device)).unwrap_or(ExtendedAddress(0));
        if let Err(reason) = reply {
            count(&mut cx.counters.refused_registrations);
            let node = request.as_ref().map_or("", |r| &r.declaration.node);
            cx.platform.handle_event(Event::Refused { node, reason });
            self.doorkeeper.refused.push(address, reason, node);
        } else {
            (self.doorkeeper.waiting).retain(|it| it.key.identity().address() != address);
        }
        if let Ok(packet) = registration::emit_reply(&reply, &mut [0; registration::MAX_REPLY])
            && downlink::queue(cx, device, ChannelAccess::Cap, packet, None).is_none()
        {
            count(&mut cx.counters.downlink_full);
        }
        Progress::Done
    }

    /// The inner error says what becomes of a request that cannot be answered yet.
    fn decide(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        request: &Request,
    ) -> Result<Result<Grant, Progress>, Refusal> {
        let (settings, declaration) = (cx.settings, &request.declaration);
        if declaration.site != settings.site {
            return Err(Refusal::WrongSite);
        }
        if request.profile != settings.profile.flags() {
            return Err(Refusal::WrongProfile);
        }
        if !self.store.is_settled() {
            return Ok(Err(Progress::Waiting));
        }
        let address = cx.mac(|mac| mac.extended_address_of(device));
        let address = address.ok_or(Refusal::Offline)?;
        let Permit { signs, first_number: mut first } = cx.permit(address, &declaration.node)?;
        if signs && !settings.profile.uses_batches() {
            return Err(Refusal::WrongProfile);
        }
        let known = (self.store).find_node(cx.platform, &declaration.site, &declaration.node);
        let is_anothers = |known: &Registration| {
            let is_free = self.store.nodes[known.owner.index].name_state == NameState::Free;
            // Where there is a charter, it says whose a name is.
            known.address != address && !is_free && cx.office.is_none()
        };
        let node = &declaration.node;
        if *node == settings.name
            || settings.conflicts_with_sink(node)
            || known.as_ref().is_some_and(is_anothers)
        {
            return Err(Refusal::NameTaken);
        }
        let is_new_log = known.as_ref().is_none_or(|known| known.log != request.log);
        if is_new_log && request.next.is_none() && self.utc.has_reply() {
            match self.numbering.start_for(cx, request) {
                Ok(start) => first = first.max(start),
                Err(progress) => return Ok(Err(progress)),
            }
        }
        let wanted = self.record_for(request, address, first, known.as_ref())?;
        let is_stored = known.as_ref() == Some(&wanted);
        if !is_stored && !self.store.has_room_for_registrations() {
            return Err(Refusal::Full);
        }
        let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
        let needs = (declaration.with_signature_overhead(signs)).needs(&settings.profile, &schedule)?;
        let has_changed = known.is_some_and(|known| known.declaration != *declaration);
        let lease = cx.mac(|mac| {
            if has_changed {
                mac.release_previous_gts(device, needs);
            }
            mac.allocate_gts(device, needs).ok()
        });
        let lease = lease.ok_or(Refusal::NoRoom)?;
        if !is_stored {
            let failed = self.store.is_ready() && !self.store.append_registration(&wanted);
            return if failed {
                Err(Refusal::Full)
            } else {
                Ok(Err(Progress::Waiting))
            };
        }
        self.enrol(cx, device, request, &wanted);
        let member = &mut self.store.nodes[wanted.owner.index];
        (member.signs, member.is_silent) = (signs, false);
        member.counts_commands = request.commands.is_some();
        member.command_count = request.commands.unwrap_or_default();
        Ok(Ok(Grant {
            signs,
            next_key: cx.mac(|mac| mac.next_group_key()),
            epoch_notice: (cx.mandate().and_then(|mandate| mandate.epoch_notice))
                .filter(|notice| notice.epoch > request.site_epoch),
            lifetime: Duration::from_secs(LIFETIME_S.into()),
            first_number: wanted.floor,
            allocation: lease,
        }))
    }

    /// The record that this registration needs. A blank node starts no lower than `first`.
    fn record_for(
        &self,
        request: &Request,
        address: ExtendedAddress,
        first: u32,
        known: Option<&Registration>,
    ) -> Result<Registration, Refusal> {
        let registry = &self.store.nodes;
        let (floor, next_floor) = known.map_or((0, 0), |known| {
            let mut known = known.clone();
            known.raise_next_floor(registry[known.owner.index].windows.map(NumberWindow::next));
            match known.log == request.log {
                true => (known.floor, known.next_floor),
                false => (known.next_floor, known.next_floor),
            }
        });
        // Stored readings are decoded by their owner's streams, so other streams need a new owner.
        let same = |known: &&Registration| {
            known.owner.index != GATEWAY_INDEX && have_same_streams(&known.declaration, &request.declaration)
        };
        let owner = match known.filter(same) {
            Some(known) => known.owner,
            None => registry.next_owner(self.store.free_index().ok_or(Refusal::Full)?),
        };
        let mut record = Registration {
            owner,
            address,
            log: request.log,
            floor: floor.max(first),
            next_floor,
            declaration: request.declaration.clone(),
            is_previous: false,
        };
        record.raise_next_floor(request.next.unwrap_or_default());
        Ok(record)
    }

    fn enrol(&mut self, cx: &mut Context<'_>, device: ShortAddress, request: &Request, it: &Registration) {
        let index = it.owner.index;
        if self.store.nodes.registered_index_of(device) == Some(index) {
            return self.heard(cx, index);
        }
        if let Some(old) = self
            .store
            .nodes
            .index_of(device)
            .filter(|&i| i != index)
        {
            self.release(cx, old);
        }
        let registry = &mut self.store.nodes;
        registry.bind(index, Some(device));
        let member = &mut registry[index];
        member.name_state = NameState::Registered;
        member.expires_s = cx.seconds() + LIFETIME_S;
        for id in it.declaration.ids() {
            let next = request.next.map_or(it.floor, |next| next[id.index()]);
            let is_pulled = (it.declaration.stream(id)).is_some_and(|s| s.load.mode == Mode::Pull);
            let window = &mut member.windows[id.index()];
            // Under custody the node knows best which reading is the latest: a restart of the
            // gateway forgets those that went to the sink from RAM.
            if window.next() > next {
                *window = NumberWindow::at(next);
            } else if window.is_empty() || is_pulled || cx.settings.profile.custody {
                window.advance_to(next);
            }
        }
        (self.announcer).set_route(&mut self.store, index, RouteState::ToRegister);
        count(&mut cx.counters.registrations);
        let node = &it.declaration.node;
        cx.platform.handle_event(Event::Registered { node });
    }

    /// A device has associated, perhaps after a reboot: its frames count once it has registered.
    pub(crate) fn on_associated(&mut self, device: ShortAddress) {
        if let Some(index) = self.store.nodes.index_of(device) {
            self.store.nodes[index].name_state = NameState::Reserved;
        }
    }

    /// Frees a name and withdraws its route. Its readings stay.
    pub(crate) fn release(&mut self, cx: &mut Context<'_>, index: u16) {
        let member = &mut self.store.nodes[index];
        member.name_state = NameState::Free;
        self.gaps.remove(index);
        let device = member.device();
        self.store.nodes.bind(index, None);
        let Some(old) = self.store.registration(cx.platform, index) else {
            return;
        };
        let Declaration { site, node, .. } = &old.declaration;
        // A node that came back with other streams has the same name in another place.
        let newest = self.store.find_node(cx.platform, site, node);
        if newest.is_some_and(|newest| newest.owner == old.owner) {
            (self.announcer).set_route(&mut self.store, index, RouteState::ToUnregister);
        }
        if let Some(device) = device {
            self.switch.forwarder.remove_face(face_of(device));
            count(&mut cx.counters.expired);
            cx.platform.handle_event(Event::Expired { node });
        }
    }
}

fn have_same_streams(old: &Declaration, new: &Declaration) -> bool {
    let mut pairs = old.streams.iter().zip(&new.streams);
    old.streams.len() == new.streams.len()
        && pairs.all(|(old, new)| (&old.name, old.format) == (&new.name, new.format))
}
