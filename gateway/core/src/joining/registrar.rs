//! Registration: grants a node its name, its slots and the number of its first reading.

use dsme_lora::{ChannelAccess, ExtendedAddress, GtsAllocation, ShortAddress};
use icn_dsme::registration::{self, Grant, Request};
use icn_dsme::{Declaration, Mode, Refusal};
use micros::{Duration, count};
use ndn::Name;

use super::numbering::NumberingQueries;
use super::refusals::RefusalLog;
use super::release::{self, ReleasedName};
use crate::context::Context;
use crate::custody::{Disposition, GATEWAY_INDEX, REGISTRATION_LIFETIME_S, Registration, Store};
use crate::downlink;
use crate::platform::Event;
use crate::security::GatewayIdentity;
use crate::security::authorisation::{self, Permit};

/// Why a request gets no grant.
enum NotGranted {
    Refused(Refusal),
    /// The request cannot be answered yet, and has this disposition meanwhile.
    Deferred(Disposition),
}

impl From<Refusal> for NotGranted {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The parts that are needed to handle one registration request.
pub(crate) struct Registrar<'p, 'm> {
    pub store: &'p mut Store<'m>,
    pub identity: &'p GatewayIdentity,
    pub refusals: &'p mut RefusalLog,
    /// If this is `None`, a blank node's first number is chosen without asking the sink.
    pub numbering: Option<&'p mut NumberingQueries>,
    /// Is called if the device was registered under another name, after that name has been
    /// released.
    pub on_release: &'p mut dyn FnMut(ReleasedName),
}

impl Registrar<'_, '_> {
    /// Answers the request that `name` encodes, unless it must wait for the flash or the sink.
    ///
    /// A request that waits is handled again from the start, so each step is safe to repeat.
    #[inline(never)]
    pub(crate) fn handle_request(
        mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        name: Name<'_>,
    ) -> Disposition {
        let request = Request::parse(name);
        let outcome = match &request {
            Ok(request) => self.register(cx, device, request),
            Err(_) => Err(Refusal::Malformed.into()),
        };
        let reply = match outcome {
            Ok(grant) => Ok(grant),
            Err(NotGranted::Refused(refusal)) => Err(refusal),
            Err(NotGranted::Deferred(disposition)) => return disposition,
        };
        let address = cx.mac(|mac| mac.extended_address_of(device));
        let address = address.unwrap_or(ExtendedAddress(0));
        if let Err(reason) = reply {
            count(&mut cx.counters.refused_registrations);
            let node = request.as_ref().map_or("", |it| &it.declaration.node);
            self.refusals.record(cx, address, node, reason);
        } else {
            self.refusals.remove_candidate_by_address(address);
        }
        if let Ok(packet) = registration::emit_reply(&reply, &mut [0; registration::MAX_REPLY]) {
            downlink::queue_reply(cx, device, ChannelAccess::Cap, packet);
        }
        Disposition::Done
    }

    /// Runs the steps of a registration. The grant is given only once the record is in flash.
    fn register(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        request: &Request,
    ) -> Result<Grant, NotGranted> {
        let declaration = &request.declaration;
        check_site_and_profile(cx, request)?;
        if !self.store.is_flushed() {
            return Err(NotGranted::Deferred(Disposition::Waiting));
        }
        let address = cx.mac(|mac| mac.extended_address_of(device));
        let address = address.ok_or(Refusal::Offline)?;
        let permit = self.authorise(cx, address, declaration)?;
        let stored = (self.store).find_node(cx.platform, &declaration.site, &declaration.node);
        let stored = stored.as_ref();
        self.check_name_is_available(cx, address, declaration, stored)?;
        let min_first_number = self.choose_first_number(cx, request, permit, stored)?;
        let record = self.build_record(request, address, min_first_number, stored)?;
        let is_stored = stored == Some(&record);
        if !is_stored && !self.store.has_room_for_registrations() {
            return Err(Refusal::Full.into());
        }
        let allocation = allocate_slots(cx, device, declaration, permit, stored)?;
        if !is_stored {
            return Err(self.write_record(&record));
        }
        self.activate(cx, device, request, permit, &record);
        let epoch_notice = self.identity.credentials().and_then(|it| it.epoch_notice());
        Ok(Grant {
            signs: permit.signs,
            next_key: cx.mac(|mac| mac.next_group_key()),
            epoch_notice: epoch_notice.filter(|notice| notice.epoch > request.site_epoch),
            lifetime: Duration::from_secs(REGISTRATION_LIFETIME_S.into()),
            first_number: record.first_number,
            allocation,
        })
    }

    fn authorise(
        &self,
        cx: &Context<'_>,
        address: ExtendedAddress,
        declaration: &Declaration,
    ) -> Result<Permit, Refusal> {
        let permit = authorisation::permit(cx, self.identity, address, &declaration.node)?;
        // Only a reading batch has room for a node's signature.
        if permit.signs && !cx.settings.profile.uses_batches() {
            return Err(Refusal::WrongProfile);
        }
        Ok(permit)
    }

    fn check_name_is_available(
        &self,
        cx: &Context<'_>,
        address: ExtendedAddress,
        declaration: &Declaration,
        stored: Option<&Registration>,
    ) -> Result<(), Refusal> {
        // With security, the access list alone decides whose a name is.
        let is_in_use = !self.identity.is_secured()
            && stored.is_some_and(|it| {
                it.address != address && !self.store.nodes()[it.owner.index].is_free()
            });
        if is_in_use || cx.settings.is_reserved_name(&declaration.node) {
            return Err(Refusal::NameTaken);
        }
        Ok(())
    }

    /// Returns the lowest first number that the access list and the sink allow.
    fn choose_first_number(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
        permit: Permit,
        stored: Option<&Registration>,
    ) -> Result<u32, NotGranted> {
        let is_new_blank_log =
            request.next.is_none() && stored.is_none_or(|it| it.log_id != request.log);
        match &mut self.numbering {
            Some(numbering) if is_new_blank_log => {
                let from_sink = numbering.first_number(cx, request);
                Ok(from_sink
                    .map_err(NotGranted::Deferred)?
                    .max(permit.first_number))
            }
            _ => Ok(permit.first_number),
        }
    }

    /// Returns the record that this registration needs. A blank node starts no lower than
    /// `min_first_number`, and above every number that the gateway has seen under the name.
    fn build_record(
        &self,
        request: &Request,
        address: ExtendedAddress,
        min_first_number: u32,
        stored: Option<&Registration>,
    ) -> Result<Registration, Refusal> {
        let nodes = self.store.nodes();
        let (first_number, next_log_start) = stored.map_or((0, 0), |stored| {
            let mut stored = stored.clone();
            stored.raise_next_log_start(nodes[stored.owner.index].next_numbers());
            match stored.log_id == request.log {
                true => (stored.first_number, stored.next_log_start),
                false => (stored.next_log_start, stored.next_log_start),
            }
        });
        // A stored reading is decoded with the declaration of its owner. So a node whose streams
        // have changed gets a new owner, and the old record stays for the old readings.
        let can_keep_owner = |it: &&Registration| {
            it.owner.index != GATEWAY_INDEX
                && have_same_streams(&it.declaration, &request.declaration)
        };
        let owner = match stored.filter(can_keep_owner) {
            Some(stored) => stored.owner,
            None => nodes.next_owner(self.store.free_index().ok_or(Refusal::Full)?),
        };
        let mut record = Registration {
            owner,
            address,
            log_id: request.log,
            first_number: first_number.max(min_first_number),
            next_log_start,
            declaration: request.declaration.clone(),
            is_previous: false,
        };
        record.raise_next_log_start(request.next.unwrap_or_default());
        Ok(record)
    }

    /// Starts to write the record if the flash is idle. Either way, the request has to wait.
    fn write_record(&mut self, record: &Registration) -> NotGranted {
        match self.store.is_idle() && !self.store.append_registration(record) {
            true => Refusal::Full.into(),
            false => NotGranted::Deferred(Disposition::Waiting),
        }
    }

    /// Puts a stored registration into force, or renews it if it is in force already.
    fn activate(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        request: &Request,
        permit: Permit,
        record: &Registration,
    ) {
        let index = record.owner.index;
        if self.store.nodes().registered_index_of(device) == Some(index) {
            self.store.nodes_mut().renew(index, cx.seconds());
        } else {
            self.bind_name(cx, device, request, record);
        }
        let node = &mut self.store.nodes_mut()[index];
        node.set_signs(permit.signs);
        node.set_silent(false);
        node.reset_command_count(request.commands);
    }

    /// Binds a name to a device, and releases any other name that the device had.
    fn bind_name(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        request: &Request,
        record: &Registration,
    ) {
        let (index, declaration) = (record.owner.index, &record.declaration);
        if let Some(old) = self
            .store
            .nodes()
            .index_of(device)
            .filter(|&it| it != index)
        {
            (self.on_release)(release::release(cx, self.store, old));
        }
        let nodes = self.store.nodes_mut();
        nodes.register(index, device, cx.seconds());
        for id in declaration.ids() {
            let next = request
                .next
                .map_or(record.first_number, |next| next[id.index()]);
            let is_pulled = (declaration.stream(id)).is_some_and(|it| it.load.mode == Mode::Pull);
            // Under custody the window always moves up to the node's next number. The gateway's own
            // record may be behind, because a restart loses track of the readings that went to the
            // sink from RAM.
            nodes[index].align_window(id, next, is_pulled || cx.settings.profile.custody);
        }
        count(&mut cx.counters.registrations);
        let node = &declaration.node;
        cx.platform.handle_event(Event::Registered { node });
    }
}

fn check_site_and_profile(cx: &Context<'_>, request: &Request) -> Result<(), Refusal> {
    if request.declaration.site != cx.settings.site {
        Err(Refusal::WrongSite)
    } else if request.profile != cx.settings.profile.flags() {
        Err(Refusal::WrongProfile)
    } else {
        Ok(())
    }
}

/// Has the coordinator allocate the slots that a declaration needs. This is where a node is refused
/// if its duty limit or the schedule cannot carry its streams.
fn allocate_slots(
    cx: &mut Context<'_>,
    device: ShortAddress,
    declaration: &Declaration,
    permit: Permit,
    stored: Option<&Registration>,
) -> Result<GtsAllocation, Refusal> {
    let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
    let needs = (declaration.with_signature_overhead(permit.signs))
        .gts_requirements(&cx.settings.profile, &schedule)?;
    let has_changed = stored.is_some_and(|it| it.declaration != *declaration);
    let allocation = cx.mac(|mac| {
        if has_changed {
            mac.release_previous_gts(device, needs);
        }
        mac.allocate_gts(device, needs).ok()
    });
    allocation.ok_or(Refusal::NoRoom)
}

/// Returns whether two declarations have streams of the same names and formats, in the same order.
fn have_same_streams(old: &Declaration, new: &Declaration) -> bool {
    let mut pairs = old.streams.iter().zip(&new.streams);
    old.streams.len() == new.streams.len()
        && pairs.all(|(old, new)| (&old.name, old.format) == (&new.name, new.format))
}
