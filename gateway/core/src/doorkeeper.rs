//! The gateway's side of the handshakes: link keys for the nodes that the charter lists.

use dsme_lora::{Extended, MAX_PAYLOAD, Short};
use icn_dsme::fragment::{self, Fragment, Reassembly};
use icn_dsme::{Refusal, RefusedNodes};
use micros::{Duration, Instant, count};
use trust::SecretKey;
use trust::handshake::edhoc::Answering;
use trust::handshake::resume::{Channel, Place};
use trust::handshake::{Bond, Kind, MAX_MESSAGE, Message};
use trust::manage::{Applicant, WAITING};

use crate::Event;
use crate::context::Context;

/// EDHOC handshakes that can be under way. A further node gets no answer, and tries again.
const VISITS: usize = 8;

/// A handshake gives way to another node's after this many cycles.
const PATIENCE_CYCLES: u64 = 2;

struct Visit {
    device: Short,
    state: Answering,
    until: Instant,
    reassembly: Reassembly<MAX_MESSAGE>,
}

#[derive(Default)]
pub(crate) struct Doorkeeper {
    visits: heapless::Vec<Visit, VISITS>,
    /// The nodes that the charter lacks, or lists under another name than they claim. Oldest first.
    pub waiting: heapless::Vec<Applicant, WAITING>,
    /// The refusals for the next health report.
    pub refused: RefusedNodes,
}

impl Doorkeeper {
    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        device: Short,
        address: Extended,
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
        device: Short,
        address: Extended,
        payload: &[u8],
    ) -> Option<()> {
        let message = match Fragment::parse(payload).ok()? {
            None => Message::from_slice(payload).ok()?,
            Some(fragment) => {
                let visit = self
                    .visits
                    .iter_mut()
                    .find(|visit| visit.device == device)?;
                visit.reassembly.add(&fragment).ok()?;
                let Some(whole) = visit.reassembly.packet() else {
                    return Some(());
                };
                Message::from_slice(whole).ok()?
            }
        };
        let answer = match Kind::parse(&message)? {
            (Kind::Resume, body) => resume(cx, device, address, body),
            (Kind::Edhoc1, body) => self.open(cx, device, body),
            (Kind::Edhoc3, body) => self.close(cx, device, address, body),
            _ => None,
        }?;
        let tag = cx.port.random() as u16;
        cx.mac(|mac| {
            let frame = &mut [0; MAX_PAYLOAD][..mac.schedule().max_payload()];
            (0..fragment::count(answer.len(), frame.len())).try_for_each(|index| {
                mac.send_open(device, fragment::emit(&answer, tag, index, frame).ok()?)
                    .ok()
            })
        })
    }

    fn open(&mut self, cx: &mut Context<'_>, device: Short, body: &[u8]) -> Option<Message> {
        self.visits.retain(|visit| visit.device != device);
        if self.visits.is_full() {
            let given_up = self.visits.iter().position(|visit| visit.until <= cx.now)?;
            self.visits.remove(given_up);
        }
        let ephemeral = SecretKey::draw(&mut || cx.port.random());
        let header = cx.mandate()?.charter.header(cx.port)?;
        let own = (
            &cx.settings.credentials.as_ref()?.secret,
            &cx.office.as_ref()?.key,
        );
        let (state, message) = Answering::new(cx.port.crypto(), own, &header, ephemeral, body)?;
        let patience: Duration = cx.mac(|mac| mac.schedule().cycle() * PATIENCE_CYCLES);
        self.visits.extend([Visit {
            device,
            state,
            until: cx.now + patience,
            reassembly: Reassembly::EMPTY,
        }]);
        Some(message)
    }

    fn close(
        &mut self,
        cx: &mut Context<'_>,
        device: Short,
        address: Extended,
        body: &[u8],
    ) -> Option<Message> {
        let at = self
            .visits
            .iter()
            .position(|visit| visit.device == device)?;
        let (deciding, applicant) = self.visits[at].state.verify(cx.port.crypto(), body)?;
        self.visits.remove(at);
        let identity = Some(applicant.key.identity()).filter(|it| it.address() == address)?;
        self.waiting.retain(|other| other.key != applicant.key);
        let verdict = match cx.recognise(identity, &applicant.name) {
            Ok(input) => {
                let bond = Bond::between(&cx.settings.credentials.as_ref()?.secret, &input);
                count(&mut cx.counters.handshakes);
                Ok((bond, cx.mac(|mac| mac.grant(device))?))
            }
            Err(reason) => Err(reason),
        };
        if let Err(reason) = verdict {
            count(&mut cx.counters.refused_nodes);
            cx.port.event(Event::Refused {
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
        deciding.conclude(cx.port.crypto(), &verdict)
    }
}

fn resume(cx: &mut Context<'_>, device: Short, address: Extended, body: &[u8]) -> Option<Message> {
    let (secret, aes) = (
        &cx.settings.credentials.as_ref()?.secret,
        cx.port.crypto().aes(),
    );
    let (place, challenge) = cx.mac(|mac| {
        let place = Place {
            coordinator: mac.address(),
            epoch: mac.epoch(),
            short: device,
        };
        Some((place, mac.challenge(device)?))
    })?;
    let mut found = None;
    cx.find_bond(address, &mut |input| {
        let bond = Bond::between(secret, &input);
        let request = Channel { aes, bond: &bond }.read_request(place, body);
        found = request.map(|request| (bond, request));
        found.is_some()
    });
    match found {
        None => Kind::Unknown.message(&[]),
        Some((_, request)) if request.challenge != challenge => {
            Kind::Retry.message(&challenge.to_be_bytes())
        }
        Some((bond, request)) => {
            let keys = cx.mac(|mac| mac.grant(device))?;
            count(&mut cx.counters.resumptions);
            Channel { aes, bond: &bond }.reply(&request, &keys, &mut || cx.port.random())
        }
    }
}
