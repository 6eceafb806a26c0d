//! Resumption: a node gets new link keys in one round trip, under its [`ResumptionKey`].
//!
//! Each message is a random nonce followed by an AES-CCM ciphertext.

use dsme_lora::{Aes, ExtendedAddress, LinkKeys, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};

use super::keys::{KEYS_LEN, ResumptionKey, read_keys, write_keys};
use super::message::{Message, MessageKind};
use crate::keys::random_bytes;
use crate::symmetric::{Aead, TAG_LEN};

const NONCE_LEN: usize = 12;

/// A node's request to resume. The reply is bound to the request's nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    nonce: [u8; NONCE_LEN],
    /// The value that the node expects [`dsme_lora::Coordinator::key_generation`] to have. That
    /// value changes with each set of keys issued, so a request cannot be replayed.
    pub challenge: u16,
}

/// The MAC association to which a request is bound. The request is valid in no other.
#[derive(Clone, Copy, Debug)]
pub struct Association {
    /// The gateway's EUI-64.
    pub coordinator: ExtendedAddress,
    /// The epoch in the gateway's beacons, which changes when the gateway restarts.
    pub epoch: u16,
    /// The node's short address.
    pub short: ShortAddress,
}

impl Association {
    fn to_bytes(self) -> [u8; 16] {
        let Self {
            coordinator,
            epoch,
            short,
        } = self;
        (u128::from(coordinator.0) << 32 | u128::from(epoch) << 16 | u128::from(short.0))
            .to_be_bytes()
    }
}

/// Encrypts and decrypts resumption messages.
pub struct ResumptionCipher<'a> {
    /// The platform's AES block function.
    pub aes: Aes,
    /// The key that the node shares with the gateway.
    pub key: &'a ResumptionKey,
}

impl ResumptionCipher<'_> {
    /// Returns the AEAD for one message. Its nonce is the dispatch followed by the random bytes.
    fn aead<'a>(
        &'a self,
        kind: MessageKind,
        random: &[u8; NONCE_LEN],
        associated: &'a [u8],
    ) -> Aead<'a> {
        let mut nonce = [kind as u8; 13];
        nonce[1..].copy_from_slice(random);
        Aead {
            aes: self.aes,
            key: &self.key.0,
            nonce,
            associated,
        }
    }

    fn seal(
        &self,
        kind: MessageKind,
        nonce: &[u8; NONCE_LEN],
        associated: &[u8],
        plaintext: &[u8],
    ) -> Option<Message> {
        let mut message = kind.emit(nonce)?;
        let start = message.len();
        message.extend_from_slice(plaintext).ok()?;
        message.extend_from_slice(&[0; TAG_LEN]).ok()?;
        self.aead(kind, nonce, associated)
            .seal(&mut message[start..])?;
        Some(message)
    }

    fn open<const N: usize>(
        &self,
        kind: MessageKind,
        associated: &[u8],
        body: &[u8],
    ) -> Option<([u8; NONCE_LEN], [u8; N])> {
        let (nonce, sealed) = body.split_first_chunk()?;
        let mut sealed = Message::from_slice(sealed).ok()?;
        let plaintext = self.aead(kind, nonce, associated).open(&mut sealed)?;
        Some((*nonce, plaintext.try_into().ok()?))
    }

    /// On the node: builds a request, and returns it with its encoded message.
    pub fn emit_request(
        &self,
        association: Association,
        challenge: u16,
        random: &mut dyn FnMut() -> u64,
    ) -> Option<(Request, Message)> {
        let nonce = random_bytes(random);
        let message = self.seal(
            MessageKind::ResumeRequest,
            &nonce,
            &association.to_bytes(),
            &challenge.to_be_bytes(),
        );
        Some((Request { nonce, challenge }, message?))
    }

    /// On the gateway: decrypts a request. Returns `None` if it was made under another key or for
    /// another association.
    pub fn parse_request(&self, association: Association, body: &[u8]) -> Option<Request> {
        let (nonce, challenge) =
            self.open(MessageKind::ResumeRequest, &association.to_bytes(), body)?;
        Some(Request {
            nonce,
            challenge: u16::from_be_bytes(challenge),
        })
    }

    /// On the gateway: builds the reply that gives the node its new `keys`.
    pub fn emit_reply(
        &self,
        request: &Request,
        keys: &LinkKeys,
        random: &mut dyn FnMut() -> u64,
    ) -> Option<Message> {
        let mut plaintext = [0; KEYS_LEN];
        write_keys(keys, &mut Writer::new(&mut plaintext));
        self.seal(
            MessageKind::ResumeReply,
            &random_bytes(random),
            &request.nonce,
            &plaintext,
        )
    }

    /// On the node: decrypts the reply. Returns `None` unless it answers `request`.
    pub fn parse_reply(&self, request: &Request, body: &[u8]) -> Option<LinkKeys> {
        let (_, plaintext) =
            self.open::<KEYS_LEN>(MessageKind::ResumeReply, &request.nonce, body)?;
        read_keys(&mut Reader::new(&plaintext)).ok()
    }
}
