//! Taking part in the sending of an object: listening, reporting, and trying a new image.

use control::feed::{Report, Roll, State};
use control::{Kind, Manifest, Message};
use dsme_lora::Access;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};

use crate::link::Context;
use crate::log::Log;
use crate::staging::{self, Staging};
use crate::{Boot, Counters, Event};

/// The node stops listening after this many beacon intervals without a sign of the sender.
const PATIENCE: u64 = 6;

/// Rolls in a row that must leave it out. One could have been made before it had its address.
const SNUBS: u8 = 2;

/// How the last object ended, which a node must still know after it has restarted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ending {
    session: Option<u16>,
    state: State,
    /// Of that object, and of the last file that arrived.
    version: u32,
    file_version: u32,
}

impl Ending {
    pub(crate) const MAX: usize = 14;

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer.optional(self.session).byte(self.state as u8);
        writer.number(self.version).number(self.file_version);
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            session: reader.optional()?,
            state: State::from_code(reader.byte()?),
            version: reader.number()?,
            file_version: reader.number()?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Receiving,
    /// The image is whole. Nodes restart at different times, since all then have to join.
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
    until: Option<Instant>,
    is_member: bool,
    snubs: u8,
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
}

impl Download {
    pub(crate) fn new(trial_ends: Instant) -> Self {
        Self {
            session: None,
            object: None,
            trial_ends,
        }
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.session.is_some_and(|it| it.until.is_some())
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.object.as_ref()?.2.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        self.object.iter_mut().for_each(|it| it.2.flash_done());
    }

    /// Addresses mean something else now, and an image on trial has proved itself.
    pub(crate) fn on_registered(&mut self, cx: &mut Context<'_>) {
        self.session = None;
        if is_on_trial(cx) {
            cx.port.boot(Boot::Keep);
        }
    }

    #[inline(never)]
    pub(crate) fn on_message(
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
                until: None,
                is_member: false,
                snubs: 0,
                report_due: None,
                restart_spread: Duration::ZERO,
                last_block: None,
            });
        }
        let Some(session) = self.session.as_mut().filter(|it| it.snubs < SNUBS) else {
            return;
        };
        match *message {
            Message::Roll(roll) if roll.session == session.id => session.on_roll(cx, &roll),
            Message::Block { tag, index, bytes } => {
                session.last_block = Some(index);
                if let Some((_, Step::Receiving, staging)) = &mut self.object
                    && staging.manifest.tag() == tag
                {
                    match staging.is_idle() {
                        true => staging.add(cx.port, index, bytes),
                        false => count(&mut counters.dropped_blocks),
                    }
                }
            }
            _ => {}
        }
        let interval = cx.mac(|mac| mac.schedule().map(|it| it.beacon_interval()));
        let until = cx.now + interval.unwrap_or_default() * PATIENCE;
        session.until = (session.snubs < SNUBS).then_some(until);
        let follows = session.until.is_some();
        cx.mac(|mac| mac.follow_feed(follows));
        if let Message::Manifest {
            session: id,
            manifest,
        } = message
            && session.is_member
            && *id == session.id
        {
            self.on_manifest(cx, log, *id, manifest, counters);
        }
    }

    fn on_manifest(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        id: u16,
        manifest: &Manifest,
        counters: &mut Counters,
    ) {
        let ending = log.state().download;
        if let Some((session, step, staging)) = &mut self.object {
            if staging.manifest == *manifest {
                return *session = id;
            }
            if *step != Step::Receiving || !staging.is_idle() {
                return;
            }
        }
        let (Some(own), false) = (
            cx.credentials,
            ending.session == Some(id) || is_on_trial(cx),
        ) else {
            return;
        };
        let held = match manifest.kind {
            Kind::Firmware => cx.port.firmware().map(|it| it.version),
            _ => Some(ending.file_version),
        };
        let state = if !manifest.is_signed(cx.port.crypto(), &own.anchor) {
            State::Unauthorised
        } else if held > Some(manifest.version) {
            State::Older
        } else if held == Some(manifest.version) {
            State::Current
        } else if let Some(staging) = held.and_then(|_| Staging::open(cx.port, *manifest)) {
            return self.object = Some((id, Step::Receiving, staging));
        } else {
            State::Unfit
        };
        end(log, id, state, manifest, counters);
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
            cx.port.boot(Boot::Restart);
        }
        let Some(session) = &mut self.session else {
            return deadline;
        };
        if session.until.take_if(|until| *until <= cx.now).is_some() {
            cx.mac(|mac| mac.follow_feed(false));
        }
        let is_erasing = self.object.as_ref().is_some_and(|it| it.2.is_erasing());
        let due = session.report_due.filter(|_| !is_erasing);
        if due.is_some_and(|due| due <= cx.now) {
            session.report_due = None;
            let session = *session;
            self.report(cx, log, &session);
            return cx.now;
        }
        (due.into_iter().chain(session.until)).fold(deadline, Instant::min)
    }

    fn advance(&mut self, cx: &mut Context<'_>, log: &mut Log, counters: &mut Counters) -> Instant {
        let Some((id, step, staging)) = self.object.as_mut().filter(|it| it.2.is_idle()) else {
            return Instant::NEVER;
        };
        let manifest = &staging.manifest.clone();
        match *step {
            Step::Receiving if staging.missing().0 > 0 || staging.restore(cx.port) => {}
            Step::Receiving if !staging.matches_manifest(cx.port) => {
                staging.close();
                *step = Step::Closing(State::Damaged);
            }
            Step::Receiving if manifest.kind == Kind::Firmware => {
                let spread = self.session.map(|it| it.restart_spread).unwrap_or_default();
                let until = cx.now + cx.up_to(spread);
                *step = Step::Waiting {
                    until,
                    has_reported: false,
                };
                return until;
            }
            Step::Receiving => {
                hand_over(cx, manifest.len);
                end(log, *id, State::Received, manifest, counters);
                self.object = None;
            }
            Step::Waiting { until, .. } if cx.now < until => return until,
            Step::Waiting { .. } => {
                staging.close();
                *step = Step::Closing(State::Installing);
            }
            Step::Closing(State::Installing) if cx.port.boot(Boot::Try { len: manifest.len }) => {
                end(log, *id, State::Installing, manifest, counters);
                *step = Step::Restarting;
            }
            Step::Closing(state) => {
                let state = if state == State::Damaged {
                    state
                } else {
                    State::Unfit
                };
                end(log, *id, state, manifest, counters);
                self.object = None;
            }
            Step::Restarting if log.is_settled() => _ = cx.port.boot(Boot::Restart),
            Step::Restarting => {}
        }
        Instant::NEVER
    }

    /// A node that has no manifest yet says nothing, and so does one that has said that it is
    /// about to restart.
    fn report(&mut self, cx: &mut Context<'_>, log: &Log, session: &Session) -> Option<()> {
        let (ending, running) = (log.state().download, cx.port.firmware());
        let mut report = Report {
            session: session.id,
            last: session.last_block,
            ..Report::default()
        };
        report.state = match self.object.as_mut().filter(|it| it.0 == session.id) {
            Some((_, Step::Receiving, staging)) => {
                (report.missing, report.deficit) = staging.missing();
                State::Receiving
            }
            Some((_, Step::Waiting { has_reported, .. }, _)) => {
                (!core::mem::replace(has_reported, true)).then_some(State::Installing)?
            }
            Some(_) => return None,
            None if ending.session != Some(session.id) => return None,
            None if ending.state != State::Installing => ending.state,
            None if running?.version == ending.version => State::Installed,
            None => State::RolledBack,
        };
        let buffer = &mut [0; 16];
        cx.send(Access::Cap, Message::Report(report).emit(buffer).ok()?)
            .map(drop)
    }
}

impl Session {
    fn on_roll(&mut self, cx: &mut Context<'_>, roll: &Roll<'_>) {
        let Some(bits) = cx.mac(|mac| roll.of(mac.short()?)) else {
            return;
        };
        let seconds = |count: u16| Duration::from_secs(count.into());
        self.is_member = bits & Roll::MEMBER != 0;
        self.snubs = if self.is_member { 0 } else { self.snubs + 1 };
        self.restart_spread = seconds(roll.restart_s);
        if bits & Roll::AWAITED == 0 {
            self.report_due = None;
        } else if self.report_due.is_none() {
            // The manifest follows the roll, perhaps only in the next CAP.
            let superframe = cx.mac(|mac| mac.schedule().map(|it| it.superframe()));
            let earliest = cx.now + superframe.unwrap_or_default() * 2;
            self.report_due = Some(earliest + cx.up_to(seconds(roll.spread_s)));
        }
    }
}

fn is_on_trial(cx: &Context<'_>) -> bool {
    cx.port.firmware().is_some_and(|it| it.is_on_trial)
}

fn end(log: &mut Log, id: u16, state: State, manifest: &Manifest, counters: &mut Counters) {
    let ending = &mut log.change().download;
    (ending.session, ending.state, ending.version) = (Some(id), state, manifest.version);
    match state {
        State::Received => ending.file_version = manifest.version,
        State::Installing | State::Current => {}
        _ => count(&mut counters.refused_objects),
    }
}

/// Tells the application of a file, whose object ends in its name and that name's length.
fn hand_over(cx: &mut Context<'_>, object: u32) -> Option<()> {
    let tail = &mut [0; Label::MAX + 1][..object.min(Label::MAX as u32 + 1) as usize];
    staging::read(cx.port, staging::START + object - tail.len() as u32, tail);
    let (&length, before) = tail.split_last()?;
    let name = before.get(before.len().checked_sub(length.into())?..)?;
    cx.port.event(Event::Received {
        name: &Label::from_bytes(name).ok()?,
        offset: staging::START,
        len: object - 1 - u32::from(length),
    });
    Some(())
}
