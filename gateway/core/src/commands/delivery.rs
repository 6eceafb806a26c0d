//! Sends calls to their nodes, and repeats them until they are answered.
//!
//! A slot carries one call. When several nodes that share a slot have calls waiting, the slot
//! carries a short `CommandPending` for each instead, and those nodes fetch their calls in the CAP.
//! A dead node therefore takes no slot from the others.

use control::{Message, Validity};
use dsme_lora::{ChannelAccess, FrameHandle, Gts, MAX_PAYLOAD, TxStatus};
use micros::{Duration, Instant, count};

use super::cancel::{self, response_timeout};
use super::table::{CommandTable, Entry, State};
use crate::context::Context;
use crate::custody::NodeTable;
use crate::downlink::{self, MAX_EARLY_FRAMES, QUEUE_LEAD};
use crate::requests::Fetches;

/// A queued frame is not replaced once its slot is less than this far away.
const MIN_REPLACE_LEAD: Duration = Duration::from_millis(200);

/// How long a node may take to answer a change of its settings. It answers only after it has joined
/// again.
const REJOIN_TIME: Duration = Duration::from_secs(600);

/// The next slot in which a node can be sent a call, and any frame that is already queued for that
/// slot.
pub(super) struct NextSlot {
    pub start: Instant,
    /// The table position of another command that has a frame queued for this slot.
    other_command: Option<usize>,
    /// A queued frame with Interests for the same node, to which the call can be appended.
    interest_frame: Option<FrameHandle>,
}

/// Runs each command's timers, queues the calls that are due, and returns the next deadline.
#[inline(never)]
pub(super) fn poll(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    nodes: &mut NodeTable<'_>,
    fetches: &Fetches,
) -> Instant {
    for at in 0..table.entries().len() {
        let entry = table[at];
        let (node, is_abandoned) = (&mut nodes[entry.index], entry.abandoned_at <= cx.now);
        match entry.state {
            State::AwaitingNode(by) if by <= cx.now => {
                node.set_silent(true);
                table[at].state = match entry.has_call() {
                    true => State::Queued(cx.now),
                    false => State::AwaitingCall,
                };
            }
            // The node may have moved to another gateway, to which its caller will bring the call.
            State::Queued(_) | State::InSlot { .. } if node.registered_device().is_none() => {
                cancel::clear(cx, table, at, State::AwaitingCall);
            }
            State::AwaitingCall if is_abandoned => cancel::clear(cx, table, at, State::Closed),
            // A call whose caller has gone still gets one attempt.
            State::Queued(_)
                if is_abandoned
                    && (node.is_silent()
                        || entry.was_sent
                        || !is_valid_at(cx, entry.validity, cx.now)) =>
            {
                cancel::clear(cx, table, at, State::Closed);
            }
            State::Queued(due) if due <= cx.now => {
                let state = queue_for_slot(cx, table, nodes, fetches, at);
                table[at].state = state.unwrap_or(State::Queued(cx.now + QUEUE_LEAD));
            }
            _ => {}
        }
    }
    let deadlines = table.entries().iter().map(|it| match it.state {
        State::Queued(at) | State::AwaitingNode(at) => at,
        _ => Instant::NEVER,
    });
    deadlines.fold(Instant::NEVER, Instant::min)
}

/// Starts the response timeout of each command whose call or `CommandPending` was in the frame
/// `sent`.
pub(super) fn handle_sent(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    sent: FrameHandle,
    status: TxStatus,
) {
    for at in 0..table.entries().len() {
        let (entry, mut wait) = (&mut table[at], Duration::ZERO);
        match entry.state {
            State::InSlot { frame, has_call } if frame == sent => {
                entry.was_sent |= has_call && status != TxStatus::NotSent;
            }
            State::InCap(frame) if frame == sent => {
                if entry.is_settings_change && status == TxStatus::Acknowledged {
                    wait = REJOIN_TIME;
                }
            }
            _ => continue,
        }
        entry.state = State::AwaitingNode(cx.now + wait.max(response_timeout(cx)));
    }
}

/// Returns the next slot for a command to a node, or `None` if the node has no downlink slot now.
#[inline(never)]
pub(super) fn next_slot(
    cx: &mut Context<'_>,
    table: &CommandTable,
    nodes: &NodeTable<'_>,
    fetches: &Fetches,
    index: u16,
) -> Option<NextSlot> {
    let now = cx.now;
    let (device, gts) = (
        nodes[index].registered_device()?,
        downlink_gts(cx, nodes, index)?,
    );
    let (mut start, mut other_command, mut interest_frame) = (None, None, None);
    for (at, entry) in table.entries().iter().enumerate() {
        if let (State::InSlot { frame, .. }, None) = (entry.state, start)
            && downlink_gts(cx, nodes, entry.index) == Some(gts)
        {
            start = cx.mac(|mac| mac.departure_time(frame, now));
            other_command = start.map(|_| at);
        }
    }
    if start.is_none() && cx.settings.profile.mapping.interest_down == ChannelAccess::Slot {
        interest_frame = fetches.last_frame(nodes.owner(index));
        start = interest_frame.and_then(|frame| cx.mac(|mac| mac.departure_time(frame, now)));
    }
    Some(NextSlot {
        start: start.or_else(|| cx.mac(|mac| mac.next_downlink(device, now, 0, MAX_PAYLOAD)))?,
        other_command,
        interest_frame,
    })
}

/// Returns whether a call has not yet expired at the instant `at`. An inquiry, which only asks
/// whether its command has run, never expires.
pub(super) fn is_valid_at(cx: &mut Context<'_>, validity: Validity, at: Instant) -> bool {
    validity.deadline_s == Validity::INQUIRY_DEADLINE
        || !validity.has_expired(cx.mac(|mac| mac.network_time(at)))
}

/// Gives the coordinator a command's call or a `CommandPending`, if it is time for that. Returns
/// the command's next state, or `None` if there is no slot or no room in the coordinator's queue.
#[inline(never)]
fn queue_for_slot(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    nodes: &NodeTable<'_>,
    fetches: &Fetches,
    at: usize,
) -> Option<State> {
    let Entry {
        index, validity, ..
    } = table[at];
    let (device, is_silent) = (nodes[index].registered_device()?, nodes[index].is_silent());
    let NextSlot {
        start,
        other_command,
        interest_frame,
    } = next_slot(cx, table, nodes, fetches, index)?;
    table[at].next_slot = start;
    let end = start + cx.mac(|mac| mac.schedule().slot());
    let is_over_early_limit =
        other_command.is_none() && count_queued_frames(table) >= MAX_EARLY_FRAMES;
    if !is_valid_at(cx, validity, end) {
        return Some(State::Queued(end));
    } else if (is_silent || is_over_early_limit || interest_frame.is_some())
        && cx.now + QUEUE_LEAD < start
    {
        // In these cases the call is queued only just before its slot.
        return Some(State::Queued(start - QUEUE_LEAD));
    }
    let buffer = &mut [0; 4];
    let pending = Message::CommandPending(device).emit(buffer).ok()?;
    if let Some(other_command) = other_command
        && let State::InSlot { frame, has_call } = table[other_command].state
    {
        if !has_call && cx.mac(|mac| mac.append(frame, pending)) {
            return Some(State::InSlot { frame, has_call });
        }
        // The other node's call is cancelled, so that the shared slot can carry a `CommandPending`
        // for both nodes. This command waits for a later slot instead if the frame is full of
        // `CommandPending`s, if this node is silent, or if it is too late to cancel.
        if !has_call
            || is_silent
            || start < cx.now + MIN_REPLACE_LEAD
            || !cx.mac(|mac| mac.cancel(frame))
        {
            return Some(State::Queued(end));
        }
        table[other_command].state = State::Queued(cx.now);
    }
    let call = table.bytes(at);
    let has_call = !is_silent
        && other_command.is_none()
        && call.len() <= cx.mac(|mac| mac.max_payload(ChannelAccess::Slot));
    let frame = match (has_call, interest_frame) {
        (true, _) => downlink::queue(cx, device, ChannelAccess::Slot, call, interest_frame),
        (false, Some(_)) => {
            downlink::queue(cx, device, ChannelAccess::Slot, pending, interest_frame)
        }
        (false, None) => cx.mac(|mac| mac.broadcast_in_slot(device, pending).ok()),
    }?;
    count(&mut cx.counters.calls);
    if Some(frame) == interest_frame {
        // The frame also carries Interests, so it must never be cancelled. Its slot is near, so it
        // counts as sent from now on.
        table[at].was_sent |= has_call;
        return Some(State::AwaitingNode(end + response_timeout(cx)));
    }
    Some(State::InSlot { frame, has_call })
}

/// Returns how many frames of commands wait for their slots. Several commands may share one.
fn count_queued_frames(table: &CommandTable) -> usize {
    let entries = table.entries();
    let is_first_in_frame = |(at, it): &(usize, &Entry)| {
        matches!(it.state, State::InSlot { .. })
            && entries[..*at].iter().all(|other| other.state != it.state)
    };
    entries.iter().enumerate().filter(is_first_in_frame).count()
}

fn downlink_gts(cx: &mut Context<'_>, nodes: &NodeTable<'_>, index: u16) -> Option<Gts> {
    cx.mac(|mac| mac.allocation_of(nodes[index].device()?)?.downlink())
}
