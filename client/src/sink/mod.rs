//! The receiving end of reflexive push, which takes custody of readings from gateways.
//!
//! 1. A gateway sends a *trigger*: an Interest that names a reading which it holds.
//! 2. The sink fetches that reading and verifies it.
//! 3. The sink's owner takes it from [`Sink::poll_delivery`] and stores it.
//! 4. Only then does [`Sink::acknowledge`] answer the trigger, which lets the gateway forget the
//!    reading.
//!
//! The sink also answers gateways' requests for the time, and passes on their numbering queries.

mod exchange;
mod paths;

use std::collections::VecDeque;

use dsme_lora::radio::LinkQuality;
use icn_dsme::Label;
use icn_dsme::numbering::NumberingQuery;
use icn_dsme::push::{self, Acknowledgement, MissingReadings, TimeReply, Trigger};
use micros::{Duration, Instant, count};
use ndn::{Data, Frame, Interest, Name, NameBuf, Packet, Signer, reflexive};
use oorandom::Rand32;
use trust::SinkKey;

use self::exchange::{Exchange, TimeoutAction};
use self::paths::{FetchMethod, Paths};
use crate::encoding::{encode, wrapped_data};
use crate::pending_jobs::PendingJobs;
use crate::verifier::{TrustPolicy, Verdict, Verifier, VerifyError};

/// How many exchanges can be open. Further triggers are dropped, and their gateways try again.
const MAX_EXCHANGES: usize = 16_384;

/// How many numbering queries can wait for the owner. Further ones are dropped, and counted in
/// `overloaded`.
const MAX_QUERIES: usize = 64;

/// How long an exchange is kept after its reading has arrived, for the owner's acknowledgement and
/// for repeats of the trigger.
const LINGER: Duration = Duration::from_secs(8);

/// Identifies a [`Delivery`] in [`Sink::acknowledge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId(u64);

/// A pushed reading, for the owner to store. The same reading may be delivered more than once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The id to pass to [`Sink::acknowledge`].
    pub id: DeliveryId,
    /// The whole Data packet. Its signature has been verified.
    pub data: Vec<u8>,
    /// The name of the gateway that pushed it.
    pub gateway: Label,
    /// The signal quality with which the gateway received it, if known.
    pub quality: Option<LinkQuality>,
}

micros::counters! {
    /// What a [`Sink`] has handled and dropped since it was created.
    pub struct SinkCounters {
        /// Triggers that opened an exchange.
        triggers,
        /// Interests sent for readings, including retransmissions.
        interests,
        /// Acknowledgements sent, including repeats.
        acknowledgements,
        /// Triggers whose reading never arrived.
        abandoned,
        /// Triggers and numbering queries that were dropped because their table was full.
        overloaded,
        /// Packets that could not be decoded.
        malformed,
        /// Packets with a wrong digest.
        damaged,
        /// Packets that belonged to no open exchange.
        unsolicited,
        /// Triggers and readings whose signature was missing or wrong.
        unauthentic,
        /// Readings with a valid signature that the trust policy forbids: they came from a revoked
        /// node, or a gateway signed them for a node that must sign for itself.
        overruled,
    }
}

/// Receives the readings that gateways push, and acknowledges each once its owner has stored it.
#[derive(Debug)]
pub struct Sink {
    prefix: NameBuf,
    /// The key shared with gateways, which signs triggers and the sink's replies.
    key: Option<SinkKey>,
    accepts_unsigned_triggers: bool,
    delivers_overruled: bool,
    /// See [`Self::set_next_report`].
    next_report: u32,
    verifier: Verifier,
    random: Rand32,
    exchanges: PendingJobs<Exchange>,
    last_id: u64,
    paths: Paths,
    packets: VecDeque<Vec<u8>>,
    deliveries: VecDeque<Delivery>,
    queries: VecDeque<NumberingQuery>,
    counters: SinkCounters,
}

impl Sink {
    /// Creates a sink. Its owner has to register `prefix` with the forwarder.
    ///
    /// Without `key`, only gateways whose profile is not secured accept its acknowledgements.
    pub fn new(prefix: NameBuf, policy: TrustPolicy, key: Option<SinkKey>, seed: u64) -> Self {
        Self {
            prefix,
            key,
            accepts_unsigned_triggers: false,
            delivers_overruled: false,
            next_report: 0,
            verifier: Verifier::new(policy, seed),
            random: Rand32::new(seed),
            exchanges: PendingJobs::new(),
            last_id: 0,
            paths: Paths::default(),
            packets: VecDeque::new(),
            deliveries: VecDeque::new(),
            queries: VecDeque::new(),
            counters: SinkCounters::default(),
        }
    }

    /// Makes the sink also serve gateways whose profile is not secured. Anybody can then have a
    /// reading acknowledged, so use this only with a key that is not secret.
    pub fn with_unsigned_triggers(mut self) -> Self {
        self.accepts_unsigned_triggers = true;
        self
    }

    /// Makes the sink also deliver *overruled* readings, for the owner to quarantine. Those have a
    /// valid signature, but [`TrustPolicy::violation`] rejects them.
    ///
    /// Otherwise they stay unacknowledged, so their gateway keeps offering them and has less room
    /// to offer others. Readings that a revoked gateway signed are never delivered.
    pub fn with_overruled_deliveries(mut self) -> Self {
        self.delivers_overruled = true;
        self
    }

    /// Replaces the trust policy, and the key that is shared with gateways.
    pub fn set_policy(&mut self, policy: TrustPolicy, key: Option<SinkKey>) {
        self.verifier = Verifier::new(policy, self.random.rand_u32().into());
        self.key = key;
    }

    /// Sets the number that gateways receive along with the time: one more than the highest number
    /// of any gateway's health report that the owner has stored.
    pub fn set_next_report(&mut self, number: u32) {
        self.next_report = number;
    }

    /// Handles a packet from the forwarder. Call [`Self::poll`] next.
    ///
    /// `utc` is the time in microseconds since 1970, for gateways that request it. With `None`,
    /// those requests go unanswered.
    pub fn handle_packet(&mut self, now: Instant, utc: Option<u64>, wire: &[u8]) {
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut self.counters.malformed);
        };
        match (frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => count(&mut self.counters.damaged),
            (Packet::Data(data), _) => match self.verifier.handle_certificate(&data) {
                Some(released) => (released.iter()).for_each(|it| self.handle_packet(now, utc, it)),
                None => self.handle_data(now, &data),
            },
            (Packet::Interest(interest), None) if interest.is_damaged() => {
                count(&mut self.counters.damaged);
            }
            (Packet::Interest(interest), None) => self.handle_interest(now, utc, &interest),
            // A Nack needs no action, since a later attempt uses both fetch methods.
            (Packet::Interest(_), Some(_)) => {}
        }
    }

    /// Repeats the Interests that are due, and closes old exchanges. Returns when to call it again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        while let Some((id, exchange)) = self.exchanges.pop_due(now) {
            let path = self.paths.get(&exchange.gateway_prefix);
            match exchange.timeout_action(now, &path.round_trip) {
                TimeoutAction::Fetch => self.fetch(now, id, exchange),
                TimeoutAction::Linger(until) => self.schedule(id, exchange, until),
                TimeoutAction::Abandon => count(&mut self.counters.abandoned),
                TimeoutAction::Close => {}
            }
        }
        self.exchanges.deadline()
    }

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.packets.pop_front()).or_else(|| self.verifier.poll_transmit())
    }

    /// Returns the next reading for the owner to store.
    pub fn poll_delivery(&mut self) -> Option<Delivery> {
        self.deliveries.pop_front()
    }

    /// Acknowledges a delivery. The gateway may then forget the reading, so call this only once it
    /// is stored durably. `missing` is a range that the owner still lacks from the same node.
    pub fn acknowledge(&mut self, id: DeliveryId, missing: Option<MissingReadings>) {
        let Some(exchange) = self.exchanges.get_mut(id.0) else {
            return;
        };
        let (name, acknowledgement) = (exchange.trigger.as_name(), Acknowledgement { missing });
        let packet = encode_signed(&self.key, |signer, buffer| {
            acknowledgement.emit(name, signer, buffer).ok()
        });
        if let Some(packet) = packet {
            self.packets.push_back(packet.clone());
            exchange.set_answered(packet);
            count(&mut self.counters.acknowledgements);
        }
    }

    /// Returns a gateway's query about which reading numbers a node name has used. A gateway sends
    /// one when a blank node is about to take the name. Without [`Self::answer_numbering_query`],
    /// that node cannot join for some minutes.
    pub fn poll_numbering_query(&mut self) -> Option<NumberingQuery> {
        self.queries.pop_front()
    }

    /// Answers a query from [`Self::poll_numbering_query`]. `highest` is the highest number that
    /// the owner has stored of any of that node's streams.
    pub fn answer_numbering_query(&mut self, query: &NumberingQuery, highest: Option<u32>) {
        let next = highest.map_or(0, |highest| highest.saturating_add(1));
        if let Ok(name) = query.name(self.prefix.as_name()) {
            self.send_data(name.as_name(), &next.to_be_bytes());
        }
    }

    /// Returns the counters.
    pub fn counters(&self) -> &SinkCounters {
        &self.counters
    }

    /// Handles a request for the time, a numbering query or a trigger.
    fn handle_interest(&mut self, now: Instant, utc: Option<u64>, interest: &Interest<'_>) {
        let prefix = self.prefix.as_name();
        if push::parse_time_name(interest.name, prefix).is_some() {
            if let Some(utc) = utc {
                let next_report = self.next_report;
                self.send_data(interest.name, &TimeReply { utc, next_report }.to_bytes());
            }
        } else if let Some(query) = NumberingQuery::parse(interest.name, prefix) {
            match self.queries.len() {
                ..MAX_QUERIES => self.queries.push_back(query),
                _ => count(&mut self.counters.overloaded),
            }
        } else {
            self.handle_trigger(now, interest);
        }
    }

    /// Opens an exchange for a new trigger, or repeats the acknowledgement of a known one.
    fn handle_trigger(&mut self, now: Instant, interest: &Interest<'_>) {
        let trigger = Trigger::parse(interest, self.prefix.as_name());
        let Some(exchange) = trigger.and_then(|it| Exchange::open(now, interest.name, &it)) else {
            return count(&mut self.counters.unsolicited);
        };
        if !self.is_from_gateway(interest) {
            return count(&mut self.counters.unauthentic);
        }
        if let Some(&id) = self.exchanges.waiting_for(interest.name).first() {
            let known = self.exchanges.get_mut(id);
            if let Some(packet) = known.and_then(|it| it.handle_repeated_trigger(now)) {
                self.packets.push_back(packet);
                count(&mut self.counters.acknowledgements);
            }
        } else if self.exchanges.len() >= MAX_EXCHANGES {
            count(&mut self.counters.overloaded);
        } else {
            count(&mut self.counters.triggers);
            self.last_id += 1;
            self.fetch(now, self.last_id, exchange);
        }
    }

    /// Checks a trigger's signature. Without this check, an attacker could send a trigger that has
    /// the name of a gateway's trigger but offers another reading. The acknowledgement would then
    /// make the gateway drop a reading that was never stored.
    fn is_from_gateway(&self, trigger: &Interest<'_>) -> bool {
        (self.key.as_ref()).is_none_or(|key| match trigger.signature() {
            Some(signature) => key.has_signed(&signature),
            None => self.accepts_unsigned_triggers,
        })
    }

    /// Sends one attempt's Interests for an exchange's reading.
    fn fetch(&mut self, now: Instant, id: u64, mut exchange: Exchange) {
        let path = self.paths.get(&exchange.gateway_prefix);
        for method in path.methods(exchange.attempts()) {
            let mut interest = exchange.interest(method);
            interest.nonce = Some(self.random.rand_u32().to_be_bytes());
            self.packets.extend(encode(|buffer| interest.emit(buffer)));
            count(&mut self.counters.interests);
        }
        if exchange.is_adaptive {
            self.verifier.repeat_certificate_request(now);
        }
        let interval = exchange.count_attempt(&path.round_trip);
        self.schedule(id, exchange, now + interval);
    }

    /// Verifies a reading, and delivers it for each exchange that was fetching it.
    fn handle_data(&mut self, now: Instant, data: &Data<'_>) {
        let (method, reading) = match reflexive::prefix_of(data.name) {
            Some(_) => (FetchMethod::Reflexive, wrapped_data(data)),
            None => (FetchMethod::Named, Some(*data)),
        };
        let mut waiting = self.exchanges.waiting_for(data.name);
        let name = reading.map(|reading| reading.name);
        waiting.retain(|&id| self.exchanges.get(id).map(|it| it.reading.as_name()) == name);
        let Some(reading) = reading.filter(|_| !waiting.is_empty()) else {
            return count(&mut self.counters.unsolicited);
        };
        let verdict = self.verifier.check(now, &reading, data.wire());
        for &id in &waiting {
            self.measure_round_trip(now, id, matches!(verdict, Verdict::Invalid(_)));
        }
        let is_overruled = match verdict {
            Verdict::Valid => false,
            // A revoked gateway's readings are never delivered, or whoever stole that gateway could
            // have any reading acknowledged.
            Verdict::Invalid(VerifyError::NotSignedByNode | VerifyError::RevokedNode) => true,
            Verdict::Invalid(_) => return count(&mut self.counters.unauthentic),
            Verdict::Held => return,
        };
        for id in waiting {
            self.deliver(now, id, &reading, method, is_overruled);
        }
    }

    /// Measures the round trip at an exchange's first reply, before any wait for certificates.
    fn measure_round_trip(&mut self, now: Instant, id: u64, is_invalid: bool) {
        if let Some(exchange) = self.exchanges.get_mut(id)
            && let Some((elapsed, tries)) = exchange.handle_reply(now, is_invalid)
            && let Some(path) = self.paths.get_mut(&exchange.gateway_prefix)
        {
            path.round_trip.handle_answer(elapsed, tries);
        }
    }

    /// Queues an exchange's reading for the owner, and remembers that `method` has worked.
    fn deliver(
        &mut self,
        now: Instant,
        id: u64,
        reading: &Data<'_>,
        method: FetchMethod,
        is_overruled: bool,
    ) {
        let Some(mut exchange) = self.exchanges.remove(id) else {
            return;
        };
        if let Some(path) = self.paths.get_mut(&exchange.gateway_prefix) {
            path.method = Some(method);
        }
        if is_overruled {
            count(&mut self.counters.overruled);
        }
        if self.delivers_overruled || !is_overruled {
            self.deliveries.push_back(Delivery {
                id: DeliveryId(id),
                data: reading.wire().to_vec(),
                gateway: exchange.gateway.clone(),
                quality: exchange.quality,
            });
        }
        exchange.set_storing();
        self.schedule(id, exchange, now + LINGER);
    }

    /// Puts an exchange back into the table, with its next deadline.
    fn schedule(&mut self, id: u64, exchange: Exchange, until: Instant) {
        let names = exchange.awaited_names();
        self.exchanges.insert(id, exchange, until, names);
    }

    fn send_data(&mut self, name: Name<'_>, content: &[u8]) {
        let data = Data::new(name, content);
        let packet = encode_signed(&self.key, |signer, buffer| data.emit(signer, buffer).ok());
        self.packets.extend(packet);
    }
}

/// Encodes a packet with the sink key's HMAC, or with a plain digest if there is no key.
fn encode_signed(
    key: &Option<SinkKey>,
    emit: impl for<'b> FnOnce(Signer<'_>, &'b mut [u8]) -> Option<&'b [u8]>,
) -> Option<Vec<u8>> {
    let hmac = key.as_ref().map(SinkKey::hmac);
    let signer = hmac.as_ref().map_or(Signer::Digest, |key| Signer::Key(key));
    encode(|buffer| emit(signer, buffer).ok_or(())).ok()
}
