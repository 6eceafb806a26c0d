//! Derives findings from a device's own reports and readings, whether or not it is still heard.

use super::model::{Finding, Node, finding};
use crate::reading::health::{GatewayReport, LatestReport, NodeReport, Report, Schedule};
use crate::time::{DAY, Utc, seconds};

/// The supply voltage below which a node gets a warning. Two alkaline cells are then nearly empty,
/// and a transmission pulls them toward the radio's minimum of 1.8 V.
const LOW_SUPPLY_MV: u16 = 2_300;
/// The number of restarts in a day that causes a warning.
const MANY_RESTARTS: u32 = 3;
/// The link margin below which a signal counts as weak, because ordinary fading then loses frames.
const FADING_MARGIN_DB: f64 = 5.0;
/// The share of missed beacons that causes a warning.
const MANY_MISSED_BEACONS: f64 = 0.25;
/// The fewest beacons from which that share is estimated.
const MIN_BEACONS: f64 = 20.0;
/// The number of undelivered readings that causes a warning. A few are in transit at any time.
const LONG_BACKLOG: i64 = 10;
/// The share of its duty-cycle budget above which a gateway gets a warning.
const DUTY_WARNING_SHARE: f64 = 0.8;

/// Returns the signs that a node is about to stop: a low supply, and restarts.
pub(super) fn power_findings(node: &Node) -> Vec<Finding> {
    let health = node.health.as_ref();
    let supply = health.and_then(|health| low_supply(health.report.supply_mv?));
    supply
        .into_iter()
        .chain(health.and_then(restarts))
        .collect()
}

/// Returns the signs that a node's radio link is poor.
pub(super) fn link_findings(node: &Node, schedule: Option<&Schedule>) -> Vec<Finding> {
    let beacons = (node.health.as_ref()).and_then(|health| missed_beacons(health, schedule?));
    weak_signal(node, schedule)
        .into_iter()
        .chain(beacons)
        .collect()
}

/// Returns the signs that a node's readings are not being taken or sent.
pub(super) fn reading_findings(node: &Node, silent: bool) -> Vec<Finding> {
    let sensor = node.health.as_ref().and_then(sensor_failures);
    let flash = node.health.as_ref().and_then(flash_faults);
    (sensor.into_iter().chain(flash))
        .chain(backlog(node, silent))
        .collect()
}

pub(super) fn high_duty(health: &LatestReport<GatewayReport>) -> Option<Finding> {
    let (used, budget) = (health.hourly_airtime_s, health.hourly_budget_s);
    let text = || {
        format!(
            "it transmits for {used:.0} of its {budget} s an hour; fetch less often, or add a gateway"
        )
    };
    (used > DUTY_WARNING_SHARE * budget).then(|| finding("duty", text()))
}

fn low_supply(millivolts: u16) -> Option<Finding> {
    let volts = f64::from(millivolts) / 1e3;
    let text = || format!("its supply is down to {volts:.2} V; change the battery");
    (millivolts < LOW_SUPPLY_MV).then(|| finding("low_supply", text()))
}

pub(super) fn restarts(health: &LatestReport<impl Report>) -> Option<Finding> {
    let (stats, times) = (health.report.stats(), health.restarts);
    let cause = stats.reset_cause;
    let text = if times >= MANY_RESTARTS {
        format!("it restarted {times} times in a day (last cause: {cause}); check its supply")
    } else if stats.crashed && stats.uptime_s < seconds(DAY) {
        format!("it crashed within a day (cause: {cause}); look at `status` on its console")
    } else {
        return None;
    };
    Some(finding("resets", text))
}

pub(super) fn flash_faults(health: &LatestReport<impl Report>) -> Option<Finding> {
    let faults = health.report.stats().flash_faults;
    let text = || {
        format!(
            "its flash has had {faults} faults since it started; it works around them, but replace \
             the board if the count keeps rising"
        )
    };
    (faults > 0).then(|| finding("flash", text()))
}

fn sensor_failures(health: &LatestReport<NodeReport>) -> Option<Finding> {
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
    // The limits are those of the SX1276 at SF7 and 125 kHz. Each step of the spreading factor
    // gains about 2.5 dB.
    let gain = 2.5 * (schedule.map_or(7.0, |schedule| schedule.spreading_factor.into()) - 7.0);
    let margin = f64::min(f64::from(rssi) + 123.0, f64::from(snr) + 7.5) + gain;
    let text = || {
        format!(
            "its signal is weak ({rssi} dBm, SNR {snr} dB); raise or move an antenna, or raise the spreading factor"
        )
    };
    (margin < FADING_MARGIN_DB).then(|| finding("weak_signal", text()))
}

fn missed_beacons(health: &LatestReport<NodeReport>, schedule: &Schedule) -> Option<Finding> {
    let earlier = health.earlier.as_ref();
    let (since_s, before) = earlier.map_or((0.0, 0), |it| (it.stats.uptime_s, it.missed_beacons));
    let sent = (health.report.stats.uptime_s - since_s) / schedule.beacon_interval_s;
    let missed = health.report.missed_beacons.saturating_sub(before);
    let text = || {
        format!(
            "it missed {missed} of about {sent:.0} beacons; look for interference or an obstacle near it"
        )
    };
    (sent >= MIN_BEACONS && f64::from(missed) > MANY_MISSED_BEACONS * sent)
        .then(|| finding("missed_beacons", text()))
}

fn backlog(node: &Node, silent: bool) -> Option<Finding> {
    // The backlog in the last health report is used only for a silent node, because a node that is
    // still heard may have sent those readings since.
    let reported = node
        .health
        .as_ref()
        .filter(|_| silent)
        .map_or(0, |health| health.report.stats.backlog);
    let waiting = node.total(|stream| stream.missing).max(reported.into());
    let text =
        || format!("{waiting} of its readings were still on their way when it was last heard");
    (waiting >= LONG_BACKLOG).then(|| finding("backlog", text()))
}

/// Returns a finding if any of the node's readings was quarantined within the last day.
pub(super) fn quarantined(node: &Node, now: Utc) -> Option<Finding> {
    let (time, reason) = node.last_quarantined.as_ref()?;
    let text = || {
        format!(
            "{} of its readings are in quarantine ({reason}); if the collector's trust.toml is out of \
             date, copy it again",
            node.quarantined
        )
    };
    (now.since(*time) < DAY).then(|| finding("quarantined", text()))
}

/// Returns findings for the readings that were lost or contradicted within the last day.
pub(super) fn losses_and_conflicts(node: &Node, now: Utc) -> Vec<Finding> {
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
