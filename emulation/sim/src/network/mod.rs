//! A LoRa-ICN site: the real cores on modelled boards, and the hosts beyond the gateway.

mod application;
mod board;
mod collector;
mod content;
mod operator_tasks;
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
mod packet_counter;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use dsme_lora::Schedule;
use icn_dsme::{Label, ResetCause};
use micros::Instant;

use self::gateway::GatewayBoard;
use self::hosts::Hosts;
use self::hub::Hub;
use self::intruders::{Intruders, TapOutput};
use self::node::NodeBoard;
use self::requests::Requests;
use crate::live::{SiteEvent, Notice};
use crate::model::air::{Air, RadioOutcome};
use crate::model::faults::{FaultEvent, FaultTimeline, Component};
use crate::model::propagation::Position;
use crate::model::timers::Timers;
use crate::report::readings::ReadingId;
use crate::report::{RunLog, Report};
use crate::run::{RunError, Simulation};
use crate::scenario::Scenario;

/// Packets and notices that wait for the owner of a live run. One more pushes out the oldest.
const EXTERNAL_QUEUE_CAPACITY: usize = 4096;

/// What the gateway's serial line leads to.
enum Upstream {
    Simulated(Box<Hosts>, Requests),
    External(ExternalLink),
}

#[derive(Default)]
pub struct ExternalLink {
    is_cut_off: bool,
    /// Only where there are several gateways.
    hub: Option<Box<Hub>>,
    /// When each reading first reached the gateway.
    arrivals: HashMap<ReadingId, Instant>,
    pub packets: VecDeque<Vec<u8>>,
    pub notices: VecDeque<Notice>,
}

fn enqueue<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == EXTERNAL_QUEUE_CAPACITY {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// Boards are numbered as their radios are: the nodes, and then the gateways. Intruders'
/// radios come last.
pub struct Site {
    scenario: Arc<Scenario>,
    air: Air,
    faults: FaultTimeline,
    nodes: Vec<NodeBoard>,
    gateways: Vec<GatewayBoard>,
    intruders: Intruders,
    guest: Option<guest::Guest>,
    board_timers: Timers,
    departures: Timers,
    /// Of nodes that have reset themselves.
    restarts: Timers,
    /// One for each gateway.
    operator_timers: Timers,
    upstream: Upstream,
    record: RunLog,
}

impl Site {
    pub fn with_hosts(scenario: &Scenario, schedule: Schedule) -> Self {
        let mut site = Self::without_hosts(scenario, schedule, 1);
        let mut hosts = Hosts::new(site.scenario.clone(), &mut site.record);
        hosts.tasks.node_list = site.site_records().1;
        site.upstream = Upstream::Simulated(Box::new(hosts), Requests::new(site.scenario.clone()));
        site
    }

    pub fn without_hosts(scenario: &Scenario, schedule: Schedule, speed: u32) -> Self {
        let scenario = Arc::new(scenario.clone());
        let count = scenario.nodes.len();
        let mut places = scenario.node_positions();
        places.extend(scenario.gateway_instances.iter().map(|it| Position(it.position_m, 0.0)));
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
        let gateways = Vec::from_iter((0..scenario.gateway_instances.len()).map(gateway));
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
            faults: scenario.outages.clone(),
            nodes,
            operator_timers: Timers::new(gateways.len()),
            board_timers: Timers::new(places.len()),
            gateways,
            restarts: Timers::new(count),
            departures,
            upstream: Upstream::External(ExternalLink {
                hub,
                ..ExternalLink::default()
            }),
            record: RunLog::new(&scenario),
            scenario,
        }
    }

    pub fn site_records(&self) -> (Vec<(Label, trust::PublicKey)>, lora_icn_client::NodeList) {
        let gateways = self
            .gateways
            .iter()
            .map(|it| it.operator.gateway_entry(&it.board.secret));
        (gateways.collect(), self.gateways[0].operator.node_list.clone())
    }

    pub fn external(&mut self) -> Option<&mut ExternalLink> {
        match &mut self.upstream {
            Upstream::External(outside) => Some(outside),
            Upstream::Simulated(..) => None,
        }
    }

    /// Takes a packet from outside, or from a gateway for there.
    pub fn route_external(&mut self, now: Instant, from: Option<usize>, packet: Vec<u8>) {
        let Some(outside) = self.external().filter(|outside| !outside.is_cut_off) else {
            return;
        };
        let passed = match &mut outside.hub {
            Some(hub) => hub.forward(now, from, packet),
            None => vec![(from.xor(Some(0)), packet)],
        };
        for (to, packet) in passed {
            match (to, self.external()) {
                (Some(gateway), _) => self.send_to_gateway(now, gateway, &packet),
                (None, Some(outside)) => enqueue(&mut outside.packets, packet),
                (None, None) => {}
            }
        }
    }

    /// A packet from the host has reached a gateway's serial line.
    fn send_to_gateway(&mut self, now: Instant, gateway: usize, packet: &[u8]) {
        let arrival = self.gateways[gateway].receive(now, packet);
        self.board_timers.bring_forward(self.nodes.len() + gateway, arrival);
    }

    pub fn upstream_restarted(&mut self, now: Instant) {
        for (board, gateway) in (self.nodes.len()..).zip(&mut self.gateways) {
            gateway.upstream_restarted();
            self.board_timers.bring_forward(board, now);
        }
    }

    pub(crate) fn notify(&mut self, now: Instant, part: Component, happening: SiteEvent) {
        if let Some(outside) = self.external() {
            enqueue(
                &mut outside.notices,
                Notice {
                    at: now - Instant::ZERO,
                    component: part,
                    event: happening,
                },
            );
        }
    }

    fn run_board(&mut self, now: Instant, board: usize, ending: Option<RadioOutcome>) {
        let Some(node) = self.nodes.get_mut(board) else {
            let gateway = &mut self.gateways[board - self.nodes.len()];
            self.board_timers
                .set(board, gateway.run(now, &mut self.air, ending));
            for id in gateway.probe.arrivals.drain(..) {
                match &mut self.upstream {
                    Upstream::Simulated(_, requests) => requests.arrived_at_gateway(now, id),
                    Upstream::External(outside) => _ = outside.arrivals.entry(id).or_insert(now),
                }
            }
            return;
        };
        self.board_timers.set(board, node.run(now, &mut self.air, ending));
        for sighting in node.take_events() {
            self.handle_node_event(now, board, sighting);
        }
    }

    fn apply_fault(&mut self, now: Instant, part: Component, change: FaultEvent) -> Result<(), RunError> {
        let (is_up, record) = (change == FaultEvent::Up, &mut self.record);
        match (part, &mut self.upstream) {
            (Component::Air, _) => self.air.set_jammed(!is_up),
            (Component::Gateway(index), _) => self.switch_gateway(now, index, change)?,
            (Component::Node(node), _) => self.switch_node(now, node, change, ResetCause::PowerOn)?,
            (Component::Wire, Upstream::External(outside)) => outside.is_cut_off = !is_up,
            (_, Upstream::External(_)) => return Ok(()),
            (Component::Wire, Upstream::Simulated(hosts, _)) => hosts.switch_wires(is_up),
            (Component::Sink, Upstream::Simulated(hosts, _)) => hosts.switch_sink(is_up, record),
            (Component::Forwarder, Upstream::Simulated(hosts, _)) => {
                hosts.switch_forwarder(is_up, record);
                if is_up {
                    self.upstream_restarted(now);
                }
            }
        }
        if now > Instant::ZERO {
            self.notify(now, part, SiteEvent::Fault(change));
        }
        Ok(())
    }

    fn switch_gateway(
        &mut self,
        now: Instant,
        index: usize,
        change: FaultEvent,
    ) -> Result<(), RunError> {
        let gateway = &mut self.gateways[index];
        match change {
            FaultEvent::Down => gateway.switch_off(now, &mut self.air, &mut self.record),
            FaultEvent::Replaced => gateway.board.replace(),
            FaultEvent::Up => gateway.switch_on(now)?,
            FaultEvent::Renamed => {}
            FaultEvent::StuckBit(bit) => gateway.board.flash.inject_stuck_bit(bit, &mut gateway.board.random),
            FaultEvent::Revoked => {
                let secret = gateway.board.secret.clone();
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.revoke_gateway(&secret);
                    self.operator_timers.set(at, now);
                }
                self.update_hosts_node_list();
            }
        }
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            let gateway = &self.gateways[index];
            hosts.tasks.gateway_keys[index] = gateway.operator.managed_key(&gateway.board.secret);
        }
        self.operator_timers.set(index, now);
        self.run_board(now, self.nodes.len() + index, None);
        Ok(())
    }

    fn switch_node(
        &mut self,
        now: Instant,
        index: usize,
        change: FaultEvent,
        cause: ResetCause,
    ) -> Result<(), RunError> {
        let node = &mut self.nodes[index];
        let has_left = self.scenario.nodes[index]
            .leave
            .is_some_and(|leave| Instant::ZERO + leave <= now);
        match change {
            FaultEvent::Down => {
                node.switch_off(now, &mut self.air, &mut self.record);
                self.restarts.set(index, Instant::NEVER);
            }
            FaultEvent::Replaced | FaultEvent::Revoked => {
                let (old, is_replaced) = (node.board.secret.clone(), change == FaultEvent::Replaced);
                if is_replaced {
                    node.replace();
                }
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.revoke(&old);
                    if is_replaced && self.scenario.nodes[index].is_listed {
                        gateway.operator.admit(now, index, &node.board.secret);
                    }
                    self.operator_timers.set(at, now);
                }
                self.update_hosts_node_list();
            }
            FaultEvent::Renamed => {
                for (at, gateway) in self.gateways.iter_mut().enumerate() {
                    gateway.operator.rename(now, index, &node.board.secret);
                    self.operator_timers.set(at, now);
                }
                self.update_hosts_node_list();
            }
            FaultEvent::StuckBit(bit) => node.board.flash.inject_stuck_bit(bit, &mut node.board.random),
            FaultEvent::Up if has_left => {}
            FaultEvent::Up => node.switch_on(now, &self.scenario, cause)?,
        }
        if now >= self.scenario.readings_end(index) {
            self.nodes[index].stop_sampling();
        }
        self.run_board(now, index, None);
        Ok(())
    }

    /// The hosts read the operator's folder, so they know of a revocation before any gateway does.
    fn update_hosts_node_list(&mut self) {
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            hosts.set_node_list(&self.gateways[0].operator.node_list);
        }
    }

    fn run_operator(&mut self, now: Instant, gateway: usize) {
        let (packet, due) = self.gateways[gateway].operator.poll(now);
        self.operator_timers.set(gateway, due);
        if let Some(packet) = packet {
            self.send_to_gateway(now, gateway, &packet);
        }
    }

    /// A packet has come up a gateway's serial line.
    fn handle_gateway_packet(&mut self, now: Instant, gateway: usize, packet: Vec<u8>) {
        if self.gateways[gateway].operator.receive(now, &packet) {
            return self.run_operator(now, gateway);
        }
        match (self.intruders.tap(now, packet), &mut self.upstream) {
            (TapOutput::Reply(packet), _) => self.send_to_gateway(now, gateway, &packet),
            (TapOutput::Forward(packet), Upstream::Simulated(hosts, _)) => {
                hosts.receive(now, gateway, packet, &mut self.record);
            }
            (TapOutput::Forward(packet), Upstream::External(_)) => self.route_external(now, Some(gateway), packet),
        }
    }

    /// Moves things on beyond the gateways' boards.
    fn run_upstream(&mut self, now: Instant) {
        let mut lines = self.gateways.iter_mut().enumerate();
        if let Some((gateway, packet)) =
            lines.find_map(|(at, it)| Some((at, it.probe.up.pop(now)?)))
        {
            return self.handle_gateway_packet(now, gateway, packet);
        }
        let Upstream::Simulated(hosts, requests) = &mut self.upstream else {
            return;
        };
        if hosts.next_at() <= now {
            let packet = hosts.step(now, &mut self.record);
            requests.handle_consumer_events(now, hosts, &mut self.record);
            if let Some((gateway, packet)) = packet {
                self.send_to_gateway(now, gateway, &packet);
            }
        } else if let Some((node, name)) = requests.step(now, hosts, &mut self.record) {
            let is_sent = self.nodes[node].fetch(now, name.as_name());
            self.record.count("node", [("fetches_refused", !is_sent)]);
            self.run_board(now, node, None);
        }
    }
}

impl Simulation for Site {
    fn next_at(&mut self) -> Instant {
        let upstream = match &mut self.upstream {
            Upstream::Simulated(hosts, requests) => hosts.next_at().min(requests.next_at()),
            Upstream::External(_) => Instant::NEVER,
        };
        let radios = self.air.next_at().min(self.board_timers.next_at());
        let plans = self.faults.next_at().min(self.departures.next_at());
        let lines = self.gateways.iter().map(|it| it.probe.up.next_at());
        lines
            .fold(radios, Instant::min)
            .min(plans)
            .min(upstream)
            .min(self.restarts.next_at())
            .min(self.operator_timers.next_at())
            .min(self.intruders.next_at())
    }

    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if self.air.next_at() <= now {
            match self.air.pop(now) {
                Some((radio, ending)) if radio >= self.nodes.len() + self.gateways.len() => {
                    match self.guest.as_mut().filter(|guest| guest.radio == radio) {
                        Some(guest) => guest.outcome = Some(ending),
                        None => self.intruders.handle_radio(now, radio, ending, &mut self.air),
                    }
                }
                Some((board, ending)) => self.run_board(now, board, Some(ending)),
                None => {}
            }
            self.intruders.overhear(&self.air);
        } else if self.intruders.next_at() <= now {
            self.intruders.step(now, &mut self.air)?;
        } else if let Some(board) = self.board_timers.pop(now) {
            self.run_board(now, board, None);
        } else if let Some((part, change)) = self.faults.pop(now) {
            self.apply_fault(now, part, change)?;
        } else if let Some(node) = self.departures.pop(now) {
            self.nodes[node].leave();
            self.run_board(now, node, None);
        } else if let Some(node) = self.restarts.pop(now) {
            self.switch_node(now, node, FaultEvent::Up, ResetCause::Software)?;
        } else if let Some(gateway) = self.operator_timers.pop(now) {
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

    fn into_report(mut self, now: Instant) -> Report {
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
