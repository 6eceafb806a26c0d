//! Runs a schedule, and checks each of the system's promises against what the simulator observed
//! outside the protocol.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lora_icn_sim::summary::Duty;
use lora_icn_sim::{Report, Scenario, Summary, run};
use toml::{Table, Value};

use super::draw::PROBE_S;

/// How long a reading may still be on its node although nothing has gone wrong.
const IN_TRANSIT_S: f64 = 1800.0;

/// How far a node's clock may have drifted by the end of a command's lifetime.
const LIFETIME_SLACK_S: f64 = 1.0;

/// A promise that a run has broken.
#[derive(Clone, Debug)]
pub(crate) struct BrokenPromise {
    pub promise: &'static str,
    detail: String,
}

impl fmt::Display for BrokenPromise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken: {}: {}", self.promise, self.detail)
    }
}

fn require(
    holds: bool,
    promise: &'static str,
    detail: impl fmt::Debug,
) -> Result<(), BrokenPromise> {
    match holds {
        true => Ok(()),
        false => Err(broken(promise, detail)),
    }
}

fn broken(promise: &'static str, detail: impl fmt::Debug) -> BrokenPromise {
    let detail = format!("{detail:?}");
    BrokenPromise { promise, detail }
}

/// One of the schedule's faults.
struct Fault<'a> {
    kind: &'a str,
    at_s: f64,
    table: &'a Value,
}

impl Fault<'_> {
    /// Returns whether the fault affects this node.
    fn affects(&self, node: &str) -> bool {
        let is_named = |nodes: &Value| nodes.as_str() == Some(node);
        self.table.get("gateways").is_none() && self.table.get("nodes").is_none_or(is_named)
    }

    /// Returns whether the fault destroys the node's board or revokes its key.
    fn ends(&self, node: &str) -> bool {
        matches!(self.kind, "node-replace" | "revoke") && self.affects(node)
    }
}

/// Runs a schedule, and returns the first promise that it breaks.
pub(crate) fn check(schedule: &Table) -> Result<(), BrokenPromise> {
    let scenario = Scenario::parse(&schedule.to_string(), &[]);
    let scenario = scenario.map_err(|error| broken("the scenario is valid", error))?;
    let report = catch_unwind(AssertUnwindSafe(|| run(&scenario, |_| {})))
        .map_err(|panic| broken("nothing panics", panic.downcast_ref::<String>()))?
        .map_err(|error| broken("the run comes to its end", error))?;
    let faults = schedule["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|table| Fault {
            kind: table["kind"].as_str().unwrap(),
            at_s: humantime::parse_duration(table["at"].as_str().unwrap())
                .unwrap()
                .as_secs_f64(),
            table,
        });
    let faults = Vec::from_iter(faults);
    values_and_times(&report.summary)?;
    delivery(&report, &faults)?;
    commands(&report.summary, &faults)?;
    updates(&report.summary)?;
    boards(&report.summary)
}

fn values_and_times(summary: &Summary) -> Result<(), BrokenPromise> {
    require(
        summary.duplicates == 0,
        "each reading is stored once",
        summary.duplicates,
    )?;
    require(summary.wrong == 0, "readings are unchanged", summary.wrong)?;
    require(
        summary.reused_names == 0,
        "a name has one value",
        summary.reused_names,
    )?;
    let times = summary.sample_time;
    require(
        times.wrong + times.unknown == 0,
        "each reading has a true time",
        times,
    )
}

/// Checks that every reading arrived, unless it was lost together with the board that held it.
fn delivery(report: &Report, faults: &[Fault<'_>]) -> Result<(), BrokenPromise> {
    let mut table = Vec::new();
    report.write_readings(&mut table).unwrap();
    for row in csv::Reader::from_reader(&table[..]).records() {
        let row = row.unwrap();
        let (produced_s, node) = (row[1].parse::<f64>().unwrap(), &row[5]);
        let (is_delivered, is_sampled) = (!row[2].is_empty(), !row[3].is_empty());
        let took_it_along = |end: &Fault<'_>| {
            let is_repeated = end.table.get("every").is_some();
            let was_held_up = faults.iter().filter(|it| it.at_s <= end.at_s).count() > 1;
            let was_there = produced_s <= end.at_s || end.kind == "revoke" || is_repeated;
            // A reading that is requested from a destroyed board is never sampled.
            !is_sampled || (was_there && (was_held_up || produced_s + IN_TRANSIT_S >= end.at_s))
        };
        let is_excused = faults.iter().any(|it| it.ends(node) && took_it_along(it));
        require(is_delivered || is_excused, "each reading arrives", &row)?;
    }
    Ok(())
}

fn commands(summary: &Summary, faults: &[Fault<'_>]) -> Result<(), BrokenPromise> {
    for it in &summary.commands {
        require(it.ran_s.len() <= 1, "a command runs at most once", it)?;
        let deadline = it.at_s + it.lifetime_s + LIFETIME_SLACK_S;
        let is_in_time = it.reached_s.is_none_or(|at| at <= deadline);
        require(is_in_time, "no command runs past its lifetime", it)?;
        // A setting is stored at once, but appears in `ran_s` only when the node has joined again.
        let has_run = !it.ran_s.is_empty();
        let is_true = match it.status {
            Some("applied" | "failed") => has_run || (it.method == "set" && it.reached_s.is_some()),
            Some("refused" | "expired" | "withdrawn") => !has_run,
            _ => true,
        };
        require(is_true, "a command's outcome is true", it)?;
        let is_revoked = faults
            .iter()
            .any(|f| f.kind == "revoke" && f.affects(&it.node));
        if it.at_s == f64::from(PROBE_S) && !is_revoked {
            require(
                it.status == Some("applied"),
                "no node stays out of reach",
                it,
            )?;
        }
        let is_due = it.at_s < f64::from(PROBE_S);
        require(
            it.status.is_some() || !is_due,
            "a command comes to an outcome",
            it,
        )?;
    }
    Ok(())
}

fn updates(summary: &Summary) -> Result<(), BrokenPromise> {
    for (node, it) in summary.updates.iter().flat_map(|it| &it.results) {
        let is_true = match it.reported {
            Some(true) => it.had_it || it.took_it,
            Some(false) => !it.took_it,
            None => it.word.is_some() || !it.took_it,
        };
        require(is_true, "an update's report is true", (node, it))?;
    }
    Ok(())
}

fn boards(summary: &Summary) -> Result<(), BrokenPromise> {
    let is_legal = |band: &Duty| band.gateway.max(band.busiest_node) <= band.limit;
    require(
        summary.duty.iter().all(is_legal),
        "every sliding hour is legal",
        &summary.duty,
    )?;
    let overwritten = summary.flash.gateway.overwritten + summary.flash.nodes.overwritten;
    require(
        overwritten == 0,
        "no word of flash is written twice",
        summary.flash,
    )?;
    let late = summary.counters["boards"]["late_commands"];
    require(late == 0, "no transmission is late", late)
}
