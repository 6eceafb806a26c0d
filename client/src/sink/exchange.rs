//! The state machine of one push, from the gateway's trigger to its acknowledgement.

use dsme_lora::radio::LinkQuality;
use icn_dsme::Label;
use icn_dsme::push::Trigger;
use micros::{Duration, Instant};
use ndn::{Interest, Name, NameBuf, RttEstimator, reflexive};

use super::paths::FetchMethod;

/// The attempts, and the time between them, for a gateway with the paper's fixed timers
/// (chapter 6): three retransmissions, a second apart, within the trigger's four seconds.
const FIXED_ATTEMPTS: u8 = 4;
const FIXED_INTERVAL: Duration = Duration::from_secs(1);

/// With adaptive timers, an exchange ends this many retransmission timeouts after its last packet.
const MAX_IDLE_TIMEOUTS: u64 = 16;

/// A reading that arrives but fails verification counts as this many attempts. The interval between
/// attempts then grows quickly for a reading that fails every time.
const UNVERIFIED_ATTEMPTS: u8 = 8;

/// The steps of an exchange, in order.
#[derive(Debug)]
enum Phase {
    /// The reading is being fetched.
    Fetching { attempts: u8 },
    /// The sink's owner has the reading, and has not acknowledged it yet.
    Storing,
    /// This acknowledgement has been sent. It is kept in case the trigger is repeated.
    Answered(Vec<u8>),
}

/// What the sink has to do when an exchange's deadline has come.
pub(super) enum TimeoutAction {
    /// Request the reading again.
    Fetch,
    /// Keep the acknowledgement until this time.
    Linger(Instant),
    /// Drop the exchange, whose reading never arrived.
    Abandon,
    /// Drop the exchange, whose reading did arrive.
    Close,
}

/// One reading that a gateway has offered.
#[derive(Debug)]
pub(super) struct Exchange {
    /// The trigger's name, which the acknowledgement has too.
    pub trigger: NameBuf,
    /// The reading's name.
    pub reading: NameBuf,
    /// The gateway's prefix, which is the forwarding hint of a fetch by name.
    pub gateway_prefix: NameBuf,
    pub gateway: Label,
    pub quality: Option<LinkQuality>,
    /// Whether the gateway's timers adapt to the round trip, as the sink's then do.
    pub is_adaptive: bool,
    /// The name of the reflexive Interest for the reading.
    reflexive: NameBuf,
    phase: Phase,
    /// When the first Interest was sent, until any has been answered.
    unanswered_since: Option<Instant>,
    /// When the last trigger or the reading arrived.
    last_activity: Instant,
}

impl Exchange {
    /// Opens the exchange for a trigger with this name. Returns `None` if a name in it is unusable.
    pub(super) fn open(now: Instant, name: Name<'_>, trigger: &Trigger<'_>) -> Option<Self> {
        let mut reflexive = NameBuf::new();
        reflexive.push(reflexive::component(&trigger.prefix)).ok()?;
        Some(Self {
            trigger: name.try_into().ok()?,
            reading: trigger.reading.try_into().ok()?,
            gateway_prefix: trigger.gateway.try_into().ok()?,
            gateway: Label::from_bytes(trigger.gateway.last()?.value).ok()?,
            quality: trigger.quality,
            is_adaptive: trigger.lifetime > Some(Interest::DEFAULT_LIFETIME),
            reflexive,
            phase: Phase::Fetching { attempts: 0 },
            unanswered_since: Some(now),
            last_activity: now,
        })
    }

    /// Returns the encoded names of the packets that the exchange is waiting for.
    pub(super) fn awaited_names(&self) -> Vec<Vec<u8>> {
        let names: &[&NameBuf] = match self.phase {
            Phase::Fetching { .. } => &[&self.trigger, &self.reflexive, &self.reading],
            Phase::Storing | Phase::Answered(_) => &[&self.trigger],
        };
        Vec::from_iter(names.iter().map(|it| it.as_name().as_bytes().to_vec()))
    }

    /// Returns how many times the reading has been requested, or 0 once it has arrived.
    pub(super) fn attempts(&self) -> u8 {
        match self.phase {
            Phase::Fetching { attempts } => attempts,
            Phase::Storing | Phase::Answered(_) => 0,
        }
    }

    /// Returns an Interest for the reading, without a nonce.
    pub(super) fn interest(&self, method: FetchMethod) -> Interest<'_> {
        let mut interest = Interest::new(self.reflexive.as_name());
        if method == FetchMethod::Named {
            interest.name = self.reading.as_name();
            interest.forwarding_hint = Some(self.gateway_prefix.as_name());
        }
        interest.lifetime = self.is_adaptive.then_some(RttEstimator::LIFETIME);
        interest
    }

    /// Counts an attempt to fetch the reading, and returns how long to wait for it.
    pub(super) fn count_attempt(&mut self, round_trip: &RttEstimator) -> Duration {
        let attempts = self.attempts().saturating_add(1);
        self.phase = Phase::Fetching { attempts };
        match self.is_adaptive {
            true => round_trip.interval(attempts.into()),
            false => FIXED_INTERVAL,
        }
    }

    /// Decides what happens at the exchange's deadline.
    pub(super) fn timeout_action(&self, now: Instant, round_trip: &RttEstimator) -> TimeoutAction {
        let end = self.last_activity + round_trip.timeout() * MAX_IDLE_TIMEOUTS;
        let is_over = match self.phase {
            _ if self.is_adaptive => end <= now,
            Phase::Fetching { attempts } => attempts >= FIXED_ATTEMPTS,
            Phase::Storing | Phase::Answered(_) => true,
        };
        match self.phase {
            Phase::Fetching { .. } if is_over => TimeoutAction::Abandon,
            Phase::Fetching { .. } => TimeoutAction::Fetch,
            Phase::Answered(_) if !is_over => TimeoutAction::Linger(end),
            Phase::Storing | Phase::Answered(_) => TimeoutAction::Close,
        }
    }

    /// Handles a repeat of the trigger. Returns the acknowledgement, if one was sent before.
    pub(super) fn handle_repeated_trigger(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.last_activity = now;
        match &self.phase {
            Phase::Answered(packet) => Some(packet.clone()),
            _ => None,
        }
    }

    /// Notes that the reading has arrived, whether or not it could be verified. For the first reply
    /// of an adaptive exchange, returns the time since the first Interest and the number of
    /// attempts.
    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        is_invalid: bool,
    ) -> Option<(Duration, u32)> {
        let (true, Phase::Fetching { attempts }) = (self.is_adaptive, &mut self.phase) else {
            return None;
        };
        let tries = u32::from(*attempts);
        if is_invalid {
            *attempts = attempts.saturating_add(UNVERIFIED_ATTEMPTS);
        }
        self.last_activity = now;
        Some((now - self.unanswered_since.take()?, tries))
    }

    /// Stops fetching, because the reading has been verified.
    pub(super) fn set_storing(&mut self) {
        self.phase = Phase::Storing;
    }

    /// Keeps the acknowledgement that is being sent.
    pub(super) fn set_answered(&mut self, acknowledgement: Vec<u8>) {
        self.phase = Phase::Answered(acknowledgement);
    }
}
