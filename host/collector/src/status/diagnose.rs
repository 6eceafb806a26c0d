//! Gives the collector, each gateway and each node a verdict, from the facts in a [`Status`].

use std::collections::{BTreeMap, HashMap};

use super::model::{
    CollectorStatus, Device, Finding, Gateway, Listing, Node, State, Status, Verdict, finding,
    silence_limit,
};
use super::silence::{self, GatewayContext};
use super::symptoms;
use crate::reading::health::NODE_REPORT_INTERVAL;
use crate::time::{MINUTE, Utc, format_roughly};

/// A gateway's report is late once this long has passed since it was due.
const REPORT_GRACE: i64 = MINUTE;

/// How long gateways may take to reach a collector that has become reachable again, since they
/// pause between attempts.
const RECONNECT_GRACE: i64 = 2 * MINUTE;

/// How long a device may keep working after its removal from the device list, because its gateway
/// may not have the new access list yet.
const UNLISTED_GRACE: i64 = 10 * MINUTE;

fn verdict(silent: bool, findings: Vec<Finding>) -> Verdict {
    let state = match (silent, findings.is_empty()) {
        (true, _) => State::Silent,
        (false, false) => State::Warning,
        (false, true) => State::Well,
    };
    Verdict { state, findings }
}

fn unused_verdict(code: &'static str, text: &str) -> Verdict {
    Verdict {
        state: State::Unused,
        findings: vec![finding(code, text)],
    }
}

/// Sets every verdict. The collector is diagnosed first, and each gateway before its nodes, because
/// a fault upstream explains the silence behind it.
pub(super) fn diagnose(status: &mut Status) {
    let Status {
        now,
        collector,
        gateways,
        nodes,
        ..
    } = status;
    let now = *now;
    collector.verdict = diagnose_collector(collector);
    let outage = collector_outage(collector, now);
    let mut behind: BTreeMap<_, Vec<&mut Node>> = BTreeMap::new();
    for node in nodes.iter_mut() {
        let key = (node.device.site.clone(), node.gateway.clone());
        behind.entry(key).or_default().push(node);
    }
    let key = |device: &Device| (device.site.clone(), Some(device.name.clone()));
    // For each site, when a gateway that has nodes was last heard.
    let mut last_in_use = HashMap::new();
    for Gateway { device, .. } in gateways.iter() {
        if behind.contains_key(&key(device)) {
            let last = last_in_use.entry(device.site.clone()).or_default();
            *last = device.heard.max(*last);
        }
    }
    for index in 0..gateways.len() {
        let gateway = &gateways[index];
        let nodes = behind.remove(&key(&gateway.device)).unwrap_or_default();
        let others_heard = last_in_use.get(&gateway.device.site).copied().flatten();
        let replaced = nodes.is_empty() && others_heard > gateway.device.heard;
        let cause = outage.clone().or_else(|| refused_pushes(collector, now));
        gateways[index].device.verdict = diagnose_gateway(gateway, &nodes, replaced, cause, now);

        let gateway = &gateways[index];
        let context = GatewayContext::new(gateway, &nodes, outage.as_ref(), now);
        for node in nodes {
            node.device.verdict = diagnose_node(node, gateway, gateways, &context, now);
        }
    }
    let fault = outage.as_ref().filter(|it| it.code != "collector_starting");
    // The remaining nodes have not been heard through any gateway.
    for node in behind.into_values().flatten() {
        let known = silence::refusal(node, gateways, now).or(symptoms::quarantined(node, now));
        let findings = match known {
            Some(cause) => vec![cause],
            None => Vec::from_iter(fault.cloned().into_iter().chain([silence::never_heard()])),
        };
        node.device.verdict = verdict(true, findings);
    }
}

fn diagnose_collector(collector: &CollectorStatus) -> Verdict {
    let mut findings = Vec::new();
    if !collector.running {
        let text = "`lora-icn collect` is not running on this database; \
                    gateways and nodes keep their readings for it";
        findings.push(finding("collector_stopped", text));
    } else if let Some(error) = &collector.store_error {
        let text = format!("the collector cannot write to its database; {error}");
        findings.push(finding("cannot_store", text));
    } else if let Some(quiet) = collector.unresponsive_for {
        let text = format!(
            "the collector has written nothing for {}; it may be suspended or hung, so look at \
             its log",
            format_roughly(quiet)
        );
        findings.push(finding("collector_unresponsive", text));
    } else if collector.links_down > 0 {
        let text = "the collector cannot reach a forwarder or bridge named by --via; \
                    check that it runs, and the network between them";
        findings.push(finding("wire_down", text));
    }
    if let Some(behind) = collector.clock_behind {
        let text = format!(
            "this host's clock is {} behind the collector's last entry, so ages count from that \
             entry and may be too short",
            format_roughly(behind)
        );
        findings.push(finding("clock_behind", text));
    }
    verdict(!collector.running, findings)
}

/// Returns a fault or a recent start of the collector that could explain why a working device has
/// not been heard.
fn collector_outage(collector: &CollectorStatus, now: Utc) -> Option<Finding> {
    let mut faults = collector.verdict.findings.iter();
    if let Some(fault) = faults.find(|fault| fault.code != "clock_behind") {
        let summary = fault.text.split(';').next().unwrap_or_default();
        return Some(finding(fault.code, summary));
    }
    let receiving_for = now.since(collector.receiving_since?);
    let text = || {
        let time = format_roughly(receiving_for);
        format!("the collector has been able to receive for only {time}")
    };
    (receiving_for < RECONNECT_GRACE).then(|| finding("collector_starting", text()))
}

/// Returns a finding if the collector has recently refused a push because of its signature.
fn refused_pushes(collector: &CollectorStatus, now: Utc) -> Option<Finding> {
    let text = "the collector is refusing pushes for their signature, perhaps this gateway's; \
                check that --trust names its site, and that trust.toml is up to date";
    (now.since(collector.last_refused_push?) < RECONNECT_GRACE)
        .then(|| finding("pushes_refused", text))
}

/// Returns the verdict on a device that is not in its site's device list, or `None` for any other
/// device.
///
/// `active` is when the device was last known to work. For a node that is its last sample time, not
/// the last arrival, because old readings may arrive long after its removal.
fn diagnose_unlisted(device: &Device, active: Option<Utc>, silent: bool) -> Option<Verdict> {
    let Listing::Unlisted { list_changed } = device.listing else {
        return None;
    };
    let is_new = device.first_heard.min(active) > Some(list_changed);
    let is_still_active = active > Some(list_changed.plus(UNLISTED_GRACE));
    Some(if !silent && (is_new || is_still_active) {
        let text = "it is heard although the collector's copy of the site's list lacks it; if it \
                    belongs to the site, copy trust.toml again, and if it was revoked, run \
                    `lora-icn site sync`";
        verdict(false, vec![finding("unlisted", text)])
    } else {
        let text = "it is not on the site's list: it has been revoked, retired or renamed";
        unused_verdict("retired", text)
    })
}

/// Returns whether a gateway counts as silent, judged by its own reports and by its nodes.
fn is_silent(gateway: &Gateway, nodes: &[&mut Node], now: Utc) -> bool {
    let Some(heard) = gateway.device.heard else {
        return true;
    };
    let missed = (nodes.iter())
        .filter(|node| node.fell_silent_after(Some(heard), now))
        .count();
    match &gateway.health {
        // A gateway that sends reports is silent if it has been unheard for too long, or if a node
        // has fallen silent and the gateway's own report is late too. While its reports are on
        // time, silent nodes do not count against it.
        Some(health) => {
            let due = health.time.plus(health.report.interval()).max(heard);
            now.since(heard) > silence_limit(health.report.interval_s)
                || (missed > 0 && now.since(due) > REPORT_GRACE)
        }
        // A gateway that sends no reports can be judged only by its nodes.
        None => {
            let all_missed = nodes.iter().all(|node| node.is_overdue(now));
            missed >= 2 || (all_missed && now.since(heard) > NODE_REPORT_INTERVAL)
        }
    }
}

/// Diagnoses a gateway. `replaced` means that it has no nodes, and that a gateway with nodes has
/// been heard more recently. `cause` is a fault at the collector that could explain its silence.
fn diagnose_gateway(
    gateway: &Gateway,
    nodes: &[&mut Node],
    replaced: bool,
    cause: Option<Finding>,
    now: Utc,
) -> Verdict {
    let device = &gateway.device;
    let silent = is_silent(gateway, nodes, now);
    if let Some(verdict) = diagnose_unlisted(device, device.heard, silent) {
        return verdict;
    }
    // If the site has a device list, that alone decides which gateways are in service.
    if silent && replaced && device.listing == Listing::NoList {
        let text = "no node was last heard through it; it has probably been replaced";
        return unused_verdict("no_nodes", text);
    }
    let check = "check its power, its serial cable, `lora-icn bridge` and the network from there";
    let mut findings = Vec::from_iter(cause.filter(|_| silent));
    if device.heard.is_none() {
        let text = format!("it is on the site's list and has never been heard; {check}");
        findings.push(finding("never_heard", text));
    } else if silent && findings.iter().all(|it| it.code == "pushes_refused") {
        let mut text = format!("nothing comes through it; {check}");
        if gateway.health.is_none() {
            text += ". It sends no reports of its own, so it may also be that its nodes are off";
        } else if replaced {
            text += ". If it is gone for good, run `lora-icn site retire`";
        }
        findings.push(finding("gateway_silent", text));
    }
    if let Some(health) = &gateway.health {
        findings.extend(symptoms::restarts(health));
        findings.extend(symptoms::high_duty(health));
        findings.extend(symptoms::flash_faults(health));
    }
    verdict(silent, findings)
}

fn diagnose_node(
    node: &Node,
    gateway: &Gateway,
    gateways: &[Gateway],
    context: &GatewayContext<'_>,
    now: Utc,
) -> Verdict {
    let silent = node.is_overdue(now);
    if let Some(verdict) = diagnose_unlisted(&node.device, node.last_sampled(), silent) {
        return verdict;
    }
    let quarantined = symptoms::quarantined(node, now);
    // A node whose readings go into quarantine is alive, although none of them is stored as a
    // sample.
    let is_quarantined = (node.last_quarantined.as_ref())
        .is_some_and(|(time, _)| now.since(*time) <= node.silence_limit());
    let mut findings = match silence::refusal(node, gateways, now) {
        Some(refusal) => vec![refusal],
        None if silent && is_quarantined && quarantined.is_some() => Vec::new(),
        None if silent => context.explain(node),
        None => [
            symptoms::power_findings(node),
            symptoms::link_findings(node, gateway.schedule()),
            symptoms::reading_findings(node, false),
        ]
        .concat(),
    };
    findings.extend(quarantined);
    findings.extend(symptoms::losses_and_conflicts(node, now));
    verdict(silent, findings)
}
