//! Turns the facts of a [`Status`] into verdicts. Causes are tried from the collector outwards,
//! since a fault nearer to it silences everything beyond.

use std::collections::HashMap;

use super::{Collector, Device, Finding, Gateway, Node, State, Status, Verdict};
use crate::Utc;
use crate::health::{Latest, NODE_INTERVAL, NodeReport, Report, Schedule};
use crate::time::{DAY, MINUTE, roughly, seconds};

/// Two alkaline cells are nearly empty here, and a transmission pulls them toward the radio's 1.8 V.
const LOW_SUPPLY_MV: u16 = 2_300;
const MANY_RESTARTS: u32 = 3;
/// With less than this above the receiver's limits, ordinary fading loses frames.
const FADING_MARGIN_DB: f64 = 5.0;
const MANY_MISSED_BEACONS: f64 = 0.25;
/// Fewer beacons than this say too little about the share that is missed.
const ENOUGH_BEACONS: f64 = 20.0;
/// A few readings are on their way at any time.
const LONG_BACKLOG: i64 = 10;
const MOST_OF_THE_DUTY: f64 = 0.8;

fn finding(code: &'static str, text: impl Into<String>) -> Finding {
    Finding {
        code,
        text: text.into(),
    }
}

fn verdict(silent: bool, findings: Vec<Finding>) -> Verdict {
    let state = match (silent, findings.is_empty()) {
        (true, _) => State::Silent,
        (false, false) => State::Warning,
        (false, true) => State::Well,
    };
    Verdict { state, findings }
}

/// One lost frame and its resend must not count as silence.
fn is_overdue(unheard_for: i64, interval_s: f64) -> bool {
    seconds(unheard_for) > 3.0 * interval_s + 120.0
}

impl Node {
    fn is_overdue(&self, at: Utc) -> bool {
        is_overdue(at.since(self.device.heard), self.interval_s)
    }
}

pub(super) fn judge(status: &mut Status) {
    let Status {
        now,
        collector,
        gateways,
        nodes,
    } = status;
    collector.verdict = judge_collector(collector);
    let outage = outage(collector, *now);
    let mut behind: HashMap<_, Vec<&mut Node>> = HashMap::new();
    for node in nodes {
        behind
            .entry((node.device.site.clone(), node.gateway.clone()))
            .or_default()
            .push(node);
    }
    let in_use = |device: &Device| behind.contains_key(&(device.site.clone(), device.name.clone()));
    let last_in_use = gateways
        .iter()
        .map(|it| &it.device)
        .filter(|it| in_use(it))
        .map(|it| it.heard)
        .max();
    for gateway in gateways {
        let key = (gateway.device.site.clone(), gateway.device.name.clone());
        let mut nodes = behind.remove(&key).unwrap_or_default();
        for node in &mut nodes {
            node.interval_s = node
                .interval_s
                .max(slot_gap_s(node, gateway).unwrap_or(0.0));
        }
        let replaced = nodes.is_empty() && last_in_use > Some(gateway.device.heard);
        gateway.device.verdict = judge_gateway(gateway, &nodes, replaced, outage.as_ref(), *now);
        for node in nodes {
            node.device.verdict = judge_node(node, gateway, outage.as_ref(), *now);
        }
    }
}

/// However often a node samples, it is heard no more often than its slot comes.
fn slot_gap_s(node: &Node, gateway: &Gateway) -> Option<f64> {
    let every = node.health.as_ref()?.report.up.as_ref()?.every;
    Some(f64::from(every) * gateway.schedule()?.cycle_s)
}

fn judge_collector(collector: &Collector) -> Verdict {
    let mut findings = Vec::new();
    if !collector.running {
        let text = "`lora-icn collect` is not running, or cannot write to this database; \
                    gateways and nodes keep their readings for it";
        return verdict(true, vec![finding("collector_stopped", text)]);
    }
    if collector.cannot_store {
        let text = "the collector cannot write to its database and acknowledges nothing; \
                    check the space on its disk, and its log";
        findings.push(finding("cannot_store", text));
    }
    if collector.links_down > 0 {
        let text = "the collector cannot reach a forwarder or bridge named by --via; \
                    check that it runs, and the network between them";
        findings.push(finding("wire_down", text));
    }
    verdict(false, findings)
}

/// Why the collector might not have heard a device that is well.
fn outage(collector: &Collector, now: Utc) -> Option<Finding> {
    let fault = collector.verdict.findings.first().map(|fault| {
        finding(
            fault.code,
            fault.text.split([';', ',']).next().unwrap_or_default(),
        )
    });
    let running_for = collector.started.map(|started| now.since(started));
    fault.or_else(|| {
        let short = running_for.filter(|running_for| *running_for < 2 * MINUTE)?;
        Some(finding(
            "collector_starting",
            format!("the collector started only {} ago", roughly(short)),
        ))
    })
}

fn judge_gateway(
    gateway: &Gateway,
    nodes: &[&mut Node],
    replaced: bool,
    outage: Option<&Finding>,
    now: Utc,
) -> Verdict {
    let heard = gateway.device.heard;
    let fell_silent = nodes
        .iter()
        .filter(|node| node.is_overdue(now) && !node.is_overdue(heard));
    // One node falling silent says nothing about its gateway. Two at once, with nothing else heard, do.
    let silent = fell_silent.count() >= 2
        || match &gateway.health {
            Some(health) => is_overdue(now.since(heard), health.report.interval_s),
            None => now.since(heard) > NODE_INTERVAL && nodes.iter().all(|it| it.is_overdue(now)),
        };
    if silent && replaced {
        let text = "no node was last heard through it; it has probably been replaced";
        return Verdict {
            state: State::Unused,
            findings: vec![finding("no_nodes", text)],
        };
    }
    let mut findings = Vec::new();
    if silent {
        findings.push(outage.cloned().unwrap_or_else(|| {
            let text = "nothing comes through it; check its power, its serial cable, \
                        `lora-icn bridge` and the network from there";
            finding("gateway_silent", text)
        }));
    }
    if let Some(health) = &gateway.health {
        findings.extend(restarts(health));
        let (used, budget) = (health.hourly_airtime_s, health.hourly_budget_s);
        if used > MOST_OF_THE_DUTY * budget {
            let text = format!(
                "it transmits for {used:.0} of its {budget} s an hour; fetch less often, or add a gateway"
            );
            findings.push(finding("duty", text));
        }
    }
    verdict(silent, findings)
}

fn judge_node(node: &Node, gateway: &Gateway, outage: Option<&Finding>, now: Utc) -> Verdict {
    let silent = node.is_overdue(now);
    let schedule = gateway.schedule();
    let health = node.health.as_ref();
    let mut findings = Vec::new();
    let gateway_silent = gateway.device.verdict.state == State::Silent;
    let name = &gateway.device.name;
    // A node that was overdue while its gateway was still heard has a fault of its own.
    let with_gateway = silent && !node.is_overdue(gateway.device.heard);
    if with_gateway && let Some(outage) = outage {
        findings.push(outage.clone());
    } else if with_gateway && gateway_silent {
        findings.push(finding(
            "gateway_silent",
            format!("gateway {name}, or the wire to it, is silent too"),
        ));
    }
    findings.extend(health.and_then(|health| low_supply(health.report.supply_mv?)));
    findings.extend(health.and_then(restarts));
    findings.extend(health.and_then(sensor_failures));
    findings.extend(weak_signal(node, schedule));
    findings.extend(health.and_then(|health| missed_beacons(health, schedule?)));
    findings.extend(backlog(node, silent));
    let unheard = seconds(gateway.device.heard.since(node.device.heard)) < node.interval_s;
    if with_gateway && !gateway_silent && outage.is_none() && unheard {
        let text = format!(
            "nothing else has come through gateway {name} since, so it or its wire may be at fault"
        );
        findings.push(finding("gateway_unheard", text));
    }
    if silent && findings.is_empty() {
        let text = "its gateway is heard and its last reports were normal; \
                    it has probably lost power, been damaged or been moved";
        findings.push(finding("unexplained", text));
    }
    findings.extend(damage(node, now));
    verdict(silent, findings)
}

fn low_supply(millivolts: u16) -> Option<Finding> {
    let volts = f64::from(millivolts) / 1e3;
    let text = || format!("its supply is down to {volts:.2} V; change the battery");
    (millivolts < LOW_SUPPLY_MV).then(|| finding("low_supply", text()))
}

fn restarts(health: &Latest<impl Report>) -> Option<Finding> {
    let (run, times) = (health.report.run(), health.restarts);
    let cause = run.reset_cause;
    let text = if times >= MANY_RESTARTS {
        format!("it restarted {times} times in a day (last cause: {cause}); check its supply")
    } else if run.crashed && run.uptime_s < seconds(DAY) {
        format!("it crashed within a day (cause: {cause}); look at `status` on its console")
    } else {
        return None;
    };
    Some(finding("resets", text))
}

fn sensor_failures(health: &Latest<NodeReport>) -> Option<Finding> {
    let before = health
        .earlier
        .as_ref()
        .map_or(0, |earlier| earlier.sensor_failures);
    let failures = health.report.sensor_failures.saturating_sub(before);
    let text =
        || format!("a sensor failed {failures} times before its last report; check its wiring");
    (failures > 0).then(|| finding("sensor", text()))
}

fn weak_signal(node: &Node, schedule: Option<&Schedule>) -> Option<Finding> {
    let (rssi, snr) = (node.rssi_dbm?, node.snr_db?);
    // The SX1276 at 125 kHz: each step of the spreading factor gains about 2.5 dB.
    let gain = 2.5 * (schedule.map_or(7.0, |schedule| schedule.spreading_factor.into()) - 7.0);
    let margin = f64::min(f64::from(rssi) + 123.0, f64::from(snr) + 7.5) + gain;
    let text = || {
        format!(
            "its signal is weak ({rssi} dBm, SNR {snr} dB); raise or move an antenna, or raise the spreading factor"
        )
    };
    (margin < FADING_MARGIN_DB).then(|| finding("weak_signal", text()))
}

fn missed_beacons(health: &Latest<NodeReport>, schedule: &Schedule) -> Option<Finding> {
    let earlier = health.earlier.as_ref();
    let (since_s, before) = earlier.map_or((0.0, 0), |it| (it.run.uptime_s, it.missed_beacons));
    let sent = (health.report.run.uptime_s - since_s) / schedule.beacon_interval_s;
    let missed = health.report.missed_beacons.saturating_sub(before);
    let text = || {
        format!(
            "it missed {missed} of about {sent:.0} beacons; look for interference or an obstacle near it"
        )
    };
    (sent >= ENOUGH_BEACONS && f64::from(missed) > MANY_MISSED_BEACONS * sent)
        .then(|| finding("missed_beacons", text()))
}

fn backlog(node: &Node, silent: bool) -> Option<Finding> {
    // A report's backlog may have drained since, which only a node that is still heard can show.
    let reported = node
        .health
        .as_ref()
        .filter(|_| silent)
        .map_or(0, |health| health.report.run.backlog);
    let waiting = node.total(|stream| stream.missing).max(reported.into());
    let text =
        || format!("{waiting} of its readings were still on their way when it was last heard");
    (waiting >= LONG_BACKLOG).then(|| finding("backlog", text()))
}

/// What went wrong with its readings within the last day.
fn damage(node: &Node, now: Utc) -> Vec<Finding> {
    let recent = |time: Option<Utc>| time.is_some_and(|time| now.since(time) < DAY);
    let mut findings = Vec::new();
    let lost = node.total(|stream| stream.lost);
    if lost > 0 && recent(node.last_loss) {
        let text =
            format!("its log overwrote readings before they arrived; {lost} are lost in all");
        findings.push(finding("lost", text));
    }
    for stream in &node.streams {
        let name = &stream.name;
        if recent(stream.last_conflict) {
            let text = format!(
                "other readings came under {} of the names in {name}; do two nodes share its name? \
                 `lora-icn export --conflicts` has them",
                stream.conflicts
            );
            findings.push(finding("conflict", text));
        }
    }
    findings
}
