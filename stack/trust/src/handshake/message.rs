//! The dispatches that frame the messages of both handshakes.

use icn_dsme::lowpan::PAGE;

/// The longest handshake message, in bytes, including its dispatch.
pub const MAX_MESSAGE: usize = 168;

/// An encoded handshake message, including its dispatch.
pub type Message = heapless::Vec<u8, MAX_MESSAGE>;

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
