//! How long a caller waits: for its command to run, and afterwards to learn whether it has.

use control::invocation::{Progress, Stage};
use micros::{Duration, Instant};

use super::event::CallFailure;

/// The default lifetime until a gateway has suggested one.
const INITIAL_LIFETIME: Duration = Duration::from_secs(300);

/// The least time that a gateway's replies are waited for, however fast a simulation runs.
const MIN_WAIT: Duration = Duration::from_secs(15);

/// The least time for which the node is asked whether an expired command has run.
const INQUIRY_TIME: Duration = Duration::from_secs(15 * 60);

/// The most that is added to an inquiry for times when the node cannot be asked, as after a
/// gateway's restart.
const OUTAGE_ALLOWANCE: Duration = Duration::from_secs(45 * 60);

/// How long the node's answer is waited for after a withdrawal that came too late.
const WAIT_AFTER_WITHDRAWAL: Duration = Duration::from_secs(90);

/// Converts a duration on the gateway's clock to the host's. They differ for a simulated gateway
/// that runs faster than real time.
pub(super) fn to_host_time(time: Duration, progress: Option<Progress>) -> Duration {
    time / progress.map_or(1, |it| it.speed.into())
}

/// The time within which a command may run, on the host's clock.
#[derive(Debug)]
pub(super) struct Lifetime {
    started: Instant,
    duration: Duration,
    /// Whether the operator has chosen it. Otherwise it follows the gateway's suggestions.
    is_fixed: bool,
}

impl Lifetime {
    pub(super) fn new(now: Instant, chosen: Option<Duration>) -> Self {
        Self {
            started: now,
            duration: chosen.unwrap_or(INITIAL_LIFETIME),
            is_fixed: chosen.is_some(),
        }
    }

    pub(super) fn duration(&self) -> Duration {
        self.duration
    }

    /// Returns how long ago the command was given.
    pub(super) fn age(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub(super) fn expires(&self) -> Instant {
        self.started + self.duration
    }

    /// Adopts the gateway's suggestion if it `is_first` or longer than the current lifetime, unless
    /// that is fixed. Returns whether it was adopted.
    pub(super) fn adopt_suggestion(
        &mut self,
        now: Instant,
        progress: &Progress,
        is_setting: bool,
        is_first: bool,
    ) -> bool {
        let suggested = match is_setting {
            true => progress.settings_lifetime,
            false => progress.call_lifetime,
        };
        let mut suggested = to_host_time(suggested, Some(*progress)).max(MIN_WAIT);
        // Changing the settings of very many nodes takes hours of a gateway's airtime, and a late
        // change does no harm. So the time spent waiting for room in the gateway's table is added
        // to the lifetime.
        if progress.stage == Stage::Full && is_setting {
            suggested += self.age(now);
        }
        let is_adopted = !self.is_fixed && (is_first || suggested > self.duration);
        if is_adopted {
            self.duration = suggested;
        }
        is_adopted
    }
}

/// The state of a cancelled command, while the caller finds out whether it had already run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cancellation {
    /// The result to report if the command turns out not to have run.
    pub failure: CallFailure,
    started: Instant,
    /// Since when a gateway has held the inquiry for the node without interruption.
    inquiring_since: Option<Instant>,
    /// Whether [`CallEvent::Inquiring`](super::CallEvent::Inquiring) has been reported.
    is_inquiry_reported: bool,
}

impl Cancellation {
    pub(super) fn new(now: Instant, failure: CallFailure) -> Self {
        Self {
            failure,
            started: now,
            inquiring_since: None,
            is_inquiry_reported: false,
        }
    }

    /// Returns when to give up. `withdrawal_timeout` is the retransmission timeout, given while the
    /// gateway has yet to confirm that it has dropped the command.
    pub(super) fn deadline(
        &self,
        progress: Option<Progress>,
        withdrawal_timeout: Option<Duration>,
    ) -> Instant {
        let wait = |time| to_host_time(time, progress).max(MIN_WAIT);
        if self.failure == CallFailure::Withdrawn {
            return match withdrawal_timeout {
                Some(timeout) => self.started + MIN_WAIT.max(timeout * 4),
                None => self.started + wait(WAIT_AFTER_WITHDRAWAL),
            };
        }
        let inquiry = INQUIRY_TIME.max(progress.map(|it| it.settings_lifetime).unwrap_or_default());
        let latest = self.started + wait(inquiry + OUTAGE_ALLOWANCE);
        (self.inquiring_since).map_or(latest, |since| latest.min(since + wait(inquiry)))
    }

    /// Records whether the gateway has queued or sent the inquiry. Returns true the first time it
    /// is called, so that the caller reports the inquiry once.
    pub(super) fn track_inquiry(&mut self, now: Instant, stage: Stage) -> bool {
        let is_inquiring = matches!(stage, Stage::Queued | Stage::Sent);
        self.inquiring_since = is_inquiring.then(|| self.inquiring_since.unwrap_or(now));
        !std::mem::replace(&mut self.is_inquiry_reported, true)
    }

    /// Records that no gateway is known to hold the inquiry, which restarts its timeout.
    pub(super) fn interrupt_inquiry(&mut self) {
        self.inquiring_since = None;
    }
}
