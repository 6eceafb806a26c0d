//! Runs the event loop of a LoRa-ICN site, and passes frames and packets between the site's parts.

mod faults;
mod node_events;

use std::sync::Arc;

use dsme_lora::Schedule;
use icn_dsme::{Label, ResetCause};
use lora_icn_client::NodeList;
use micros::Instant;
use trust::PublicKey;

use super::external::ExternalLink;
use super::gateway::GatewayBoard;
use super::guest::Guest;
use super::hosts::Hosts;
use super::intruders::{Intruders, TapOutput};
use super::node::NodeBoard;
use super::notice::{Notice, SiteEvent};
use super::operator::Operator;
use super::requests::Requests;
use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::model::faults::{Component, FaultEvent, FaultTimeline};
use crate::model::timers::Timers;
use crate::report::Report;
use crate::run_log::{ReadingId, RunLog};
use crate::runner::Simulation;
use crate::scenario::Scenario;

/// What the gateways' serial lines lead to.
enum Upstream {
    /// The scenario's own forwarder and hosts, and the requests that they make.
    Simulated(Box<Hosts>, Requests),
    /// Real hosts outside the simulator.
    External(ExternalLink),
}

/// A simulated LoRa-ICN site.
///
/// A board has the same number as its radio: the nodes come first, and then the gateways. The
/// radios of intruders and of the guest follow.
pub(crate) struct Site {
    scenario: Arc<Scenario>,
    air: Air,
    faults: FaultTimeline,
    nodes: Vec<NodeBoard>,
    gateways: Vec<GatewayBoard>,
    intruders: Intruders,
    guest: Option<Guest>,
    /// When each board must next be run.
    board_timers: Timers,
    /// When each node leaves the site.
    departures: Timers,
    /// When each node that has reset itself boots again.
    restarts: Timers,
    /// When each gateway's operator must next be polled.
    operator_timers: Timers,
    upstream: Upstream,
    log: RunLog,
}

impl Site {
    /// Creates a site with the scenario's own forwarder and hosts.
    pub(crate) fn with_hosts(scenario: &Scenario, schedule: Schedule) -> Self {
        let mut site = Self::without_hosts(scenario, schedule, 1);
        let hosts = Hosts::new(site.scenario.clone(), site.site_records().1, &mut site.log);
        site.upstream = Upstream::Simulated(Box::new(hosts), Requests::new(site.scenario.clone()));
        site
    }

    /// Creates a site for real hosts, which runs `speed` times as fast as their clocks.
    pub(crate) fn without_hosts(scenario: &Scenario, schedule: Schedule, speed: u32) -> Self {
        let scenario = Arc::new(scenario.clone());
        let nodes =
            Vec::from_iter((0..scenario.nodes.len()).map(|index| NodeBoard::new(&scenario, index)));
        let gateways = new_gateways(&scenario, &nodes, schedule, speed);
        let positions = [scenario.node_positions(), scenario.gateway_positions()].concat();
        let mut air = Air::new(
            scenario.region,
            scenario.propagation,
            scenario.energy.radio_start,
            &positions,
            scenario.seed,
        );
        Self {
            intruders: Intruders::new(&scenario, schedule, &nodes, &mut air),
            guest: None,
            air,
            faults: scenario.faults.clone(),
            board_timers: Timers::new(positions.len()),
            departures: departures(&scenario),
            restarts: Timers::new(nodes.len()),
            operator_timers: Timers::new(gateways.len()),
            upstream: Upstream::External(ExternalLink::new(gateways.len(), speed, scenario.seed)),
            log: RunLog::new(&scenario),
            nodes,
            gateways,
            scenario,
        }
    }

    /// Returns the gateways' names and keys, and the node list.
    pub(crate) fn site_records(&self) -> (Vec<(Label, PublicKey)>, NodeList) {
        let entries = (self.gateways.iter()).map(|it| it.operator.gateway_entry(&it.board.secret));
        let node_list = self.gateways[0].operator.node_list.clone();
        (entries.collect(), node_list)
    }

    /// Returns the link to the hosts outside, or `None` if the hosts are simulated.
    pub(crate) fn external(&mut self) -> Option<&mut ExternalLink> {
        match &mut self.upstream {
            Upstream::External(link) => Some(link),
            Upstream::Simulated(..) => None,
        }
    }

    /// In a live run, routes a packet from the gateway `from`, or from outside if that is `None`.
    pub(crate) fn route_external(&mut self, now: Instant, from: Option<usize>, packet: Vec<u8>) {
        let Some(link) = self.external() else { return };
        for (gateway, packet) in link.route(now, from, packet) {
            self.send_to_gateway(now, gateway, &packet);
        }
    }

    /// Tells every gateway that its forwarder has lost its routes.
    pub(crate) fn upstream_restarted(&mut self, now: Instant) {
        for (board, gateway) in (self.nodes.len()..).zip(&mut self.gateways) {
            gateway.upstream_restarted();
            self.board_timers.bring_forward(board, now);
        }
    }

    /// Queues a [`Notice`] for the user. Only a live run has notices.
    pub(crate) fn notify(&mut self, now: Instant, component: Component, event: SiteEvent) {
        if let Some(link) = self.external() {
            link.push_notice(Notice {
                at: now - Instant::ZERO,
                component,
                event,
            });
        }
    }

    /// Adds the guest to every gateway's node list, and gives it a radio unless it has one.
    pub(crate) fn admit_guest(&mut self, now: Instant, name: &Label, key: PublicKey, signs: bool) {
        self.edit_node_lists(now, |operator| operator.add_node(name.clone(), key, signs));
        (self.guest).get_or_insert_with(|| Guest::new(&mut self.air, self.scenario.seed));
    }

    /// Returns the guest, if one has been admitted, and the channel that its radio is on.
    pub(crate) fn guest(&mut self) -> Option<(&mut Guest, &mut Air)> {
        Some((self.guest.as_mut()?, &mut self.air))
    }

    /// Returns the log, so that what hosts outside have observed can be merged into it.
    pub(crate) fn log_mut(&mut self) -> &mut RunLog {
        &mut self.log
    }

    /// Logs the errors of the WAITs that a consumer outside the simulator has received. `promises`
    /// has each WAIT's reading, and the time at which it told the consumer to ask again.
    pub(crate) fn log_external_waits(&mut self, promises: Vec<(ReadingId, Instant)>) {
        let mut requests = Requests::new(self.scenario.clone());
        requests.wait_promises = promises;
        if let Some(link) = self.external() {
            (link.arrivals().iter()).for_each(|(&id, &at)| requests.note_gateway_arrival(at, id));
        }
        requests.finish(&mut self.log);
    }

    /// Makes the same change to every operator's node list, and has the operators install it.
    /// Simulated hosts get the new list at once, before any gateway does.
    fn edit_node_lists(&mut self, now: Instant, edit: impl Fn(&mut Operator)) {
        for (index, gateway) in self.gateways.iter_mut().enumerate() {
            edit(&mut gateway.operator);
            self.operator_timers.set(index, now);
        }
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            hosts.set_node_list(&self.gateways[0].operator.node_list);
        }
    }

    /// Advances the radio channel, and hands a finished operation to the owner of its radio.
    fn run_air(&mut self, now: Instant) {
        if let Some((radio, outcome)) = self.air.pop(now) {
            if radio < self.nodes.len() + self.gateways.len() {
                self.run_board(now, radio, Some(outcome));
            } else if let Some(guest) = self.guest.as_mut().filter(|it| it.has_radio(radio)) {
                guest.handle_radio(outcome);
            } else {
                (self.intruders).handle_radio(now, radio, outcome, &mut self.air);
            }
        }
        self.intruders.overhear(&self.air);
    }

    fn run_board(&mut self, now: Instant, board: usize, outcome: Option<RadioOutcome>) {
        match board.checked_sub(self.nodes.len()) {
            None => self.run_node(now, board, outcome),
            Some(gateway) => self.run_gateway(now, gateway, outcome),
        }
    }

    /// Runs a node's board, and logs what the node has done.
    fn run_node(&mut self, now: Instant, index: usize, outcome: Option<RadioOutcome>) {
        let next = self.nodes[index].run(now, &mut self.air, outcome);
        self.board_timers.set(index, next);
        for event in self.nodes[index].take_events() {
            self.handle_node_event(now, index, event);
        }
    }

    /// Runs a gateway's board, and notes the readings that have reached it.
    fn run_gateway(&mut self, now: Instant, index: usize, outcome: Option<RadioOutcome>) {
        let gateway = &mut self.gateways[index];
        let next = gateway.run(now, &mut self.air, outcome);
        self.board_timers.set(self.nodes.len() + index, next);
        for id in gateway.take_arrivals() {
            match &mut self.upstream {
                Upstream::Simulated(_, requests) => requests.note_gateway_arrival(now, id),
                Upstream::External(link) => link.note_arrival(now, id),
            }
        }
    }

    fn run_operator(&mut self, now: Instant, gateway: usize) {
        let (packet, next) = self.gateways[gateway].operator.poll(now);
        self.operator_timers.set(gateway, next);
        if let Some(packet) = packet {
            self.send_to_gateway(now, gateway, &packet);
        }
    }

    /// Handles one event beyond the gateways: a packet at the end of a serial line, the hosts'
    /// work, or a request that is due.
    fn run_upstream(&mut self, now: Instant) {
        let mut gateways = self.gateways.iter_mut().enumerate();
        if let Some((gateway, packet)) =
            gateways.find_map(|(index, it)| Some((index, it.pop_packet(now)?)))
        {
            return self.handle_gateway_packet(now, gateway, packet);
        }
        let Upstream::Simulated(hosts, requests) = &mut self.upstream else {
            return;
        };
        if hosts.next_at() <= now {
            let packet = hosts.step(now, &mut self.log);
            requests.handle_consumer_events(now, hosts, &mut self.log);
            if let Some((gateway, packet)) = packet {
                self.send_to_gateway(now, gateway, &packet);
            }
        } else if let Some((node, name)) = requests.step(now, hosts, &mut self.log) {
            let is_sent = self.nodes[node].fetch(now, name.as_name());
            self.log.count("node", [("fetches_refused", !is_sent)]);
            self.run_node(now, node, None);
        }
    }

    /// Hands a packet from a gateway's serial line to its operator, or else through the intruders'
    /// taps to the hosts.
    fn handle_gateway_packet(&mut self, now: Instant, gateway: usize, packet: Vec<u8>) {
        if self.gateways[gateway].operator.handle_packet(now, &packet) {
            return self.run_operator(now, gateway);
        }
        match (self.intruders.tap(now, packet), &mut self.upstream) {
            (TapOutput::Reply(packet), _) => self.send_to_gateway(now, gateway, &packet),
            (TapOutput::Forward(packet), Upstream::Simulated(hosts, _)) => {
                hosts.send_from_gateway(now, gateway, packet, &mut self.log);
            }
            (TapOutput::Forward(packet), Upstream::External(_)) => {
                self.route_external(now, Some(gateway), packet);
            }
        }
    }

    /// Puts a packet on a gateway's serial line, and runs the gateway when the packet arrives.
    fn send_to_gateway(&mut self, now: Instant, gateway: usize, packet: &[u8]) {
        let arrival = self.gateways[gateway].send_from_host(now, packet);
        (self.board_timers).bring_forward(self.nodes.len() + gateway, arrival);
    }
}

impl Simulation for Site {
    fn next_at(&mut self) -> Instant {
        let upstream = match &mut self.upstream {
            Upstream::Simulated(hosts, requests) => hosts.next_at().min(requests.next_at()),
            Upstream::External(_) => Instant::NEVER,
        };
        (self.gateways.iter())
            .map(GatewayBoard::next_packet_at)
            .fold(upstream, Instant::min)
            .min(self.air.next_at())
            .min(self.intruders.next_at())
            .min(self.board_timers.next_at())
            .min(self.faults.next_at())
            .min(self.departures.next_at())
            .min(self.restarts.next_at())
            .min(self.operator_timers.next_at())
    }

    /// Handles one event. Events at the same instant are handled in the order of these branches, so
    /// changing that order changes the results.
    fn step(&mut self, now: Instant) -> Result<(), RunError> {
        if self.air.next_at() <= now {
            self.run_air(now);
        } else if self.intruders.next_at() <= now {
            self.intruders.step(now, &mut self.air)?;
        } else if let Some(board) = self.board_timers.pop(now) {
            self.run_board(now, board, None);
        } else if let Some((component, event)) = self.faults.pop(now) {
            self.apply_fault(now, component, event)?;
        } else if let Some(node) = self.departures.pop(now) {
            self.nodes[node].leave();
            self.run_node(now, node, None);
        } else if let Some(node) = self.restarts.pop(now) {
            self.apply_to_node(now, node, FaultEvent::Up, ResetCause::Software)?;
        } else if let Some(gateway) = self.operator_timers.pop(now) {
            self.run_operator(now, gateway);
        } else {
            self.run_upstream(now);
        }
        Ok(())
    }

    fn stop_producing(&mut self, now: Instant) {
        for (node, log) in self.nodes.iter_mut().zip(&mut self.log.nodes) {
            node.stop_sampling();
            log.usage = node.board.usage(now, &self.air);
        }
    }

    fn into_report(mut self, now: Instant) -> Report {
        let log = &mut self.log;
        self.nodes.iter_mut().for_each(|node| node.finish(log));
        self.gateways.iter_mut().for_each(|it| it.finish(now, log));
        self.intruders.finish(now, log);
        let boards = (self.nodes.iter().map(|node| &node.board))
            .chain(self.gateways.iter().map(|gateway| &gateway.board));
        let late_commands = boards.map(|board| ("late_commands", board.late_transmissions));
        log.count("boards", late_commands);
        if let Upstream::Simulated(hosts, requests) = self.upstream {
            hosts.finish(log);
            requests.finish(log);
        }
        Report::new(&self.scenario, self.log, self.air)
    }
}

/// Creates the scenario's gateways, each with an operator who has admitted the listed nodes.
fn new_gateways(
    scenario: &Arc<Scenario>,
    nodes: &[NodeBoard],
    schedule: Schedule,
    speed: u32,
) -> Vec<GatewayBoard> {
    let new_gateway = |index| {
        let radio = nodes.len() + index;
        let mut gateway = GatewayBoard::new(scenario.clone(), (index, radio), schedule, speed);
        for (index, node) in nodes.iter().enumerate() {
            if scenario.nodes[index].is_listed {
                (gateway.operator).admit(Instant::ZERO, index, &node.board.secret);
            }
        }
        gateway
    };
    Vec::from_iter((0..scenario.gateway_instances.len()).map(new_gateway))
}

/// Returns a timer for each node that expires when the node is to leave the site.
fn departures(scenario: &Scenario) -> Timers {
    let mut timers = Timers::new(scenario.nodes.len());
    for (index, node) in scenario.nodes.iter().enumerate() {
        if let Some(leave) = node.leave {
            timers.set(index, Instant::ZERO + leave);
        }
    }
    timers
}
