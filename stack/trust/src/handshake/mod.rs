//! The handshakes by which a node gets its link keys.
//!
//! A node uses [`edhoc`] the first time that it joins a gateway, and keeps a [`ResumptionKey`] from
//! that. Later it uses [`resume`], which needs no public-key operation.

pub mod edhoc;
mod primitives;
pub mod resume;

use dsme_lora::{GroupKey, LinkKeys};
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use crate::crypto::derive;
use crate::{Identity, SecretKey};

/// The longest handshake message, in bytes, including its dispatch.
pub const MAX_MESSAGE: usize = 168;

/// An encoded handshake message, including its dispatch.
pub type Message = heapless::Vec<u8, MAX_MESSAGE>;

/// Page 14 of 6LoWPAN, as for ICNLoWPAN.
const PAGE: u8 = 0xFE;

/// The kind of a handshake message, which is its dispatch on 6LoWPAN page 14.
///
/// RFC 9139 leaves these dispatches unassigned. A new version of the handshake would take new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    /// EDHOC message 1, from the node.
    Edhoc1 = 0x90,
    /// EDHOC message 2, from the gateway.
    Edhoc2,
    /// EDHOC message 3, from the node.
    Edhoc3,
    /// EDHOC message 4, from the gateway.
    Edhoc4,
    /// From the node: a request for new link keys under its resumption key.
    ResumeRequest,
    /// From the gateway: the new link keys.
    ResumeReply,
    /// From the gateway: the node must repeat its request with the challenge in this message's
    /// body.
    Retry,
    /// From the gateway: it does not recognise the resumption key, so the node must run EDHOC.
    UnknownKey,
}

impl MessageKind {
    /// Splits a message into its kind and its body. Returns `None` if it is not a handshake
    /// message.
    pub fn parse(message: &[u8]) -> Option<(Self, &[u8])> {
        use MessageKind::*;
        let (&[PAGE, dispatch], body) = message.split_first_chunk()? else {
            return None;
        };
        let kinds = [
            Edhoc1,
            Edhoc2,
            Edhoc3,
            Edhoc4,
            ResumeRequest,
            ResumeReply,
            Retry,
            UnknownKey,
        ];
        Some((
            kinds.into_iter().find(|&kind| kind as u8 == dispatch)?,
            body,
        ))
    }

    /// Builds a message of this kind. Returns `None` if `body` is too long.
    pub fn emit(self, body: &[u8]) -> Option<Message> {
        let mut message = Message::from_array([PAGE, self as u8]);
        message.extend_from_slice(body).ok().map(|()| message)
    }
}

/// The secret that a node keeps from its EDHOC handshake with one gateway, and uses to [`resume`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ResumptionKey(pub [u8; 16]);

impl ResumptionKey {
    /// Derives the key from the gateway's secret key and the node's identity, so that the gateway
    /// need not store it.
    pub fn derive(gateway: &SecretKey, node: &Identity) -> Self {
        Self(derive(&gateway.0, &[b"LoRa-ICN bond 1", &node.0]))
    }
}

impl core::fmt::Debug for ResumptionKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Bond")
    }
}

/// The encoded length of [`LinkKeys`].
const KEYS_LEN: usize = 16 + 1 + 16 + 4 + 4;

fn write_keys(keys: &LinkKeys, writer: &mut Writer<'_>) {
    writer
        .put(&keys.link)
        .byte(keys.group.index)
        .put(&keys.group.key);
    writer.put(&keys.frame_counter.to_be_bytes());
    writer.put(&keys.next_beacon.to_be_bytes());
}

fn read_keys(reader: &mut Reader<'_>) -> Result<LinkKeys, Error> {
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
