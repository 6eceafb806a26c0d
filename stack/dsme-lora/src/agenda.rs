//! Shares the one radio among everything that a MAC has to do next.

use micros::{Duration, Instant, count};

use crate::phy::{COMMON_HZ, lock_time};
use crate::radio::{Command, LEAD, Operation, Outcome, Quality};
use crate::service::Counters;
use crate::wire::Frame;

/// What two ports together may add to a time: up to 1.5 ms each, by a late start or timestamp.
pub(crate) const MARGIN: Duration = Duration::from_millis(3);
/// The least warning with which a radio can start.
pub(crate) const MIN_LEAD: Duration = Duration::from_millis(1);
/// How long a radio that has failed is left alone before it has to listen again.
const FAULT_PAUSE: Duration = Duration::from_millis(5);

/// The time within which a receiver should lock on to a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub open: Instant,
    pub close: Instant,
    pub frequency_hz: u32,
}

impl Window {
    pub fn common(open: Instant, close: Instant) -> Self {
        Self {
            open,
            close,
            frequency_hz: COMMON_HZ,
        }
    }
}

/// A frame that has passed every check of its format.
pub(crate) struct Heard<'a> {
    pub frame: Frame<'a>,
    pub len: usize,
    pub end: Instant,
    pub quality: Quality,
}

/// What is known of the radio between polls.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Radio {
    pub spreading_factor: u8,
    rested: Instant,
}

impl Radio {
    pub fn new(spreading_factor: u8) -> Self {
        Self {
            spreading_factor: spreading_factor.clamp(7, 12),
            rested: Instant::ZERO,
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
    pub fn entry(&self, window: Window, now: Instant) -> Option<Instant> {
        let at = window.open.max(now + MIN_LEAD).max(self.rested);
        (at + lock_time(self.spreading_factor) <= window.close).then_some(at)
    }

    /// Counts how a command ended, and gives the frame that it brought.
    pub fn ended<'a>(
        &mut self,
        now: Instant,
        outcome: Outcome<'a>,
        counters: &mut Counters,
    ) -> Option<Heard<'a>> {
        let counter = match outcome {
            Outcome::Received {
                frame,
                end,
                quality,
            } => match Frame::parse(frame) {
                Some(parsed) => {
                    return Some(Heard {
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
                self.rested = now + FAULT_PAUSE;
                &mut counters.radio_faults
            }
        };
        count(counter);
        None
    }
}

/// Whether it is too late to start something `at`.
pub(crate) fn is_late(at: Instant, now: Instant) -> bool {
    at < now + MIN_LEAD
}

pub(crate) enum Decision<T> {
    Sleep(Instant),
    Listen(Command, T),
    Act(Instant, T),
}

/// Collects candidates, each named by a `T`. An action has its moment; listening yields to it.
pub(crate) struct Agenda<T> {
    radio: Radio,
    now: Instant,
    wake: Instant,
    window: Option<(Window, T)>,
    action: Option<(Instant, T)>,
}

impl<T> Agenda<T> {
    pub fn new(radio: Radio, now: Instant) -> Self {
        Self {
            radio,
            now,
            wake: Instant::NEVER,
            window: None,
            action: None,
        }
    }

    /// Asks for a poll at a time, if the radio is asleep then.
    pub fn wake(&mut self, at: Instant) {
        self.wake = self.wake.min(at);
    }

    /// Of windows that could be entered at the same time, the one offered first wins.
    pub fn listen(&mut self, window: Window, task: T) {
        if let Some(open) = self.radio.entry(window, self.now)
            && (self.window.as_ref()).is_none_or(|(first, _)| open < first.open)
        {
            self.window = Some((Window { open, ..window }, task));
        }
    }

    pub fn act(&mut self, at: Instant, task: T) {
        if self.action.as_ref().is_none_or(|(first, _)| at < *first) {
            self.action = Some((at, task));
        }
    }

    pub fn decide(self) -> Decision<T> {
        let action_at = self.action.as_ref().map_or(Instant::NEVER, |(at, _)| *at);
        let sleep = |at: Instant| Decision::Sleep((at - LEAD).min(self.wake));
        if let Some((mut window, task)) = self.window {
            window.close = window.close.min(action_at - LEAD - MIN_LEAD);
            match self.radio.entry(window, self.now) {
                Some(at) if at > self.now + LEAD => return sleep(at),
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
            Some((at, task)) if at <= self.now + LEAD => Decision::Act(at, task),
            Some((at, _)) => sleep(at),
            None => Decision::Sleep(self.wake),
        }
    }
}
