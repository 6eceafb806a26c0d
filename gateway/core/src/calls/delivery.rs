//! Brings calls to their nodes, and repeats them until they are answered.
//!
//! A slot carries one call. When several nodes that share a slot have calls waiting, it carries a
//! summons for each instead, and they claim their calls in the CAP. So a node that is dead takes no
//! slot from the others.

use control::{Message, Outcome, Response, Return, Validity};
use dsme_lora::{ChannelAccess, Gts, TxStatus, MAX_PAYLOAD, ShortAddress, FrameHandle};
use icn_dsme::bytes::Writer;
use managed::Managed;
use micros::{Duration, Instant, count};

use super::table::{Entry, State, Table};
use crate::context::Context;
use crate::downlink::{self, MAX_EARLY_FRAMES, QUEUE_LEAD};
use crate::fetches::Fetches;
use crate::records::Owner;
use crate::registry::NodeTable;

/// A frame that leaves sooner than this is not changed any more.
const TOO_LATE: Duration = Duration::from_millis(200);

/// A node answers a new setting only once it has joined again. It gets this long for that.
const REJOIN_TIME: Duration = Duration::from_secs(600);

pub(super) struct Queue<'a>(pub Managed<'a, Table>);

/// When a command could leave, and the frame that it could join there.
pub(super) struct Opportunity {
    pub slot: Instant,
    /// The command for which the coordinator has a frame for that slot already.
    sharer: Option<usize>,
    /// A frame with Interests for the same node.
    companion: Option<FrameHandle>,
}

/// How long a node may take to answer or to claim. It sends in the CAP once it has heard a beacon.
pub(super) fn answer_time(cx: &mut Context<'_>) -> Duration {
    cx.mac(|mac| mac.schedule().beacon_interval() + mac.schedule().superframe() * 3)
}

fn cell_of(cx: &mut Context<'_>, registry: &NodeTable<'_>, index: u16) -> Option<Gts> {
    cx.mac(|mac| mac.allocation_of(registry[index].device()?)?.downlink())
}

/// Whether a call can still be of use at this time.
fn is_in_time(cx: &mut Context<'_>, validity: Validity, at: Instant) -> bool {
    validity.deadline_s == Validity::QUERY
        || !validity.has_expired(cx.mac(|mac| mac.network_time(at)))
}

impl Queue<'_> {
    pub(super) fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// How many frames wait for slots.
    fn frames(&self) -> usize {
        let entries = self.entries();
        let is_first_in_frame = |(at, it): &(usize, &Entry)| {
            matches!(it.state, State::InSlot { .. })
                && entries[..*at].iter().all(|other| other.state != it.state)
        };
        entries.iter().enumerate().filter(is_first_in_frame).count()
    }

    /// Drops a command's bytes, and takes its frame back from the slot if it can.
    #[inline(never)]
    pub(super) fn clear(&mut self, cx: &mut Context<'_>, at: usize, state: State) {
        let old = core::mem::replace(&mut self.0.entries[at].state, state);
        if let State::InSlot { ticket, has_call } = old
            && self.entries().iter().all(|it| it.state != old)
            && !cx.mac(|mac| mac.cancel(ticket))
        {
            self.0.entries[at].was_sent |= has_call;
        }
        self.0.store(at, &[]);
    }

    /// Nothing more is sent for the command. An answer that may be on its way is still awaited.
    pub(super) fn withdraw(&mut self, cx: &mut Context<'_>, at: usize) {
        let old = self.entries()[at].state;
        self.clear(cx, at, State::Closed);
        let entry = &mut self.0.entries[at];
        // Its caller may leave now, and the node's other commands must not wait for it.
        entry.given = i64::MAX;
        match old {
            _ if !entry.was_sent => count(&mut cx.counters.expired_calls),
            State::InSlot { .. } | State::InCap(_) | State::Awaited(_) => entry.state = old,
            _ => {}
        }
        // A summons that was taken back has no event, so the wait starts now.
        if let State::InSlot { .. } = entry.state {
            entry.state = State::Awaited(cx.now + answer_time(cx));
        }
    }

    #[inline(never)]
    pub(super) fn opportunity(
        &self,
        cx: &mut Context<'_>,
        (registry, fetches): (&NodeTable<'_>, &Fetches),
        index: u16,
    ) -> Option<Opportunity> {
        let (now, member) = (cx.now, &registry[index]);
        let (device, cell) = (member.registered_device()?, cell_of(cx, registry, index)?);
        let (mut sharer, mut companion) = (None, None);
        let mut slot = None;
        for (at, entry) in self.entries().iter().enumerate() {
            if let (State::InSlot { ticket, .. }, None) = (entry.state, slot)
                && cell_of(cx, registry, entry.index) == Some(cell)
            {
                slot = cx.mac(|mac| mac.departure_time(ticket, now));
                sharer = slot.map(|_| at);
            }
        }
        if slot.is_none() && cx.settings.profile.mapping.interest_down == ChannelAccess::Slot {
            let key = member.generation;
            companion = fetches.last_frame(Owner { index, generation: key });
            slot = companion.and_then(|ticket| cx.mac(|mac| mac.departure_time(ticket, now)));
        }
        Some(Opportunity {
            slot: slot.or_else(|| cx.mac(|mac| mac.next_downlink(device, now, 0, MAX_PAYLOAD)))?,
            sharer,
            companion,
        })
    }

    /// Hands the coordinator a call or a summons if the time has come, and gives the next state.
    #[inline(never)]
    fn dispatch(
        &mut self,
        cx: &mut Context<'_>,
        (registry, fetches): (&NodeTable<'_>, &Fetches),
        at: usize,
    ) -> Option<State> {
        let Entry {
            index, validity, ..
        } = self.entries()[at];
        let (device, is_silent) = (registry[index].registered_device()?, registry[index].is_silent);
        let Opportunity {
            slot,
            sharer,
            companion,
        } = self.opportunity(cx, (registry, fetches), index)?;
        self.0.entries[at].slot = slot;
        let end = slot + cx.mac(|mac| mac.schedule().slot());
        let is_crowded = sharer.is_none() && self.frames() >= MAX_EARLY_FRAMES;
        if !is_in_time(cx, validity, end) {
            return Some(State::Queued(end));
        } else if (is_silent || is_crowded || companion.is_some()) && cx.now + QUEUE_LEAD < slot {
            return Some(State::Queued(slot - QUEUE_LEAD));
        }
        let buffer = &mut [0; 4];
        let summons = Message::CommandPending(device).emit(buffer).ok()?;
        let summoned = |ticket| State::InSlot {
            ticket,
            has_call: false,
        };
        if let Some(sharer) = sharer
            && let State::InSlot { ticket, has_call } = self.entries()[sharer].state
        {
            if !has_call && cx.mac(|mac| mac.append(ticket, summons)) {
                return Some(summoned(ticket));
            }
            // The other node's call gives way to a summons for both, unless this node is silent.
            if !has_call
                || is_silent
                || slot < cx.now + TOO_LATE
                || !cx.mac(|mac| mac.cancel(ticket))
            {
                return Some(State::Queued(end));
            }
            self.0.entries[sharer].state = State::Queued(cx.now);
        }
        let call = self.0.bytes(at);
        let has_call = !is_silent
            && sharer.is_none()
            && call.len() <= cx.mac(|mac| mac.max_payload(ChannelAccess::Slot));
        let ticket = match (has_call, companion) {
            (true, _) => downlink::queue(cx, device, ChannelAccess::Slot, call, companion),
            (false, Some(_)) => downlink::queue(cx, device, ChannelAccess::Slot, summons, companion),
            (false, None) => cx.mac(|mac| mac.broadcast_in_slot(device, summons).ok()),
        }?;
        count(&mut cx.counters.calls);
        if Some(ticket) == companion {
            // The frame cannot be taken back, and is about to leave.
            self.0.entries[at].was_sent |= has_call;
            return Some(State::Awaited(end + answer_time(cx)));
        }
        Some(State::InSlot { ticket, has_call })
    }

    pub(super) fn on_sent(&mut self, cx: &mut Context<'_>, sent: FrameHandle, delivery: TxStatus) {
        for entry in self.0.entries.iter_mut() {
            let mut wait = Duration::ZERO;
            match entry.state {
                State::InSlot { ticket, has_call } if ticket == sent => {
                    entry.was_sent |= has_call && delivery != TxStatus::NotSent;
                }
                State::InCap(ticket) if ticket == sent => {
                    if entry.is_change && delivery == TxStatus::Acknowledged {
                        wait = REJOIN_TIME;
                    }
                }
                _ => continue,
            }
            entry.state = State::Awaited(cx.now + wait.max(answer_time(cx)));
        }
    }

    pub(super) fn on_claim(&mut self, cx: &mut Context<'_>, index: u16, device: ShortAddress) {
        let Some(at) = (self.entries().iter()).position(|it| it.index == index && it.has_call())
        else {
            return;
        };
        let Entry {
            state, validity, ..
        } = self.entries()[at];
        if matches!(state, State::InCap(_)) || !is_in_time(cx, validity, cx.now) {
            return;
        }
        let Some(ticket) = downlink::queue(cx, device, ChannelAccess::Cap, self.0.bytes(at), None) else {
            return count(&mut cx.counters.downlink_full);
        };
        // A call that also waits for the slot would escape a withdrawal.
        if let State::InSlot {
            ticket,
            has_call: true,
        } = state
        {
            cx.mac(|mac| mac.cancel(ticket));
        }
        let entry = &mut self.0.entries[at];
        (entry.state, entry.was_sent) = (State::InCap(ticket), true);
    }

    #[inline(never)]
    pub(super) fn on_response(
        &mut self,
        cx: &mut Context<'_>,
        registry: &mut NodeTable<'_>,
        index: u16,
        Response {
            validity,
            count,
            answer,
        }: &Response,
    ) {
        let was_stale = core::mem::replace(&mut registry[index].command_count, *count) != *count;
        let is_meant = |it: &Entry| it.index == index && it.validity.nonce == validity.nonce;
        let Some(at) = self.entries().iter().position(is_meant) else {
            return;
        };
        // These two speak of one call only. A later one for the same command may still run.
        let is_about_call = matches!(answer.outcome, Outcome::Expired | Outcome::Superseded);
        let entry = self.entries()[at];
        if is_about_call && entry.validity != *validity
            || matches!(entry.state, State::Answered { .. })
        {
            return;
        }
        if answer.outcome == Outcome::Superseded && was_stale && !entry.is_over() {
            // The gateway had missed an earlier command's answer. The caller signs anew.
            self.clear(cx, at, State::Open);
            let entry = &mut self.0.entries[at];
            (entry.validity.count, entry.was_sent) = (*count, false);
            return;
        }
        let buffer = &mut [0; Return::MAX_LEN];
        let mut writer = Writer::new(buffer);
        answer.write(&mut writer);
        self.clear(cx, at, State::Closed);
        self.0.entries[at].was_sent = true;
        // Without room the answer is dropped, and the caller asks the node again.
        if self.0.store(at, writer.finish().unwrap_or_default()) {
            self.0.entries[at].state = State::Answered {
                is_collected: false,
            };
        }
    }

    /// Says when to call again.
    #[inline(never)]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        registry: &mut NodeTable<'_>,
        fetches: &Fetches,
    ) -> Instant {
        for at in 0..self.entries().len() {
            let entry = self.entries()[at];
            let (member, is_abandoned) = (&mut registry[entry.index], entry.abandoned <= cx.now);
            match entry.state {
                State::Awaited(by) if by <= cx.now => {
                    member.is_silent = true;
                    self.0.entries[at].state = match entry.has_call() {
                        true => State::Queued(cx.now),
                        false => State::Open,
                    };
                }
                // The node may have moved to another gateway, where its command follows it.
                State::Queued(_) | State::InSlot { .. } if member.registered_device().is_none() => {
                    self.clear(cx, at, State::Open);
                }
                State::Open if is_abandoned => self.clear(cx, at, State::Closed),
                // A call whose caller has gone still has one attempt.
                State::Queued(_)
                    if is_abandoned
                        && (member.is_silent
                            || entry.was_sent
                            || !is_in_time(cx, entry.validity, cx.now)) =>
                {
                    self.clear(cx, at, State::Closed);
                }
                State::Queued(due) if due <= cx.now => {
                    let state = self.dispatch(cx, (registry, fetches), at);
                    self.0.entries[at].state =
                        state.unwrap_or(State::Queued(cx.now + QUEUE_LEAD));
                }
                _ => {}
            }
        }
        let times = self.entries().iter().map(|it| match it.state {
            State::Queued(at) | State::Awaited(at) => at,
            _ => Instant::NEVER,
        });
        times.fold(Instant::NEVER, Instant::min)
    }
}
