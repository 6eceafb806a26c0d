//! Prints a [`Status`] as tables for a terminal.

use std::fmt;

use super::model::{Device, Finding, Node, State, Status};
use crate::time::{Utc, format_roughly};

/// The cells of a table row, and the findings to print below it.
type Line<'a, const N: usize> = ([String; N], &'a [Finding]);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.collector.verdict.findings {
            writeln!(f, "warning: {}\n", finding.text)?;
        }
        let ago = |time: Utc| format!("{} ago", format_roughly(self.now.since(time)));
        let unknown = || "-".to_owned();
        if !self.outputs.is_empty() {
            let outputs = self.outputs.iter().map(|output| {
                let cells = [
                    output.name.clone(),
                    output.state.clone(),
                    output.since.map_or_else(unknown, ago),
                    output.waiting.to_string(),
                    output.target.clone().unwrap_or_else(unknown),
                ];
                (cells, &output.findings[..])
            });
            let titles = ["OUTPUT", "STATE", "SINCE", "TO SEND", "TARGET"];
            table(f, titles, outputs.collect())?;
        }
        if self.gateways.is_empty() && self.nodes.is_empty() {
            return writeln!(f, "Nothing has arrived yet.");
        }
        let name = |device: &Device| format!("/{}/{}", device.site, device.name);
        let heard = |device: &Device| device.heard.map_or("never".into(), ago);

        let gateways = self.gateways.iter().map(|gateway| {
            let (device, report) = (
                &gateway.device,
                gateway.health.as_ref().map(|it| &it.report),
            );
            let is_behind = |it: &&Node| {
                it.device.site == device.site
                    && it.gateway.as_ref() == Some(&device.name)
                    && it.device.verdict.state != State::Unused
            };
            let duty = gateway
                .health
                .as_ref()
                .map(|it| it.hourly_airtime_s / it.hourly_budget_s);
            let cells = [
                name(device),
                device.verdict.state.name().into(),
                heard(device),
                self.nodes.iter().filter(is_behind).count().to_string(),
                report.map_or_else(unknown, |report| report.stats.backlog.to_string()),
                duty.map_or_else(unknown, |share| format!("{:.0} %", 100.0 * share)),
            ];
            (cells, &device.verdict.findings[..])
        });
        table(
            f,
            [
                "GATEWAY",
                "STATE",
                "HEARD",
                "NODES",
                "BACKLOG",
                "DUTY BUDGET USED",
            ],
            gateways.collect(),
        )?;

        let nodes = self.nodes.iter().map(|node| {
            let supply = node
                .health
                .as_ref()
                .and_then(|health| health.report.supply_mv);
            let latest =
                (node.sensor_streams()).find_map(|it| it.latest.as_ref().zip(it.latest_time));
            let cells = [
                name(&node.device),
                node.device.verdict.state.name().into(),
                heard(&node.device),
                node.gateway.clone().unwrap_or_else(unknown),
                node.rssi_dbm
                    .map_or_else(unknown, |rssi| format!("{rssi} dBm")),
                supply.map_or_else(unknown, |mv| format!("{:.2} V", f64::from(mv) / 1e3)),
                node.total(|stream| stream.stored).to_string(),
                node.total(|stream| stream.missing).to_string(),
                node.total(|stream| stream.lost).to_string(),
                latest.map_or_else(unknown, |(row, time)| {
                    format!("{}, {}", shortened(row.value.to_string()), ago(time))
                }),
            ];
            (cells, &node.device.verdict.findings[..])
        });
        let titles = [
            "NODE", "STATE", "HEARD", "GATEWAY", "SIGNAL", "SUPPLY", "STORED", "TO COME", "LOST",
            "LATEST",
        ];
        table(f, titles, nodes.collect())?;

        let count = |state| {
            self.nodes
                .iter()
                .filter(|node| node.device.verdict.state == state)
                .count()
        };
        let [well, warning, silent] = [State::Well, State::Warning, State::Silent].map(count);
        write!(
            f,
            "Nodes: {well} well, {warning} with a warning, {silent} silent"
        )?;
        match count(State::Unused) {
            0 => writeln!(f, "."),
            unused => writeln!(f, ", {unused} unused."),
        }
    }
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(24) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Prints a table with aligned columns, followed by an empty line.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    titles: [&str; N],
    lines: Vec<Line<'_, N>>,
) -> fmt::Result {
    let all = [vec![(titles.map(String::from), &[][..])], lines].concat();
    let widths: [usize; N] = std::array::from_fn(|column| {
        all.iter()
            .map(|(cells, _)| cells[column].len())
            .max()
            .unwrap_or(0)
    });
    for (cells, findings) in all {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(f, "{}", padded.collect::<String>().trim_end())?;
        for finding in findings {
            writeln!(f, "  - {}", finding.text)?;
        }
    }
    writeln!(f)
}
