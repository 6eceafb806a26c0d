//! The sans-IO forwarder. Packets and the time go in, and packets and the next deadline come out.

mod answers;
mod content_store;
mod dead_nonces;
mod fingerprint;
mod interests;
mod memory;
mod pit;
mod policy;

use micros::{Instant, count};
use oorandom::Rand32;

use crate::management::Scope;
use crate::table::{BY_NAME, Occupancy, Table};
use crate::{Data, Error, FaceId, Frame, MAX_PACKET, NackReason, Name, Outgoing, Packet, Routes};
use content_store::ContentStore;
use dead_nonces::DeadNonces;
pub use memory::{Capacity, StaticTables, Tables};
use pit::Pit;
pub use policy::{Counters, Policy};

/// The most components in a forwarded name. A Data packet costs one PIT lookup for each.
pub const MAX_COMPONENTS: usize = 128;

/// Returns the stream prefix of a name that has the form of a reading's,
/// `/<site>/<node>/<stream>/<number>`.
///
/// An Interest for the stream with CanBePrefix asks for the latest reading, which only the producer
/// knows. Freshness does not help, since it counts from when a reading was last fetched. So such an
/// Interest is answered neither from the content store nor by Data that was fetched by its number.
fn stream_of(name: Name<'_>) -> Option<Name<'_>> {
    let is_numbered = name.len() == 4 && name.last()?.as_decimal().is_some();
    is_numbered.then(|| name.prefix(3))
}

/// The callback that receives outgoing packets.
type Out<'a> = &'a mut dyn FnMut(Outgoing);

/// The arguments that all steps of one call to the forwarder share.
struct Context<'a> {
    now: Instant,
    routes: &'a dyn Routes,
    out: Out<'a>,
}

/// An NDN forwarder with a PIT and a content store, for packets of up to `N` bytes.
///
/// The owner supplies the FIB through [`Routes`]. A call puts two buffers of `N` bytes on the
/// stack.
pub struct Forwarder<'a, const N: usize = MAX_PACKET> {
    policy: Policy,
    pit: Pit<'a>,
    store: ContentStore<'a>,
    dead_nonces: DeadNonces<'a>,
    random: Rand32,
    counters: Counters,
}

impl<'a, const N: usize> Forwarder<'a, N> {
    /// Makes a forwarder. `seed` seeds its nonces, so neighbouring forwarders need different seeds.
    pub fn new(policy: Policy, tables: Tables<'a>, seed: u64) -> Self {
        let (_, retransmit_after) = policy.retransmit.unwrap_or_default();
        Self {
            policy,
            pit: Pit::new(Table::new(tables.pit, tables.pit_blocks), retransmit_after),
            store: ContentStore(Table::new(tables.store, tables.store_blocks)),
            dead_nonces: DeadNonces::new(tables.dead_nonces),
            random: Rand32::new(seed),
            counters: Counters::default(),
        }
    }

    /// Handles one packet from the face `from`, bare or in an LpPacket, after doing whatever
    /// [`Self::poll`] would do.
    ///
    /// Data and Nacks are accepted only from the face to which their Interest was sent.
    pub fn handle(
        &mut self,
        now: Instant,
        from: FaceId,
        wire: &[u8],
        routes: &impl Routes,
        out: &mut impl FnMut(Outgoing),
    ) {
        self.poll(now, routes, out);
        let cx = &mut Context { now, routes, out };
        let frame = match Frame::parse(wire) {
            Ok(frame) => frame,
            Err(Error::Idle) => return count(&mut self.counters.idle),
            Err(Error::Fragment) => return count(&mut self.counters.fragments),
            Err(Error::TooLong) => return count(&mut self.counters.oversized),
            Err(_) => return count(&mut self.counters.malformed),
        };
        if Scope::of(frame.packet.name()) == Some(Scope::Localhost) && !routes.is_local(from) {
            return count(&mut self.counters.out_of_scope);
        }
        if !self.check_packet(&frame.packet) {
            return;
        }
        match (&frame.packet, frame.nack) {
            (Packet::Interest(interest), None) => {
                self.handle_interest(cx, from, interest, frame.pit_token);
            }
            (Packet::Interest(interest), Some(reason)) => {
                self.handle_nack(cx, from, interest, reason);
            }
            (Packet::Data(data), _) => self.handle_data(cx, from, data, frame.no_cache),
        }
    }

    /// Expires entries and retransmits Interests that are due, and returns when to call again.
    pub fn poll(
        &mut self,
        now: Instant,
        routes: &impl Routes,
        out: &mut impl FnMut(Outgoing),
    ) -> Instant {
        let cx = &mut Context { now, routes, out };
        while let Some(id) = self.pit.first_due(now) {
            self.handle_deadline(cx, id);
        }
        self.pit.deadline()
    }

    /// Caches a parsed Data packet that no Interest requested. Returns false if it is damaged, too
    /// long or of a kind that is never cached.
    pub fn store(&mut self, now: Instant, data: &Data) -> bool {
        self.check_packet(&Packet::Data(*data)) && self.cache(now, data)
    }

    /// Caches a parsed Data packet that the owner has produced, and answers the pending Interests
    /// for it, wherever they were forwarded. Returns whether there was any.
    ///
    /// A reading answers prefix Interests for its stream only if it `is_latest`.
    pub fn satisfy(
        &mut self,
        now: Instant,
        data: &Data,
        is_latest: bool,
        routes: &impl Routes,
        out: &mut impl FnMut(Outgoing),
    ) -> bool {
        self.poll(now, routes, out);
        if !self.check_packet(&Packet::Data(*data)) {
            return false;
        }
        self.cache(now, data);
        self.satisfy_pending(&mut Context { now, routes, out }, None, data, is_latest)
    }

    /// Nacks every pending Interest for exactly `name`.
    pub fn reject(
        &mut self,
        now: Instant,
        name: Name,
        reason: NackReason,
        out: &mut impl FnMut(Outgoing),
    ) {
        self.nack_all(name, reason, out, |entry| now < entry.expires);
    }

    /// Whether an Interest for exactly `name` was pending when the forwarder last ran.
    pub fn is_pending(&self, name: Name) -> bool {
        self.pit
            .entries
            .first_named(BY_NAME, pit::key(name))
            .is_some()
    }

    /// Drops the Interests that came from a closed face.
    ///
    /// Interests that were sent to it are rerouted or Nacked by the next [`Self::poll`], which is
    /// due at once.
    pub fn remove_face(&mut self, face: FaceId) {
        let abandoned = self.pit.remove_face(face);
        self.counters.abandoned = self.counters.abandoned.saturating_add(abandoned);
    }

    /// Returns the counts of packets and drops.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Returns how full the PIT is.
    pub fn pit_occupancy(&self) -> Occupancy {
        self.pit.entries.occupancy()
    }

    /// Returns how full the content store is.
    pub fn cs_occupancy(&self) -> Occupancy {
        self.store.0.occupancy()
    }

    /// Returns whether a packet may enter the tables. If it may not, the reason is counted.
    fn check_packet(&mut self, packet: &Packet) -> bool {
        let counter = match packet {
            _ if packet.wire().is_empty() => &mut self.counters.malformed,
            _ if packet.wire().len() > N || packet.name().len() > MAX_COMPONENTS => {
                &mut self.counters.oversized
            }
            Packet::Interest(interest) if interest.is_damaged() => &mut self.counters.damaged,
            Packet::Data(data) if data.is_damaged() => &mut self.counters.damaged,
            _ => return true,
        };
        count(counter);
        false
    }
}
