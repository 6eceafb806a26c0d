//! Shares the one radio among everything that a MAC has to do next.

use micros::{Duration, Instant, count};

use crate::phy::{COMMON_HZ, lock_time};
use crate::radio::{Command, LEAD_TIME, Operation, Outcome, LinkQuality};
use crate::service::Counters;
use crate::wire::Frame;

/// What two ports together may add to a time: up to 1.5 ms each, by a late start or timestamp.
pub(crate) const TIMING_MARGIN: Duration = Duration::from_millis(3);
/// The least warning with which a radio can start.
pub(crate) const MIN_LEAD_TIME: Duration = Duration::from_millis(1);
/// How long a radio that has failed is left alone before it has to listen again.
const FAULT_PAUSE: Duration = Duration::from_millis(5);

/// The time within which a receiver should lock on to a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RxWindow {
    pub open: Instant,
    pub close: Instant,
    pub frequency_hz: u32,
}

impl RxWindow {
    pub fn common(open: Instant, close: Instant) -> Self {
        Self {
            open,
            close,
            frequency_hz: COMMON_HZ,
        }
    }
}

/// A frame that has passed every check of its format.
pub(crate) struct ReceivedFrame<'a> {
    pub frame: Frame<'a>,
    pub len: usize,
    pub end: Instant,
    pub quality: LinkQuality,
}

/// What is known of the radio between polls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RadioState {
    pub spreading_factor: u8,
    usable_at: Instant,
}

impl RadioState {
    pub fn new(spreading_factor: u8) -> Self {
        Self {
            spreading_factor: spreading_factor.clamp(7, 12),
            usable_at: Instant::ZERO,
        }
    }

    pub fn command(&self, at: Instant, frequency_hz: u32, operation: Operation) -> Command {
        Command {
            at,
            frequency_hz,
            spreading_factor: self.spreading_factor,
            operation,
        }
    }

    /// When listening in a window could start, if enough of it is left to lock on to a frame.
    pub fn listen_start(&self, window: RxWindow, now: Instant) -> Option<Instant> {
        let at = window.open.max(now + MIN_LEAD_TIME).max(self.usable_at);
        (at + lock_time(self.spreading_factor) <= window.close).then_some(at)
    }

    /// Counts how a command ended, and gives the frame that it brought.
    pub fn handle_outcome<'a>(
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

/// Whether it is too late to start something `at`.
pub(crate) fn is_late(at: Instant, now: Instant) -> bool {
    at < now + MIN_LEAD_TIME
}

pub(crate) enum Decision<T> {
    Sleep(Instant),
    Listen(Command, T),
    Execute(Instant, T),
}

/// Collects candidates, each named by a `T`. An action has its moment; listening yields to it.
pub(crate) struct RadioScheduler<T> {
    radio: RadioState,
    now: Instant,
    wake_at: Instant,
    window: Option<(RxWindow, T)>,
    action: Option<(Instant, T)>,
}

impl<T> RadioScheduler<T> {
    pub fn new(radio: RadioState, now: Instant) -> Self {
        Self {
            radio,
            now,
            wake_at: Instant::NEVER,
            window: None,
            action: None,
        }
    }

    /// Asks for a poll at a time, if the radio is asleep then.
    pub fn wake_at(&mut self, at: Instant) {
        self.wake_at = self.wake_at.min(at);
    }

    /// Of windows that could be entered at the same time, the one offered first wins.
    pub fn offer_window(&mut self, window: RxWindow, task: T) {
        if let Some(open) = self.radio.listen_start(window, self.now)
            && (self.window.as_ref()).is_none_or(|(first, _)| open < first.open)
        {
            self.window = Some((RxWindow { open, ..window }, task));
        }
    }

    pub fn offer_action(&mut self, at: Instant, task: T) {
        if self.action.as_ref().is_none_or(|(first, _)| at < *first) {
            self.action = Some((at, task));
        }
    }

    pub fn decide(self) -> Decision<T> {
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
                    let command = self.radio.command(at, window.frequency_hz, operation);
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
