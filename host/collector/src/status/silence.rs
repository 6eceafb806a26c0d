//! Explains why a node is silent.
//!
//! Causes are tried from the collector outwards, since a fault nearer to the collector silences
//! everything beyond it. The node itself is blamed only if its gateway was working while the node
//! was overdue. Where the evidence fits several causes, the finding names them all.

use icn_dsme::Refusal;

use super::history::{Boot, RejoinTime};
use super::model::{Finding, Gateway, Node, State, finding};
use super::symptoms;
use crate::reading::health::NODE_REPORT_INTERVAL;
use crate::time::{MINUTE, Utc, format_roughly};

/// A gateway whose newest readings take longer than this to arrive is working off a backlog.
const MAX_DELIVERY_DELAY: i64 = 2 * MINUTE;

/// The facts that apply to all nodes behind one gateway.
pub(super) struct GatewayContext<'a> {
    gateway: &'a Gateway,
    /// A reason why the collector might not hear a working gateway.
    outage: Option<&'a Finding>,
    now: Utc,
    /// Everything that the gateway had received by this time has arrived, because it pushes in
    /// order.
    complete_until: Utc,
    last_node_heard: Option<Utc>,
    /// How many nodes are silent now but were not yet overdue when the last node was heard.
    silent_together: usize,
}

impl<'a> GatewayContext<'a> {
    pub(super) fn new(
        gateway: &'a Gateway,
        nodes: &[&mut Node],
        outage: Option<&'a Finding>,
        now: Utc,
    ) -> Self {
        let last_node_heard = nodes.iter().filter_map(|node| node.device.heard).max();
        let sampled = nodes.iter().filter_map(|node| node.last_sampled());
        let complete_until = match &gateway.health {
            Some(health) => sampled.fold(health.time, Utc::max),
            None => gateway.device.heard.unwrap_or(now),
        };
        let together = nodes
            .iter()
            .filter(|node| node.fell_silent_after(last_node_heard, now));
        Self {
            gateway,
            outage,
            now,
            complete_until,
            last_node_heard,
            silent_together: together.count(),
        }
    }

    /// Returns the findings for a silent node that was last heard through this gateway.
    pub(super) fn explain(&self, node: &Node) -> Vec<Finding> {
        let power = symptoms::power_findings(node);
        let link = symptoms::link_findings(node, self.gateway.schedule());
        let cause = if !self.was_reachable_while_overdue(node) {
            Some(self.upstream_cause(node))
        } else if let Some(outage) = self.shared_radio_outage(node) {
            Some(outage)
        } else if self.silent_together >= 2
            && node.fell_silent_after(self.last_node_heard, self.now)
        {
            Some(self.all_nodes_silent())
        } else {
            power.is_empty().then(|| self.node_fault(node, &link))
        };
        let readings = symptoms::reading_findings(node, true);
        [Vec::from_iter(cause), power, link, readings].concat()
    }

    /// Returns whether there was a time at which the node was overdue although its gateway was
    /// working and reaching the collector. The time in which the node may still have been rejoining
    /// after a restart of the gateway does not count.
    fn was_reachable_while_overdue(&self, node: &Node) -> bool {
        let was_reachable = |boot: &Boot, until: Utc| {
            let had_joined = node.last_sampled() >= Some(boot.started);
            node.is_overdue(until) && (had_joined || until >= boot.rejoin_deadline)
        };
        match self.gateway.history.boots.split_last() {
            None => node.is_overdue(self.complete_until),
            Some((current, earlier)) => {
                was_reachable(current, self.complete_until)
                    || earlier
                        .iter()
                        .any(|boot| was_reachable(boot, boot.last_report))
            }
        }
    }

    /// Returns the cause, at the collector or the gateway, that keeps a possibly working node from
    /// being heard.
    fn upstream_cause(&self, node: &Node) -> Finding {
        let device = &self.gateway.device;
        let name = &device.name;
        let heard = device.heard.unwrap_or(self.now);
        let current = self.gateway.history.boots.last();
        let restart = current.filter(|boot| node.last_sampled() < Some(boot.started));
        if let Some(outage) = self.outage {
            outage.clone()
        } else if device.verdict.state == State::Unused {
            let text = format!(
                "gateway {name} has left the site's list, and it has not been heard through \
                 another; check that one is within its range"
            );
            finding("gateway_retired", text)
        } else if device.verdict.state == State::Silent {
            let text = format!("gateway {name}, or the wire to it, is silent too");
            finding("gateway_silent", text)
        } else if let Some(boot) = restart {
            let text = format!(
                "gateway {name} restarted {} ago, and its nodes are still rejoining; {}",
                format_roughly(self.now.since(boot.started)),
                self.advice_to_wait(boot.rejoin_deadline)
            );
            finding("rejoining", text)
        } else if self.now.since(heard) < MINUTE
            && heard.since(self.complete_until) > MAX_DELIVERY_DELAY
        {
            let text = format!(
                "gateway {name} is still delivering readings from {} ago, and its newer ones may \
                 be among those that wait",
                format_roughly(self.now.since(self.complete_until))
            );
            finding("catching_up", text)
        } else {
            let text = format!(
                "gateway {name} has not reported since it became overdue, so it is too early to \
                 tell whether the node, the gateway or the wire is at fault"
            );
            finding("gateway_unheard", text)
        }
    }

    /// Returns a finding while the node may still be rejoining. After interference or the failure
    /// of a shared supply, nodes return one by one.
    fn shared_radio_outage(&self, node: &Node) -> Option<Finding> {
        let rejoin_times = node.neighbour_rejoin_times.as_ref()?;
        let outage = rejoin_times.start().since(node.device.heard?);
        let rejoining = RejoinTime::after(outage, self.gateway.schedule());
        let deadline = (rejoining.deadline(*rejoin_times.start()))
            .max(rejoining.deadline_after_rejoin(*rejoin_times.end()));
        let text = || {
            format!(
                "the gateway's other nodes fell silent with it, and are only now rejoining; {}",
                self.advice_to_wait(deadline)
            )
        };
        (self.complete_until < deadline).then(|| finding("rejoining", text()))
    }

    fn advice_to_wait(&self, until: Utc) -> String {
        format!(
            "whether it has a fault of its own cannot be told for about {}",
            format_roughly(until.since(self.now).max(2 * MINUTE))
        )
    }

    fn all_nodes_silent(&self) -> Finding {
        let text = format!(
            "gateway {} still reports, but {} of its nodes fell silent together and it has heard \
             none since; the reports cannot tell whether they have lost power, its antenna or \
             radio has failed, or there is interference",
            self.gateway.device.name, self.silent_together
        );
        finding("all_nodes_silent", text)
    }

    /// Returns the finding that the fault lies with the node itself. A node cannot report a loss of
    /// power, so that cause is always named.
    fn node_fault(&self, node: &Node, link: &[Finding]) -> Finding {
        let mut text = String::from(match link {
            [] => {
                "its gateway is heard and its signal was good; it has probably lost power, been \
                 damaged or been moved"
            }
            _ => {
                "its gateway is heard; the reports cannot tell whether it has lost power or its \
                 poor radio link has failed, so check its power as well as its antenna"
            }
        });
        // On a lossy link, three frames in a row go missing now and then, but hardly ever six. So
        // the text is qualified until the silence has lasted twice the limit.
        let limit = node.silence_limit();
        if !node.is_overdue(self.complete_until.minus(limit)) {
            text += ". The silence is still short enough to be a run of lost frames";
        }
        // A node whose sensor fails sends nothing but its hourly report.
        let report_due =
            (node.health.as_ref()).map(|health| health.time.plus(NODE_REPORT_INTERVAL));
        if report_due.is_some_and(|due| self.complete_until < due.plus(limit)) {
            text += ". Until its next health report is due, a failed sensor would look the same";
        }
        finding("unexplained", text)
    }
}

/// Returns why a gateway refuses the node, if one has done so since the node was last heard.
pub(super) fn refusal(node: &Node, gateways: &[Gateway], now: Utc) -> Option<Finding> {
    let name = &node.device.name;
    let of_site = gateways
        .iter()
        .filter(|gateway| gateway.device.site == node.device.site);
    let refusals = of_site.filter_map(|gateway| {
        let refusals = &gateway.history.refusals;
        let (time, refused) = match node.address {
            Some(address) => refusals.get(&address)?,
            None => refusals.values().find(|(_, it)| it.claims == *name)?,
        };
        let interval = gateway.health.as_ref()?.report.interval();
        // A report lists the refusals since the previous report, so the refusal may be a whole
        // interval older than `time`.
        let is_newer = node.device.heard < Some(time.minus(interval));
        is_newer.then_some((*time, &gateway.device.name, refused))
    });
    let (time, gateway, refused) = refusals.max_by_key(|(time, ..)| *time)?;
    let claims = &refused.claims;
    let start = format!(
        "gateway {gateway} refused it {} ago",
        format_roughly(now.since(time))
    );
    Some(match refused.reason {
        _ if claims != name => finding(
            "wrong_name",
            format!(
                "{start}, because it calls itself {claims} and is listed as {name}; give it that \
                 name with `lora-icn site provision`, or list it as {claims} with `lora-icn site \
                 admit`"
            ),
        ),
        Refusal::Unlisted | Refusal::WrongName => finding(
            "refused",
            format!(
                "{start}, because the gateway's access list is out of date; run `lora-icn site sync`"
            ),
        ),
        reason => finding("refused", format!("{start}: {reason}")),
    })
}

pub(super) fn never_heard() -> Finding {
    let text = "it is on the site's list and has never been heard; check that it is on and within \
                range of a gateway, and see `lora-icn site waiting`";
    finding("never_heard", text)
}
