//! Writes what has been observed on the nodes to the run's log, and to the notices of a live run.

use icn_dsme::Refusal;
use micros::{Duration, Instant};

use super::{Site, Upstream};
use crate::model::faults::Component;
use crate::network::node::{FetchedData, NodeEvent};
use crate::network::notice::SiteEvent;
use crate::run_log::{ReadingId, Sample};
use crate::scenario::{NodeMode, Scenario};
use crate::summary::{FetchSummary, seconds};

impl Site {
    pub(super) fn handle_node_event(&mut self, now: Instant, node: usize, event: NodeEvent) {
        match event {
            NodeEvent::Registered(first) => self.handle_registration(now, node, first),
            NodeEvent::Refused(refusal) => self.log_refusal(now, node, refusal),
            NodeEvent::RegistrationLost => self.notify(now, Component::Node(node), SiteEvent::Lost),
            NodeEvent::NewKeys(keys) => self.log.session_keys.push(keys),
            NodeEvent::Logged(id, sample) => self.log_sample(node, id, sample),
            NodeEvent::Fetched(number, value) => {
                (self.log.readings).deliver_if_requested((node, number), now, &value);
            }
            NodeEvent::FetchFinished(data) => self.log_fetch(now, node, data),
            NodeEvent::CommandReceived(id) => {
                let attempts = self.log.command_attempts(node, id);
                attempts.for_each(|it| it.reached_s = Some(seconds(now)));
            }
            NodeEvent::CommandApplied(id) => {
                let attempts = self.log.command_attempts(node, id);
                attempts.for_each(|it| it.ran_s.push(seconds(now)));
            }
            NodeEvent::MethodCalled(method) => {
                self.log.nodes[node].methods_run += 1;
                self.notify_about(now, node, format!("ran {method}"));
            }
            NodeEvent::Configured => {
                self.notify_about(now, node, "has its new settings in force".into());
            }
            NodeEvent::DownloadToggled => self.log.nodes[node].download_toggles.push(now),
            NodeEvent::ObjectReceived(bytes) => self.log_staged_object(now, node, &bytes),
            NodeEvent::Restart(downtime) => self.restart_node(now, node, downtime),
        }
    }

    /// Queues a notice that consists of the node's name and `text`.
    fn notify_about(&mut self, now: Instant, node: usize, text: String) {
        self.notify(now, Component::Node(node), SiteEvent::Other(text));
    }

    /// Logs a registration, and starts the scenario's requests for the node.
    fn handle_registration(&mut self, now: Instant, index: usize, first: Option<u32>) {
        let (node, log) = (&self.nodes[index], &mut self.log.nodes[index]);
        let (version, mut gateways) = (node.firmware(), self.scenario.gateway_instances.iter());
        let usage = node.board.usage(now, &self.air);
        log.joined.get_or_insert((now, usage));
        log.refusal = None;
        log.firmware = Some(version);
        log.gateway = gateways.position(|it| Some(it.pan) == node.pan());
        (self.log.updates.iter_mut()).for_each(|it| it.note_registration(index, version));
        if let Upstream::Simulated(_, requests) = &mut self.upstream {
            match self.scenario.nodes[index].mode {
                NodeMode::Pull => requests.handle_registration(now, index, first),
                NodeMode::Fetch => requests.handle_registration(now, index, None),
                NodeMode::Push => {}
            }
        }
        self.notify(now, Component::Node(index), SiteEvent::Registered);
    }

    fn log_refusal(&mut self, now: Instant, node: usize, refusal: Refusal) {
        self.log.count("node", [("refusals", 1u8)]);
        self.log.nodes[node].refusal = Some(refusal);
        self.notify(now, Component::Node(node), SiteEvent::Refused(refusal));
    }

    /// Logs a reading that a node has written to flash.
    ///
    /// A pushed reading counts as produced at its sample time, and a pulled reading when the
    /// scenario's consumer requests it. A live run cannot see the requests, so there every sample
    /// counts as produced.
    fn log_sample(&mut self, node: usize, id: ReadingId, sample: Sample) {
        let readings = &mut self.log.readings;
        let is_pushed = self.scenario.nodes[node].mode == NodeMode::Push;
        let is_unrequested = !is_pushed && readings.get(id).is_none();
        if is_unrequested && matches!(self.upstream, Upstream::Simulated(..)) {
            return readings.hold_until_requested(id, sample);
        }
        if is_pushed || is_unrequested {
            readings.produce(id, sample.at);
        }
        readings.sample(id, sample.at, &sample.value);
        if let Some(row) = readings.get_mut(id) {
            row.sampled_format = Some(sample.format);
        }
    }

    /// Logs the end of a fetch that a command started.
    fn log_fetch(&mut self, now: Instant, node: usize, data: Option<FetchedData>) {
        let text = data.as_ref().map_or("fetched nothing".into(), |data| {
            let caveat = if data.is_verified {
                ""
            } else {
                " (unverified)"
            };
            format!(
                "fetched {}: {}{caveat}",
                data.name,
                hex::encode(&data.content)
            )
        });
        self.notify_about(now, node, text);
        self.log.fetches.push(FetchSummary {
            node: Scenario::node_name(node),
            at_s: seconds(now),
            content_hex: data.as_ref().map(|data| hex::encode(&data.content)),
            verified: data.as_ref().map(|data| data.is_verified),
            name: data.map(|data| data.name),
        });
    }

    /// Logs that a node has received an object, under the update that sent it. If several updates
    /// have the same bytes, the last one that is still in progress is preferred.
    fn log_staged_object(&mut self, now: Instant, node: usize, bytes: &[u8]) {
        let updates = self.log.updates.iter_mut().filter(|it| it.matches(bytes));
        if let Some(update) = updates.max_by_key(|it| it.finished.is_none()) {
            update.note_received(now, node);
        }
        let digest = hex::encode(trust::sha256(&[bytes]));
        let text = format!("holds {} bytes with the SHA-256 {digest}", bytes.len());
        self.notify_about(now, node, text);
    }

    /// Switches off a node that has requested a restart, until its bootloader has finished.
    fn restart_node(&mut self, now: Instant, node: usize, downtime: Duration) {
        self.nodes[node].switch_off(now, &mut self.air, &mut self.log);
        self.restarts.set(node, now + downtime);
        self.notify_about(now, node, "restarts".into());
        self.run_node(now, node, None);
    }
}
