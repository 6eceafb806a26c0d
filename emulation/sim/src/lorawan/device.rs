//! A class A node: it sends when it has a reading, and then opens two receive windows.

use std::collections::VecDeque;

use dsme_lora::airtime;
use dsme_lora::radio::{FrameBytes, Operation};
use micros::{Duration, Instant};

use super::{LorawanNetwork, CONFIRMED_UP, LorawanConfig, RECEIVE_DELAY, UNCONFIRMED_UP, address, frame};
use crate::model::air::{RadioOutcome, Channel};
use crate::model::clock::Clock;
use crate::model::power::PowerSupply;
use crate::model::random::{Purpose, Random};
use crate::model::sensors::{self, AnySensor};
use crate::model::traffic::Arrivals;
use crate::scenario::Scenario;

/// The shortest window that Semtech's stack opens, which favours LoRaWAN's energy.
const WINDOW_SYMBOLS: u64 = 6;

/// An unacknowledged frame is sent again after 1 to 3 s.
const RETRY_PAUSE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// Readings that wait in a node's RAM. One more pushes out the oldest.
const QUEUE_CAPACITY: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    /// For the duty limit, or before another attempt.
    Pausing,
    Sending(Channel),
    /// For the first or second window after an uplink.
    AwaitingWindow {
        uplink: Channel,
        ended: Instant,
        window: u64,
    },
    Listening {
        uplink: Channel,
        ended: Instant,
        window: u64,
    },
}

pub struct Node {
    pub supply: PowerSupply,
    sensor: AnySensor,
    /// By its own clock, so two nodes that sample in step drift apart again.
    arrivals: Arrivals,
    clock: Clock,
    random: Random,
    state: State,
    queue: VecDeque<(u32, Vec<u8>)>,
    /// The frame being sent, and how often it has been.
    current: Option<(FrameBytes, u8)>,
    /// Kept across power cuts, as LoRaWAN requires of frame counters.
    next_number: u32,
}

impl Node {
    pub fn new(scenario: &Scenario, index: usize) -> Self {
        let spec = &scenario.nodes[index];
        let random = |purpose| Random::new(scenario.seed, purpose, index);
        Self {
            supply: PowerSupply::default(),
            sensor: scenario.sensor(index),
            arrivals: Arrivals::new(spec.traffic, random(Purpose::Traffic)),
            clock: Clock::new(spec.crystal, &mut random(Purpose::Clock)),
            random: random(Purpose::Board),
            state: State::Idle,
            queue: VecDeque::new(),
            current: None,
            next_number: 0,
        }
    }
}

impl LorawanNetwork<'_> {
    pub(super) fn switch_node(&mut self, now: Instant, index: usize, is_on: bool) {
        self.air.abort(now, index);
        self.state_timers.set(index, Instant::NEVER);
        self.sample_timers.set(index, Instant::NEVER);
        let node = &mut self.nodes[index];
        node.supply.switch(now, is_on);
        (node.state, node.current) = (State::Idle, None);
        node.queue.clear();
        if is_on {
            let usage = node.supply.usage(now, self.air.usage(now, index));
            self.record.nodes[index].joined.get_or_insert((now, usage));
            // Nodes that sampled in step from a common start would collide for ever.
            let first = node.arrivals.start_anywhere(node.clock.local_time(now));
            self.sample_timers.set(index, node.clock.true_time(first).max(now));
        }
    }

    pub(super) fn sample(&mut self, now: Instant, index: usize) {
        if now >= self.scenario.readings_end(index) {
            return;
        }
        let node = &mut self.nodes[index];
        (self.sample_timers).set(index, node.clock.true_time(node.arrivals.next()));
        if now < self.scenario.first_reading {
            return;
        }
        node.supply.wake(now);
        let size = self.scenario.nodes[index].payload.into();
        let Ok(value) = sensors::sample(&mut *node.sensor, size) else {
            return self.record.count("node", [("sensor_failures", 1u8)]);
        };
        let id = (index, node.next_number);
        self.record.readings.produce(id, now);
        self.record.readings.sample(id, now, &value);
        if node.queue.len() == QUEUE_CAPACITY {
            node.queue.pop_front();
            self.record.count("lorawan", [("queue_full", 1u8)]);
        }
        node.queue.push_back((node.next_number, value));
        node.next_number += 1;
        if node.state == State::Idle {
            self.send(now, index);
        }
    }

    fn enter(&mut self, index: usize, phase: State, until: Instant) {
        self.nodes[index].state = phase;
        self.state_timers.set(index, until);
    }

    /// Sends the current or the next reading on a channel that the duty limit leaves open.
    fn send(&mut self, now: Instant, index: usize) {
        let LorawanConfig {
            confirmed,
            channels,
            ..
        } = self.scenario.lorawan;
        let node = &mut self.nodes[index];
        let header = if confirmed {
            CONFIRMED_UP
        } else {
            UNCONFIRMED_UP
        };
        let next = || {
            node.queue
                .pop_front()
                .map(|(number, value)| (frame(header, index, 0, number, &value), 0))
        };
        let Some((bytes, sent)) = node.current.take().or_else(next) else {
            return self.enter(index, State::Idle, Instant::NEVER);
        };
        let (pick, airtime) = (
            node.random.bits() as usize,
            airtime(self.scenario.spreading_factor, bytes.len()),
        );
        let tunings = (0..channels).map(|channel| self.channel(channel));
        let legal: Vec<_> = tunings
            .map(|tuning| (self.earliest_legal_start(index, tuning, now, airtime), tuning))
            .collect();
        let open: Vec<_> = legal.iter().filter(|(from, _)| *from == now).collect();
        self.nodes[index].current = Some((bytes.clone(), sent + u8::from(!open.is_empty())));
        if open.is_empty() {
            let until = legal
                .iter()
                .map(|(from, _)| *from)
                .min()
                .unwrap_or(Instant::NEVER);
            return self.enter(index, State::Pausing, until);
        }
        let tuning = open[pick % open.len()].1;
        self.air
            .start(now, index, now, tuning, Operation::Transmit(bytes));
        self.record.transmissions.node.data += 1;
        self.enter(index, State::Sending(tuning), Instant::NEVER);
    }

    pub(super) fn handle_state_timeout(&mut self, now: Instant, index: usize) {
        self.nodes[index].supply.wake(now);
        let State::AwaitingWindow {
            uplink,
            ended,
            window,
        } = self.nodes[index].state
        else {
            return self.send(now, index);
        };
        let tuning = self.window_channel(uplink, window);
        self.air.start(
            now,
            index,
            now,
            tuning,
            Operation::Receive {
                window: tuning.symbols(WINDOW_SYMBOLS),
            },
        );
        self.enter(
            index,
            State::Listening {
                uplink,
                ended,
                window,
            },
            Instant::NEVER,
        );
    }

    pub(super) fn handle_node_radio(&mut self, now: Instant, index: usize, ending: RadioOutcome) {
        let node = &mut self.nodes[index];
        node.supply.wake(now);
        let is_acknowledged =
            matches!(&ending, RadioOutcome::Received(frame, _) if address(frame) == index);
        let LorawanConfig {
            confirmed,
            attempts,
            ..
        } = self.scenario.lorawan;
        let may_retry = confirmed
            && node
                .current
                .as_ref()
                .is_some_and(|(_, sent)| *sent < attempts);
        match node.state {
            State::Sending(uplink) => {
                self.enter(
                    index,
                    State::AwaitingWindow {
                        uplink,
                        ended: now,
                        window: 1,
                    },
                    now + RECEIVE_DELAY,
                );
            }
            State::Listening {
                uplink,
                ended,
                window: 1,
            } if !is_acknowledged => {
                let opens = now.max(ended + RECEIVE_DELAY * 2);
                self.enter(
                    index,
                    State::AwaitingWindow {
                        uplink,
                        ended,
                        window: 2,
                    },
                    opens,
                );
            }
            _ if may_retry && !is_acknowledged => {
                let pause = RETRY_PAUSE[0] + node.random.up_to(RETRY_PAUSE[1] - RETRY_PAUSE[0]);
                self.enter(index, State::Pausing, now + pause);
            }
            _ => {
                node.current = None;
                self.send(now, index);
            }
        }
    }
}
