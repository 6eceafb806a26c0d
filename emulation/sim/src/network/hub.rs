//! Joins the gateways of a live site behind one face, so that the hosts outside see a single
//! gateway.

use micros::Instant;
use ndn::management::Command;
use ndn::{Capacity, FaceConfig, FaceId, Frame, Name, Outgoing, Policy, Router};

/// The face that leads out of the simulator. A gateway's face has the gateway's index as its id.
const EXTERNAL_FACE: FaceId = FaceId(u32::MAX);

/// An NDN forwarder between the gateways and the hosts outside.
pub(crate) struct Hub {
    router: Router,
    /// How many times as fast as real time the site runs. The forwarder runs in real time, like the
    /// hosts.
    speed: u64,
}

impl Hub {
    pub(crate) fn new(gateways: usize, speed: u32, seed: u64) -> Self {
        let mut router = Router::new(Policy::DEFAULT, Capacity::DEFAULT, seed);
        (0..gateways as u32).for_each(|index| router.add_face(FaceId(index), FaceConfig::LOCAL));
        router.add_route(Name::ROOT, EXTERNAL_FACE);
        let speed = speed.into();
        Self { router, speed }
    }

    /// Forwards a packet from the gateway `from`, or from outside if that is `None`. Returns the
    /// resulting packets, each with its destination in the same form.
    pub(crate) fn forward(
        &mut self,
        now: Instant,
        from: Option<usize>,
        packet: Vec<u8>,
    ) -> Vec<(Option<usize>, Vec<u8>)> {
        let now = Instant::from_micros(now.as_micros() / self.speed);
        let mut forwarded = Vec::new();
        let out = &mut |it: Outgoing| {
            forwarded.push((
                (it.face != EXTERNAL_FACE).then_some(it.face.0 as usize),
                it.to_vec(),
            ))
        };
        self.router.poll(now, out);
        let face = from.map_or(EXTERNAL_FACE, |index| FaceId(index as u32));
        self.router.handle(now, face, &packet, out);
        // The forwarder outside needs the gateways' prefixes too, so it gets a copy of their prefix
        // commands.
        let is_command =
            Frame::parse(&packet).is_ok_and(|it| Command::is_management(it.packet.name()));
        forwarded.extend((is_command && from.is_some()).then_some((None, packet)));
        forwarded
    }
}
