//! Packet builders, and a router on virtual time.

use micros::{Duration, Instant};
use ndn::{
    Capacity, Counters, Data, FaceConfig, FaceId, Frame, Interest, MAX_PACKET, NackReason, NameBuf,
    Outgoing, Packet, Policy, Router, Signer,
};

pub(crate) const A: FaceId = FaceId(1);
pub(crate) const B: FaceId = FaceId(2);
pub(crate) const UP: FaceId = FaceId(3);
pub(crate) const OTHER: FaceId = FaceId(4);
pub(crate) const REMOTE: FaceId = FaceId(5);

pub(crate) const SMALL: Capacity = Capacity {
    pit_entries: 64,
    pit_bytes: 12_000,
    cs_entries: 64,
    cs_bytes: 12_000,
};

pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(16)).collect();
    digits.chunks(2).map(|d| (d[0] << 4 | d[1]) as u8).collect()
}

pub(crate) fn name(uri: &str) -> NameBuf<1024> {
    uri.parse().unwrap()
}

pub(crate) fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

pub(crate) fn interest(uri: &str, nonce: u32) -> Vec<u8> {
    interest_with(uri, nonce, |_| {})
}

pub(crate) fn interest_with(uri: &str, nonce: u32, change: impl FnOnce(&mut Interest)) -> Vec<u8> {
    let name = name(uri);
    let mut interest = Interest::new(name.as_name());
    interest.nonce = Some(nonce.to_be_bytes());
    interest.lifetime = Some(secs(4));
    change(&mut interest);
    interest.emit(&mut [0; MAX_PACKET]).unwrap().into()
}

pub(crate) fn data(uri: &str, content: &[u8]) -> Vec<u8> {
    data_with(uri, content, |_| {})
}

pub(crate) fn data_with(uri: &str, content: &[u8], change: impl FnOnce(&mut Data)) -> Vec<u8> {
    let name = name(uri);
    let mut data = Data::new(name.as_name(), content);
    change(&mut data);
    let buffer = &mut [0; MAX_PACKET];
    data.emit(Signer::Digest, buffer).unwrap().into()
}

pub(crate) fn wrap(packet: &[u8], nack: Option<NackReason>, token: Option<&[u8]>) -> Vec<u8> {
    let buffer = &mut [0; MAX_PACKET];
    Frame::emit(packet, nack, token, buffer).unwrap().into()
}

pub(crate) fn nack(interest: &[u8], reason: NackReason) -> Vec<u8> {
    wrap(interest, Some(reason), None)
}

pub(crate) fn parse_interest(wire: &[u8]) -> Interest<'_> {
    match Frame::parse(wire).unwrap().packet {
        Packet::Interest(interest) => interest,
        Packet::Data(data) => panic!("expected an Interest, not Data {}", data.name),
    }
}

/// The packets that the router sent, each with its face, as encoded for the link.
pub(crate) type Sent = Vec<(FaceId, Vec<u8>)>;

pub(crate) fn faces(sent: &Sent) -> Vec<FaceId> {
    sent.iter().map(|(face, _)| *face).collect()
}

pub(crate) fn collect(sent: &mut Sent) -> impl FnMut(Outgoing) {
    |outgoing| sent.push((outgoing.face, outgoing.to_vec()))
}

pub(crate) struct Bench {
    pub router: Router,
    pub now: Instant,
}

impl Bench {
    /// Small tables, and everything routed to `UP`.
    pub(crate) fn new(policy: Policy) -> Self {
        let mut bench = Self::without_routes(policy, SMALL);
        bench.route("/", UP);
        bench
    }

    pub(crate) fn without_routes(policy: Policy, capacity: Capacity) -> Self {
        let mut router = Router::new(policy, capacity, 1);
        for face in [A, B, UP, OTHER] {
            router.add_face(face, FaceConfig::LOCAL);
        }
        router.add_face(REMOTE, FaceConfig::REMOTE);
        let now = Instant::ZERO;
        Self { router, now }
    }

    pub(crate) fn route(&mut self, prefix: &str, face: FaceId) {
        assert!(self.router.add_route(name(prefix).as_name(), face));
    }

    pub(crate) fn send(&mut self, from: FaceId, wire: &[u8]) -> Sent {
        let mut sent = Sent::new();
        self.router
            .handle(self.now, from, wire, &mut collect(&mut sent));
        sent
    }

    /// Runs every deadline up to `millis`, and returns the packets sent, with their times in
    /// milliseconds.
    pub(crate) fn run_until(&mut self, millis: u64) -> Vec<(u64, FaceId, Vec<u8>)> {
        let end = Instant::ZERO + Duration::from_millis(millis);
        let mut all = Vec::new();
        loop {
            let mut sent = Sent::new();
            let next = self.router.poll(self.now, &mut collect(&mut sent));
            assert!(next > self.now, "poll left something due");
            let at = self.now.as_micros() / 1000;
            all.extend(sent.into_iter().map(|(face, wire)| (at, face, wire)));
            if self.now == end {
                return all;
            }
            self.now = next.min(end);
        }
    }

    /// Brings a Data into the cache the ordinary way.
    pub(crate) fn fetch(&mut self, data: &[u8]) {
        let uri = Data::parse(data).unwrap().name.to_string();
        assert_eq!(self.send(OTHER, &interest(&uri, u32::MAX))[0].0, UP);
        assert!(self.send(UP, data).contains(&(OTHER, data.into())));
    }

    pub(crate) fn counters(&self) -> Counters {
        *self.router.forwarder().counters()
    }

    pub(crate) fn pending(&self) -> usize {
        self.router.forwarder().pit_occupancy().entries
    }

    pub(crate) fn assert_pit_is_empty(&mut self) {
        let pit = self.router.forwarder().pit_occupancy();
        assert_eq!((pit.entries, pit.bytes), (0, 0));
        assert_eq!(self.router.poll(self.now, &mut |_| {}), Instant::NEVER);
    }
}
