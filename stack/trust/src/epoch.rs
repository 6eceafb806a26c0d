//! The site epoch, which is the number of gateways that a site has revoked.
//!
//! A node cannot store a list of revoked keys, and has no calendar by which a voucher could expire.
//! So each revocation of a gateway starts a new epoch, for which the site signs new vouchers for
//! the remaining gateways. A node remembers the newest epoch that it has verified, and refuses a
//! voucher for an older one.

use icn_dsme::registration::EpochNotice;

use crate::{Crypto, PublicKey, Signature};

/// The signatures that a site gives one gateway for a site epoch above 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteEpoch {
    /// Proves to a node that the epoch has begun.
    pub notice: EpochNotice,
    /// Proves to a node that this gateway belongs to the site in that epoch.
    pub voucher: Signature,
}

/// Whether `notice` was signed for `site` by its key, `anchor`.
pub fn is_authentic(
    notice: &EpochNotice,
    crypto: &dyn Crypto,
    anchor: &PublicKey,
    site: &str,
) -> bool {
    let number = notice.epoch.to_be_bytes();
    let signature = Signature(notice.signature);
    crypto.verify(anchor, &notice_signed_bytes(site, &number), &signature)
}

/// Returns what a site signs to announce an epoch.
pub(crate) fn notice_signed_bytes<'a>(site: &'a str, epoch: &'a [u8; 2]) -> [&'a [u8]; 3] {
    [b"LoRa-ICN epoch 1", epoch, site.as_bytes()]
}

/// Returns what a site signs to vouch for a gateway's key. No NDN packet starts with these bytes.
///
/// `epoch` is empty for epoch 0, and is otherwise the epoch in two big-endian octets.
pub(crate) fn voucher_signed_bytes<'a>(
    site: &'a str,
    gateway: &'a PublicKey,
    epoch: &'a [u8],
) -> [&'a [u8]; 4] {
    let label = match epoch {
        [] => b"LoRa-ICN gateway 1",
        _ => b"LoRa-ICN gateway 2",
    };
    [label, &gateway.0, epoch, site.as_bytes()]
}
