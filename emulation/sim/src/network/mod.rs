//! A LoRa-ICN site: the real cores on modelled boards, and the hosts beyond the gateway.

mod board;
mod collector;
mod content;
mod gateway;
mod hosts;
mod intruders;
mod node;
mod operator;
pub mod replay;
mod requests;
mod tally;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use dsme_lora::Schedule;
use micros::Instant;

use self::gateway::GatewayBoard;
use self::hosts::Hosts;
use self::intruders::{Intruders, Tapped};
use self::node::{NodeBoard, Sighting};
use self::requests::Requests;
use crate::live::{Happening, Notice};
use crate::model::air::{Air, Ending};
use crate::model::outages::{Change, Outages, Part};
use crate::model::propagation::Place;
use crate::model::timers::Timers;
use crate::report::readings::Id;
use crate::report::{Record, Report};
use crate::run::{RunError, World};
use crate::scenario::{Role, Scenario};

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

/// Boards are numbered as their radios are: the nodes, and then the gateway. Intruders' radios
/// come last.
pub struct Site {
    scenario: Arc<Scenario>,
    air: Air,
    outages: Outages,
    nodes: Vec<NodeBoard>,
    gateway: GatewayBoard,
    intruders: Intruders,
    boards: Timers,
    departures: Timers,
    operator_at: Instant,
    upstream: Upstream,
    record: Record,
}

impl Site {
    pub fn with_hosts(scenario: &Scenario, schedule: Schedule) -> Self {
        let mut site = Self::without_hosts(scenario, schedule, 1);
        let hosts = Hosts::new(site.scenario.clone(), &mut site.record);
        site.upstream = Upstream::Simulated(Box::new(hosts), Requests::new(site.scenario.clone()));
        site
    }

    pub fn without_hosts(scenario: &Scenario, schedule: Schedule, speed: u32) -> Self {
        let scenario = Arc::new(scenario.clone());
        let count = scenario.nodes.len();
        let places = [scenario.places(), vec![Place::default()]].concat();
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
        let mut gateway = GatewayBoard::new(scenario.clone(), count, schedule, speed);
        for (index, node) in nodes.iter().enumerate() {
            if scenario.nodes[index].is_listed {
                gateway.operator.admit(index, &node.board.secret);
            }
        }
        let mut air = Air::new(
            scenario.propagation,
            scenario.energy.radio_start,
            &places,
            scenario.seed,
        );
        Self {
            intruders: Intruders::new(&scenario, schedule, &nodes, &mut air),
            air,
            outages: scenario.outages.clone(),
            nodes,
            gateway,
            operator_at: Instant::NEVER,
            boards: Timers::new(count + 1),
            departures,
            upstream: Upstream::Outside(Outside::default()),
            record: Record::new(&scenario),
            scenario,
        }
    }

    pub fn records(&self) -> (icn_dsme::Label, trust::PublicKey, lora_icn_apps::Roster) {
        self.gateway.operator.records(&self.gateway.board.secret)
    }

    pub fn outside(&mut self) -> Option<&mut Outside> {
        match &mut self.upstream {
            Upstream::Outside(outside) => Some(outside),
            Upstream::Simulated(..) => None,
        }
    }

    /// A packet from the host has reached the gateway's serial line.
    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        if !self.outside().is_some_and(|outside| outside.is_cut_off) {
            let arrival = self.gateway.receive(now, packet);
            self.boards.advance(self.nodes.len(), arrival);
        }
    }

    pub fn upstream_restarted(&mut self, now: Instant) {
        self.gateway.upstream_restarted();
        self.boards.advance(self.nodes.len(), now);
    }

    fn notify(&mut self, now: Instant, part: Part, happening: Happening) {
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
            self.boards
                .set(board, self.gateway.run(now, &mut self.air, ending));
            for id in self.gateway.probe.arrivals.drain(..) {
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

    fn observe(&mut self, now: Instant, node: usize, sighting: Sighting) {
        let (role, readings) = (self.scenario.nodes[node].role, &mut self.record.readings);
        match sighting {
            Sighting::Registered(first) => {
                let usage = self.nodes[node].board.usage(now, &self.air);
                self.record.nodes[node].joined.get_or_insert((now, usage));
                self.record.nodes[node].refusal = None;
                if let (Upstream::Simulated(_, requests), Role::Pull | Role::Fetch) =
                    (&mut self.upstream, role)
                {
                    requests.registered(now, node, first.filter(|_| role == Role::Pull));
                }
                self.notify(now, Part::Node(node), Happening::Registered);
            }
            Sighting::Refused(refusal) => {
                self.record.count("node", [("refusals", 1u8)]);
                self.record.nodes[node].refusal = Some(refusal);
                self.notify(now, Part::Node(node), Happening::Refused(refusal));
            }
            Sighting::Lost => self.notify(now, Part::Node(node), Happening::Lost),
            Sighting::Keyed(session) => self.record.sessions.push(session),
            Sighting::Logged(sample) => {
                let id = (node, sample.number);
                if role == Role::Push || readings.get(id).is_none() {
                    readings.produce(id, sample.at);
                }
                readings.sample(id, sample.at, &sample.value);
            }
            // A node also hears the broadcasts that only others asked for.
            Sighting::Fetched(number, value) => match readings.get((node, number)) {
                Some(row) if row.delivery.is_some() => readings.redundant += 1,
                Some(_) => readings.deliver((node, number), now, &value),
                None => {}
            },
        }
    }

    fn apply(&mut self, now: Instant, part: Part, change: Change) -> Result<(), RunError> {
        let (is_up, record) = (change == Change::Up, &mut self.record);
        match (part, &mut self.upstream) {
            (Part::Air, _) => self.air.set_jammed(!is_up),
            (Part::Gateway, _) => self.switch_gateway(now, change)?,
            (Part::Node(node), _) => self.switch_node(now, node, change)?,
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

    fn switch_gateway(&mut self, now: Instant, change: Change) -> Result<(), RunError> {
        match change {
            Change::Down => self
                .gateway
                .switch_off(now, &mut self.air, &mut self.record),
            Change::Replaced => self.gateway.board.replace(),
            Change::Up => self.gateway.switch_on(now)?,
            Change::Revoked => {}
        }
        self.operator_at = now;
        self.run_board(now, self.nodes.len(), None);
        Ok(())
    }

    fn switch_node(&mut self, now: Instant, index: usize, change: Change) -> Result<(), RunError> {
        let node = &mut self.nodes[index];
        let has_left = self.scenario.nodes[index]
            .leave
            .is_some_and(|leave| Instant::ZERO + leave <= now);
        match change {
            Change::Down => node.switch_off(now, &mut self.air, &mut self.record),
            Change::Replaced => {
                self.gateway.operator.revoke(&node.board.secret);
                node.board.replace();
                if self.scenario.nodes[index].is_listed {
                    self.gateway.operator.admit(index, &node.board.secret);
                }
                self.operator_at = now;
            }
            Change::Revoked => {
                self.gateway.operator.revoke(&node.board.secret);
                self.operator_at = now;
            }
            Change::Up if has_left => {}
            Change::Up => node.switch_on(now, &self.scenario)?,
        }
        if now >= self.scenario.last_reading(index) {
            node.stop_sampling();
        }
        self.run_board(now, index, None);
        Ok(())
    }

    fn run_operator(&mut self, now: Instant) {
        let (packet, due) = self.gateway.operator.poll(now);
        self.operator_at = due;
        if let Some(packet) = packet {
            let arrival = self.gateway.receive(now, &packet);
            self.boards.advance(self.nodes.len(), arrival);
        }
    }

    /// Moves things on beyond the gateway's board.
    fn run_upstream(&mut self, now: Instant) {
        let packet = self.gateway.probe.up.pop(now);
        if (packet.as_ref()).is_some_and(|packet| self.gateway.operator.receive(now, packet)) {
            return self.run_operator(now);
        }
        let packet = match packet.map(|packet| self.intruders.tap(now, packet)) {
            Some(Tapped::Back(packet)) => return self.receive(now, &packet),
            Some(Tapped::Onward(packet)) => Some(packet),
            None => None,
        };
        let (hosts, requests) = match &mut self.upstream {
            Upstream::Simulated(hosts, requests) => (hosts, requests),
            Upstream::Outside(outside) => {
                if let Some(packet) = packet.filter(|_| !outside.is_cut_off) {
                    enqueue(&mut outside.packets, packet);
                }
                return;
            }
        };
        if let Some(packet) = packet {
            hosts.receive(now, packet, &mut self.record);
        } else if hosts.next_at() <= now {
            let packet = hosts.step(now, &mut self.record);
            requests.settle(now, hosts, &mut self.record);
            if let Some(packet) = packet {
                self.receive(now, &packet);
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
        radios
            .min(plans)
            .min(upstream)
            .min(self.operator_at)
            .min(self.intruders.next_at())
            .min(self.gateway.probe.up.next_at())
    }

    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if self.air.next_at() <= now {
            match self.air.pop(now) {
                Some((radio, ending)) if radio > self.nodes.len() => {
                    self.intruders.ended(now, radio, ending, &mut self.air);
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
        } else if self.operator_at <= now {
            self.run_operator(now);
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
        self.gateway.finish(now, record);
        self.intruders.finish(now, record);
        let boards = self
            .nodes
            .iter()
            .map(|node| &node.board)
            .chain([&self.gateway.board]);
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
