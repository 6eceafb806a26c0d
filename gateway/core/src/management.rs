//! Commands from the holder of the site's key, and what a new charter changes.

use dsme_lora::ShortAddress;
use icn_dsme::bytes::Writer;
use micros::{Duration, count};
use ndn::{Data, Frame, Interest, Name};
use trust::access_list::Entry;
use trust::manage::{self, CHUNK_LEN, Command, Failure, Reply, Status, AccessListSummary};

use crate::context::Context;
use crate::gateway::Core;
use crate::{Event, MAX_PACKET, MAX_NODES, relay};

/// After a revocation the group key changes this much later, and so much more for each node. Every
/// node must hear a beacon and fetch the new key meanwhile, or it has to join again.
const ROTATION: Duration = Duration::from_secs(30 * 60);
const ROTATION_PER_NODE: Duration = Duration::from_secs(4);

impl Core<'_> {
    #[inline(never)]
    pub(crate) fn manage(
        &mut self,
        cx: &mut Context<'_>,
        interest: &Interest<'_>,
        token: Option<&[u8]>,
    ) {
        let body = &mut [0; Reply::MAX_LEN];
        let mut writer = Writer::new(body);
        let outcome = match manage::is_status(interest.name) {
            true => status(cx, &mut writer),
            false => self.obey(cx, interest, &mut writer),
        };
        if outcome.is_err_and(|failure| failure != Failure::Busy) {
            count(&mut cx.counters.refused_commands);
        }
        let reply = Reply {
            sequence: self.sequence,
            outcome: outcome.map(|()| writer.finish().unwrap_or_default()),
        };
        send_reply(cx, interest.name, token, &reply);
    }

    #[inline(never)]
    fn obey(
        &mut self,
        cx: &mut Context<'_>,
        interest: &Interest<'_>,
        body: &mut Writer<'_>,
    ) -> Result<(), Failure> {
        let (signature, own) = (interest.signature().zip(cx.settings.credentials.as_ref()))
            .ok_or(Failure::Unauthorised)?;
        if signature.info.sequence != Some(self.sequence) {
            return Err(Failure::StaleSequence);
        }
        if self.banks.is_busy() {
            return Err(Failure::Busy);
        }
        if !own.anchor.has_signed(cx.platform.crypto(), &signature) {
            return Err(Failure::Unauthorised);
        }
        self.sequence = self.sequence.wrapping_add(1);
        match Command::parse(interest.parameters.unwrap_or_default()) {
            Ok(Command::Write { offset, bytes }) => self.banks.write(offset, bytes)?,
            Ok(Command::Commit { len, digest }) => self.commit(cx, len, digest)?,
            Ok(Command::Read { offset }) => {
                let charter = cx.mandate().ok_or(Failure::Incomplete)?.charter;
                body.put(charter.read(cx.platform, offset, &mut [0; CHUNK_LEN]));
            }
            Ok(Command::ListCandidates) => self.doorkeeper.waiting.iter().for_each(|it| it.write(body)),
            Ok(Command::ListNodes { from }) => relay::survey(cx, &self.store, from, body),
            Ok(Command::Multicast {
                announcement,
                frames,
            }) => (self.relay).feed(cx, &self.store, (announcement, frames), body)?,
            _ => return Err(Failure::Malformed),
        }
        Ok(())
    }

    fn commit(&mut self, cx: &Context<'_>, len: u32, digest: [u8; 32]) -> Result<(), Failure> {
        if cx.mandate().is_some_and(|old| old.charter.digest == digest) {
            return Ok(());
        }
        let draft = self
            .banks
            .draft(cx.platform, len, digest)
            .ok_or(Failure::Incomplete)?;
        let new = cx.examine(draft).ok_or(Failure::WrongGateway)?;
        if cx.mandate().is_some_and(|old| old.revokes_more_than(&new)) {
            return Err(Failure::Outdated);
        }
        self.banks.seal(draft);
        Ok(())
    }

    /// Acts on a charter that has just reached the flash.
    #[inline(never)]
    pub(crate) fn follow_charter(&mut self, cx: &mut Context<'_>) {
        let Some(new) = self
            .banks
            .take_sealed(cx.platform)
            .and_then(|charter| cx.examine(charter))
        else {
            return;
        };
        let has_revoked = cx.mandate().is_some_and(|old| new.revokes_more_than(old));
        let charter = new.charter;
        if let Some(office) = cx.office.as_mut() {
            office.mandate = Some(new);
        }
        let mut is_welcome = [0u8; MAX_NODES / 8 + 1];
        for entry in charter.entries(cx.platform) {
            self.doorkeeper.waiting.retain(|it| {
                Some(it.key.identity()) != entry.identity()
                    || matches!(&entry, Entry::Node { name, .. } if *name != it.name)
            });
            let Entry::Node {
                identity,
                name,
                certified,
                ..
            } = entry
            else {
                continue;
            };
            let mut device = None;
            (cx.radio)(&mut |mac| device = mac.short_address_of(identity.address()));
            let Some(device) = device else { continue };
            let is_unchanged = self.store.nodes.index_of(device).is_none_or(|index| {
                let registration = self.store.registration(cx.platform, index);
                registration.is_some_and(|it| it.declaration.node == name)
                    && self.store.nodes[index].signs == certified.is_some()
            });
            if let Some(bits) = is_welcome.get_mut(usize::from(device.0 / 8)) {
                *bits |= u8::from(is_unchanged) << (device.0 % 8);
            }
        }
        (self.doorkeeper.waiting).retain(|it| {
            cx.recognise_by_digest(it.key.identity(), &it.name)
                .is_none()
        });
        let unwelcome = (1..=MAX_NODES).filter(|at| is_welcome[at / 8] >> (at % 8) & 1 == 0);
        for device in unwelcome.map(|at| ShortAddress(at as u16)) {
            if self.is_listed_by_digest(cx, device) {
                continue;
            }
            cx.mac(|mac| mac.expel(device));
            if let Some(index) = self.store.nodes.index_of(device) {
                self.release(cx, index);
            }
        }
        if has_revoked {
            let nodes = self.store.nodes.registered().count() as u64;
            cx.mac(|mac| mac.rotate_group_key(ROTATION + ROTATION_PER_NODE * nodes));
        }
        self.pusher.resume();
        cx.platform.handle_event(Event::AccessListInstalled);
    }

    /// Whether a digest lists a device just as it has registered.
    #[inline(never)]
    fn is_listed_by_digest(&self, cx: &Context<'_>, device: ShortAddress) -> bool {
        let registry = &self.store.nodes;
        let index = registry.index_of(device).filter(|&it| !registry[it].signs);
        index
            .and_then(|index| self.store.registration(cx.platform, index))
            .and_then(|it| cx.range_by_digest(it.address, &it.declaration.node))
            .is_some()
    }
}

#[inline(never)]
fn send_reply(cx: &mut Context<'_>, name: Name<'_>, token: Option<&[u8]>, reply: &Reply<'_>) {
    let content = &mut [0; Reply::MAX_LEN];
    let mut writer = Writer::new(content);
    reply.write(&mut writer);
    let data = Data::new(name, writer.finish().unwrap_or_default());
    let wire = &mut [0; MAX_PACKET];
    let wire = cx.signed(|signer| data.emit(signer, wire));
    cx.send(|buffer| Frame::emit(wire?, None, token, buffer));
}

fn status(cx: &Context<'_>, body: &mut Writer<'_>) -> Result<(), Failure> {
    let charter = cx.mandate().map(|mandate| AccessListSummary {
        len: mandate.charter.len,
        digest: mandate.charter.digest,
        revocations: mandate.revocations,
    });
    let key = cx.office.as_ref().ok_or(Failure::Unauthorised)?.key;
    let status = Status {
        key,
        access_list: charter,
        reads_signed_access_lists: true,
    };
    status.write(body);
    Ok(())
}
