//! One command for one node, from its invocation to its result.
//!
//! The caller says that a command has not run only if no signed call has left it, or the gateway
//! has dropped the call unsent, or the node says so. Otherwise it asks the node, with a call whose
//! deadline has passed.

mod failure;
mod command;

use std::collections::VecDeque;

use control::invocation::{Invocation, MAX_POLL_INTERVAL, Progress, Reply, Stage, Action};
use control::{Call, SettingsChange, Message, Outcome, Recipient, Return, Validity};
use dsme_lora::ExtendedAddress;
use icn_dsme::{Label, Refusal};
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, NameBuf, Packet, RttEstimator, Signer, reflexive};
use oorandom::Rand64;
use trust::{SecretKey, SoftwareCrypto};

pub use self::failure::CallFailure;
pub use self::command::NodeCommand;
use crate::verifier::{TrustPolicy, Verdict, Verifier};

/// The default lifetime until a gateway has suggested one.
const INITIAL_LIFETIME: Duration = Duration::from_secs(300);

/// The least time that a gateway's replies are waited for, however fast a simulation runs.
const MIN_WAIT: Duration = Duration::from_secs(15);

/// The least pause between invocations, and the pause after a refusal that may pass.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);

/// How long the node is asked whether a command has run, at least. Up to `OUTAGE` is added for the
/// time in which it cannot be asked, as after a gateway's restart.
const INQUIRY_TIME: Duration = Duration::from_secs(15 * 60);
const OUTAGE_ALLOWANCE: Duration = Duration::from_secs(45 * 60);

/// How long the node's answer is waited for after a withdrawal that came too late.
const WAIT_AFTER_WITHDRAWAL: Duration = Duration::from_secs(90);

/// A longer argument is fetched reflexively. It travels in the invocation after all once this many
/// have gone unanswered, since stock forwarders cannot route a reflexive Interest.
const MAX_INLINE_ARGUMENT: usize = 32;
const MAX_DEFERRED_TRIES: u32 = 2;

/// A command as the operator gives it.
#[derive(Clone, Debug)]
pub struct CallRequest {
    pub site: Label,
    pub node: Label,
    /// The board that the site's list has under that name. Nothing is signed for any other.
    pub address: ExtendedAddress,
    pub command: NodeCommand,
    /// A node that remembers the same order with this number repeats its answer.
    pub sequence: u64,
    /// How long from now the command may run. By default it follows the node's `max_delay`.
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallEvent {
    /// It cannot be queued yet, for this reason.
    Waiting(Refusal),
    /// It waits for the node's slot, again after each loss.
    Queued {
        delay: Duration,
    },
    Sent,
    /// It was sent or may have been, and then expired or was withdrawn. The node is being asked
    /// whether it has run.
    Inquiring,
    /// With the method's result.
    Finished(Result<Vec<u8>, CallFailure>),
}

/// The invocation that awaits its reply. It keeps its name when it is sent again.
#[derive(Debug)]
struct Exchange {
    prefix: reflexive::Prefix,
    /// The whole name, whose digest binds the reply to the parameters.
    name: NameBuf,
    age: Duration,
    is_deferred: bool,
    started: Instant,
    tries: u32,
}

/// What the next invocation asks of the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Status,
    Call,
    Withdraw,
}

/// The command is no longer meant to run, and it remains to find out whether it has.
#[derive(Clone, Copy, Debug)]
struct Cancellation {
    /// The result if it has not.
    failure: CallFailure,
    started: Instant,
    /// Since when a gateway has been asking the node.
    asking_since: Option<Instant>,
    is_announced: bool,
}

#[derive(Debug)]
pub struct Caller {
    request: CallRequest,
    secret: SecretKey,
    started: Instant,
    lifetime: Duration,
    handle: u32,
    step: Step,
    exchange: Option<Exchange>,
    due: Instant,
    progress: Option<Progress>,
    /// What the latest call was signed for, while the gateway holds the command under that nonce.
    signed: Option<(Recipient, Validity)>,
    /// The node's count in the latest call. It stays once a call may have reached the node, so that
    /// the node can tell whether it remembers all commands since.
    count: u16,
    /// Whether a call under an earlier nonce may have reached the node.
    may_have_left: bool,
    /// At a gateway that is new to the command, nothing is signed before this time. The callers of
    /// the node's earlier commands have asked there by then, and so keep their turn.
    sign_not_before: Instant,
    /// The reason to give if the lifetime ends now.
    expiry_reason: CallFailure,
    cancellation: Option<Cancellation>,
    round_trip: RttEstimator,
    verifier: Verifier,
    random: Rand64,
    packets: VecDeque<Vec<u8>>,
    events: VecDeque<CallEvent>,
}

impl Caller {
    /// `secret` is the site's key. Only replies that satisfy `trust` are believed, so it must have
    /// the site's anchor.
    pub fn new(
        request: CallRequest,
        (secret, trust): (SecretKey, TrustPolicy),
        now: Instant,
        seed: u64,
    ) -> Self {
        let mut random = Rand64::new(seed.into());
        Self {
            lifetime: request.lifetime.unwrap_or(INITIAL_LIFETIME),
            request,
            secret,
            started: now,
            handle: random.rand_u64() as u32,
            step: Step::Status,
            exchange: None,
            due: now,
            progress: None,
            signed: None,
            count: 0,
            may_have_left: false,
            sign_not_before: now,
            expiry_reason: CallFailure::NoGatewayReply,
            cancellation: None,
            round_trip: RttEstimator::default(),
            verifier: Verifier::new(trust, seed),
            random,
            packets: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    /// The lifetime in force, from the start. The default grows while other commands crowd in.
    pub fn lifetime(&self) -> Duration {
        self.lifetime
    }

    /// Keeps the command from running if that is still possible. A second withdrawal, or one after
    /// the lifetime, ends the wait for the node's answer. Poll next.
    pub fn withdraw(&mut self, now: Instant) {
        match self.cancellation {
            _ if self.is_finished() => {}
            None => self.cancel(now, CallFailure::Withdrawn),
            Some(_) => self.give_up(now),
        }
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        if !self.is_finished() && self.deadline() <= now {
            match self.cancellation {
                None => self.cancel(now, self.expiry_reason),
                Some(_) => self.give_up(now),
            }
        }
        if self.is_finished() {
            return Instant::NEVER;
        }
        if self.due <= now {
            self.invoke(now);
        }
        self.due.min(self.deadline())
    }

    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.packets.pop_front()).or_else(|| self.verifier.poll_transmit())
    }

    pub fn poll_event(&mut self) -> Option<CallEvent> {
        self.events.pop_front()
    }

    /// Takes any packet from the forwarder. Poll next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        let Some(frame) = (Frame::parse(wire).ok()).filter(|_| !self.is_finished()) else {
            return;
        };
        match frame.packet {
            Packet::Interest(interest) if frame.nack.is_none() => {
                self.serve_deferred_call(&interest, frame.pit_token);
            }
            Packet::Interest(_) => {}
            Packet::Data(data) => match self.verifier.handle_certificate(&data) {
                Some(ready) => ready.iter().for_each(|packet| self.handle_packet(now, packet)),
                None => self.handle_data(now, &data, wire),
            },
        }
    }

    fn is_finished(&self) -> bool {
        self.due == Instant::NEVER
    }

    fn expires(&self) -> Instant {
        self.started + self.lifetime
    }

    /// A time of the gateway's, on this host's clock.
    fn to_host_time(&self, time: Duration) -> Duration {
        time / self.progress.map_or(1, |it| it.speed.into())
    }

    /// When the lifetime ends, or after that the wait for the node's answer.
    fn deadline(&self) -> Instant {
        let Some(ending) = self.cancellation else {
            return self.expires();
        };
        let wait = |time| self.to_host_time(time).max(MIN_WAIT);
        if ending.failure == CallFailure::Withdrawn {
            return match self.step {
                Step::Withdraw => ending.started + MIN_WAIT.max(self.round_trip.timeout() * 4),
                _ => ending.started + wait(WAIT_AFTER_WITHDRAWAL),
            };
        }
        let inquiry = INQUIRY_TIME.max(self.progress.map(|it| it.lifetime).unwrap_or_default());
        let latest = ending.started + wait(inquiry + OUTAGE_ALLOWANCE);
        (ending.asking_since).map_or(latest, |since| latest.min(since + wait(inquiry)))
    }

    fn may_have_run(&self) -> bool {
        self.may_have_left || self.signed.is_some() && self.progress.is_some_and(|it| it.was_sent)
    }

    /// Has the gateway drop the command. `failure` is the result if it has not run.
    fn cancel(&mut self, now: Instant, failure: CallFailure) {
        self.cancellation = Some(Cancellation {
            failure,
            started: now,
            asking_since: None,
            is_announced: false,
        });
        if self.signed.is_none() && !self.may_have_left {
            return self.abandon(now, failure);
        }
        (self.step, self.exchange, self.due) = (Step::Withdraw, None, now);
    }

    fn give_up(&mut self, now: Instant) {
        let failure = match self.step {
            _ if self.expires() <= now => CallFailure::NoNodeReply,
            Step::Withdraw => CallFailure::WithdrawalUnconfirmed,
            _ => CallFailure::WithdrawnTooLate,
        };
        self.abandon(now, failure);
    }

    /// Finishes, and tells the gateway once, so that the node's next command need not wait.
    fn abandon(&mut self, now: Instant, failure: CallFailure) {
        (self.step, self.exchange) = (Step::Withdraw, None);
        self.invoke(now);
        self.finish(Err(failure));
    }

    fn finish(&mut self, result: Result<Vec<u8>, CallFailure>) {
        self.events.push_back(CallEvent::Finished(result));
        self.due = Instant::NEVER;
    }

    fn signed_call(&self) -> Option<Call<'_>> {
        let CallRequest {
            command: order, sequence, ..
        } = &self.request;
        let NodeCommand { method, argument } = order;
        Call::sign(
            &SoftwareCrypto,
            &self.secret,
            self.signed?,
            *sequence,
            method.clone(),
            argument,
        )
    }

    /// Sends the invocation that is under way again, or starts the next.
    fn invoke(&mut self, now: Instant) {
        let was_deferred = (self
            .exchange
            .take_if(|it| it.is_deferred && it.tries >= MAX_DEFERRED_TRIES))
        .is_some();
        let is_stale = |it: &mut Exchange| now - it.started >= RttEstimator::LIFETIME;
        if let (Some(_), Some(ending)) = (self.exchange.take_if(is_stale), &mut self.cancellation) {
            ending.asking_since = None;
        }
        let is_long = self.request.command.argument.len() > MAX_INLINE_ARGUMENT;
        let random = [(); 3].map(|()| self.random.rand_u64());
        let mut exchange = self.exchange.take().unwrap_or_else(|| Exchange {
            prefix: (u128::from(random[0]) << 64 | u128::from(random[1])).to_be_bytes(),
            name: NameBuf::new(),
            // An inquiry lets the node's other commands go first.
            age: self.cancellation.map_or(now - self.started, |_| Duration::ZERO),
            is_deferred: self.step == Step::Call && is_long && !was_deferred,
            started: now,
            tries: 0,
        });
        let invocation = Invocation {
            prefix: exchange.prefix,
            handle: self.handle,
            age: exchange.age,
            action: match self.step {
                Step::Status => Action::Status,
                Step::Call if exchange.is_deferred => Action::Deferred,
                Step::Call => self.signed_call().map_or(Action::Status, Action::Call),
                Step::Withdraw => Action::Withdraw,
            },
        };
        let names = [self.request.site.as_str(), &self.request.node];
        let packet = crate::encode(|buffer| invocation.emit(names, random[2] as u32, buffer)).ok();
        let sent = packet.as_deref().and_then(|it| Interest::parse(it).ok());
        exchange.name = (sent.and_then(|it| it.name.try_into().ok())).unwrap_or_default();
        exchange.tries += 1;
        self.verifier.repeat_request(now);
        self.due = now + self.round_trip.interval(exchange.tries);
        self.exchange = Some(exchange);
        self.packets.extend(packet);
    }

    /// Answers the gateway's reflexive Interest. The call inside has the site's signature.
    fn serve_deferred_call(&mut self, interest: &Interest<'_>, token: Option<&[u8]>) -> Option<()> {
        let exchange = self.exchange.as_ref().filter(|it| it.is_deferred)?;
        (interest.name.get(0)? == reflexive::component(&exchange.prefix)).then_some(())?;
        let call = self.signed_call()?;
        let content = crate::encode(|buffer| Message::Call(call).emit(buffer)).ok()?;
        let data = Data::new(interest.name, &content);
        let wire = crate::encode(|buffer| data.emit(Signer::Digest, buffer)).ok()?;
        let packet = crate::encode(|buffer| Frame::emit(&wire, None, token, buffer));
        self.packets.extend(packet);
        Some(())
    }

    fn handle_data(&mut self, now: Instant, data: &Data<'_>, wire: &[u8]) {
        let Some(exchange) = (self.exchange.as_ref()).filter(|it| it.name.as_name() == data.name)
        else {
            return;
        };
        let (elapsed, tries) = (now - exchange.started, exchange.tries);
        match (self.verifier.check(now, data, wire), Reply::parse(data)) {
            (Verdict::Valid, Some(reply)) => {
                self.round_trip.handle_answer(elapsed, tries);
                self.exchange = None;
                match reply {
                    Reply::Progress(progress) => self.handle_progress(now, progress),
                    Reply::Refused(refusal) => self.handle_refusal(now, refusal),
                    Reply::Return(answer) => self.handle_return(&answer),
                    _ => {}
                }
            }
            (Verdict::Refused(distrust), _) => {
                self.expiry_reason = CallFailure::UnverifiedReply(distrust);
                // A forwarder may have cached the false reply, so the next try takes a new name.
                self.exchange = None;
            }
            _ => {}
        }
    }

    fn handle_refusal(&mut self, now: Instant, refusal: Refusal) {
        // The node is listed, so it may be on its way to a gateway that has not heard of it yet.
        let is_moving = refusal == Refusal::UnknownNode;
        self.due = now + self.to_host_time(REFUSAL_PAUSE);
        if is_moving {
            self.sign_not_before = now + self.to_host_time(MAX_POLL_INTERVAL);
        }
        match &mut self.cancellation {
            Some(ending) => ending.asking_since = None,
            None if refusal.is_transient() || is_moving => {
                let obstacle = CallFailure::ExpiredUnsent(refusal);
                if std::mem::replace(&mut self.expiry_reason, obstacle) != obstacle {
                    self.events.push_back(CallEvent::Waiting(refusal));
                }
            }
            None => self.cancel(now, CallFailure::RefusedByGateway(refusal)),
        }
    }

    fn handle_return(&mut self, answer: &Return) {
        if !self.may_have_run() {
            self.events.push_back(CallEvent::Sent);
        }
        let outcome = answer.outcome;
        self.finish(match outcome {
            Outcome::Applied => Ok(answer.result.to_vec()),
            Outcome::Failed => Err(CallFailure::MethodFailed),
            Outcome::Expired => Err(self.cancellation.map_or(CallFailure::NotDelivered, |it| it.failure)),
            Outcome::UnknownMethod
            | Outcome::BadArgument
            | Outcome::Superseded
            | Outcome::Reverted => Err(CallFailure::RefusedByNode(outcome)),
            _ => Err(CallFailure::UnknownOutcome(outcome)),
        });
    }

    fn handle_progress(&mut self, now: Instant, progress: Progress) {
        let (stage, before) = (progress.stage, self.progress.replace(progress));
        let has_called = std::mem::replace(&mut self.step, Step::Status) == Step::Call;
        let is_lost = (self.signed).is_some_and(|(_, it)| it.nonce != progress.validity.nonce);
        if is_lost || stage == Stage::Closed {
            self.may_have_left |= self.signed.take().is_some() && (is_lost || progress.was_sent);
        }
        let delay = self.to_host_time(progress.delay);
        let pause = match stage {
            Stage::Closed => Duration::ZERO,
            Stage::Queued | Stage::Sent => delay.max(self.to_host_time(MIN_PAUSE)),
            _ => (delay / 2).max(self.to_host_time(MIN_PAUSE)),
        };
        self.due = now + pause.min(MAX_POLL_INTERVAL);
        if before.is_some_and(|it| it.recipient.epoch != progress.recipient.epoch) {
            self.sign_not_before = now + self.to_host_time(MAX_POLL_INTERVAL);
        }
        let is_early = now < self.sign_not_before;
        if is_early {
            self.due = self.due.min(self.sign_not_before);
        }
        if stage == Stage::Closed {
            self.handle = self.random.rand_u64() as u32;
        }
        let is_listed = progress.recipient.node == self.request.address;
        let is_replaced = !is_listed && stage != Stage::Offline;
        let deadline_s = match self.cancellation {
            Some(ending) if !self.may_have_run() && self.signed.is_none() => {
                return self.finish(Err(ending.failure));
            }
            Some(_) if is_replaced => return self.give_up(now),
            Some(_) => {
                self.track_inquiry(now, stage);
                Some(Validity::QUERY)
            }
            None if is_replaced => return self.cancel(now, CallFailure::OtherBoard),
            None => {
                let has_grown = self.adopt_suggested_lifetime(now, &progress, before.is_none());
                self.report_progress(now, &progress, before);
                let remaining = (self.expires() - now) * progress.speed.into();
                // The reply's time is already past, so the deadline errs on the early side.
                let deadline = (progress.network_time + remaining).as_secs();
                let is_wanted = has_grown || stage == Stage::Ready && now + delay <= self.expires();
                is_wanted.then_some(deadline.try_into().unwrap_or(u32::MAX))
            }
        };
        let is_held = matches!(stage, Stage::Queued | Stage::Sent) && self.signed.is_some();
        let takes_call = stage == Stage::Ready || is_held && self.cancellation.is_none();
        if let Some(deadline_s) = deadline_s.filter(|_| takes_call && is_listed && !is_early) {
            if stage == Stage::Ready && !self.may_have_run() {
                self.count = progress.validity.count;
            }
            let validity = Validity {
                nonce: progress.validity.nonce,
                count: self.count,
                deadline_s,
            };
            (self.signed, self.step) = (Some((progress.recipient, validity)), Step::Call);
            if !has_called {
                self.due = now;
            }
        }
    }

    /// Takes the gateway's suggestion for the default lifetime, and says whether that is longer.
    fn adopt_suggested_lifetime(&mut self, now: Instant, progress: &Progress, is_first: bool) -> bool {
        let is_setting = self.request.command.method() == SettingsChange::METHOD;
        let lifetime = match is_setting {
            true => progress.lifetime,
            false => progress.call_lifetime,
        };
        let mut suggested = self.to_host_time(lifetime).max(MIN_WAIT);
        // Settings for very many nodes take hours of a gateway's airtime, and do no harm by coming
        // late. So the time for which they find no room does not count.
        if progress.stage == Stage::Full && is_setting {
            suggested += now - self.started;
        }
        let is_taken = self.request.lifetime.is_none() && (is_first || suggested > self.lifetime);
        if is_taken {
            self.lifetime = suggested;
        }
        is_taken
    }

    /// Tells of a new stage, and notes what would explain an expiry.
    fn report_progress(&mut self, now: Instant, progress: &Progress, before: Option<Progress>) {
        let delay = self.to_host_time(progress.delay);
        if progress.was_sent && !before.is_some_and(|it| it.was_sent) {
            self.events.push_back(CallEvent::Sent);
        }
        let waiting = |refusal| {
            (
                CallFailure::ExpiredUnsent(refusal),
                Some(CallEvent::Waiting(refusal)),
            )
        };
        let (obstacle, event) = match progress.stage {
            Stage::Offline => waiting(Refusal::Offline),
            Stage::Full | Stage::Waiting => waiting(Refusal::Busy),
            Stage::Ready if self.expires() < now + delay => (CallFailure::SlotTooLate, None),
            Stage::Queued => (CallFailure::NotDelivered, Some(CallEvent::Queued { delay })),
            _ => (CallFailure::NotDelivered, None),
        };
        self.expiry_reason = obstacle;
        let is_new = before.is_none_or(|it| it.stage != progress.stage);
        self.events.extend(event.filter(|_| is_new));
    }

    fn track_inquiry(&mut self, now: Instant, stage: Stage) {
        let Some(ending) = &mut self.cancellation else {
            return;
        };
        if !std::mem::replace(&mut ending.is_announced, true) {
            self.events.push_back(CallEvent::Inquiring);
        }
        let is_asking = matches!(stage, Stage::Queued | Stage::Sent);
        ending.asking_since = is_asking.then(|| ending.asking_since.unwrap_or(now));
    }
}
