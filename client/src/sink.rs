//! The receiving end of reflexive push.
//!
//! A trigger says that a gateway holds a reading. The sink fetches it, hands it to its owner, and
//! answers the trigger only when the owner has stored it.

use std::collections::{BTreeMap, VecDeque};

use dsme_lora::radio::LinkQuality;
use icn_dsme::Label;
use icn_dsme::numbering::NumberingQuery;
use icn_dsme::push::{self, Acknowledgement, MissingReadings, TimeReply, Trigger};
use micros::{Duration, Instant, count};
use ndn::{Data, Frame, Interest, Name, NameBuf, Packet, RttEstimator, Signer, reflexive};
use oorandom::Rand32;
use trust::SinkKey;

use crate::pending_jobs::PendingJobs;
use crate::verifier::{VerifyError, TrustPolicy, Verdict, Verifier};

/// Exchanges held at once. Further triggers are dropped, and their gateways try again.
const MAX_EXCHANGES: usize = 16_384;

/// Questions that wait for the owner. Further ones are dropped, and counted as overload.
const MAX_QUESTIONS: usize = 64;

/// Gateways whose [`Path`] is remembered. Beyond this, each exchange finds its own.
const MAX_GATEWAYS: usize = 1024;

/// For a gateway with the fixed timers of chapter 6: three retransmissions, a second apart, within
/// the trigger's four seconds.
const FIXED_ATTEMPTS: u8 = 4;
const FIXED_INTERVAL: Duration = Duration::from_secs(1);

/// How long an exchange waits for its owner, or for a repeat of a trigger that it has answered.
const LINGER: Duration = Duration::from_secs(8);

/// With a gateway whose timers adapt, an exchange ends this many timeouts after its last packet.
const PATIENCE_TIMEOUTS: u64 = 16;

/// A reading that came and was refused counts as this many attempts, so that one which is refused
/// every time is soon asked for only seldom.
const REFUSAL_ATTEMPTS: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId(u64);

/// A pushed reading. It may be one that was delivered before.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    pub id: DeliveryId,
    /// The whole Data packet. Its signature has been checked.
    pub data: Vec<u8>,
    pub gateway: Label,
    pub quality: Option<LinkQuality>,
}

micros::counters! {
    pub struct SinkCounters {
        triggers,
        /// Interests sent for readings, retransmissions included.
        interests,
        acknowledgements,
        /// Triggers whose reading never came.
        abandoned,
        /// Triggers dropped because too many exchanges were open.
        overloaded,
        malformed,
        /// Packets with a wrong digest.
        damaged,
        /// Packets that belong to no open exchange.
        unsolicited,
        /// Triggers and readings whose signature was missing or wrong.
        unauthentic,
        /// Readings with a valid signature to which [`Trust::objection`] objects.
        overruled,
    }
}

/// How a gateway's readings are fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FetchMethod {
    /// Back along the trigger's path, which needs no route.
    Reflexive,
    /// By the reading's name, for forwarders that know nothing of reflexive Interests.
    Named,
}

/// What earlier exchanges have shown of the path to one gateway.
#[derive(Clone, Copy, Debug, Default)]
struct Path {
    /// The way that worked last.
    method: Option<FetchMethod>,
    round_trip: RttEstimator,
}

#[derive(Debug)]
enum Phase {
    Fetching { attempts: u8 },
    Storing,
    Answered(Vec<u8>),
}

#[derive(Debug)]
struct Exchange {
    trigger: NameBuf,
    reflexive: NameBuf,
    reading: NameBuf,
    hint: NameBuf,
    gateway: Label,
    quality: Option<LinkQuality>,
    phase: Phase,
    /// Whether the gateway's timers adapt, as the sink's then do.
    is_adaptive: bool,
    /// When the first Interest was sent, until a reply to any has come.
    unanswered_since: Option<Instant>,
    /// When the last trigger or the reading came.
    last_activity: Instant,
}

impl Exchange {
    fn open(now: Instant, name: Name<'_>, trigger: &Trigger<'_>) -> Option<Self> {
        let mut reflexive = NameBuf::new();
        reflexive.push(reflexive::component(&trigger.prefix)).ok()?;
        Some(Self {
            trigger: name.try_into().ok()?,
            reflexive,
            reading: trigger.reading.try_into().ok()?,
            hint: trigger.gateway.try_into().ok()?,
            gateway: Label::from_bytes(trigger.gateway.last()?.value).ok()?,
            quality: trigger.quality,
            phase: Phase::Fetching { attempts: 0 },
            is_adaptive: trigger.lifetime > Some(Interest::DEFAULT_LIFETIME),
            unanswered_since: Some(now),
            last_activity: now,
        })
    }
}

#[derive(Debug)]
pub struct Sink {
    prefix: NameBuf,
    key: Option<SinkKey>,
    accepts_unsigned_triggers: bool,
    delivers_overruled: bool,
    next_report: u32,
    verifier: Verifier,
    random: Rand32,
    exchanges: PendingJobs<Exchange>,
    last_id: u64,
    paths: BTreeMap<NameBuf, Path>,
    packets: VecDeque<Vec<u8>>,
    deliveries: VecDeque<Delivery>,
    questions: VecDeque<NumberingQuery>,
    counters: SinkCounters,
}

impl Sink {
    /// The owner registers `prefix` with its forwarder. Without `key`, only a gateway whose profile
    /// is not secured believes its acknowledgements.
    pub fn new(prefix: NameBuf, trust: TrustPolicy, key: Option<SinkKey>, seed: u64) -> Self {
        Self {
            prefix,
            key,
            accepts_unsigned_triggers: false,
            delivers_overruled: false,
            next_report: 0,
            verifier: Verifier::new(trust, seed),
            random: Rand32::new(seed),
            exchanges: PendingJobs::new(),
            last_id: 0,
            paths: BTreeMap::new(),
            packets: VecDeque::new(),
            deliveries: VecDeque::new(),
            questions: VecDeque::new(),
            counters: SinkCounters::default(),
        }
    }

    /// Also serves gateways whose profile is not secured. Anybody can then have a reading
    /// acknowledged, so this is only for a key that is no secret.
    pub fn with_unsigned_triggers(mut self) -> Self {
        self.accepts_unsigned_triggers = true;
        self
    }

    /// Also delivers the readings to which [`Trust::objection`] objects, for the owner to keep apart.
    /// Otherwise they stay unacknowledged, and take up places among their gateway's offers.
    pub fn with_overruled_deliveries(mut self) -> Self {
        self.delivers_overruled = true;
        self
    }

    /// Changes what readings must prove, and the key that is shared with gateways.
    pub fn set_policy(&mut self, trust: TrustPolicy, key: Option<SinkKey>) {
        self.verifier = Verifier::new(trust, self.random.rand_u32().into());
        self.key = key;
    }

    /// Sets what gateways are told with the time: one more than the highest number of any
    /// gateway's health report that the owner has stored.
    pub fn set_next_report(&mut self, number: u32) {
        self.next_report = number;
    }

    /// Takes a packet. Gateways that ask for the time are told `utc`, in microseconds since 1970.
    pub fn handle_packet(&mut self, now: Instant, utc: Option<u64>, wire: &[u8]) {
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut self.counters.malformed);
        };
        match (frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => count(&mut self.counters.damaged),
            (Packet::Data(data), _) => match self.verifier.handle_certificate(&data) {
                Some(held) => held.iter().for_each(|wire| self.handle_packet(now, utc, wire)),
                None => self.handle_data(now, &data),
            },
            (Packet::Interest(asked), None) if asked.is_damaged() => {
                count(&mut self.counters.damaged);
            }
            (Packet::Interest(asked), None) => self.handle_interest(now, utc, &asked),
            // A later attempt tries the other way too.
            (Packet::Interest(_), Some(_)) => {}
        }
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        while let Some((id, exchange)) = self.exchanges.pop_due(now) {
            let patience = self.path(&exchange).round_trip.timeout() * PATIENCE_TIMEOUTS;
            let end = exchange.last_activity + patience;
            let is_over = match exchange.phase {
                _ if exchange.is_adaptive => end <= now,
                Phase::Fetching { attempts } => attempts >= FIXED_ATTEMPTS,
                Phase::Storing | Phase::Answered(_) => true,
            };
            match exchange.phase {
                Phase::Fetching { .. } if is_over => count(&mut self.counters.abandoned),
                Phase::Fetching { attempts } => self.fetch(now, id, exchange, attempts),
                Phase::Answered(_) if !is_over => self.linger(id, exchange, end),
                Phase::Storing | Phase::Answered(_) => {}
            }
        }
        self.exchanges.deadline()
    }

    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packets
            .pop_front()
            .or_else(|| self.verifier.poll_transmit())
    }

    pub fn poll_delivery(&mut self) -> Option<Delivery> {
        self.deliveries.pop_front()
    }

    /// Acknowledges a delivery, which lets the gateway forget it: call this only once it is
    /// durable. `missing` is what the owner still lacks from the same node.
    pub fn acknowledge(&mut self, id: DeliveryId, missing: Option<MissingReadings>) {
        let Some(exchange) = self.exchanges.get_mut(id.0) else {
            return;
        };
        let name = exchange.trigger.as_name();
        let acknowledgement = Acknowledgement { missing };
        if let Some(packet) = sign(&self.key, |signer, b| {
            acknowledgement.emit(name, signer, b).ok()
        }) {
            self.packets.push_back(packet.clone());
            exchange.phase = Phase::Answered(packet);
            count(&mut self.counters.acknowledgements);
        }
    }

    /// A gateway asks which numbers a name has used, because a blank node is about to take it. The
    /// node cannot join for some minutes without [`Self::answer`].
    pub fn poll_question(&mut self) -> Option<NumberingQuery> {
        self.questions.pop_front()
    }

    /// `highest` is the highest number that the owner holds of any of that node's streams.
    pub fn answer(&mut self, question: &NumberingQuery, highest: Option<u32>) {
        let next = highest.map_or(0, |highest| highest.saturating_add(1));
        let name = question.name(self.prefix.as_name());
        self.packets.extend(sign(&self.key, |signer, buffer| {
            let (name, content) = (name.ok()?, next.to_be_bytes());
            Data::new(name.as_name(), &content)
                .emit(signer, buffer)
                .ok()
        }));
    }

    pub fn counters(&self) -> &SinkCounters {
        &self.counters
    }

    fn handle_interest(&mut self, now: Instant, utc: Option<u64>, interest: &Interest<'_>) {
        let prefix = self.prefix.as_name();
        if push::parse_time_name(interest.name, prefix).is_some() {
            let reply = |utc: u64| {
                let next_report = self.next_report;
                let content = TimeReply { utc, next_report }.to_bytes();
                sign(&self.key, |signer, b| {
                    Data::new(interest.name, &content).emit(signer, b).ok()
                })
            };
            return self.packets.extend(utc.and_then(reply));
        }
        if let Some(question) = NumberingQuery::parse(interest.name, prefix) {
            return match self.questions.len() {
                ..MAX_QUESTIONS => self.questions.push_back(question),
                _ => count(&mut self.counters.overloaded),
            };
        }
        let trigger = Trigger::parse(interest, prefix);
        let Some(exchange) = trigger.and_then(|t| Exchange::open(now, interest.name, &t)) else {
            return count(&mut self.counters.unsolicited);
        };
        // Or a stranger could have the sink acknowledge, under a gateway's prefix, another reading.
        let is_signed = |key: &SinkKey| match interest.signature() {
            Some(signature) => key.has_signed(&signature),
            None => self.accepts_unsigned_triggers,
        };
        if !self.key.as_ref().is_none_or(is_signed) {
            return count(&mut self.counters.unauthentic);
        }
        if let Some(&id) = self.exchanges.waiting_for(interest.name).first() {
            let Some(exchange) = self.exchanges.get_mut(id) else {
                return;
            };
            exchange.last_activity = now;
            if let Phase::Answered(packet) = &exchange.phase {
                self.packets.push_back(packet.clone());
                count(&mut self.counters.acknowledgements);
            }
        } else if self.exchanges.len() >= MAX_EXCHANGES {
            count(&mut self.counters.overloaded);
        } else {
            count(&mut self.counters.triggers);
            self.last_id += 1;
            self.fetch(now, self.last_id, exchange, 0);
        }
    }

    /// Tries the way that worked last, and in the end both.
    fn fetch(&mut self, now: Instant, id: u64, mut exchange: Exchange, attempts: u8) {
        let path = self.path(&exchange);
        let (first, alone) = match path.method {
            None => (FetchMethod::Reflexive, 1),
            Some(way) => (way, FIXED_ATTEMPTS - 1),
        };
        for way in [FetchMethod::Reflexive, FetchMethod::Named] {
            if way != first && attempts < alone {
                continue;
            }
            let mut interest = Interest::new(exchange.reflexive.as_name());
            if way == FetchMethod::Named {
                interest.name = exchange.reading.as_name();
                interest.forwarding_hint = Some(exchange.hint.as_name());
            }
            interest.nonce = Some(self.random.rand_u32().to_be_bytes());
            interest.lifetime = exchange.is_adaptive.then_some(RttEstimator::LIFETIME);
            let packet = crate::encode(|buffer| interest.emit(buffer));
            self.packets.extend(packet);
            count(&mut self.counters.interests);
        }
        let attempts = attempts.saturating_add(1);
        let mut interval = FIXED_INTERVAL;
        if exchange.is_adaptive {
            interval = path.round_trip.interval(attempts.into());
            self.verifier.repeat_request(now);
        }
        exchange.phase = Phase::Fetching { attempts };
        let names = [&exchange.trigger, &exchange.reflexive, &exchange.reading];
        let names = names.map(|name| name.as_name().as_bytes().to_vec());
        self.exchanges
            .insert(id, exchange, now + interval, names.into());
    }

    /// Keeps an exchange whose reading has come, for repeats of its trigger.
    fn linger(&mut self, id: u64, exchange: Exchange, until: Instant) {
        let names = vec![exchange.trigger.as_name().as_bytes().to_vec()];
        self.exchanges.insert(id, exchange, until, names);
    }

    fn path(&self, exchange: &Exchange) -> Path {
        self.paths.get(&exchange.hint).copied().unwrap_or_default()
    }

    fn change_path(&mut self, gateway: NameBuf, change: impl FnOnce(&mut Path)) {
        if self.paths.len() < MAX_GATEWAYS || self.paths.contains_key(&gateway) {
            change(self.paths.entry(gateway).or_default());
        }
    }

    /// Measures the round trip at an exchange's first reply, before any wait for certificates.
    fn measure_round_trip(&mut self, now: Instant, id: u64, is_refused: bool) {
        let Some(exchange) = self.exchanges.get_mut(id).filter(|it| it.is_adaptive) else {
            return;
        };
        let Phase::Fetching { attempts } = &mut exchange.phase else {
            return;
        };
        let tries = u32::from(*attempts);
        if is_refused {
            *attempts = attempts.saturating_add(REFUSAL_ATTEMPTS);
        }
        exchange.last_activity = now;
        if let Some(first) = exchange.unanswered_since.take() {
            let gateway = exchange.hint.clone();
            self.change_path(gateway, |it| {
                _ = it.round_trip.handle_answer(now - first, tries)
            });
        }
    }

    fn handle_data(&mut self, now: Instant, data: &Data<'_>) {
        let (way, reading) = match reflexive::prefix_of(data.name) {
            Some(_) => (FetchMethod::Reflexive, crate::wrapped_data(data)),
            None => (FetchMethod::Named, Some(*data)),
        };
        let mut waiting = self.exchanges.waiting_for(data.name);
        let name = reading.map(|reading| reading.name);
        waiting.retain(|&id| self.exchanges.get(id).map(|e| e.reading.as_name()) == name);
        let Some(reading) = reading.filter(|_| !waiting.is_empty()) else {
            return count(&mut self.counters.unsolicited);
        };
        let verdict = self.verifier.check(now, &reading, data.wire());
        for &id in &waiting {
            self.measure_round_trip(now, id, matches!(verdict, Verdict::Refused(_)));
        }
        let is_overruled = match verdict {
            Verdict::Valid => false,
            // Not so for a revoked gateway, whose thief could have any reading acknowledged.
            Verdict::Refused(VerifyError::NotSignedByNode | VerifyError::RevokedNode) => true,
            Verdict::Refused(_) => return count(&mut self.counters.unauthentic),
            Verdict::Held => return,
        };
        for id in waiting {
            let Some(mut exchange) = self.exchanges.remove(id) else {
                continue;
            };
            self.change_path(exchange.hint.clone(), |path| path.method = Some(way));
            let is_wanted = self.delivers_overruled || !is_overruled;
            self.deliveries.extend(is_wanted.then(|| Delivery {
                id: DeliveryId(id),
                data: reading.wire().to_vec(),
                gateway: exchange.gateway.clone(),
                quality: exchange.quality,
            }));
            exchange.phase = Phase::Storing;
            self.linger(id, exchange, now + LINGER);
            if is_overruled {
                count(&mut self.counters.overruled);
            }
        }
    }
}

fn sign(
    key: &Option<SinkKey>,
    emit: impl for<'b> FnOnce(Signer<'_>, &'b mut [u8]) -> Option<&'b [u8]>,
) -> Option<Vec<u8>> {
    let hmac = key.as_ref().map(SinkKey::hmac);
    let signer = hmac.as_ref().map_or(Signer::Digest, |key| Signer::Key(key));
    crate::encode(|buffer| emit(signer, buffer).ok_or(())).ok()
}
