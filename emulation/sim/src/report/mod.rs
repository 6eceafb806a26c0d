//! What a run leaves behind.

pub(crate) mod errands;
mod files;
mod missing_nodes;
pub(crate) mod readings;
pub(crate) mod sample_times;
pub mod summary;
pub(crate) mod text;

use std::collections::BTreeMap;

use icn_dsme::Refusal;
use lora_icn_capture::keys::SessionKeys;
use micros::{Duration, Instant};

use self::errands::UpdateLog;
use self::readings::{ReadingId, Readings};
use self::sample_times::AssignedTime;
use self::summary::*;
use crate::model::air::{Air, Transmission};
use crate::model::duty::{BANDS, DutyMeter, HOUR};
use crate::model::energy::Usage;
use crate::scenario::Scenario;

/// The results of a run. Its `Display` form is a summary for people.
pub struct Report {
    pub summary: Summary,
    readings: Readings,
    /// Each node's names, without the number.
    /// Of each series of readings: its node's index, and its prefix.
    series: Vec<(usize, String)>,
    frames: Vec<Transmission>,
    sessions: Vec<SessionKeys>,
    /// A sentence for each replayed column that had to be rounded.
    roundings: Vec<String>,
    is_lorawan: bool,
    /// The consumers were outside the run.
    is_live: bool,
}

/// The log of one node.
#[derive(Clone, Default)]
pub(crate) struct NodeLog {
    /// When the node first registered, and its usage up to then.
    pub joined: Option<(Instant, Usage)>,
    /// The node's last refusal, unless it has registered since.
    pub refusal: Option<Refusal>,
    /// The node's usage up to the scenario's `duration`.
    pub usage: Usage,
    pub wear: FlashWear,
    /// The times at which the node joined and left multicast sessions, alternately.
    pub downloading: Vec<Instant>,
    /// The firmware version that the node last ran.
    pub firmware: Option<u32>,
    /// The number of calls of the application's methods.
    pub methods_run: u64,
    /// The number of requests to the node that were skipped.
    pub skipped: u64,
    /// The index of the gateway at which the node last registered.
    pub gateway: Option<usize>,
}

/// Everything that the simulator has observed in a run, except for the frames, which the channel
/// logs.
#[derive(Default)]
pub(crate) struct RunLog {
    pub readings: Readings,
    pub nodes: Vec<NodeLog>,
    /// The keys that nodes have held, in order of time.
    pub sessions: Vec<SessionKeys>,
    /// The wear of each gateway's flash, by the gateway's index.
    pub gateway_wear: BTreeMap<usize, FlashWear>,
    pub commands: Vec<CommandSummary>,
    pub fetches: Vec<FetchSummary>,
    pub updates: Vec<UpdateLog>,
    pub transmissions: Transmissions,
    /// For each WAIT, the promised time minus the reading's arrival at the gateway.
    pub wait_errors_s: Vec<f64>,
    /// The sample times that the collector has assigned to delivered readings.
    pub sample_times: Vec<(ReadingId, AssignedTime)>,
    /// The counters of each part of the network.
    pub counters: BTreeMap<&'static str, Counts>,
}

impl RunLog {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            nodes: vec![NodeLog::default(); scenario.nodes.len()],
            ..Self::default()
        }
    }

    /// Counts a request to a node if it was skipped. The counter appears in the summary even if it
    /// stays zero.
    pub fn skip_request(&mut self, node: usize, is_skipped: bool) {
        self.nodes[node].skipped += u64::from(is_skipped);
        self.count("consumer", [("requests_skipped", is_skipped)]);
    }

    /// Adds each named count to the counters of `part`.
    pub fn count<N: Into<u64>>(
        &mut self,
        part: &'static str,
        named: impl IntoIterator<Item = (&'static str, N)>,
    ) {
        let counts = self.counters.entry(part).or_default();
        for (name, count) in named {
            *counts.entry(name.into()).or_default() += count.into();
        }
    }
}

/// Values in ascending order.
struct Distribution(Vec<f64>);

impl Distribution {
    fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn mean(&self) -> Option<f64> {
        ratio(self.0.iter().sum(), self.0.len())
    }

    /// Returns a percentile by nearest rank. Percentile 0 is the minimum, and 100 the maximum.
    fn percentile(&self, percent: usize) -> Option<f64> {
        let rank = (self.0.len() * percent).div_ceil(100);
        self.0.get(rank.saturating_sub(1)).copied().map(rounded)
    }
}

/// Rounds a figure to six decimals.
fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

/// Returns `sum / count`, rounded, or `None` if `count` is zero.
fn ratio(sum: f64, count: usize) -> Option<f64> {
    (count > 0).then(|| rounded(sum / count as f64))
}

impl Report {
    /// In `air`, node `i` has radio `i`, and the gateways have those after them.
    pub(crate) fn new(scenario: &Scenario, record: RunLog, air: Air) -> Self {
        let readings = &record.readings;
        let nodes = node_summaries(scenario, &record);
        let latency = Distribution::of(readings.rows.iter().filter_map(|row| row.latency_s()));
        let waits = Distribution::of(record.wait_errors_s.iter().copied());
        let joins = Distribution::of(nodes.iter().filter_map(|node| node.joined_s));
        let power = Distribution::of(
            nodes
                .iter()
                .filter_map(|node| node.joined_s.and(node.power_mw)),
        );
        let hosts = record.transmissions.hosts();
        let packets: u64 = hosts
            .iter()
            .map(|(_, sent)| sent.interests + sent.data)
            .sum();
        let is_lorawan = scenario.schedule().is_none();
        let summary = Summary {
            version: 1,
            method: if is_lorawan {
                "a model of LoRaWAN class A, not a LoRaWAN stack; radio and energy are modelled"
            } else {
                "the LoRa-ICN stack in virtual time; radio, wires, flash and energy are modelled"
            },
            network: if is_lorawan { "lorawan" } else { "lora-icn" },
            profile: scenario.profile_name,
            seed: scenario.seed,
            duration_s: scenario.duration.as_secs_f64(),
            drain_s: scenario.drain.as_secs_f64(),
            schedule: scenario.schedule().map(schedule_used),
            produced: readings.rows.len() as u64,
            delivered: latency.0.len() as u64,
            skipped: (record.counters.get("consumer"))
                .and_then(|counts| counts.get("requests_skipped").copied())
                .unwrap_or(0),
            duplicates: readings.duplicates,
            redundant: readings.redundant,
            wrong: readings.rows.iter().filter(|row| row.is_wrong()).count() as u64
                + readings.unexpected.len() as u64,
            reused_names: readings.reused_names,
            latency_s: Latency {
                mean: latency.mean(),
                p50: latency.percentile(50),
                p95: latency.percentile(95),
                max: latency.percentile(100),
            },
            wait_error_s: WaitError {
                count: waits.0.len(),
                min: waits.percentile(0),
                p99: waits.percentile(99),
            },
            sample_time: sample_times::evaluate(
                &record,
                &scenario.clocks.collector,
                latency.0.len(),
            ),
            packets_per_item: ratio(packets as f64, readings.rows.len()),
            transmissions: record.transmissions,
            joined: joins.0.len(),
            unjoined: nodes.len() - joins.0.len(),
            last_join_s: joins.percentile(100),
            node_power_mw: Power {
                mean: power.mean(),
                max: power.percentile(100),
            },
            battery_days: power
                .mean()
                .map(|mw| rounded(scenario.energy.battery_days(mw))),
            air: AirSummary {
                frames: air.log.len(),
                collided: air.collided,
            },
            duty: duty(&air, nodes.len(), scenario.gateway_instances.len()),
            flash: FlashSummary {
                gateway: total_wear(record.gateway_wear.values()),
                nodes: total_wear(record.nodes.iter().map(|node| &node.wear)),
            },
            updates: (record.updates.iter())
                .map(|it| it.summary(scenario.spreading_factor, &record.nodes, &air.log))
                .collect(),
            commands: record.commands,
            fetches: record.fetches,
            nodes,
            counters: record.counters,
        };
        Self {
            summary,
            readings: record.readings,
            series: (scenario.renames.series.iter().enumerate())
                .map(|(index, series)| (series.node, scenario.series_prefix(index)))
                .collect(),
            frames: air.log,
            sessions: record.sessions,
            roundings: roundings(scenario),
            is_lorawan,
            is_live: false,
        }
    }

    pub(crate) fn into_live(mut self, reached: Duration) -> Self {
        self.summary.duration_s = self.summary.duration_s.min(reached.as_secs_f64());
        self.summary.drain_s = rounded(reached.as_secs_f64() - self.summary.duration_s);
        self.is_live = true;
        self.summary.method = "a live run: deliveries and wired packets are not seen; radio, flash and energy are modelled";
        self.summary.packets_per_item = None;
        self
    }
}

pub(crate) fn schedule_used(schedule: dsme_lora::Schedule) -> ScheduleSummary {
    let orders = schedule.config();
    ScheduleSummary {
        sf: orders.spreading_factor,
        so: orders.so,
        mo: orders.mo,
        bo: orders.bo,
        cap_reduction: orders.cap_reduction,
        symbol_s: orders.symbol.as_secs_f64(),
        slot_s: schedule.slot().as_secs_f64(),
        cycle_s: schedule.multisuperframe().as_secs_f64(),
        beacon_interval_s: schedule.beacon_interval().as_secs_f64(),
        slots: schedule.gts_count() as usize,
    }
}

/// Returns a sentence for each replayed column whose values had to be rounded.
fn roundings(scenario: &Scenario) -> Vec<String> {
    let tables = scenario.recordings.iter().enumerate();
    let rounded = tables.filter_map(|(table, recording)| {
        let decimals = -recording.as_ref().filter(|it| it.is_rounded)?.format.scale;
        Some(format!(
            "nodes[{table}].values are rounded to {decimals} decimals, to fit `payload`"
        ))
    });
    rounded.collect()
}

fn node_summaries(scenario: &Scenario, record: &RunLog) -> Vec<NodeSummary> {
    let places = scenario.node_positions();
    let summarise = |(index, node): (usize, &NodeLog)| {
        let joining = node.joined.map(|(_, usage)| usage);
        let usage = node.usage - joining.unwrap_or_default();
        let causes = scenario.energy.breakdown_mw(&usage).into_iter().flatten();
        let joining = joining.unwrap_or(node.usage);
        let join_mw = scenario.energy.power_mw(&joining).unwrap_or_default();
        let centre = scenario.gateway_instances[scenario.nodes[index].near_gateway].position_m;
        NodeSummary {
            name: Scenario::node_name(index),
            mode: scenario.nodes[index].mode.name(),
            distance_m: (places[index].0 - centre).hypot(places[index].1).round(),
            joined_s: node
                .joined
                .map(|(at, _)| (at - Instant::ZERO).as_secs_f64()),
            refusal: node.refusal.map(|refusal| refusal.to_string()),
            unjoined_cause: (node.joined.is_none())
                .then(|| missing_nodes::unjoined_cause(scenario, index, node, places[index])),
            produced: 0,
            delivered: 0,
            skipped: node.skipped,
            window_s: usage.elapsed.as_secs_f64(),
            transmit_s: usage.transmit.as_secs_f64(),
            receive_s: usage.receive.as_secs_f64(),
            standby_s: usage.standby.as_secs_f64(),
            wake_ups: usage.wake_ups,
            power_mw: scenario.energy.power_mw(&usage).map(rounded),
            power_by_cause_mw: causes.map(|(cause, mw)| (cause, rounded(mw))).collect(),
            join_energy_mj: rounded(join_mw * joining.elapsed.as_secs_f64()),
            flash_erases: node.wear.erases,
            gateway: node
                .gateway
                .map(|index| scenario.gateway_instances[index].name.to_string()),
            firmware: node.firmware,
            methods_run: node.methods_run,
        }
    };
    let mut nodes: Vec<_> = record.nodes.iter().enumerate().map(summarise).collect();
    for row in &record.readings.rows {
        let node = &mut nodes[scenario.renames.series[row.id.0].node];
        node.produced += 1;
        node.delivered += u64::from(row.delivery.is_some());
    }
    nodes
}

/// Returns the busiest hours in each sub-band that nodes or gateways have used.
fn duty(air: &Air, nodes: usize, gateways: usize) -> Vec<Duty> {
    let share = |airtime: Duration| rounded(airtime.as_secs_f64() / HOUR.as_secs_f64());
    let peaks: Vec<_> = (0..nodes + gateways)
        .map(|radio| air.duty_meter(radio))
        .map(DutyMeter::peaks)
        .collect();
    let busiest = |peaks: &[[Duration; _]], band: usize| {
        share(
            peaks
                .iter()
                .map(|peaks| peaks[band])
                .max()
                .unwrap_or_default(),
        )
    };
    let bands = BANDS.iter().enumerate().map(|(index, band)| Duty {
        band: band.name,
        limit: share(band.budget),
        gateway: busiest(&peaks[nodes..], index),
        busiest_node: busiest(&peaks[..nodes], index),
    });
    bands
        .filter(|duty| duty.gateway + duty.busiest_node > 0.0)
        .collect()
}

fn total_wear<'a>(chips: impl Iterator<Item = &'a FlashWear>) -> FlashWear {
    chips.fold(FlashWear::default(), |sum, wear| FlashWear {
        words: sum.words + wear.words,
        erases: sum.erases + wear.erases,
        worst_page: sum.worst_page.max(wear.worst_page),
        torn: sum.torn + wear.torn,
        overwritten: sum.overwritten + wear.overwritten,
        stuck_bits: sum.stuck_bits + wear.stuck_bits,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let sample = Distribution::of((1..=20).rev().map(f64::from));
        assert_eq!(
            [0, 50, 95, 99, 100].map(|p| sample.percentile(p).unwrap()),
            [1.0, 10.0, 19.0, 20.0, 20.0]
        );
        assert_eq!(sample.mean(), Some(10.5));
        assert_eq!(Distribution::of([]).percentile(50), None);
    }
}
