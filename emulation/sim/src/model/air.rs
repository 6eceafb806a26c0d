//! The radio channel, and the half-duplex radios on it.

use std::collections::VecDeque;

use dsme_lora::airtime;
use dsme_lora::radio::{FrameBytes, LOCK_SYMBOLS, Operation, PREAMBLE_SYMBOLS, LinkQuality};
use micros::{Duration, Instant};

use super::duty::DutyMeter;
use super::energy::Usage;
use super::propagation::{Position, Propagation, quality};
use super::random::{Purpose, Random};
use super::timers::Timers;

/// Channel activity detection samples one symbol and takes another to decide.
const DETECT_SYMBOLS: u64 = 2;

/// Radios and frames meet only if all of this is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Channel {
    pub frequency_hz: u32,
    pub spreading_factor: u8,
    /// The chirp direction of LoRaWAN's downlinks.
    pub inverted: bool,
}

impl Channel {
    /// The time of `count` symbols at 125 kHz.
    pub fn symbols(self, count: impl Into<u64>) -> Duration {
        Duration::from_micros(8 << self.spreading_factor) * count.into()
    }
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RadioOutcome {
    Sent,
    Received(FrameBytes, LinkQuality),
    Damaged,
    Silence,
    Clear,
    Busy,
}

/// A frame that was put on the air.
pub struct Transmission {
    pub sender: usize,
    pub start: Instant,
    pub channel: Channel,
    pub bytes: Box<[u8]>,
}

/// A frame that is on the air now.
struct FrameInFlight {
    sender: usize,
    start: Instant,
    end: Instant,
    channel: Channel,
    bytes: FrameBytes,
    /// The sender and the end of each frame that has overlapped this one.
    interferers: Vec<(usize, Instant)>,
    jammed: bool,
}

/// The frame that a receiver follows.
#[derive(Clone, Copy)]
struct Lock {
    sender: usize,
    power_dbm: f64,
    /// Until then a stronger preamble can still take the receiver over.
    locked_at: Instant,
}

enum State {
    Idle,
    Preparing(Operation),
    Transmitting,
    Listening { until: Instant, lock: Option<Lock> },
    Detecting,
}

struct Radio {
    place: Position,
    gain_db: f64,
    random: Random,
    channel: Channel,
    state: State,
    /// When it entered its state; `None` if it has never been used.
    since: Option<Instant>,
    /// Its index in `Air::listeners`, while it listens.
    listener_index: usize,
    usage: Usage,
    duty_meter: DutyMeter,
}

impl Radio {
    fn usage(&self, now: Instant) -> Usage {
        let mut usage = self.usage;
        let spent = now - self.since.unwrap_or(now);
        match self.state {
            State::Idle => {}
            State::Preparing(_) => usage.standby += spent,
            State::Transmitting => usage.transmit += spent,
            State::Listening { .. } | State::Detecting => usage.receive += spent,
        }
        usage
    }

    fn lock(&self) -> Option<Lock> {
        match self.state {
            State::Listening { lock, .. } => lock,
            _ => None,
        }
    }
}

pub struct Air {
    propagation: Propagation,
    radio_start: Duration,
    radios: Vec<Radio>,
    listeners: Vec<usize>,
    frames: Vec<FrameInFlight>,
    timers: Timers,
    outcomes: VecDeque<(usize, RadioOutcome)>,
    jammed: bool,
    pub log: Vec<Transmission>,
    /// Frames that overlapped another.
    pub collided: u64,
}

impl Air {
    /// Radios are numbered in the order of `places`.
    pub fn new(
        propagation: Propagation,
        radio_start: Duration,
        places: &[Position],
        seed: u64,
    ) -> Self {
        let mut air = Self {
            propagation,
            radio_start,
            radios: Vec::new(),
            listeners: Vec::new(),
            frames: Vec::new(),
            timers: Timers::new(0),
            outcomes: VecDeque::new(),
            jammed: false,
            log: Vec::new(),
            collided: 0,
        };
        for &place in places {
            air.add_radio(place, 0.0, seed);
        }
        air
    }

    /// Gives the number of a further radio, which sends `gain_db` louder than is usual.
    pub fn add_radio(&mut self, place: Position, gain_db: f64, seed: u64) -> usize {
        let id = self.radios.len();
        self.timers.add_owner();
        self.radios.push(Radio {
            place,
            gain_db,
            random: Random::new(seed, Purpose::RadioLoss, id),
            channel: Channel::default(),
            state: State::Idle,
            since: None,
            listener_index: 0,
            usage: Usage::default(),
            duty_meter: DutyMeter::default(),
        });
        id
    }

    /// Wakes an idle radio, which stands by until `at` and then does the operation.
    pub fn start(
        &mut self,
        now: Instant,
        id: usize,
        at: Instant,
        tuning: Channel,
        operation: Operation,
    ) {
        let radio = &mut self.radios[id];
        if radio.since != Some(now) {
            // The start-up of a sleeping radio lies within its time in standby, if that is longer.
            radio.usage.standby += self.radio_start - (at - now);
        }
        radio.channel = tuning;
        self.enter(now, id, State::Preparing(operation), at);
    }

    /// Ends a receive window in which no frame is arriving, and says whether it did.
    pub fn interrupt(&mut self, now: Instant, id: usize) -> bool {
        let is_waiting = matches!(
            self.radios[id].state,
            State::Listening { lock: None, .. } | State::Preparing(Operation::Receive { .. })
        );
        if is_waiting {
            self.enter(now, id, State::Idle, Instant::NEVER);
        }
        is_waiting
    }

    /// Stops whatever the radio does, without an [`Ending`]. A frame that it was sending is cut.
    pub fn abort(&mut self, now: Instant, id: usize) {
        self.end_frame(now, id);
        self.outcomes.retain(|(radio, _)| *radio != id);
        self.enter(now, id, State::Idle, Instant::NEVER);
    }

    pub fn set_jammed(&mut self, jammed: bool) {
        self.jammed = jammed;
        self.frames
            .iter_mut()
            .for_each(|frame| frame.jammed |= jammed);
    }

    pub fn next_at(&mut self) -> Instant {
        if self.outcomes.is_empty() {
            self.timers.next_at()
        } else {
            Instant::ZERO
        }
    }

    /// Takes an operation that has ended. The radio is idle again.
    pub fn pop(&mut self, now: Instant) -> Option<(usize, RadioOutcome)> {
        while self.outcomes.is_empty() {
            let id = self.timers.pop(now)?;
            match &self.radios[id].state {
                State::Idle => {}
                State::Preparing(operation) => self.begin(now, id, operation.clone()),
                State::Transmitting => {
                    self.end(now, id, RadioOutcome::Sent);
                    self.end_frame(now, id);
                }
                State::Listening { .. } => self.end(now, id, RadioOutcome::Silence),
                State::Detecting => self.end(now, id, self.detect(now, id)),
            }
        }
        self.outcomes.pop_front()
    }

    /// The radio's time in each state so far.
    pub fn usage(&self, now: Instant, id: usize) -> Usage {
        self.radios[id].usage(now)
    }

    pub fn duty_meter(&self, id: usize) -> &DutyMeter {
        &self.radios[id].duty_meter
    }

    fn enter(&mut self, now: Instant, id: usize, state: State, until: Instant) {
        if let State::Listening { .. } = self.radios[id].state {
            let seat = self.radios[id].listener_index;
            self.listeners.swap_remove(seat);
            if let Some(&moved) = self.listeners.get(seat) {
                self.radios[moved].listener_index = seat;
            }
        }
        let radio = &mut self.radios[id];
        if let State::Listening { .. } = state {
            radio.listener_index = self.listeners.len();
            self.listeners.push(id);
        }
        radio.usage = radio.usage(now);
        radio.since = Some(now);
        radio.state = state;
        self.timers.set(id, until);
    }

    fn end(&mut self, now: Instant, id: usize, ending: RadioOutcome) {
        self.enter(now, id, State::Idle, Instant::NEVER);
        self.outcomes.push_back((id, ending));
    }

    fn begin(&mut self, now: Instant, id: usize, operation: Operation) {
        let tuning = self.radios[id].channel;
        match operation {
            Operation::Transmit(bytes) => self.transmit(now, id, bytes),
            Operation::Receive { window } => {
                let until = now + window;
                self.enter(now, id, State::Listening { until, lock: None }, until);
                (0..self.frames.len()).for_each(|frame| self.try_lock(now, id, frame));
            }
            Operation::Detect => {
                self.enter(
                    now,
                    id,
                    State::Detecting,
                    now + tuning.symbols(DETECT_SYMBOLS),
                );
            }
        }
    }

    fn transmit(&mut self, start: Instant, sender: usize, bytes: FrameBytes) {
        let tuning = self.radios[sender].channel;
        let end = start + airtime(tuning.spreading_factor, bytes.len());
        self.enter(start, sender, State::Transmitting, end);
        self.log.push(Transmission {
            sender,
            start,
            channel: tuning,
            bytes: bytes[..].into(),
        });

        let mut rivals = Vec::new();
        for other in self
            .frames
            .iter_mut()
            .filter(|other| other.channel == tuning && other.end > start)
        {
            other.interferers.push((sender, end));
            rivals.push((other.sender, other.end));
        }
        self.frames.push(FrameInFlight {
            sender,
            start,
            end,
            channel: tuning,
            bytes,
            interferers: rivals,
            jammed: self.jammed,
        });
        for seat in 0..self.listeners.len() {
            self.try_lock(start, self.listeners[seat], self.frames.len() - 1);
        }
    }

    fn power_dbm(&self, from: usize, to: usize) -> f64 {
        let (from, to) = (&self.radios[from], &self.radios[to]);
        self.propagation.power_dbm(from.place, to.place) + from.gain_db
    }

    /// A receiver follows a frame if it hears enough of the preamble before its window closes.
    fn try_lock(&mut self, now: Instant, id: usize, frame: usize) {
        let FrameInFlight {
            sender,
            start,
            channel: tuning,
            jammed,
            ..
        } = self.frames[frame];
        let firm_at = now + tuning.symbols(LOCK_SYMBOLS);
        if jammed
            || self.radios[id].channel != tuning
            || firm_at > start + tuning.symbols(PREAMBLE_SYMBOLS)
        {
            return;
        }
        let power_dbm = self.power_dbm(sender, id);
        let Radio {
            state: State::Listening { until, lock },
            random,
            ..
        } = &mut self.radios[id]
        else {
            return;
        };
        let is_free = lock.is_none_or(|held| now < held.locked_at && power_dbm > held.power_dbm);
        if is_free
            && firm_at <= *until
            && self
                .propagation
                .is_audible(power_dbm, tuning.spreading_factor)
            && !random.chance(self.propagation.loss)
        {
            *lock = Some(Lock {
                sender,
                power_dbm,
                locked_at: firm_at,
            });
            self.timers.set(id, Instant::NEVER);
        }
    }

    /// Takes the sender's frame, if any, off the air and hands it to those who followed it.
    fn end_frame(&mut self, now: Instant, sender: usize) {
        let Some(index) = self.frames.iter().position(|frame| frame.sender == sender) else {
            return;
        };
        let frame = self.frames.remove(index);
        self.radios[sender]
            .duty_meter
            .record(frame.channel.frequency_hz, frame.start..now);
        self.collided += u64::from(!frame.interferers.is_empty());
        // Backwards, since a receiver that ends gives its seat to the last one.
        for seat in (0..self.listeners.len()).rev() {
            let id = self.listeners[seat];
            let Some(lock) = self.radios[id].lock().filter(|lock| lock.sender == sender) else {
                continue;
            };
            let ending = if now == frame.end && self.survives(&frame, id, lock.power_dbm) {
                RadioOutcome::Received(frame.bytes.clone(), quality(lock.power_dbm))
            } else {
                RadioOutcome::Damaged
            };
            self.end(now, id, ending);
        }
    }

    fn survives(&self, frame: &FrameInFlight, receiver: usize, power_dbm: f64) -> bool {
        let spare_preamble = frame.channel.symbols(PREAMBLE_SYMBOLS - LOCK_SYMBOLS);
        let is_harmless = |&(rival, end): &(usize, Instant)| {
            self.propagation.capture_db.is_some_and(|margin| {
                end <= frame.start + spare_preamble
                    || power_dbm - self.power_dbm(rival, receiver) >= margin
            })
        };
        !frame.jammed && frame.interferers.iter().all(is_harmless)
    }

    fn detect(&self, now: Instant, id: usize) -> RadioOutcome {
        let tuning = self.radios[id].channel;
        let sampled = now - tuning.symbols(DETECT_SYMBOLS);
        // The programmed preamble is followed by 4.25 symbols of sync word and delimiter.
        let preamble = tuning.symbols(4 * PREAMBLE_SYMBOLS + 17) / 4;
        let is_seen = |frame: &FrameInFlight| {
            frame.channel == tuning
                && !frame.jammed
                && frame.start <= sampled
                && sampled + tuning.symbols(1u8) <= frame.start + preamble
                && self
                    .propagation
                    .is_audible(self.power_dbm(frame.sender, id), tuning.spreading_factor)
        };
        if self.frames.iter().any(is_seen) {
            RadioOutcome::Busy
        } else {
            RadioOutcome::Clear
        }
    }
}

#[cfg(test)]
mod tests;
