//! Commands on their way to nodes.
//!
//! The caller repeats its invocation at each WAIT, and each repeat brings the command again. So
//! the gateway keeps only how far a command has come, and loses nothing by a restart.

use control::invocation::{self, Invocation, Reply, Stage, Subject};
use control::{Call, Change, Message, Return};
use dsme_lora::{Access, Short, Ticket};
use icn_dsme::{Label, Refusal};
use micros::{Duration, Instant, count};
use ndn::{Data, Frame, Interest, Name, NameBuf, reflexive};

use crate::context::Context;
use crate::downlink;
use crate::gateway::Core;
use crate::records::Registration;

/// A command that is answered or overdue gives way to a new one. Past that, invocations are refused as busy.
const CALLS: usize = 16;

/// On the hosts' clock: how long a command is remembered after its lifetime, and how long a
/// reflexive Interest may take.
const KEPT: Duration = Duration::from_secs(60);
const FETCH_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Queued(Ticket),
    /// The answer should have come by then.
    Sent(Instant),
    Answered(Return),
}

#[derive(Clone, Debug)]
struct Entry {
    /// The node's place in the registry.
    index: u16,
    sequence: u64,
    state: State,
    /// It must not leave after this.
    expires: Instant,
    /// It has joined an Interest's frame, so as not to miss that slot, and cannot be withdrawn.
    is_passenger: bool,
}

impl Entry {
    /// Whether its answer should have come. Its caller's next invocation then sends it again.
    fn is_overdue(&self, now: Instant) -> bool {
        matches!(self.state, State::Sent(by) if by <= now)
    }
}

/// An invocation whose call is being fetched from the caller.
#[derive(Debug)]
struct Deferred {
    name: NameBuf<144>,
    token: Option<heapless::Vec<u8, 32, u8>>,
    lifetime: Duration,
    until: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Calls {
    entries: heapless::Vec<Entry, CALLS, u8>,
    deferred: Option<Deferred>,
    /// The one call that is too long for a slot, until its node claims it.
    long: heapless::Vec<u8, { Call::MAX }, u16>,
    long_for: (u16, u64),
}

impl Calls {
    fn find(&mut self, key: (u16, u64)) -> Option<&mut Entry> {
        (self.entries.iter_mut()).find(|it| (it.index, it.sequence) == key)
    }

    pub(crate) fn on_sent(&mut self, cx: &mut Context<'_>, ticket: Ticket) {
        for entry in (self.entries.iter_mut()).filter(|it| it.state == State::Queued(ticket)) {
            // The node answers in the CAP, once it has heard a beacon.
            let schedule = cx.mac(|mac| Some(mac.schedule()));
            let time = schedule.map(|it| it.beacon_interval() + it.superframe() * 3);
            entry.state = State::Sent(cx.now + time.unwrap_or_default());
        }
    }

    pub(crate) fn on_return(&mut self, index: u16, answer: Return) {
        if let Some(entry) = self.find((index, answer.sequence)) {
            entry.state = State::Answered(answer);
        }
    }

    pub(crate) fn on_claim(&mut self, cx: &mut Context<'_>, index: u16, device: Short) {
        let is_wanted = |it: &mut Entry| it.index == index && cx.now < it.expires;
        if self.find(self.long_for).is_some_and(is_wanted)
            && downlink::queue(cx, device, Access::Cap, &self.long, None).is_none()
        {
            count(&mut cx.counters.downlink_full);
        }
    }

    /// Withdraws what has expired, and says when to call again.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Instant {
        let (mut deadline, kept) = (Instant::NEVER, cx.after_wire_time(KEPT) - cx.now);
        self.entries.retain(|entry| match entry.state {
            State::Queued(_) if entry.is_passenger => true,
            State::Queued(ticket) if entry.expires <= cx.now => {
                count(&mut cx.counters.expired_calls);
                cx.mac(|mac| mac.cancel(ticket));
                false
            }
            State::Queued(_) => {
                deadline = deadline.min(entry.expires);
                true
            }
            _ => cx.now < entry.expires + kept,
        });
        deadline
    }
}

impl Core<'_> {
    /// False if the Interest is neither an invocation nor for a result that the gateway has.
    #[inline(never)]
    pub(crate) fn on_call_interest(
        &mut self,
        cx: &mut Context<'_>,
        interest: &Interest<'_>,
        token: Option<&[u8]>,
    ) -> bool {
        let name = interest.name;
        let reply = if let Some((names, sequence)) = invocation::parse_result_name(name) {
            let found = self.store.find_node(cx.port, &names[0], &names[1]);
            let entry = found.and_then(|found| self.calls.find((found.owner.index, sequence)));
            let Some(State::Answered(answer)) = entry.map(|it| it.state.clone()) else {
                return false;
            };
            Reply::Return(answer)
        } else if let Some(names) = invocation::callee(name) {
            let invocation = Invocation::parse(interest).or(Err(Refusal::Malformed));
            match invocation.and_then(|it| self.invoke(cx, &names, &it, name, token)) {
                Ok(()) => return true,
                Err(refusal) => Reply::Refused(refusal),
            }
        } else {
            return false;
        };
        send_reply(cx, name, token, &reply);
        true
    }

    /// False if the Data is not the call of a deferred invocation.
    #[inline(never)]
    pub(crate) fn on_call_data(&mut self, cx: &mut Context<'_>, data: &Data<'_>) -> bool {
        let prefix = reflexive::prefix_of(data.name);
        let is_awaited = |it: &mut Deferred| prefix.is_some() && it.name.as_name().get(3) == prefix;
        let Some(deferred) = self.calls.deferred.take_if(is_awaited) else {
            return false;
        };
        let (name, token) = (deferred.name.as_name(), deferred.token.as_deref());
        let outcome = match (Message::parse(data.content), invocation::callee(name)) {
            (Some(Ok(Message::Call(call))), Some(names)) => {
                let invocation = Invocation {
                    prefix: Default::default(),
                    lifetime: deferred.lifetime,
                    subject: Subject::Call(call),
                };
                self.invoke(cx, &names, &invocation, name, token)
            }
            _ => Err(Refusal::Malformed),
        };
        if let Err(refusal) = outcome {
            send_reply(cx, name, token, &Reply::Refused(refusal));
        }
        true
    }

    /// Replies, now or once it has the call, unless it refuses.
    fn invoke(
        &mut self,
        cx: &mut Context<'_>,
        [site, node]: &[Label; 2],
        invocation: &Invocation<'_>,
        name: Name<'_>,
        token: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        cx.office.as_ref().ok_or(Refusal::WrongProfile)?;
        let callee = self.store.find_node(cx.port, site, node);
        let callee = callee.ok_or(Refusal::UnknownNode)?;
        let sequence = match &invocation.subject {
            Subject::Call(call) => call.sequence,
            Subject::Deferred { sequence } => *sequence,
            _ => {
                // A name that is only held may go to another board.
                let member = &self.store.registry[callee.owner.index];
                member.reachable().ok_or(Refusal::Offline)?;
                send_reply(cx, name, token, &Reply::Address(callee.address));
                return Ok(());
            }
        };
        let key = (callee.owner.index, sequence);
        let is_overdue = |it: &mut Entry| it.is_overdue(cx.now);
        if self.calls.find(key).is_none_or(is_overdue) && invocation.lifetime > Duration::ZERO {
            match &invocation.subject {
                Subject::Call(call) => self.forward(cx, &callee, call, invocation.lifetime)?,
                _ => return self.defer(cx, invocation, name, token),
            }
        }
        let now = cx.now;
        let (stage, next) = match self.calls.find(key).ok_or(Refusal::Gone)?.state {
            State::Queued(ticket) => {
                let end = cx.mac(|mac| Some(mac.departure(ticket, now)? + mac.schedule().slot()));
                (Stage::Queued, end.unwrap_or(now))
            }
            State::Sent(_) => (Stage::Sent, now + cx.mac(|mac| mac.schedule().superframe())),
            State::Answered(_) => (Stage::Answered, now),
        };
        let result = invocation::result_name(site, node, sequence).unwrap_or_default();
        let wait = Reply::Wait {
            stage,
            delay: (next - now) / cx.settings.scale(),
            result: result.as_name(),
        };
        send_reply(cx, name, token, &wait);
        Ok(())
    }

    fn defer(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        name: Name<'_>,
        token: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        if (self.calls.deferred.as_ref()).is_some_and(|it| cx.now < it.until) {
            return Err(Refusal::Busy);
        }
        let token = token.map(heapless::Vec::from_slice).transpose();
        self.calls.deferred = Some(Deferred {
            name: name.try_into().or(Err(Refusal::Malformed))?,
            token: token.or(Err(Refusal::Malformed))?,
            lifetime: invocation.lifetime,
            until: cx.after_wire_time(FETCH_TIME),
        });
        let mut back = NameBuf::<24>::new();
        (back.push(reflexive::component(&invocation.prefix))).or(Err(Refusal::Malformed))?;
        let mut interest = Interest::new(back.as_name());
        interest.nonce = Some(cx.nonce());
        cx.send(|buffer| interest.emit(buffer));
        count(&mut cx.counters.deferred_calls);
        Ok(())
    }

    /// Queues a call for its node's slot. The node checks the signature again.
    #[inline(never)]
    fn forward(
        &mut self,
        cx: &mut Context<'_>,
        callee: &Registration,
        call: &Call<'_>,
        lifetime: Duration,
    ) -> Result<(), Refusal> {
        let (index, calls) = (callee.owner.index, &mut self.calls);
        let member = &mut self.store.registry[index];
        let device = member.reachable().ok_or(Refusal::Offline)?;
        let anchor = cx.settings.credentials.as_ref().map(|own| own.anchor);
        if !anchor.is_some_and(|it| call.is_signed(cx.port.crypto(), &it, callee.address)) {
            count(&mut cx.counters.refused_commands);
            return Err(Refusal::Unauthorised);
        }
        if call.method.as_str() == Change::METHOD {
            let change = Change::parse(call.argument).or(Err(Refusal::Malformed))?;
            check(cx, device, callee, member.signs, &change)?;
        }
        let key = (index, call.sequence);
        calls.entries.retain(|it| (it.index, it.sequence) != key);
        let now = cx.now;
        let is_open = |it: &Entry| !matches!(it.state, State::Answered(_)) && !it.is_overdue(now);
        if let Some(at) = calls.entries.iter().position(|it| !is_open(it))
            && calls.entries.is_full()
        {
            calls.entries.remove(at);
        }
        let buffer = &mut [0; Call::MAX];
        let mut packet = (Message::Call(call.clone()).emit(buffer)).or(Err(Refusal::Malformed))?;
        let is_long = packet.len() > cx.mac(|mac| mac.max_payload(Access::Slot));
        let is_taken =
            (calls.find(calls.long_for)).is_some_and(|it| is_open(it) && cx.now < it.expires);
        if calls.entries.is_full() || is_long && is_taken || !member.spend(cx.seconds(), None) {
            return Err(Refusal::Busy);
        }
        let summons = &mut [0; 2];
        if is_long {
            calls.long = heapless::Vec::from_slice(packet).unwrap_or_default();
            calls.long_for = key;
            packet = Message::Summons.emit(summons).unwrap_or_default();
        }
        let expires = cx.after_wire_time(lifetime);
        let is_in_time = |&ticket: &Ticket| {
            cx.settings.profile.mapping.interest_down == Access::Slot
                && (cx.mac(|mac| mac.departure(ticket, now))).is_some_and(|at| at < expires)
        };
        let companion = self.fetches.last_frame(callee.owner).filter(is_in_time);
        let ticket = downlink::queue(cx, device, Access::Slot, packet, companion);
        calls.entries.extend([Entry {
            index,
            sequence: call.sequence,
            state: State::Queued(ticket.ok_or(Refusal::Busy)?),
            expires,
            is_passenger: ticket == companion,
        }]);
        count(&mut cx.counters.calls);
        Ok(())
    }
}

/// Whether the node's duty limit and the schedule could carry it with these settings.
#[inline(never)]
fn check(
    cx: &mut Context<'_>,
    device: Short,
    callee: &Registration,
    signs: bool,
    change: &Change,
) -> Result<(), Refusal> {
    let (profile, mut sent) = (&cx.settings.profile, callee.declaration.as_sent(signs));
    change.apply(&mut sent);
    let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
    let needs = sent.needs(profile, &schedule)?;
    (cx.mac(|mac| mac.could_lease(device, needs)).then_some(())).ok_or(Refusal::NoRoom)
}

#[inline(never)]
fn send_reply(cx: &mut Context<'_>, name: Name<'_>, token: Option<&[u8]>, reply: &Reply<'_>) {
    let wire = &mut [0; 512];
    let wire = cx.signed(|signer| reply.emit(name, signer, wire));
    cx.send(|buffer| Ok::<_, icn_dsme::Error>(Frame::emit(wire?, None, token, buffer)?));
}
