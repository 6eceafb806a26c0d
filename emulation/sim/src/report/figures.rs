//! Calculates the figures of the summary from the run's log and from the frames that the radio
//! channel has logged.

use std::ops::Range;

use micros::{Duration, Instant};

use super::statistics::{Distribution, ratio, rounded};
use super::{missing_nodes, sample_times, updates};
use crate::model::air::Air;
use crate::model::duty::{HOUR, bands};
use crate::run_log::{NodeLog, RunLog};
use crate::scenario::Scenario;
use crate::summary::{
    AirSummary, Duty, FlashSummary, FlashWear, Latency, NodeSummary, Power, ScheduleSummary,
    Summary, WaitError,
};

/// Returns the figures of a run. In `air`, node `i` has radio `i`, and the gateways' radios follow.
pub(super) fn summarise(scenario: &Scenario, log: &RunLog, air: &Air) -> Summary {
    let readings = &log.readings;
    let nodes = node_summaries(scenario, log);
    let latency = Distribution::of(readings.rows.iter().filter_map(|row| row.latency_s()));
    let waits = Distribution::of(log.wait_errors_s.iter().copied());
    let joins = Distribution::of(nodes.iter().filter_map(|node| node.joined_s));
    let power = Distribution::of(
        nodes
            .iter()
            .filter_map(|node| node.joined_s.and(node.power_mw)),
    );
    let hosts = log.transmissions.hosts();
    let packets: u64 = hosts
        .iter()
        .map(|(_, sent)| sent.interests + sent.data)
        .sum();
    let is_lorawan = scenario.schedule().is_none();
    Summary {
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
        schedule: scenario.schedule().map(ScheduleSummary::from),
        produced: readings.rows.len() as u64,
        delivered: latency.count() as u64,
        skipped: (log.counters.get("consumer"))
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
            count: waits.count(),
            min: waits.percentile(0),
            p99: waits.percentile(99),
        },
        sample_time: sample_times::evaluate(log, &scenario.clocks.collector, latency.count()),
        packets_per_item: ratio(packets as f64, readings.rows.len()),
        transmissions: log.transmissions,
        joined: joins.count(),
        unjoined: nodes.len() - joins.count(),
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
        duty: duty(scenario, air),
        flash: FlashSummary {
            gateway: total_wear(log.gateway_wear.values()),
            nodes: total_wear(log.nodes.iter().map(|node| &node.wear)),
        },
        updates: (log.updates.iter())
            .map(|it| updates::summarise(scenario, it, &log.nodes, &air.log))
            .collect(),
        commands: log.commands.clone(),
        fetches: log.fetches.clone(),
        nodes,
        counters: log.counters.clone(),
    }
}

fn node_summaries(scenario: &Scenario, log: &RunLog) -> Vec<NodeSummary> {
    let positions = scenario.node_positions();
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
            distance_m: (positions[index].0 - centre)
                .hypot(positions[index].1)
                .round(),
            joined_s: node
                .joined
                .map(|(at, _)| (at - Instant::ZERO).as_secs_f64()),
            refusal: node.refusal.map(|refusal| refusal.to_string()),
            unjoined_cause: (node.joined.is_none())
                .then(|| missing_nodes::unjoined_cause(scenario, index, node, positions[index])),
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
    let mut nodes: Vec<_> = log.nodes.iter().enumerate().map(summarise).collect();
    for row in &log.readings.rows {
        let node = &mut nodes[scenario.renames.series[row.id.0].node];
        node.produced += 1;
        node.delivered += u64::from(row.delivery.is_some());
    }
    nodes
}

/// Returns, for each sub-band that was used, the highest hourly duty cycle of any gateway and of
/// any node.
fn duty(scenario: &Scenario, air: &Air) -> Vec<Duty> {
    let nodes = 0..scenario.nodes.len();
    let gateways = nodes.end..nodes.end + scenario.gateway_instances.len();
    let share = |airtime: Duration| rounded(airtime.as_secs_f64() / HOUR.as_secs_f64());
    let busiest = |radios: &Range<usize>, band| {
        let peaks = radios.clone().map(|radio| air.duty_meter(radio).peak(band));
        share(peaks.max().unwrap_or_default())
    };
    let all = bands(scenario.region)
        .enumerate()
        .map(|(index, (band, limit))| Duty {
            band,
            limit: share(limit),
            gateway: busiest(&gateways, index),
            busiest_node: busiest(&nodes, index),
        });
    all.filter(|duty| duty.gateway + duty.busiest_node > 0.0)
        .collect()
}

/// Adds up the wear of several chips, and keeps the worst page of any.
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
