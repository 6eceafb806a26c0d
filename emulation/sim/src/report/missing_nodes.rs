//! Describes the nodes whose problems do not show in the percentage of delivered readings. A node
//! that never joined produced nothing, and a node that did not answer had its requests skipped.

use std::collections::BTreeMap;

use micros::Duration;

use crate::model::propagation::Position;
use crate::run_log::NodeLog;
use crate::scenario::Scenario;
use crate::summary::{NodeSummary, Summary};

/// The most node names on one line of the summary.
const NAMES_PER_LINE: usize = 12;

/// Returns why the node at `position` never joined, as far as the simulator can tell.
pub(crate) fn unjoined_cause(
    scenario: &Scenario,
    index: usize,
    node: &NodeLog,
    position: Position,
) -> String {
    let (gateways, sf) = (scenario.gateway_positions(), scenario.spreading_factor);
    match node.refusal {
        Some(refusal) => format!("refused: {refusal}"),
        None if scenario.propagation.margin_db(position, &gateways, sf) < 0.0 => {
            format!("out of range of every gateway at SF{sf}")
        }
        None if node.usage.elapsed == Duration::ZERO
            || scenario.nodes[index].start >= scenario.end() =>
        {
            "switched off".into()
        }
        None => "in range, but still trying when the run ended".into(),
    }
}

/// Returns what the summary's first line adds about nodes that never joined.
pub(crate) fn headline(summary: &Summary) -> String {
    let unjoined = summary.nodes.iter().filter(|node| node.joined_s.is_none());
    let names = Vec::from_iter(unjoined.map(|node| node.name.as_str()));
    let (count, all) = (names.len(), summary.nodes.len());
    match count {
        0 => String::new(),
        1..=NAMES_PER_LINE => format!(
            ": {count} of {all} nodes never joined ({})",
            names.join(", ")
        ),
        _ => format!(": {count} of {all} nodes never joined, named below"),
    }
}

/// Returns lines that name the nodes which never joined, joined too late, were refused later or had
/// requests skipped, grouped by cause.
pub(crate) fn lines(summary: &Summary) -> Vec<String> {
    let cause_of = |node: &NodeSummary| match (&node.unjoined_cause, &node.refusal, node.joined_s) {
        (Some(cause), ..) => Some(format!("never joined, {cause}")),
        (_, Some(refusal), _) => Some(format!("joined, and later refused: {refusal}")),
        (.., Some(at)) if at >= summary.duration_s => {
            Some("joined too late for any reading".into())
        }
        _ if node.skipped > 0 => {
            Some("answered too late or not at all, so requests were skipped".into())
        }
        _ => None,
    };
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for node in &summary.nodes {
        if let Some(cause) = cause_of(node) {
            groups.entry(cause).or_default().push(&node.name);
        }
    }
    let mut lines = Vec::new();
    for (cause, names) in groups {
        lines.push(format!("{} {cause}:", names.len()));
        let rows = names.chunks(NAMES_PER_LINE);
        lines.extend(rows.map(|names| format!("  {}", names.join(", "))));
    }
    lines
}

/// Describes how many readings arrived. A percentage is given only if every node joined in time,
/// because it would mislead otherwise.
pub(crate) fn delivery(summary: &Summary) -> String {
    let (delivered, due) = (summary.delivered, summary.produced + summary.skipped);
    let is_in_time = |node: &&NodeSummary| node.joined_s.is_some_and(|at| at < summary.duration_s);
    let (present, all) = (
        summary.nodes.iter().filter(is_in_time).count(),
        summary.nodes.len(),
    );
    // The share is rounded down, so that 100 % means every reading.
    let share = match (delivered * 10_000).checked_div(due) {
        _ if present < all => format!(" from only {present} of the {all} nodes"),
        Some(share) => format!(" ({} %)", share as f64 / 100.0),
        None => String::new(),
    };
    format!("{delivered} of {due} delivered{share}")
}
