//! A model of LoRaWAN class A, to compare with. It is not a LoRaWAN stack: frames have the right
//! size and timing, nodes are activated beforehand, and there is no ADR and no MAC command.
//!
//! It shares the channel, the wires, the energy model and the duty limits with LoRa-ICN.

mod device;
mod server;

use std::collections::VecDeque;

use dsme_lora::radio::{FrameBytes, Operation};
use micros::{Duration, Instant};

use self::device::Node;
use crate::model::air::{Air, RadioOutcome, Channel};
use crate::model::faults::{FaultEvent, FaultTimeline, Component};
use crate::model::propagation::Position;
use crate::model::random::{Purpose, Random};
use crate::model::timers::Timers;
use crate::model::wire::Wire;
use crate::report::{RunLog, Report};
use crate::run::{RunError, Simulation};
use crate::scenario::Scenario;

/// Header, address, control, counter, port and MIC.
pub const OVERHEAD: usize = 13;

/// The three channels that every EU868 device has, then the five that networks usually add.
pub const CHANNELS_KHZ: [u32; 8] = [
    868_100, 868_300, 868_500, 867_100, 867_300, 867_500, 867_700, 867_900,
];

const RX2_HZ: u32 = 869_525_000;

/// From the end of an uplink to the first receive window, and from that to the second.
const RECEIVE_DELAY: Duration = Duration::from_secs(1);

const UNCONFIRMED_UP: u8 = 0x40;
const UNCONFIRMED_DOWN: u8 = 0x60;
const CONFIRMED_UP: u8 = 0x80;
const ACK: u8 = 0x20;

#[derive(Clone, Copy, Debug)]
pub struct LorawanConfig {
    pub confirmed: bool,
    /// That the gateway listens on at once, and that nodes choose among.
    pub channels: usize,
    /// Transmissions of a confirmed frame, the first included.
    pub attempts: u8,
    pub rx2_spreading_factor: u8,
}

impl Default for LorawanConfig {
    fn default() -> Self {
        Self {
            confirmed: false,
            channels: CHANNELS_KHZ.len(),
            attempts: 8,
            rx2_spreading_factor: 12,
        }
    }
}

/// The longest payload: EU868's limit, or what the channel's frames hold.
pub fn max_payload(spreading_factor: u8) -> usize {
    if spreading_factor >= 10 {
        51
    } else {
        dsme_lora::radio::MAX_FRAME - OVERHEAD
    }
}

/// The MIC is left zero.
fn frame(header: u8, node: usize, control: u8, counter: u32, payload: &[u8]) -> FrameBytes {
    let port: &[u8] = if header == UNCONFIRMED_DOWN {
        &[]
    } else {
        &[1]
    };
    let (address, counter) = ((node as u32).to_le_bytes(), (counter as u16).to_le_bytes());
    let parts = [
        &[header],
        &address[..],
        &[control],
        &counter,
        port,
        payload,
        &[0; 4],
    ];
    parts.into_iter().flatten().copied().collect()
}

fn address(frame: &[u8]) -> usize {
    u32::from_le_bytes([frame[1], frame[2], frame[3], frame[4]]) as usize
}

/// An uplink on its way to the server, or its acknowledgement on the way back.
struct Message {
    frame: FrameBytes,
    tuning: Channel,
    ended: Instant,
}

pub struct LorawanNetwork<'a> {
    scenario: &'a Scenario,
    air: Air,
    outages: FaultTimeline,
    nodes: Vec<Node>,
    /// Each node's next sample, and the end of its phase.
    sample_timers: Timers,
    state_timers: Timers,
    /// Gateway to forwarder, on to the server, back to the forwarder, and on to the gateway.
    wires: [Wire<Message>; 4],
    /// The newest reading that the server has had from each node.
    newest_stored: Vec<Option<u32>>,
    gateway_is_on: bool,
    /// Down while an outage holds the forwarder or the server.
    hosts_are_up: [bool; 2],
    /// Acknowledgements that the gateway has promised its one transmitter to, earliest first.
    downlinks: VecDeque<(std::ops::Range<Instant>, Channel, FrameBytes)>,
    gateway_is_sending: bool,
    record: RunLog,
}

impl<'a> LorawanNetwork<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let random = |purpose, index| Random::new(scenario.seed, purpose, index);
        // The gateway is a transmitter, and a receiver for each channel.
        let mut places = scenario.node_positions();
        places.extend(vec![Position::default(); 1 + scenario.lorawan.channels]);
        Self {
            scenario,
            air: Air::new(
                scenario.propagation,
                scenario.energy.radio_start,
                &places,
                scenario.seed,
            ),
            outages: scenario.outages.clone(),
            nodes: (0..scenario.nodes.len())
                .map(|index| Node::new(scenario, index))
                .collect(),
            sample_timers: Timers::new(scenario.nodes.len()),
            state_timers: Timers::new(scenario.nodes.len()),
            wires: [0, 1, 2, 3].map(|index| Wire::new(scenario.wire, random(Purpose::Wire, index))),
            newest_stored: vec![None; scenario.nodes.len()],
            gateway_is_on: false,
            hosts_are_up: [true; 2],
            downlinks: VecDeque::new(),
            gateway_is_sending: false,
            record: RunLog::new(scenario),
        }
    }

    fn channel(&self, index: usize) -> Channel {
        let spreading_factor = self.scenario.spreading_factor;
        Channel {
            frequency_hz: CHANNELS_KHZ[index] * 1000,
            spreading_factor,
            inverted: false,
        }
    }

    fn window_channel(&self, uplink: Channel, window: u64) -> Channel {
        let spreading_factor = self.scenario.lorawan.rx2_spreading_factor;
        match window {
            1 => Channel {
                inverted: true,
                ..uplink
            },
            _ => Channel {
                frequency_hz: RX2_HZ,
                spreading_factor,
                inverted: true,
            },
        }
    }

    fn earliest_legal_start(&self, radio: usize, tuning: Channel, at: Instant, airtime: Duration) -> Instant {
        match self.scenario.profile.mac.duty_limit {
            true => self
                .air
                .duty_meter(radio)
                .earliest_legal_start(tuning.frequency_hz, at, airtime),
            false => at,
        }
    }

    fn apply_fault(&mut self, now: Instant, part: Component, change: FaultEvent) {
        let is_up = change == FaultEvent::Up;
        match part {
            Component::Air => self.air.set_jammed(!is_up),
            Component::Wire => self.wires.iter_mut().for_each(|wire| wire.set_up(is_up)),
            Component::Forwarder => self.hosts_are_up[0] = is_up,
            Component::Sink => self.hosts_are_up[1] = is_up,
            Component::Gateway(_) => {
                self.gateway_is_on = is_up;
                self.downlinks.clear();
                self.air.abort(now, self.nodes.len());
                self.set_sending(now, false);
            }
            Component::Node(index) => self.switch_node(now, index, is_up),
        }
    }

    fn handle_radio(&mut self, now: Instant, radio: usize, ending: RadioOutcome) {
        match radio.checked_sub(self.nodes.len()) {
            None => self.handle_node_radio(now, radio, ending),
            Some(0) => self.set_sending(now, false),
            Some(receiver) => {
                self.listen(now, receiver - 1);
                if let RadioOutcome::Received(frame, _) = ending {
                    self.record.transmissions.gateway.data += 1;
                    self.wires[0].send(
                        now,
                        Message {
                            frame,
                            tuning: self.channel(receiver - 1),
                            ended: now,
                        },
                    );
                }
            }
        }
    }
}

impl Simulation for LorawanNetwork<'_> {
    fn next_at(&mut self) -> Instant {
        let wires = self.wires.iter().map(Wire::next_at);
        let others = [
            self.outages.next_at(),
            self.next_downlink(),
            self.sample_timers.next_at(),
            self.state_timers.next_at(),
        ];
        wires.chain(others).fold(self.air.next_at(), Instant::min)
    }

    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if let Some((radio, ending)) = self.air.pop(now) {
            if radio == self.nodes.len() {
                self.downlinks.pop_front();
            }
            self.handle_radio(now, radio, ending);
        } else if let Some((part, change)) = self.outages.pop(now) {
            self.apply_fault(now, part, change);
        } else if let Some(index) = self.sample_timers.pop(now) {
            self.sample(now, index);
        } else if let Some(index) = self.state_timers.pop(now) {
            self.handle_state_timeout(now, index);
        } else if let Some((wire, message)) =
            (0..4).find_map(|wire| Some((wire, self.wires[wire].pop(now)?)))
        {
            self.handle_wire_message(now, wire, message);
        } else if self.next_downlink() <= now {
            let (_, tuning, frame) = self.downlinks[0].clone();
            self.set_sending(now, true);
            self.air.start(
                now,
                self.nodes.len(),
                now,
                tuning,
                Operation::Transmit(frame),
            );
            self.record.transmissions.gateway.data += 1;
        }
        Ok(())
    }

    fn stop_producing(&mut self, now: Instant) {
        for (index, node) in self.nodes.iter().enumerate() {
            self.record.nodes[index].usage = node.supply.usage(now, self.air.usage(now, index));
        }
    }

    fn into_report(self, _now: Instant) -> Report {
        Report::new(self.scenario, self.record, self.air)
    }
}
