//! An NDN forwarder: the sans-IO [`ndn::Router`] connected to socket faces.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};

use anyhow::anyhow;
use micros::count;
use ndn::management::Verb;
use ndn::{Capacity, FaceConfig, FaceId, NameBuf, Outgoing, Policy, Router};
use tracing::{info, warn};

use crate::faces::{Event, Faces, Uri};
use crate::process::{Clock, random_seed};

/// Who may register prefixes.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum RegistrationPolicy {
    /// Programs on this machine
    Local,
    /// Any peer, under /localhop; commands are not authenticated
    Any,
    /// Nobody: only --route gives routes
    Off,
}

/// A forwarder with socket faces, and one internal face for a gateway in the same process.
pub(crate) struct Forwarder {
    router: Router,
    clock: Clock,
    registration: RegistrationPolicy,
    /// The faces that we connect ourselves, each with its URI and the routes that it gets when it
    /// comes up.
    outbound_faces: HashMap<FaceId, (Uri, Vec<NameBuf>)>,
    egress: Egress,
}

/// Delivers the packets that the router sends.
struct Egress {
    faces: Faces,
    /// The face of this process itself, to which a gateway can be attached.
    internal_face: FaceId,
    internal_queue: VecDeque<Vec<u8>>,
    /// Packets dropped because their face was down or congested.
    unsent: u32,
}

impl Egress {
    fn send(&mut self, outgoing: Outgoing) {
        if outgoing.face == self.internal_face {
            self.internal_queue.push_back(outgoing.to_vec());
        } else if !self.faces.send(outgoing.face, outgoing.to_vec()) {
            count(&mut self.unsent);
        }
    }
}

impl Forwarder {
    pub(crate) fn new(
        policy: Policy,
        capacity: Capacity,
        registration: RegistrationPolicy,
    ) -> Self {
        let faces = Faces::new();
        let internal_face = faces.new_id();
        let mut router = Router::new(policy, capacity, random_seed());
        router.add_face(internal_face, FaceConfig::LOCAL);
        Self {
            router,
            clock: Clock::start(),
            registration,
            outbound_faces: HashMap::new(),
            egress: Egress {
                faces,
                internal_face,
                internal_queue: VecDeque::new(),
                unsent: 0,
            },
        }
    }

    pub(crate) fn set_clock(&mut self, clock: Clock) {
        self.clock = clock;
    }

    /// Listens on each of `uris`. An error message includes its remedy.
    pub(crate) async fn listen(&mut self, uris: &[Uri]) -> anyhow::Result<()> {
        for uri in uris {
            let listening = self.try_listen(uri).await;
            listening.map_err(|error| cannot_listen(uri, error))?;
        }
        Ok(())
    }

    /// Listens on `uri`. An Ethernet interface becomes a single face, however many peers are on it.
    pub(crate) async fn try_listen(&mut self, uri: &Uri) -> io::Result<()> {
        if let Uri::Ether(_) = uri {
            self.routes_to(uri);
            return Ok(());
        }
        self.egress.faces.listen(uri).await
    }

    /// Adds a static route, and keeps a connection to `uri`.
    pub(crate) fn route(&mut self, prefix: NameBuf, uri: &Uri) {
        self.routes_to(uri).push(prefix);
    }

    /// Returns the static routes to `uri`, after creating a face to it if there is none.
    fn routes_to(&mut self, uri: &Uri) -> &mut Vec<NameBuf> {
        let known = self.outbound_faces.iter().find(|(_, (to, _))| to == uri);
        let face = known.map_or_else(|| self.egress.faces.connect(uri), |(&face, _)| face);
        let entry = self.outbound_faces.entry(face);
        &mut entry.or_insert((uri.clone(), Vec::new())).1
    }

    /// Forwards a packet that comes from the internal face.
    pub(crate) fn send(&mut self, packet: &[u8]) {
        self.handle(self.egress.internal_face, packet);
    }

    /// Forwards packets until one is for the internal face, and returns that. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        loop {
            let out = &mut |outgoing: Outgoing| self.egress.send(outgoing);
            let deadline = self.router.poll(self.clock.now(), out);
            if let Some(packet) = self.egress.internal_queue.pop_front() {
                return packet;
            }
            tokio::select! {
                (face, event) = self.egress.faces.next() => match event {
                    Event::Up(config) => self.add_face(face, config),
                    Event::Packet(packet) => self.handle(face, &packet),
                    Event::Down => self.router.remove_face(face),
                },
                () = self.clock.sleep_until(deadline) => {}
            }
        }
    }

    fn add_face(&mut self, face: FaceId, mut config: FaceConfig) {
        match self.registration {
            RegistrationPolicy::Local => {}
            RegistrationPolicy::Any => config.may_register = true,
            RegistrationPolicy::Off => (config.local, config.may_register) = (false, false),
        }
        self.router.add_face(face, config);
        for prefix in self
            .outbound_faces
            .get(&face)
            .into_iter()
            .flat_map(|(_, all)| all)
        {
            if !self.router.add_route(prefix.as_name(), face) {
                warn!("no route for {prefix}: the table is full");
            }
        }
    }

    fn handle(&mut self, from: FaceId, packet: &[u8]) {
        let out = &mut |outgoing: Outgoing| self.egress.send(outgoing);
        let change = self.router.handle(self.clock.now(), from, packet, out);
        if let Some(change) = change {
            let done = if change.verb == Verb::Register {
                "registered"
            } else {
                "unregistered"
            };
            info!("face {} {done} {}", change.face.0, change.prefix);
        }
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let forwarder = self.router.forwarder();
        let pending = forwarder.pit_occupancy().entries.try_into();
        (forwarder.counters().named())
            .chain(self.router.command_counters().named())
            .chain([("unsent", self.egress.unsent)])
            .chain([("pit_entries", pending.unwrap_or(u32::MAX))])
    }
}

/// Adds the remedy to an error of [`Forwarder::try_listen`].
pub(crate) fn cannot_listen(uri: &Uri, error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => {
            "Stop the program that is there (`bridge` and `sim --live` are forwarders too), or give \
             --listen another address"
        }
        _ => {
            "Give --listen an address of this machine, or a path in a folder that you can write to"
        }
    };
    anyhow!("cannot listen on {uri}: {error}. {remedy}")
}
