//! Sends invocations to the gateway, retransmits them, and verifies the replies.

use std::collections::VecDeque;

use control::Message;
use control::invocation::{Action, Invocation, Reply};
use icn_dsme::Label;
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, NameBuf, RttEstimator, Signer, reflexive};
use oorandom::Rand64;

use super::signer::CallSigner;
use crate::encoding::encode;
use crate::verifier::{TrustPolicy, Verdict, Verifier, VerifyError};

/// A call with a longer argument is *deferred*: it is left out of the invocation, and the gateway
/// fetches it with a reflexive Interest.
const MAX_INLINE_ARGUMENT: usize = 32;

/// After this many unanswered tries, a deferred call is put into the invocation after all, since
/// stock forwarders cannot route a reflexive Interest.
const MAX_DEFERRED_TRIES: u32 = 2;

/// What an invocation asks of the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Report the command's progress.
    Status,
    /// Queue the signed call.
    Call,
    /// Drop the command.
    Withdraw,
}

/// The result of [`Invoker::send`].
pub(super) struct Sent {
    /// When to send the invocation again, if no reply has arrived.
    pub retry_at: Instant,
    /// Whether the last invocation went unanswered for its whole lifetime, and this one replaces
    /// it.
    pub replaces_expired: bool,
}

/// The result of [`Invoker::handle_data`].
pub(super) enum Received {
    /// The gateway's verified reply to the invocation.
    Reply(Reply),
    /// A reply that failed verification.
    Unverified(VerifyError),
    /// A certificate. These packets were waiting for it, and have to be handled again.
    Certificate(Vec<Vec<u8>>),
}

/// The invocation that awaits its reply. Retransmissions keep its name.
#[derive(Debug)]
struct Exchange {
    prefix: reflexive::Prefix,
    /// The whole name, whose digest binds the reply to the invocation's parameters.
    name: NameBuf,
    /// The age of the command, as stated in the invocation.
    age: Duration,
    is_deferred: bool,
    started: Instant,
    tries: u32,
}

/// The caller's side of the packet exchange with the gateway, with one invocation at a time.
#[derive(Debug)]
pub(super) struct Invoker {
    site: Label,
    node: Label,
    /// The random number under which the gateway keeps the command.
    handle: u32,
    exchange: Option<Exchange>,
    round_trip: RttEstimator,
    verifier: Verifier,
    random: Rand64,
    packets: VecDeque<Vec<u8>>,
}

impl Invoker {
    pub(super) fn new(site: Label, node: Label, policy: TrustPolicy, seed: u64) -> Self {
        let mut random = Rand64::new(seed.into());
        Self {
            site,
            node,
            handle: random.rand_u64() as u32,
            exchange: None,
            round_trip: RttEstimator::default(),
            verifier: Verifier::new(policy, seed),
            random,
            packets: VecDeque::new(),
        }
    }

    /// Returns the retransmission timeout.
    pub(super) fn timeout(&self) -> Duration {
        self.round_trip.timeout()
    }

    /// Draws a new handle, so that the gateway treats the next invocation as a new command.
    pub(super) fn renew_handle(&mut self) {
        self.handle = self.random.rand_u64() as u32;
    }

    /// Stops waiting for the current invocation's reply, so that the next [`Self::send`] starts a
    /// new invocation.
    pub(super) fn abort(&mut self) {
        self.exchange = None;
    }

    pub(super) fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.packets.pop_front()).or_else(|| self.verifier.poll_transmit())
    }

    /// Retransmits the current invocation, or starts a new one for a command of this `age`.
    pub(super) fn send(
        &mut self,
        now: Instant,
        step: Step,
        age: Duration,
        signer: &CallSigner,
    ) -> Sent {
        let has_failed = |it: &mut Exchange| it.is_deferred && it.tries >= MAX_DEFERRED_TRIES;
        let deferring_has_failed = self.exchange.take_if(has_failed).is_some();
        let has_expired = |it: &mut Exchange| now - it.started >= RttEstimator::LIFETIME;
        let replaces_expired = self.exchange.take_if(has_expired).is_some();

        let is_long = signer.command().argument.len() > MAX_INLINE_ARGUMENT;
        let [high, low, nonce] = [(); 3].map(|()| self.random.rand_u64());
        let mut exchange = self.exchange.take().unwrap_or_else(|| Exchange {
            prefix: (u128::from(high) << 64 | u128::from(low)).to_be_bytes(),
            name: NameBuf::new(),
            age,
            is_deferred: step == Step::Call && is_long && !deferring_has_failed,
            started: now,
            tries: 0,
        });
        let invocation = Invocation {
            prefix: exchange.prefix,
            handle: self.handle,
            age: exchange.age,
            action: match step {
                Step::Status => Action::Status,
                Step::Call if exchange.is_deferred => Action::Deferred,
                Step::Call => signer.call().map_or(Action::Status, Action::Call),
                Step::Withdraw => Action::Withdraw,
            },
        };
        let names = [self.site.as_str(), &self.node];
        let packet = encode(|buffer| invocation.emit(names, nonce as u32, buffer)).ok();
        let interest = packet.as_deref().and_then(|it| Interest::parse(it).ok());
        exchange.name = (interest.and_then(|it| it.name.try_into().ok())).unwrap_or_default();
        exchange.tries += 1;

        self.verifier.repeat_certificate_request(now);
        let retry_at = now + self.round_trip.interval(exchange.tries);
        self.exchange = Some(exchange);
        self.packets.extend(packet);
        Sent {
            retry_at,
            replaces_expired,
        }
    }

    /// Answers the gateway's reflexive Interest for a deferred call. The Data needs only a digest,
    /// since the call inside has the site's signature.
    pub(super) fn handle_interest(
        &mut self,
        interest: &Interest<'_>,
        pit_token: Option<&[u8]>,
        signer: &CallSigner,
    ) -> Option<()> {
        let exchange = self.exchange.as_ref().filter(|it| it.is_deferred)?;
        (interest.name.get(0)? == reflexive::component(&exchange.prefix)).then_some(())?;
        let call = signer.call()?;
        let content = encode(|buffer| Message::Call(call).emit(buffer)).ok()?;
        let data = Data::new(interest.name, &content);
        let wire = encode(|buffer| data.emit(Signer::Digest, buffer)).ok()?;
        let packet = encode(|buffer| Frame::emit(&wire, None, pit_token, buffer));
        self.packets.extend(packet);
        Some(())
    }

    /// Handles Data, which arrived in the packet `wire`. Returns `None` if it is not for this
    /// caller, cannot be decoded, or has to wait for a certificate.
    pub(super) fn handle_data(
        &mut self,
        now: Instant,
        data: &Data<'_>,
        wire: &[u8],
    ) -> Option<Received> {
        if let Some(released) = self.verifier.handle_certificate(data) {
            return Some(Received::Certificate(released));
        }
        let exchange = (self.exchange.as_ref()).filter(|it| it.name.as_name() == data.name)?;
        let received = match self.verifier.check(now, data, wire) {
            Verdict::Valid => {
                let reply = Reply::parse(data)?;
                (self.round_trip).handle_answer(now - exchange.started, exchange.tries);
                Received::Reply(reply)
            }
            Verdict::Invalid(error) => Received::Unverified(error),
            Verdict::Held => return None,
        };
        // Even a forged reply ends the exchange: a forwarder may have cached it, so the next try
        // needs a new name.
        self.exchange = None;
        Some(received)
    }
}
