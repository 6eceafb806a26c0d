//! Answers a caller's invocation: with the node's answer, with the command's progress, or with a
//! refusal.

use control::invocation::{self, Action, Invocation, MAX_POLL_INTERVAL, Progress, Reply, Stage};
use control::{Call, Recipient, Return, SettingsChange, Validity};
use dsme_lora::ShortAddress;
use icn_dsme::Refusal;
use icn_dsme::bytes::Reader;
use micros::{Duration, count};
use ndn::Name;

use super::cancel::{self, response_timeout};
use super::table::{CommandTable, Entry, State};
use super::{delivery, eviction};
use crate::context::{Context, PitToken};
use crate::custody::{Registration, Store};
use crate::requests::Fetches;
use crate::security::GatewayIdentity;

/// The lifetime that the gateway suggests for a command allows for this many attempts.
const SUGGESTED_ATTEMPTS: u64 = 4;

/// The suggested lifetime also allows this long for each unfinished command to another node. The
/// gateway's duty limit takes about this long to allow the frames for one change of settings,
/// including those with which the node joins again.
const TIME_PER_COMMAND: Duration = Duration::from_secs(15);

/// The limit on the time that the suggested lifetime allows for attempts, unless one attempt takes
/// longer. It does not apply to a change of settings.
const MAX_ATTEMPTS_TIME: Duration = Duration::from_secs(15 * 60);

/// The most time that an estimate allows between a node's downlink slots, in multi-superframes.
const MAX_SLOT_GAP: u64 = 64;

/// The parts that are needed to answer one invocation.
pub(super) struct InvocationHandler<'p, 'm> {
    pub table: &'p mut CommandTable,
    pub store: &'p mut Store<'m>,
    pub identity: &'p GatewayIdentity,
    pub fetches: &'p Fetches,
}

impl InvocationHandler<'_, '_> {
    /// Acts on an invocation, and sends the reply. `None` stands for one that could not be parsed.
    #[inline(never)]
    pub(super) fn answer(
        mut self,
        cx: &mut Context<'_>,
        invocation: Option<&Invocation<'_>>,
        name: Name<'_>,
        token: PitToken<'_>,
    ) {
        let reply = (invocation.ok_or(Refusal::Malformed)).and_then(|it| self.invoke(cx, it, name));
        send_reply(
            cx,
            self.identity,
            &reply.unwrap_or_else(Reply::Refused),
            name,
            token,
        );
    }

    #[inline(never)]
    fn invoke(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        name: Name<'_>,
    ) -> Result<Reply, Refusal> {
        if !self.identity.is_secured() {
            return Err(Refusal::WrongProfile);
        }
        let [site, node] = invocation::callee(name).ok_or(Refusal::Malformed)?;
        let callee = self.store.find_node(cx.platform, &site, &node);
        let callee = callee.as_ref().ok_or(Refusal::UnknownNode)?;
        let node = &self.store.nodes()[callee.owner.index];
        let is_registered = node.registered_device().is_some();
        if is_registered && !node.reports_command_count() {
            return Err(Refusal::Outdated);
        }
        let (position, mut entry) = self.find_or_add(cx, invocation, callee.owner.index);
        let ahead = self.table.count_ahead_of(&entry);
        let mut blocked_stage = position.is_none().then_some(Stage::Full);
        if let Some(at) = position {
            match &invocation.action {
                _ if entry.is_finished() => {}
                Action::Withdraw => cancel::withdraw(cx, self.table, at),
                Action::Call(call) if is_registered && ahead == 0 => {
                    blocked_stage = self.accept_call(cx, callee, at, call)?;
                }
                _ => {}
            }
            if let State::Answered { is_collected } = &mut self.table[at].state {
                *is_collected = true;
                let answer = Return::read(&mut Reader::new(self.table.bytes(at)));
                return answer.map(Reply::Return).or(Err(Refusal::Malformed));
            }
            entry = self.table[at];
        } else {
            // The caller signs the nonce into its call. The table had no room for this command, so
            // the caller gets 0, which stands for no nonce.
            entry.validity.nonce = 0;
        }
        let stage = match entry.state {
            State::Closed => Stage::Closed,
            State::InCap(_) | State::AwaitingNode(_) => Stage::Sent,
            _ if !is_registered => Stage::Offline,
            State::Queued(_) | State::InSlot { .. } => Stage::Queued,
            _ if ahead > 0 => Stage::Waiting,
            _ => blocked_stage.unwrap_or(Stage::Ready),
        };
        (self.describe_progress(cx, callee, &entry, stage, ahead)).map(Reply::Progress)
    }

    /// Updates or creates the entry of an invocation's command. Returns the entry, with its
    /// position unless it is not in the table.
    #[inline(never)]
    fn find_or_add(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        index: u16,
    ) -> (Option<usize>, Entry) {
        let (nodes, handle) = (self.store.nodes(), invocation.handle);
        let age = (invocation.age * cx.settings.time_scale()).as_micros();
        let slot = delivery::next_slot(cx, self.table, nodes, self.fetches, index);
        let mut new = Entry {
            index,
            handle,
            validity: Validity::default(),
            state: State::AwaitingCall,
            issued_us: (cx.now.as_micros() as i64).saturating_sub_unsigned(age),
            abandoned_at: cx.after_host_time(MAX_POLL_INTERVAL * 3),
            next_slot: slot.map_or(cx.now, |slot| slot.start),
            was_sent: false,
            is_settings_change: false,
            len: 0,
        };
        if let Some(at) = self
            .table
            .find(|it| (it.index, it.handle) == (index, handle))
        {
            let entry = &mut self.table[at];
            // The issue time is computed from the age that the invocation states. A delay in the
            // network makes the result too late, so the earliest result is kept.
            entry.issued_us = entry.issued_us.min(new.issued_us);
            (entry.abandoned_at, entry.next_slot) = (new.abandoned_at, new.next_slot);
            return (Some(at), *entry);
        }
        if matches!(invocation.action, Action::Withdraw) {
            new.state = State::Closed;
            return (None, new);
        }
        new.validity.nonce = (cx.platform.random() as u32).max(1);
        (eviction::insert(cx, self.table, nodes, new), new)
    }

    /// Verifies a call and queues it. Returns the stage at which the command has to wait, if the
    /// node's request budget or the table has no room. The node verifies the signature again.
    #[inline(never)]
    fn accept_call(
        &mut self,
        cx: &mut Context<'_>,
        callee: &Registration,
        at: usize,
        call: &Call<'_>,
    ) -> Result<Option<Stage>, Refusal> {
        let entry = self.table[at];
        let is_duplicate = entry.has_call() && call.validity == entry.validity;
        if call.validity.nonce != entry.validity.nonce || is_duplicate {
            return Ok(None);
        }
        let recipient = recipient(cx, callee);
        let anchor = cx.settings.credentials.as_ref().map(|own| own.anchor);
        if !anchor.is_some_and(|it| call.has_valid_signature(cx.platform.crypto(), &it, recipient))
        {
            count(&mut cx.counters.refused_commands);
            return Err(Refusal::Unauthorised);
        }
        let node = &mut self.store.nodes_mut()[entry.index];
        if entry.state == State::AwaitingCall {
            let may_run = call.validity.deadline_s != Validity::INQUIRY_DEADLINE;
            if call.method.as_str() == SettingsChange::METHOD && may_run {
                let change = SettingsChange::parse(call.argument).or(Err(Refusal::Malformed))?;
                let device = node.registered_device().ok_or(Refusal::Offline)?;
                check_capacity(cx, device, callee, node.signs(), &change)?;
            }
            if !node.try_spend_request(cx.seconds(), None) {
                return Ok(Some(Stage::Waiting));
            }
        }
        let is_stored = eviction::store_call(cx, self.table, self.store.nodes(), at, call);
        Ok((!is_stored).then_some(Stage::Full))
    }

    /// Tells a caller what it needs to sign a call, when to invoke again, and how long to allow for
    /// the command, given that `ahead` commands for the same node go first.
    fn describe_progress(
        &self,
        cx: &mut Context<'_>,
        callee: &Registration,
        entry: &Entry,
        stage: Stage,
        ahead: usize,
    ) -> Result<Progress, Refusal> {
        let (now, nodes) = (cx.now, self.store.nodes());
        let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
        let needs = callee
            .declaration
            .gts_requirements(&cx.settings.profile, &schedule);
        let gap = needs
            .ok()
            .and_then(|it| it.downlink_gap)
            .unwrap_or_default();
        let max_gap = schedule.multisuperframe() * MAX_SLOT_GAP;
        let attempt = gap.clamp(schedule.slot(), max_gap) + response_timeout(cx);
        let attempts = attempt * SUGGESTED_ATTEMPTS;
        let competes = |it: &&Entry| {
            it.index != entry.index && !it.is_finished() && !nodes[it.index].is_silent()
        };
        let others = self.table.entries().iter().filter(competes).count();
        let queueing = attempt * ahead as u64 + TIME_PER_COMMAND * others as u64;
        Ok(Progress {
            stage,
            was_sent: entry.was_sent,
            recipient: recipient(cx, callee),
            validity: Validity {
                count: nodes[entry.index].command_count(),
                ..entry.validity
            },
            network_time: cx.mac(|mac| mac.network_time(now)),
            delay: match stage {
                Stage::Sent => schedule.superframe(),
                Stage::Offline => schedule.multisuperframe(),
                _ => entry.next_slot + schedule.slot() - now,
            },
            settings_lifetime: attempts + queueing,
            call_lifetime: attempts.min(MAX_ATTEMPTS_TIME).max(attempt) + queueing,
            speed: cx.settings.time_scale() as u32,
        })
    }
}

/// Returns what a call's signature must be bound to: the node's address, and the coordinator's
/// epoch, which changes at each restart.
fn recipient(cx: &mut Context<'_>, callee: &Registration) -> Recipient {
    Recipient {
        node: callee.address,
        epoch: cx.mac(|mac| mac.epoch()),
    }
}

/// Checks that the node's duty limit and the schedule could carry its streams after a change.
#[inline(never)]
fn check_capacity(
    cx: &mut Context<'_>,
    device: ShortAddress,
    callee: &Registration,
    signs: bool,
    change: &SettingsChange,
) -> Result<(), Refusal> {
    let mut declaration = callee.declaration.with_signature_overhead(signs);
    change.apply(&mut declaration);
    let schedule = cx.mac(|mac| Some(mac.schedule())).ok_or(Refusal::Offline)?;
    let needs = declaration.gts_requirements(&cx.settings.profile, &schedule)?;
    match cx.mac(|mac| mac.can_allocate_gts(device, needs)) {
        true => Ok(()),
        false => Err(Refusal::NoRoom),
    }
}

#[inline(never)]
fn send_reply(
    cx: &mut Context<'_>,
    identity: &GatewayIdentity,
    reply: &Reply,
    name: Name<'_>,
    token: PitToken<'_>,
) {
    let buffer = &mut [0; 512];
    let wire = identity.with_signer(cx, |signer| reply.emit(name, signer, buffer));
    cx.send_reply(token, wire.ok());
}
