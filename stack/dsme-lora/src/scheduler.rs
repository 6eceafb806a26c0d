//! Shares the one half-duplex radio among everything that a coordinator or device has to do.

use micros::{Duration, Instant, count};

use crate::phy::lock_time;
use crate::radio::{Command, LEAD_TIME, LinkQuality, Operation, Outcome};
use crate::region::Region;
use crate::service::Counters;
use crate::wire::Frame;

/// The timing error that the two platforms of a link may add together: up to 1.5 ms each, by a late
/// start or a late timestamp.
pub(crate) const TIMING_MARGIN: Duration = Duration::from_millis(3);
/// The least time that a platform needs from getting a command to starting its radio.
pub(crate) const MIN_LEAD_TIME: Duration = Duration::from_millis(1);
/// The pause after a radio fault, during which no receive window is started.
const FAULT_PAUSE: Duration = Duration::from_millis(5);

/// The channel of a radio operation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Channel {
    /// The region's common channel.
    Common,
    /// The uplink channel with this frequency in hertz.
    Uplink(u32),
}

/// The time span in which a receiver should lock on to a frame, and the channel to listen on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RxWindow {
    pub open: Instant,
    pub close: Instant,
    pub channel: Channel,
}

impl RxWindow {
    pub(crate) fn common(open: Instant, close: Instant) -> Self {
        Self {
            open,
            close,
            channel: Channel::Common,
        }
    }
}

/// A received frame whose FCS and format have been checked. Its MIC has not.
pub(crate) struct ReceivedFrame<'a> {
    pub frame: Frame<'a>,
    /// The length on the air, FCS included.
    pub len: usize,
    /// When the frame's last symbol ended.
    pub end: Instant,
    pub quality: LinkQuality,
}

/// The radio's settings and state between polls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RadioState {
    pub region: &'static Region,
    pub spreading_factor: u8,
    /// The receiver is not started before this time, which follows a fault by [`FAULT_PAUSE`].
    usable_at: Instant,
}

impl RadioState {
    pub(crate) fn new(region: &'static Region, spreading_factor: u8) -> Self {
        Self {
            region,
            spreading_factor: spreading_factor.clamp(7, 12),
            usable_at: Instant::ZERO,
        }
    }

    pub(crate) fn command(&self, at: Instant, channel: Channel, operation: Operation) -> Command {
        Command {
            at,
            frequency_hz: match channel {
                Channel::Common => self.region.common_channel_hz,
                Channel::Uplink(frequency_hz) => frequency_hz,
            },
            spreading_factor: self.spreading_factor,
            operation,
        }
    }

    /// Returns when listening in `window` could start, or `None` if too little of the window is
    /// left to lock on to a frame.
    pub(crate) fn listen_start(&self, window: RxWindow, now: Instant) -> Option<Instant> {
        let at = window.open.max(now + MIN_LEAD_TIME).max(self.usable_at);
        (at + lock_time(self.spreading_factor) <= window.close).then_some(at)
    }

    /// Counts the outcome of a command, and returns the frame if a well-formed one arrived.
    pub(crate) fn handle_outcome<'a>(
        &mut self,
        now: Instant,
        outcome: Outcome<'a>,
        counters: &mut Counters,
    ) -> Option<ReceivedFrame<'a>> {
        let counter = match outcome {
            Outcome::Received {
                frame,
                end,
                quality,
            } => match Frame::parse(frame) {
                Some(parsed) => {
                    return Some(ReceivedFrame {
                        frame: parsed,
                        len: frame.len(),
                        end,
                        quality,
                    });
                }
                None => &mut counters.malformed,
            },
            Outcome::Clear => return None,
            Outcome::Sent => &mut counters.frames_sent,
            Outcome::Damaged => &mut counters.damaged,
            Outcome::Silence => &mut counters.empty_windows,
            Outcome::Busy => &mut counters.channel_busy,
            Outcome::Fault => {
                self.usable_at = now + FAULT_PAUSE;
                &mut counters.radio_faults
            }
        };
        count(counter);
        None
    }
}

/// Returns whether it is too late to start a radio operation at the instant `at`.
pub(crate) fn is_late(at: Instant, now: Instant) -> bool {
    at < now + MIN_LEAD_TIME
}

/// The choice of a [`RadioScheduler`], with the task that was chosen.
pub(crate) enum Decision<T> {
    /// Nothing is due before this time.
    Sleep(Instant),
    /// A receive window is due.
    Listen(Command, T),
    /// An action is due at this time. The caller builds its command.
    Execute(Instant, T),
}

/// Chooses the radio's next operation from the candidates offered to it, each labelled with a task
/// `T`.
///
/// An action (a transmission or a channel assessment) has a fixed start time, so a receive window
/// that overlaps one is cut short. A scheduler lives for one decision and keeps only the earliest
/// window and the earliest action.
pub(crate) struct RadioScheduler<T> {
    radio: RadioState,
    now: Instant,
    wake_at: Instant,
    window: Option<(RxWindow, T)>,
    action: Option<(Instant, T)>,
}

impl<T> RadioScheduler<T> {
    pub(crate) fn new(radio: RadioState, now: Instant) -> Self {
        Self {
            radio,
            now,
            wake_at: Instant::NEVER,
            window: None,
            action: None,
        }
    }

    /// Requests a poll at this time, if the radio is asleep then.
    pub(crate) fn wake_at(&mut self, at: Instant) {
        self.wake_at = self.wake_at.min(at);
    }

    /// Offers a receive window. Of two that could start at the same time, the one offered first
    /// wins.
    pub(crate) fn offer_window(&mut self, window: RxWindow, task: T) {
        if let Some(open) = self.radio.listen_start(window, self.now)
            && (self.window.as_ref()).is_none_or(|(first, _)| open < first.open)
        {
            self.window = Some((RxWindow { open, ..window }, task));
        }
    }

    /// Offers an action. Of two that start at the same time, the one offered first wins.
    pub(crate) fn offer_action(&mut self, at: Instant, task: T) {
        if self.action.as_ref().is_none_or(|(first, _)| at < *first) {
            self.action = Some((at, task));
        }
    }

    /// Picks the earliest candidate, or sleeps until [`LEAD_TIME`] before it.
    pub(crate) fn decide(self) -> Decision<T> {
        let action_at = self.action.as_ref().map_or(Instant::NEVER, |(at, _)| *at);
        let sleep = |at: Instant| Decision::Sleep((at - LEAD_TIME).min(self.wake_at));
        if let Some((mut window, task)) = self.window {
            window.close = window.close.min(action_at - LEAD_TIME - MIN_LEAD_TIME);
            match self.radio.listen_start(window, self.now) {
                Some(at) if at > self.now + LEAD_TIME => return sleep(at),
                Some(at) => {
                    let operation = Operation::Receive {
                        window: window.close - at,
                    };
                    let command = self.radio.command(at, window.channel, operation);
                    return Decision::Listen(command, task);
                }
                None => {}
            }
        }
        match self.action {
            Some((at, task)) if at <= self.now + LEAD_TIME => Decision::Execute(at, task),
            Some((at, _)) => sleep(at),
            None => Decision::Sleep(self.wake_at),
        }
    }
}
