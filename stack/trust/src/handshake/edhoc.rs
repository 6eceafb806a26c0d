//! The first handshake between a node and a gateway: EDHOC (RFC 9528) with static Diffie-Hellman
//! keys on both sides (method 3) and cipher suite 2.
//!
//! The node is the Initiator and the gateway is the Responder. Each state is a type, named as in
//! the `lakers` crate, which implements the protocol. Credentials are sent by value, and each
//! message has one item of external authorization data (EAD):
//!
//! 1. Node: a flag that it supports [site epochs](crate::epoch).
//! 2. Gateway: the site's voucher for the gateway's key.
//! 3. Node: its name.
//! 4. Gateway: the [`JoinResult`].

use dsme_lora::LinkKeys;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Label, Refusal};
use lakers::{
    ConnId, Credential, CredentialTransfer, EADItem, EDHOC_METHOD, EDHOCError, EdhocBuffer,
    EdhocMessageBuffer, IdCred, InitiatorStart, ResponderStart, WaitM2, WaitM3, WaitM4,
};

use super::primitives::Primitives;
use super::{KEYS_LEN, Message, MessageKind, ResumptionKey, read_keys, write_keys};
use crate::access_list::Header;
use crate::epoch::voucher_signed_bytes;
use crate::manage::JoinCandidate;
use crate::{Credentials, Crypto, PublicKey, SecretKey, Signature};

const SUITE: u8 = 2;

/// The labels of external authorization data (EAD). They are not registered with IANA, and have a
/// meaning only on this link.
const EAD_SUPPORTS_EPOCHS: u8 = 20;
const EAD_VOUCHER: u8 = 21;
const EAD_NAME: u8 = 22;
const EAD_RESULT: u8 = 23;

/// The bytes of a CWT claims set that precede the x coordinate of its confirmation key, which has
/// type EC2 on P-256.
const CLAIMS: [u8; 12] = [0xA1, 8, 0xA1, 1, 0xA4, 1, 2, 0x20, 1, 0x21, 0x58, 32];
/// The COSE label of the y coordinate, which follows x. Its value is the sign of y, as a CBOR
/// boolean.
const Y: u8 = 0x22;
/// CBOR's `false`. `true` is one more.
const FALSE: u8 = 0xF4;
/// The start of a CBOR map with the header parameter `kccs`, which carries a credential by value.
const BY_VALUE: [u8; 2] = [0xA1, 14];

/// The head of a CBOR byte string whose length is in the head's low bits.
const SHORT_STRING: u8 = 0x40;
/// The head of a CBOR byte string whose length is in the next byte.
const LONG_STRING: u8 = 0x58;

/// The gateway's answer to an authenticated node: its keys, or the reason for refusing it.
pub type JoinResult = Result<(ResumptionKey, LinkKeys), Refusal>;

/// Encodes a public key as an EDHOC credential.
fn credential(key: &PublicKey) -> Option<Credential> {
    let mut claims = [0; CLAIMS.len() + 34];
    let sign = FALSE + (key.0[0] & 1);
    Writer::new(&mut claims)
        .put(&CLAIMS)
        .put(key.x())
        .put(&[Y, sign]);
    Some(Credential::new_ccs(
        EdhocBuffer::new_from_slice(&claims).ok()?,
        *key.x(),
    ))
}

/// Extracts the public key from a credential that was sent by value.
fn key_of(id: &IdCred) -> Option<PublicKey> {
    let key = id
        .as_full_value()
        .strip_prefix(&BY_VALUE)?
        .strip_prefix(&CLAIMS)?;
    match key.split_first_chunk()? {
        (x, &[Y, sign]) if sign & !1 == FALSE => Some(PublicKey::from_x(x, sign != FALSE)),
        _ => None,
    }
}

/// Returns the contents of `encoded` if it is exactly one CBOR byte string.
fn parse_byte_string(encoded: &[u8]) -> Option<&[u8]> {
    let (len, rest) = match encoded {
        [head @ SHORT_STRING..LONG_STRING, rest @ ..] => (head - SHORT_STRING, rest),
        [LONG_STRING, len @ 24..=255, rest @ ..] => (*len, rest),
        _ => return None,
    };
    (rest.len() == usize::from(len)).then_some(rest)
}

/// Builds a critical EAD item whose value is a byte string.
fn ead_item(label: u8, bytes: &[u8]) -> Option<EADItem> {
    let head: &[u8] = match bytes.len() as u8 {
        len @ ..24 => &[SHORT_STRING + len],
        len => &[LONG_STRING, len],
    };
    let mut value = EdhocMessageBuffer::new_from_slice(head).ok()?;
    value.extend_from_slice(bytes).ok()?;
    Some(EADItem {
        label: label.into(),
        is_critical: true,
        value: Some(value),
    })
}

/// Returns the byte string in an EAD item, if the item has this label.
fn ead_value(item: &Option<EADItem>, label: u8) -> Option<&[u8]> {
    let item = item.as_ref().filter(|item| item.label == label.into())?;
    parse_byte_string(item.value.as_ref()?.as_slice())
}

/// Copies message 2, 3 or 4 into a buffer for `lakers`. Each is one byte string, whose length is
/// checked here because `lakers` trusts it.
fn message_buffer(body: &[u8]) -> Option<EdhocMessageBuffer> {
    parse_byte_string(body)?;
    EdhocMessageBuffer::new_from_slice(body).ok()
}

/// Builds a connection identifier. They are constant, since the MAC address tells handshakes apart.
fn connection_id(id: u8) -> Option<ConnId> {
    ConnId::from_slice(&[id])
}

/// A node that has sent message 1 and waits for message 2.
#[derive(Debug)]
pub struct InitiatorWaitM2(WaitM2);

/// A node that has sent message 3 and waits for message 4.
#[derive(Debug)]
pub struct InitiatorWaitM4 {
    state: WaitM4,
    /// The site epoch of the voucher that the gateway presented.
    pub site_epoch: u16,
}

impl InitiatorWaitM2 {
    /// Starts a handshake with a fresh `ephemeral` key, and returns the state and message 1.
    #[inline(never)]
    pub fn new(crypto: &dyn Crypto, ephemeral: SecretKey) -> Option<(Self, Message)> {
        let start = InitiatorStart {
            suites_i: EdhocBuffer::new_from_slice(&[SUITE]).ok()?,
            method: EDHOC_METHOD,
            x: ephemeral.0,
            g_x: *crypto.public_key(&ephemeral)?.x(),
        };
        let id = connection_id(0)?;
        let knows_epochs = Some(EADItem {
            label: EAD_SUPPORTS_EPOCHS.into(),
            is_critical: false,
            value: None,
        });
        let (state, message) = Primitives::run(crypto, |it| {
            lakers::i_prepare_message_1(&start, it, id, &knows_epochs)
        })?;
        Some((Self(state), MessageKind::Edhoc1.emit(message.as_slice())?))
    }

    /// Handles message 2, and returns the next state and message 3.
    ///
    /// Returns `None` unless the sender is a gateway of `site` with a voucher for `oldest_epoch` or
    /// a later site epoch.
    #[inline(never)]
    pub fn handle_message_2(
        &self,
        crypto: &dyn Crypto,
        own: &Credentials,
        [site, node]: [&str; 2],
        oldest_epoch: u16,
        body: &[u8],
    ) -> Option<(InitiatorWaitM4, Message)> {
        let verified = self.verify_message_2(crypto, own, site, body);
        let (state, site_epoch) = verified.as_ref().filter(|it| it.1 >= oldest_epoch)?;
        emit_message_3(crypto, own, node, state, *site_epoch)
    }

    /// Checks the voucher and the MAC in message 2. Returns the state of `lakers` and the voucher's
    /// site epoch.
    #[inline(never)]
    fn verify_message_2(
        &self,
        crypto: &dyn Crypto,
        own: &Credentials,
        site: &str,
        body: &[u8],
    ) -> Option<(lakers::ProcessedM2, u16)> {
        let message = message_buffer(body);
        let message = message.as_ref()?;
        // Large values are borrowed in place, since each move costs their size in stack.
        let state = Primitives::run(crypto, |it| {
            lakers::i_parse_message_2(&self.0, it, message).map(|parsed| parsed.0)
        });
        let state = state.as_ref()?;
        let gateway = key_of(&state.id_cred_r)?;
        let (voucher, epoch) = ead_value(&state.ead_2, EAD_VOUCHER)?.split_first_chunk()?;
        let site_epoch = match epoch {
            [] => 0,
            _ => u16::from_be_bytes(epoch.try_into().ok()?),
        };
        let text = voucher_signed_bytes(site, &gateway, epoch);
        if !crypto.verify(&own.anchor, &text, &Signature(*voucher)) {
            return None;
        }
        Primitives::run(crypto, |it| {
            let credential = credential(&gateway).ok_or(EDHOCError::ParsingError)?;
            let verified = lakers::i_verify_message_2(state, it, credential, &own.secret.0);
            verified.map(|state| (state, site_epoch))
        })
    }
}

/// Builds message 3, which carries the node's credential and name.
#[inline(never)]
fn emit_message_3(
    crypto: &dyn Crypto,
    own: &Credentials,
    node: &str,
    verified: &lakers::ProcessedM2,
    site_epoch: u16,
) -> Option<(InitiatorWaitM4, Message)> {
    let (credential, name) = (
        credential(&crypto.public_key(&own.secret)?)?,
        ead_item(EAD_NAME, node.as_bytes()),
    );
    let (state, message, _) = Primitives::run(crypto, |it| {
        lakers::i_prepare_message_3(verified, it, credential, CredentialTransfer::ByValue, &name)
    })?;
    Some((
        InitiatorWaitM4 { state, site_epoch },
        MessageKind::Edhoc3.emit(message.as_slice())?,
    ))
}

impl InitiatorWaitM4 {
    /// Handles message 4. Returns `None` if the message is not authentic or is malformed.
    #[inline(never)]
    pub fn handle_message_4(&mut self, crypto: &dyn Crypto, body: &[u8]) -> Option<JoinResult> {
        let message = message_buffer(body)?;
        let (_, item) = Primitives::run(crypto, |it| {
            lakers::i_process_message_4(&mut self.state, it, &message)
        })?;
        let mut reader = Reader::new(ead_value(&item, EAD_RESULT)?);
        Some(match reader.optional().ok()? {
            Some(code) => Err(Refusal::from_code(code)),
            None => Ok((
                ResumptionKey(reader.array().ok()?),
                read_keys(&mut reader).ok()?,
            )),
        })
    }
}

/// A gateway that has sent message 2 and waits for message 3.
#[derive(Debug)]
pub struct ResponderWaitM3(WaitM3);

/// A gateway that has authenticated the node, and has yet to send message 4.
#[derive(Debug)]
pub struct ResponderProcessedM3(lakers::ProcessedM3);

impl ResponderWaitM3 {
    /// Handles message 1 with the gateway's key pair and a fresh `ephemeral` key. Returns the state
    /// and message 2, which carries a voucher from `header`.
    #[inline(never)]
    pub fn handle_message_1(
        crypto: &dyn Crypto,
        (secret, key): (&SecretKey, &PublicKey),
        header: &Header,
        ephemeral: SecretKey,
        body: &[u8],
    ) -> Option<(Self, Message)> {
        let message = EdhocMessageBuffer::new_from_slice(body).ok()?;
        let start = ResponderStart {
            method: EDHOC_METHOD,
            y: ephemeral.0,
            g_y: *crypto.public_key(&ephemeral)?.x(),
        };
        let (state, _, extra) = Primitives::run(crypto, |it| {
            lakers::r_process_message_1(&start, it, &message)
        })?;
        let knows_epochs = match extra {
            Some(item) if item.is_critical => return None,
            Some(item) => item.label == EAD_SUPPORTS_EPOCHS.into(),
            None => false,
        };
        let voucher = &mut [0; size_of::<Signature>() + 2];
        let mut voucher = Writer::new(voucher);
        match header.epoch.as_ref().filter(|_| knows_epochs) {
            Some(it) => voucher
                .put(&it.voucher.0)
                .put(&it.notice.epoch.to_be_bytes()),
            None => voucher.put(&header.voucher.0),
        };
        let (credential, id, voucher) = (
            credential(key)?,
            connection_id(1)?,
            ead_item(EAD_VOUCHER, voucher.finish().ok()?),
        );
        let (state, message) = Primitives::run(crypto, |it| {
            let transfer = CredentialTransfer::ByValue;
            lakers::r_prepare_message_2(&state, it, credential, &secret.0, id, transfer, &voucher)
        })?;
        Some((Self(state), MessageKind::Edhoc2.emit(message.as_slice())?))
    }

    /// Handles message 3. Returns the node's key and name if the node has proved that it holds that
    /// key. The caller decides whether to admit it.
    #[inline(never)]
    pub fn handle_message_3(
        &mut self,
        crypto: &dyn Crypto,
        body: &[u8],
    ) -> Option<(ResponderProcessedM3, JoinCandidate)> {
        let message = message_buffer(body)?;
        let mut state = Primitives::run(crypto, |it| {
            lakers::r_parse_message_3(&mut self.0, it, &message).map(|parsed| parsed.0)
        });
        let state = state.as_mut()?;
        let key = key_of(&state.id_cred_i)?;
        let name = Label::from_bytes(ead_value(&state.ead_3, EAD_NAME)?).ok()?;
        let credential = credential(&key)?;
        let (state, _) = Primitives::run(crypto, |it| {
            lakers::r_verify_message_3(state, it, credential)
        })?;
        Some((ResponderProcessedM3(state), JoinCandidate { key, name }))
    }
}

impl ResponderProcessedM3 {
    /// Builds message 4, which carries the gateway's decision.
    #[inline(never)]
    pub fn emit_message_4(self, crypto: &dyn Crypto, verdict: &JoinResult) -> Option<Message> {
        let mut bytes = [0; 1 + 16 + KEYS_LEN];
        let mut writer = Writer::new(&mut bytes);
        writer.optional(verdict.err().map(|refusal| refusal as u8));
        if let Ok((bond, keys)) = verdict {
            write_keys(keys, writer.put(&bond.0));
        }
        let item = ead_item(EAD_RESULT, writer.finish().ok()?);
        let (_, message) =
            Primitives::run(crypto, |it| lakers::r_prepare_message_4(&self.0, it, &item))?;
        MessageKind::Edhoc4.emit(message.as_slice())
    }
}
