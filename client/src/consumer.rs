//! Fetching Data: plainly, or by asking the gateway first and following its WAIT.

use std::collections::VecDeque;

use icn_dsme::ask::{self, Answer};
use icn_dsme::{Refusal, StreamName, Selector};
use micros::{Duration, Instant, count};
use ndn::{Data, Frame, Interest, NackReason, Name, NameBuf, Packet, RttEstimator};
use oorandom::Rand64;

use crate::pending_jobs::PendingJobs;
use crate::verifier::{VerifyError, TrustPolicy, Verdict, Verifier};

/// The pause before asking again after a passing refusal or a Nack.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A request fails at this many refused Data. A false one in a cache accounts for four, and the
/// ask that follows goes past it.
const MAX_REFUSED: u8 = 8;

/// Unanswered attempts double the interval between retransmissions up to this.
const MAX_INTERVAL: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerOptions {
    /// Ask for readings under a name of the request's own, and follow WAIT.
    pub delay_aware: bool,
    /// Of each Interest. A retransmission does not extend an Interest that is still pending.
    pub lifetime: Duration,
    pub retransmissions: u32,
    /// Between retransmissions.
    pub interval: Duration,
    /// For how long after the request a failed attempt is followed by another.
    pub patience: Duration,
    /// Lengthen `lifetime` and `interval` when asks take longer than a second or go unanswered.
    pub adaptive: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            delay_aware: true,
            lifetime: Interest::DEFAULT_LIFETIME,
            retransmissions: 3,
            interval: Duration::from_secs(1),
            patience: Duration::from_secs(300),
            adaptive: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FetchFailure {
    #[error("no answer came in time")]
    Timeout,
    #[error("the network answered with a Nack: {0}")]
    Nack(NackReason),
    #[error("{0}")]
    Refused(Refusal),
    #[error("the name does not fit a packet")]
    TooLong,
    #[error("{0}")]
    Unauthentic(VerifyError),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerEvent {
    /// The gateway expects to have the reading called `name` by `until`.
    Wait {
        id: RequestId,
        until: Instant,
        name: Box<NameBuf>,
    },
    /// `data` is the whole Data packet. Its signature has been checked.
    Done {
        id: RequestId,
        data: Vec<u8>,
    },
    Failed {
        id: RequestId,
        reason: FetchFailure,
    },
}

micros::counters! {
    pub struct ConsumerCounters {
        /// Interests sent, retransmissions included.
        interests,
        malformed,
        /// Data with a wrong digest.
        damaged,
        /// Packets that answer nothing that is pending.
        unsolicited,
        /// Data whose signature was missing or wrong.
        unauthentic,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Ask,
    Fetch,
}

#[derive(Debug)]
enum Phase {
    Pausing,
    Pending {
        name: Vec<u8>,
        sent: u32,
        expires: Instant,
    },
}

#[derive(Debug)]
struct Request {
    /// The name wanted. A WAIT turns `latest` or `next` into a number.
    target: Vec<u8>,
    retry_until: Instant,
    step: Step,
    phase: Phase,
    /// The last ask found no route, so a fetch that finds none is final.
    ask_had_no_route: bool,
    /// How many Data have been refused, and why the last was.
    refused: Option<(u8, VerifyError)>,
    /// When this attempt's first Interest was sent, until a reply has come.
    unanswered_since: Option<Instant>,
    /// Attempts in a row that had no reply, though none needed to wait for the radio.
    timeouts: u8,
}

impl Request {
    fn target(&self) -> Name<'_> {
        Name::parse(&self.target).unwrap_or_default()
    }

    fn reading(&self) -> Option<(StreamName<'_>, Selector)> {
        StreamName::parse_with_selector(self.target())
    }

    fn is_satisfied_by(&self, name: Name<'_>) -> bool {
        let (Some(wanted), Some((stream, number))) =
            (self.reading(), StreamName::parse_with_number(name))
        else {
            return false;
        };
        match wanted {
            (wanted, Selector::Number(n)) => (wanted, n) == (stream, number),
            (wanted, _) => wanted == stream,
        }
    }
}

/// Each request ends in exactly one `Done` or `Failed`.
#[derive(Debug)]
pub struct Consumer {
    options: ConsumerOptions,
    verifier: Verifier,
    random: Rand64,
    /// Of asks, which a gateway answers at once.
    round_trip: RttEstimator,
    requests: PendingJobs<Request>,
    last_id: u64,
    packets: VecDeque<Vec<u8>>,
    events: VecDeque<ConsumerEvent>,
    counters: ConsumerCounters,
}

impl Consumer {
    /// `seed` makes nonces and the names of asks, so it must differ from run to run.
    pub fn new(options: ConsumerOptions, trust: TrustPolicy, seed: u64) -> Self {
        Self {
            options,
            verifier: Verifier::new(trust, seed),
            random: Rand64::new(seed.into()),
            round_trip: RttEstimator::default(),
            requests: PendingJobs::new(),
            last_id: 0,
            packets: VecDeque::new(),
            events: VecDeque::new(),
            counters: ConsumerCounters::default(),
        }
    }

    /// Starts to fetch `/<site>/<node>/<stream>/<n, latest or next>`, or any other name.
    pub fn request(&mut self, now: Instant, name: Name<'_>) -> RequestId {
        self.last_id += 1;
        let asks = self.options.delay_aware && StreamName::parse_with_selector(name).is_some();
        let request = Request {
            target: name.as_bytes().to_vec(),
            retry_until: now + self.options.patience,
            step: if asks { Step::Ask } else { Step::Fetch },
            phase: Phase::Pausing,
            ask_had_no_route: false,
            refused: None,
            unanswered_since: None,
            timeouts: 0,
        };
        self.advance(now, self.last_id, request);
        RequestId(self.last_id)
    }

    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        self.poll(now);
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut self.counters.malformed);
        };
        let waiting = self.requests.waiting_for(frame.packet.name());
        if let Packet::Data(data) = &frame.packet
            && let Some(held) = self.verifier.handle_certificate(data)
        {
            held.iter().for_each(|wire| self.handle_packet(now, wire));
            if waiting.is_empty() {
                return;
            }
        }
        match (frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => count(&mut self.counters.damaged),
            (Packet::Data(data), _) if !waiting.is_empty() => {
                let signed = crate::wrapped_data(&data).unwrap_or(data);
                let mut verdict = self.verifier.check(now, &signed, data.wire());
                // An old reading is genuine too, so the gateway must vouch for the answer itself.
                if matches!(verdict, Verdict::Valid) && ask::needs_signed_answer(data.name) {
                    verdict = self.verifier.check(now, &data, data.wire());
                }
                for id in waiting {
                    self.measure_round_trip(now, id);
                    match verdict {
                        Verdict::Valid => self.handle_data(now, id, &data),
                        Verdict::Refused(reason) => self.handle_unverified_data(id, reason),
                        Verdict::Held => {}
                    }
                }
            }
            // A duplicate means that the same Interest is still pending further on.
            (Packet::Interest(_), Some(NackReason::Duplicate)) => {}
            (Packet::Interest(_), Some(reason)) if !waiting.is_empty() => {
                waiting.iter().for_each(|&id| self.handle_nack(now, id, reason));
            }
            _ => count(&mut self.counters.unsolicited),
        }
    }

    /// Does what is due, and says when to call again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        while let Some((id, request)) = self.requests.pop_due(now) {
            self.advance(now, id, request);
        }
        self.requests.deadline()
    }

    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packets
            .pop_front()
            .or_else(|| self.verifier.poll_transmit())
    }

    pub fn poll_event(&mut self) -> Option<ConsumerEvent> {
        self.events.pop_front()
    }

    /// Takes the signing nodes and the revocations of `trust`. The anchor stays as it was.
    pub fn update_policy(&mut self, trust: TrustPolicy) {
        self.verifier.update_policy(trust);
    }

    pub fn counters(&self) -> &ConsumerCounters {
        &self.counters
    }

    /// Sends the request's first or next Interest, or ends its attempt.
    fn advance(&mut self, now: Instant, id: u64, mut request: Request) {
        let options = self.options_for(&request);
        let (name, sent, mut expires) = match request.phase {
            Phase::Pausing => {
                request.unanswered_since = Some(now);
                (self.interest_name(&request), 0, now)
            }
            Phase::Pending { sent, .. } if sent > options.retransmissions => {
                // Where there are asks, they alone tell of the path.
                let has_asks = options.delay_aware && request.reading().is_some();
                if request.unanswered_since.is_some() && (request.step == Step::Ask || !has_asks) {
                    request.timeouts = request.timeouts.saturating_add(1);
                }
                let failure = request
                    .refused
                    .map_or(FetchFailure::Timeout, |(_, why)| FetchFailure::Unauthentic(why));
                return self.retry(now, id, request, failure);
            }
            Phase::Pending {
                ref name,
                sent,
                expires,
            } => (name.clone(), sent, expires),
        };
        if expires <= now {
            expires = now + options.lifetime;
        }
        let mut interest = Interest::new(Name::parse(&name).unwrap_or_default());
        interest.nonce = Some((self.random.rand_u64() as u32).to_be_bytes());
        interest.lifetime = Some(options.lifetime);
        let Ok(packet) = crate::encode(|buffer| interest.emit(buffer)) else {
            return self.fail(id, FetchFailure::TooLong);
        };
        self.packets.push_back(packet);
        count(&mut self.counters.interests);
        if options.adaptive {
            self.verifier.repeat_request(now);
        }

        let sent = sent.saturating_add(1);
        let due = match sent <= options.retransmissions {
            true => now + options.interval,
            false => expires,
        };
        let names = vec![name.clone()];
        request.phase = Phase::Pending {
            name,
            sent,
            expires,
        };
        // Even with zero times, a poll must end.
        let due = due.max(now + Duration::from_millis(1));
        self.requests.insert(id, request, due, names);
    }

    /// The options, with a lifetime and an interval that suit the path.
    fn options_for(&self, request: &Request) -> ConsumerOptions {
        let (mut options, timeout) = (self.options, self.round_trip.timeout());
        let doubled = (timeout * (1 << request.timeouts.min(8))).min(MAX_INTERVAL);
        let interval = timeout.max(doubled);
        if options.adaptive && interval > RttEstimator::default().timeout() {
            options.interval = options.interval.max(interval);
            let attempt = interval * (u64::from(options.retransmissions) + 1);
            options.lifetime = options.lifetime.max(attempt);
        }
        options
    }

    /// Measures the round trip at an attempt's first reply, before any wait for certificates.
    fn measure_round_trip(&mut self, now: Instant, id: u64) {
        if let Some(request) = self.requests.get_mut(id)
            && let Some(first) = request.unanswered_since.take()
            && let (Step::Ask, Phase::Pending { sent, .. }) = (request.step, &request.phase)
        {
            self.round_trip.handle_answer(now - first, *sent);
            request.timeouts = 0;
        }
    }

    fn interest_name(&mut self, request: &Request) -> Vec<u8> {
        let reading = request.reading().filter(|_| request.step == Step::Ask);
        let unique = self.random.rand_u64();
        match reading.and_then(|(stream, which)| ask::name(stream, which, unique).ok()) {
            Some(name) => name.as_name().as_bytes().to_vec(),
            None => request.target.clone(),
        }
    }

    fn handle_data(&mut self, now: Instant, id: u64, data: &Data<'_>) {
        let Some(request) = self.requests.get(id) else {
            return;
        };
        if matches!(request.phase, Phase::Pending { expires, .. } if expires <= now) {
            return count(&mut self.counters.unsolicited);
        }
        let wanted = match request.step {
            // A wrapper need have no signature of its own, so it is never the result.
            Step::Fetch if crate::wrapped_data(data).is_some() => None,
            Step::Fetch => Some(*data),
            Step::Ask => crate::wrapped_data(data).filter(|inner| request.is_satisfied_by(inner.name)),
        };
        match (wanted, Answer::parse(data)) {
            (Some(wanted), _) => {
                self.requests.remove(id);
                let (id, data) = (RequestId(id), wanted.wire().to_vec());
                self.events.push_back(ConsumerEvent::Done { id, data });
            }
            (_, Some(Answer::Wait { delay, name })) if request.is_satisfied_by(name) => {
                self.follow_wait(id, now + delay, name);
            }
            (_, Some(Answer::Refused(refusal))) => {
                if let Some(request) = self.requests.remove(id) {
                    self.retry(now, id, request, FetchFailure::Refused(refusal));
                }
            }
            _ => count(&mut self.counters.malformed),
        }
    }

    fn handle_unverified_data(&mut self, id: u64, reason: VerifyError) {
        count(&mut self.counters.unauthentic);
        let Some(request) = self.requests.get_mut(id) else {
            return;
        };
        let times = request.refused.map_or(1, |(times, _)| times + 1);
        request.refused = Some((times, reason));
        if times >= MAX_REFUSED {
            self.requests.remove(id);
            self.fail(id, FetchFailure::Unauthentic(reason));
        }
    }

    fn follow_wait(&mut self, id: u64, until: Instant, name: Name<'_>) {
        let (Ok(owned), Some(mut request)) = (name.try_into(), self.requests.remove(id)) else {
            return;
        };
        request.target = name.as_bytes().to_vec();
        request.ask_had_no_route = false;
        self.pause(id, request, Step::Fetch, until);
        let (id, name) = (RequestId(id), Box::new(owned));
        let event = ConsumerEvent::Wait { id, until, name };
        self.events.push_back(event);
    }

    fn handle_nack(&mut self, now: Instant, id: u64, reason: NackReason) {
        let will_retransmit = |request: &Request| match request.phase {
            Phase::Pending { sent, .. } => sent <= self.options.retransmissions,
            Phase::Pausing => false,
        };
        if reason == NackReason::Congestion && self.requests.get(id).is_some_and(will_retransmit) {
            return;
        }
        if let Some(request) = self.requests.remove(id) {
            self.retry(now, id, request, FetchFailure::Nack(reason));
        }
    }

    /// After a failed attempt, asks and fetches take turns: the producer may know nothing of asks.
    fn retry(&mut self, now: Instant, id: u64, mut request: Request, reason: FetchFailure) {
        let which = request.reading().filter(|_| self.options.delay_aware);
        let step = match (which.map(|(_, which)| which), request.step, reason) {
            (None, ..) => Step::Fetch,
            (Some(Selector::Number(_)), Step::Ask, FetchFailure::Timeout | FetchFailure::Nack(_)) => Step::Fetch,
            (Some(_), ..) => Step::Ask,
        };
        let unrouted = reason == FetchFailure::Nack(NackReason::NoRoute);
        let is_final = match reason {
            FetchFailure::Refused(refusal) => !refusal.is_transient(),
            _ => unrouted && (request.ask_had_no_route || step == request.step),
        };
        if is_final || now >= request.retry_until {
            return self.fail(id, reason);
        }
        request.ask_had_no_route = unrouted && request.step == Step::Ask;
        let at_once = unrouted || reason == FetchFailure::Timeout;
        self.pause(id, request, step, if at_once { now } else { now + RETRY_PAUSE });
    }

    fn pause(&mut self, id: u64, mut request: Request, step: Step, until: Instant) {
        (request.step, request.phase) = (step, Phase::Pausing);
        self.requests.insert(id, request, until, Vec::new());
    }

    fn fail(&mut self, id: u64, reason: FetchFailure) {
        let id = RequestId(id);
        self.events.push_back(ConsumerEvent::Failed { id, reason });
    }
}
