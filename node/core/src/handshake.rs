//! Getting link keys: from the bond with a gateway if there is one, else by EDHOC.

use dsme_lora::LinkKeys;
use icn_dsme::Refusal;
use trust::handshake::edhoc::{InitiatorWaitM4, InitiatorWaitM2};
use trust::handshake::resume::{ResumptionCipher, Association, Request};
use trust::handshake::{ResumptionKey, MessageKind, Message};

use crate::context::Context;

/// What the node waits for.
#[derive(Debug)]
enum Stage {
    Idle,
    AwaitingResumed(Request),
    AwaitingEdhoc2(InitiatorWaitM2),
    AwaitingEdhoc4(InitiatorWaitM4),
}

pub(crate) enum Step {
    /// The message is not the one that is awaited.
    Ignore,
    /// It does not prove that it is from a gateway of the site.
    Unauthentic,
    StartOver,
    /// The gateway has shown a voucher for this site epoch.
    Send(Message, u16),
    Keys(LinkKeys, Option<ResumptionKey>),
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Handshake {
    stage: Stage,
    challenge: u16,
    /// The gateway says that it shares no bond. Anybody could say so, so the bond is kept.
    is_key_unknown: bool,
}

impl Handshake {
    pub(crate) const NEW: Self = Self {
        stage: Stage::Idle,
        challenge: 0,
        is_key_unknown: false,
    };

    /// The first message of a new try.
    #[inline(never)]
    pub(crate) fn start(&mut self, cx: &mut Context<'_>, bond: Option<ResumptionKey>) -> Option<Message> {
        let place = cx.mac(|mac| {
            Some(Association {
                coordinator: mac.coordinator_address()?,
                epoch: mac.epoch()?,
                short: mac.short_address()?,
            })
        })?;
        let (stage, message) = match bond.filter(|_| !self.is_key_unknown) {
            Some(bond) => {
                let channel = ResumptionCipher {
                    aes: cx.platform.crypto().aes(),
                    key: &bond,
                };
                let random = &mut || cx.platform.random();
                let (request, message) = channel.emit_request(place, self.challenge, random)?;
                (Stage::AwaitingResumed(request), message)
            }
            None => {
                let ephemeral = trust::SecretKey::ephemeral(&mut || cx.platform.random());
                let (opening, message) = InitiatorWaitM2::new(cx.platform.crypto(), ephemeral)?;
                (Stage::AwaitingEdhoc2(opening), message)
            }
        };
        self.stage = stage;
        Some(message)
    }

    #[inline(never)]
    pub(crate) fn handle_message(
        &mut self,
        cx: &Context<'_>,
        bond: Option<ResumptionKey>,
        oldest_epoch: u16,
        message: &[u8],
    ) -> Step {
        let (Some((kind, body)), Some(own)) = (MessageKind::parse(message), cx.credentials) else {
            return Step::Ignore;
        };
        let crypto = cx.platform.crypto();
        let step = match (&mut self.stage, kind, bond) {
            (Stage::AwaitingResumed(request), MessageKind::ResumeReply, Some(bond)) => {
                let channel = ResumptionCipher {
                    aes: crypto.aes(),
                    key: &bond,
                };
                channel
                    .parse_reply(request, body)
                    .map(|keys| Step::Keys(keys, None))
            }
            (Stage::AwaitingResumed(_), MessageKind::Retry, _) => body.first_chunk().map(|challenge| {
                self.challenge = u16::from_be_bytes(*challenge);
                Step::StartOver
            }),
            (Stage::AwaitingResumed(_), MessageKind::UnknownKey, _) => {
                self.is_key_unknown = true;
                Some(Step::StartOver)
            }
            (Stage::AwaitingEdhoc2(opening), MessageKind::Edhoc2, _) => {
                let names = [&cx.declaration.site, &cx.declaration.node].map(|name| name.as_str());
                opening
                    .handle_message_2(crypto, own, names, oldest_epoch, body)
                    .map(|(closing, message)| {
                        let site_epoch = closing.site_epoch;
                        self.stage = Stage::AwaitingEdhoc4(closing);
                        Step::Send(message, site_epoch)
                    })
            }
            (Stage::AwaitingEdhoc4(closing), MessageKind::Edhoc4, _) => {
                closing.handle_message_4(crypto, body).map(|verdict| {
                    verdict.map_or_else(Step::Refused, |(bond, keys)| Step::Keys(keys, Some(bond)))
                })
            }
            _ => Some(Step::Ignore),
        };
        step.unwrap_or(Step::Unauthentic)
    }
}
