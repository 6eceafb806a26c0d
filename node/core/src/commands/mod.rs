//! Runs the site's commands, each at most once and only within its lifetime.
//!
//! A command is recorded in the history in flash before its method runs. A `set` command's new
//! settings go to flash in the same record, so they take effect exactly once. That command is
//! answered after a gateway has accepted a registration with the new settings.

mod responder;

use control::{
    Call, MAX_ARGUMENT, MAX_RESULT, Outcome, Recipient, Return, SettingsChange, Validity,
};
use dsme_lora::{FrameHandle, ShortAddress, TxStatus};
use icn_dsme::{Label, Refusal};
use micros::{Duration, Instant, count};
use trust::PublicKey;

use self::responder::Responder;
use crate::context::Context;
use crate::storage::Log;
use crate::{CallError, Counters, Event};

/// The progress of the command that is being handled.
#[derive(Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    /// A command with this method is being written to flash. A command that arrives meanwhile is
    /// dropped, and the gateway repeats it.
    Storing(Label),
    /// The node has to join again, with the settings that the checkpoint holds.
    Reconfiguring,
}

/// Checks, records, runs and answers commands.
#[derive(Debug, Default)]
pub(crate) struct CommandHandler {
    phase: Phase,
    /// The argument of the command in [`Phase::Storing`].
    argument: heapless::Vec<u8, MAX_ARGUMENT>,
    /// The validity of the call that has been accepted and not yet answered.
    unanswered: Option<Validity>,
    responder: Responder,
}

impl CommandHandler {
    /// Handles a signed call: accepts it, repeats the stored answer to it, or refuses it.
    #[inline(never)]
    pub(crate) fn handle_call(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        call: &Call<'_>,
        counters: &mut Counters,
    ) {
        let (Phase::Idle, Some(credentials)) = (&self.phase, cx.credentials) else {
            return count(&mut counters.dropped_requests);
        };
        self.responder.cancel();
        let (state, validity) = (log.state(), call.validity);
        let history = &state.history;
        // Release 0.1 stored only its last command, and no history. That command is recognised as a
        // repeat until the history has an entry.
        let legacy = Some(&state.legacy_command).filter(|it| {
            history.is_empty() && it.sequence == call.sequence && it.outcome != Outcome::Other
        });
        let refusal = if !is_signed_for_this_node(cx, call, &credentials.anchor) {
            Outcome::Unauthorised
        } else if let Some(answer) = history.find(call.id()).or(legacy) {
            match answer.outcome {
                Outcome::Pending => self.unanswered = Some(validity),
                _ => self.responder.respond(validity, answer.clone()),
            }
            return count(&mut counters.repeated_commands);
        } else if !history.reaches_back_to(validity.count) {
            Outcome::Forgotten
        } else if has_expired(cx, validity) {
            Outcome::Expired
        } else if validity.count != history.count() {
            Outcome::Superseded
        } else {
            count(&mut counters.commands);
            return self.store(log, call);
        };
        count(&mut counters.refused_commands);
        let answer = Return::new(call.sequence, refusal, &[]);
        self.responder.respond(validity, answer);
    }

    /// Handles a `CommandPending`, which announces that the gateway holds a call for `device`. If
    /// that is this node, it requests the call.
    pub(crate) fn handle_command_pending(&mut self, cx: &mut Context<'_>, device: ShortAddress) {
        if cx.mac(|mac| mac.short_address()) == Some(device) {
            self.responder.fetch_command();
        }
    }

    /// Handles the MAC's report on a frame, which may belong to another part of the node.
    pub(crate) fn handle_sent(
        &mut self,
        cx: &mut Context<'_>,
        handle: FrameHandle,
        status: TxStatus,
    ) {
        self.responder.handle_sent(cx, handle, status);
    }

    /// Records an accepted command in the checkpoint. It runs once that is in flash.
    fn store(&mut self, log: &mut Log, call: &Call<'_>) {
        let state = log.state_mut();
        let outcome = match (call.method.as_str(), SettingsChange::parse(call.argument)) {
            (SettingsChange::METHOD, Ok(change)) => {
                state.remote_settings.wanted = change.merged_over(state.remote_settings.wanted);
                Outcome::Pending
            }
            (SettingsChange::METHOD, Err(_)) => Outcome::BadArgument,
            // This outcome is what remains in flash if the power fails while the method runs.
            _ => Outcome::Interrupted,
        };
        state.history.push(call.id(), outcome);
        self.phase = Phase::Storing(call.method.clone());
        self.unanswered = Some(call.validity);
        self.argument.clear();
        // The argument always fits, since `Call` has the same limit.
        let _ = self.argument.extend_from_slice(call.argument);
    }

    /// Runs a stored command and sends what is due. Returns the next deadline; it must also be
    /// called after each flash operation.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        is_registered: bool,
    ) -> Instant {
        if log.is_flushed() {
            self.execute(cx, log);
        }
        // Only outcomes that are in flash are reported, so that no restart can make an answer
        // untrue.
        if !is_registered || !log.is_flushed() {
            return Instant::NEVER;
        }
        let history = &log.state().history;
        if let Some((_, answer)) = history.last()
            && answer.outcome != Outcome::Pending
            && let Some(validity) = self.unanswered.take()
        {
            self.responder.respond(validity, answer.clone());
        }
        self.responder.poll(cx, history.count())
    }

    /// Runs the command that has reached the flash, if there is one.
    fn execute(&mut self, cx: &mut Context<'_>, log: &mut Log) {
        let Phase::Storing(method) = &self.phase else {
            return;
        };
        let remote = log.state().remote_settings;
        if method.as_str() != SettingsChange::METHOD {
            let result = &mut [0; MAX_RESULT];
            // The deadline may have passed while the command was written to flash.
            let is_late = self.unanswered.is_none_or(|it| has_expired(cx, it));
            let (outcome, len) =
                match (!is_late).then(|| cx.platform.call_method(method, &self.argument, result)) {
                    None => (Outcome::Expired, 0),
                    Some(Ok(len)) => (Outcome::Applied, len.min(MAX_RESULT)),
                    Some(Err(CallError::UnknownMethod)) => (Outcome::UnknownMethod, 0),
                    Some(Err(CallError::BadArgument)) => (Outcome::BadArgument, 0),
                    Some(Err(CallError::Failed)) => (Outcome::Failed, 0),
                };
            log.state_mut()
                .history
                .set_last_outcome(outcome, &result[..len]);
        } else if remote.wanted != remote.accepted {
            self.phase = Phase::Reconfiguring;
            return;
        }
        self.phase = Phase::Idle;
        // A `set` that changes nothing needs no new registration, so it is confirmed at once.
        self.handle_registration_result(cx, log, None);
    }

    /// Confirms or reverts pending settings after a gateway has answered a registration.
    ///
    /// The gateway checked the new settings before it forwarded the command, but another node may
    /// have taken the slots since.
    pub(crate) fn handle_registration_result(
        &mut self,
        cx: &mut Context<'_>,
        log: &mut Log,
        refusal: Option<Refusal>,
    ) {
        let (remote, last) = (log.state().remote_settings, log.state().history.last());
        let is_pending = last.is_some_and(|(_, it)| it.outcome == Outcome::Pending);
        if remote.wanted == remote.accepted && !is_pending || self.phase != Phase::Idle {
            return;
        }
        let outcome = match refusal {
            None => {
                log.state_mut().remote_settings.accepted = remote.wanted;
                let first = cx.declaration.streams.first();
                let interval: Option<Duration> = first.map(|stream| stream.load.interval);
                let max_delay = cx.declaration.max_delay;
                cx.platform.handle_event(Event::Configured {
                    interval,
                    max_delay,
                });
                Outcome::Applied
            }
            Some(Refusal::NoRoom | Refusal::OverDuty) => {
                log.state_mut().remote_settings.wanted = remote.accepted;
                self.phase = Phase::Reconfiguring;
                Outcome::Reverted
            }
            Some(_) => return,
        };
        if is_pending {
            log.state_mut().history.set_last_outcome(outcome, &[]);
        }
    }

    /// Returns true, once, when the node has to apply the settings in its checkpoint and join
    /// again.
    pub(crate) fn take_reconfiguration(&mut self) -> bool {
        let is_due = self.phase == Phase::Reconfiguring;
        if is_due {
            self.phase = Phase::Idle;
        }
        is_due
    }
}

/// Whether the site's key has signed a call for this board and the gateway's current epoch.
fn is_signed_for_this_node(cx: &mut Context<'_>, call: &Call<'_>, anchor: &PublicKey) -> bool {
    let recipient = cx.mac(|mac| {
        let (node, epoch) = (mac.address(), mac.epoch()?);
        Some(Recipient { node, epoch })
    });
    recipient.is_some_and(|it| call.has_valid_signature(cx.platform.crypto(), anchor, it))
}

/// Whether a call's deadline has passed. This uses the MAC's network time, which no host's clock
/// can move.
fn has_expired(cx: &mut Context<'_>, validity: Validity) -> bool {
    let now = cx.now;
    let time = cx.mac(|mac| mac.network_time(now));
    time.is_none_or(|time| validity.has_expired(time))
}
