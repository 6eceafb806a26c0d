//! Models a class A node, which sends as soon as it has a reading and then opens two receive
//! windows.

use std::collections::VecDeque;

use dsme_lora::airtime;
use dsme_lora::radio::{FrameBytes, Operation};
use micros::{Duration, Instant};

use super::channels::{Window, earliest_legal_start, uplink_channel};
use super::frame;
use crate::model::air::{Air, Channel, RadioOutcome};
use crate::model::clock::Clock;
use crate::model::energy::Usage;
use crate::model::power::PowerSupply;
use crate::model::random::{Purpose, Random};
use crate::model::sensors::{self, AnySensor};
use crate::model::traffic::Arrivals;
use crate::run_log::RunLog;
use crate::scenario::Scenario;

/// The length of a receive window. It is the shortest that Semtech's stack opens, which favours
/// LoRaWAN in a comparison of energy.
const WINDOW_SYMBOLS: u64 = 6;

/// An unacknowledged frame is sent again after a random pause between these two.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(3);

/// The most readings that wait in a node's RAM. When the queue is full, its oldest is dropped.
const QUEUE_CAPACITY: usize = 16;

/// The parts of the network that a node borrows while it handles one event.
pub(super) struct Context<'a> {
    pub scenario: &'a Scenario,
    pub air: &'a mut Air,
    pub log: &'a mut RunLog,
}

/// The channel and end time of a sent uplink, which determine its receive windows.
#[derive(Clone, Copy, PartialEq)]
struct SentUplink {
    channel: Channel,
    ended: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The node has nothing to send, or is off.
    Idle,
    /// The node waits for the duty limit, or before another attempt.
    Pausing,
    Sending(Channel),
    AwaitingWindow(SentUplink, Window),
    Listening(SentUplink, Window),
}

/// A LoRaWAN node.
pub(super) struct Device {
    /// The node's index in the scenario, which is also its address and the number of its radio.
    index: usize,
    supply: PowerSupply,
    sensor: AnySensor,
    /// The times of readings. They follow the node's own clock, so two nodes that happen to sample
    /// at the same moment drift apart again.
    arrivals: Arrivals,
    sample_at: Instant,
    clock: Clock,
    random: Random,
    state: State,
    /// When `state` ends, or `Instant::NEVER` if it does not end by a timeout.
    timeout_at: Instant,
    /// The numbers and values of the readings that wait to be sent.
    queue: VecDeque<(u32, Vec<u8>)>,
    /// The frame in progress, and how often it has been transmitted.
    current_frame: Option<(FrameBytes, u8)>,
    /// The next reading's number. It survives power cuts, as LoRaWAN requires of frame counters.
    next_number: u32,
}

impl Device {
    /// Creates the scenario's node `index`, switched off.
    pub(super) fn new(scenario: &Scenario, index: usize) -> Self {
        let spec = &scenario.nodes[index];
        let random = |purpose| Random::new(scenario.seed, purpose, index);
        Self {
            index,
            supply: PowerSupply::default(),
            sensor: scenario.sensor(index),
            arrivals: Arrivals::new(spec.traffic, random(Purpose::Traffic)),
            sample_at: Instant::NEVER,
            clock: Clock::new(spec.crystal, &mut random(Purpose::Clock)),
            random: random(Purpose::Board),
            state: State::Idle,
            timeout_at: Instant::NEVER,
            queue: VecDeque::new(),
            current_frame: None,
            next_number: 0,
        }
    }

    /// Returns when [`Self::sample`] must next be called.
    pub(super) fn sample_at(&self) -> Instant {
        self.sample_at
    }

    /// Returns when [`Self::handle_timeout`] must next be called.
    pub(super) fn timeout_at(&self) -> Instant {
        self.timeout_at
    }

    /// Returns the time that the node has spent in each state so far.
    pub(super) fn usage(&self, now: Instant, air: &Air) -> Usage {
        self.supply.usage(now, air.usage(now, self.index))
    }

    /// Switches the power on or off, which loses the unsent readings. The node counts as joined
    /// once it is on.
    pub(super) fn switch(&mut self, now: Instant, is_on: bool, context: &mut Context<'_>) {
        context.air.abort(now, self.index);
        self.supply.switch(now, is_on);
        self.enter(State::Idle, Instant::NEVER);
        (self.sample_at, self.current_frame) = (Instant::NEVER, None);
        self.queue.clear();
        if is_on {
            let joined = (now, self.usage(now, context.air));
            context.log.nodes[self.index].joined.get_or_insert(joined);
            // Nodes that sampled in step from a common start would collide every time.
            let first = self
                .arrivals
                .start_at_random_phase(self.clock.local_time(now));
            self.sample_at = self.clock.true_time(first).max(now);
        }
    }

    /// Takes a reading, and sends it at once if the node is idle.
    pub(super) fn sample(&mut self, now: Instant, context: &mut Context<'_>) {
        let (scenario, log) = (context.scenario, &mut *context.log);
        if now >= scenario.readings_end(self.index) {
            self.sample_at = Instant::NEVER;
            return;
        }
        self.sample_at = self.clock.true_time(self.arrivals.next());
        if now < scenario.warm_up_end {
            return;
        }
        self.supply.wake(now);
        let size = scenario.nodes[self.index].payload.into();
        let Ok(value) = sensors::sample(&mut *self.sensor, size) else {
            return log.count("node", [("sensor_failures", 1u8)]);
        };
        let id = (self.index, self.next_number);
        log.readings.produce(id, now);
        log.readings.sample(id, now, &value);
        if self.queue.len() == QUEUE_CAPACITY {
            self.queue.pop_front();
            log.count("lorawan", [("queue_full", 1u8)]);
        }
        self.queue.push_back((self.next_number, value));
        self.next_number += 1;
        if self.state == State::Idle {
            self.send(now, context);
        }
    }

    /// Opens the receive window that is due, or sends after a pause.
    pub(super) fn handle_timeout(&mut self, now: Instant, context: &mut Context<'_>) {
        self.supply.wake(now);
        let State::AwaitingWindow(uplink, window) = self.state else {
            return self.send(now, context);
        };
        let channel = window.channel(context.scenario, uplink.channel);
        let receive = Operation::Receive {
            window: channel.symbols(WINDOW_SYMBOLS),
        };
        context.air.start(now, self.index, now, channel, receive);
        self.enter(State::Listening(uplink, window), Instant::NEVER);
    }

    /// Handles the end of a transmission or a receive window: waits for the next window, pauses
    /// before another attempt, or sends the next reading.
    pub(super) fn handle_radio(
        &mut self,
        now: Instant,
        outcome: RadioOutcome,
        context: &mut Context<'_>,
    ) {
        self.supply.wake(now);
        let is_acknowledged =
            matches!(&outcome, RadioOutcome::Received(it, _) if frame::node(it) == self.index);
        let config = context.scenario.lorawan;
        let has_attempts =
            (self.current_frame.as_ref()).is_some_and(|(_, sent)| *sent < config.attempts);
        match self.state {
            State::Sending(channel) => {
                let uplink = SentUplink {
                    channel,
                    ended: now,
                };
                self.await_window(now, uplink, Window::Rx1);
            }
            State::Listening(uplink, Window::Rx1) if !is_acknowledged => {
                self.await_window(now, uplink, Window::Rx2);
            }
            _ if config.confirmed && has_attempts && !is_acknowledged => {
                let pause = MIN_RETRY_PAUSE + self.random.up_to(MAX_RETRY_PAUSE - MIN_RETRY_PAUSE);
                self.enter(State::Pausing, now + pause);
            }
            _ => {
                self.current_frame = None;
                self.send(now, context);
            }
        }
    }

    fn enter(&mut self, state: State, timeout_at: Instant) {
        (self.state, self.timeout_at) = (state, timeout_at);
    }

    fn await_window(&mut self, now: Instant, uplink: SentUplink, window: Window) {
        let opens = now.max(uplink.ended + window.delay());
        self.enter(State::AwaitingWindow(uplink, window), opens);
    }

    /// Sends the frame in progress, or else the next reading, on a random channel that the duty
    /// limit allows. If no channel is allowed, the node pauses until one is.
    fn send(&mut self, now: Instant, context: &mut Context<'_>) {
        let (scenario, index) = (context.scenario, self.index);
        let is_confirmed = scenario.lorawan.confirmed;
        let next = || {
            let (number, value) = self.queue.pop_front()?;
            Some((frame::uplink(index, number, &value, is_confirmed), 0))
        };
        let Some((bytes, sent)) = self.current_frame.take().or_else(next) else {
            return self.enter(State::Idle, Instant::NEVER);
        };
        let choice = self.random.bits() as usize;
        let airtime = airtime(scenario.spreading_factor, bytes.len());
        let starts = Vec::from_iter((0..scenario.lorawan.channels).map(|channel| {
            let channel = uplink_channel(scenario, channel);
            let start = earliest_legal_start(scenario, context.air, index, channel, now, airtime);
            (start, channel)
        }));
        let open = Vec::from_iter(starts.iter().filter(|(start, _)| *start == now));
        if open.is_empty() {
            self.current_frame = Some((bytes, sent));
            let earliest = starts.iter().map(|(start, _)| *start).min();
            return self.enter(State::Pausing, earliest.unwrap_or(Instant::NEVER));
        }
        self.current_frame = Some((bytes.clone(), sent + 1));
        let channel = open[choice % open.len()].1;
        (context.air).start(now, index, now, channel, Operation::Transmit(bytes));
        context.log.transmissions.node.data += 1;
        self.enter(State::Sending(channel), Instant::NEVER);
    }
}
