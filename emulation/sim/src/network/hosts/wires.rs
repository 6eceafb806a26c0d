//! Connects each host to the forwarder, and counts the packets that cross the wires.

use micros::Instant;
use ndn::{FaceId, NameBuf};

use super::packet_counter::PacketCounter;
use crate::model::random::{Purpose, Random};
use crate::model::wire::Wire;
use crate::run_log::RunLog;
use crate::scenario::Scenario;

/// A host that is connected to the forwarder by a wire of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Gateway(usize),
    Consumer,
    Sink,
    Producer,
    Operator,
}

impl Peer {
    /// Returns the peer's face at the forwarder.
    pub(super) fn face(self) -> FaceId {
        FaceId(self.index() as u32)
    }

    /// Returns the index of the peer's wires, which is also the id of its face.
    fn index(self) -> usize {
        match self {
            Self::Gateway(0) => 0,
            Self::Consumer => 1,
            Self::Sink => 2,
            Self::Producer => 3,
            Self::Operator => 4,
            Self::Gateway(index) => 4 + index,
        }
    }
}

/// A wire in each direction between the forwarder and each [`Peer`].
pub(super) struct Wires {
    to_forwarder: Vec<Wire>,
    from_forwarder: Vec<Wire>,
    counter: PacketCounter,
}

impl Wires {
    /// Creates the wires. `sink` is the prefix that gateways push readings to.
    pub(super) fn new(scenario: &Scenario, sink: NameBuf) -> Self {
        let wires = |direction: usize| {
            // Each wire has a random stream of its own. The streams are numbered so that adding a
            // gateway does not change those of the other wires.
            let stream = |index: usize| index / 4 * 8 + direction * 4 + index % 4;
            let random = |index| Random::new(scenario.seed, Purpose::Wire, stream(index));
            let peers = 0..Peer::Operator.index() + scenario.gateway_instances.len();
            Vec::from_iter(peers.map(|index| Wire::new(scenario.wire, random(index))))
        };
        Self {
            to_forwarder: wires(0),
            from_forwarder: wires(1),
            counter: PacketCounter::new(sink),
        }
    }

    /// Connects or cuts every wire.
    pub(super) fn set_up(&mut self, is_up: bool) {
        let wires = self.to_forwarder.iter_mut().chain(&mut self.from_forwarder);
        wires.for_each(|wire| wire.set_up(is_up));
    }

    /// Returns when the next packet arrives at the end of any wire.
    pub(super) fn next_at(&self) -> Instant {
        let wires = self.to_forwarder.iter().chain(&self.from_forwarder);
        wires.map(Wire::next_at).fold(Instant::NEVER, Instant::min)
    }

    /// Counts a peer's packet, and sends it to the forwarder.
    pub(super) fn send_to_forwarder(
        &mut self,
        now: Instant,
        from: Peer,
        packet: Vec<u8>,
        log: &mut RunLog,
    ) {
        let counts = match from {
            Peer::Gateway(_) => &mut log.transmissions.gateway,
            _ => &mut log.transmissions.consumer,
        };
        self.counter.count(counts, &packet);
        self.to_forwarder[from.index()].send(now, packet);
    }

    /// Counts a packet of the forwarder, and sends it to the peer on this face.
    pub(super) fn send_to_peer(
        &mut self,
        now: Instant,
        face: FaceId,
        packet: Vec<u8>,
        log: &mut RunLog,
    ) {
        self.counter
            .count(&mut log.transmissions.forwarder, &packet);
        self.from_forwarder[face.0 as usize].send(now, packet);
    }

    /// Sends a peer a packet from a forwarder in another process. The packet is not counted here.
    pub(super) fn inject(&mut self, now: Instant, to: Peer, packet: Vec<u8>) {
        self.from_forwarder[to.index()].send(now, packet);
    }

    /// Takes a packet that has reached the forwarder, with its face. Lower faces come first.
    pub(super) fn pop_at_forwarder(&mut self, now: Instant) -> Option<(FaceId, Vec<u8>)> {
        let mut wires = (0..).map(FaceId).zip(&mut self.to_forwarder);
        wires.find_map(|(face, wire)| Some((face, wire.pop(now)?)))
    }

    /// Takes a packet that has reached a peer.
    pub(super) fn pop_at(&mut self, now: Instant, peer: Peer) -> Option<Vec<u8>> {
        self.from_forwarder[peer.index()].pop(now)
    }
}
