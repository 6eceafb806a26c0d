//! A LoRa-ICN site: the real cores on modelled boards, and the hosts beyond the gateway.

mod application;
mod board;
mod collector;
mod content;
mod errands;
mod gateway;
mod guest;
mod hosts;
mod hub;
mod intruders;
mod node;
mod operator;
pub mod replay;
mod requests;
mod sightings;
mod tally;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use dsme_lora::Schedule;
use icn_dsme::{Label, ResetCause};
use micros::Instant;

use self::gateway::GatewayBoard;
use self::hosts::Hosts;
use self::hub::Hub;
use self::intruders::{Intruders, Tapped};
use self::node::NodeBoard;
use self::requests::Requests;
use crate::live::{Happening, Notice};
use crate::model::air::{Air, Ending};
use crate::model::outages::{Change, Outages, Part};
use crate::model::propagation::Place;
use crate::model::timers::Timers;
use crate::report::readings::Id;
use crate::report::{Record, Report};
use crate::run::{RunError, World};
use crate::scenario::Scenario;

/// Packets and notices that wait for the owner of a live run. One more pushes out the oldest.
const OUTSIDE_QUEUE: usize = 4096;

/// What the gateway's serial line leads to.
enum Upstream {
    Simulated(Box<Hosts>, Requests),
    Outside(Outside),
}

#[derive(Default)]
pub struct Outside {
    is_cut_off: bool,
    /// Only where there are several gateways.
    hub: Option<Box<Hub>>,
    /// When each reading first reached the gateway.
    arrivals: HashMap<Id, Instant>,
    pub packets: VecDeque<Vec<u8>>,
    pub notices: VecDeque<Notice>,
}

fn enqueue<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == OUTSIDE_QUEUE {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// Boards are numbered as their radios are: the nodes, and then the gateways. Intruders'
/// radios come last.
pub struct Site {
    scenario: Arc<Scenario>,
    air: Air,
    outages: Outages,
    nodes: Vec<NodeBoard>,
    gateways: Vec<GatewayBoard>,
    intruders: Intruders,
    guest: Option<guest::Guest>,
    boards: Timers,
    departures: Timers,
    /// Of nodes that have reset themselves.
    restarts: Timers,
    /// One for each gateway.
    operators: Timers,
    upstream: Upstream,
    record: Record,
}

impl Site {
    pub fn with_hosts(scenario: &Scenario, schedule: Schedule) -> Self {
        let mut site = Self::without_hosts(scenario, schedule, 1);
        let mut hosts = Hosts::new(site.scenario.clone(), &mut site.record);
        hosts.errands.roster = site.records().1;
        site.upstream = Upstream::Simulated(Box::new(hosts), Requests::new(site.scenario.clone()));
        site
    }

    pub fn without_hosts(scenario: &Scenario, schedule: Schedule, speed: u32) -> Self {
        let scenario = Arc::new(scenario.clone());
        let count = scenario.nodes.len();
        let mut places = scenario.places();
        places.extend(scenario.stations.iter().map(|it| Place(it.position_m, 0.0)));
        let mut departures = Timers::new(count);
        for (index, node) in scenario.nodes.iter().enumerate() {
            departures.set(
                index,
                node.leave
                    .map_or(Instant::NEVER, |leave| Instant::ZERO + leave),
            );
        }
        let nodes: Vec<_> = (0..count)
            .map(|index| NodeBoard::new(&scenario, index))
            .collect();
        let gateway = |index| {
            let mut gateway =
                GatewayBoard::new(scenario.clone(), (index, count + index), schedule, speed);
            for (index, node) in nodes.iter().enumerate() {
                if scenario.nodes[index].is_listed {
                    gateway
                        .operator
                        .admit(Instant::ZERO, index, &node.board.secret);
                }
            }
            gateway
        };
        let gateways = Vec::from_iter((0..scenario.stations.len()).map(gateway));
        let hub =
            (gateways.len() > 1).then(|| Box::new(Hub::new(gateways.len(), speed, scenario.seed)));
        let mut air = Air::new(
            scenario.propagation,
            scenario.energy.radio_start,
            &places,
            scenario.seed,
        );
        Self {
            intruders: Intruders::new(&scenario, schedule, &nodes, &mut air),
            guest: None,
            air,
            outages: scenario.outages.clone(),
            nodes,
            operators: Timers::new(gateways.len()),
            boards: Timers::new(places.len()),
            gateways,
            restarts: Timers::new(count),
            departures,
            upstream: Upstream::Outside(Outside {
                hub,
                ..Outside::default()
            }),
            record: Record::new(&scenario),
            scenario,
        }
    }

    pub fn records(&self) -> (Vec<(Label, trust::PublicKey)>, lora_icn_client::Roster) {
        let gateways = self
            .gateways
            .iter()
            .map(|it| it.operator.record(&it.board.secret));
        (gateways.collect(), self.gateways[0].operator.roster.clone())
    }

    pub fn outside(&mut self) -> Option<&mut Outside> {
        match &mut self.upstream {
            Upstream::Outside(outside) => Some(outside),
            Upstream::Simulated(..) => None,
        }
    }

    /// Takes a packet from outside, or from a gateway for there.
    pub fn pass(&mut self, now: Instant, from: Option<usize>, packet: Vec<u8>) {
        let Some(outside) = self.outside().filter(|outside| !outside.is_cut_off) else {
            return;
        };
        let passed = match &mut outside.hub {
            Some(hub) => hub.pass(now, from, packet),
            None => vec![(from.xor(Some(0)), packet)],
        };
        for (to, packet) in passed {
            match (to, self.outside()) {
                (Some(gateway), _) => self.receive(now, gateway, &packet),
                (None, Some(outside)) => enqueue(&mut outside.packets, packet),
                (None, None) => {}
            }
        }
    }

    /// A packet from the host has reached a gateway's serial line.
    fn receive(&mut self, now: Instant, gateway: usize, packet: &[u8]) {
        let arrival = self.gateways[gateway].receive(now, packet);
        self.boards.advance(self.nodes.len() + gateway, arrival);
    }

    pub fn upstream_restarted(&mut self, now: Instant) {
        for (board, gateway) in (self.nodes.len()..).zip(&mut self.gateways) {
            gateway.upstream_restarted();
            self.boards.advance(board, now);
        }
    }

    pub(crate) fn notify(&mut self, now: Instant, part: Part, happening: Happening) {
        if let Some(outside) = self.outside() {
            enqueue(
                &mut outside.notices,
                Notice {
                    at: now - Instant::ZERO,
                    part,
                    happening,
                },
            );
        }
    }

    fn run_board(&mut self, now: Instant, board: usize, ending: Option<Ending>) {
        let Some(node) = self.nodes.get_mut(board) else {
            let gateway = &mut self.gateways[board - self.nodes.len()];
            self.boards
                .set(board, gateway.run(now, &mut self.air, ending));
            for id in gateway.probe.arrivals.drain(..) {
                match &mut self.upstream {
                    Upstream::Simulated(_, requests) => requests.arrived_at_gateway(now, id),
                    Upstream::Outside(outside) => _ = outside.arrivals.entry(id).or_insert(now),
                }
            }
            return;
        };
        self.boards.set(board, node.run(now, &mut self.air, ending));
        for sighting in node.take_sightings() {
            self.observe(now, board, sighting);
        }
    }

    fn apply(&mut self, now: Instant, part: Part, change: Change) -> Result<(), RunError> {
        let (is_up, record) = (change == Change::Up, &mut self.record);
        match (part, &mut self.upstream) {
            (Part::Air, _) => self.air.set_jammed(!is_up),
            (Part::Gateway(index), _) => self.switch_gateway(now, index, change)?,
            (Part::Node(node), _) => self.switch_node(now, node, change, ResetCause::PowerOn)?,
            (Part::Wire, Upstream::Outside(outside)) => outside.is_cut_off = !is_up,
            (_, Upstream::Outside(_)) => return Ok(()),
            (Part::Wire, Upstream::Simulated(hosts, _)) => hosts.switch_wires(is_up),
            (Part::Sink, Upstream::Simulated(hosts, _)) => hosts.switch_sink(is_up, record),
            (Part::Forwarder, Upstream::Simulated(hosts, _)) => {
                hosts.switch_forwarder(is_up, record);
                if is_up {
                    self.upstream_restarted(now);
                }
            }
        }
        if now > Instant::ZERO {
            self.notify(now, part, Happening::Changed(change));
        }
        Ok(())
    }

    fn switch_gateway(
        &mut self,
        now: Instant,
        index: usize,
        change: Change,
    ) -> Result<(), RunError> {
        let gateway = &mut self.gateways[index];
        match change {
            Change::Down => gateway.switch_off(now, &mut self.air, &mut self.record),
            Change::Replaced => gateway.board.replace(),
            Change::Up => gateway.switch_on(now)?,
            Change::Renamed => {}
            Change::BadBit(bit) => gateway.board.chip.spoil(bit, &mut gateway.board.random),
            Change::Revoked => {
                let secret = gateway.board.secret.clone();
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.revoke_gateway(&secret);
                    self.operators.set(at, now);
                }
                self.tell_hosts();
            }
        }
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            let gateway = &self.gateways[index];
            hosts.errands.gateway_keys[index] = gateway.operator.managed_key(&gateway.board.secret);
        }
        self.operators.set(index, now);
        self.run_board(now, self.nodes.len() + index, None);
        Ok(())
    }

    fn switch_node(
        &mut self,
        now: Instant,
        index: usize,
        change: Change,
        cause: ResetCause,
    ) -> Result<(), RunError> {
        let node = &mut self.nodes[index];
        let has_left = self.scenario.nodes[index]
            .leave
            .is_some_and(|leave| Instant::ZERO + leave <= now);
        match change {
            Change::Down => {
                node.switch_off(now, &mut self.air, &mut self.record);
                self.restarts.set(index, Instant::NEVER);
            }
            Change::Replaced | Change::Revoked => {
                let (old, is_replaced) = (node.board.secret.clone(), change == Change::Replaced);
                if is_replaced {
                    node.replace();
                }
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.revoke(&old);
                    if is_replaced && self.scenario.nodes[index].is_listed {
                        gateway.operator.admit(now, index, &node.board.secret);
                    }
                    self.operators.set(at, now);
                }
                self.tell_hosts();
            }
            Change::Renamed => {
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.rename(now, index, &node.board.secret);
                    self.operators.set(at, now);
                }
                self.tell_hosts();
            }
            Change::BadBit(bit) => node.board.chip.spoil(bit, &mut node.board.random),
            Change::Up if has_left => {}
            Change::Up => node.switch_on(now, &self.scenario, cause)?,
        }
        if now >= self.scenario.last_reading(index) {
            self.nodes[index].stop_sampling();
        }
        self.run_board(now, index, None);
        Ok(())
    }

    /// The hosts read the operator's folder, so they know of a revocation before any gateway does.
    fn tell_hosts(&mut self) {
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            hosts.follow_list(&self.gateways[0].operator.roster);
        }
    }

    fn run_operator(&mut self, now: Instant, gateway: usize) {
        let (packet, due) = self.gateways[gateway].operator.poll(now);
        self.operators.set(gateway, due);
        if let Some(packet) = packet {
            self.receive(now, gateway, &packet);
        }
    }

    /// A packet has come up a gateway's serial line.
    fn send_up(&mut self, now: Instant, gateway: usize, packet: Vec<u8>) {
        if self.gateways[gateway].operator.receive(now, &packet) {
            return self.run_operator(now, gateway);
        }
        match (self.intruders.tap(now, packet), &mut self.upstream) {
            (Tapped::Back(packet), _) => self.receive(now, gateway, &packet),
            (Tapped::Onward(packet), Upstream::Simulated(hosts, _)) => {
                hosts.receive(now, gateway, packet, &mut self.record);
            }
            (Tapped::Onward(packet), Upstream::Outside(_)) => self.pass(now, Some(gateway), packet),
        }
    }

    /// Moves things on beyond the gateways' boards.
    fn run_upstream(&mut self, now: Instant) {
        let mut lines = self.gateways.iter_mut().enumerate();
        if let Some((gateway, packet)) =
            lines.find_map(|(at, it)| Some((at, it.probe.up.pop(now)?)))
        {
            return self.send_up(now, gateway, packet);
        }
        let Upstream::Simulated(hosts, requests) = &mut self.upstream else {
            return;
        };
        if hosts.next_at() <= now {
            let packet = hosts.step(now, &mut self.record);
            requests.settle(now, hosts, &mut self.record);
            if let Some((gateway, packet)) = packet {
                self.receive(now, gateway, &packet);
            }
        } else if let Some((node, name)) = requests.step(now, hosts, &mut self.record) {
            let is_sent = self.nodes[node].fetch(now, name.as_name());
            self.record.count("node", [("fetches_refused", !is_sent)]);
            self.run_board(now, node, None);
        }
    }
}

impl World for Site {
    fn next_at(&mut self) -> Instant {
        let upstream = match &mut self.upstream {
            Upstream::Simulated(hosts, requests) => hosts.next_at().min(requests.next_at()),
            Upstream::Outside(_) => Instant::NEVER,
        };
        let radios = self.air.next_at().min(self.boards.next_at());
        let plans = self.outages.next_at().min(self.departures.next_at());
        let lines = self.gateways.iter().map(|it| it.probe.up.next_at());
        lines
            .fold(radios, Instant::min)
            .min(plans)
            .min(upstream)
            .min(self.restarts.next_at())
            .min(self.operators.next_at())
            .min(self.intruders.next_at())
    }

    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if self.air.next_at() <= now {
            match self.air.pop(now) {
                Some((radio, ending)) if radio >= self.nodes.len() + self.gateways.len() => {
                    match self.guest.as_mut().filter(|guest| guest.radio == radio) {
                        Some(guest) => guest.ending = Some(ending),
                        None => self.intruders.ended(now, radio, ending, &mut self.air),
                    }
                }
                Some((board, ending)) => self.run_board(now, board, Some(ending)),
                None => {}
            }
            self.intruders.overhear(&self.air);
        } else if self.intruders.next_at() <= now {
            self.intruders.step(now, &mut self.air)?;
        } else if let Some(board) = self.boards.pop(now) {
            self.run_board(now, board, None);
        } else if let Some((part, change)) = self.outages.pop(now) {
            self.apply(now, part, change)?;
        } else if let Some(node) = self.departures.pop(now) {
            self.nodes[node].leave();
            self.run_board(now, node, None);
        } else if let Some(node) = self.restarts.pop(now) {
            self.switch_node(now, node, Change::Up, ResetCause::Software)?;
        } else if let Some(gateway) = self.operators.pop(now) {
            self.run_operator(now, gateway);
        } else {
            self.run_upstream(now);
        }
        Ok(())
    }

    fn stop_producing(&mut self, now: Instant) {
        for (node, record) in self.nodes.iter_mut().zip(&mut self.record.nodes) {
            node.stop_sampling();
            record.usage = node.board.usage(now, &self.air);
        }
    }

    fn report(mut self, now: Instant) -> Report {
        let record = &mut self.record;
        self.nodes.iter_mut().for_each(|node| node.finish(record));
        self.gateways
            .iter_mut()
            .for_each(|it| it.finish(now, record));
        self.intruders.finish(now, record);
        let boards = self
            .nodes
            .iter()
            .map(|node| &node.board)
            .chain(self.gateways.iter().map(|gateway| &gateway.board));
        record.count(
            "boards",
            boards.map(|board| ("late_commands", board.late_commands)),
        );
        if let Upstream::Simulated(hosts, requests) = self.upstream {
            hosts.finish(record);
            requests.finish(record);
        }
        Report::new(&self.scenario, self.record, self.air)
    }
}
