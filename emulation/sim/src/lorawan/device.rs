//! A class A node: it sends when it has a reading, and then opens two receive windows.

use std::collections::VecDeque;

use dsme_lora::airtime;
use dsme_lora::radio::{FrameBytes, Operation};
use micros::{Duration, Instant};

use super::{Baseline, CONFIRMED_UP, Lorawan, RECEIVE_DELAY, UNCONFIRMED_UP, address, frame};
use crate::model::air::{Ending, Tuning};
use crate::model::clock::Clock;
use crate::model::power::Supply;
use crate::model::random::{Purpose, Random};
use crate::model::sensors::{self, AnySensor};
use crate::model::traffic::Arrivals;
use crate::scenario::Scenario;

/// The shortest window that Semtech's stack opens, which favours LoRaWAN's energy.
const WINDOW_SYMBOLS: u64 = 6;

/// An unacknowledged frame is sent again after 1 to 3 s.
const RETRY_PAUSE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// Readings that wait in a node's RAM. One more pushes out the oldest.
const QUEUE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    /// For the duty limit, or before another attempt.
    Pausing,
    Sending(Tuning),
    /// For the first or second window after an uplink.
    Awaiting {
        uplink: Tuning,
        ended: Instant,
        window: u64,
    },
    Listening {
        uplink: Tuning,
        ended: Instant,
        window: u64,
    },
}

pub struct Node {
    pub supply: Supply,
    sensor: AnySensor,
    /// By its own clock, so two nodes that sample in step drift apart again.
    arrivals: Arrivals,
    clock: Clock,
    random: Random,
    phase: Phase,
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
            supply: Supply::default(),
            sensor: scenario.sensor(index),
            arrivals: Arrivals::new(spec.traffic, random(Purpose::Traffic)),
            clock: Clock::new(spec.crystal, &mut random(Purpose::Clock)),
            random: random(Purpose::Board),
            phase: Phase::Idle,
            queue: VecDeque::new(),
            current: None,
            next_number: 0,
        }
    }
}

impl Baseline<'_> {
    pub(super) fn switch_node(&mut self, now: Instant, index: usize, is_on: bool) {
        self.air.abort(now, index);
        self.phases.set(index, Instant::NEVER);
        self.samples.set(index, Instant::NEVER);
        let node = &mut self.nodes[index];
        node.supply.switch(now, is_on);
        (node.phase, node.current) = (Phase::Idle, None);
        node.queue.clear();
        if is_on {
            let usage = node.supply.usage(now, self.air.usage(now, index));
            self.record.nodes[index].joined.get_or_insert((now, usage));
            // Nodes that sampled in step from a common start would collide for ever.
            let first = node.arrivals.start_anywhere(node.clock.local(now));
            self.samples.set(index, node.clock.when(first).max(now));
        }
    }

    pub(super) fn sample(&mut self, now: Instant, index: usize) {
        if now >= self.scenario.last_reading(index) {
            return;
        }
        let node = &mut self.nodes[index];
        (self.samples).set(index, node.clock.when(node.arrivals.next()));
        if now < self.scenario.first_reading {
            return;
        }
        node.supply.wake(now);
        let size = self.scenario.nodes[index].payload.into();
        let Ok(value) = sensors::take(&mut *node.sensor, size) else {
            return self.record.count("node", [("sensor_failures", 1u8)]);
        };
        let id = (index, node.next_number);
        self.record.readings.produce(id, now);
        self.record.readings.sample(id, now, &value);
        if node.queue.len() == QUEUE {
            node.queue.pop_front();
            self.record.count("lorawan", [("queue_full", 1u8)]);
        }
        node.queue.push_back((node.next_number, value));
        node.next_number += 1;
        if node.phase == Phase::Idle {
            self.send(now, index);
        }
    }

    fn enter(&mut self, index: usize, phase: Phase, until: Instant) {
        self.nodes[index].phase = phase;
        self.phases.set(index, until);
    }

    /// Sends the current or the next reading on a channel that the duty limit leaves open.
    fn send(&mut self, now: Instant, index: usize) {
        let Lorawan {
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
            return self.enter(index, Phase::Idle, Instant::NEVER);
        };
        let (pick, airtime) = (
            node.random.bits() as usize,
            airtime(self.scenario.spreading_factor, bytes.len()),
        );
        let tunings = (0..channels).map(|channel| self.channel(channel));
        let legal: Vec<_> = tunings
            .map(|tuning| (self.legal_from(index, tuning, now, airtime), tuning))
            .collect();
        let open: Vec<_> = legal.iter().filter(|(from, _)| *from == now).collect();
        self.nodes[index].current = Some((bytes.clone(), sent + u8::from(!open.is_empty())));
        if open.is_empty() {
            let until = legal
                .iter()
                .map(|(from, _)| *from)
                .min()
                .unwrap_or(Instant::NEVER);
            return self.enter(index, Phase::Pausing, until);
        }
        let tuning = open[pick % open.len()].1;
        self.air
            .start(now, index, now, tuning, Operation::Transmit(bytes));
        self.record.transmissions.node.data += 1;
        self.enter(index, Phase::Sending(tuning), Instant::NEVER);
    }

    pub(super) fn end_phase(&mut self, now: Instant, index: usize) {
        self.nodes[index].supply.wake(now);
        let Phase::Awaiting {
            uplink,
            ended,
            window,
        } = self.nodes[index].phase
        else {
            return self.send(now, index);
        };
        let tuning = self.window(uplink, window);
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
            Phase::Listening {
                uplink,
                ended,
                window,
            },
            Instant::NEVER,
        );
    }

    pub(super) fn node_radio_done(&mut self, now: Instant, index: usize, ending: Ending) {
        let node = &mut self.nodes[index];
        node.supply.wake(now);
        let is_acknowledged =
            matches!(&ending, Ending::Received(frame, _) if address(frame) == index);
        let Lorawan {
            confirmed,
            attempts,
            ..
        } = self.scenario.lorawan;
        let may_retry = confirmed
            && node
                .current
                .as_ref()
                .is_some_and(|(_, sent)| *sent < attempts);
        match node.phase {
            Phase::Sending(uplink) => {
                self.enter(
                    index,
                    Phase::Awaiting {
                        uplink,
                        ended: now,
                        window: 1,
                    },
                    now + RECEIVE_DELAY,
                );
            }
            Phase::Listening {
                uplink,
                ended,
                window: 1,
            } if !is_acknowledged => {
                let opens = now.max(ended + RECEIVE_DELAY * 2);
                self.enter(
                    index,
                    Phase::Awaiting {
                        uplink,
                        ended,
                        window: 2,
                    },
                    opens,
                );
            }
            _ if may_retry && !is_acknowledged => {
                let pause = RETRY_PAUSE[0] + node.random.up_to(RETRY_PAUSE[1] - RETRY_PAUSE[0]);
                self.enter(index, Phase::Pausing, now + pause);
            }
            _ => {
                node.current = None;
                self.send(now, index);
            }
        }
    }
}
