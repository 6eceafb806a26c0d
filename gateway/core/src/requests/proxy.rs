//! Answers for the site's names on behalf of its sleeping nodes: from the store, with a WAIT, or
//! with a refusal.

use dsme_lora::{FrameHandle, ShortAddress};
use icn_dsme::ask::{self, Answer};
use icn_dsme::{MAX_SIGNED_PACKET, Reading, Refusal, Selector, StreamName, WaitPolicy};
use micros::{Duration, Instant, count};
use ndn::{Interest, NackReason, Name, NameBuf, Packet, Policy};

use super::faces::{Faces, UPSTREAM, node_face};
use super::fetches::Fetches;
use super::replies::{emit_stored_reading, send_answer};
use super::resolver::{Resolution, Resolver};
use crate::context::{Context, PitToken};
use crate::custody::{ReadingKey, ReadingRecord, Registration, Store};
use crate::limits::MAX_PACKET;
use crate::security::{GatewayIdentity, readings};

/// The most bytes that wrapping adds to a reading besides the name: headers, a digest and a PIT
/// token.
const MAX_WRAPPING_LEN: usize = 104;

/// The most bytes that the gateway's signature and KeyLocator take beyond those of a digest.
const MAX_SIGNING_LEN: usize = 152;

/// The number of components in a stream's name, `/<site>/<node>/<stream>`.
const STREAM_NAME_LEN: usize = 3;

/// Serves Interests and asks for readings. It owns the forwarder and the fetches from nodes.
pub(crate) struct Proxy<'a> {
    faces: Faces<'a>,
    fetches: Fetches,
}

impl<'a> Proxy<'a> {
    pub(crate) fn new(policy: Policy, tables: ndn::Tables<'a>, seed: u64) -> Self {
        Self {
            faces: Faces::new(policy, tables, seed),
            fetches: Fetches::default(),
        }
    }

    pub(crate) fn fetches(&self) -> &Fetches {
        &self.fetches
    }

    pub(crate) fn pit_occupancy(&self) -> ndn::Occupancy {
        self.faces.forwarder().pit_occupancy()
    }

    pub(crate) fn forwarder_counters(&self) -> &ndn::Counters {
        self.faces.forwarder().counters()
    }

    /// Drops the pending Interests of a node that has gone.
    pub(crate) fn remove_face(&mut self, device: ShortAddress) {
        self.faces.remove_node(device);
    }

    /// Runs the timers of the fetches and of the forwarder, and returns the next deadline.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
    ) -> Instant {
        let deadline = self.fetches.poll(cx, store, self.faces.node_link());
        deadline.min(self.faces.poll(cx, store, identity))
    }

    /// Forwards a packet from upstream, and serves it if it is an Interest for a name of the site.
    pub(crate) fn forward(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        wire: &[u8],
        packet: &Packet<'_>,
    ) {
        if self.faces.forward(cx, store, identity, UPSTREAM, wire)
            && let Packet::Interest(interest) = packet
        {
            self.serve(cx, store, identity, interest);
        }
    }

    /// Answers an ask from upstream at once, so that it takes no room in the PIT.
    #[inline(never)]
    pub(crate) fn answer_ask(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        name: Name<'_>,
        token: PitToken<'_>,
    ) {
        let (reading_name, buffer) = (&mut NameBuf::new(), &mut [0; MAX_SIGNED_PACKET]);
        let answer = self.decide_answer(cx, store, identity, name, reading_name, Some(buffer));
        send_answer(cx, identity, answer, name, token);
    }

    /// Forwards or serves an Interest from a registered node.
    #[inline(never)]
    pub(crate) fn handle_node_interest(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        device: ShortAddress,
        interest: &Interest<'_>,
    ) {
        // Interests are charged to the node's request budget, unless the mapping makes them the
        // normal uplink traffic.
        if cx.settings.profile.mapping.interest_up.is_none()
            && let Some(index) = store.nodes().index_of(device)
            && !store.nodes_mut()[index].try_spend_request(cx.seconds(), None)
        {
            return count(&mut cx.counters.refused_requests);
        }
        if (self.faces).forward(cx, store, identity, node_face(device), interest.wire()) {
            self.serve(cx, store, identity, interest);
        }
    }

    /// Fetches a reading that its node has announced, unless the gateway has it already.
    pub(crate) fn handle_reading_available(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        key: ReadingKey,
    ) {
        let is_new = !store.has_recently_stored(key) && !self.fetches.contains(key);
        if is_new && !self.fetches.start(key) {
            count(&mut cx.counters.refused_requests);
        }
    }

    /// Passes a node's refusal of a reading on to the consumers that wait for it.
    #[inline(never)]
    pub(crate) fn handle_node_refusal(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        sender: &Registration,
        key: ReadingKey,
        reason: Refusal,
    ) {
        self.fetches.handle_refusal(cx, key, reason);
        let stream = StreamName::of(&sender.declaration, key.stream);
        if let Some(name) = stream.and_then(|stream| stream.reading_name(key.number).ok()) {
            (self.faces).reject(cx, store, identity, name.as_name(), nack_reason(reason));
        }
    }

    /// Handles the coordinator's report that a frame has left its queue.
    pub(crate) fn handle_sent(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        frame: FrameHandle,
    ) {
        self.fetches.handle_sent(cx, store, frame);
    }

    /// Ends the fetch of a reading that has arrived. Returns false if there was none.
    pub(crate) fn finish_fetch(&mut self, key: ReadingKey) -> bool {
        self.fetches.finish(key)
    }

    /// Returns whether an Interest is pending for the reading with this name, or for its stream.
    pub(crate) fn is_pending(&self, name: Name<'_>) -> bool {
        let forwarder = self.faces.forwarder();
        forwarder.is_pending(name) || forwarder.is_pending(name.prefix(STREAM_NAME_LEN))
    }

    /// Gives the forwarder a reading that has just arrived, to answer Interests and to cache.
    #[inline(never)]
    pub(crate) fn publish(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store<'_>,
        identity: &GatewayIdentity,
        reading: &Reading<'_>,
        record: &ReadingRecord<'_>,
    ) {
        let buffer = &mut [0; MAX_SIGNED_PACKET];
        let wire = readings::emit(cx, identity, reading, record.node_signature(), buffer);
        self.faces.satisfy(cx, store, identity, wire);
    }

    /// Serves an Interest that is pending in the forwarder: with its Data, now or when the reading
    /// arrives, or with a Nack.
    #[inline(never)]
    fn serve(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        interest: &Interest<'_>,
    ) {
        let (name, buffer) = (interest.name, &mut [0; MAX_SIGNED_PACKET]);
        if let Some(certificate) = identity.certificate(cx, interest, buffer) {
            return self.faces.satisfy(cx, store, identity, Some(certificate));
        }
        if ask::is_ask(name) {
            return self.serve_node_ask(cx, store, identity, name, buffer);
        }
        let resolved = (select(interest).ok_or(Refusal::UnknownStream))
            .and_then(|(stream, selector)| self.resolver(store).resolve(cx, stream, selector));
        match resolved {
            Ok(Resolution::Expected { .. }) => {}
            Ok(Resolution::Stored { location, .. }) => {
                let wire = emit_stored_reading(cx, store, identity, location, buffer);
                self.faces.satisfy(cx, store, identity, wire);
            }
            Err(refusal) => {
                count(&mut cx.counters.refused_requests);
                (self.faces).reject(cx, store, identity, name, nack_reason(refusal));
            }
        }
    }

    /// Answers a node's ask, which is pending in the forwarder. A node gets no wrapped reading.
    #[inline(never)]
    fn serve_node_ask(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        name: Name<'_>,
        buffer: &mut [u8],
    ) {
        let reading_name = &mut NameBuf::new();
        let answer = self.decide_answer(cx, store, identity, name, reading_name, None);
        let wire = identity.with_signer(cx, |signer| answer.emit(name, signer, buffer));
        self.faces.satisfy(cx, store, identity, wire.ok());
    }

    /// Returns the answer to an ask. A WAIT borrows its name from `reading_name`, and a wrapped
    /// reading its bytes from `buffer`. Without a buffer, a stored reading gets a WAIT of zero.
    #[inline(never)]
    fn decide_answer<'b>(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        name: Name<'_>,
        reading_name: &'b mut NameBuf,
        buffer: Option<&'b mut [u8]>,
    ) -> Answer<'b> {
        count(&mut cx.counters.asks);
        let asked = ask::parse(name).ok_or(Refusal::Malformed);
        let resolved = asked.and_then(|(stream, selector)| {
            Ok((stream, self.resolver(store).resolve(cx, stream, selector)?))
        });
        let (stream, number, delay) = match resolved {
            Ok((stream, Resolution::Stored { number, location })) => {
                if let Some(buffer) = buffer.filter(|_| !ask::is_name_only(name)) {
                    match emit_stored_reading(cx, store, identity, location, buffer) {
                        Some(wire) if can_wrap(wire, name) => return Answer::Wrapped(wire),
                        // The reading is too long to wrap. The consumer gets a WAIT of zero, and
                        // fetches it by its own name.
                        Some(_) => {}
                        None => return Answer::Refused(Refusal::Gone),
                    }
                }
                (stream, number, Duration::ZERO)
            }
            Ok((stream, Resolution::Expected { number, by })) => {
                count(&mut cx.counters.waits);
                let delay = match cx.settings.profile.wait {
                    WaitPolicy::Constant(delay) => delay,
                    WaitPolicy::Estimated => by - cx.now,
                };
                (stream, number, delay / cx.settings.time_scale())
            }
            Err(refusal) => {
                count(&mut cx.counters.refused_requests);
                return Answer::Refused(refusal);
            }
        };
        *reading_name = stream.reading_name(number).unwrap_or_default();
        Answer::Wait {
            delay,
            name: reading_name.as_name(),
        }
    }

    fn resolver<'p, 'm>(&'p mut self, store: &'p mut Store<'m>) -> Resolver<'p, 'm> {
        Resolver {
            store,
            fetches: &mut self.fetches,
            link: self.faces.node_link(),
        }
    }
}

/// Returns the reading that a plain Interest selects: one by its number, or a stream's latest.
fn select<'n>(interest: &Interest<'n>) -> Option<(StreamName<'n>, Selector)> {
    let name = interest.name;
    if let Some((stream, number)) = StreamName::parse_with_number(name) {
        return Some((stream, Selector::Number(number)));
    }
    let is_discovery = interest.can_be_prefix && name.len() == STREAM_NAME_LEN;
    let stream = StreamName::parse(name).filter(|_| is_discovery)?;
    Some((stream, Selector::Latest))
}

/// Returns whether a reading's Data still fits in a packet when it is wrapped for the ask `name`.
fn can_wrap(reading: &[u8], name: Name<'_>) -> bool {
    let signing = MAX_SIGNING_LEN * usize::from(ask::needs_signed_answer(name));
    reading.len() + name.as_bytes().len() + MAX_WRAPPING_LEN + signing <= MAX_PACKET
}

/// Returns the Nack reason that stands for a refusal when the request was a plain Interest.
fn nack_reason(refusal: Refusal) -> NackReason {
    match refusal.is_transient() {
        true => NackReason::Congestion,
        false => NackReason::NoRoute,
    }
}
