//! The state machine of one object, from its manifest until it is handed to the application or to
//! the bootloader.

use core::ops::ControlFlow;

use control::erasure::Block;
use control::multicast::{Report, State};
use control::{Manifest, ObjectKind, TargetMismatch};
use icn_dsme::Label;
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};

use super::staging::{self, Staging};
use crate::context::Context;
use crate::storage::{DownloadOutcome, Log};
use crate::{BootRequest, Counters, Event};

/// The steps of a transfer, in order. A file's transfer ends after the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Blocks are being collected and decoded.
    Receiving,
    /// The image is complete, and no bitmap has allowed this node to install it yet.
    Staged,
    /// The image may be installed, and the node restarts at `until`. That time is random, so that
    /// the nodes do not all join again at once.
    Waiting { until: Instant, has_reported: bool },
    /// The download is being marked as closed in flash. Its outcome is then this state.
    Closing(State),
    /// The outcome is being written to flash, and the node then restarts into the new image.
    Restarting,
}

/// An object that the node has agreed to download.
#[derive(Debug)]
pub(super) struct Transfer {
    /// The id of the last multicast session that offered this object.
    pub session: u16,
    step: Step,
    staging: Staging,
}

impl Transfer {
    /// Starts or resumes the download of an object whose manifest has a valid signature. If the
    /// node refuses the object, the error is the state to report.
    pub(super) fn start(
        cx: &Context<'_>,
        last: &DownloadOutcome,
        session: u16,
        manifest: &Manifest,
    ) -> Result<Self, State> {
        check_manifest(cx, last, manifest)?;
        Ok(Self {
            session,
            step: Step::Receiving,
            staging: Staging::open(cx.platform, *manifest).ok_or(State::Unfit)?,
        })
    }

    /// Whether a manifest describes this same object.
    pub(super) fn is_for(&self, manifest: &Manifest) -> bool {
        let identity = |it: &Manifest| (it.version, it.digest, it.kind.is_firmware());
        identity(&self.staging.manifest) == identity(manifest)
    }

    /// Whether another object may take this one's place now.
    pub(super) fn can_be_replaced(&self) -> bool {
        matches!(self.step, Step::Receiving | Step::Staged) && self.staging.is_idle()
    }

    pub(super) fn is_erasing(&self) -> bool {
        self.staging.is_erasing()
    }

    pub(super) fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.staging.flash_op()
    }

    pub(super) fn flash_done(&mut self) {
        self.staging.flash_done();
    }

    /// Stores a block, if its `tag` is this object's. It is dropped if the flash is busy.
    pub(super) fn handle_block(
        &mut self,
        cx: &Context<'_>,
        tag: u16,
        index: u16,
        block: &Block,
        counters: &mut Counters,
    ) {
        if self.step == Step::Receiving && self.staging.manifest.tag() == tag {
            match self.staging.is_idle() {
                true => self.staging.add(cx.platform, index, block),
                false => count(&mut counters.dropped_blocks),
            }
        }
    }

    /// Takes the next step, if the flash is idle. `restart_spread` is set if the node may install
    /// an image. Returns the next deadline, or `Break` once the transfer has ended.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        restart_spread: Option<Duration>,
        counters: &mut Counters,
    ) -> ControlFlow<(), Instant> {
        let (staging, session) = (&mut self.staging, self.session);
        let manifest = &staging.manifest.clone();
        match self.step {
            _ if !staging.is_idle() => {}
            Step::Receiving
                if staging.missing().0 > 0 || staging.decode_missing_block(cx.platform) => {}
            Step::Receiving if !staging.matches_manifest(cx.platform) => {
                staging.close();
                self.step = Step::Closing(State::Damaged);
            }
            Step::Receiving | Step::Staged if manifest.kind.is_firmware() => {
                self.step = Step::Staged;
                if let Some(spread) = restart_spread {
                    let (until, has_reported) = (cx.now + cx.random_delay(spread), false);
                    self.step = Step::Waiting {
                        until,
                        has_reported,
                    };
                    return ControlFlow::Continue(until);
                }
            }
            Step::Receiving | Step::Staged => {
                deliver_file(cx, manifest.len);
                record_outcome(log, session, State::Received, manifest, counters);
                return ControlFlow::Break(());
            }
            Step::Waiting { until, .. } if cx.now < until => return ControlFlow::Continue(until),
            Step::Waiting { .. } => {
                staging.close();
                self.step = Step::Closing(State::Installing);
            }
            Step::Closing(State::Installing) => {
                let request = BootRequest::TryImage { len: manifest.len };
                if !cx.platform.request_boot(request) {
                    record_outcome(log, session, State::Unfit, manifest, counters);
                    return ControlFlow::Break(());
                }
                record_outcome(log, session, State::Installing, manifest, counters);
                self.step = Step::Restarting;
            }
            Step::Closing(state) => {
                record_outcome(log, session, state, manifest, counters);
                return ControlFlow::Break(());
            }
            Step::Restarting if log.is_flushed() => {
                cx.platform.request_boot(BootRequest::Restart);
            }
            Step::Restarting => {}
        }
        ControlFlow::Continue(Instant::NEVER)
    }

    /// Fills in the transfer's part of a report. Returns `None` if there is nothing to send: a node
    /// reports only once that it is about to restart.
    pub(super) fn fill_report(&mut self, report: &mut Report) -> Option<()> {
        report.state = match &mut self.step {
            Step::Receiving => {
                (report.missing, report.deficit) = self.staging.missing();
                State::Receiving
            }
            Step::Staged => State::Staged,
            Step::Waiting { has_reported, .. } => {
                (!core::mem::replace(has_reported, true)).then_some(State::Installing)?
            }
            Step::Closing(_) | Step::Restarting => return None,
        };
        Some(())
    }
}

/// Stores how an object's download has ended, and counts it if the object was refused.
pub(super) fn record_outcome(
    log: &mut Log,
    session: u16,
    state: State,
    manifest: &Manifest,
    counters: &mut Counters,
) {
    log.state_mut().download.record(session, state, manifest);
    if !matches!(state, State::Received | State::Installing | State::Current) {
        count(&mut counters.refused_objects);
    }
}

/// Checks an object's version, and an image's target. The error is the state to report.
fn check_manifest(
    cx: &Context<'_>,
    last: &DownloadOutcome,
    manifest: &Manifest,
) -> Result<(), State> {
    let target = match manifest.kind {
        ObjectKind::File { replaces } => return last.check_file(manifest, replaces),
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

/// Reports a complete file to the application. The object is the file's content, followed by its
/// name and one byte with the name's length.
fn deliver_file(cx: &mut Context<'_>, object_len: u32) -> Option<()> {
    let tail_len = object_len.min(Label::MAX_LEN as u32 + 1);
    let tail = &mut [0; Label::MAX_LEN + 1][..tail_len as usize];
    staging::read(cx.platform, staging::START + object_len - tail_len, tail);
    let (&name_len, before) = tail.split_last()?;
    let name = before.get(before.len().checked_sub(name_len.into())?..)?;
    cx.platform.handle_event(Event::Received {
        name: &Label::from_bytes(name).ok()?,
        offset: staging::START,
        len: object_len - 1 - u32::from(name_len),
    });
    Some(())
}
