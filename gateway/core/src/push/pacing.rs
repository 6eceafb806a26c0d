//! Decides how many readings are on offer at once, and when a trigger is repeated or given up.

use micros::{Duration, Instant};
use ndn::RttEstimator;

use super::offers::{MAX_OFFERS, Offer};
use crate::context::Context;

/// The window of offers starts at this size, and never shrinks below it.
const MIN_WINDOW: usize = 8;

/// The fixed timers of the paper's chapter 6: three retransmissions, a second apart, within the
/// trigger's lifetime of four seconds.
const FIXED_TRIES: u8 = 4;
const FIXED_INTERVAL: Duration = Duration::from_secs(1);

/// The sink counts as silent after this many round-trip timeouts without any acknowledgement, or
/// after [`MIN_SILENCE`] if that is longer. This time is the *silence limit*.
const SILENCE_TIMEOUTS: u64 = 16;
const MIN_SILENCE: Duration = Duration::from_secs(30);

/// An offer fails after this many times the silence limit, even if the sink acknowledges other
/// offers.
const MAX_OFFER_FACTOR: u64 = 4;

/// Triggers are delayed while the serial line needs longer than this to carry the earlier ones and
/// their readings. That is half of what a board's queue holds.
const MAX_SERIAL_BACKLOG: Duration = Duration::from_millis(150);

/// The pusher's timers and window. They adapt only if the profile has adaptive timers.
#[derive(Debug, Default)]
pub(super) struct Pacing {
    /// The round trip to the sink, in host time.
    rtt: RttEstimator,
    /// How far the window has grown above [`MIN_WINDOW`].
    growth: usize,
    last_acknowledgement: Instant,
    /// When the serial line will have carried the triggers so far, and their readings.
    serial_free_at: Instant,
}

fn is_adaptive(cx: &Context<'_>) -> bool {
    cx.settings.profile.adaptive_timers
}

impl Pacing {
    /// Returns how many readings may be on offer at once.
    pub(super) fn window(&self) -> usize {
        MIN_WINDOW + self.growth
    }

    /// Returns the earliest instant at which the serial line has room for another trigger.
    pub(super) fn not_before(&self) -> Instant {
        self.serial_free_at - MAX_SERIAL_BACKLOG
    }

    /// Returns the lifetime for triggers. A long one also tells the sink to adapt its own timers.
    pub(super) fn trigger_lifetime(cx: &Context<'_>) -> Option<Duration> {
        is_adaptive(cx).then_some(RttEstimator::LIFETIME)
    }

    /// Returns when to repeat a trigger that has now been sent `tries` times.
    pub(super) fn next_try(&self, cx: &Context<'_>, tries: u8) -> Instant {
        cx.after_host_time(match is_adaptive(cx) {
            true => self.rtt.interval(tries.into()),
            false => FIXED_INTERVAL,
        })
    }

    /// Returns whether an offer has gone unacknowledged for so long that it has failed.
    pub(super) fn has_failed(&self, cx: &Context<'_>, offer: &Offer) -> bool {
        if !is_adaptive(cx) {
            return offer.tries >= FIXED_TRIES;
        }
        self.is_sink_silent(cx, offer)
            || cx.now - offer.first_sent >= self.silence_limit(cx) * MAX_OFFER_FACTOR
    }

    /// Adds the time that `bytes` take on the serial line to the estimate of when that line is
    /// free.
    pub(super) fn reserve_serial_time(&mut self, cx: &Context<'_>, bytes: usize) {
        if let Some(baud) = cx.settings.baud.filter(|_| is_adaptive(cx)) {
            // Each byte has a start bit and a stop bit.
            let time = Duration::from_secs(10 * bytes as u64) / baud.into();
            self.serial_free_at = self.serial_free_at.max(cx.now) + time;
        }
    }

    /// Measures the round trip from an offer's first trigger to the sink's first Interest.
    pub(super) fn measure_round_trip(&mut self, cx: &Context<'_>, offer: &Offer) {
        let elapsed = (cx.now - offer.first_sent) / cx.settings.time_scale();
        // If the path has become slower, the gateway's own packets may be queueing on it, so the
        // window's growth is halved.
        if is_adaptive(cx) && self.rtt.handle_answer(elapsed, offer.tries.into()) {
            self.growth /= 2;
        }
    }

    /// Returns when to repeat the trigger of a reading that the sink has just fetched. The repeat
    /// is postponed, since the sink will acknowledge the reading or fetch it again within a
    /// timeout.
    pub(super) fn next_try_after_fetch(&self, cx: &Context<'_>, offer: &Offer) -> Instant {
        match is_adaptive(cx) && cx.now - offer.first_sent < self.silence_limit(cx) {
            true => cx.after_host_time(self.rtt.timeout() * 2),
            false => offer.due,
        }
    }

    /// Widens the window by one for an acknowledgement.
    pub(super) fn handle_acknowledgement(&mut self, cx: &Context<'_>) {
        self.last_acknowledgement = cx.now;
        self.growth += usize::from(is_adaptive(cx) && self.window() < MAX_OFFERS);
    }

    /// Handles a failed offer. If the sink has gone silent, the path to it may have changed, so the
    /// round-trip estimate and the window are reset.
    pub(super) fn handle_failure(&mut self, cx: &Context<'_>, offer: &Offer) {
        if self.is_sink_silent(cx, offer) {
            (self.rtt, self.growth) = Default::default();
        }
    }

    fn is_sink_silent(&self, cx: &Context<'_>, offer: &Offer) -> bool {
        cx.now - offer.first_sent.max(self.last_acknowledgement) >= self.silence_limit(cx)
    }

    #[inline(never)]
    fn silence_limit(&self, cx: &Context<'_>) -> Duration {
        (self.rtt.timeout() * SILENCE_TIMEOUTS).max(MIN_SILENCE) * cx.settings.time_scale()
    }
}
