//! Models LoRaWAN class A, as a baseline to compare LoRa-ICN with.
//!
//! This is not a LoRaWAN stack. Frames have the right size and timing, nodes are activated
//! beforehand, and there is no adaptive data rate and no MAC command. The model uses the same radio
//! channel, wires, energy model and duty limits as LoRa-ICN.

mod channels;
mod device;
mod frame;
mod gateway;
mod server;

use micros::Instant;

use self::device::{Context, Device};
use self::gateway::{Gateway, Message};
use self::server::Server;
use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::model::faults::{Component, FaultEvent, FaultTimeline};
use crate::model::propagation::Position;
use crate::model::random::{Purpose, Random};
use crate::model::timers::Timers;
use crate::model::wire::Wire;
use crate::report::Report;
use crate::run_log::RunLog;
use crate::runner::Simulation;
use crate::scenario::Scenario;

/// One direction of a wired link. A forwarder lies between the gateway and the server, so that a
/// message crosses as many links as in LoRa-ICN.
#[derive(Clone, Copy)]
enum Hop {
    GatewayToForwarder,
    ForwarderToServer,
    ServerToForwarder,
    ForwarderToGateway,
}

const HOPS: [Hop; 4] = [
    Hop::GatewayToForwarder,
    Hop::ForwarderToServer,
    Hop::ServerToForwarder,
    Hop::ForwarderToGateway,
];

/// The scenario's nodes as LoRaWAN devices, with one gateway and a network server.
pub(crate) struct LorawanNetwork<'a> {
    scenario: &'a Scenario,
    air: Air,
    faults: FaultTimeline,
    devices: Vec<Device>,
    /// When each device takes its next reading.
    sample_timers: Timers,
    /// When each device's pause or wait for a receive window ends.
    state_timers: Timers,
    gateway: Gateway<'a>,
    /// The wire of each of `HOPS`.
    wires: [Wire<Message>; HOPS.len()],
    is_forwarder_up: bool,
    server: Server,
    is_server_up: bool,
    log: RunLog,
}

impl<'a> LorawanNetwork<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        let nodes = scenario.nodes.len();
        // The gateway has a transmitter, and a receiver for each channel.
        let mut positions = scenario.node_positions();
        positions.extend(vec![Position::default(); 1 + scenario.lorawan.channels]);
        let wire = |hop| {
            let random = Random::new(scenario.seed, Purpose::Wire, hop as usize);
            Wire::new(scenario.wire, random)
        };
        Self {
            scenario,
            air: Air::new(
                scenario.region,
                scenario.propagation,
                scenario.energy.radio_start,
                &positions,
                scenario.seed,
            ),
            faults: scenario.faults.clone(),
            devices: Vec::from_iter((0..nodes).map(|index| Device::new(scenario, index))),
            sample_timers: Timers::new(nodes),
            state_timers: Timers::new(nodes),
            gateway: Gateway::new(scenario),
            wires: HOPS.map(wire),
            is_forwarder_up: true,
            server: Server::new(nodes),
            is_server_up: true,
            log: RunLog::new(scenario),
        }
    }

    /// Calls `act` on a device, and then copies the device's new deadlines to the timers.
    fn run_device(&mut self, index: usize, act: impl FnOnce(&mut Device, &mut Context<'_>)) {
        let device = &mut self.devices[index];
        let context = &mut Context {
            scenario: self.scenario,
            air: &mut self.air,
            log: &mut self.log,
        };
        act(device, context);
        self.sample_timers.set(index, device.sample_at());
        self.state_timers.set(index, device.timeout_at());
    }

    fn apply_fault(&mut self, now: Instant, component: Component, event: FaultEvent) {
        let is_up = event == FaultEvent::Up;
        match component {
            Component::Air => self.air.set_jammed(!is_up),
            Component::Wire => self.wires.iter_mut().for_each(|wire| wire.set_up(is_up)),
            Component::Forwarder => self.is_forwarder_up = is_up,
            Component::Sink => self.is_server_up = is_up,
            Component::Gateway(_) => self.gateway.switch(now, is_up, &mut self.air),
            Component::Node(index) => {
                self.run_device(index, |device, context| device.switch(now, is_up, context));
            }
        }
    }

    /// Hands a finished radio operation to the device or the gateway that owns the radio.
    fn handle_radio(&mut self, now: Instant, radio: usize, outcome: RadioOutcome) {
        if radio < self.devices.len() {
            self.run_device(radio, |it, context| it.handle_radio(now, outcome, context));
        } else if let Some(uplink) = self
            .gateway
            .handle_radio(now, radio, outcome, &mut self.air)
        {
            self.send(now, Hop::GatewayToForwarder, uplink);
        }
    }

    /// Puts a message on a wire, and counts it for its sender.
    fn send(&mut self, now: Instant, hop: Hop, message: Message) {
        let counts = &mut self.log.transmissions;
        let sender = match hop {
            Hop::GatewayToForwarder => &mut counts.gateway,
            Hop::ForwarderToServer | Hop::ForwarderToGateway => &mut counts.forwarder,
            Hop::ServerToForwarder => &mut counts.consumer,
        };
        sender.data += 1;
        self.wires[hop as usize].send(now, message);
    }

    /// Takes a message that has reached the end of its wire.
    fn pop_message(&mut self, now: Instant) -> Option<(Hop, Message)> {
        (HOPS.into_iter()).find_map(|hop| Some((hop, self.wires[hop as usize].pop(now)?)))
    }

    /// Hands a message to the host at the end of its wire. A host that is down loses the message.
    fn handle_message(&mut self, now: Instant, hop: Hop, message: Message) {
        match hop {
            Hop::GatewayToForwarder if self.is_forwarder_up => {
                self.send(now, Hop::ForwarderToServer, message);
            }
            Hop::ForwarderToServer if self.is_server_up => {
                let readings = &mut self.log.readings;
                if let Some(frame) = self.server.handle_uplink(now, &message.frame, readings) {
                    self.send(now, Hop::ServerToForwarder, Message { frame, ..message });
                }
            }
            Hop::ServerToForwarder if self.is_forwarder_up => {
                self.send(now, Hop::ForwarderToGateway, message);
            }
            Hop::ForwarderToGateway if self.gateway.is_on() => {
                let is_queued = self.gateway.schedule_downlink(now, message, &self.air);
                if !is_queued {
                    (self.log).count("lorawan", [("acknowledgements_dropped", 1u8)]);
                }
            }
            _ => {}
        }
    }
}

impl Simulation for LorawanNetwork<'_> {
    fn next_at(&mut self) -> Instant {
        let wires = self.wires.iter().map(Wire::next_at);
        let others = [
            self.faults.next_at(),
            self.gateway.next_at(),
            self.sample_timers.next_at(),
            self.state_timers.next_at(),
        ];
        wires.chain(others).fold(self.air.next_at(), Instant::min)
    }

    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if let Some((radio, outcome)) = self.air.pop(now) {
            self.handle_radio(now, radio, outcome);
        } else if let Some((component, event)) = self.faults.pop(now) {
            self.apply_fault(now, component, event);
        } else if let Some(index) = self.sample_timers.pop(now) {
            self.run_device(index, |device, context| device.sample(now, context));
        } else if let Some(index) = self.state_timers.pop(now) {
            self.run_device(index, |device, context| device.handle_timeout(now, context));
        } else if let Some((hop, message)) = self.pop_message(now) {
            self.handle_message(now, hop, message);
        } else if self.gateway.next_at() <= now {
            self.gateway.send_downlink(now, &mut self.air);
            self.log.transmissions.gateway.data += 1;
        }
        Ok(())
    }

    fn stop_producing(&mut self, now: Instant) {
        for (device, log) in self.devices.iter().zip(&mut self.log.nodes) {
            log.usage = device.usage(now, &self.air);
        }
    }

    fn into_report(self, _now: Instant) -> Report {
        Report::new(self.scenario, self.log, self.air)
    }
}
