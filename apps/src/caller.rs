//! One command for one node, from its invocation to its result.

use std::collections::VecDeque;

use control::invocation::{self, Invocation, Reply, Stage, Subject};
use control::{Call, Change, MAX_ARGUMENT, Message, Outcome};
use dsme_lora::Extended;
use icn_dsme::{Label, Refusal};
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, NameBuf, Packet, Signer, reflexive};
use oorandom::Rand64;
use trust::{Authority, SecretKey, Software};

use crate::verifier::{Distrust, Trust, Verdict, Verifier};

/// Between Interests that get no answer, and at most after a refusal that may pass.
const INTERVAL: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(5);

/// A WAIT is followed for at most this long, so that a gateway's restart is made good.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A command that was on its way at the end of its lifetime gets this long to be answered.
const GRACE: Duration = Duration::from_secs(60);

/// A longer argument is fetched reflexively. It travels in the invocation after all once this many
/// have gone unanswered, since stock forwarders cannot route a reflexive Interest.
const SHORT_ARGUMENT: usize = 32;
const DEFERRED_TRIES: u8 = 3;

/// Invocations whose late replies are still taken.
const REMEMBERED: usize = 8;

/// What a node is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    method: Label,
    argument: Vec<u8>,
}

impl Order {
    /// The error names its remedy.
    pub fn call(method: &str, argument: Vec<u8>) -> Result<Self, String> {
        let method: Label = (method.parse()).map_err(|error| format!("the method: {error}"))?;
        if method.as_str() == Change::METHOD {
            return Self::set(&Vec::from_iter(
                String::from_utf8_lossy(&argument).split(','),
            ));
        }
        match argument.len() {
            ..=MAX_ARGUMENT => Ok(Self { method, argument }),
            len => Err(format!(
                "the argument has {len} bytes, and the limit is {MAX_ARGUMENT}: publish it as a file"
            )),
        }
    }

    /// Each is `interval=TIME` or `max_delay=TIME`, which may be `auto`.
    pub fn set(settings: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut change = Change::default();
        for setting in settings {
            let setting = setting.as_ref().to_lowercase();
            let (key, value) = setting.split_once('=').unwrap_or((&setting, ""));
            match (key.trim().replace('-', "_").as_str(), value.trim()) {
                ("interval", time) => change.interval_s = Some(seconds(time)?),
                ("max_delay", "auto") => change.max_delay_s = Some(0),
                ("max_delay", time) => change.max_delay_s = Some(seconds(time)?),
                _ => {
                    return Err(format!(
                        "{key:?} is no setting: give interval=5m or max_delay=30s"
                    ));
                }
            }
        }
        if settings.is_empty() {
            return Err("there is no setting: give interval=5m or max_delay=30s".into());
        }
        Ok(Self {
            method: Change::METHOD.parse().expect("a valid label"),
            argument: crate::to_bytes(|writer| change.write(writer)),
        })
    }

    pub fn method(&self) -> &str {
        &self.method
    }
}

fn seconds(text: &str) -> Result<u32, String> {
    let whole = (humantime::parse_duration(text).ok()).filter(|time| time.subsec_nanos() == 0);
    let seconds = whole.and_then(|time| u32::try_from(time.as_secs()).ok());
    seconds
        .filter(|seconds| (1..=Change::LONGEST_S).contains(seconds))
        .ok_or_else(|| format!("{text:?} is not whole seconds from 1s to 30d: write it as in 5m"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallEvent {
    /// It waits for the node's slot, again after each loss.
    Queued {
        delay: Duration,
    },
    Sent,
    /// With the method's result.
    Finished(Result<Vec<u8>, CallFailure>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallFailure {
    #[error("refused by the gateway: {0}")]
    Gateway(Refusal),
    #[error("refused by the node: {0}")]
    Node(Outcome),
    #[error(
        "refused by the node: it has obeyed the later command {0}. If that was given meanwhile, \
         this one may have run before it. If not, set this machine's clock, or give a higher \
         sequence number"
    )]
    Superseded(u64),
    #[error("expired before it was sent: {0}")]
    Expired(Refusal),
    #[error("expired: no gateway answered; check that it is running and bridged to this forwarder")]
    Silent,
    #[error("expired: {0}")]
    Untrusted(Distrust),
    #[error("expired before the node's slot came, and will not run: allow it longer")]
    Late,
    #[error("expired without the node's answer, so it may have run: check, or send it again")]
    Unanswered,
}

#[derive(Debug)]
pub struct Caller {
    site: Label,
    node: Label,
    secret: SecretKey,
    order: Order,
    sequence: u64,
    expires: Instant,
    address: Option<Extended>,
    stage: Option<Stage>,
    /// What its end would be, if it came now.
    failure: CallFailure,
    /// Interests in a row without a reply.
    unanswered: u8,
    prefixes: VecDeque<reflexive::Prefix>,
    due: Instant,
    verifier: Verifier,
    random: Rand64,
    packets: VecDeque<Vec<u8>>,
    events: VecDeque<CallEvent>,
}

impl Caller {
    /// `secret` is the site's key. `sequence` must be above that of every earlier command for the
    /// node. The command is not put on the air after `expires`. None if the key is not valid.
    pub fn new(
        (site, node): (Label, Label),
        secret: SecretKey,
        (order, sequence): (Order, u64),
        expires: Instant,
        seed: u64,
    ) -> Option<Self> {
        let anchor = Authority::new(&Software, &site, &secret)?.anchor();
        Some(Self {
            site,
            node,
            secret,
            order,
            sequence,
            expires,
            address: None,
            stage: None,
            failure: CallFailure::Silent,
            unanswered: 0,
            prefixes: VecDeque::new(),
            due: Instant::ZERO,
            verifier: Verifier::new(Trust::anchored(anchor), seed),
            random: Rand64::new(seed.into()),
            packets: VecDeque::new(),
            events: VecDeque::new(),
        })
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let end = self.expires + GRACE * u64::from(self.stage.is_some());
        if self.due != Instant::NEVER && end <= now {
            // Without the gateway's word, a command that was queued may have left.
            let is_unsure = self.stage.is_some() || self.address.is_some() && self.unanswered > 1;
            self.finish(Err(if is_unsure {
                CallFailure::Unanswered
            } else {
                self.failure
            }));
        } else if self.due <= now {
            self.due = now + INTERVAL;
            let packet = match self.stage {
                Some(Stage::Answered) if self.unanswered < DEFERRED_TRIES => self.fetch(),
                _ => self.invoke(now),
            };
            self.unanswered = self.unanswered.saturating_add(1);
            self.packets.extend(packet);
        }
        if self.due == Instant::NEVER {
            self.due
        } else {
            self.due.min(end)
        }
    }

    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        (self.packets.pop_front()).or_else(|| self.verifier.pop_packet())
    }

    pub fn pop_event(&mut self) -> Option<CallEvent> {
        self.events.pop_front()
    }

    /// Takes any packet from the forwarder. Poll next.
    pub fn receive(&mut self, now: Instant, wire: &[u8]) {
        let Some(frame) = (Frame::parse(wire).ok()).filter(|_| self.due != Instant::NEVER) else {
            return;
        };
        match frame.packet {
            Packet::Interest(interest) if frame.nack.is_none() => {
                self.serve(&interest, frame.pit_token);
            }
            Packet::Interest(_) => {}
            Packet::Data(data) => match self.verifier.learn(&data) {
                Some(ready) => ready.iter().for_each(|packet| self.receive(now, packet)),
                None => self.on_data(now, &data, wire),
            },
        }
    }

    fn call(&self) -> Option<Call<'_>> {
        let Order { method, argument } = &self.order;
        Call::sign(
            &Software,
            &self.secret,
            self.address?,
            self.sequence,
            method.clone(),
            argument,
        )
    }

    fn result_name(&self) -> NameBuf {
        invocation::result_name(&self.site, &self.node, self.sequence).unwrap_or_default()
    }

    fn fetch(&mut self) -> Option<Vec<u8>> {
        let name = self.result_name();
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some((self.random.rand_u64() as u32).to_be_bytes());
        crate::encode(|buffer| interest.emit(buffer)).ok()
    }

    fn invoke(&mut self, now: Instant) -> Option<Vec<u8>> {
        let random = [(); 3].map(|()| self.random.rand_u64());
        let prefix = (u128::from(random[0]) << 64 | u128::from(random[1])).to_be_bytes();
        self.prefixes.truncate(REMEMBERED - 1);
        self.prefixes.push_front(prefix);
        let is_long = self.order.argument.len() > SHORT_ARGUMENT;
        let invocation = Invocation {
            prefix,
            lifetime: self.expires - now,
            subject: match self.call() {
                None => Subject::Who,
                Some(Call { sequence, .. }) if is_long && self.unanswered < DEFERRED_TRIES => {
                    Subject::Deferred { sequence }
                }
                Some(call) => Subject::Call(call),
            },
        };
        let names = [self.site.as_str(), &self.node];
        crate::encode(|buffer| invocation.emit(names, random[2] as u32, buffer)).ok()
    }

    fn is_ours(&self, component: Option<ndn::Component<'_>>) -> bool {
        component.is_some_and(|it| {
            self.prefixes
                .iter()
                .any(|own| it == reflexive::component(own))
        })
    }

    /// Answers the gateway's reflexive Interest. The call inside has the site's signature.
    fn serve(&mut self, interest: &Interest<'_>, token: Option<&[u8]>) -> Option<()> {
        let call = self.call().filter(|_| self.is_ours(interest.name.get(0)))?;
        let content = crate::encode(|buffer| Message::Call(call).emit(buffer)).ok()?;
        let data = Data::new(interest.name, &content);
        let wire = crate::encode(|buffer| data.emit(Signer::Digest, buffer)).ok()?;
        let packet = crate::encode(|buffer| Frame::emit(&wire, None, token, buffer));
        self.packets.extend(packet);
        Some(())
    }

    fn on_data(&mut self, now: Instant, data: &Data<'_>, wire: &[u8]) {
        if !self.is_ours(data.name.get(3)) && data.name != self.result_name().as_name() {
            return;
        }
        match (self.verifier.check(now, data, wire), Reply::parse(data)) {
            (Verdict::Genuine, Some(reply)) => self.on_reply(now, reply),
            (Verdict::Refused(distrust), _) => self.failure = CallFailure::Untrusted(distrust),
            _ => {}
        }
    }

    fn on_reply(&mut self, now: Instant, reply: Reply<'_>) {
        let was_sent = self.failure == CallFailure::Unanswered;
        match reply {
            Reply::Address(address) if self.address.is_none() => {
                (self.address, self.due, self.unanswered) = (Some(address), now, 0);
            }
            Reply::Wait { stage, delay, .. } => {
                let before = self.stage.replace(stage);
                if stage == Stage::Queued && before != Some(stage) {
                    self.events.push_back(CallEvent::Queued { delay });
                } else if stage > Stage::Queued && before < Some(Stage::Sent) {
                    self.events.push_back(CallEvent::Sent);
                }
                // A slot within the lifetime may be used unseen, if the gateway then restarts.
                let may_leave = stage > Stage::Queued || now + delay <= self.expires;
                self.failure = match was_sent || may_leave {
                    true => CallFailure::Unanswered,
                    false => CallFailure::Late,
                };
                let until = (now + delay.min(LONGEST_WAIT)).min(self.expires.max(now + INTERVAL));
                (self.due, self.unanswered) = (until, 0);
            }
            Reply::Refused(Refusal::Gone) => self.finish(Err(self.failure)),
            // A node may be on its way to another gateway, which has not heard of it yet.
            Reply::Refused(refusal)
                if refusal.is_passing()
                    || refusal == Refusal::UnknownNode && self.stage.is_some() =>
            {
                if self.stage.is_none() {
                    self.failure = CallFailure::Expired(refusal);
                }
                (self.due, self.unanswered) = (now + self.pause(), 0);
            }
            Reply::Refused(refusal) => self.finish(Err(CallFailure::Gateway(refusal))),
            Reply::Return(answer) => {
                self.finish(match (answer.outcome, answer.result.first_chunk()) {
                    (Outcome::Applied, _) => Ok(answer.result.to_vec()),
                    (Outcome::Superseded, Some(later)) => {
                        Err(CallFailure::Superseded(u64::from_be_bytes(*later)))
                    }
                    (outcome, _) => Err(CallFailure::Node(outcome)),
                })
            }
            _ => {}
        }
    }

    /// At a busy gateway, commands that have had no turn yet come back soonest.
    fn pause(&mut self) -> Duration {
        let longest = match self.stage {
            None => PAUSE,
            Some(_) => LONGEST_WAIT,
        };
        longest / 2 + Duration::from_micros(self.random.rand_range(0..longest.as_micros() / 2))
    }

    fn finish(&mut self, result: Result<Vec<u8>, CallFailure>) {
        self.events.push_back(CallEvent::Finished(result));
        self.due = Instant::NEVER;
    }
}
