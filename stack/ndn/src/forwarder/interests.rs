//! The forwarder's pipeline for Interests: content store, loop detection, routing and aggregation,
//! and later retransmission and expiry.

use micros::{Duration, count};

use super::answers::send_nack;
use super::pit::{OutRecord, PitEntry, key};
use super::{Context, Forwarder};
use crate::management::Scope;
use crate::table::Id;
use crate::{FaceId, Interest, NackReason, Name, Outgoing, reflexive};

/// A consumer's retransmission is not forwarded if the last Interest went upstream less than this
/// long ago.
const SUPPRESSION_INTERVAL: Duration = Duration::from_millis(100);

impl<const N: usize> Forwarder<'_, N> {
    /// Answers an Interest from the content store, or else admits it to the PIT or Nacks it.
    pub(super) fn handle_interest(
        &mut self,
        cx: &mut Context,
        from: FaceId,
        interest: &Interest,
        token: Option<&[u8]>,
    ) {
        count(&mut self.counters.interests_in);
        if interest.hop_limit == Some(0) {
            return count(&mut self.counters.hop_limit_reached);
        }
        let buffer = &mut [0; N];
        if let Some(data) = self.store.find(cx.now, interest, buffer) {
            count(&mut self.counters.cache_hits);
            count(&mut self.counters.data_out);
            return (cx.out)(Outgoing::new(from, data, token));
        }
        let nonce = interest.nonce.unwrap_or_else(|| self.new_nonce());
        let mut entry = PitEntry::new(interest, from, nonce, token);
        entry.accepts_nack = !interest.has_selectors() && cx.routes.accepts_nacks(from);
        if let Err(reason) = self.admit(cx, entry, interest, buffer) {
            send_nack(&mut self.counters, cx.out, &entry, interest.wire(), reason);
        }
    }

    /// Creates an Interest's PIT entry, and forwards the Interest unless it can be aggregated with
    /// one already sent.
    fn admit(
        &mut self,
        cx: &mut Context,
        mut entry: PitEntry,
        interest: &Interest,
        buffer: &mut [u8],
    ) -> Result<(), NackReason> {
        let name = key(interest.name);
        if self.is_loop(cx, name, &entry) {
            count(&mut self.counters.duplicates);
            return Err(NackReason::Duplicate);
        }
        let upstream = self.route(cx, entry.from, interest)?;
        self.extend_trigger(cx, entry.from, interest);

        let is_same_request = |other: &PitEntry| other.aggregation_hash == entry.aggregation_hash;
        let from_same_face = self
            .pit
            .find(name, |old| is_same_request(old) && old.from == entry.from);
        let in_flight = self.pit.find(name, |old| {
            is_same_request(old) && old.sent.face == upstream
        });
        let in_flight = in_flight.map(|id| self.pit.entries[id]);
        entry.expires = cx.now + self.policy.cap(self.policy.uncapped_lifetime(interest));
        if let Some(id) = from_same_face {
            entry.expires = entry.expires.max(self.pit.entries[id].expires);
            entry.retransmissions_left = self.pit.entries[id].retransmissions_left;
            self.pit.remove(id);
        }
        let aggregate_with = in_flight.filter(|in_flight| {
            self.policy.aggregate_retransmissions
                || from_same_face.is_none()
                || cx.now < in_flight.sent.at + SUPPRESSION_INTERVAL
        });
        if let Some(in_flight) = aggregate_with {
            entry.sent = in_flight.sent;
            if self.policy.aggregate_retransmissions {
                entry.expires = in_flight.expires;
            }
            self.insert(cx, entry, interest, buffer)?;
            count(&mut self.counters.aggregated);
        } else {
            entry.sent.face = upstream;
            (entry.retransmissions_left, _) = self.policy.retransmit.unwrap_or_default();
            let id = self.insert(cx, entry, interest, buffer)?;
            self.forward(cx, id, interest, entry.nonce, buffer);
        }
        Ok(())
    }

    /// Whether the Interest's nonce has already arrived on another face.
    fn is_loop(&self, cx: &Context, name: Name, entry: &PitEntry) -> bool {
        let repeats = |old: &PitEntry| old.from == entry.from && old.nonce == entry.nonce;
        let seen = |old: &PitEntry| old.nonce == entry.nonce || old.sent.nonce == entry.nonce;
        (self.pit.find(name, seen).is_some()
            || self
                .dead_nonces
                .is_loop(cx.now, name, entry.nonce, entry.from))
            && self.pit.find(name, repeats).is_none()
    }

    /// Chooses the next hop: the downstream face of the Interest's trigger, or else the route for
    /// its name, or else that for a forwarding hint.
    fn route(
        &mut self,
        cx: &Context,
        from: FaceId,
        interest: &Interest,
    ) -> Result<FaceId, NackReason> {
        let routes = cx.routes;
        let stays_on_host = match Scope::of(interest.name) {
            Some(Scope::Localhost) => true,
            Some(Scope::Localhop) => !routes.is_local(from),
            None => false,
        };
        let next_hop = |name: Name| {
            let face = routes.next_hop(name, from)?;
            (face != from && (!stays_on_host || routes.is_local(face))).then_some(face)
        };
        let trigger = self.trigger_of(from, interest);
        let face = trigger
            .map(|id| self.pit.entries[id].from)
            .or_else(|| next_hop(interest.name))
            .or_else(|| interest.forwarding_hints().find_map(next_hop));
        let counter = match face {
            None => &mut self.counters.no_route,
            Some(face) if interest.hop_limit == Some(1) && !routes.is_local(face) => {
                &mut self.counters.hop_limit_reached
            }
            Some(face) => return Ok(face),
        };
        count(counter);
        Err(NackReason::NoRoute)
    }

    /// Returns the PIT entry of the trigger that a reflexive Interest refers to.
    fn trigger_of(&self, from: FaceId, interest: &Interest) -> Option<Id> {
        let prefix = reflexive::prefix_of(interest.name)?;
        self.pit.trigger(prefix.value, from)
    }

    /// Extends a trigger's entry so that it outlasts a reflexive Interest. The draft asks for 1.5
    /// times that Interest's lifetime.
    fn extend_trigger(&mut self, cx: &Context, from: FaceId, interest: &Interest) {
        if let Some(id) = self.trigger_of(from, interest) {
            count(&mut self.counters.reflexive);
            let lifetime = self.policy.uncapped_lifetime(interest);
            let until = cx.now + self.policy.cap(lifetime + lifetime / 2);
            self.pit.update(id, |trigger| {
                trigger.expires = trigger.expires.max(until);
                trigger.sent.until = trigger.sent.until.max(until);
            });
        }
    }

    /// Adds an entry to the PIT. If the PIT is full, entries of a next hop or prefix that holds a
    /// larger share of it are Nacked to make room.
    fn insert(
        &mut self,
        cx: &mut Context,
        entry: PitEntry,
        interest: &Interest,
        buffer: &mut [u8],
    ) -> Result<Id, NackReason> {
        while self.pit.entries.could_hold(interest.wire()) {
            if let Some(id) = self.pit.insert(entry, interest) {
                return Ok(id);
            }
            let name = key(interest.name);
            let Some(other) = self.pit.entry_to_displace(name, entry.sent.face, buffer) else {
                break;
            };
            count(&mut self.counters.displaced);
            let (entry, wire) = (
                &self.pit.entries[other],
                self.pit.entries.packet(other, buffer),
            );
            send_nack(
                &mut self.counters,
                cx.out,
                entry,
                wire,
                NackReason::Congestion,
            );
            self.pit.remove(other);
        }
        count(&mut self.counters.pit_full);
        Err(NackReason::Congestion)
    }

    /// Sends an entry's Interest upstream, on behalf of all entries that are aggregated with it.
    fn forward(
        &mut self,
        cx: &mut Context,
        id: Id,
        interest: &Interest,
        nonce: [u8; 4],
        buffer: &mut [u8],
    ) {
        // The Interest can be too long for the buffer only if it arrived without a nonce.
        let Ok(wire) = interest.relay(nonce, buffer) else {
            self.pit.remove(id);
            return count(&mut self.counters.oversized);
        };
        let (hash, face) = (
            self.pit.entries[id].aggregation_hash,
            self.pit.entries[id].sent.face,
        );
        let sent = OutRecord {
            face,
            nonce,
            at: cx.now,
            until: cx.now + self.policy.uncapped_lifetime(interest),
        };
        self.pit.for_each(key(interest.name), |pit, id| {
            if pit.entries[id].aggregation_hash == hash && pit.entries[id].sent.face == face {
                pit.update(id, |entry| entry.sent = sent);
            }
        });
        count(&mut self.counters.interests_out);
        (cx.out)(Outgoing::new(face, wire, None));
    }

    /// Handles an entry's deadline: the entry has expired, or its Interest must be sent upstream
    /// again.
    pub(super) fn handle_deadline(&mut self, cx: &mut Context, id: Id) {
        let entry = self.pit.entries[id];
        let stored = &mut [0; N];
        let Ok(interest) = Interest::parse(self.pit.entries.packet(id, stored)) else {
            return self.pit.remove(id);
        };
        if entry.expires <= cx.now {
            count(&mut self.counters.expired);
            let name = key(interest.name);
            self.dead_nonces
                .add(cx.now, name, entry.sent.nonce, entry.from);
            return self.pit.remove(id);
        }
        match self.route(cx, entry.from, &interest) {
            Ok(face) => {
                count(&mut self.counters.retransmitted);
                self.pit.set_upstream(id, key(interest.name), face);
                self.pit.update(id, |entry| {
                    entry.retransmissions_left = entry.retransmissions_left.saturating_sub(1);
                });
                // Stock forwarders would treat a repeated nonce as a loop.
                let nonce = self.new_nonce();
                self.forward(cx, id, &interest, nonce, &mut [0; N]);
            }
            Err(reason) => {
                send_nack(&mut self.counters, cx.out, &entry, interest.wire(), reason);
                self.pit.remove(id);
            }
        }
    }

    fn new_nonce(&mut self) -> [u8; 4] {
        self.random.rand_u32().to_be_bytes()
    }
}
