//! The node's side of the handshake that yields link keys. It uses the resumption key if the node
//! has one, and EDHOC (RFC 9528) otherwise.

use dsme_lora::LinkKeys;
use icn_dsme::Refusal;
use trust::handshake::edhoc::{InitiatorWaitM2, InitiatorWaitM4};
use trust::handshake::resume::{Association, Request, ResumptionCipher};
use trust::handshake::{Message, MessageKind, ResumptionKey};

use crate::context::Context;

/// The gateway's message that the handshake is waiting for.
#[derive(Debug)]
enum Stage {
    Idle,
    AwaitingResumed(Request),
    AwaitingEdhoc2(InitiatorWaitM2),
    AwaitingEdhoc4(InitiatorWaitM4),
}

/// What the caller has to do after a handshake message has arrived.
pub(super) enum Step {
    /// Nothing: the message is not the expected one.
    Ignore,
    /// The message does not prove that it comes from a gateway of the site.
    Unauthentic,
    /// Call [`Handshake::start`] again.
    StartOver,
    /// Send this message. The gateway has shown a valid voucher for this site epoch.
    Send(Message, u16),
    /// The handshake has succeeded. After EDHOC there is also a new resumption key to store.
    Keys(LinkKeys, Option<ResumptionKey>),
    /// An authenticated gateway has refused the node.
    Refused(Refusal),
}

/// The state of the handshake with one gateway.
#[derive(Debug)]
pub(super) struct Handshake {
    stage: Stage,
    /// The challenge from the gateway's last retry message, which the next resumption request
    /// repeats.
    challenge: u16,
    /// Whether the gateway has replied that it lacks the resumption key, so that EDHOC is needed.
    /// That reply is not authenticated, so the stored key is kept.
    is_key_unknown: bool,
}

impl Handshake {
    pub(super) const NEW: Self = Self {
        stage: Stage::Idle,
        challenge: 0,
        is_key_unknown: false,
    };

    /// Starts an attempt, and returns its first message.
    #[inline(never)]
    pub(super) fn start(
        &mut self,
        cx: &mut Context<'_>,
        resumption_key: Option<ResumptionKey>,
    ) -> Option<Message> {
        let association = cx.mac(|mac| {
            Some(Association {
                coordinator: mac.coordinator_address()?,
                epoch: mac.epoch()?,
                short: mac.short_address()?,
            })
        })?;
        let (stage, message) = match resumption_key.filter(|_| !self.is_key_unknown) {
            Some(resumption_key) => {
                let cipher = ResumptionCipher {
                    aes: cx.platform.crypto().aes(),
                    key: &resumption_key,
                };
                let random = &mut || cx.platform.random();
                let (request, message) =
                    cipher.emit_request(association, self.challenge, random)?;
                (Stage::AwaitingResumed(request), message)
            }
            None => {
                let ephemeral = trust::SecretKey::ephemeral(&mut || cx.platform.random());
                let (initiator, message) = InitiatorWaitM2::new(cx.platform.crypto(), ephemeral)?;
                (Stage::AwaitingEdhoc2(initiator), message)
            }
        };
        self.stage = stage;
        Some(message)
    }

    /// Handles a message from the gateway. A voucher for a site epoch before `oldest_epoch` is
    /// rejected.
    #[inline(never)]
    pub(super) fn handle_message(
        &mut self,
        cx: &Context<'_>,
        resumption_key: Option<ResumptionKey>,
        oldest_epoch: u16,
        message: &[u8],
    ) -> Step {
        let (Some((kind, body)), Some(credentials)) = (MessageKind::parse(message), cx.credentials)
        else {
            return Step::Ignore;
        };
        let crypto = cx.platform.crypto();
        let step = match (&mut self.stage, kind, resumption_key) {
            (Stage::AwaitingResumed(request), MessageKind::ResumeReply, Some(resumption_key)) => {
                let cipher = ResumptionCipher {
                    aes: crypto.aes(),
                    key: &resumption_key,
                };
                cipher
                    .parse_reply(request, body)
                    .map(|keys| Step::Keys(keys, None))
            }
            (Stage::AwaitingResumed(_), MessageKind::Retry, _) => {
                body.first_chunk().map(|challenge| {
                    self.challenge = u16::from_be_bytes(*challenge);
                    Step::StartOver
                })
            }
            (Stage::AwaitingResumed(_), MessageKind::UnknownKey, _) => {
                self.is_key_unknown = true;
                Some(Step::StartOver)
            }
            (Stage::AwaitingEdhoc2(initiator), MessageKind::Edhoc2, _) => {
                let names = [&cx.declaration.site, &cx.declaration.node].map(|name| name.as_str());
                initiator
                    .handle_message_2(crypto, credentials, names, oldest_epoch, body)
                    .map(|(next, message)| {
                        let site_epoch = next.site_epoch;
                        self.stage = Stage::AwaitingEdhoc4(next);
                        Step::Send(message, site_epoch)
                    })
            }
            (Stage::AwaitingEdhoc4(next), MessageKind::Edhoc4, _) => {
                next.handle_message_4(crypto, body).map(|result| {
                    result.map_or_else(Step::Refused, |(resumption_key, keys)| {
                        Step::Keys(keys, Some(resumption_key))
                    })
                })
            }
            _ => Some(Step::Ignore),
        };
        step.unwrap_or(Step::Unauthentic)
    }
}
