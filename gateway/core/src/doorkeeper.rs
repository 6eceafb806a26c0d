//! The gateway's side of the handshakes: link keys for the nodes that the charter lists.

use dsme_lora::{ExtendedAddress, MAX_PAYLOAD, ShortAddress};
use icn_dsme::fragment::{self, Fragment, Reassembly};
use icn_dsme::{Refusal, RefusedNodes};
use micros::{Duration, Instant, count};
use trust::SecretKey;
use trust::handshake::edhoc::ResponderWaitM3;
use trust::handshake::resume::{ResumptionCipher, Association};
use trust::handshake::{ResumptionKey, MessageKind, MAX_MESSAGE, Message};
use trust::manage::{JoinCandidate, MAX_CANDIDATES};

use crate::Event;
use crate::context::Context;

/// EDHOC handshakes that can be under way. A further node gets no answer, and tries again.
const MAX_HANDSHAKES: usize = 8;

/// A handshake gives way to another node's after this many cycles.
const TIMEOUT_CYCLES: u64 = 2;

struct PendingHandshake {
    device: ShortAddress,
    state: ResponderWaitM3,
    expires: Instant,
    reassembly: Reassembly<MAX_MESSAGE>,
}

#[derive(Default)]
pub(crate) struct Authenticator {
    handshakes: heapless::Vec<PendingHandshake, MAX_HANDSHAKES>,
    /// The nodes that the charter lacks, or lists under another name than they claim. Oldest first.
    pub waiting: heapless::Vec<JoinCandidate, MAX_CANDIDATES>,
    /// The refusals for the next health report.
    pub refused: RefusedNodes,
}

impl Authenticator {
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        address: ExtendedAddress,
        payload: &[u8],
    ) {
        if self.step(cx, device, address, payload).is_none() {
            count(&mut cx.counters.failed_handshakes);
        }
    }

    #[inline(never)]
    fn step(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        address: ExtendedAddress,
        payload: &[u8],
    ) -> Option<()> {
        let message = match Fragment::parse(payload).ok()? {
            None => Message::from_slice(payload).ok()?,
            Some(fragment) => {
                let visit = self
                    .handshakes
                    .iter_mut()
                    .find(|visit| visit.device == device)?;
                visit.reassembly.add(&fragment).ok()?;
                let Some(whole) = visit.reassembly.packet() else {
                    return Some(());
                };
                Message::from_slice(whole).ok()?
            }
        };
        let answer = match MessageKind::parse(&message)? {
            (MessageKind::ResumeRequest, body) => resume(cx, device, address, body),
            (MessageKind::Edhoc1, body) => self.open(cx, device, body),
            (MessageKind::Edhoc3, body) => self.close(cx, device, address, body),
            _ => None,
        }?;
        let tag = cx.platform.random() as u16;
        cx.mac(|mac| {
            let frame = &mut [0; MAX_PAYLOAD][..mac.schedule().max_payload()];
            (0..fragment::count(answer.len(), frame.len())).try_for_each(|index| {
                mac.send_unsecured(device, fragment::emit(&answer, tag, index, frame).ok()?)
                    .ok()
            })
        })
    }

    fn open(&mut self, cx: &mut Context<'_>, device: ShortAddress, body: &[u8]) -> Option<Message> {
        self.handshakes.retain(|visit| visit.device != device);
        if self.handshakes.is_full() {
            let given_up = self.handshakes.iter().position(|visit| visit.expires <= cx.now)?;
            self.handshakes.remove(given_up);
        }
        let ephemeral = SecretKey::ephemeral(&mut || cx.platform.random());
        let header = cx.mandate()?.charter.header(cx.platform)?;
        let own = (
            &cx.settings.credentials.as_ref()?.secret,
            &cx.office.as_ref()?.key,
        );
        let (state, message) = ResponderWaitM3::handle_message_1(cx.platform.crypto(), own, &header, ephemeral, body)?;
        let patience: Duration = cx.mac(|mac| mac.schedule().multisuperframe() * TIMEOUT_CYCLES);
        self.handshakes.extend([PendingHandshake {
            device,
            state,
            expires: cx.now + patience,
            reassembly: Reassembly::EMPTY,
        }]);
        Some(message)
    }

    fn close(
        &mut self,
        cx: &mut Context<'_>,
        device: ShortAddress,
        address: ExtendedAddress,
        body: &[u8],
    ) -> Option<Message> {
        let at = self
            .handshakes
            .iter()
            .position(|visit| visit.device == device)?;
        let (deciding, applicant) = self.handshakes[at].state.handle_message_3(cx.platform.crypto(), body)?;
        self.handshakes.remove(at);
        let identity = Some(applicant.key.identity()).filter(|it| it.address() == address)?;
        self.waiting.retain(|other| other.key != applicant.key);
        let verdict = match cx.recognise(identity, &applicant.name) {
            Ok(input) => {
                let bond = ResumptionKey::derive(&cx.settings.credentials.as_ref()?.secret, &input);
                count(&mut cx.counters.handshakes);
                Ok((bond, cx.mac(|mac| mac.issue_keys(device))?))
            }
            Err(reason) => Err(reason),
        };
        if let Err(reason) = verdict {
            count(&mut cx.counters.refused_nodes);
            cx.platform.handle_event(Event::Refused {
                node: &applicant.name,
                reason,
            });
            self.refused.push(address, reason, &applicant.name);
        }
        let permit = cx.permit(address, &applicant.name);
        if let Err(Refusal::Unlisted | Refusal::WrongName) = permit {
            if self.waiting.is_full() {
                self.waiting.remove(0);
            }
            self.waiting.extend([applicant]);
        }
        deciding.emit_message_4(cx.platform.crypto(), &verdict)
    }
}

fn resume(cx: &mut Context<'_>, device: ShortAddress, address: ExtendedAddress, body: &[u8]) -> Option<Message> {
    let (secret, aes) = (
        &cx.settings.credentials.as_ref()?.secret,
        cx.platform.crypto().aes(),
    );
    let (place, challenge) = cx.mac(|mac| {
        let place = Association {
            coordinator: mac.address(),
            epoch: mac.epoch(),
            short: device,
        };
        Some((place, mac.key_generation(device)?))
    })?;
    let mut found = None;
    cx.find_bond(address, &mut |input| {
        let bond = ResumptionKey::derive(secret, &input);
        let request = ResumptionCipher { aes, key: &bond }.parse_request(place, body);
        found = request.map(|request| (bond, request));
        found.is_some()
    });
    match found {
        None => MessageKind::UnknownKey.emit(&[]),
        Some((_, request)) if request.challenge != challenge => {
            MessageKind::Retry.emit(&challenge.to_be_bytes())
        }
        Some((bond, request)) => {
            let keys = cx.mac(|mac| mac.issue_keys(device))?;
            count(&mut cx.counters.resumptions);
            ResumptionCipher { aes, key: &bond }.emit_reply(&request, &keys, &mut || cx.platform.random())
        }
    }
}
