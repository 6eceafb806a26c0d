//! Whole networks in virtual time, through the crate's public API. They share one binary, which
//! keeps linking short.

mod lorawan;
mod scenarios;

use lora_icn_sim::{Report, Scenario, ScenarioError, Summary, run};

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

/// `summary.json`, `readings.csv` and `air.pcap`.
fn files(report: &Report) -> [Vec<u8>; 3] {
    let folder = tempfile::tempdir().unwrap();
    report.write(folder.path()).unwrap();
    ["summary.json", "readings.csv", "air.pcap"]
        .map(|name| std::fs::read(folder.path().join(name)).unwrap())
}

fn is_legal(summary: &Summary) -> bool {
    summary
        .duty
        .iter()
        .all(|band| band.gateway.max(band.busiest_node) <= band.limit)
}
