//! Simulates an intruder on the wire between a gateway and its forwarder.

use icn_dsme::push::{Acknowledgement, Trigger};
use micros::{Duration, Instant};
use ndn::{Data, Frame, NameBuf, Packet, Signer, signature_type};
use trust::SinkKey;

use super::forgery::flip_bit;
use crate::model::random::Random;
use crate::network::hosts::sink_prefix;
use crate::scenario::{IntruderSpec, Scenario, WireAttack};

/// A buffer of this length holds any packet that a gateway sends.
const BUFFER_LEN: usize = 2 * lora_icn_gateway::MAX_PACKET;

/// The FreshnessPeriod of altered Data, which is long so that caches keep the forgery.
const FRESHNESS: Duration = Duration::from_secs(365 * 86_400);

/// What a tap does with a packet from the gateway.
pub(crate) enum TapOutput {
    /// This packet, the original or a forgery, goes on to the forwarder.
    Forward(Vec<u8>),
    /// This packet goes back to the gateway, and the original is dropped.
    Reply(Vec<u8>),
}

/// An intruder that alters Data or forges the sink's acknowledgements.
pub(crate) struct Tap {
    attack: WireAttack,
    spec: IntruderSpec,
    sink: NameBuf,
    random: Random,
    /// The number of packets forged.
    pub packets_forged: u64,
}

impl Tap {
    pub(crate) fn new(
        attack: WireAttack,
        spec: IntruderSpec,
        scenario: &Scenario,
        random: Random,
    ) -> Self {
        Self {
            attack,
            spec,
            sink: sink_prefix(scenario),
            random,
            packets_forged: 0,
        }
    }

    /// Passes a packet from the gateway on, or replaces it with a forgery.
    pub(crate) fn pass(&mut self, now: Instant, packet: Vec<u8>) -> TapOutput {
        let attacks = self.spec.active.contains(&now) && self.random.chance(self.spec.probability);
        let forged = attacks.then(|| self.forge(&packet)).flatten();
        self.packets_forged += u64::from(forged.is_some());
        forged.unwrap_or(TapOutput::Forward(packet))
    }

    /// Returns the forgery for a packet, or `None` if the attack does not apply to it.
    fn forge(&mut self, packet: &[u8]) -> Option<TapOutput> {
        let frame = Frame::parse(packet).ok().filter(|it| it.nack.is_none())?;
        let buffer = &mut [0; BUFFER_LEN];
        match (self.attack, frame.packet) {
            (WireAttack::AlterData, Packet::Data(data)) => {
                let wire = self.alter(&data)?;
                let packet = Frame::emit(&wire, None, frame.pit_token, buffer).ok()?;
                Some(TapOutput::Forward(packet.into()))
            }
            (WireAttack::ForgeAck, Packet::Interest(interest)) => {
                Trigger::parse(&interest, self.sink.as_name())?;
                let guess = SinkKey(std::array::from_fn(|_| self.random.bits() as u8));
                let hmac = guess.hmac();
                let signer = match self.random.chance(0.5) {
                    true => Signer::Key(&hmac),
                    false => Signer::Digest,
                };
                let ack = Acknowledgement { missing: None }.emit(interest.name, signer, buffer);
                Some(TapOutput::Reply(ack.ok()?.into()))
            }
            _ => None,
        }
    }

    /// Flips a bit of the innermost Content, and recomputes every digest. A signature that was made
    /// with a key is kept half of the time, and is otherwise replaced with a digest.
    fn alter(&mut self, data: &Data<'_>) -> Option<Vec<u8>> {
        let mut content = data.content.to_vec();
        match Data::parse(data.content) {
            Ok(inner) => content = self.alter(&inner)?,
            Err(_) => flip_bit(&mut content, self.random.bits())?,
        }
        let has_key = data.signature().info.kind != signature_type::DIGEST_SHA256;
        if has_key && content.len() == data.content.len() && self.random.chance(0.5) {
            let at = data.content.as_ptr().addr() - data.wire().as_ptr().addr();
            let mut wire = data.wire().to_vec();
            wire[at..at + content.len()].copy_from_slice(&content);
            return Some(wire);
        }
        let mut copy = *data;
        (copy.content, copy.freshness) = (&content, Some(FRESHNESS));
        let buffer = &mut [0; BUFFER_LEN];
        copy.emit(Signer::Digest, buffer).ok().map(Vec::from)
    }
}
