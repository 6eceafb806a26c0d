//! The gateway's side of the handshakes, which give link keys to the nodes that the access list
//! admits.
//!
//! A node's first handshake is EDHOC (RFC 9528), with the gateway as the responder. It also gives
//! the node a *resumption key*, with which later handshakes need only AES. The gateway stores no
//! such key: it derives each from its own secret key and the node's entry in the access list.

use dsme_lora::{ExtendedAddress, MAX_PAYLOAD, ShortAddress};
use icn_dsme::Refusal;
use icn_dsme::fragment::{self, Fragment, Reassembly};
use micros::{Duration, Instant, count};
use trust::SecretKey;
use trust::handshake::edhoc::ResponderWaitM3;
use trust::handshake::resume::{Association, ResumptionCipher};
use trust::handshake::{MAX_MESSAGE, Message, MessageKind, ResumptionKey};

use super::refusals::RefusalLog;
use crate::context::Context;
use crate::security::{GatewayIdentity, authorisation};

/// The most EDHOC handshakes that can be under way. A further node gets no answer, and tries again.
const MAX_HANDSHAKES: usize = 8;

/// After this many multisuperframes, a handshake may be evicted by another node's.
const TIMEOUT_MULTISUPERFRAMES: u64 = 2;

/// An EDHOC handshake that has sent message 2, and waits for message 3.
struct PendingHandshake {
    device: ShortAddress,
    state: ResponderWaitM3,
    expires: Instant,
    /// Collects the fragments of message 3, the only message that may need several frames.
    reassembly: Reassembly<MAX_MESSAGE>,
}

/// Answers the handshake messages of nodes.
#[derive(Default)]
pub(crate) struct Authenticator {
    handshakes: heapless::Vec<PendingHandshake, MAX_HANDSHAKES>,
}

impl Authenticator {
    /// Handles an unsecured frame, which holds a handshake message or a fragment of one.
    pub(crate) fn handle_frame(
        &mut self,
        cx: &mut Context<'_>,
        gateway: &GatewayIdentity,
        refusals: &mut RefusalLog,
        device: ShortAddress,
        address: ExtendedAddress,
        payload: &[u8],
    ) {
        if (self.try_answer(cx, gateway, refusals, device, address, payload)).is_none() {
            count(&mut cx.counters.failed_handshakes);
        }
    }

    /// Reassembles a message and queues the reply. Returns `None` on any failure.
    #[inline(never)]
    fn try_answer(
        &mut self,
        cx: &mut Context<'_>,
        gateway: &GatewayIdentity,
        refusals: &mut RefusalLog,
        device: ShortAddress,
        address: ExtendedAddress,
        payload: &[u8],
    ) -> Option<()> {
        let message = match Fragment::parse(payload).ok()? {
            None => Message::from_slice(payload).ok()?,
            Some(fragment) => {
                let handshake = self.handshakes.iter_mut().find(|it| it.device == device)?;
                handshake.reassembly.add(&fragment).ok()?;
                let Some(whole) = handshake.reassembly.packet() else {
                    return Some(());
                };
                Message::from_slice(whole).ok()?
            }
        };
        let reply = match MessageKind::parse(&message)? {
            (MessageKind::ResumeRequest, body) => resume(cx, gateway, device, address, body),
            (MessageKind::Edhoc1, body) => self.handle_message_1(cx, gateway, device, body),
            (MessageKind::Edhoc3, body) => {
                self.handle_message_3(cx, gateway, refusals, device, address, body)
            }
            _ => None,
        }?;
        send_unsecured(cx, device, &reply)
    }

    /// Starts an EDHOC handshake, and returns message 2.
    fn handle_message_1(
        &mut self,
        cx: &mut Context<'_>,
        gateway: &GatewayIdentity,
        device: ShortAddress,
        body: &[u8],
    ) -> Option<Message> {
        self.handshakes.retain(|it| it.device != device);
        if self.handshakes.is_full() {
            let expired = self.handshakes.iter().position(|it| it.expires <= cx.now)?;
            self.handshakes.remove(expired);
        }
        let ephemeral = SecretKey::ephemeral(&mut || cx.platform.random());
        let header = gateway.access_list()?.header(cx.platform)?;
        let own = (&cx.settings.credentials.as_ref()?.secret, gateway.key()?);
        let (state, message_2) =
            ResponderWaitM3::handle_message_1(cx.platform.crypto(), own, &header, ephemeral, body)?;
        let multisuperframe: Duration = cx.mac(|mac| mac.schedule().multisuperframe());
        self.handshakes.extend([PendingHandshake {
            device,
            state,
            expires: cx.now + multisuperframe * TIMEOUT_MULTISUPERFRAMES,
            reassembly: Reassembly::EMPTY,
        }]);
        Some(message_2)
    }

    /// Completes an EDHOC handshake, and returns message 4, which holds the keys or a refusal.
    fn handle_message_3(
        &mut self,
        cx: &mut Context<'_>,
        gateway: &GatewayIdentity,
        refusals: &mut RefusalLog,
        device: ShortAddress,
        address: ExtendedAddress,
        body: &[u8],
    ) -> Option<Message> {
        let at = self.handshakes.iter().position(|it| it.device == device)?;
        let (responder, node) =
            (self.handshakes[at].state).handle_message_3(cx.platform.crypto(), body)?;
        self.handshakes.remove(at);
        let identity = Some(node.key.identity()).filter(|it| it.address() == address)?;
        refusals.remove_candidate_by_key(&node.key);
        let result = match authorisation::admit(cx, gateway, identity, &node.name) {
            Ok(input) => {
                let key = ResumptionKey::derive(&cx.settings.credentials.as_ref()?.secret, &input);
                count(&mut cx.counters.handshakes);
                Ok((key, cx.mac(|mac| mac.issue_keys(device))?))
            }
            Err(reason) => {
                count(&mut cx.counters.refused_nodes);
                refusals.record(cx, address, &node.name, reason);
                Err(reason)
            }
        };
        // A node that is listed under another name gets its keys, but will not be able to register.
        let permit = authorisation::permit(cx, gateway, address, &node.name);
        if let Err(Refusal::Unlisted | Refusal::WrongName) = permit {
            refusals.add_candidate(node);
        }
        responder.emit_message_4(cx.platform.crypto(), &result)
    }
}

/// Answers a request to resume in one of three ways: with new link keys, with the challenge that
/// the request must contain, or with `UnknownKey` if no resumption key authenticates the request.
fn resume(
    cx: &mut Context<'_>,
    gateway: &GatewayIdentity,
    device: ShortAddress,
    address: ExtendedAddress,
    body: &[u8],
) -> Option<Message> {
    let secret = &cx.settings.credentials.as_ref()?.secret;
    let aes = cx.platform.crypto().aes();
    let (association, challenge) = cx.mac(|mac| {
        let association = Association {
            coordinator: mac.address(),
            epoch: mac.epoch(),
            short: device,
        };
        Some((association, mac.key_generation(device)?))
    })?;
    let mut found = None;
    authorisation::find_resumption_input(cx, gateway, address, &mut |input| {
        let key = ResumptionKey::derive(secret, &input);
        let request = ResumptionCipher { aes, key: &key }.parse_request(association, body);
        found = request.map(|request| (key, request));
        found.is_some()
    });
    match found {
        None => MessageKind::UnknownKey.emit(&[]),
        // The challenge changes with each issue of keys, so that a request cannot be replayed.
        Some((_, request)) if request.challenge != challenge => {
            MessageKind::Retry.emit(&challenge.to_be_bytes())
        }
        Some((key, request)) => {
            let link_keys = cx.mac(|mac| mac.issue_keys(device))?;
            count(&mut cx.counters.resumptions);
            let cipher = ResumptionCipher { aes, key: &key };
            cipher.emit_reply(&request, &link_keys, &mut || cx.platform.random())
        }
    }
}

/// Queues a handshake message in as many unsecured frames as it needs.
fn send_unsecured(cx: &mut Context<'_>, device: ShortAddress, message: &[u8]) -> Option<()> {
    let tag = cx.platform.random() as u16;
    cx.mac(|mac| {
        let frame = &mut [0; MAX_PAYLOAD][..mac.schedule().max_payload()];
        (0..fragment::count(message.len(), frame.len())).try_for_each(|index| {
            let payload = fragment::emit(message, tag, index, frame).ok()?;
            mac.send_unsecured(device, payload).ok()
        })
    })
}
