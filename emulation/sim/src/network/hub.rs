//! A forwarder between a live site's gateways and its one face to the outside.

use micros::Instant;
use ndn::management::Command;
use ndn::{Capacity, FaceConfig, FaceId, Frame, Name, Outgoing, Policy, Router};

/// A gateway's face is its index.
const EXTERNAL_FACE: FaceId = FaceId(u32::MAX);

pub struct Hub {
    router: Router,
    /// It keeps the hosts' time.
    speed: u64,
}

impl Hub {
    pub fn new(gateways: usize, speed: u32, seed: u64) -> Self {
        let mut router = Router::new(Policy::DEFAULT, Capacity::DEFAULT, seed);
        (0..gateways as u32).for_each(|index| router.add_face(FaceId(index), FaceConfig::LOCAL));
        router.add_route(Name::ROOT, EXTERNAL_FACE);
        let speed = speed.into();
        Self { router, speed }
    }

    /// Takes a packet from a gateway or, for `None`, from outside, and gives where packets go.
    pub fn forward(
        &mut self,
        now: Instant,
        from: Option<usize>,
        packet: Vec<u8>,
    ) -> Vec<(Option<usize>, Vec<u8>)> {
        let now = Instant::from_micros(now.as_micros() / self.speed);
        let mut passed = Vec::new();
        let out = &mut |it: Outgoing| {
            passed.push((
                (it.face != EXTERNAL_FACE).then_some(it.face.0 as usize),
                it.to_vec(),
            ))
        };
        self.router.poll(now, out);
        let face = from.map_or(EXTERNAL_FACE, |index| FaceId(index as u32));
        self.router.handle(now, face, &packet, out);
        // The forwarder outside needs the gateways' prefixes too.
        let is_command =
            Frame::parse(&packet).is_ok_and(|it| Command::is_management(it.packet.name()));
        passed.extend((is_command && from.is_some()).then_some((None, packet)));
        passed
    }
}
