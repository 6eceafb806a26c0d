//! Commands on their way to nodes: the gateway's answers to their callers.
//!
//! A node has one command under way at a time, and the others wait in the order in which they were
//! given. A caller keeps asking how far its command has come, and brings it again if the gateway
//! has lost it. So the gateway keeps nothing in flash, and may drop a command to make room.

mod delivery;
mod table;

use control::invocation::{self, Invocation, MAX_POLL_INTERVAL, Progress, Reply, Stage, Action};
use control::{Call, SettingsChange, Message, Recipient, Response, Return, Validity};
use dsme_lora::{TxStatus, ShortAddress, FrameHandle};
use icn_dsme::Refusal;
use icn_dsme::bytes::Reader;
use managed::Managed;
use micros::{Duration, Instant, count};
use ndn::{Data, Frame, Interest, Name, NameBuf, RttEstimator, reflexive};

use self::delivery::{Queue, answer_time};
pub(crate) use self::table::Table;
use self::table::{Entry, State};
use crate::context::Context;
use crate::fetches::Fetches;
use crate::gateway::Core;
use crate::records::Registration;
use crate::registry::NodeTable;

/// The lifetime that the gateway suggests allows for this many attempts, and this long for each
/// command to another node: about the time to earn the airtime of a new setting and its rejoining.
const ATTEMPTS: u64 = 4;
const TIME_PER_COMMAND: Duration = Duration::from_secs(15);

/// The attempts of a command that is not a setting take at most this long, unless one takes longer.
const LONGEST_ATTEMPTS: Duration = Duration::from_secs(15 * 60);

/// The longest gap between a node's slots, in cycles.
const LONGEST_GAP: u64 = 64;

/// An invocation whose call is being fetched from the caller. A newer one takes its place, and the
/// caller then sends the call in its invocation.
#[derive(Debug)]
struct Deferred {
    name: NameBuf<144>,
    token: Option<heapless::Vec<u8, 32, u8>>,
    handle: u32,
}

/// Which command keeps its place in a full table: the one with the lower rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// It is on the air, or its answer has yet to be collected.
    UnderWay,
    Slot(Instant),
    /// Its node is silent or away, or has an earlier command.
    Stalled,
    Over,
}

pub(crate) struct Calls<'a> {
    queue: Queue<'a>,
    deferred: Option<Deferred>,
}

impl<'a> Calls<'a> {
    pub(crate) fn new(table: Managed<'a, Table>) -> Self {
        Self {
            queue: Queue(table),
            deferred: None,
        }
    }

    pub(crate) fn on_sent(&mut self, cx: &mut Context<'_>, ticket: FrameHandle, delivery: TxStatus) {
        self.queue.on_sent(cx, ticket, delivery);
    }

    pub(crate) fn on_claim(&mut self, cx: &mut Context<'_>, index: u16, device: ShortAddress) {
        self.queue.on_claim(cx, index, device);
    }

    /// Sends, repeats and gives up, and says when to call again.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        registry: &mut NodeTable<'_>,
        fetches: &Fetches,
    ) -> Instant {
        self.queue.poll(cx, registry, fetches)
    }

    /// How many commands for the same node go before this one.
    fn ahead_of(&self, entry: &Entry) -> usize {
        let entries = self.queue.entries().iter();
        entries.filter(|it| it.precedes(entry)).count()
    }

    #[inline(never)]
    fn rank(&self, registry: &NodeTable<'_>, entry: &Entry, now: Instant) -> Rank {
        let member = &registry[entry.index];
        match entry.state {
            State::Answered {
                is_collected: false,
            } if now < entry.abandoned => Rank::UnderWay,
            State::Answered { .. } | State::Closed => Rank::Over,
            _ if member.is_silent => Rank::Stalled,
            State::InCap(_) | State::Awaited(_) => Rank::UnderWay,
            _ if member.registered_device().is_none() || self.ahead_of(entry) > 0 => Rank::Stalled,
            _ => Rank::Slot(entry.slot),
        }
    }

    /// The least urgent command that is less urgent than `entry`, of those with this many bytes.
    #[inline(never)]
    fn victim(
        &self,
        registry: &NodeTable<'_>,
        entry: &Entry,
        len: u16,
        now: Instant,
    ) -> Option<usize> {
        let (mut victim, mut highest) = (None, self.rank(registry, entry, now));
        for (at, other) in self.queue.entries().iter().enumerate() {
            let rank = self.rank(registry, other, now);
            if other.len >= len && rank > highest {
                (victim, highest) = (Some(at), rank);
            }
        }
        victim
    }

    /// Gives a new command a place, if one is free or can be freed.
    fn insert(
        &mut self,
        cx: &mut Context<'_>,
        registry: &NodeTable<'_>,
        entry: Entry,
    ) -> Option<usize> {
        if self.queue.0.entries.push(entry).is_ok() {
            return Some(self.queue.entries().len() - 1);
        }
        let at = self.victim(registry, &entry, 0, cx.now)?;
        self.displace(cx, at);
        self.queue.0.entries[at] = entry;
        Some(at)
    }

    fn displace(&mut self, cx: &mut Context<'_>, at: usize) {
        let mut state = State::Closed;
        if !self.queue.entries()[at].is_over() {
            count(&mut cx.counters.displaced_calls);
            state = State::Open;
        }
        self.queue.clear(cx, at, state);
    }

    /// Keeps a call that has been checked. False if there is no room.
    #[inline(never)]
    fn keep(
        &mut self,
        cx: &mut Context<'_>,
        registry: &NodeTable<'_>,
        at: usize,
        call: &Call<'_>,
    ) -> bool {
        let buffer = &mut [0; Call::MAX_LEN];
        let message = Message::Call(call.clone()).emit(buffer).unwrap_or_default();
        while !self.queue.0.store(at, message) {
            match self.victim(registry, &self.queue.entries()[at], 1, cx.now) {
                Some(victim) => self.displace(cx, victim),
                None => return false,
            }
        }
        let entry = &mut self.queue.0.entries[at];
        entry.validity = call.validity;
        entry.is_change = call.method.as_str() == SettingsChange::METHOD;
        if let State::Open | State::Queued(_) = entry.state {
            entry.state = State::Queued(cx.now);
        }
        true
    }

    fn defer(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        name: Name<'_>,
        token: Option<&[u8]>,
    ) -> Option<()> {
        self.deferred = Some(Deferred {
            name: name.try_into().ok()?,
            token: token.map(heapless::Vec::from_slice).transpose().ok()?,
            handle: invocation.handle,
        });
        let mut back = NameBuf::<24>::new();
        back.push(reflexive::component(&invocation.prefix)).ok()?;
        let mut interest = Interest::new(back.as_name());
        (interest.nonce, interest.lifetime) = (Some(cx.nonce()), Some(RttEstimator::LIFETIME));
        cx.send(|buffer| interest.emit(buffer));
        count(&mut cx.counters.deferred_calls);
        Some(())
    }
}

impl Core<'_> {
    pub(crate) fn on_response(&mut self, cx: &mut Context<'_>, index: u16, response: &Response) {
        (self.calls.queue).on_response(cx, &mut self.store.nodes, index, response);
    }

    /// False if the Interest is not an invocation.
    #[inline(never)]
    pub(crate) fn on_call_interest(
        &mut self,
        cx: &mut Context<'_>,
        interest: &Interest<'_>,
        token: Option<&[u8]>,
    ) -> bool {
        let name = interest.name;
        if invocation::callee(name).is_none() {
            return false;
        }
        let invocation = Invocation::parse(interest).ok();
        let deferred = (invocation.as_ref()).filter(|it| matches!(it.action, Action::Deferred));
        if deferred
            .and_then(|it| self.calls.defer(cx, it, name, token))
            .is_none()
        {
            self.reply(cx, invocation.as_ref(), name, token);
        }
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
        let invocation = match Message::parse(data.content) {
            Some(Ok(Message::Call(call))) => Some(Invocation {
                prefix: Default::default(),
                handle: deferred.handle,
                age: Duration::ZERO,
                action: Action::Call(call),
            }),
            _ => None,
        };
        self.reply(
            cx,
            invocation.as_ref(),
            deferred.name.as_name(),
            deferred.token.as_deref(),
        );
        true
    }

    #[inline(never)]
    fn reply(
        &mut self,
        cx: &mut Context<'_>,
        invocation: Option<&Invocation<'_>>,
        name: Name<'_>,
        token: Option<&[u8]>,
    ) {
        let reply = invocation
            .ok_or(Refusal::Malformed)
            .and_then(|it| self.invoke(cx, it, name));
        send_reply(cx, name, token, &reply.unwrap_or_else(Reply::Refused));
    }

    #[inline(never)]
    fn invoke(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        name: Name<'_>,
    ) -> Result<Reply, Refusal> {
        cx.office.as_ref().ok_or(Refusal::WrongProfile)?;
        let [site, node] = invocation::callee(name).ok_or(Refusal::Malformed)?;
        let callee = self.store.find_node(cx.platform, &site, &node);
        let callee = &callee.ok_or(Refusal::UnknownNode)?;
        let (now, index) = (cx.now, callee.owner.index);
        let member = &self.store.nodes[index];
        let (is_reachable, taken) = (member.registered_device().is_some(), member.command_count);
        if is_reachable && !member.counts_commands {
            return Err(Refusal::Outdated);
        }
        let recipient = Recipient {
            node: callee.address,
            epoch: cx.mac(|mac| mac.epoch()),
        };
        let (place, mut entry) = self.find_or_add(cx, invocation, index);
        let mut obstacle = place.is_none().then_some(Stage::Full);
        let ahead = self.calls.ahead_of(&entry);
        if let Some(at) = place {
            match &invocation.action {
                _ if entry.is_over() => {}
                Action::Withdraw => self.calls.queue.withdraw(cx, at),
                Action::Call(call) if is_reachable && ahead == 0 => {
                    obstacle = self.take_call(cx, (callee, recipient), at, call)?;
                }
                _ => {}
            }
            entry = self.calls.queue.entries()[at];
            if let State::Answered { is_collected } = &mut self.calls.queue.0.entries[at].state {
                *is_collected = true;
                let answer = Return::read(&mut Reader::new(self.calls.queue.0.bytes(at)));
                return answer.map(Reply::Return).or(Err(Refusal::Malformed));
            }
        }
        let stage = match entry.state {
            State::Closed => Stage::Closed,
            State::InCap(_) | State::Awaited(_) => Stage::Sent,
            _ if !is_reachable => Stage::Offline,
            State::Queued(_) | State::InSlot { .. } => Stage::Queued,
            _ if ahead > 0 => Stage::Waiting,
            _ => obstacle.unwrap_or(Stage::Ready),
        };
        let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
        let needs = callee.declaration.needs(&cx.settings.profile, &schedule);
        let gap = needs.ok().and_then(|it| it.downlink_gap).unwrap_or_default();
        let attempt = gap.clamp(schedule.slot(), schedule.multisuperframe() * LONGEST_GAP) + answer_time(cx);
        let is_busy = |it: &&Entry| {
            it.index != index && !it.is_over() && !self.store.nodes[it.index].is_silent
        };
        let others = self.calls.queue.entries().iter().filter(is_busy).count();
        let queueing = attempt * ahead as u64 + TIME_PER_COMMAND * others as u64;
        Ok(Reply::Progress(Progress {
            stage,
            was_sent: entry.was_sent,
            recipient,
            validity: Validity {
                nonce: place.map_or(0, |_| entry.validity.nonce),
                count: taken,
                ..entry.validity
            },
            network_time: cx.mac(|mac| mac.network_time(now)),
            delay: match stage {
                Stage::Sent => schedule.superframe(),
                Stage::Offline => schedule.multisuperframe(),
                _ => entry.slot + schedule.slot() - now,
            },
            lifetime: attempt * ATTEMPTS + queueing,
            call_lifetime: (attempt * ATTEMPTS).min(LONGEST_ATTEMPTS).max(attempt) + queueing,
            speed: cx.settings.time_scale() as u32,
        }))
    }

    /// Brings an invocation's entry up to date, and gives it with its place, if it has one.
    #[inline(never)]
    fn find_or_add(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        index: u16,
    ) -> (Option<usize>, Entry) {
        let (calls, registry) = (&mut self.calls, &self.store.nodes);
        let age = (invocation.age * cx.settings.time_scale()).as_micros();
        let opportunity = calls
            .queue
            .opportunity(cx, (registry, &self.fetches), index);
        let mut new = Entry {
            index,
            handle: invocation.handle,
            validity: Validity::default(),
            state: State::Open,
            given: (cx.now.as_micros() as i64).saturating_sub_unsigned(age),
            abandoned: cx.after_wire_time(MAX_POLL_INTERVAL * 3),
            slot: opportunity.map_or(cx.now, |it| it.slot),
            was_sent: false,
            is_change: false,
            len: 0,
        };
        let is_same = |it: &Entry| (it.index, it.handle) == (index, invocation.handle);
        if let Some(at) = calls.queue.entries().iter().position(is_same) {
            let entry = &mut calls.queue.0.entries[at];
            // An invocation's delay on the way only ever makes its command seem younger.
            entry.given = entry.given.min(new.given);
            (entry.abandoned, entry.slot) = (new.abandoned, new.slot);
            return (Some(at), *entry);
        }
        if matches!(invocation.action, Action::Withdraw) {
            new.state = State::Closed;
            return (None, new);
        }
        new.validity.nonce = (cx.platform.random() as u32).max(1);
        (calls.insert(cx, registry, new), new)
    }

    /// Checks a call and keeps it, or gives the stage at which it has to wait. The node checks the
    /// signature again.
    #[inline(never)]
    fn take_call(
        &mut self,
        cx: &mut Context<'_>,
        (callee, recipient): (&Registration, Recipient),
        at: usize,
        call: &Call<'_>,
    ) -> Result<Option<Stage>, Refusal> {
        let entry = self.calls.queue.entries()[at];
        if call.validity.nonce != entry.validity.nonce
            || entry.has_call() && call.validity == entry.validity
        {
            return Ok(None);
        }
        let anchor = cx.settings.credentials.as_ref().map(|own| own.anchor);
        if !anchor.is_some_and(|it| call.has_valid_signature(cx.platform.crypto(), &it, recipient)) {
            count(&mut cx.counters.refused_commands);
            return Err(Refusal::Unauthorised);
        }
        let member = &mut self.store.nodes[entry.index];
        if entry.state == State::Open {
            let may_run = call.validity.deadline_s != Validity::QUERY;
            if call.method.as_str() == SettingsChange::METHOD && may_run {
                let change = SettingsChange::parse(call.argument).or(Err(Refusal::Malformed))?;
                let device = member.registered_device().ok_or(Refusal::Offline)?;
                check(cx, device, callee, member.signs, &change)?;
            }
            if !member.try_spend_request(cx.seconds(), None) {
                return Ok(Some(Stage::Waiting));
            }
        }
        let is_kept = self.calls.keep(cx, &self.store.nodes, at, call);
        Ok((!is_kept).then_some(Stage::Full))
    }
}

/// Whether the node's duty limit and the schedule could carry it with these settings.
#[inline(never)]
fn check(
    cx: &mut Context<'_>,
    device: ShortAddress,
    callee: &Registration,
    signs: bool,
    change: &SettingsChange,
) -> Result<(), Refusal> {
    let (profile, mut sent) = (&cx.settings.profile, callee.declaration.with_signature_overhead(signs));
    change.apply(&mut sent);
    let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
    let needs = sent.needs(profile, &schedule)?;
    (cx.mac(|mac| mac.can_allocate_gts(device, needs)).then_some(())).ok_or(Refusal::NoRoom)
}

#[inline(never)]
fn send_reply(cx: &mut Context<'_>, name: Name<'_>, token: Option<&[u8]>, reply: &Reply) {
    let wire = &mut [0; 512];
    let wire = cx.signed(|signer| reply.emit(name, signer, wire));
    cx.send(|buffer| Ok::<_, icn_dsme::Error>(Frame::emit(wire?, None, token, buffer)?));
}
