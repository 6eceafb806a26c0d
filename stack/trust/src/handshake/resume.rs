//! New link keys from a [`Bond`], in one round trip. Each message has a random nonce.

use dsme_lora::{Aes, ExtendedAddress, LinkKeys, ShortAddress};
use icn_dsme::bytes::{Reader, Writer};

use super::{ResumptionKey, KEYS_LEN, MessageKind, Message, read_keys, write_keys};
use crate::crypto::{Aead, TAG_LEN};
use crate::keys::random_bytes;

const NONCE_LEN: usize = 12;

/// A node's request. The reply is bound to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    nonce: [u8; NONCE_LEN],
    /// What the node takes [`dsme_lora::Coordinator::challenge`] to be.
    pub challenge: u16,
}

/// The association that a request is for, and the only one in which it is valid.
#[derive(Clone, Copy, Debug)]
pub struct Association {
    pub coordinator: ExtendedAddress,
    pub epoch: u16,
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

/// A bond, ready for use.
pub struct ResumptionCipher<'a> {
    pub aes: Aes,
    pub key: &'a ResumptionKey,
}

impl ResumptionCipher<'_> {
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
        text: &[u8],
    ) -> Option<Message> {
        let mut message = kind.emit(nonce)?;
        let start = message.len();
        message.extend_from_slice(text).ok()?;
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
        let text = self.aead(kind, nonce, associated).open(&mut sealed)?;
        Some((*nonce, text.try_into().ok()?))
    }

    pub fn emit_request(
        &self,
        place: Association,
        challenge: u16,
        random: &mut dyn FnMut() -> u64,
    ) -> Option<(Request, Message)> {
        let nonce = random_bytes(random);
        let message = self.seal(
            MessageKind::ResumeRequest,
            &nonce,
            &place.to_bytes(),
            &challenge.to_be_bytes(),
        );
        Some((Request { nonce, challenge }, message?))
    }

    pub fn parse_request(&self, place: Association, body: &[u8]) -> Option<Request> {
        let (nonce, challenge) = self.open(MessageKind::ResumeRequest, &place.to_bytes(), body)?;
        Some(Request {
            nonce,
            challenge: u16::from_be_bytes(challenge),
        })
    }

    pub fn emit_reply(
        &self,
        request: &Request,
        keys: &LinkKeys,
        random: &mut dyn FnMut() -> u64,
    ) -> Option<Message> {
        let mut text = [0; KEYS_LEN];
        write_keys(keys, &mut Writer::new(&mut text));
        self.seal(MessageKind::ResumeReply, &random_bytes(random), &request.nonce, &text)
    }

    pub fn parse_reply(&self, request: &Request, body: &[u8]) -> Option<LinkKeys> {
        let (_, text) = self.open::<KEYS_LEN>(MessageKind::ResumeReply, &request.nonce, body)?;
        read_keys(&mut Reader::new(&text)).ok()
    }
}
