//! Formats a report as text for people.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use capacity::FLASH_ENDURANCE;

use super::missing_nodes;
use crate::summary::{Duty, Summary, format_seconds};

fn format_optional_seconds(seconds: Option<f64>) -> String {
    seconds.map_or("-".into(), format_seconds)
}

/// Writes a headline, and then each section that is not empty. `rounding_notes` are further lines
/// for the section on sensors. A live run (`is_live`) has no figures of delivery.
pub(super) fn write(
    f: &mut Formatter<'_>,
    summary: &Summary,
    rounding_notes: &[String],
    is_live: bool,
) -> fmt::Result {
    let length = format_seconds(summary.duration_s);
    if summary.schedule.is_none() {
        write!(
            f,
            "LoRaWAN class A (a model), {length}, seed {}",
            summary.seed
        )?;
    } else {
        write!(
            f,
            "LoRa-ICN, {} profile, {length}, seed {}",
            summary.profile, summary.seed
        )?;
    }
    let sections = [
        ("Schedule", schedule(summary)),
        ("Nodes", nodes(summary)),
        (
            "Readings",
            if is_live {
                vec![format!("{} sampled", summary.produced)]
            } else {
                readings(summary)
            },
        ),
        ("Sensors", [rounding_notes, &sensors(summary)].concat()),
        ("Commands", commands(summary)),
        ("Updates", updates(summary)),
        ("Intruders", intruders(summary)),
        ("Latency", latency(summary)),
        ("WAIT", waits(summary)),
        ("Sample time", sample_time(summary)),
        ("Packets", packets(summary)),
        ("Duty", duty(summary)),
        ("Power", power(summary)),
        ("Flash", flash(summary)),
    ];
    writeln!(f, "{}", missing_nodes::headline(summary))?;
    for (title, lines) in sections {
        for (index, line) in lines.iter().enumerate() {
            writeln!(f, "  {:12} {line}", if index == 0 { title } else { "" })?;
        }
    }
    Ok(())
}

fn schedule(summary: &Summary) -> Vec<String> {
    Vec::from_iter(summary.schedule.as_ref().map(ToString::to_string))
}

fn nodes(summary: &Summary) -> Vec<String> {
    let last = summary
        .last_join_s
        .map(|at| format!(", the last after {}", format_seconds(at)));
    let mut lines = vec![format!(
        "{} of {} joined{}",
        summary.joined,
        summary.nodes.len(),
        last.unwrap_or_default()
    )];
    lines.extend(missing_nodes::lines(summary));
    lines
}

fn readings(summary: &Summary) -> Vec<String> {
    let Summary {
        produced,
        delivered,
        duplicates,
        wrong,
        reused_names,
        ..
    } = summary;
    let delivery = missing_nodes::delivery(summary);
    let mut lines = vec![format!(
        "{delivery}, {duplicates} duplicates, {wrong} wrong"
    )];
    if delivered < produced || summary.skipped > 0 {
        lines.extend(shortfall(summary));
    }
    if *reused_names > 0 {
        lines.push(format!("{reused_names} names were used for a second value"));
    }
    lines
}

/// Returns a counter, or zero if the run has no such counter.
fn counter(summary: &Summary, part: &str, name: &str) -> u64 {
    let count = summary
        .counters
        .get(part)
        .and_then(|counts| counts.get(name));
    count.copied().unwrap_or(0)
}

fn sensors(summary: &Summary) -> Vec<String> {
    let failures = (summary.counters.get("node")).and_then(|node| node.get("sensor_failures"));
    let line = |count| format!("{count} samples gave no value");
    Vec::from_iter(failures.filter(|count| **count > 0).map(line))
}

fn commands(summary: &Summary) -> Vec<String> {
    let mut outcomes = BTreeMap::<_, usize>::new();
    for command in &summary.commands {
        *outcomes
            .entry(command.outcome.as_deref().unwrap_or("unfinished"))
            .or_default() += 1;
    }
    let delays = summary
        .commands
        .iter()
        .filter_map(|it| Some(it.reached_s? - it.at_s));
    let slowest = delays
        .reduce(f64::max)
        .map(|delay| format!("the slowest reached its node in {}", format_seconds(delay)));
    let fetches = &summary.fetches;
    let fetched = fetches.iter().filter(|it| it.name.is_some()).count();
    let fetches = (!fetches.is_empty())
        .then(|| format!("nodes fetched {fetched} of {} names", fetches.len()));
    let counts = outcomes
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"));
    counts.chain(slowest).chain(fetches).collect()
}

fn updates(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for it in &summary.updates {
        let within = it
            .received_s
            .map(|at| format!(" within {}", format_seconds(at)));
        lines.push(format!(
            "{} of {} bytes reached {} nodes{}, for {:.2} times the airtime of sending it once",
            it.kind,
            it.bytes,
            it.received,
            within.unwrap_or_default(),
            it.airtime_s / it.once_s
        ));
        let mut statuses = BTreeMap::<_, usize>::new();
        it.nodes
            .values()
            .for_each(|status| *statuses.entry(status).or_default() += 1);
        lines.extend(
            statuses
                .iter()
                .map(|(status, count)| format!("{count}: {status}")),
        );
        lines.extend(it.error.clone());
    }
    lines
}

fn intruders(summary: &Summary) -> Vec<String> {
    if !summary.counters.contains_key("intruders") {
        return Vec::new();
    }
    let sum = |parts: &[&str], name| -> u64 {
        parts.iter().map(|part| counter(summary, part, name)).sum()
    };
    let macs = &["gateway_mac", "node_mac"];
    vec![
        format!(
            "sent {} frames and {} packets",
            sum(&["intruders"], "frames"),
            sum(&["intruders"], "packets")
        ),
        format!(
            "refusals: {} unauthentic frames, {} replays, {} unauthentic packets, {} steps of \
             joining, {} false gateways",
            sum(macs, "unauthentic"),
            sum(macs, "replays"),
            sum(&["gateway", "sink", "consumer"], "unauthentic"),
            sum(&macs[..1], "refused_associations")
                + sum(macs, "refused_handshakes")
                + sum(&["gateway"], "failed_handshakes"),
            sum(&["node"], "false_gateways")
        ),
    ]
}

/// Returns a line for each known reason why readings did not arrive.
fn shortfall(summary: &Summary) -> Vec<String> {
    let count = |part, name| counter(summary, part, name);
    let causes = [
        (
            count("at_end", "node_backlog") + count("at_end", "gateway_backlog"),
            "were still in flash at the end, health reports included: lengthen `drain`",
        ),
        (
            count("node", "overwritten")
                + count("node", "queue_overflows")
                + count("lorawan", "queue_full"),
            "found their node's log or queue full",
        ),
        (
            count("gateway", "dropped_fragments"),
            "fragments were dropped by the gateway",
        ),
        (count("consumer", "requests_failed"), "requests failed"),
        (
            summary.skipped,
            "requests were skipped while an earlier one was unanswered",
        ),
    ];
    let causes = causes
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, cause)| format!("{count} {cause}"));
    let spent = summary
        .duty
        .iter()
        .find(|duty| (0.9..=1.0).contains(&(duty.gateway.max(duty.busiest_node) / duty.limit)));
    causes
        .chain(spent.map(|duty| format!("the duty limit of {} was reached", duty.band)))
        .collect()
}

fn latency(summary: &Summary) -> Vec<String> {
    let latency = summary.latency_s;
    let [p50, p95, max] = [latency.p50, latency.p95, latency.max].map(format_optional_seconds);
    Vec::from_iter(latency.mean.map(|mean| {
        format!(
            "mean {}, median {p50}, 95 % within {p95}, longest {max}",
            format_seconds(mean)
        )
    }))
}

fn waits(summary: &Summary) -> Vec<String> {
    let waits = summary.wait_error_s;
    Vec::from_iter(waits.min.zip(waits.p99).map(|(min, p99)| {
        let early = if min < 0.0 {
            format!("the earliest by {}", format_seconds(-min))
        } else {
            "none".into()
        };
        format!(
            "{} replies; 99 % at most {} late; too early: {early}",
            waits.count,
            format_seconds(p99.max(0.0))
        )
    }))
}

fn sample_time(summary: &Summary) -> Vec<String> {
    let times = summary.sample_time;
    let kinds = [
        times
            .max_error_s
            .map(|error| format!("{} within {}", times.exact, format_seconds(error))),
        times.max_estimate_error_s.map(|error| {
            format!(
                "{} estimated, within {}",
                times.estimated,
                format_seconds(error)
            )
        }),
        (times.bounded > 0).then(|| format!("{} of those only between wide bounds", times.bounded)),
        (times.wrong > 0).then(|| format!("{} WRONG", times.wrong)),
        (times.unknown > 0).then(|| format!("{} unknown", times.unknown)),
    ];
    let line = kinds.into_iter().flatten().collect::<Vec<_>>().join("; ");
    Vec::from_iter((times.exact + times.estimated > 0).then_some(line))
}

fn packets(summary: &Summary) -> Vec<String> {
    let per_item = summary.packets_per_item.map(|total| {
        let hosts = summary.transmissions.hosts().map(|(host, sent)| {
            format!(
                "{host} {:.1}",
                (sent.interests + sent.data) as f64 / summary.produced as f64
            )
        });
        format!("{total:.1} a reading: {}", hosts.join(", "))
    });
    let air = format!(
        "{} frames on the air, {} of them in collisions",
        summary.air.frames, summary.air.collided
    );
    per_item.into_iter().chain([air]).collect()
}

fn duty(summary: &Summary) -> Vec<String> {
    let line = |duty: &Duty| {
        let verdict = if duty.gateway.max(duty.busiest_node) > duty.limit {
            "OVER the limit of"
        } else {
            "limit"
        };
        format!(
            "{}: gateway {:.2} %, busiest node {:.2} % of an hour ({verdict} {} %)",
            duty.band,
            duty.gateway * 100.0,
            duty.busiest_node * 100.0,
            duty.limit * 100.0
        )
    };
    summary.duty.iter().map(line).collect()
}

fn power(summary: &Summary) -> Vec<String> {
    let power = summary.node_power_mw;
    let life = format_optional_seconds(summary.battery_days.map(|days| days * 86_400.0));
    Vec::from_iter(power.mean.zip(power.max).map(|(mean, max)| {
        format!("mean {mean:.3} mW a node, highest {max:.3} mW; {life} on a battery (modelled)")
    }))
}

fn flash(summary: &Summary) -> Vec<String> {
    let boards = [
        ("gateway", summary.flash.gateway),
        ("nodes", summary.flash.nodes),
    ];
    let run_s = summary.duration_s + summary.drain_s;
    let lines = boards
        .into_iter()
        .filter(|(_, wear)| wear.erases > 0)
        .map(|(board, wear)| {
            let line = format!(
                "{board}: {} page erases, at most {} of one page",
                wear.erases, wear.worst_page
            );
            // The lifetime is extrapolated only once a page has been erased three times. Fewer
            // erases are too small a sample of the rate of wear.
            match wear.worst_page {
                ..3 => line,
                erases => format!(
                    "{line}; worn out in {} (modelled)",
                    format_seconds(run_s * FLASH_ENDURANCE / f64::from(erases))
                ),
            }
        });
    lines.collect()
}
