//! Cancels a command's call, in the table and in the coordinator's queue.

use micros::{Duration, count};

use super::table::{CommandTable, State};
use crate::context::Context;

/// Returns how long a node may take to answer a call or to fetch one. The node first waits for a
/// beacon, and then sends in the CAP.
pub(super) fn response_timeout(cx: &mut Context<'_>) -> Duration {
    cx.mac(|mac| mac.schedule().beacon_interval() + mac.schedule().superframe() * 3)
}

/// Drops a command's bytes and sets its state. If the command is alone in a frame that waits for a
/// slot, that frame is cancelled too. If it is too late for that, a call in the frame counts as
/// sent.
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
    // The caller may stop invoking after a withdrawal. So the command now counts as the newest, and
    // the node's other commands wait behind it only while its answer is awaited.
    entry.issued_us = i64::MAX;
    match old {
        _ if !entry.was_sent => count(&mut cx.counters.expired_calls),
        // The MAC reports no `Sent` event for a cancelled frame, so the timeout starts here.
        State::InSlot { .. } => entry.state = State::AwaitingNode(cx.now + response_timeout(cx)),
        State::InCap(_) | State::AwaitingNode(_) => entry.state = old,
        _ => {}
    }
}
