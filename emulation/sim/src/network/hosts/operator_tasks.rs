//! Sends the scenario's `[[commands]]` and `[[updates]]`, with the same code that `lora-icn set`,
//! `call`, `publish` and `update` run.

use std::sync::Arc;

use control::image::Header;
use icn_dsme::Label;
use lora_icn_client::{
    CallEvent, CallFailure, CallRequest, Caller, NodeList, NodeSelection, Object, PublishEvent,
    Publisher,
};
use micros::{Duration, Instant};
use trust::{PublicKey, SecretKey, SoftwareCrypto, sha256};

use crate::model::random::{Purpose, Random};
use crate::run_log::{RunLog, UpdateLog};
use crate::scenario::{CommandSpec, Scenario, UpdateFlaw, UpdateSpec};
use crate::summary::CommandSummary;

/// The name under which a file is published.
const FILE_NAME: &str = "file";

/// The longest time between two refreshes of a publisher's list of gateways.
const GATEWAY_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// The commands and updates that the site's operator has in progress.
pub(crate) struct OperatorTasks {
    scenario: Arc<Scenario>,
    random: Random,
    /// Each gateway's key, or `None` if the gateway has not been switched on yet or is revoked.
    gateway_keys: Vec<Option<PublicKey>>,
    /// The site's node list, which gives the address of the board that a command is signed for.
    node_list: NodeList,
    /// The commands in progress, each with its index in the run's log and the time at which it is
    /// withdrawn.
    callers: Vec<(usize, Instant, Caller)>,
    /// The updates in progress, each with its index in the run's log. An update starts when the
    /// earlier ones have ended or are only waiting for nodes that do not answer.
    publishers: Vec<(usize, Publisher)>,
}

fn label(name: &str) -> Label {
    name.parse().expect("the simulator's own names are labels")
}

impl OperatorTasks {
    pub(crate) fn new(scenario: Arc<Scenario>, node_list: NodeList) -> Self {
        Self {
            random: Random::new(scenario.seed, Purpose::OperatorTask, 0),
            gateway_keys: vec![None; scenario.gateway_instances.len()],
            node_list,
            callers: Vec::new(),
            publishers: Vec::new(),
            scenario,
        }
    }

    pub(crate) fn set_node_list(&mut self, node_list: NodeList) {
        self.node_list = node_list;
    }

    pub(crate) fn set_gateway_key(&mut self, gateway: usize, key: Option<PublicKey>) {
        self.gateway_keys[gateway] = key;
    }

    /// Hands a packet from the forwarder to every task.
    pub(crate) fn handle_packet(&mut self, now: Instant, packet: &[u8]) {
        (self.callers.iter_mut()).for_each(|(.., caller)| caller.handle_packet(now, packet));
        (self.publishers.iter_mut())
            .for_each(|(_, publisher)| publisher.handle_packet(now, packet));
    }

    /// Starts and advances the tasks. Returns the packets for the forwarder, and when to be called
    /// again.
    pub(crate) fn poll(&mut self, now: Instant, log: &mut RunLog) -> (Vec<Vec<u8>>, Instant) {
        let (mut packets, scenario) = (Vec::new(), self.scenario.clone());
        let next_command = |log: &RunLog| scenario.commands.get(log.commands.len());
        while let Some(spec) = next_command(log).filter(|spec| spec.at <= now) {
            self.start_command(now, spec, log);
        }
        let mut deadline = next_command(log).map_or(Instant::NEVER, |spec| spec.at);
        self.callers.retain_mut(|(at, withdrawal, caller)| {
            if *withdrawal <= now {
                caller.withdraw(now);
                *withdrawal = Instant::NEVER;
            }
            deadline = deadline.min(caller.poll(now)).min(*withdrawal);
            packets.extend(std::iter::from_fn(|| caller.poll_transmit()));
            let summary = &mut log.commands[*at];
            summary.lifetime_s = caller.lifetime().as_secs_f64();
            while let Some(event) = caller.poll_event() {
                if let CallEvent::Finished(result) = event {
                    summary.finish(now, result);
                }
            }
            summary.finished_s.is_none()
        });
        let deadline = deadline.min(self.poll_updates(now, log, &mut packets));
        (packets, deadline)
    }

    /// Logs a command and starts sending it. A command for a node that is not listed fails at once.
    fn start_command(&mut self, now: Instant, spec: &CommandSpec, log: &mut RunLog) {
        let (scenario, at) = (&self.scenario, log.commands.len());
        // The default sequence number is the operator's clock in milliseconds. Adding the command's
        // index keeps apart commands that are given in the same millisecond.
        let by_clock = scenario.clocks.operator.utc(now) / 1000 + at as u64;
        let mut summary = CommandSummary::new(spec, spec.sequence.unwrap_or(by_clock));
        // A repeated attempt starts with what has been observed of the first attempt.
        if let Some(first) = (log.commands.iter()).find(|it| it.id == summary.id) {
            (summary.reached_s, summary.ran_s) = (first.reached_s, first.ran_s.clone());
        }
        let node = scenario.renames.name_at(spec.node, now).clone();
        match self.node_list.nodes().get(&node) {
            Some(listed) => {
                let request = CallRequest {
                    site: scenario.site.clone(),
                    node,
                    address: listed.identity.address(),
                    command: spec.command.clone(),
                    sequence: summary.sequence,
                    lifetime: spec.lifetime,
                };
                let anchor = scenario.trust().anchor;
                let trust = anchor.map(|anchor| self.node_list.trust_policy(anchor));
                let keys = (scenario.site_key.clone(), trust.unwrap_or_default());
                let caller = Caller::new(request, keys, now, self.random.bits());
                self.callers.push((at, spec.withdraw_at, caller));
            }
            None => summary.finish(now, Err(CallFailure::NotInNodeList)),
        }
        log.commands.push(summary);
    }

    /// Advances the updates, starts the next one if it may start, and returns when to be called
    /// again.
    fn poll_updates(
        &mut self,
        now: Instant,
        log: &mut RunLog,
        packets: &mut Vec<Vec<u8>>,
    ) -> Instant {
        let (scenario, gateways) = (self.scenario.clone(), self.gateways());
        let mut deadline = Instant::NEVER;
        self.publishers.retain_mut(|(at, publisher)| {
            publisher.set_gateways(gateways.clone());
            deadline = deadline
                .min(publisher.poll(now))
                .min(now + GATEWAY_REFRESH_INTERVAL);
            packets.extend(std::iter::from_fn(|| publisher.poll_transmit()));
            while let Some(event) = publisher.poll_event() {
                let mut reports = Vec::new();
                match event {
                    PublishEvent::Estimated(estimate) => {
                        log.updates[*at].estimate = Some(estimate);
                        reports.extend(publisher.nodes());
                    }
                    PublishEvent::Node(node, progress) => reports.push((node, progress)),
                    PublishEvent::Finished(result) => {
                        log.updates[*at].error = result.err().map(|it| it.to_string());
                        log.updates[*at].finished = Some(now);
                        reports.extend(publisher.nodes());
                    }
                    _ => {}
                }
                for (node, progress) in reports {
                    if let Some(index) = scenario.node_index(&node) {
                        log.note_progress(*at, (index, node), progress);
                    }
                }
            }
            log.updates[*at].finished.is_none()
        });
        let may_start = self.publishers.iter().all(|(_, it)| it.is_waiting());
        match scenario.updates.get(log.updates.len()) {
            Some(spec) if may_start && spec.at <= now => {
                self.start_update(now, spec, log);
                now
            }
            Some(spec) if may_start => deadline.min(spec.at),
            _ => deadline,
        }
    }

    /// Returns the names and keys of the gateways, as the site's folder would list them.
    fn gateways(&self) -> Vec<(Label, PublicKey)> {
        let keys = self
            .scenario
            .gateway_instances
            .iter()
            .zip(&self.gateway_keys);
        (keys.filter_map(|(instance, key)| Some((instance.name.clone(), (*key)?)))).collect()
    }

    /// Logs an update and starts publishing it, with the flaw that the scenario asks for.
    fn start_update(&mut self, now: Instant, spec: &UpdateSpec, log: &mut RunLog) {
        let scenario = self.scenario.clone();
        let key = match spec.flaw {
            Some(UpdateFlaw::Signature) => {
                SecretKey::generate(&SoftwareCrypto, &mut || self.random.bits()).0
            }
            _ => scenario.site_key.clone(),
        };
        let mut object = build_object(spec, &key, scenario.clocks.operator.utc(now) / 1_000_000);
        log.updates.push(UpdateLog::new(now, &object));
        if spec.flaw == Some(UpdateFlaw::Content) {
            object.bytes[spec.size as usize / 2] ^= 1;
        }
        let name = |node| scenario.renames.name_at(node, now).clone();
        let listed = (0..scenario.nodes.len()).filter(|&node| scenario.nodes[node].is_listed);
        let recipients = NodeSelection {
            named: spec.nodes.iter().copied().map(name).collect(),
            admitted: listed.map(name).collect(),
        };
        let site = (scenario.site.clone(), scenario.site_key.clone());
        let publisher = Publisher::new(
            site,
            self.gateways(),
            object,
            recipients,
            self.random.bits(),
        );
        self.publishers.push((log.updates.len() - 1, publisher));
    }
}

/// Builds a signed firmware image or file from random bytes, which depend only on the version.
fn build_object(spec: &UpdateSpec, key: &SecretKey, now_s: u64) -> Object {
    let mut random = Random::new(spec.version.into(), Purpose::OperatorTask, 1);
    let mut bytes = Vec::from_iter((0..spec.size).map(|_| random.bits() as u8));
    let object = if spec.is_firmware {
        let header = Header {
            version: spec.version,
            names: spec.product_and_board.clone(),
        };
        let (image, checksum) = bytes.split_last_chunk_mut().expect("it has a least size");
        let len = image.len().min(Header::LEN);
        image[..len].copy_from_slice(&header.to_bytes()[..len]);
        *checksum = sha256(&[image]);
        Object::firmware(key, &bytes)
    } else {
        let content = &bytes[FILE_NAME.len() + 1..];
        Object::file(key, &label(FILE_NAME), content, spec.version, now_s)
    };
    object.expect("the scenario's size is within the limit")
}
