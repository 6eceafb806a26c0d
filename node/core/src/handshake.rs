//! Getting link keys: from the bond with a gateway if there is one, else by EDHOC.

use dsme_lora::LinkKeys;
use icn_dsme::Refusal;
use trust::handshake::edhoc::{Closing, Opening};
use trust::handshake::resume::{Channel, Place, Request};
use trust::handshake::{Bond, Kind, Message};

use crate::link::Context;

/// What the node waits for.
#[derive(Debug)]
enum Stage {
    Nothing,
    Resumed(Request),
    Edhoc2(Opening),
    Edhoc4(Closing),
}

pub(crate) enum Step {
    /// The message is not the one that is awaited.
    Ignore,
    /// It does not prove that it is from a gateway of the site.
    Distrust,
    StartOver,
    /// The gateway has shown a voucher for this site epoch.
    Send(Message, u16),
    Keys(LinkKeys, Option<Bond>),
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Handshake {
    stage: Stage,
    challenge: u16,
    /// The gateway says that it shares no bond. Anybody could say so, so the bond is kept.
    is_unknown: bool,
}

impl Handshake {
    pub(crate) const NEW: Self = Self {
        stage: Stage::Nothing,
        challenge: 0,
        is_unknown: false,
    };

    /// The first message of a new try.
    #[inline(never)]
    pub(crate) fn start(&mut self, cx: &mut Context<'_>, bond: Option<Bond>) -> Option<Message> {
        let place = cx.mac(|mac| {
            Some(Place {
                coordinator: mac.coordinator()?,
                epoch: mac.epoch()?,
                short: mac.short()?,
            })
        })?;
        let (stage, message) = match bond.filter(|_| !self.is_unknown) {
            Some(bond) => {
                let channel = Channel {
                    aes: cx.port.crypto().aes(),
                    bond: &bond,
                };
                let random = &mut || cx.port.random();
                let (request, message) = channel.request(place, self.challenge, random)?;
                (Stage::Resumed(request), message)
            }
            None => {
                let ephemeral = trust::SecretKey::draw(&mut || cx.port.random());
                let (opening, message) = Opening::new(cx.port.crypto(), ephemeral)?;
                (Stage::Edhoc2(opening), message)
            }
        };
        self.stage = stage;
        Some(message)
    }

    #[inline(never)]
    pub(crate) fn receive(
        &mut self,
        cx: &Context<'_>,
        bond: Option<Bond>,
        oldest_epoch: u16,
        message: &[u8],
    ) -> Step {
        let (Some((kind, body)), Some(own)) = (Kind::parse(message), cx.credentials) else {
            return Step::Ignore;
        };
        let crypto = cx.port.crypto();
        let step = match (&mut self.stage, kind, bond) {
            (Stage::Resumed(request), Kind::Resumed, Some(bond)) => {
                let channel = Channel {
                    aes: crypto.aes(),
                    bond: &bond,
                };
                channel
                    .read_reply(request, body)
                    .map(|keys| Step::Keys(keys, None))
            }
            (Stage::Resumed(_), Kind::Retry, _) => body.first_chunk().map(|challenge| {
                self.challenge = u16::from_be_bytes(*challenge);
                Step::StartOver
            }),
            (Stage::Resumed(_), Kind::Unknown, _) => {
                self.is_unknown = true;
                Some(Step::StartOver)
            }
            (Stage::Edhoc2(opening), Kind::Edhoc2, _) => {
                let names = [&cx.declaration.site, &cx.declaration.node].map(|name| name.as_str());
                opening
                    .proceed(crypto, own, names, oldest_epoch, body)
                    .map(|(closing, message)| {
                        let site_epoch = closing.site_epoch;
                        self.stage = Stage::Edhoc4(closing);
                        Step::Send(message, site_epoch)
                    })
            }
            (Stage::Edhoc4(closing), Kind::Edhoc4, _) => {
                closing.finish(crypto, body).map(|verdict| {
                    verdict.map_or_else(Step::Refused, |(bond, keys)| Step::Keys(keys, Some(bond)))
                })
            }
            _ => Some(Step::Ignore),
        };
        step.unwrap_or(Step::Distrust)
    }
}
