//! The keys that a handshake gives a node: the resumption key and the link keys.

use dsme_lora::{GroupKey, LinkKeys};
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use crate::symmetric::derive;
use crate::{Identity, SecretKey};

/// The secret that a node keeps from its EDHOC handshake with one gateway, and uses to [`resume`](super::resume).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ResumptionKey(pub [u8; 16]);

impl ResumptionKey {
    /// Derives the key from the gateway's secret key and the node's identity, so that the gateway
    /// need not store it.
    pub fn derive(gateway: &SecretKey, node: &Identity) -> Self {
        // "bond" means the resumption key. The string is an input to the derivation, so it must not
        // change.
        Self(derive(&gateway.0, &[b"LoRa-ICN bond 1", &node.0]))
    }
}

impl core::fmt::Debug for ResumptionKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("ResumptionKey")
    }
}

/// The encoded length of [`LinkKeys`].
pub(super) const KEYS_LEN: usize = 16 + 1 + 16 + 4 + 4;

pub(super) fn write_keys(keys: &LinkKeys, writer: &mut Writer<'_>) {
    writer
        .put(&keys.link)
        .byte(keys.group.index)
        .put(&keys.group.key);
    writer.put(&keys.frame_counter.to_be_bytes());
    writer.put(&keys.next_beacon.to_be_bytes());
}

pub(super) fn read_keys(reader: &mut Reader<'_>) -> Result<LinkKeys, Error> {
    Ok(LinkKeys {
        link: reader.array()?,
        group: GroupKey {
            index: reader.byte()?,
            key: reader.array()?,
        },
        frame_counter: u32::from_be_bytes(reader.array()?),
        next_beacon: u32::from_be_bytes(reader.array()?),
    })
}
