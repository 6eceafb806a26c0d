//! Handles what a node sends about its commands: a request for a pending call, or the call's
//! answer.

use control::{Outcome, Response, Return};
use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::bytes::Writer;
use micros::count;

use super::cancel;
use super::delivery::is_valid_at;
use super::table::{CommandTable, Entry, State};
use crate::context::Context;
use crate::custody::NodeTable;
use crate::downlink;

/// Sends a node its call in the CAP, because the node has asked for it after a `CommandPending`.
pub(super) fn handle_fetch(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    index: u16,
    device: ShortAddress,
) {
    let Some(at) = table.find(|it| it.index == index && it.has_call()) else {
        return;
    };
    let Entry {
        state, validity, ..
    } = table[at];
    if matches!(state, State::InCap(_)) || !is_valid_at(cx, validity, cx.now) {
        return;
    }
    let Some(frame) = downlink::queue(cx, device, ChannelAccess::Cap, table.bytes(at), None) else {
        return count(&mut cx.counters.downlink_full);
    };
    // A copy of the call may still be queued for the slot. The entry is about to lose that frame's
    // handle, so a later withdrawal could not cancel it.
    if let State::InSlot {
        frame,
        has_call: true,
    } = state
    {
        cx.mac(|mac| mac.cancel(frame));
    }
    let entry = &mut table[at];
    (entry.state, entry.was_sent) = (State::InCap(frame), true);
}

/// Stores a node's answer with its command, for the caller to collect.
#[inline(never)]
pub(super) fn handle_response(
    cx: &mut Context<'_>,
    table: &mut CommandTable,
    nodes: &mut NodeTable<'_>,
    index: u16,
    response: &Response,
) {
    let Response {
        validity,
        count,
        answer,
    } = response;
    let was_count_stale = nodes[index].update_command_count(*count);
    let Some(at) = table.find(|it| it.index == index && it.validity.nonce == validity.nonce) else {
        return;
    };
    // `Expired` and `Superseded` refuse one call, not the whole command. They are ignored if the
    // caller has brought another call since, which may still run.
    let is_about_call = matches!(answer.outcome, Outcome::Expired | Outcome::Superseded);
    let entry = table[at];
    if is_about_call && entry.validity != *validity || matches!(entry.state, State::Answered { .. })
    {
        return;
    }
    if answer.outcome == Outcome::Superseded && was_count_stale && !entry.is_finished() {
        // The call was signed with an outdated count of the node's commands, because the gateway
        // had missed an earlier answer. The caller must sign a new call with the right count.
        cancel::clear(cx, table, at, State::AwaitingCall);
        let entry = &mut table[at];
        (entry.validity.count, entry.was_sent) = (*count, false);
        return;
    }
    let buffer = &mut [0; Return::MAX_LEN];
    let mut writer = Writer::new(buffer);
    answer.write(&mut writer);
    cancel::clear(cx, table, at, State::Closed);
    table[at].was_sent = true;
    // If there is no room, the answer is dropped, and the caller asks the node again.
    if table.set_bytes(at, writer.finish().unwrap_or_default()) {
        table[at].state = State::Answered {
            is_collected: false,
        };
    }
}
