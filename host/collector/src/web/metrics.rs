//! Renders `/metrics` in Prometheus's text format. Each table below lists the metrics of one kind
//! of item.

use std::sync::atomic::Ordering::Relaxed;

use crate::counters::{Counters, OutputCounters};
use crate::reading::health::{GatewayReport, LatestReport, NodeReport, Report};
use crate::status::model::{Device, Node, OutputStatus, State, Status, Stream};
use crate::time::seconds;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A metric's name without the common prefix, its help text, and the function that reads it from a
/// `T`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const COLLECTOR: &[Metric<Counters>] = &[
    ("triggers_total", "Readings that gateways offered.", |it| {
        Some(it.sum_over_sinks(|sink| sink.triggers) as f64)
    }),
    (
        "triggers_abandoned_total",
        "Offers whose reading never came.",
        |it| Some(it.sum_over_sinks(|sink| sink.abandoned.saturating_add(sink.overloaded)) as f64),
    ),
    (
        "bad_packets_total",
        "Packets that were malformed or had a wrong digest.",
        |it| Some(it.sum_over_sinks(|sink| sink.malformed.saturating_add(sink.damaged)) as f64),
    ),
    (
        "unauthentic_total",
        "Offers and readings refused because their signature was missing or wrong.",
        |it| Some(it.sum_over_sinks(|sink| sink.unauthentic) as f64),
    ),
    (
        "overruled_total",
        "Readings refused because a gateway signed in place of their node, or the node is revoked.",
        |it| Some(it.sum_over_sinks(|sink| sink.overruled) as f64),
    ),
    (
        "not_readings_total",
        "Arrivals that were not readings.",
        |it| Some(it.malformed.load(Relaxed) as f64),
    ),
    (
        "unstored_total",
        "Arrivals left unacknowledged because they could not be stored.",
        |it| Some(it.unstored.load(Relaxed) as f64),
    ),
    (
        "store_failing",
        "1 if the last write to the database failed.",
        |it| Some(it.cannot_store.load(Relaxed).into()),
    ),
    ("links_down", "Forwarders that cannot be reached.", |it| {
        Some(it.links_down().into())
    }),
];

const OUTPUT: &[Metric<OutputStatus>] = &[
    ("up", "1 if it takes what the collector sends.", |it| {
        Some((it.state == "well").into())
    }),
    (
        "failing",
        "1 if the last attempt to send to it failed.",
        |it| Some((it.state == "failing").into()),
    ),
    (
        "waiting",
        "Readings and reports that it has still to take.",
        |it| Some(it.waiting as f64),
    ),
];

const STREAM: &[Metric<Stream>] = &[
    ("readings_stored_total", "Readings stored.", |it| {
        Some(it.stored as f64)
    }),
    (
        "readings_redundant_total",
        "Second arrivals, discarded.",
        |it| Some(it.redundant as f64),
    ),
    (
        "readings_conflicting_total",
        "Arrivals that contradict a stored reading.",
        |it| Some(it.conflicts as f64),
    ),
    (
        "readings_missing",
        "Readings known to exist that are still to come.",
        |it| Some(it.missing as f64),
    ),
    (
        "readings_lost",
        "Readings overwritten on the node before they arrived.",
        |it| Some(it.lost as f64),
    ),
    (
        "reading_timestamp_seconds",
        "When the latest reading was sampled.",
        |it| Some(seconds(it.latest_time?.0)),
    ),
    (
        "reading_value",
        "The latest reading, in its stream's unit.",
        |it| it.latest.as_ref()?.value.decoded.number(),
    ),
];

const DEVICE: &[Metric<Device>] = &[
    (
        "silent",
        "1 if it has not been heard for too long, or is listed and has never been heard.",
        |it| Some((it.verdict.state == State::Silent).into()),
    ),
    ("warning", "1 if it is heard but needs attention.", |it| {
        Some((it.verdict.state == State::Warning).into())
    }),
    ("heard_timestamp_seconds", "When it was last heard.", |it| {
        Some(seconds(it.heard?.0))
    }),
    ("unused", "1 if it is out of service on purpose.", |it| {
        Some((it.verdict.state == State::Unused).into())
    }),
];

const NODE: &[Metric<Node>] = &[
    ("rssi_dbm", "Signal strength at the gateway.", |it| {
        it.rssi_dbm.map(f64::from)
    }),
    ("snr_db", "Signal-to-noise ratio at the gateway.", |it| {
        it.snr_db.map(f64::from)
    }),
    (
        "readings_quarantined",
        "Readings in quarantine because trust.toml objects to them.",
        |it| Some(it.quarantined as f64),
    ),
];

const NODE_HEALTH: &[Metric<NodeReport>] = &[
    ("supply_volts", "Supply voltage.", |it| {
        Some(f64::from(it.supply_mv?) / 1e3)
    }),
    (
        "missed_beacons_total",
        "Beacons missed since its last restart.",
        |it| Some(it.missed_beacons.into()),
    ),
    (
        "sensor_failures_total",
        "Failed samples since its last restart.",
        |it| Some(it.sensor_failures.into()),
    ),
];

const GATEWAY_HEALTH: &[Metric<GatewayReport>] =
    &[("nodes", "Registered nodes.", |it| Some(it.nodes.into()))];

/// Returns the metrics that the health reports of both nodes and gateways provide.
fn health<T: Report>() -> [Metric<LatestReport<T>>; 5] {
    [
        ("boots_total", "How often it has started.", |it| {
            Some(it.report.stats().boot.into())
        }),
        (
            "uptime_seconds",
            "Time since its last restart, at its last report.",
            |it| Some(it.report.stats().uptime_s),
        ),
        (
            "backlog",
            "Readings that it holds and that are not acknowledged.",
            |it| Some(it.report.stats().backlog.into()),
        ),
        (
            "hourly_airtime_seconds",
            "Time spent transmitting in an hour.",
            |it| Some(it.hourly_airtime_s),
        ),
        (
            "hourly_budget_seconds",
            "The legal limit of that time.",
            |it| Some(it.hourly_budget_s),
        ),
    ]
}

/// Renders all metrics. Label values are names of sites, devices, streams and outputs, none of
/// which needs escaping.
pub(crate) fn render(status: &Status, counters: &Counters) -> String {
    let labels =
        |kind, device: &Device| format!(r#"site="{}",{kind}="{}""#, device.site, device.name);
    let nodes = status
        .nodes
        .iter()
        .map(|node| (labels("node", &node.device), node));
    let gateways = status
        .gateways
        .iter()
        .map(|it| (labels("gateway", &it.device), it));
    let streams = nodes.clone().flat_map(|(node, it)| {
        it.sensor_streams()
            .map(move |it| (format!(r#"{node},stream="{}""#, it.name), it))
    });
    let node_health = nodes
        .clone()
        .filter_map(|(labels, it)| Some((labels, it.health.as_ref()?)));
    let gateway_health = gateways
        .clone()
        .filter_map(|(labels, it)| Some((labels, it.health.as_ref()?)));
    let outputs = status.outputs.iter().filter(|it| it.state != "off");
    let outputs = outputs.map(|it| (format!(r#"output="{}""#, it.name), it));
    [
        families("output_", OUTPUT, outputs),
        families("", COLLECTOR, [(String::new(), counters)]),
        counters
            .outputs
            .iter()
            .map(|it| output_totals(it))
            .collect(),
        families("", STREAM, streams),
        families(
            "node_",
            DEVICE,
            nodes.clone().map(|(labels, it)| (labels, &it.device)),
        ),
        families("node_", NODE, nodes),
        families("node_", &health(), node_health.clone()),
        families(
            "node_",
            NODE_HEALTH,
            node_health.map(|(labels, it)| (labels, &it.report)),
        ),
        families(
            "gateway_",
            DEVICE,
            gateways.map(|(labels, it)| (labels, &it.device)),
        ),
        families("gateway_", &health(), gateway_health.clone()),
        families(
            "gateway_",
            GATEWAY_HEALTH,
            gateway_health.map(|(labels, it)| (labels, &it.report)),
        ),
    ]
    .concat()
}

/// Renders the totals of one queued output, in metrics that are named after it.
fn output_totals(output: &OutputCounters) -> String {
    let accepted = format!("Messages that the {} acknowledged.", output.server);
    let totals = [
        ("published_total", accepted.as_str(), &output.published),
        (
            "failures_total",
            "Failed attempts to publish.",
            &output.failures,
        ),
    ];
    String::from_iter(totals.map(|(name, help, count)| {
        let samples = [("", count.load(Relaxed) as f64)];
        family(&format!("{}_{name}", output.name), help, samples)
    }))
}

/// Renders each of `metrics`, with one sample for each labelled item that has a value for it.
fn families<'a, T: 'a>(
    prefix: &str,
    metrics: &[Metric<T>],
    items: impl IntoIterator<Item = (String, &'a T)>,
) -> String {
    let items = Vec::from_iter(items);
    String::from_iter(metrics.iter().map(|(name, help, read)| {
        let samples = (items.iter()).filter_map(|(labels, it)| Some((labels.as_str(), read(it)?)));
        family(&format!("{prefix}{name}"), help, samples)
    }))
}

/// Renders one metric. It is a counter if its name ends in `_total`, and otherwise a gauge.
fn family<'a>(name: &str, help: &str, samples: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let name = format!("lora_icn_{name}");
    let mut text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    for (labels, value) in samples {
        text += &match labels {
            "" => format!("{name} {value}\n"),
            _ => format!("{name}{{{labels}}} {value}\n"),
        };
    }
    text
}
