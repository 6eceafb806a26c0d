//! The newest [site epoch](trust::epoch) that the node knows of, which keeps it from gateways that
//! were revoked before.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::registration::EpochNotice;
use micros::count;
use trust::PublicKey;

use crate::Counters;
use crate::context::Context;
use crate::log::Log;

/// What the checkpoint keeps once the site has revoked a gateway.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownEpoch {
    epoch: u16,
    /// The start of the site key that signed it. A node that moves to another site starts at 0.
    anchor_prefix: [u8; 8],
}

impl KnownEpoch {
    pub(crate) const LEN: usize = 2 + 8;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: u16::from_be_bytes(reader.array()?),
            anchor_prefix: reader.array()?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.epoch.to_be_bytes()).put(&self.anchor_prefix);
    }
}

fn key_prefix(anchor: &PublicKey) -> [u8; 8] {
    core::array::from_fn(|at| anchor.x()[at])
}

/// The oldest site epoch that the node accepts from a gateway.
pub(crate) fn known(cx: &Context<'_>, log: &Log) -> u16 {
    match (log.state().site_epoch, cx.credentials) {
        (Some(known), Some(own)) if known.anchor_prefix == key_prefix(&own.anchor) => known.epoch,
        _ => 0,
    }
}

/// Keeps an epoch that the site has signed, and says whether it is new.
fn raise(cx: &Context<'_>, log: &mut Log, epoch: u16) -> bool {
    let Some(own) = cx.credentials.filter(|_| epoch > known(cx, log)) else {
        return false;
    };
    let anchor = key_prefix(&own.anchor);
    log.state_mut().site_epoch = Some(KnownEpoch { epoch, anchor_prefix: anchor });
    true
}

/// Learns the epoch of a voucher in a handshake. If it is new, the node's bond may be with a gateway
/// that has been revoked since, so that goes in the same write to flash.
pub(crate) fn handle_voucher(cx: &Context<'_>, log: &mut Log, epoch: u16) {
    if raise(cx, log, epoch) {
        log.state_mut().resumption_key = None;
    }
}

/// Learns the epoch that the node's own gateway reports. The site's signature keeps a stolen
/// gateway from making the node refuse all others.
#[inline(never)]
pub(crate) fn handle_notice(
    cx: &Context<'_>,
    log: &mut Log,
    notice: &EpochNotice,
    counters: &mut Counters,
) {
    let (crypto, site) = (cx.platform.crypto(), &cx.declaration.site);
    match cx.credentials {
        Some(own) if trust::epoch::is_authentic(notice, crypto, &own.anchor, site) => {
            raise(cx, log, notice.epoch);
        }
        _ => count(&mut counters.false_gateways),
    }
}
