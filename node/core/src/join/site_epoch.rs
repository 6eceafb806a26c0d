//! Tracks the newest [site epoch](trust::epoch). The node rejects gateways with an older one, since
//! they may have been revoked.

use icn_dsme::registration::EpochNotice;
use micros::count;

use crate::Counters;
use crate::context::Context;
use crate::storage::{KnownEpoch, Log};

/// Returns the oldest site epoch that the node accepts from a gateway.
pub(super) fn oldest_accepted(cx: &Context<'_>, log: &Log) -> u16 {
    match (log.state().site_epoch, cx.credentials) {
        (Some(known), Some(credentials)) => known.epoch_for(&credentials.anchor).unwrap_or(0),
        _ => 0,
    }
}

/// Stores an epoch that the site has signed, if it is newer than the known one. Returns whether it
/// was.
fn raise(cx: &Context<'_>, log: &mut Log, epoch: u16) -> bool {
    let Some(credentials) = cx.credentials.filter(|_| epoch > oldest_accepted(cx, log)) else {
        return false;
    };
    log.state_mut().site_epoch = Some(KnownEpoch::new(epoch, &credentials.anchor));
    true
}

/// Handles the epoch of a verified voucher in a handshake. If it is new, the resumption key may be
/// shared with a gateway that has since been revoked, so the key is deleted in the same checkpoint.
pub(super) fn handle_voucher(cx: &Context<'_>, log: &mut Log, epoch: u16) {
    if raise(cx, log, epoch) {
        log.state_mut().resumption_key = None;
    }
}

/// Handles the epoch that the node's own gateway reports. It needs the site's signature, or a
/// stolen gateway could make the node reject all others.
#[inline(never)]
pub(super) fn handle_notice(
    cx: &Context<'_>,
    log: &mut Log,
    notice: &EpochNotice,
    counters: &mut Counters,
) {
    let (crypto, site) = (cx.platform.crypto(), &cx.declaration.site);
    match cx.credentials {
        Some(credentials)
            if trust::epoch::is_authentic(notice, crypto, &credentials.anchor, site) =>
        {
            raise(cx, log, notice.epoch);
        }
        _ => count(&mut counters.false_gateways),
    }
}
