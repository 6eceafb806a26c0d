//! The site epoch: how many gateways a site has revoked.
//!
//! A node cannot keep a list of revoked keys, and has no date by which a voucher could expire. So
//! each revocation of a gateway starts a new epoch, in which the site vouches anew for the gateways
//! that remain. A node remembers the newest epoch that it has seen, and accepts no older voucher.

use icn_dsme::registration::EpochNotice;

use crate::{Crypto, PublicKey, Signature};

/// What a site signs for one gateway in an epoch after the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteEpoch {
    /// Tells a node that the epoch has begun.
    pub notice: EpochNotice,
    /// Tells a node that this gateway belongs to the site in that epoch.
    pub voucher: Signature,
}

/// Whether the site's key has signed a notice.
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

/// What a site signs to announce an epoch.
pub(crate) fn notice_signed_bytes<'a>(site: &'a str, epoch: &'a [u8; 2]) -> [&'a [u8]; 3] {
    [b"LoRa-ICN epoch 1", epoch, site.as_bytes()]
}

/// What a site signs to tell its nodes that a key is a gateway's. No NDN packet starts like it.
/// `epoch` is empty for epoch 0, and otherwise its number in two octets.
pub(crate) fn voucher_signed_bytes<'a>(
    site: &'a str,
    gateway: &'a PublicKey,
    epoch: &'a [u8],
) -> [&'a [u8]; 4] {
    let phrase = match epoch {
        [] => b"LoRa-ICN gateway 1",
        _ => b"LoRa-ICN gateway 2",
    };
    [phrase, &gateway.0, epoch, site.as_bytes()]
}
