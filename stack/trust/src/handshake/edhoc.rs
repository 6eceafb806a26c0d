//! EDHOC (RFC 9528) with static Diffie-Hellman keys on both sides (method 3) and cipher suite 2.
//!
//! Credentials go by value. Message 1 says that the node knows of [site epochs](crate::epoch).
//! Message 2 carries the site's voucher for the gateway, message 3 the node's name, and message 4
//! the gateway's [`Verdict`]. lakers trusts lengths in its input, so they are checked here first.

use dsme_lora::LinkKeys;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Label, Refusal};
use lakers::{
    ConnId, Credential, CredentialTransfer, EADItem, EDHOC_METHOD, EDHOCError, EdhocBuffer,
    EdhocMessageBuffer, IdCred, InitiatorStart, ResponderStart, WaitM2, WaitM3, WaitM4,
};

use super::primitives::Primitives;
use super::{ResumptionKey, KEYS_LEN, MessageKind, Message, read_keys, write_keys};
use crate::access_list::Header;
use crate::epoch::voucher_signed_bytes;
use crate::manage::JoinCandidate;
use crate::{Credentials, Crypto, PublicKey, SecretKey, Signature};

const SUITE: u8 = 2;

/// Labels of external authorization data. They are not registered, and mean something on this
/// link only.
const EAD_SUPPORTS_EPOCHS: u8 = 20;
const EAD_VOUCHER: u8 = 21;
const EAD_NAME: u8 = 22;
const EAD_RESULT: u8 = 23;

/// A CWT claims set with a confirmation key of type EC2 on P-256, up to its x coordinate.
const CLAIMS: [u8; 12] = [0xA1, 8, 0xA1, 1, 0xA4, 1, 2, 0x20, 1, 0x21, 0x58, 32];
/// After x comes the label of y, and its sign as a CBOR boolean.
const Y: u8 = 0x22;
const FALSE: u8 = 0xF4;
/// A map with the header parameter `kccs`.
const BY_VALUE: [u8; 2] = [0xA1, 14];

/// CBOR's heads of a byte string: with the length in its low bits, and in the next byte.
const SHORT_STRING: u8 = 0x40;
const LONG_STRING: u8 = 0x58;

/// The gateway's answer to a node that has proved who it is.
pub type JoinResult = Result<(ResumptionKey, LinkKeys), Refusal>;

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

/// The contents of what must be exactly one CBOR byte string.
fn parse_byte_string(encoded: &[u8]) -> Option<&[u8]> {
    let (len, rest) = match encoded {
        [head @ SHORT_STRING..LONG_STRING, rest @ ..] => (head - SHORT_STRING, rest),
        [LONG_STRING, len @ 24..=255, rest @ ..] => (*len, rest),
        _ => return None,
    };
    (rest.len() == usize::from(len)).then_some(rest)
}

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

fn ead_value(item: &Option<EADItem>, label: u8) -> Option<&[u8]> {
    let item = item.as_ref().filter(|item| item.label == label.into())?;
    parse_byte_string(item.value.as_ref()?.as_slice())
}

/// Messages 2, 3 and 4 are one byte string each.
fn message_buffer(body: &[u8]) -> Option<EdhocMessageBuffer> {
    parse_byte_string(body)?;
    EdhocMessageBuffer::new_from_slice(body).ok()
}

/// The MAC address tells handshakes apart, so connection identifiers are constant.
fn connection_id(id: u8) -> Option<ConnId> {
    ConnId::from_slice(&[id])
}

/// A node that has sent message 1.
#[derive(Debug)]
pub struct InitiatorWaitM2(WaitM2);

/// A node that has sent message 3.
#[derive(Debug)]
pub struct InitiatorWaitM4 {
    state: WaitM4,
    /// The site epoch of the voucher that the gateway has shown.
    pub site_epoch: u16,
}

impl InitiatorWaitM2 {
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

    /// Takes message 2, and makes message 3 if it is from a gateway of the site, with a voucher for
    /// `oldest_epoch` or a later one.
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
        // Large values are borrowed where they are, since each move costs their size in stack.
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

/// Makes message 3.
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
    /// Takes message 4.
    #[inline(never)]
    pub fn handle_message_4(&mut self, crypto: &dyn Crypto, body: &[u8]) -> Option<JoinResult> {
        let message = message_buffer(body)?;
        let (_, item) = Primitives::run(crypto, |it| {
            lakers::i_process_message_4(&mut self.state, it, &message)
        })?;
        let mut reader = Reader::new(ead_value(&item, EAD_RESULT)?);
        Some(match reader.optional().ok()? {
            Some(code) => Err(Refusal::from_code(code)),
            None => Ok((ResumptionKey(reader.array().ok()?), read_keys(&mut reader).ok()?)),
        })
    }
}

/// A gateway that has sent message 2.
#[derive(Debug)]
pub struct ResponderWaitM3(WaitM3);

/// A gateway that knows whom it is talking to.
#[derive(Debug)]
pub struct ResponderProcessedM3(lakers::ProcessedM3);

impl ResponderWaitM3 {
    /// Takes message 1, and makes message 2.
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

    /// Takes message 3, and gives the node if it holds the key that it shows.
    #[inline(never)]
    pub fn handle_message_3(&mut self, crypto: &dyn Crypto, body: &[u8]) -> Option<(ResponderProcessedM3, JoinCandidate)> {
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
    /// Makes message 4.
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
