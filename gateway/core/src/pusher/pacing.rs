//! How many readings are on offer at once, and when a trigger is sent again.

use micros::{Duration, Instant};
use ndn::RttEstimator;

use crate::context::Context;

/// The window starts with this many readings on offer at once, and never has fewer places.
const MIN_WINDOW: usize = 8;

/// The most readings on offer at once. A push takes two round trips, so they carry 6 readings a
/// second when a round trip takes 10 s. Each takes 64 bytes of RAM.
pub const MAX_OFFERS: usize = 128;

/// The fixed timers of chapter 6: three retransmissions, a second apart, within the trigger's four
/// seconds.
const FIXED_TRIES: u8 = 4;
const FIXED_INTERVAL: Duration = Duration::from_secs(1);

/// The sink counts as silent after so many timeouts without an acknowledgement, and no sooner than
/// `LEAST_PATIENCE`. While it acknowledges others, one offer lasts `LONGEST_OFFER` times as long.
const SILENCE_TIMEOUTS: u64 = 16;
const MIN_SILENCE: Duration = Duration::from_secs(30);
const MAX_OFFER_FACTOR: u64 = 4;

/// Triggers wait while the serial line is booked for longer than this, which is half of what a
/// board's queue holds.
const LINE_BURST: Duration = Duration::from_millis(150);

/// Without adaptive timers in the profile, nothing here ever changes.
#[derive(Debug, Default)]
pub(super) struct Pacing {
    /// In the hosts' time.
    round_trip: RttEstimator,
    /// How far the window has grown above its least.
    growth: usize,
    last_acknowledgement: Instant,
    /// When the serial line will have carried the triggers so far, and their readings.
    line_free: Instant,
}

fn adapts(cx: &Context<'_>) -> bool {
    cx.settings.profile.adaptive_timers
}

impl Pacing {
    pub(super) fn window(&self) -> usize {
        MIN_WINDOW + self.growth
    }

    /// No trigger is sent before this.
    pub(super) fn not_before(&self) -> Instant {
        self.line_free - LINE_BURST
    }

    /// A trigger's lifetime. A long one also tells the sink to adapt its own timers.
    pub(super) fn lifetime(cx: &Context<'_>) -> Option<Duration> {
        adapts(cx).then_some(RttEstimator::LIFETIME)
    }

    /// When to repeat a trigger that has now been sent `tries` times.
    pub(super) fn next_try(&self, cx: &Context<'_>, tries: u8) -> Instant {
        cx.after_wire_time(match adapts(cx) {
            true => self.round_trip.interval(tries.into()),
            false => FIXED_INTERVAL,
        })
    }

    /// Whether an offer that was first made at `first` has come to nothing.
    pub(super) fn has_failed(&self, cx: &Context<'_>, first: Instant, tries: u8) -> bool {
        if !adapts(cx) {
            return tries >= FIXED_TRIES;
        }
        self.is_silent(cx, first) || cx.now - first >= self.silence_limit(cx) * MAX_OFFER_FACTOR
    }

    /// Books the serial line for so many bytes.
    pub(super) fn book_line(&mut self, cx: &Context<'_>, bytes: usize) {
        if let Some(baud) = cx.settings.baud.filter(|_| adapts(cx)) {
            // A byte has a start and a stop bit.
            let time = Duration::from_secs(10 * bytes as u64) / baud.into();
            self.line_free = self.line_free.max(cx.now) + time;
        }
    }

    /// Takes the time from an offer's first trigger to the sink's first Interest for the reading.
    pub(super) fn measure(&mut self, cx: &Context<'_>, first: Instant, tries: u8) {
        let elapsed = (cx.now - first) / cx.settings.time_scale();
        // A path that has become slower may be queueing our own packets.
        if adapts(cx) && self.round_trip.handle_answer(elapsed, tries.into()) {
            self.growth /= 2;
        }
    }

    /// When to repeat the trigger of a reading that the sink has just fetched, if that is to be
    /// put off. The sink will acknowledge the reading or ask for it again within a timeout.
    pub(super) fn after_fetch(&self, cx: &Context<'_>, first: Instant) -> Option<Instant> {
        let is_young = adapts(cx) && cx.now - first < self.silence_limit(cx);
        is_young.then(|| cx.after_wire_time(self.round_trip.timeout() * 2))
    }

    pub(super) fn on_acknowledgement(&mut self, cx: &Context<'_>) {
        self.last_acknowledgement = cx.now;
        self.growth += usize::from(adapts(cx) && self.window() < MAX_OFFERS);
    }

    /// An offer has failed. After a silence the path may be another, so all is learnt anew.
    pub(super) fn on_failure(&mut self, cx: &Context<'_>, first: Instant) {
        if self.is_silent(cx, first) {
            (self.round_trip, self.growth) = Default::default();
        }
    }

    fn is_silent(&self, cx: &Context<'_>, first: Instant) -> bool {
        cx.now - first.max(self.last_acknowledgement) >= self.silence_limit(cx)
    }

    #[inline(never)]
    fn silence_limit(&self, cx: &Context<'_>) -> Duration {
        (self.round_trip.timeout() * SILENCE_TIMEOUTS).max(MIN_SILENCE) * cx.settings.time_scale()
    }
}
