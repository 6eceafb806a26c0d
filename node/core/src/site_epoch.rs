//! Tracks the newest [site epoch](trust::epoch). The node rejects gateways with an older one, since
//! they may have been revoked.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::registration::EpochNotice;
use micros::count;
use trust::PublicKey;

use crate::Counters;
use crate::context::Context;
use crate::log::Log;

/// The newest site epoch that the node has verified. It is stored once the site has revoked a
/// gateway.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownEpoch {
    epoch: u16,
    /// The first bytes of the site key that signed the epoch. A node that moves to another site
    /// starts again at epoch 0.
    anchor_prefix: [u8; 8],
}

impl KnownEpoch {
    /// The encoded length, in bytes.
    pub(crate) const LEN: usize = 2 + 8;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: u16::from_be_bytes(reader.array()?),
            anchor_prefix: reader.array()?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&self.epoch.to_be_bytes())
            .put(&self.anchor_prefix);
    }
}

fn key_prefix(anchor: &PublicKey) -> [u8; 8] {
    core::array::from_fn(|at| anchor.x()[at])
}

/// Returns the oldest site epoch that the node accepts from a gateway.
pub(crate) fn known(cx: &Context<'_>, log: &Log) -> u16 {
    match (log.state().site_epoch, cx.credentials) {
        (Some(known), Some(own)) if known.anchor_prefix == key_prefix(&own.anchor) => known.epoch,
        _ => 0,
    }
}

/// Stores an epoch that the site has signed, if it is newer than the known one. Returns whether it
/// was.
fn raise(cx: &Context<'_>, log: &mut Log, epoch: u16) -> bool {
    let Some(own) = cx.credentials.filter(|_| epoch > known(cx, log)) else {
        return false;
    };
    let anchor = key_prefix(&own.anchor);
    log.state_mut().site_epoch = Some(KnownEpoch {
        epoch,
        anchor_prefix: anchor,
    });
    true
}

/// Handles the epoch of a verified voucher in a handshake. If it is new, the resumption key may be
/// shared with a gateway that has since been revoked, so the key is deleted in the same checkpoint.
pub(crate) fn handle_voucher(cx: &Context<'_>, log: &mut Log, epoch: u16) {
    if raise(cx, log, epoch) {
        log.state_mut().resumption_key = None;
    }
}

/// Handles the epoch that the node's own gateway reports. It needs the site's signature, or a
/// stolen gateway could make the node reject all others.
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
