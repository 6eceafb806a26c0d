//! A complete forwarder for a host, except for its sockets.

use alloc::collections::BTreeMap;

use micros::{Instant, count};

use crate::management::{Command, MAX_PREFIX, Parameters, Response, Scope, Verb, status};
use crate::{
    Capacity, FaceId, Fib, Forwarder, Frame, Interest, MAX_PACKET, Name, Outgoing, Packet, Policy,
    Route, Routes, Tables,
};

/// NFD's default for a route's Flags: child-inherit.
const CHILD_INHERIT: u64 = 1;

/// The permissions and link type of a face.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaceConfig {
    /// Whether the face ends on this host. A local face may use `/localhost`, and so may register
    /// prefixes.
    pub local: bool,
    /// Whether a face that is not local may register prefixes for itself under `/localhop`.
    pub may_register: bool,
    /// Whether the face is UDP or Ethernet. CCN-lite uses those, so the face's Interests are
    /// checked for its dialect.
    pub datagram: bool,
}

impl FaceConfig {
    /// The configuration for an application on this host.
    pub const LOCAL: Self = Self {
        local: true,
        may_register: true,
        datagram: false,
    };
    /// The configuration for a peer on another host, which may not register prefixes.
    pub const REMOTE: Self = Self {
        local: false,
        may_register: false,
        datagram: false,
    };
}

/// The variant of NDN that the peer on a datagram face appears to use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Unknown,
    /// The peer's latest Interest looked like CCN-lite's.
    CcnLite,
    /// The peer has sent an LpPacket, which CCN-lite never does.
    Standard,
}

/// The routes and faces that the [`Forwarder`] consults.
#[derive(Default)]
struct Topology {
    fib: Fib,
    faces: BTreeMap<FaceId, (FaceConfig, Dialect)>,
}

impl Topology {
    fn face(&self, id: FaceId) -> FaceConfig {
        self.faces
            .get(&id)
            .map_or(FaceConfig::REMOTE, |(face, _)| *face)
    }

    /// Updates a face's dialect from a packet. CCN-lite's Interests have Selectors, or only a name
    /// and a nonce.
    fn learn_dialect(&mut self, from: FaceId, frame: &Frame) {
        let Some((FaceConfig { datagram: true, .. }, dialect)) = self.faces.get_mut(&from) else {
            return;
        };
        *dialect = match frame.packet {
            _ if frame.wrapped || *dialect == Dialect::Standard => Dialect::Standard,
            Packet::Interest(interest) if interest.looks_like_ccn_lite() => Dialect::CcnLite,
            Packet::Interest(_) => Dialect::Unknown,
            Packet::Data(_) => *dialect,
        };
    }
}

impl Routes for Topology {
    fn next_hop(&self, name: Name, from: FaceId) -> Option<FaceId> {
        self.fib.next_hop(name, from)
    }

    fn is_local(&self, face: FaceId) -> bool {
        self.face(face).local
    }

    fn accepts_nacks(&self, face: FaceId) -> bool {
        !matches!(self.faces.get(&face), Some((_, Dialect::CcnLite)))
    }
}

/// A change to the FIB that a management command made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteChange<'a> {
    /// Whether the route was added or removed.
    pub verb: Verb,
    /// The prefix of the route.
    pub prefix: Name<'a>,
    /// The next hop of the route.
    pub face: FaceId,
}

micros::counters! {
    /// Counts of management commands.
    pub struct CommandCounters {
        /// Commands that were carried out.
        commands_accepted,
        /// Commands that were answered with an error status.
        commands_refused,
    }
}

/// A [`Forwarder`] with a [`Fib`], faces and NFD-style prefix registration.
pub struct Router {
    forwarder: Forwarder<'static>,
    topology: Topology,
    commands: CommandCounters,
}

impl Router {
    /// Makes a router without faces or routes. `seed` seeds its nonces, so neighbouring routers
    /// need different seeds.
    pub fn new(policy: Policy, capacity: Capacity, seed: u64) -> Self {
        Self {
            forwarder: Forwarder::new(policy, Tables::allocate(capacity), seed),
            topology: Topology::default(),
            commands: CommandCounters::default(),
        }
    }

    /// Adds a face. A face that was never added is treated as [`FaceConfig::REMOTE`].
    pub fn add_face(&mut self, id: FaceId, face: FaceConfig) {
        self.topology.faces.insert(id, (face, Dialect::Unknown));
    }

    /// Removes a closed face, with its routes and Interests. Call [`Self::poll`] afterwards.
    pub fn remove_face(&mut self, id: FaceId) {
        self.topology.faces.remove(&id);
        self.topology.fib.remove_face(id);
        self.forwarder.remove_face(id);
    }

    /// Adds a route that lasts as long as its face. Returns false if the table is full.
    pub fn add_route(&mut self, prefix: Name, face: FaceId) -> bool {
        self.topology.fib.insert(prefix, Route::to(face))
    }

    /// Handles one packet, bare or in an LpPacket. If the packet was a command that changed a
    /// route, returns the change.
    pub fn handle<'w>(
        &mut self,
        now: Instant,
        from: FaceId,
        wire: &'w [u8],
        out: &mut impl FnMut(Outgoing),
    ) -> Option<RouteChange<'w>> {
        self.topology.fib.expire(now);
        if let Ok(frame) = Frame::parse(wire) {
            self.topology.learn_dialect(from, &frame);
            if let (Packet::Interest(interest), None) = (frame.packet, frame.nack)
                && Command::is_management(interest.name)
                && (self.topology.is_local(from)
                    || Scope::of(interest.name) == Some(Scope::Localhop))
                && !interest.is_damaged()
            {
                return self.handle_command(now, from, &interest, frame.pit_token, out);
            }
        }
        self.forwarder.handle(now, from, wire, &self.topology, out);
        None
    }

    /// Expires routes and PIT entries, retransmits what is due, and returns when to call again.
    pub fn poll(&mut self, now: Instant, out: &mut impl FnMut(Outgoing)) -> Instant {
        let next_expiry = self.topology.fib.expire(now);
        next_expiry.min(self.forwarder.poll(now, &self.topology, out))
    }

    /// Returns the table of routes.
    pub fn fib(&self) -> &Fib {
        &self.topology.fib
    }

    /// Returns the forwarder, for its counters and occupancy.
    pub fn forwarder(&self) -> &Forwarder<'static> {
        &self.forwarder
    }

    /// Returns the counts of management commands.
    pub fn command_counters(&self) -> &CommandCounters {
        &self.commands
    }

    /// Executes a management command and sends the response.
    fn handle_command<'w>(
        &mut self,
        now: Instant,
        from: FaceId,
        interest: &Interest<'w>,
        token: Option<&[u8]>,
        out: &mut impl FnMut(Outgoing),
    ) -> Option<RouteChange<'w>> {
        let outcome = Command::parse(interest.name).and_then(|c| self.execute(now, from, c));
        let response = match outcome {
            Ok((_, parameters)) => {
                count(&mut self.commands.commands_accepted);
                Response::new(status::OK, "OK", parameters)
            }
            Err(code) => {
                count(&mut self.commands.commands_refused);
                Response::new(code, status_text(code), Parameters::default())
            }
        };
        if let Ok(data) = response.emit(interest.name, &mut [0; MAX_PACKET]) {
            out(Outgoing::new(from, data, token));
        }
        outcome.ok().map(|(change, _)| change)
    }

    /// Applies a command to the FIB. Returns the change and the parameters to reply with, or the
    /// status code of a refusal.
    fn execute<'w>(
        &mut self,
        now: Instant,
        from: FaceId,
        command: Command<'w>,
    ) -> Result<(RouteChange<'w>, Parameters<'w>), u64> {
        let (verb, mut parameters) = (command.verb, command.parameters);
        let sender = self.topology.face(from);
        let face = match parameters.face {
            None | Some(0) => from,
            Some(other) => FaceId(other.try_into().map_err(|_| status::NO_SUCH_FACE)?),
        };
        if !(sender.local || sender.may_register && face == from) {
            return Err(status::REFUSED);
        }
        if !self.topology.faces.contains_key(&face) {
            return Err(status::NO_SUCH_FACE);
        }
        let prefix = (parameters.prefix)
            .filter(|prefix| prefix.as_bytes().len() <= MAX_PREFIX)
            .ok_or(status::MALFORMED)?;
        // ndn-cxx requires the response to include the default values.
        parameters.face = Some(face.0.into());
        parameters.origin.get_or_insert(0);
        match verb {
            Verb::Unregister => self.topology.fib.remove(prefix, face),
            Verb::Register => {
                parameters.flags.get_or_insert(CHILD_INHERIT);
                let route = Route {
                    face,
                    cost: *parameters.cost.get_or_insert(0),
                    expires: parameters
                        .expiry
                        .map_or(Instant::NEVER, |period| now + period),
                };
                if !self.topology.fib.insert(prefix, route) {
                    return Err(status::FULL);
                }
            }
        }
        Ok((RouteChange { verb, prefix, face }, parameters))
    }
}

fn status_text(code: u64) -> &'static str {
    match code {
        status::MALFORMED => "ControlParameters must hold a Name of at most 256 bytes",
        status::REFUSED => "this face may not register prefixes; connect from the same host",
        status::NO_SUCH_FACE => "no face has that FaceId; leave it out to mean your own",
        status::FULL => "the route table is full; register a shorter, common prefix",
        _ => "only rib/register and rib/unregister are supported",
    }
}
