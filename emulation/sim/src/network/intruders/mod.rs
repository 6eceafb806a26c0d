//! Simulates the scenario's `[[intruders]]`: radios on the site's channel, and taps on its
//! gateways' wires. None of them holds a key of the site.

mod false_gateway;
mod forgery;
mod radio;
mod tap;

use std::sync::Arc;

use dsme_lora::Schedule;
use micros::Instant;

use self::false_gateway::FalseGateway;
use self::radio::RadioIntruder;
use self::tap::Tap;
pub(super) use self::tap::TapOutput;
use super::node::NodeBoard;
use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::model::propagation::Position;
use crate::model::random::{Purpose, Random};
use crate::run_log::RunLog;
use crate::scenario::{Attack, Scenario};

/// All intruders of a run.
#[derive(Default)]
pub(crate) struct Intruders {
    radios: Vec<RadioIntruder>,
    gateways: Vec<FalseGateway>,
    taps: Vec<Tap>,
    /// The numbers of the radios of the site's gateways. The nodes' radios have the numbers below
    /// these.
    gateway_radios: std::ops::Range<usize>,
    /// The number of entries in the channel's log that [`Self::overhear`] has already handled.
    frames_seen: usize,
}

impl Intruders {
    /// Creates the scenario's intruders, and adds their radios to the channel.
    pub(crate) fn new(
        scenario: &Arc<Scenario>,
        schedule: Schedule,
        nodes: &[NodeBoard],
        air: &mut Air,
    ) -> Self {
        let mut all = Self {
            gateway_radios: nodes.len()..nodes.len() + scenario.gateway_instances.len(),
            ..Self::default()
        };
        for (index, spec) in scenario.intruders.iter().cloned().enumerate() {
            let mut random = Random::new(scenario.seed, Purpose::Intruder, index);
            let position = Position::in_ring(spec.distance_m, &mut random);
            let gain_db = spec.tx_power_dbm - scenario.propagation.tx_power_dbm;
            let mut radio = || air.add_radio(position, gain_db, scenario.seed);
            match spec.attack {
                Attack::Radio(attack) => {
                    (all.radios).push(RadioIntruder::new(radio(), attack, spec, schedule, random));
                }
                Attack::Wire(attack) => all.taps.push(Tap::new(attack, spec, scenario, random)),
                Attack::FalseGateway => all.gateways.push(FalseGateway::new(
                    radio(),
                    spec.active,
                    scenario,
                    schedule,
                    nodes,
                    random,
                )),
            }
        }
        all
    }

    pub(crate) fn next_at(&self) -> Instant {
        let radios = self.radios.iter().map(RadioIntruder::next_at);
        let gateways = self.gateways.iter().map(FalseGateway::next_at);
        radios.chain(gateways).min().unwrap_or(Instant::NEVER)
    }

    /// Does the work that is due.
    pub(crate) fn step(&mut self, now: Instant, air: &mut Air) -> Result<(), RunError> {
        self.radios.iter_mut().for_each(|it| it.step(now, air));
        let mut due = self.gateways.iter_mut().filter(|it| it.next_at() <= now);
        due.try_for_each(|gateway| gateway.step(now, air))
    }

    /// Handles the end of an operation of an intruder's radio.
    pub(crate) fn handle_radio(
        &mut self,
        now: Instant,
        radio: usize,
        outcome: RadioOutcome,
        air: &mut Air,
    ) {
        if let Some(intruder) = self.radios.iter_mut().find(|it| it.id == radio) {
            intruder.handle_sent();
        } else if let Some(gateway) = self.gateways.iter_mut().find(|it| it.radio == radio) {
            gateway.run(now, air, Some(outcome));
        }
    }

    /// Shows the radio intruders the frames that the site has started to transmit since the last
    /// call.
    pub(crate) fn overhear(&mut self, air: &Air) {
        let new = &air.log[std::mem::replace(&mut self.frames_seen, air.log.len())..];
        for frame in new.iter().filter(|it| it.sender < self.gateway_radios.end) {
            for radio in &mut self.radios {
                radio.overhear(frame, self.gateway_radios.contains(&frame.sender));
            }
        }
    }

    /// Passes a packet from a gateway through each tap in turn.
    pub(crate) fn tap(&mut self, now: Instant, packet: Vec<u8>) -> TapOutput {
        let pass = |tapped, tap: &mut Tap| match tapped {
            TapOutput::Forward(packet) => tap.pass(now, packet),
            back => back,
        };
        self.taps.iter_mut().fold(TapOutput::Forward(packet), pass)
    }

    /// Adds the intruders' counters to the log.
    pub(crate) fn finish(self, now: Instant, log: &mut RunLog) {
        for radio in self.radios {
            log.count("intruders", [("frames", radio.frames_sent)]);
        }
        for tap in self.taps {
            log.count("intruders", [("packets", tap.packets_forged)]);
        }
        for gateway in self.gateways {
            gateway.finish(now, log);
        }
    }
}
