//! The gateway's side of EDHOC.

use icn_dsme::Label;
use icn_dsme::bytes::Writer;
use lakers::{CredentialTransfer, EDHOC_METHOD, EdhocMessageBuffer, ResponderStart, WaitM3};

use super::encoding::{
    EAD_NAME, EAD_RESULT, EAD_SUPPORTS_EPOCHS, EAD_VOUCHER, JoinResult, connection_id, credential,
    ead_item, ead_value, key_of, message_buffer,
};
use super::primitives::Primitives;
use crate::access_list::Header;
use crate::handshake::keys::{KEYS_LEN, write_keys};
use crate::handshake::message::{Message, MessageKind};
use crate::manage::JoinCandidate;
use crate::{Crypto, PublicKey, SecretKey, Signature};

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
        let (state, _, ead_1) = Primitives::run(crypto, |it| {
            lakers::r_process_message_1(&start, it, &message)
        })?;
        let supports_epochs = match ead_1 {
            Some(item) if item.is_critical => return None,
            Some(item) => item.label == EAD_SUPPORTS_EPOCHS.into(),
            None => false,
        };
        let voucher = &mut [0; size_of::<Signature>() + 2];
        let mut voucher = Writer::new(voucher);
        match header.epoch.as_ref().filter(|_| supports_epochs) {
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
    pub fn emit_message_4(self, crypto: &dyn Crypto, result: &JoinResult) -> Option<Message> {
        let mut bytes = [0; 1 + 16 + KEYS_LEN];
        let mut writer = Writer::new(&mut bytes);
        writer.optional(result.err().map(|refusal| refusal as u8));
        if let Ok((resumption_key, keys)) = result {
            write_keys(keys, writer.put(&resumption_key.0));
        }
        let item = ead_item(EAD_RESULT, writer.finish().ok()?);
        let (_, message) =
            Primitives::run(crypto, |it| lakers::r_prepare_message_4(&self.0, it, &item))?;
        MessageKind::Edhoc4.emit(message.as_slice())
    }
}
