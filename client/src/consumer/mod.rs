//! Fetches Data by name.
//!
//! A node may sleep for much longer than an Interest lives. So for a reading, the consumer first
//! sends an *ask*, which the gateway answers at once: with the reading, or with a WAIT that gives
//! its name and when it will be there. Any other name is fetched with plain Interests.
//!
//! This file sends and receives the packets. [`request`] decides what each request does next.

mod event;
mod options;
mod request;

use std::collections::VecDeque;

use icn_dsme::ask::{self, Answer};
use micros::{Instant, count};
use ndn::{Data, Frame, Interest, NackReason, Name, Packet, RttEstimator};
use oorandom::Rand64;

pub use self::event::{ConsumerEvent, FetchFailure, RequestId};
pub use self::options::ConsumerOptions;
use self::request::Request;
use crate::encoding::{encode, wrapped_data};
use crate::pending_jobs::PendingJobs;
use crate::verifier::{TrustPolicy, Verdict, Verifier, VerifyError};

micros::counters! {
    /// What a [`Consumer`] has sent and dropped since it was created.
    pub struct ConsumerCounters {
        /// Interests sent, including retransmissions.
        interests,
        /// Packets that could not be decoded, and answers that did not fit their request.
        malformed,
        /// Data with a wrong digest.
        damaged,
        /// Packets that answered no pending Interest.
        unsolicited,
        /// Data whose signature was missing or wrong.
        unauthentic,
    }
}

/// Fetches and verifies Data, for any number of requests at once.
///
/// Each request ends in exactly one [`ConsumerEvent::Done`] or [`ConsumerEvent::Failed`].
#[derive(Debug)]
pub struct Consumer {
    options: ConsumerOptions,
    verifier: Verifier,
    random: Rand64,
    /// The round-trip time of asks, which do not wait for the radio.
    round_trip: RttEstimator,
    requests: PendingJobs<Request>,
    last_id: u64,
    packets: VecDeque<Vec<u8>>,
    events: VecDeque<ConsumerEvent>,
    counters: ConsumerCounters,
}

impl Consumer {
    /// Creates a consumer. `seed` is used for nonces and the names of asks, so it must differ
    /// between runs.
    pub fn new(options: ConsumerOptions, policy: TrustPolicy, seed: u64) -> Self {
        Self {
            options,
            verifier: Verifier::new(policy, seed),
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
        self.advance(now, self.last_id, Request::new(now, name, &self.options));
        RequestId(self.last_id)
    }

    /// Handles a packet from the forwarder. Call [`Self::poll`] next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) {
        self.poll(now);
        let Ok(frame) = Frame::parse(wire) else {
            return count(&mut self.counters.malformed);
        };
        let waiting = self.requests.waiting_for(frame.packet.name());
        if let Packet::Data(data) = &frame.packet
            && let Some(released) = self.verifier.handle_certificate(data)
        {
            released.iter().for_each(|it| self.handle_packet(now, it));
            // A certificate can also be what a request is for.
            if waiting.is_empty() {
                return;
            }
        }
        match (frame.packet, frame.nack) {
            (Packet::Data(data), _) if data.is_damaged() => count(&mut self.counters.damaged),
            (Packet::Data(data), _) if !waiting.is_empty() => {
                self.handle_data(now, &waiting, &data)
            }
            // This Nack means that the same Interest is still pending upstream, so it may yet be
            // answered.
            (Packet::Interest(_), Some(NackReason::Duplicate)) => {}
            (Packet::Interest(_), Some(reason)) if !waiting.is_empty() => {
                (waiting.iter()).for_each(|&id| self.handle_nack(now, id, reason));
            }
            _ => count(&mut self.counters.unsolicited),
        }
    }

    /// Sends the Interests that are due, and ends the attempts that have timed out. Returns when to
    /// call it again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        while let Some((id, request)) = self.requests.pop_due(now) {
            self.advance(now, id, request);
        }
        self.requests.deadline()
    }

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        (self.packets.pop_front()).or_else(|| self.verifier.poll_transmit())
    }

    /// Returns the next event.
    pub fn poll_event(&mut self) -> Option<ConsumerEvent> {
        self.events.pop_front()
    }

    /// Replaces the signing nodes and revoked keys with those of `policy`. The anchor is kept.
    pub fn update_policy(&mut self, policy: TrustPolicy) {
        self.verifier.update_policy(policy);
    }

    /// Returns the counters.
    pub fn counters(&self) -> &ConsumerCounters {
        &self.counters
    }

    /// Sends a request's first or next Interest, or ends its attempt.
    fn advance(&mut self, now: Instant, id: u64, mut request: Request) {
        let options = self.options.adapted(&self.round_trip, request.timeouts());
        if let Some(failure) = request.handle_timeout(&options) {
            return self.retry(now, id, request, failure);
        }
        let (name, due) = request.transmit(now, &options, || self.random.rand_u64());
        let mut interest = Interest::new(Name::parse(&name).unwrap_or_default());
        interest.nonce = Some((self.random.rand_u64() as u32).to_be_bytes());
        interest.lifetime = Some(options.lifetime);
        let Ok(packet) = encode(|buffer| interest.emit(buffer)) else {
            return self.fail(id, FetchFailure::TooLong);
        };
        self.packets.push_back(packet);
        count(&mut self.counters.interests);
        if options.adaptive {
            self.verifier.repeat_certificate_request(now);
        }
        self.requests.insert(id, request, due, vec![name]);
    }

    /// Verifies Data, and passes it to the requests that are `waiting` for its name.
    fn handle_data(&mut self, now: Instant, waiting: &[u64], data: &Data<'_>) {
        let verdict = self.verify(now, data);
        for &id in waiting {
            // The round trip is measured before any wait for a certificate.
            let request = self.requests.get_mut(id);
            if let Some((elapsed, sent)) = request.and_then(|it| it.take_round_trip(now)) {
                self.round_trip.handle_answer(elapsed, sent);
            }
            match verdict {
                Verdict::Valid => self.handle_valid_data(now, id, data),
                Verdict::Invalid(error) => self.handle_unverified_data(id, error),
                Verdict::Held => {}
            }
        }
    }

    /// Verifies Data, or the reading that it wraps.
    fn verify(&mut self, now: Instant, data: &Data<'_>) -> Verdict {
        let signed = wrapped_data(data).unwrap_or(*data);
        match self.verifier.check(now, &signed, data.wire()) {
            // The reading's own signature does not prove that it is the latest or the next. For
            // those asks, the gateway's signature of the whole answer is verified too.
            Verdict::Valid if ask::needs_signed_answer(data.name) => {
                self.verifier.check(now, data, data.wire())
            }
            verdict => verdict,
        }
    }

    /// Finishes a request with its Data, or acts on the gateway's WAIT or refusal.
    fn handle_valid_data(&mut self, now: Instant, id: u64, data: &Data<'_>) {
        let Some(request) = self.requests.get(id) else {
            return;
        };
        if request.has_expired(now) {
            return count(&mut self.counters.unsolicited);
        }
        match (request.result_in(data), Answer::parse(data)) {
            (Some(result), _) => {
                self.requests.remove(id);
                let (id, data) = (RequestId(id), result.wire().to_vec());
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

    fn handle_unverified_data(&mut self, id: u64, error: VerifyError) {
        count(&mut self.counters.unauthentic);
        if (self.requests.get_mut(id)).is_some_and(|it| it.handle_unverified(error)) {
            self.requests.remove(id);
            self.fail(id, FetchFailure::Unauthentic(error));
        }
    }

    /// Schedules a fetch of the reading `name` for the time that the gateway has given.
    fn follow_wait(&mut self, id: u64, until: Instant, name: Name<'_>) {
        let (Ok(owned), Some(mut request)) = (name.try_into(), self.requests.remove(id)) else {
            return;
        };
        request.handle_wait(name);
        self.requests.insert(id, request, until, Vec::new());
        let (id, name) = (RequestId(id), Box::new(owned));
        (self.events).push_back(ConsumerEvent::Wait { id, until, name });
    }

    /// Ends the attempt after a Nack. A Nack for congestion, which may pass, is ignored while
    /// retransmissions are left.
    fn handle_nack(&mut self, now: Instant, id: u64, reason: NackReason) {
        let will_retransmit = |request: &Request| request.will_retransmit(&self.options);
        if reason == NackReason::Congestion && self.requests.get(id).is_some_and(will_retransmit) {
            return;
        }
        if let Some(request) = self.requests.remove(id) {
            self.retry(now, id, request, FetchFailure::Nack(reason));
        }
    }

    /// Schedules a request's next attempt, or reports its failure.
    fn retry(&mut self, now: Instant, id: u64, mut request: Request, failure: FetchFailure) {
        match request.handle_failure(now, failure, &self.options) {
            Some(due) => self.requests.insert(id, request, due, Vec::new()),
            None => self.fail(id, failure),
        }
    }

    fn fail(&mut self, id: u64, reason: FetchFailure) {
        let id = RequestId(id);
        self.events.push_back(ConsumerEvent::Failed { id, reason });
    }
}
