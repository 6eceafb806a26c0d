//! Makes room in a full table of commands, by evicting the least urgent one.

use control::{Call, Message, SettingsChange};
use micros::{Instant, count};

use super::cancel;
use super::table::{CommandTable, Entry, State};
use crate::context::Context;
use crate::custody::NodeTable;

/// How urgent a command is, from the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The call is queued for the CAP or has been sent, or the caller has yet to collect the
    /// answer.
    UnderWay,
    /// The call can be sent in a slot at this instant.
    Slot(Instant),
    /// The node is silent or not registered, or has an earlier command.
    Stalled,
    /// The command is closed, or its answer has been collected or has no caller any more.
    Finished,
}

/// Adds a new command, and returns its position. Returns `None` if the table is full of commands
/// that are at least as urgent.
pub(super) fn insert(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    nodes: &NodeTable<'_>,
    entry: Entry,
) -> Option<usize> {
    if let Some(at) = table.push(entry) {
        return Some(at);
    }
    let at = find_victim(table, nodes, &entry, 0, cx.now)?;
    evict(cx, table, at);
    table[at] = entry;
    Some(at)
}

/// Stores a verified call with its command, and queues it. Returns false if the calls of less
/// urgent commands cannot make enough room.
#[inline(never)]
pub(super) fn store_call(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    nodes: &NodeTable<'_>,
    at: usize,
    call: &Call<'_>,
) -> bool {
    let buffer = &mut [0; Call::MAX_LEN];
    let message = Message::Call(call.clone()).emit(buffer).unwrap_or_default();
    while !table.set_bytes(at, message) {
        match find_victim(table, nodes, &table[at], 1, cx.now) {
            Some(victim) => evict(cx, table, victim),
            None => return false,
        }
    }
    let entry = &mut table[at];
    entry.validity = call.validity;
    entry.is_settings_change = call.method.as_str() == SettingsChange::METHOD;
    if let State::AwaitingCall | State::Queued(_) = entry.state {
        entry.state = State::Queued(cx.now);
    }
    true
}

/// Returns the least urgent command that has at least `min_len` bytes and is less urgent than
/// `entry`.
#[inline(never)]
fn find_victim(
    table: &CommandTable,
    nodes: &NodeTable<'_>,
    entry: &Entry,
    min_len: u16,
    now: Instant,
) -> Option<usize> {
    let (mut victim, mut least_urgent) = (None, rank(table, nodes, entry, now));
    for (at, other) in table.entries().iter().enumerate() {
        let rank = rank(table, nodes, other, now);
        if other.len >= min_len && rank > least_urgent {
            (victim, least_urgent) = (Some(at), rank);
        }
    }
    victim
}

#[inline(never)]
fn rank(table: &CommandTable, nodes: &NodeTable<'_>, entry: &Entry, now: Instant) -> Rank {
    let node = &nodes[entry.index];
    match entry.state {
        State::Answered {
            is_collected: false,
        } if now < entry.abandoned_at => Rank::UnderWay,
        State::Answered { .. } | State::Closed => Rank::Finished,
        _ if node.is_silent() => Rank::Stalled,
        State::InCap(_) | State::AwaitingNode(_) => Rank::UnderWay,
        _ if node.registered_device().is_none() || table.count_ahead_of(entry) > 0 => Rank::Stalled,
        _ => Rank::Slot(entry.next_slot),
    }
}

/// Drops a command's bytes. The caller of an unfinished command will be asked for its call again.
fn evict(cx: &mut Context<'_>, table: &mut CommandTable, at: usize) {
    let mut state = State::Closed;
    if !table[at].is_finished() {
        count(&mut cx.counters.displaced_calls);
        state = State::AwaitingCall;
    }
    cancel::clear(cx, table, at, state);
}
