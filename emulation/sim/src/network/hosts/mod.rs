//! Simulates the wired side of a site: an NDN forwarder, and behind it a consumer, a sink, a
//! producer and the operator.

mod collector;
mod operator_tasks;
mod packet_counter;
mod wires;

use std::sync::Arc;

use icn_dsme::{Reading, push};
use lora_icn_client::{Consumer, ConsumerEvent, NodeList, RequestId, Sink, TrustPolicy};
use micros::Instant;
use ndn::{Data, FaceConfig, Frame, Name, NameBuf, Outgoing, Packet, Router};
use trust::{PublicKey, SinkKey};

use self::collector::Collector;
use self::operator_tasks::OperatorTasks;
pub(crate) use self::packet_counter::PacketCounter;
use self::wires::{Peer, Wires};
use super::content;
use crate::model::random::{Purpose, Random};
use crate::run_log::RunLog;
use crate::scenario::{CONTENT_PREFIX, Scenario};

/// The forwarder, the hosts behind it, and the wires between them.
pub(crate) struct Hosts {
    scenario: Arc<Scenario>,
    random: Random,
    wires: Wires,
    /// The forwarder, or `None` while a fault holds it down.
    router: Option<Router>,
    /// The sink, or `None` while a fault holds it down.
    sink: Option<Sink>,
    consumer: Consumer,
    /// The rules by which the hosts verify Data, which real hosts read from `trust.toml`.
    trust: TrustPolicy,
    sink_key: Option<SinkKey>,
    /// When the forwarder must next be polled. The next three fields say the same of the sink, the
    /// consumer and the operator's tasks.
    router_at: Instant,
    sink_at: Instant,
    consumer_at: Instant,
    tasks_at: Instant,
    /// The earliest of the deadlines above and of the arrivals on the wires.
    next_at: Instant,
    tasks: OperatorTasks,
    collector: Collector,
}

/// Returns the prefix that gateways push readings to.
pub(crate) fn sink_prefix(scenario: &Scenario) -> NameBuf {
    icn_dsme::name_from_words(&[scenario.site(), push::SINK]).expect("two labels fit a name")
}

impl Hosts {
    /// Creates the hosts, with the forwarder and the sink running.
    pub(crate) fn new(scenario: Arc<Scenario>, node_list: NodeList, log: &mut RunLog) -> Self {
        let mut random = Random::new(scenario.seed, Purpose::Host, 0);
        let mut hosts = Self {
            wires: Wires::new(&scenario, sink_prefix(&scenario)),
            router: None,
            sink: None,
            consumer: Consumer::new(scenario.consumer.options, scenario.trust(), random.bits()),
            trust: scenario.trust(),
            sink_key: scenario.sink_key(),
            router_at: Instant::NEVER,
            sink_at: Instant::NEVER,
            consumer_at: Instant::NEVER,
            tasks_at: Instant::ZERO,
            next_at: Instant::ZERO,
            tasks: OperatorTasks::new(scenario.clone(), node_list),
            collector: Collector::new(&scenario),
            random,
            scenario,
        };
        hosts.switch_forwarder(true, log);
        hosts.switch_sink(true, log);
        hosts
    }

    /// Creates the hosts for a forwarder that runs in another process. The scenario's wires must
    /// have no delay.
    pub(crate) fn without_forwarder(scenario: Arc<Scenario>, log: &mut RunLog) -> Self {
        let mut hosts = Self::new(scenario, NodeList::default(), log);
        (hosts.router, hosts.tasks_at) = (None, Instant::NEVER);
        hosts
    }

    /// Handles a packet from the forwarder in another process. The consumer and the sink share one
    /// face there, so both get every packet.
    pub(crate) fn receive_from_forwarder(&mut self, now: Instant, packet: &[u8]) {
        for peer in [Peer::Consumer, Peer::Sink] {
            self.wires.inject(now, peer, packet.to_vec());
        }
        self.next_at = now;
    }

    /// Takes the packets for the forwarder in another process. Call this after each [`Self::step`].
    pub(crate) fn take_for_forwarder(&mut self, now: Instant) -> impl Iterator<Item = Vec<u8>> {
        std::iter::from_fn(move || Some(self.wires.pop_at_forwarder(now)?.1))
    }

    /// Connects or cuts every wire.
    pub(crate) fn switch_wires(&mut self, is_up: bool) {
        self.wires.set_up(is_up);
    }

    /// Stops the forwarder, and starts a new one if `is_up`. A new forwarder has routes to the sink
    /// and the producer only: gateways announce their own.
    pub(crate) fn switch_forwarder(&mut self, is_up: bool, log: &mut RunLog) {
        if let Some(router) = self.router.take() {
            log.count("forwarder", router.forwarder().counters().named());
        }
        self.router_at = Instant::NEVER;
        if is_up {
            let spec = self.scenario.forwarder;
            let router =
                self.router
                    .insert(Router::new(spec.policy, spec.capacity, self.random.bits()));
            let content: NameBuf =
                icn_dsme::name_from_words(&[CONTENT_PREFIX]).expect("one label fits a name");
            for gateway in (0..self.scenario.gateway_instances.len()).map(Peer::Gateway) {
                router.add_face(gateway.face(), FaceConfig::LOCAL);
            }
            router.add_route(sink_prefix(&self.scenario).as_name(), Peer::Sink.face());
            router.add_route(content.as_name(), Peer::Producer.face());
        }
    }

    /// Stops the sink, and starts a new one if `is_up`.
    pub(crate) fn switch_sink(&mut self, is_up: bool, log: &mut RunLog) {
        if let Some(sink) = self.sink.take() {
            log.count("sink", sink.counters().named());
        }
        self.sink_at = Instant::NEVER;
        let scenario = &self.scenario;
        self.sink = is_up.then(|| {
            Sink::new(
                sink_prefix(scenario),
                self.trust.clone(),
                self.sink_key.clone(),
                self.random.bits(),
            )
            .with_overruled_deliveries()
        });
    }

    /// Applies a changed node list. In a secured profile, the consumer and the sink learn of
    /// revocations, and the sink gets a new sink key if a gateway has been revoked.
    pub(crate) fn set_node_list(&mut self, node_list: &NodeList) {
        self.tasks.set_node_list(node_list.clone());
        let Some(anchor) = self.trust.anchor else {
            return;
        };
        let authority = self.scenario.authority();
        self.sink_key = Some(
            authority
                .after_revoking(node_list.revoked_gateways())
                .sink_key(),
        );
        self.trust = node_list.trust_policy(anchor);
        self.consumer.update_policy(self.trust.clone());
        if let Some(sink) = &mut self.sink {
            sink.set_policy(self.trust.clone(), self.sink_key.clone());
        }
    }

    /// Tells the operator's tasks a gateway's key, or with `None` that the gateway is revoked.
    pub(crate) fn set_gateway_key(&mut self, gateway: usize, key: Option<PublicKey>) {
        self.tasks.set_gateway_key(gateway, key);
    }

    /// Hands the collector a reading that the consumer has pulled from a node.
    pub(crate) fn deliver_pulled(
        &mut self,
        now: Instant,
        node: usize,
        reading: &Reading<'_>,
        log: &mut RunLog,
    ) {
        self.collector
            .deliver(now, node, reading, &self.scenario, log);
    }

    /// Puts a packet from a gateway on its wire to the forwarder.
    pub(crate) fn send_from_gateway(
        &mut self,
        now: Instant,
        gateway: usize,
        packet: Vec<u8>,
        log: &mut RunLog,
    ) {
        self.wires
            .send_to_forwarder(now, Peer::Gateway(gateway), packet, log);
        self.next_at = self.next_at.min(self.wires.next_at());
    }

    /// Makes the consumer request a name.
    pub(crate) fn request(&mut self, now: Instant, name: Name<'_>) -> RequestId {
        (self.consumer_at, self.next_at) = (now, now);
        self.consumer.request(now, name)
    }

    /// Takes one of the consumer's events.
    pub(crate) fn pop_event(&mut self) -> Option<ConsumerEvent> {
        self.consumer.poll_event()
    }

    pub(crate) fn next_at(&self) -> Instant {
        self.next_at
    }

    /// Does the work that is due. Returns one packet that has reached a gateway's serial line, with
    /// the gateway's index.
    pub(crate) fn step(&mut self, now: Instant, log: &mut RunLog) -> Option<(usize, Vec<u8>)> {
        self.run_forwarder(now, log);
        self.run_consumer(now, log);
        self.run_sink(now, log);
        self.run_producer(now, log);
        self.run_operator_tasks(now, log);
        let packet = (0..self.scenario.gateway_instances.len())
            .find_map(|index| Some((index, self.wires.pop_at(now, Peer::Gateway(index))?)));
        let deadlines = [
            self.router_at,
            self.sink_at,
            self.consumer_at,
            self.tasks_at,
        ];
        self.next_at = deadlines
            .into_iter()
            .fold(self.wires.next_at(), Instant::min);
        packet
    }

    /// Adds the hosts' counters and the collector's sample times to the log.
    pub(crate) fn finish(mut self, log: &mut RunLog) {
        if let Some(router) = &self.router {
            let routes = router.fib().routes().count() as u64;
            log.count("at_end", [("forwarder_routes", routes)]);
        }
        self.switch_forwarder(false, log);
        self.switch_sink(false, log);
        log.count("consumer", self.consumer.counters().named());
        self.collector.finish(log);
    }

    fn run_forwarder(&mut self, now: Instant, log: &mut RunLog) {
        while let Some((face, packet)) = self.wires.pop_at_forwarder(now) {
            if let Some(router) = &mut self.router {
                let mut send =
                    |it: Outgoing| self.wires.send_to_peer(now, it.face, it.to_vec(), log);
                router.handle(now, face, &packet, &mut send);
                self.router_at = now;
            }
        }
        if let Some(router) = self.router.as_mut().filter(|_| self.router_at <= now) {
            let mut send = |it: Outgoing| self.wires.send_to_peer(now, it.face, it.to_vec(), log);
            self.router_at = router.poll(now, &mut send);
        }
    }

    fn run_consumer(&mut self, now: Instant, log: &mut RunLog) {
        while let Some(packet) = self.wires.pop_at(now, Peer::Consumer) {
            let discarded = self.consumer.counters().unsolicited;
            self.consumer.handle_packet(now, &packet);
            if self.consumer.counters().unsolicited > discarded {
                log.readings.redundant += u64::from(self.is_delivered(&packet, log));
            }
        }
        self.consumer_at = self.consumer.poll(now);
        while let Some(packet) = self.consumer.poll_transmit() {
            self.wires
                .send_to_forwarder(now, Peer::Consumer, packet, log);
        }
    }

    /// Returns whether a packet bears the name of a reading that has been delivered already.
    fn is_delivered(&self, packet: &[u8], log: &RunLog) -> bool {
        let id = Frame::parse(packet)
            .ok()
            .filter(|frame| frame.nack.is_none());
        let id = id.and_then(|frame| self.scenario.parse_reading_name(frame.packet.name()));
        id.and_then(|id| log.readings.get(id))
            .is_some_and(|row| row.delivery.is_some())
    }

    /// Hands the sink its packets, and stores the readings that it delivers in the collector.
    fn run_sink(&mut self, now: Instant, log: &mut RunLog) {
        while let Some(packet) = self.wires.pop_at(now, Peer::Sink) {
            if let Some(sink) = &mut self.sink {
                let utc = self.scenario.clocks.collector.utc(now);
                sink.set_next_report(self.collector.next_report_number());
                sink.handle_packet(now, Some(utc), &packet);
                if let Some(query) = sink.poll_numbering_query() {
                    sink.answer_numbering_query(&query, self.collector.highest_number(&query.node));
                }
            }
        }
        let Some(sink) = &mut self.sink else { return };
        while let Some(delivery) = sink.poll_delivery() {
            let data = Data::parse(&delivery.data).ok();
            if data.is_some_and(|data| self.trust.violation(&data).is_some()) {
                // A real collector would quarantine this Data, so it does not count as delivered.
                sink.acknowledge(delivery.id, None);
            } else if let Some(reading) = data.as_ref().and_then(Reading::from_data) {
                sink.acknowledge(
                    delivery.id,
                    self.collector.store(now, &reading, &self.scenario, log),
                );
            }
        }
        self.sink_at = sink.poll(now);
        while let Some(packet) = self.sink.as_mut().and_then(Sink::poll_transmit) {
            self.wires.send_to_forwarder(now, Peer::Sink, packet, log);
        }
    }

    fn run_operator_tasks(&mut self, now: Instant, log: &mut RunLog) {
        while let Some(packet) = self.wires.pop_at(now, Peer::Operator) {
            self.tasks.handle_packet(now, &packet);
            self.tasks_at = now;
        }
        if self.tasks_at <= now {
            let packets;
            (packets, self.tasks_at) = self.tasks.poll(now, log);
            for packet in packets {
                self.wires
                    .send_to_forwarder(now, Peer::Operator, packet, log);
            }
        }
    }

    /// Answers the Interests of nodes that fetch content.
    fn run_producer(&mut self, now: Instant, log: &mut RunLog) {
        while let Some(packet) = self.wires.pop_at(now, Peer::Producer) {
            if let Ok(Frame {
                packet: Packet::Interest(interest),
                nack: None,
                ..
            }) = Frame::parse(&packet)
                && let Some(data) = content::data(&self.scenario, interest.name)
            {
                self.wires.send_to_forwarder(now, Peer::Producer, data, log);
            }
        }
    }
}
