//! How a node gets its link keys: by [`edhoc`] when it meets a gateway for the first time, and by
//! [`resume`], which needs no public-key work, ever after.

pub mod edhoc;
mod primitives;
pub mod resume;

use dsme_lora::{GroupKey, LinkKeys};
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use crate::crypto::derive;
use crate::{Identity, SecretKey};

/// The longest message, with its dispatch.
pub const MAX_MESSAGE: usize = 168;

pub type Message = heapless::Vec<u8, MAX_MESSAGE>;

/// Page 14 of 6LoWPAN, as for ICNLoWPAN.
const PAGE: u8 = 0xFE;

/// The dispatch that follows the page. RFC 9139 leaves these unassigned; another version of the
/// handshake would take others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Edhoc1 = 0x90,
    Edhoc2,
    Edhoc3,
    Edhoc4,
    ResumeRequest,
    ResumeReply,
    /// The request to resume must quote the challenge that follows.
    Retry,
    /// The gateway shares no bond with this node.
    UnknownKey,
}

impl MessageKind {
    /// The kind of a message, and its body.
    pub fn parse(message: &[u8]) -> Option<(Self, &[u8])> {
        use MessageKind::*;
        let (&[PAGE, dispatch], body) = message.split_first_chunk()? else {
            return None;
        };
        let kinds = [
            Edhoc1, Edhoc2, Edhoc3, Edhoc4, ResumeRequest, ResumeReply, Retry, UnknownKey,
        ];
        Some((
            kinds.into_iter().find(|&kind| kind as u8 == dispatch)?,
            body,
        ))
    }

    pub fn emit(self, body: &[u8]) -> Option<Message> {
        let mut message = Message::from_array([PAGE, self as u8]);
        message.extend_from_slice(body).ok().map(|()| message)
    }
}

/// The secret that a node keeps from its handshake with one gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ResumptionKey(pub [u8; 16]);

impl ResumptionKey {
    /// A gateway derives its bonds, so it stores none.
    pub fn derive(gateway: &SecretKey, node: &Identity) -> Self {
        Self(derive(&gateway.0, &[b"LoRa-ICN bond 1", &node.0]))
    }
}

impl core::fmt::Debug for ResumptionKey {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Bond")
    }
}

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
