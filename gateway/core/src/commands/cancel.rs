//! Takes a command's call back, from the table and from the coordinator's queue.

use micros::{Duration, count};

use super::table::{CommandTable, State};
use crate::context::Context;

/// Returns how long a node may take to answer a call or to fetch one. It sends in the CAP, once it
/// has received a beacon.
pub(super) fn response_timeout(cx: &mut Context<'_>) -> Duration {
    cx.mac(|mac| mac.schedule().beacon_interval() + mac.schedule().superframe() * 3)
}

/// Drops a command's bytes and sets its state. If the command is alone in a frame that waits for a
/// slot, that frame is cancelled too.
#[inline(never)]
pub(super) fn clear(cx: &mut Context<'_>, table: &mut CommandTable, at: usize, state: State) {
    let old = core::mem::replace(&mut table[at].state, state);
    if let State::InSlot { frame, has_call } = old
        && table.entries().iter().all(|it| it.state != old)
        && !cx.mac(|mac| mac.cancel(frame))
    {
        table[at].was_sent |= has_call;
    }
    table.set_bytes(at, &[]);
}

/// Stops sending a command. If the call may have reached the node, its answer is still awaited.
pub(super) fn withdraw(cx: &mut Context<'_>, table: &mut CommandTable, at: usize) {
    let old = table[at].state;
    clear(cx, table, at, State::Closed);
    let entry = &mut table[at];
    // The caller may leave now, so the node's other commands must not wait behind this one.
    entry.issued_us = i64::MAX;
    match old {
        _ if !entry.was_sent => count(&mut cx.counters.expired_calls),
        // A cancelled frame causes no event, so the wait for the node starts now.
        State::InSlot { .. } => entry.state = State::AwaitingNode(cx.now + response_timeout(cx)),
        State::InCap(_) | State::AwaitingNode(_) => entry.state = old,
        _ => {}
    }
}
