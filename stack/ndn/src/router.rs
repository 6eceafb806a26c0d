//! A whole forwarder for a host, short of its sockets.

use alloc::collections::BTreeMap;

use micros::{Instant, count};

use crate::management::{Command, MAX_PREFIX, Parameters, Response, Scope, Verb, status};
use crate::{
    Capacity, FaceId, Fib, Forwarder, Frame, Interest, MAX_PACKET, Name, Outgoing, Packet, Policy,
    Route, Routes, Tables,
};

/// NFD's default for a route's Flags: child-inherit.
const CHILD_INHERIT: u64 = 1;

/// What a face may do, and what it understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaceConfig {
    /// It ends on this host: it may use `/localhost`, and so register prefixes.
    pub local: bool,
    /// It may register prefixes for itself under `/localhop`, though it is not local.
    pub may_register: bool,
    /// It is UDP or Ethernet, which CCN-lite speaks, so its Interests are watched for that dialect.
    pub datagram: bool,
}

impl FaceConfig {
    pub const LOCAL: Self = Self {
        local: true,
        may_register: true,
        datagram: false,
    };
    pub const REMOTE: Self = Self {
        local: false,
        may_register: false,
        datagram: false,
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Unknown,
    /// Its latest Interest looked like CCN-lite's.
    CcnLite,
    /// It has sent an LpPacket, which CCN-lite never does.
    Standard,
}

#[derive(Default)]
struct Topology {
    fib: Fib,
    faces: BTreeMap<FaceId, (FaceConfig, Dialect)>,
}

impl Topology {
    fn face(&self, id: FaceId) -> FaceConfig {
        self.faces.get(&id).map_or(FaceConfig::REMOTE, |(face, _)| *face)
    }

    /// CCN-lite's Interests have Selectors, or nothing but a name and a nonce.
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

/// A change of routes that a command made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteChange<'a> {
    pub verb: Verb,
    pub prefix: Name<'a>,
    pub face: FaceId,
}

micros::counters! {
    /// What became of management commands.
    pub struct CommandCounters {
        commands_accepted,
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
    pub fn new(policy: Policy, capacity: Capacity, seed: u64) -> Self {
        Self {
            forwarder: Forwarder::new(policy, Tables::allocate(capacity), seed),
            topology: Topology::default(),
            commands: CommandCounters::default(),
        }
    }

    /// A face that was never added counts as [`Face::REMOTE`].
    pub fn add_face(&mut self, id: FaceId, face: FaceConfig) {
        self.topology.faces.insert(id, (face, Dialect::Unknown));
    }

    /// Forgets a closed face, with its routes and Interests. Poll afterwards.
    pub fn remove_face(&mut self, id: FaceId) {
        self.topology.faces.remove(&id);
        self.topology.fib.remove_face(id);
        self.forwarder.remove_face(id);
    }

    /// Adds a route that lasts as long as its face. False if the table is full.
    pub fn add_route(&mut self, prefix: Name, face: FaceId) -> bool {
        self.topology.fib.insert(prefix, Route::to(face))
    }

    /// Takes one packet, bare or in an LpPacket. If it changed a route, says how.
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

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant, out: &mut impl FnMut(Outgoing)) -> Instant {
        let next_expiry = self.topology.fib.expire(now);
        next_expiry.min(self.forwarder.poll(now, &self.topology, out))
    }

    pub fn fib(&self) -> &Fib {
        &self.topology.fib
    }

    /// For its counters and occupancy.
    pub fn forwarder(&self) -> &Forwarder<'static> {
        &self.forwarder
    }

    pub fn command_counters(&self) -> &CommandCounters {
        &self.commands
    }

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
        outcome.ok().map(|(registration, _)| registration)
    }

    /// Returns what changed and the parameters to reply with, or the status of a refusal.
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
        // ndn-cxx insists that the response spells out the defaults.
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
