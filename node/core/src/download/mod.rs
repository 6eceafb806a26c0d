//! Receives files and firmware images by multicast, and puts a new image on trial.
//!
//! The [`session`] decides when the node listens and reports. A signed manifest starts a
//! [`transfer`], which collects the blocks in the [`staging`] pages. After a restart into a new
//! image, the node keeps that image only if it registers in time.

mod session;
mod staging;
mod transfer;

use core::ops::ControlFlow;

use control::multicast::{Report, State};
use control::{Manifest, Message};
use dsme_lora::ChannelAccess;
use icn_dsme::ResetCause;
use journal::flash::FlashOp;
use micros::Instant;

use self::session::Session;
use self::transfer::{Transfer, record_outcome};
use crate::context::Context;
use crate::storage::Log;
use crate::{BootRequest, Counters};

/// The node's side of multicast downloads. It handles one object at a time.
#[derive(Debug)]
pub(crate) struct Download {
    session: Option<Session>,
    /// The object that is being downloaded. It is kept when its session ends, so that a later
    /// session can complete it.
    transfer: Option<Transfer>,
    /// When an image on trial is given up, unless the node has registered by then.
    trial_ends: Instant,
    /// Whether this boot followed a power cut. A power cut during a trial brings the old image back
    /// even if the new one is good, so it is reported as `Interrupted` and not as `RolledBack`.
    lost_power: bool,
}

impl Download {
    pub(crate) fn new(trial_ends: Instant, reset_cause: ResetCause) -> Self {
        Self {
            session: None,
            transfer: None,
            trial_ends,
            lost_power: reset_cause == ResetCause::PowerOn,
        }
    }

    /// Whether the node is receiving multicast frames.
    pub(crate) fn is_listening(&self) -> bool {
        self.session
            .as_ref()
            .and_then(Session::listen_until)
            .is_some()
    }

    pub(crate) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.transfer.as_ref()?.flash_op()
    }

    pub(crate) fn flash_done(&mut self) {
        if let Some(transfer) = &mut self.transfer {
            transfer.flash_done();
        }
    }

    /// Drops the session after a registration, since the node may have a new short address. If the
    /// running image is on trial, registering passes the trial, and the image is kept.
    pub(crate) fn handle_registered(&mut self, cx: &mut Context<'_>) {
        self.session = None;
        if is_on_trial(cx) {
            cx.platform.request_boot(BootRequest::KeepImage);
        }
    }

    /// Handles a multicast message: an announcement, a recipient bitmap, a manifest or a block.
    #[inline(never)]
    pub(crate) fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        message: &Message<'_>,
        counters: &mut Counters,
    ) {
        if let &Message::Announcement { session: id } = message
            && self.session.as_ref().is_none_or(|it| it.id() != id)
        {
            self.session = Some(Session::new(id));
        }
        let Some(session) = self.session.as_mut().filter(|it| !it.is_excluded()) else {
            return;
        };
        match *message {
            Message::RecipientBitmap(bitmap) => session.handle_bitmap(cx, &bitmap),
            Message::Block { tag, index, bytes } => {
                session.handle_block(index);
                if let Some(transfer) = &mut self.transfer {
                    transfer.handle_block(cx, tag, index, bytes, counters);
                }
            }
            _ => {}
        }
        session.update_listening(cx);
        if let Message::Manifest {
            session: id,
            manifest,
        } = message
            && session.wants_manifest(*id, manifest)
        {
            self.handle_manifest(cx, log, *id, manifest, counters);
        }
    }

    /// Does what is due. Returns the next deadline; it must also be called after each flash
    /// operation.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        counters: &mut Counters,
    ) -> Instant {
        let transfer = self.advance_transfer(cx, log, counters);
        let trial = self.check_trial(cx, log);
        let session = self.poll_session(cx, log);
        transfer.min(trial).min(session)
    }

    /// Continues the current transfer, starts a new one, or records why the object is refused.
    fn handle_manifest(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        session: u16,
        manifest: &Manifest,
        counters: &mut Counters,
    ) {
        match &mut self.transfer {
            Some(transfer) if transfer.is_for(manifest) => return transfer.session = session,
            Some(transfer) if !transfer.can_be_replaced() => return,
            _ => {}
        }
        let last = &log.state().download;
        let is_ignored = last.is_final_for(session, manifest) || is_on_trial(cx);
        let Some(credentials) = cx.credentials.filter(|_| !is_ignored) else {
            return;
        };
        let started = match manifest.has_valid_signature(cx.platform.crypto(), &credentials.anchor)
        {
            true => Transfer::start(cx, last, session, manifest),
            false => Err(State::Unauthorised),
        };
        match started {
            Ok(transfer) => self.transfer = Some(transfer),
            Err(state) => record_outcome(log, session, state, manifest, counters),
        }
    }

    fn advance_transfer(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        counters: &mut Counters,
    ) -> Instant {
        let Some(transfer) = &mut self.transfer else {
            return Instant::NEVER;
        };
        let session = self.session.as_ref();
        let restart_spread = session.and_then(|it| it.restart_spread_for(transfer.session));
        match transfer.advance(cx, log, restart_spread, counters) {
            ControlFlow::Continue(deadline) => deadline,
            ControlFlow::Break(()) => {
                self.transfer = None;
                Instant::NEVER
            }
        }
    }

    /// Restarts the node once a trial has run out, which brings the old image back.
    fn check_trial(&self, cx: &mut Context<'_>, log: &Log) -> Instant {
        if is_on_trial(cx) {
            if cx.now < self.trial_ends {
                return self.trial_ends;
            } else if log.is_flushed() {
                cx.platform.request_boot(BootRequest::Restart);
            }
        }
        Instant::NEVER
    }

    /// Stops listening to a quiet session, and sends a report that is due.
    fn poll_session(&mut self, cx: &mut Context<'_>, log: &Log) -> Instant {
        let Some(session) = &mut self.session else {
            return Instant::NEVER;
        };
        session.stop_listening_if_idle(cx);
        // A report lets the sender start on the blocks, so it waits until the pages are erased.
        let is_erasing = self.transfer.as_ref().is_some_and(Transfer::is_erasing);
        let report_due = session.report_due().filter(|_| !is_erasing);
        if report_due.is_some_and(|due| due <= cx.now) {
            let report = session.begin_report();
            self.send_report(cx, log, report);
            return cx.now;
        }
        let deadlines = report_due.into_iter().chain(session.listen_until());
        deadlines.fold(Instant::NEVER, Instant::min)
    }

    /// Completes a report and sends it. Nothing is sent if the node has not received this session's
    /// manifest.
    fn send_report(&mut self, cx: &mut Context<'_>, log: &Log, mut report: Report) -> Option<()> {
        let last = &log.state().download;
        match self
            .transfer
            .as_mut()
            .filter(|it| it.session == report.session)
        {
            Some(transfer) => transfer.fill_report(&mut report)?,
            None if last.session != Some(report.session) => return None,
            None if last.state != State::Installing => report.state = last.state,
            None => report.state = self.trial_result(cx, last.version)?,
        }
        report.stored_file = (report.state == State::Older).then_some(last.stored_file());
        let buffer = &mut [0; 2 + Report::MAX_LEN];
        let payload = Message::Report(report).emit(buffer).ok()?;
        cx.send(ChannelAccess::Cap, payload).map(drop)
    }

    /// Returns what became of the image with this version, which the node has restarted to try.
    fn trial_result(&self, cx: &Context<'_>, version: u32) -> Option<State> {
        Some(match cx.platform.firmware()?.version == version {
            true => State::Installed,
            false if self.lost_power => State::Interrupted,
            false => State::RolledBack,
        })
    }
}

fn is_on_trial(cx: &Context<'_>) -> bool {
    cx.platform.firmware().is_some_and(|it| it.is_on_trial)
}
