//! Models the radio channel and the half-duplex radios that share it.
//!
//! A radio is given one operation at a time with [`Air::start`], and [`Air::pop`] reports how the
//! operation ended. Reception depends on the frequency, the received power, the preamble and
//! overlapping frames. There is no fading.

use std::collections::VecDeque;

use dsme_lora::radio::{FrameBytes, LOCK_SYMBOLS, LinkQuality, Operation, PREAMBLE_SYMBOLS};
use dsme_lora::{Region, airtime};
use micros::{Duration, Instant};

use super::duty::DutyMeter;
use super::energy::Usage;
use super::propagation::{Position, Propagation, quality};
use super::random::{Purpose, Random};
use super::timers::Timers;

/// The length of a channel activity detection (CAD), which samples one symbol and takes another to
/// decide.
const DETECT_SYMBOLS: u64 = 2;

/// The settings of a radio. Only a radio with the sender's settings can receive a frame or be
/// disturbed by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Channel {
    pub frequency_hz: u32,
    pub spreading_factor: u8,
    /// Whether the I and Q signals are swapped, as in LoRaWAN's downlinks.
    pub inverted: bool,
}

impl Channel {
    /// Returns the duration of `count` LoRa symbols at a bandwidth of 125 kHz.
    pub(crate) fn symbols(self, count: impl Into<u64>) -> Duration {
        Duration::from_micros(8 << self.spreading_factor) * count.into()
    }
}

/// The result of a radio operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RadioOutcome {
    /// The frame has been transmitted.
    Sent,
    /// A frame was received intact, with this signal quality.
    Received(FrameBytes, LinkQuality),
    /// The receiver locked onto a frame, which was then lost to interference or cut short.
    Damaged,
    /// The receive window closed without a frame.
    Silence,
    /// Channel activity detection found no preamble.
    Clear,
    /// Channel activity detection found a preamble.
    Busy,
}

/// The log entry of a transmitted frame.
pub(crate) struct Transmission {
    /// The number of the transmitting radio.
    pub sender: usize,
    pub start: Instant,
    pub channel: Channel,
    pub bytes: Box<[u8]>,
}

/// A frame whose transmission has started and not yet ended.
struct FrameInFlight {
    sender: usize,
    start: Instant,
    end: Instant,
    channel: Channel,
    bytes: FrameBytes,
    /// The sender and the end time of each frame that has overlapped this frame on its channel.
    interferers: Vec<(usize, Instant)>,
    /// Whether the channel was jammed at any time during the frame.
    jammed: bool,
}

/// A receiver's synchronisation to the preamble of one frame.
#[derive(Clone, Copy)]
struct Lock {
    sender: usize,
    power_dbm: f64,
    /// Until this time a stronger preamble can still capture the receiver.
    locked_at: Instant,
}

/// What a radio is doing.
enum State {
    Idle,
    /// The radio is in standby, waiting for the start time of this operation.
    Preparing(Operation),
    Transmitting,
    Listening {
        until: Instant,
        lock: Option<Lock>,
    },
    Detecting,
}

struct Radio {
    position: Position,
    /// How much more power the radio transmits with than the scenario's setting, in dB.
    gain_db: f64,
    /// The random stream that decides which frames this radio misses under the scenario's
    /// `radio.loss`.
    random: Random,
    channel: Channel,
    state: State,
    /// When the radio entered `state`, or `None` if it has never been used.
    since: Option<Instant>,
    /// The radio's index in `Air::listeners`. It is valid only while the radio listens.
    listener_index: usize,
    /// The time spent in each state before `since`.
    usage: Usage,
    duty_meter: DutyMeter,
}

impl Radio {
    /// Returns the time spent in each state up to `now`.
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

/// The radio channel, with every radio of a run. Radios are numbered from 0 in the order in which
/// they are added.
pub(crate) struct Air {
    /// The region whose sub-bands each radio's airtime is measured in.
    region: &'static Region,
    propagation: Propagation,
    /// The start-up time of a radio that has slept.
    radio_start: Duration,
    radios: Vec<Radio>,
    /// The numbers of the radios that are listening.
    listeners: Vec<usize>,
    frames: Vec<FrameInFlight>,
    /// The end of each radio's current state.
    timers: Timers,
    /// Finished operations that have not been taken yet, each with its radio's number.
    outcomes: VecDeque<(usize, RadioOutcome)>,
    jammed: bool,
    /// Every frame that has been transmitted, in order of start time.
    pub log: Vec<Transmission>,
    /// The number of frames that overlapped another frame on their channel.
    pub collided: u64,
}

impl Air {
    /// Creates a channel with one radio at each of `positions`.
    pub(crate) fn new(
        region: &'static Region,
        propagation: Propagation,
        radio_start: Duration,
        positions: &[Position],
        seed: u64,
    ) -> Self {
        let mut air = Self {
            region,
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
        for &position in positions {
            air.add_radio(position, 0.0, seed);
        }
        air
    }

    /// Adds a radio that transmits `gain_db` above the scenario's power, and returns its number.
    pub(crate) fn add_radio(&mut self, position: Position, gain_db: f64, seed: u64) -> usize {
        let id = self.radios.len();
        self.timers.add_owner();
        self.radios.push(Radio {
            position,
            gain_db,
            random: Random::new(seed, Purpose::RadioLoss, id),
            channel: Channel::default(),
            state: State::Idle,
            since: None,
            listener_index: 0,
            usage: Usage::default(),
            duty_meter: DutyMeter::new(self.region),
        });
        id
    }

    /// Wakes the idle radio `id`, which waits in standby until `at` and then performs `operation`.
    pub(crate) fn start(
        &mut self,
        now: Instant,
        id: usize,
        at: Instant,
        channel: Channel,
        operation: Operation,
    ) {
        let radio = &mut self.radios[id];
        // `since == now` means that the previous operation has only just ended, so the radio has
        // not slept.
        if radio.since != Some(now) {
            // A radio that has slept spends at least its start-up time in standby. The subtraction
            // saturates, so nothing is added if the wait is longer than that.
            radio.usage.standby += self.radio_start - (at - now);
        }
        radio.channel = channel;
        self.enter(now, id, State::Preparing(operation), at);
    }

    /// Closes the radio's receive window unless a frame is arriving in it. Returns whether a window
    /// was closed.
    pub(crate) fn interrupt(&mut self, now: Instant, id: usize) -> bool {
        let is_waiting = matches!(
            self.radios[id].state,
            State::Listening { lock: None, .. } | State::Preparing(Operation::Receive { .. })
        );
        if is_waiting {
            self.enter(now, id, State::Idle, Instant::NEVER);
        }
        is_waiting
    }

    /// Stops the radio's operation without reporting a [`RadioOutcome`]. A frame that the radio is
    /// transmitting is cut short.
    pub(crate) fn abort(&mut self, now: Instant, id: usize) {
        self.end_frame(now, id);
        self.outcomes.retain(|(radio, _)| *radio != id);
        self.enter(now, id, State::Idle, Instant::NEVER);
    }

    /// Starts or stops jamming every frequency. Jamming also destroys the frames in flight.
    pub(crate) fn set_jammed(&mut self, jammed: bool) {
        self.jammed = jammed;
        self.frames
            .iter_mut()
            .for_each(|frame| frame.jammed |= jammed);
    }

    /// Returns when [`Self::pop`] must next be called.
    pub(crate) fn next_at(&mut self) -> Instant {
        if self.outcomes.is_empty() {
            self.timers.next_at()
        } else {
            Instant::ZERO
        }
    }

    /// Advances the radios to `now`, and takes one finished operation with its radio's number. That
    /// radio is idle again.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<(usize, RadioOutcome)> {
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

    /// Returns the time that the radio has spent in each state so far.
    pub(crate) fn usage(&self, now: Instant, id: usize) -> Usage {
        self.radios[id].usage(now)
    }

    /// Returns the record of the radio's airtime.
    pub(crate) fn duty_meter(&self, id: usize) -> &DutyMeter {
        &self.radios[id].duty_meter
    }

    /// Puts the radio into `state` until `until`, and charges the elapsed time to its previous
    /// state.
    fn enter(&mut self, now: Instant, id: usize, state: State, until: Instant) {
        if let State::Listening { .. } = self.radios[id].state {
            let listener_index = self.radios[id].listener_index;
            self.listeners.swap_remove(listener_index);
            if let Some(&moved) = self.listeners.get(listener_index) {
                self.radios[moved].listener_index = listener_index;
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

    /// Ends the radio's operation and queues the outcome.
    fn end(&mut self, now: Instant, id: usize, outcome: RadioOutcome) {
        self.enter(now, id, State::Idle, Instant::NEVER);
        self.outcomes.push_back((id, outcome));
    }

    /// Begins an operation whose start time has come.
    fn begin(&mut self, now: Instant, id: usize, operation: Operation) {
        let channel = self.radios[id].channel;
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
                    now + channel.symbols(DETECT_SYMBOLS),
                );
            }
        }
    }

    /// Puts a frame on the air, notes its overlaps, and offers its preamble to every listener.
    fn transmit(&mut self, start: Instant, sender: usize, bytes: FrameBytes) {
        let channel = self.radios[sender].channel;
        let end = start + airtime(channel.spreading_factor, bytes.len());
        self.enter(start, sender, State::Transmitting, end);
        self.log.push(Transmission {
            sender,
            start,
            channel,
            bytes: bytes[..].into(),
        });

        let mut interferers = Vec::new();
        for other in self
            .frames
            .iter_mut()
            .filter(|other| other.channel == channel && other.end > start)
        {
            other.interferers.push((sender, end));
            interferers.push((other.sender, other.end));
        }
        self.frames.push(FrameInFlight {
            sender,
            start,
            end,
            channel,
            bytes,
            interferers,
            jammed: self.jammed,
        });
        for listener_index in 0..self.listeners.len() {
            self.try_lock(start, self.listeners[listener_index], self.frames.len() - 1);
        }
    }

    /// Returns the power of radio `from` as received by radio `to`.
    fn power_dbm(&self, from: usize, to: usize) -> f64 {
        let (from, to) = (&self.radios[from], &self.radios[to]);
        self.propagation.power_dbm(from.position, to.position) + from.gain_db
    }

    /// Locks a receiver onto a frame if it detects enough of the preamble before its window closes.
    /// A receiver that is already locking onto another frame switches only to a stronger one, and
    /// only before [`Lock::locked_at`].
    fn try_lock(&mut self, now: Instant, id: usize, frame: usize) {
        let FrameInFlight {
            sender,
            start,
            channel,
            jammed,
            ..
        } = self.frames[frame];
        let locked_at = now + channel.symbols(LOCK_SYMBOLS);
        if jammed
            || self.radios[id].channel != channel
            || locked_at > start + channel.symbols(PREAMBLE_SYMBOLS)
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
            && locked_at <= *until
            && self
                .propagation
                .is_audible(power_dbm, channel.spreading_factor)
            && !random.chance(self.propagation.loss)
        {
            *lock = Some(Lock {
                sender,
                power_dbm,
                locked_at,
            });
            self.timers.set(id, Instant::NEVER);
        }
    }

    /// Takes the sender's frame, if there is one, off the air, and ends the operation of every
    /// receiver that is locked onto it.
    fn end_frame(&mut self, now: Instant, sender: usize) {
        let Some(index) = self.frames.iter().position(|frame| frame.sender == sender) else {
            return;
        };
        let frame = self.frames.remove(index);
        self.radios[sender]
            .duty_meter
            .record(frame.channel.frequency_hz, frame.start..now);
        self.collided += u64::from(!frame.interferers.is_empty());
        // Iterate backwards, because a receiver that stops listening is replaced by the last
        // listener.
        for listener_index in (0..self.listeners.len()).rev() {
            let id = self.listeners[listener_index];
            let Some(lock) = self.radios[id].lock().filter(|lock| lock.sender == sender) else {
                continue;
            };
            let outcome = if now == frame.end && self.survives(&frame, id, lock.power_dbm) {
                RadioOutcome::Received(frame.bytes.clone(), quality(lock.power_dbm))
            } else {
                RadioOutcome::Damaged
            };
            self.end(now, id, outcome);
        }
    }

    /// Returns whether the receiver can decode the frame. With the capture effect, a frame survives
    /// an interferer that is weak enough, or that ends early enough to leave the preamble symbols
    /// that the receiver needs to lock.
    fn survives(&self, frame: &FrameInFlight, receiver: usize, power_dbm: f64) -> bool {
        let spare_preamble = frame.channel.symbols(PREAMBLE_SYMBOLS - LOCK_SYMBOLS);
        let is_harmless = |&(interferer, end): &(usize, Instant)| {
            self.propagation.capture_db.is_some_and(|margin| {
                end <= frame.start + spare_preamble
                    || power_dbm - self.power_dbm(interferer, receiver) >= margin
            })
        };
        !frame.jammed && frame.interferers.iter().all(is_harmless)
    }

    /// Returns the result of a channel activity detection that ends at `now`. Only preambles are
    /// detected.
    fn detect(&self, now: Instant, id: usize) -> RadioOutcome {
        let channel = self.radios[id].channel;
        let sampled = now - channel.symbols(DETECT_SYMBOLS);
        // The programmed preamble is followed by 4.25 symbols of sync word and delimiter.
        let preamble = channel.symbols(4 * PREAMBLE_SYMBOLS + 17) / 4;
        let is_seen = |frame: &FrameInFlight| {
            frame.channel == channel
                && !frame.jammed
                && frame.start <= sampled
                && sampled + channel.symbols(1u8) <= frame.start + preamble
                && self
                    .propagation
                    .is_audible(self.power_dbm(frame.sender, id), channel.spreading_factor)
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
