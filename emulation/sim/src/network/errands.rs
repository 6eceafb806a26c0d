//! The scenario's commands and updates, sent with the code that `lora-icn set`, `call`, `publish`
//! and `update` run.

use std::sync::Arc;

use control::{Manifest, image};
use icn_dsme::Label;
use lora_icn_apps::{CallEvent, Caller, Object, PublishEvent, Publisher};
use micros::Instant;
use trust::{PublicKey, SecretKey, Software, sha256};

use crate::model::random::{Purpose, Random};
use crate::report::Record;
use crate::report::errands::{CommandSummary, UpdateRecord, seconds};
use crate::scenario::{Flaw, Scenario, UpdateSpec};

/// The name of a published file.
const FILE: &str = "file";

pub struct Errands {
    scenario: Arc<Scenario>,
    random: Random,
    /// As they were last switched on.
    pub gateway_keys: Vec<Option<PublicKey>>,
    /// Each with its place in the record.
    callers: Vec<(usize, Caller)>,
    /// Updates go one at a time.
    publisher: Option<Publisher>,
}

fn label(name: &str) -> Label {
    name.parse().expect("the simulator's own names are labels")
}

impl Errands {
    pub fn new(scenario: Arc<Scenario>) -> Self {
        Self {
            random: Random::new(scenario.seed, Purpose::Errand, 0),
            gateway_keys: vec![None; scenario.stations.len()],
            callers: Vec::new(),
            publisher: None,
            scenario,
        }
    }

    pub fn receive(&mut self, now: Instant, packet: &[u8]) {
        (self.callers.iter_mut()).for_each(|(_, caller)| caller.receive(now, packet));
        (self.publisher.iter_mut()).for_each(|publisher| publisher.receive(now, packet));
    }

    /// Gives packets for the forwarder, and says when to be called again.
    pub fn poll(&mut self, now: Instant, record: &mut Record) -> (Vec<Vec<u8>>, Instant) {
        let (mut packets, scenario) = (Vec::new(), self.scenario.clone());
        let next_command = |record: &Record| scenario.commands.get(record.commands.len());
        while let Some(spec) = next_command(record).filter(|spec| spec.at <= now) {
            let (at, node) = (record.commands.len(), Scenario::node_name(spec.node));
            let order = (
                spec.order.clone(),
                scenario.clocks.operator.utc(now) / 1000 + at as u64,
            );
            let (names, key) = (
                (scenario.site.clone(), label(&node)),
                scenario.site_key.clone(),
            );
            let caller = Caller::new(names, key, order, now + spec.lifetime, self.random.bits());
            self.callers.extend(caller.map(|caller| (at, caller)));
            record
                .commands
                .push(CommandSummary::new(node, spec.order.method(), now));
        }
        let mut deadline = next_command(record).map_or(Instant::NEVER, |spec| spec.at);
        self.callers.retain_mut(|(at, caller)| {
            deadline = deadline.min(caller.poll(now));
            packets.extend(std::iter::from_fn(|| caller.pop_packet()));
            let summary = &mut record.commands[*at];
            while let Some(event) = caller.pop_event() {
                if let CallEvent::Finished(result) = event {
                    summary.finished_s = Some(seconds(now));
                    summary.outcome = Some(
                        result
                            .as_ref()
                            .map_or_else(ToString::to_string, |_| "applied".into()),
                    );
                    summary.result_hex = result.ok().map(hex::encode);
                }
            }
            summary.finished_s.is_none()
        });
        let deadline = deadline.min(self.publish(now, record, &mut packets));
        (packets, deadline)
    }

    fn publish(
        &mut self,
        now: Instant,
        record: &mut Record,
        packets: &mut Vec<Vec<u8>>,
    ) -> Instant {
        let Some((publisher, update)) = self.publisher.as_mut().zip(record.updates.last_mut())
        else {
            let Some(spec) = self.scenario.updates.get(record.updates.len()).cloned() else {
                return Instant::NEVER;
            };
            if spec.at <= now {
                self.start(now, &spec, record);
            }
            return spec.at;
        };
        let deadline = publisher.poll(now);
        packets.extend(std::iter::from_fn(|| publisher.pop_packet()));
        while let Some(event) = publisher.pop_event() {
            match event {
                PublishEvent::Estimated(estimate) => update.estimate = Some(estimate),
                PublishEvent::Node(node, progress) => _ = update.nodes.insert(node, progress),
                PublishEvent::Finished(result) => {
                    update.error = result.as_ref().err().map(ToString::to_string);
                    update.nodes.extend(result.unwrap_or_default());
                    (update.finished, self.publisher) = (Some(now), None);
                    return now;
                }
                _ => {}
            }
        }
        deadline
    }

    fn start(&mut self, now: Instant, spec: &UpdateSpec, record: &mut Record) {
        let mut object = self.object(spec);
        record.updates.push(UpdateRecord::new(now, &object));
        let Manifest { kind, version, .. } = object.manifest;
        match spec.flaw {
            Some(Flaw::Content) => object.bytes[spec.size as usize / 2] ^= 1,
            Some(Flaw::Signature) => {
                let (other, _) = SecretKey::generate(&Software, &mut || self.random.bits());
                let manifest = Manifest::sign(&Software, &other, kind, version, &object.bytes);
                object.manifest = manifest.expect("it has been signed once");
            }
            None => {}
        }
        let scenario = &self.scenario;
        let keys = scenario.stations.iter().zip(&self.gateway_keys);
        self.publisher = Some(Publisher::new(
            (scenario.site.clone(), scenario.site_key.clone()),
            keys.filter_map(|(station, key)| Some((station.name.clone(), (*key)?))),
            object,
            (spec
                .nodes
                .iter()
                .map(|&node| label(&Scenario::node_name(node))))
            .collect(),
            self.random.bits(),
        ));
    }

    /// Random bytes, the same for each version, in the form of an image or a file.
    fn object(&self, spec: &UpdateSpec) -> Object {
        let mut random = Random::new(spec.version.into(), Purpose::Errand, 1);
        let mut bytes = Vec::from_iter((0..spec.size).map(|_| random.bits() as u8));
        let key = &self.scenario.site_key;
        let object = if spec.is_firmware {
            bytes[..12]
                .copy_from_slice(&[&image::MARKER[..], &spec.version.to_le_bytes()].concat());
            let (image, checksum) = bytes.split_last_chunk_mut().expect("it has a least size");
            *checksum = sha256(&[image]);
            Object::firmware(key, &bytes)
        } else {
            Object::file(key, &label(FILE), &bytes[FILE.len() + 1..], spec.version)
        };
        object.expect("the scenario's size is within the limit")
    }
}
