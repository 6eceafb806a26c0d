//! Runs whole networks in virtual time through the crate's public API. The tests share one binary,
//! so that they are linked only once.

mod commands;
mod faults;
mod flash;
mod gateways;
mod live;
mod lorawan;
mod network;
mod paper;
mod recordings;
mod renames;
mod replay;
mod revocation;
mod scenarios;
mod security;
mod spares;
mod times;
mod timing;
mod updates;
mod uplink;
mod wear;

use lora_icn_sim::{Report, Scenario, ScenarioError, Summary, run};

/// A site with four push nodes and one pull node, which most tests start from.
const SMALL: &str = r#"
    duration = "3h"
    drain = "1h"
    nodes = [{ count = 4, jitter = "10s" }, { count = 1, mode = "pull", jitter = "10s" }]
"#;

fn parse(text: &str, settings: &[&str]) -> Result<Scenario, ScenarioError> {
    Scenario::parse(
        text,
        &Vec::from_iter(settings.iter().map(ToString::to_string)),
    )
}

fn report(text: &str, settings: &[&str]) -> Report {
    run(&parse(text, settings).unwrap(), |_| {}).unwrap()
}

fn simulate(text: &str, settings: &[&str]) -> Summary {
    report(text, settings).summary
}

/// Returns a run's output as bytes: `summary.json`, `readings.csv`, and a dump of the frames.
fn files(report: &Report) -> [Vec<u8>; 3] {
    let mut summary = Vec::new();
    report.write_summary(&mut summary).unwrap();
    let frames = report.frames().flat_map(|it| {
        let header = [
            it.start.as_micros(),
            it.frequency_hz.into(),
            it.spreading_factor.into(),
        ];
        (header.into_iter().flat_map(u64::to_le_bytes)).chain(it.bytes.iter().copied())
    });
    [summary, readings_csv(report).into(), frames.collect()]
}

fn readings_csv(report: &Report) -> String {
    let mut table = Vec::new();
    report.write_readings(&mut table).unwrap();
    String::from_utf8(table).unwrap()
}

fn is_legal(summary: &Summary) -> bool {
    summary
        .duty
        .iter()
        .all(|band| band.gateway.max(band.busiest_node) <= band.limit)
}

/// Asserts that every reading arrived once, with the right bytes and time, and that no duty limit,
/// flash rule or deadline was broken on the way.
#[track_caller]
fn assert_nothing_lost(summary: &Summary, what: &str) {
    let Summary {
        produced,
        delivered,
        duplicates,
        wrong,
        reused_names,
        flash,
        sample_time,
        ..
    } = summary;
    let short: Vec<_> = summary
        .nodes
        .iter()
        .filter(|node| node.delivered < node.produced)
        .map(|node| &node.name)
        .collect();
    assert!(
        *produced > 0 && delivered == produced,
        "{delivered} of {produced} delivered, short on {short:?}: {what}"
    );
    assert_eq!(
        (duplicates, wrong, reused_names),
        (&0, &0, &0),
        "duplicates, wrong, reused: {what}"
    );
    assert_eq!(sample_time.unknown, 0, "readings without a time: {what}");
    assert_eq!(sample_time.wrong, 0, "{sample_time:?}: {what}");
    assert!(
        sample_time.max_error_s.is_none_or(|error| error <= 1.0),
        "{sample_time:?}: {what}"
    );
    assert!(is_legal(summary), "{:?}: {what}", summary.duty);
    assert_eq!(
        flash.gateway.overwritten + flash.nodes.overwritten,
        0,
        "flash written twice: {what}"
    );
    assert_eq!(
        summary.counters["boards"]["late_commands"], 0,
        "late transmissions: {what}"
    );
}

/// Returns the start time in seconds and the bytes of each transmitted frame.
fn frames(report: &Report) -> Vec<(f64, &[u8])> {
    Vec::from_iter(report.frames().map(|it| (it.start.as_secs_f64(), it.bytes)))
}
