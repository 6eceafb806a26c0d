//! Authenticates and carries out the management commands that the holder of the site's key sends.

use icn_dsme::bytes::Writer;
use journal::flash::{Flash, FlashOp};
use micros::count;
use ndn::{Data, Interest, Name};
use trust::manage::{self, AccessListSummary, CHUNK_LEN, Command, Failure, Reply, Status};

use super::multicast::{self, MulticastSender};
use crate::context::{Context, PitToken};
use crate::custody::Store;
use crate::joining::RefusalLog;
use crate::limits::MAX_PACKET;
use crate::platform::Platform;
use crate::security::{AccessListBanks, GatewayIdentity, StoredAccessList};
use crate::settings::Settings;

/// The other parts that a management command may read or drive.
pub(crate) struct CommandTargets<'p, 'm> {
    pub store: &'p Store<'m>,
    pub refusals: &'p RefusalLog,
    pub multicast: &'p mut MulticastSender,
}

/// Handles management Interests, and owns the flash banks to which they write access lists.
pub(crate) struct Manager {
    banks: AccessListBanks,
    /// The sequence number that the next command must carry. It starts at a random value and rises
    /// with each command, so that no recorded command can be replayed.
    sequence: u64,
}

impl Manager {
    /// Finds the access list in flash, and draws the first sequence number.
    pub(crate) fn mount(platform: &mut dyn Platform) -> Self {
        Self {
            banks: AccessListBanks::mount(platform),
            sequence: platform.random(),
        }
    }

    /// Returns whether a name is that of a management Interest for this gateway. Only a gateway
    /// with a secured profile can be managed.
    pub(crate) fn is_addressed(settings: &Settings, name: Name<'_>) -> bool {
        manage::is_management(name)
            && settings.profile.secured
            && icn_dsme::strip_words(name, &[&settings.site, &settings.name]).is_some()
    }

    /// Returns the newest access list in flash, which has yet to be verified.
    pub(crate) fn stored_access_list(&self) -> Option<StoredAccessList> {
        self.banks.newest()
    }

    /// Returns the access list whose commit has reached the flash since the last call.
    pub(crate) fn poll_committed(&mut self, flash: &dyn Flash) -> Option<StoredAccessList> {
        self.banks.poll_committed(flash)
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.banks.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.banks.flash_done();
    }

    /// Answers a management Interest. A request for the status needs no signature.
    #[inline(never)]
    pub(crate) fn handle_interest(
        &mut self,
        cx: &mut Context<'_>,
        identity: &GatewayIdentity,
        targets: CommandTargets<'_, '_>,
        interest: &Interest<'_>,
        token: PitToken<'_>,
    ) {
        let buffer = &mut [0; Reply::MAX_LEN];
        let mut body = Writer::new(buffer);
        let outcome = match manage::is_status(interest.name) {
            true => write_status(identity, &mut body),
            false => (self.authenticate(cx, interest))
                .and_then(|()| self.execute(cx, identity, targets, interest, &mut body)),
        };
        if outcome.is_err_and(|failure| failure != Failure::Busy) {
            count(&mut cx.counters.refused_commands);
        }
        let reply = Reply {
            sequence: self.sequence,
            outcome: outcome.map(|()| body.finish().unwrap_or_default()),
        };
        send_reply(cx, identity, &reply, interest.name, token);
    }

    /// Checks that a command is fresh, can be carried out now, and is signed by the site's key. If
    /// so, its sequence number is used up.
    #[inline(never)]
    fn authenticate(&mut self, cx: &Context<'_>, interest: &Interest<'_>) -> Result<(), Failure> {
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
        Ok(())
    }

    /// Carries out an authenticated command, and writes its result to `body`.
    #[inline(never)]
    fn execute(
        &mut self,
        cx: &mut Context<'_>,
        identity: &GatewayIdentity,
        targets: CommandTargets<'_, '_>,
        interest: &Interest<'_>,
        body: &mut Writer<'_>,
    ) -> Result<(), Failure> {
        match Command::parse(interest.parameters.unwrap_or_default()) {
            Ok(Command::Write { offset, bytes }) => self.banks.write(offset, bytes)?,
            Ok(Command::Commit { len, digest }) => self.commit(cx, identity, len, digest)?,
            Ok(Command::Read { offset }) => {
                let list = identity.access_list().ok_or(Failure::Incomplete)?;
                body.put(list.read(cx.platform, offset, &mut [0; CHUNK_LEN]));
            }
            Ok(Command::ListCandidates) => {
                (targets.refusals.candidates().iter()).for_each(|it| it.write(body));
            }
            Ok(Command::ListNodes { from }) => multicast::list_nodes(cx, targets.store, from, body),
            Ok(Command::Multicast {
                reservation,
                frames,
            }) => {
                (targets.multicast).handle_command(cx, targets.store, reservation, frames, body)?;
            }
            _ => return Err(Failure::Malformed),
        }
        Ok(())
    }

    /// Commits the list that has been written, if it is complete, is meant for this gateway, and
    /// undoes no revocation. The gateway puts the list into force once the bank's trailer is in
    /// flash.
    fn commit(
        &mut self,
        cx: &Context<'_>,
        identity: &GatewayIdentity,
        len: u32,
        digest: [u8; 32],
    ) -> Result<(), Failure> {
        if identity.access_list().is_some_and(|it| it.digest == digest) {
            return Ok(());
        }
        let list = self.banks.uncommitted_list(cx.platform, len, digest);
        let list = list.ok_or(Failure::Incomplete)?;
        let new = identity.verify(cx.settings, cx.platform, list);
        let new = new.as_ref().ok_or(Failure::WrongGateway)?;
        if (identity.credentials()).is_some_and(|old| old.revokes_more_than(new)) {
            return Err(Failure::Outdated);
        }
        self.banks.commit(list);
        Ok(())
    }
}

/// Writes the gateway's key, and a summary of the access list that is in force.
fn write_status(identity: &GatewayIdentity, body: &mut Writer<'_>) -> Result<(), Failure> {
    let status = Status {
        key: *identity.key().ok_or(Failure::Unauthorised)?,
        access_list: identity.credentials().map(|credentials| AccessListSummary {
            len: credentials.list().len,
            digest: credentials.list().digest,
            revocations: credentials.revocations(),
        }),
        reads_signed_access_lists: true,
    };
    status.write(body);
    Ok(())
}

#[inline(never)]
fn send_reply(
    cx: &mut Context<'_>,
    identity: &GatewayIdentity,
    reply: &Reply<'_>,
    name: Name<'_>,
    token: PitToken<'_>,
) {
    let content = &mut [0; Reply::MAX_LEN];
    let mut writer = Writer::new(content);
    reply.write(&mut writer);
    let data = Data::new(name, writer.finish().unwrap_or_default());
    let buffer = &mut [0; MAX_PACKET];
    let wire = identity.with_signer(cx, |signer| data.emit(signer, buffer));
    cx.send_reply(token, wire.ok());
}
