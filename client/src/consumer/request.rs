//! The state machine of one request: which Interest it sends next, and when it gives up.

use icn_dsme::{Selector, StreamName, ask};
use micros::{Duration, Instant};
use ndn::{Data, NackReason, Name};

use super::event::FetchFailure;
use super::options::ConsumerOptions;
use crate::encoding::wrapped_data;
use crate::verifier::VerifyError;

/// The pause before the next attempt, after a transient refusal or a Nack.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A request fails when this many Data packets have failed verification. One forged packet in a
/// cache causes four failures, since by default an attempt sends four Interests. The limit leaves
/// room for the ask that follows, which bypasses the cache.
const MAX_UNVERIFIED: u8 = 8;

/// The kind of Interest that the current or next attempt sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// An ask, under a unique name. The gateway answers at once with the reading, a WAIT or a
    /// refusal.
    Ask,
    /// An Interest for the wanted name itself.
    Fetch,
}

/// One Interest and its retransmissions.
#[derive(Debug)]
struct Attempt {
    /// The Interest's encoded name.
    name: Vec<u8>,
    /// How many times the Interest has been sent.
    sent: u32,
    /// When the pending Interest expires in the forwarders.
    expires: Instant,
}

/// A request that has not finished.
#[derive(Debug)]
pub(super) struct Request {
    /// The encoded name that is wanted. A WAIT replaces `latest` or `next` by a number.
    target: Vec<u8>,
    /// After this time, a failed attempt is the last.
    retry_until: Instant,
    step: Step,
    /// `None` during the pause between attempts.
    attempt: Option<Attempt>,
    /// Whether the last attempt was an ask that got a NoRoute Nack. If the following fetch gets one
    /// too, the request fails.
    ask_had_no_route: bool,
    /// How many Data packets have failed verification, and why the last one did.
    unverified: Option<(u8, VerifyError)>,
    /// When this attempt's first Interest was sent, until a reply has arrived.
    unanswered_since: Option<Instant>,
    /// How many attempts in a row had no reply. Fetches that may have been waiting for a node's
    /// radio are not counted, since they tell nothing about the wired path.
    timeouts: u8,
}

impl Request {
    pub(super) fn new(now: Instant, name: Name<'_>, options: &ConsumerOptions) -> Self {
        let asks = options.delay_aware && StreamName::parse_with_selector(name).is_some();
        Self {
            target: name.as_bytes().to_vec(),
            retry_until: now + options.patience,
            step: if asks { Step::Ask } else { Step::Fetch },
            attempt: None,
            ask_had_no_route: false,
            unverified: None,
            unanswered_since: None,
            timeouts: 0,
        }
    }

    pub(super) fn timeouts(&self) -> u8 {
        self.timeouts
    }

    /// Whether the current attempt has a retransmission left.
    pub(super) fn will_retransmit(&self, options: &ConsumerOptions) -> bool {
        (self.attempt.as_ref()).is_some_and(|it| it.sent <= options.retransmissions)
    }

    /// Whether the current attempt's Interest has expired.
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.attempt.as_ref().is_some_and(|it| it.expires <= now)
    }

    /// Whether the reading with this name is one that the request asks for.
    pub(super) fn is_satisfied_by(&self, name: Name<'_>) -> bool {
        let (Some(wanted), Some((stream, number))) =
            (self.wanted_reading(), StreamName::parse_with_number(name))
        else {
            return false;
        };
        match wanted {
            (wanted, Selector::Number(n)) => (wanted, n) == (stream, number),
            (wanted, _) => wanted == stream,
        }
    }

    /// Returns the Data that completes the request, if `reply` is or contains it.
    pub(super) fn result_in<'a>(&self, reply: &Data<'a>) -> Option<Data<'a>> {
        match self.step {
            // A wrapper (Data whose Content is another Data) need not be signed, so it is never the
            // result.
            Step::Fetch if wrapped_data(reply).is_some() => None,
            Step::Fetch => Some(*reply),
            Step::Ask => wrapped_data(reply).filter(|inner| self.is_satisfied_by(inner.name)),
        }
    }

    /// Handles the request's deadline. Returns a failure if that ends an attempt, and `None` if an
    /// Interest has to be sent.
    pub(super) fn handle_timeout(&mut self, options: &ConsumerOptions) -> Option<FetchFailure> {
        if self.attempt.is_none() || self.will_retransmit(options) {
            return None;
        }
        // A fetch may time out because the node is asleep. So if the request uses asks, only an
        // unanswered ask counts as a sign of a slow path.
        let has_asks = options.delay_aware && self.wanted_reading().is_some();
        if self.unanswered_since.is_some() && (self.step == Step::Ask || !has_asks) {
            self.timeouts = self.timeouts.saturating_add(1);
        }
        Some(match self.unverified {
            Some((_, error)) => FetchFailure::Unauthentic(error),
            None => FetchFailure::Timeout,
        })
    }

    /// Counts one transmission, which starts an attempt if none is under way. Returns the
    /// Interest's encoded name and the next deadline. `random` makes an ask's name unique.
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        options: &ConsumerOptions,
        random: impl FnOnce() -> u64,
    ) -> (Vec<u8>, Instant) {
        let mut attempt = self.attempt.take().unwrap_or_else(|| {
            self.unanswered_since = Some(now);
            Attempt {
                name: self.interest_name(random()),
                sent: 0,
                expires: now,
            }
        });
        if attempt.expires <= now {
            attempt.expires = now + options.lifetime;
        }
        attempt.sent = attempt.sent.saturating_add(1);
        let due = match attempt.sent <= options.retransmissions {
            true => now + options.interval,
            false => attempt.expires,
        };
        let name = self.attempt.insert(attempt).name.clone();
        // The deadline must lie ahead even if the options' times are zero, or a poll would not end.
        (name, due.max(now + Duration::from_millis(1)))
    }

    /// Notes a reply. For the first reply to an ask, returns the time since the attempt began and
    /// the number of transmissions.
    pub(super) fn take_round_trip(&mut self, now: Instant) -> Option<(Duration, u32)> {
        let first = self.unanswered_since.take()?;
        let attempt = self.attempt.as_ref().filter(|_| self.step == Step::Ask)?;
        self.timeouts = 0;
        Some((now - first, attempt.sent))
    }

    /// Counts Data that failed verification. Returns true if the request has to fail.
    pub(super) fn handle_unverified(&mut self, error: VerifyError) -> bool {
        let times = self.unverified.map_or(1, |(times, _)| times + 1);
        self.unverified = Some((times, error));
        times >= MAX_UNVERIFIED
    }

    /// Ends the attempt after a WAIT. The next one fetches the reading `name`.
    pub(super) fn handle_wait(&mut self, name: Name<'_>) {
        self.target = name.as_bytes().to_vec();
        self.ask_had_no_route = false;
        (self.step, self.attempt) = (Step::Fetch, None);
    }

    /// Ends a failed attempt. Returns when to start the next, or `None` if the request has failed.
    ///
    /// For a numbered reading, an unanswered ask is followed by a fetch, since the producer may not
    /// support asks. A failed fetch is followed by an ask.
    pub(super) fn handle_failure(
        &mut self,
        now: Instant,
        failure: FetchFailure,
        options: &ConsumerOptions,
    ) -> Option<Instant> {
        let reading = self.wanted_reading().filter(|_| options.delay_aware);
        let is_unanswered = matches!(failure, FetchFailure::Timeout | FetchFailure::Nack(_));
        let step = match (reading.map(|(_, selector)| selector), self.step) {
            (None, _) => Step::Fetch,
            (Some(Selector::Number(_)), Step::Ask) if is_unanswered => Step::Fetch,
            (Some(_), _) => Step::Ask,
        };
        let has_no_route = failure == FetchFailure::Nack(NackReason::NoRoute);
        let is_final = match failure {
            FetchFailure::Refused(refusal) => !refusal.is_transient(),
            _ => has_no_route && (self.ask_had_no_route || step == self.step),
        };
        if is_final || now >= self.retry_until {
            return None;
        }
        self.ask_had_no_route = has_no_route && self.step == Step::Ask;
        (self.step, self.attempt) = (step, None);
        let at_once = has_no_route || failure == FetchFailure::Timeout;
        Some(if at_once { now } else { now + RETRY_PAUSE })
    }

    /// Returns the wanted stream and reading, if the target is a reading's name.
    fn wanted_reading(&self) -> Option<(StreamName<'_>, Selector)> {
        StreamName::parse_with_selector(Name::parse(&self.target).unwrap_or_default())
    }

    fn interest_name(&self, unique: u64) -> Vec<u8> {
        let reading = self.wanted_reading().filter(|_| self.step == Step::Ask);
        match reading.and_then(|(stream, selector)| ask::name(stream, selector, unique).ok()) {
            Some(name) => name.as_name().as_bytes().to_vec(),
            None => self.target.clone(),
        }
    }
}
