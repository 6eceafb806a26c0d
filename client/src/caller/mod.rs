//! Runs one command on one node, from its first invocation to its result.
//!
//! The caller polls the node's gateway with *invocations*, and each reply gives the command's
//! stage. When the gateway is ready, the caller signs a call for it to send to the node. It then
//! polls until the node's answer arrives.
//!
//! The caller reports that a command has not run only if that is certain: no signed call was handed
//! out, or the gateway has dropped the call unsent, or the node confirms it. Otherwise it makes an
//! *inquiry*, which is the same call with a deadline that has passed. The node answers that from
//! its history and runs nothing.
//!
//! This file makes the decisions. [`invoker`] exchanges the packets, [`signer`] signs the calls,
//! and [`timing`] has the deadlines.

mod command;
mod event;
mod invoker;
mod signer;
mod timing;

use std::collections::VecDeque;

use control::invocation::{MAX_POLL_INTERVAL, Progress, Reply, Stage};
use control::{Outcome, Return, SettingsChange, Validity};
use dsme_lora::ExtendedAddress;
use icn_dsme::Refusal;
use micros::{Duration, Instant};
use ndn::{Frame, Packet};
use trust::SecretKey;

pub use self::command::{CallRequest, NodeCommand};
pub use self::event::{CallEvent, CallFailure};
use self::invoker::{Invoker, Received, Step};
use self::signer::CallSigner;
use self::timing::{Cancellation, Lifetime};
use crate::verifier::TrustPolicy;

/// The least pause between a reply and the next request for the command's progress.
const MIN_PAUSE: Duration = Duration::from_secs(2);

/// The pause after the gateway has refused an invocation.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);

/// Runs one command on one node. It ends with exactly one [`CallEvent::Finished`].
#[derive(Debug)]
pub struct Caller {
    /// The only board for which a call is signed.
    address: ExtendedAddress,
    invoker: Invoker,
    signer: CallSigner,
    lifetime: Lifetime,
    /// Set once the command has expired, or has been withdrawn or refused.
    cancellation: Option<Cancellation>,
    /// What the next invocation asks for.
    step: Step,
    /// When to send the next invocation, or [`Instant::NEVER`] once the command has finished.
    due: Instant,
    /// The gateway's latest reply about the command.
    progress: Option<Progress>,
    /// After a change of gateway or its restart, nothing is signed before this time. The callers of
    /// the node's earlier commands have polled that gateway by then, and so keep their turn.
    sign_not_before: Instant,
    /// The failure to report if the lifetime ends now.
    expiry_reason: CallFailure,
    events: VecDeque<CallEvent>,
}

impl Caller {
    /// Starts a command. `secret` is the site's key. Replies are verified against `policy`, which
    /// must therefore have the site's anchor.
    pub fn new(
        request: CallRequest,
        (secret, policy): (SecretKey, TrustPolicy),
        now: Instant,
        seed: u64,
    ) -> Self {
        Self {
            address: request.address,
            invoker: Invoker::new(request.site, request.node, policy, seed),
            signer: CallSigner::new(secret, request.command, request.sequence),
            lifetime: Lifetime::new(now, request.lifetime),
            cancellation: None,
            step: Step::Status,
            due: now,
            progress: None,
            sign_not_before: now,
            expiry_reason: CallFailure::NoGatewayReply,
            events: VecDeque::new(),
        }
    }

    /// Returns the command's lifetime, counted from its start. A default lifetime grows while the
    /// gateway has many other commands to send.
    pub fn lifetime(&self) -> Duration {
        self.lifetime.duration()
    }

    /// Prevents the command from running, if that is still possible. Call [`Self::poll`] next.
    ///
    /// A second withdrawal, or one after the lifetime, ends the wait for the node's answer.
    pub fn withdraw(&mut self, now: Instant) {
        if !self.is_finished() {
            self.cancel_or_give_up(now, CallFailure::Withdrawn);
        }
    }

    /// Handles the deadlines, and sends an invocation if one is due. Returns when to call it again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        if !self.is_finished() && self.deadline() <= now {
            self.cancel_or_give_up(now, self.expiry_reason);
        }
        if self.is_finished() {
            return Instant::NEVER;
        }
        if self.due <= now {
            self.invoke(now);
        }
        self.due.min(self.deadline())
    }

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.invoker.poll_transmit()
    }

    /// Returns the next event.
    pub fn poll_event(&mut self) -> Option<CallEvent> {
        self.events.pop_front()
    }

    /// Handles a packet from the forwarder. Call [`Self::poll`] next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        let Some(frame) = (Frame::parse(wire).ok()).filter(|_| !self.is_finished()) else {
            return;
        };
        match frame.packet {
            Packet::Interest(interest) if frame.nack.is_none() => {
                (self.invoker).handle_interest(&interest, frame.pit_token, &self.signer);
            }
            Packet::Interest(_) => {}
            Packet::Data(data) => match self.invoker.handle_data(now, &data, wire) {
                Some(Received::Reply(reply)) => self.handle_reply(now, reply),
                Some(Received::Unverified(error)) => {
                    self.expiry_reason = CallFailure::UnverifiedReply(error);
                }
                Some(Received::Certificate(released)) => {
                    released.iter().for_each(|it| self.handle_packet(now, it));
                }
                None => {}
            },
        }
    }

    fn is_finished(&self) -> bool {
        self.due == Instant::NEVER
    }

    /// Returns when the lifetime ends or, after a cancellation, the wait for the node's answer.
    fn deadline(&self) -> Instant {
        let withdrawal_timeout = (self.step == Step::Withdraw).then(|| self.invoker.timeout());
        match &self.cancellation {
            Some(cancellation) => cancellation.deadline(self.progress, withdrawal_timeout),
            None => self.lifetime.expires(),
        }
    }

    fn to_host_time(&self, time: Duration) -> Duration {
        timing::to_host_time(time, self.progress)
    }

    fn invoke(&mut self, now: Instant) {
        // The gateway sends a node's oldest command first, so an inquiry lets the others go ahead.
        let age = match self.cancellation {
            Some(_) => Duration::ZERO,
            None => self.lifetime.age(now),
        };
        let sent = self.invoker.send(now, self.step, age, &self.signer);
        if let Some(cancellation) = self.cancellation.as_mut().filter(|_| sent.replaces_expired) {
            cancellation.interrupt_inquiry();
        }
        self.due = sent.retry_at;
    }

    fn handle_reply(&mut self, now: Instant, reply: Reply) {
        match reply {
            Reply::Progress(progress) => self.handle_progress(now, progress),
            Reply::Refused(refusal) => self.handle_refusal(now, refusal),
            Reply::Return(answer) => self.handle_return(&answer),
            _ => {}
        }
    }

    /// Handles the gateway's report of the command's stage, and chooses the next invocation.
    fn handle_progress(&mut self, now: Instant, progress: Progress) {
        let previous = self.progress.replace(progress);
        let has_just_called = std::mem::replace(&mut self.step, Step::Status) == Step::Call;
        self.signer.handle_progress(&progress);
        if previous.is_some_and(|it| it.recipient.epoch != progress.recipient.epoch) {
            self.postpone_signing(now);
        }
        self.schedule_next_invocation(now, &progress);
        if progress.stage == Stage::Closed {
            self.invoker.renew_handle();
        }
        let deadline_s = match self.cancellation {
            None => self.continue_command(now, &progress, previous),
            Some(cancellation) => self.continue_inquiry(now, &progress, cancellation.failure),
        };
        if let Some(deadline_s) = deadline_s.filter(|_| self.may_sign(now, &progress)) {
            self.signer.sign_for(&progress, deadline_s);
            self.step = Step::Call;
            // If this reply answered a call, keep the pause, or calls would follow without a break.
            if !has_just_called {
                self.due = now;
            }
        }
    }

    fn postpone_signing(&mut self, now: Instant) {
        self.sign_not_before = now + self.to_host_time(MAX_POLL_INTERVAL);
    }

    /// Schedules the next invocation for about when the command's stage can have changed.
    fn schedule_next_invocation(&mut self, now: Instant, progress: &Progress) {
        let delay = self.to_host_time(progress.delay);
        let pause = match progress.stage {
            Stage::Closed => Duration::ZERO,
            Stage::Queued | Stage::Sent => delay.max(self.to_host_time(MIN_PAUSE)),
            _ => (delay / 2).max(self.to_host_time(MIN_PAUSE)),
        };
        self.due = now + pause.min(MAX_POLL_INTERVAL);
        if now < self.sign_not_before {
            self.due = self.due.min(self.sign_not_before);
        }
    }

    /// Continues a command that may still run. If a call should be signed, returns its deadline in
    /// seconds of network time.
    fn continue_command(
        &mut self,
        now: Instant,
        progress: &Progress,
        previous: Option<Progress>,
    ) -> Option<u32> {
        if self.is_other_board(progress) {
            self.cancel(now, CallFailure::OtherBoard);
            return None;
        }
        let is_setting = self.signer.command().method() == SettingsChange::METHOD;
        let has_new_lifetime =
            (self.lifetime).adopt_suggestion(now, progress, is_setting, previous.is_none());
        self.report_progress(now, progress, previous);

        let expires = self.lifetime.expires();
        let remaining = (expires - now) * progress.speed.into();
        // The reply's network time is already past, so the deadline errs on the early side.
        let deadline = (progress.network_time + remaining).as_secs();
        let is_in_time = now + self.to_host_time(progress.delay) <= expires;
        let is_wanted = has_new_lifetime || progress.stage == Stage::Ready && is_in_time;
        is_wanted.then_some(deadline.try_into().unwrap_or(u32::MAX))
    }

    /// Continues a cancelled command, which ends in `failure` if it cannot have run. If the node
    /// has to be asked, returns the deadline that marks a call as an inquiry.
    fn continue_inquiry(
        &mut self,
        now: Instant,
        progress: &Progress,
        failure: CallFailure,
    ) -> Option<u32> {
        if self.signer.is_certainly_unsent() {
            self.finish(Err(failure));
            return None;
        }
        if self.is_other_board(progress) {
            self.give_up(now);
            return None;
        }
        if (self.cancellation.as_mut()?).track_inquiry(now, progress.stage) {
            self.events.push_back(CallEvent::Inquiring);
        }
        Some(Validity::INQUIRY_DEADLINE)
    }

    /// Whether the gateway has a different board online under the node's name.
    fn is_other_board(&self, progress: &Progress) -> bool {
        progress.recipient.node != self.address && progress.stage != Stage::Offline
    }

    /// Whether a call may be handed to the gateway now: a first one, or one with a later deadline
    /// in place of the call that it holds.
    fn may_sign(&self, now: Instant, progress: &Progress) -> bool {
        let accepts_call = match progress.stage {
            Stage::Ready => true,
            Stage::Queued | Stage::Sent => self.signer.has_call() && self.cancellation.is_none(),
            _ => false,
        };
        accepts_call && progress.recipient.node == self.address && now >= self.sign_not_before
    }

    /// Reports a new stage as an event, and records what would explain an expiry at this stage.
    fn report_progress(&mut self, now: Instant, progress: &Progress, previous: Option<Progress>) {
        let delay = self.to_host_time(progress.delay);
        if progress.was_sent && !previous.is_some_and(|it| it.was_sent) {
            self.events.push_back(CallEvent::Sent);
        }
        let waiting = |it| (CallFailure::ExpiredUnsent(it), Some(CallEvent::Waiting(it)));
        let (reason, event) = match progress.stage {
            Stage::Offline => waiting(Refusal::Offline),
            Stage::Full | Stage::Waiting => waiting(Refusal::Busy),
            Stage::Ready if self.lifetime.expires() < now + delay => {
                (CallFailure::SlotTooLate, None)
            }
            Stage::Queued => (CallFailure::NotDelivered, Some(CallEvent::Queued { delay })),
            _ => (CallFailure::NotDelivered, None),
        };
        self.expiry_reason = reason;
        let is_new = previous.is_none_or(|it| it.stage != progress.stage);
        self.events.extend(event.filter(|_| is_new));
    }

    /// Waits out a transient refusal, and cancels the command after any other.
    fn handle_refusal(&mut self, now: Instant, refusal: Refusal) {
        // The node is on the site's list, so it may be moving to a gateway where it has not
        // registered yet.
        let is_moving = refusal == Refusal::UnknownNode;
        self.due = now + self.to_host_time(REFUSAL_PAUSE);
        if is_moving {
            self.postpone_signing(now);
        }
        match &mut self.cancellation {
            Some(cancellation) => cancellation.interrupt_inquiry(),
            None if refusal.is_transient() || is_moving => {
                let reason = CallFailure::ExpiredUnsent(refusal);
                if std::mem::replace(&mut self.expiry_reason, reason) != reason {
                    self.events.push_back(CallEvent::Waiting(refusal));
                }
            }
            None => self.cancel(now, CallFailure::RefusedByGateway(refusal)),
        }
    }

    /// Finishes with the node's answer.
    fn handle_return(&mut self, answer: &Return) {
        // The answer can arrive before any reply has shown the call as sent.
        if !self.signer.may_have_run(self.progress) {
            self.events.push_back(CallEvent::Sent);
        }
        let outcome = answer.outcome;
        self.finish(match outcome {
            Outcome::Applied => Ok(answer.result.to_vec()),
            Outcome::Failed => Err(CallFailure::MethodFailed),
            Outcome::Expired => {
                Err((self.cancellation).map_or(CallFailure::NotDelivered, |it| it.failure))
            }
            Outcome::UnknownMethod
            | Outcome::BadArgument
            | Outcome::Superseded
            | Outcome::Reverted => Err(CallFailure::RefusedByNode(outcome)),
            _ => Err(CallFailure::UnknownOutcome(outcome)),
        });
    }

    fn cancel_or_give_up(&mut self, now: Instant, failure: CallFailure) {
        match self.cancellation {
            None => self.cancel(now, failure),
            Some(_) => self.give_up(now),
        }
    }

    /// Has the gateway drop the command. `failure` is the result if the command has not run.
    fn cancel(&mut self, now: Instant, failure: CallFailure) {
        self.cancellation = Some(Cancellation::new(now, failure));
        if self.signer.is_certainly_unsent() {
            return self.withdraw_and_finish(now, failure);
        }
        self.invoker.abort();
        (self.step, self.due) = (Step::Withdraw, now);
    }

    /// Stops trying to find out whether a cancelled command has run.
    fn give_up(&mut self, now: Instant) {
        let failure = match self.step {
            _ if self.lifetime.expires() <= now => CallFailure::NoNodeReply,
            Step::Withdraw => CallFailure::WithdrawalUnconfirmed,
            _ => CallFailure::WithdrawnTooLate,
        };
        self.withdraw_and_finish(now, failure);
    }

    /// Finishes, and sends the gateway one last withdrawal so that the node's next command need not
    /// wait.
    fn withdraw_and_finish(&mut self, now: Instant, failure: CallFailure) {
        self.invoker.abort();
        self.step = Step::Withdraw;
        self.invoke(now);
        self.finish(Err(failure));
    }

    fn finish(&mut self, result: Result<Vec<u8>, CallFailure>) {
        self.events.push_back(CallEvent::Finished(result));
        self.due = Instant::NEVER;
    }
}
