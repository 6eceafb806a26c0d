//! Taking part in the sending of an object: listening, reporting, and trying a new image.

use control::multicast::{FormatVersion, RecipientBitmap, Report, State, StoredFile};
use control::{Manifest, Message, ObjectKind, TargetMismatch};
use dsme_lora::ChannelAccess;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, ResetCause};
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};

use crate::context::Context;
use crate::log::Log;
use crate::staging::{self, Staging};
use crate::{BootRequest, Counters, Event};

/// The node stops listening after this many beacon intervals without a sign of the sender.
const IDLE_BEACON_INTERVALS: u64 = 6;

/// Rolls in a row that must leave it out. One could have been made before it had its address.
const MAX_EXCLUSIONS: u8 = 2;

/// How the last object ended, which a node must still know after it has restarted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DownloadOutcome {
    session: Option<u16>,
    state: State,
    /// That object's version.
    version: u32,
    /// The highest version of any file so far. It never falls, so no manifest can be replayed.
    file_version: u32,
    pub last_file: LastFile,
}

/// The last file that the node took, which may have replaced one of a higher version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LastFile {
    held: StoredFile,
    /// The start of its SHA-256.
    digest: [u8; 8],
}

impl LastFile {
    pub(crate) const MAX: usize = 18;

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.held.version).number(self.held.id);
        writer.put(&self.digest);
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (version, id) = (reader.number()?, reader.number()?);
        Ok(Self {
            held: StoredFile { version, id },
            digest: reader.array()?,
        })
    }
}

impl DownloadOutcome {
    pub(crate) const MAX: usize = 14;

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer.optional(self.session).byte(self.state as u8);
        writer.number(self.version).number(self.file_version);
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut ending = Self {
            session: reader.optional()?,
            state: State::from_code(reader.byte()?),
            version: reader.number()?,
            file_version: reader.number()?,
            last_file: LastFile::default(),
        };
        // This holds unless the checkpoint goes on to describe the last file.
        ending.last_file.held = StoredFile {
            version: ending.file_version,
            id: ending.file_version,
        };
        Ok(ending)
    }

    /// Why the node will not take a file, if it will not.
    fn check_file(&self, manifest: &Manifest, replaces: Option<u32>) -> Result<(), State> {
        let LastFile { held, digest } = self.last_file;
        if manifest.version == held.version && manifest.digest.starts_with(&digest) {
            Err(State::Current)
        } else if manifest.version > self.file_version || replaces == Some(held.id) {
            Ok(())
        } else {
            Err(State::Older)
        }
    }

    fn accept_file(&mut self, manifest: &Manifest) {
        let (version, [a, b, c, d, ..]) = (manifest.version, manifest.signature.0);
        // A replacement's signature covers the id before, so an id never comes round again.
        let id = match version > self.file_version {
            true => version,
            false => u32::from_be_bytes([a, b, c, d]),
        };
        self.file_version = self.file_version.max(version);
        self.last_file = LastFile {
            held: StoredFile { version, id },
            digest: manifest.digest.first_chunk().copied().unwrap_or_default(),
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Receiving,
    /// The image is whole, and no roll has allowed this node to install it yet.
    Staged,
    /// The image may be installed. Nodes restart at different times, since all then have to join.
    Waiting {
        until: Instant,
        has_reported: bool,
    },
    /// Staging is being closed; then the object ends in this state.
    Closing(State),
    /// The ending is on the way to flash.
    Restarting,
}

/// What the node knows of the session that beacons announce.
#[derive(Clone, Copy, Debug)]
struct Session {
    id: u16,
    /// While it follows the feed: until when.
    listen_until: Option<Instant>,
    is_member: bool,
    may_install: bool,
    exclusions: u8,
    report_due: Option<Instant>,
    restart_spread: Duration,
    last_block: Option<u16>,
}

#[derive(Debug)]
pub(crate) struct Download {
    session: Option<Session>,
    /// With the session that brought it.
    object: Option<(u16, Step, Staging)>,
    /// When an image on trial gives up.
    trial_ends: Instant,
    /// Whether this boot followed a power cut, which also ends the trial of a sound image.
    lost_power: bool,
}

impl Download {
    pub(crate) fn new(trial_ends: Instant, reset_cause: ResetCause) -> Self {
        Self {
            session: None,
            object: None,
            trial_ends,
            lost_power: reset_cause == ResetCause::PowerOn,
        }
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.session.is_some_and(|it| it.listen_until.is_some())
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.object.as_ref()?.2.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.object.iter_mut().for_each(|it| it.2.flash_done());
    }

    /// Addresses mean something else now, and an image on trial has proved itself.
    pub(crate) fn handle_registered(&mut self, cx: &mut Context<'_>) {
        self.session = None;
        if is_on_trial(cx) {
            cx.platform.request_boot(BootRequest::KeepImage);
        }
    }

    #[inline(never)]
    pub(crate) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        message: &Message<'_>,
        counters: &mut Counters,
    ) {
        if let &Message::Announcement { session: id } = message
            && self.session.is_none_or(|it| it.id != id)
        {
            self.session = Some(Session {
                id,
                listen_until: None,
                is_member: false,
                may_install: false,
                exclusions: 0,
                report_due: None,
                restart_spread: Duration::ZERO,
                last_block: None,
            });
        }
        let Some(session) = self
            .session
            .as_mut()
            .filter(|it| it.exclusions < MAX_EXCLUSIONS)
        else {
            return;
        };
        match *message {
            Message::RecipientBitmap(bitmap)
                if (bitmap.format, bitmap.session) == (FormatVersion::V2, session.id) =>
            {
                session.handle_bitmap(cx, &bitmap)
            }
            Message::Block { tag, index, bytes } => {
                session.last_block = Some(index);
                if let Some((_, Step::Receiving, staging)) = &mut self.object
                    && staging.manifest.tag() == tag
                {
                    match staging.is_idle() {
                        true => staging.add(cx.platform, index, bytes),
                        false => count(&mut counters.dropped_blocks),
                    }
                }
            }
            _ => {}
        }
        let interval = cx.mac(|mac| mac.schedule().map(|it| it.beacon_interval()));
        let until = cx.now + interval.unwrap_or_default() * IDLE_BEACON_INTERVALS;
        session.listen_until = (session.exclusions < MAX_EXCLUSIONS).then_some(until);
        let follows = session.listen_until.is_some();
        cx.mac(|mac| mac.set_multicast_reception(follows));
        if let Message::Manifest {
            session: id,
            manifest,
        } = message
            && session.is_member
            && (manifest.format, *id) == (FormatVersion::V2, session.id)
        {
            self.handle_manifest(cx, log, *id, manifest, counters);
        }
    }

    fn handle_manifest(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        id: u16,
        manifest: &Manifest,
        counters: &mut Counters,
    ) {
        let ending = log.state().download;
        if let Some((session, step, staging)) = &mut self.object {
            let identity = |it: &Manifest| (it.version, it.digest, it.kind.is_firmware());
            if identity(&staging.manifest) == identity(manifest) {
                return *session = id;
            }
            if !matches!(step, Step::Receiving | Step::Staged) || !staging.is_idle() {
                return;
            }
        }
        // A file that was refused for its version may come again, as the last one's replacement.
        let replaces = Some(ending.last_file.held.id);
        let is_second_try =
            ending.state == State::Older && manifest.kind == ObjectKind::File { replaces };
        let has_ended = (ending.session, ending.version) == (Some(id), manifest.version);
        let (Some(own), false) = (
            cx.credentials,
            (has_ended && !is_second_try) || is_on_trial(cx),
        ) else {
            return;
        };
        let verdict = match manifest.has_valid_signature(cx.platform.crypto(), &own.anchor) {
            true => check_manifest(cx, &ending, manifest),
            false => Err(State::Unauthorised),
        };
        match verdict.and_then(|()| Staging::open(cx.platform, *manifest).ok_or(State::Unfit)) {
            Ok(staging) => self.object = Some((id, Step::Receiving, staging)),
            Err(state) => record_outcome(log, id, state, manifest, counters),
        }
    }

    /// Says when to call again; the end of a flash operation is another such time.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        counters: &mut Counters,
    ) -> Instant {
        let mut deadline = self.advance(cx, log, counters);
        if is_on_trial(cx) && cx.now < self.trial_ends {
            deadline = deadline.min(self.trial_ends);
        } else if is_on_trial(cx) && log.is_settled() {
            cx.platform.request_boot(BootRequest::Restart);
        }
        let Some(session) = &mut self.session else {
            return deadline;
        };
        if session
            .listen_until
            .take_if(|until| *until <= cx.now)
            .is_some()
        {
            cx.mac(|mac| mac.set_multicast_reception(false));
        }
        let is_erasing = self.object.as_ref().is_some_and(|it| it.2.is_erasing());
        let due = session.report_due.filter(|_| !is_erasing);
        if due.is_some_and(|due| due <= cx.now) {
            session.report_due = None;
            let session = *session;
            self.send_report(cx, log, &session);
            return cx.now;
        }
        (due.into_iter().chain(session.listen_until)).fold(deadline, Instant::min)
    }

    fn advance(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &mut Counters) -> Instant {
        let Some((id, step, staging)) = self.object.as_mut().filter(|it| it.2.is_idle()) else {
            return Instant::NEVER;
        };
        let manifest = &staging.manifest.clone();
        match *step {
            Step::Receiving if staging.missing().0 > 0 || staging.restore(cx.platform) => {}
            Step::Receiving if !staging.matches_manifest(cx.platform) => {
                staging.close();
                *step = Step::Closing(State::Damaged);
            }
            Step::Receiving | Step::Staged if manifest.kind.is_firmware() => {
                *step = Step::Staged;
                let Some(session) = self.session.filter(|it| it.id == *id && it.may_install) else {
                    return Instant::NEVER;
                };
                let until = cx.now + cx.random_delay(session.restart_spread);
                *step = Step::Waiting {
                    until,
                    has_reported: false,
                };
                return until;
            }
            Step::Receiving | Step::Staged => {
                announce_file(cx, manifest.len);
                record_outcome(log, *id, State::Received, manifest, counters);
                self.object = None;
            }
            Step::Waiting { until, .. } if cx.now < until => return until,
            Step::Waiting { .. } => {
                staging.close();
                *step = Step::Closing(State::Installing);
            }
            Step::Closing(State::Installing)
                if cx
                    .platform
                    .request_boot(BootRequest::TryImage { len: manifest.len }) =>
            {
                record_outcome(log, *id, State::Installing, manifest, counters);
                *step = Step::Restarting;
            }
            Step::Closing(state) => {
                let state = if state == State::Damaged {
                    state
                } else {
                    State::Unfit
                };
                record_outcome(log, *id, state, manifest, counters);
                self.object = None;
            }
            Step::Restarting if log.is_settled() => {
                _ = cx.platform.request_boot(BootRequest::Restart)
            }
            Step::Restarting => {}
        }
        Instant::NEVER
    }

    /// A node that has no manifest yet says nothing, and so does one that has said that it is
    /// about to restart.
    fn send_report(&mut self, cx: &mut Context<'_>, log: &Log, session: &Session) -> Option<()> {
        let (ending, running) = (log.state().download, cx.platform.firmware());
        let mut report = Report {
            session: session.id,
            last_block: session.last_block,
            ..Report::default()
        };
        report.state = match self.object.as_mut().filter(|it| it.0 == session.id) {
            Some((_, Step::Receiving, staging)) => {
                (report.missing, report.deficit) = staging.missing();
                State::Receiving
            }
            Some((_, Step::Staged, _)) => State::Staged,
            Some((_, Step::Waiting { has_reported, .. }, _)) => {
                (!core::mem::replace(has_reported, true)).then_some(State::Installing)?
            }
            Some(_) => return None,
            None if ending.session != Some(session.id) => return None,
            None if ending.state != State::Installing => ending.state,
            None if running?.version == ending.version => State::Installed,
            None if self.lost_power => State::Interrupted,
            None => State::RolledBack,
        };
        report.stored_file = (report.state == State::Older).then_some(ending.last_file.held);
        let buffer = &mut [0; 2 + Report::MAX_LEN];
        cx.send(
            ChannelAccess::Cap,
            Message::Report(report).emit(buffer).ok()?,
        )
        .map(drop)
    }
}

impl Session {
    fn handle_bitmap(&mut self, cx: &mut Context<'_>, bitmap: &RecipientBitmap<'_>) {
        let address = cx.mac(|mac| mac.short_address());
        let Some((address, bits)) = address.and_then(|it| Some((it, bitmap.bits_for(it)?))) else {
            return;
        };
        let seconds = |count: u16| Duration::from_secs(count.into());
        self.is_member = bits & RecipientBitmap::MEMBER != 0;
        self.may_install =
            self.is_member && [RecipientBitmap::EVERYBODY, address.0].contains(&bitmap.installer);
        self.exclusions = if self.is_member {
            0
        } else {
            self.exclusions + 1
        };
        self.restart_spread = seconds(bitmap.restart_s);
        if bits & RecipientBitmap::REPORT_REQUESTED == 0 {
            self.report_due = None;
        } else if self.report_due.is_none() {
            // The manifest follows the roll, perhaps only in the next CAP.
            let superframe = cx.mac(|mac| mac.schedule().map(|it| it.superframe()));
            let earliest = cx.now + superframe.unwrap_or_default() * 2;
            self.report_due = Some(earliest + cx.random_delay(seconds(bitmap.spread_s)));
        }
    }
}

/// Why the node will not take a signed object, if it will not.
fn check_manifest(
    cx: &Context<'_>,
    ending: &DownloadOutcome,
    manifest: &Manifest,
) -> Result<(), State> {
    let target = match manifest.kind {
        ObjectKind::File { replaces } => return ending.check_file(manifest, replaces),
        ObjectKind::Firmware { target } => target,
    };
    let running = cx.platform.firmware().ok_or(State::Unfit)?.version;
    match cx.platform.check_target(target) {
        Err(TargetMismatch::Product) => Err(State::OtherProduct),
        Err(TargetMismatch::Board) => Err(State::OtherBoard),
        Ok(()) if manifest.version < running => Err(State::Older),
        Ok(()) if manifest.version == running => Err(State::Current),
        Ok(()) => Ok(()),
    }
}

fn is_on_trial(cx: &Context<'_>) -> bool {
    cx.platform.firmware().is_some_and(|it| it.is_on_trial)
}

fn record_outcome(
    log: &mut Log,
    id: u16,
    state: State,
    manifest: &Manifest,
    counters: &mut Counters,
) {
    let ending = &mut log.state_mut().download;
    (ending.session, ending.state, ending.version) = (Some(id), state, manifest.version);
    match state {
        State::Received => ending.accept_file(manifest),
        State::Installing | State::Current => {}
        _ => count(&mut counters.refused_objects),
    }
}

/// Tells the application of a file, whose object ends in its name and that name's length.
fn announce_file(cx: &mut Context<'_>, object: u32) -> Option<()> {
    let tail = &mut [0; Label::MAX_LEN + 1][..object.min(Label::MAX_LEN as u32 + 1) as usize];
    staging::read(
        cx.platform,
        staging::START + object - tail.len() as u32,
        tail,
    );
    let (&length, before) = tail.split_last()?;
    let name = before.get(before.len().checked_sub(length.into())?..)?;
    cx.platform.handle_event(Event::Received {
        name: &Label::from_bytes(name).ok()?,
        offset: staging::START,
        len: object - 1 - u32::from(length),
    });
    Some(())
}
