//! The node's side of EDHOC.

use icn_dsme::Refusal;
use icn_dsme::bytes::Reader;
use lakers::{
    CredentialTransfer, EADItem, EDHOC_METHOD, EDHOCError, EdhocBuffer, InitiatorStart, WaitM2,
    WaitM4,
};

use super::encoding::{
    EAD_NAME, EAD_RESULT, EAD_SUPPORTS_EPOCHS, EAD_VOUCHER, JoinResult, connection_id, credential,
    ead_item, ead_value, key_of, message_buffer,
};
use super::primitives::Primitives;
use crate::epoch::voucher_signed_bytes;
use crate::handshake::keys::{ResumptionKey, read_keys};
use crate::handshake::message::{Message, MessageKind};
use crate::{Credentials, Crypto, SecretKey, Signature};

/// Cipher suite 2: AES-CCM-16-64-128, SHA-256 and P-256.
const SUITE: u8 = 2;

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
        let supports_epochs = Some(EADItem {
            label: EAD_SUPPORTS_EPOCHS.into(),
            is_critical: false,
            value: None,
        });
        let (state, message) = Primitives::run(crypto, |it| {
            lakers::i_prepare_message_1(&start, it, id, &supports_epochs)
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
        // Large values are borrowed in place, since each move would put another copy on the stack.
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
        let signed = voucher_signed_bytes(site, &gateway, epoch);
        if !crypto.verify(&own.anchor, &signed, &Signature(*voucher)) {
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
