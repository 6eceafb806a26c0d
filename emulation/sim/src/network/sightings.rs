//! What the record, and the owner of a live run, learn from watching the nodes.

use micros::Instant;

use super::node::NodeEvent;
use super::{Site, Upstream};
use crate::live::SiteEvent;
use crate::model::faults::Component;
use crate::report::errands::{FetchSummary, seconds};
use crate::report::readings::Sample;
use crate::scenario::{NodeMode, Scenario};

impl Site {
    pub(super) fn handle_node_event(&mut self, now: Instant, node: usize, sighting: NodeEvent) {
        let (role, readings) = (self.scenario.nodes[node].mode, &mut self.record.readings);
        match sighting {
            NodeEvent::Registered(first) => {
                let usage = self.nodes[node].board.usage(now, &self.air);
                self.record.nodes[node].joined.get_or_insert((now, usage));
                self.record.nodes[node].refusal = None;
                let version = self.nodes[node].firmware();
                self.record.nodes[node].firmware = Some(version);
                (self.record.updates.iter_mut()).for_each(|it| it.registered(node, version));
                let (pan, mut stations) = (self.nodes[node].pan(), self.scenario.gateway_instances.iter());
                self.record.nodes[node].gateway = stations.position(|it| Some(it.pan) == pan);
                if let (Upstream::Simulated(_, requests), NodeMode::Pull | NodeMode::Fetch) =
                    (&mut self.upstream, role)
                {
                    requests.registered(now, node, first.filter(|_| role == NodeMode::Pull));
                }
                self.notify(now, Component::Node(node), SiteEvent::Registered);
            }
            NodeEvent::Refused(refusal) => {
                self.record.count("node", [("refusals", 1u8)]);
                self.record.nodes[node].refusal = Some(refusal);
                self.notify(now, Component::Node(node), SiteEvent::Refused(refusal));
            }
            NodeEvent::Lost => self.notify(now, Component::Node(node), SiteEvent::Lost),
            NodeEvent::NewKeys(session) => self.record.sessions.push(session),
            NodeEvent::Logged(sample) => {
                let id = (sample.series, sample.number);
                let is_unrequested = role != NodeMode::Push && readings.get(id).is_none();
                if is_unrequested && matches!(self.upstream, Upstream::Simulated(..)) {
                    let (at, value, format) = (sample.at, sample.value[..].into(), sample.format);
                    let earlier = readings
                        .unrequested
                        .insert(id, Sample { at, value, format });
                    readings.reused_names += u64::from(earlier.is_some());
                    return;
                }
                if role == NodeMode::Push || is_unrequested {
                    readings.produce(id, sample.at);
                }
                readings.sample(id, sample.at, &sample.value);
                if let Some(row) = readings.get_mut(id) {
                    row.formats[0] = Some(sample.format);
                }
            }
            // A node also hears the broadcasts that only others asked for.
            NodeEvent::Fetched(number, value) => match readings.get((node, number)) {
                Some(row) if row.delivery.is_some() => readings.redundant += 1,
                Some(_) => readings.deliver((node, number), now, &value),
                None => {}
            },
            NodeEvent::FetchFinished(data) => {
                let verified = data.as_ref().map(|(.., is_verified)| *is_verified);
                let (name, content_hex) = data.map(|(name, it, _)| (name, hex::encode(it))).unzip();
                let what = match name.as_ref().zip(content_hex.as_ref()) {
                    Some((name, content)) if verified == Some(false) => {
                        format!("fetched {name}: {content} (unverified)")
                    }
                    Some((name, content)) => format!("fetched {name}: {content}"),
                    None => "fetched nothing".into(),
                };
                self.notify(now, Component::Node(node), SiteEvent::Other(what));
                self.record.fetches.push(FetchSummary {
                    node: Scenario::node_name(node),
                    at_s: seconds(now),
                    name,
                    content_hex,
                    verified,
                });
            }
            NodeEvent::CommandReceived(id) => {
                let attempts = (self.record.commands.iter_mut()).filter(|it| it.id == (node, id));
                attempts.for_each(|it| it.reached_s = Some(seconds(now)));
            }
            NodeEvent::CommandApplied(id) => {
                let attempts = (self.record.commands.iter_mut()).filter(|it| it.id == (node, id));
                attempts.for_each(|it| it.ran_s.push(seconds(now)));
            }
            NodeEvent::MethodCalled(method) => {
                self.record.nodes[node].methods_run += 1;
                self.notify(
                    now,
                    Component::Node(node),
                    SiteEvent::Other(format!("ran {method}")),
                );
            }
            NodeEvent::Configured => {
                let what = "has its new settings in force".into();
                self.notify(now, Component::Node(node), SiteEvent::Other(what));
            }
            NodeEvent::DownloadToggled => self.record.nodes[node].downloading.push(now),
            NodeEvent::Staged(bytes) => {
                // Of several updates with these bytes, the last one that is still under way.
                let updates = self.record.updates.iter_mut().filter(|it| it.matches(&bytes));
                if let Some(update) = updates.max_by_key(|it| it.finished.is_none()) {
                    update.staged(now, node);
                }
                let digest = hex::encode(trust::sha256(&[&bytes]));
                let what = format!("holds {} bytes with the SHA-256 {digest}", bytes.len());
                self.notify(now, Component::Node(node), SiteEvent::Other(what));
            }
            NodeEvent::Restart(takes) => {
                self.nodes[node].switch_off(now, &mut self.air, &mut self.record);
                self.restarts.set(node, now + takes);
                self.notify(now, Component::Node(node), SiteEvent::Other("restarts".into()));
                self.run_board(now, node, None);
            }
        }
    }
}
