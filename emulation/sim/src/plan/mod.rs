//! What a scenario will cost, by arithmetic: no run, and no protocol code but the slot allocator.

mod chance;
mod flash;
mod link;
mod node;
mod text;
mod uplink;

use std::collections::BTreeMap;

use dsme_lora::radio::MAX_FRAME;
use dsme_lora::{Band, GtsAllocation, IdleListening, Schedule};
use icn_dsme::Mapping;
use serde::Serialize;

use self::node::{Activity, Neighbours, Node};
use self::uplink::{REASSEMBLIES, Sending};
use crate::scenario::{NodeMode, Scenario};
use crate::summary::ScheduleSummary;

/// What the gateway sends up its serial line to push a reading, besides the value, if Data is
/// signed and if not.
const PUSH_BYTES: [f64; 2] = [560.0, 300.0];

/// The gateway's frames for one node that joins, in an open and in a secured network: how many have
/// a payload, its mean length, and how many are acknowledgements.
const JOINING: [(f64, usize, f64); 2] = [(3.0, 15, 4.0), (6.0, 55, 8.0)];

/// The long-run figures of a scenario, leaving out joining and faults. Its `Display` form is for
/// people. `docs/performance.md` defines each field.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    version: u32,
    method: &'static str,
    site: String,
    profile: &'static str,
    schedule: ScheduleSummary,
    worst_delay_s: Option<f64>,
    node_power_mw: Spread,
    /// At the mean power, and at the highest.
    battery_days: f64,
    shortest_battery_days: f64,
    /// Until the gateway's journal is worn out, while its collector is connected.
    gateway_flash_years: f64,
    duty: [Duty; 2],
    /// The fullest first: it is the one that binds as the load grows.
    limits: Vec<Limit>,
    groups: Vec<Group>,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Spread {
    mean: f64,
    max: f64,
}

impl Spread {
    fn of(values: impl ExactSizeIterator<Item = f64>) -> Self {
        let count = values.len().max(1) as f64;
        let (sum, max) = values.fold((0.0, 0.0), |(sum, max), it| (sum + it, it.max(max)));
        Self {
            mean: sum / count,
            max,
        }
    }
}

/// Shares of the time.
#[derive(Clone, Copy, Debug, Serialize)]
struct Duty {
    band: &'static str,
    limit: f64,
    gateway: f64,
    busiest_node: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Limit {
    name: &'static str,
    /// 1 is full.
    used: f64,
}

/// The nodes of one `[[nodes]]` table.
#[derive(Clone, Debug, Serialize)]
struct Group {
    count: usize,
    mode: &'static str,
    interval_s: f64,
    /// Above the sensitivity of the receiver, at the worst place that the table allows.
    margin_db: f64,
    worst_delay_s: Option<f64>,
    power_mw: Spread,
    /// Of the mean.
    power_by_cause_mw: BTreeMap<&'static str, f64>,
    battery_days: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    #[error("network: LoRaWAN has no schedule to plan; use `lora-icn sim`")]
    Lorawan,
    #[error("mapping: a plan covers nodes that push or are pulled in slots; use `lora-icn sim`")]
    Mapping,
    #[error("radio.loss: a plan covers losses of up to 50 %; use `lora-icn sim`")]
    Loss,
    /// A line for each group that no gateway is sure to hear.
    #[error("{0}")]
    OutOfRange(String),
    /// The years that the gateway's journal would last.
    #[error(
        "nodes: these readings would wear out the gateway's flash in {0} years, and it must last \
         {least}; use fewer nodes, a longer interval or max_delay, or a smaller payload",
        least = flash::LEAST_YEARS
    )]
    Wear(String),
    /// The journal would last long enough with a prompt collector, but not over these wires.
    #[error(
        "wire: over this uplink the collector acknowledges so late that the gateway's flash would \
         wear out in {years} years, and it must last {least}; run the collector next to the \
         gateway, use a longer interval, or keep to {safe_nodes} such nodes. A longer cycle \
         (schedule.mo) also helps if it is over ten times the round trip",
        least = flash::LEAST_YEARS
    )]
    UplinkWear { years: String, safe_nodes: usize },
}

impl Plan {
    pub fn new(scenario: &Scenario) -> Result<Self, PlanError> {
        Self::on(scenario, scenario.schedule().ok_or(PlanError::Lorawan)?)
    }

    /// Whether this schedule would wear out the gateway's flash even with a prompt collector.
    pub(crate) fn wears_out(scenario: &Scenario, schedule: Schedule) -> bool {
        matches!(Self::on(scenario, schedule), Err(PlanError::Wear(_)))
    }

    fn on(scenario: &Scenario, schedule: Schedule) -> Result<Self, PlanError> {
        let (profile, energy) = (&scenario.profile, &scenario.energy);
        if profile.mapping != Mapping::SLOTS || profile.mac.listen_in_cap || profile.mac.indirect {
            return Err(PlanError::Mapping);
        }
        if scenario.propagation.loss > 0.5 {
            return Err(PlanError::Loss);
        }
        link::check(scenario)?;
        let leases = dsme_lora::allocate_all(&schedule, scenario.needs(&schedule).into_iter());
        let node = |(spec, lease): (_, Result<_, _>)| Node {
            scenario,
            schedule,
            spec,
            lease: lease.unwrap_or(GtsAllocation::NONE),
        };
        let nodes: Vec<_> = scenario.nodes.iter().zip(leases).map(node).collect();
        let highest_gts = nodes
            .iter()
            .filter_map(|it| Some(it.lease.uplink()?.index()))
            .max()
            .filter(|_| profile.mac.beacon_acks);
        let beacon = IdleListening::new(schedule, GtsAllocation::NONE).beacon_airtime(highest_gts);
        let beacons = beacon.as_secs_f64() / schedule.beacon_interval().as_secs_f64();
        let spare = budget(scenario, Band::Common) - beacons;
        let (answers, bytes, acks) = JOINING[usize::from(profile.secured)];
        let airtime = |len| schedule.payload_airtime(len).as_secs_f64();
        let joining = (answers * airtime(bytes) + acks * airtime(0)) / spare;
        let is_cut = |packet: &Sending| packet.frames > 1.0;
        let fragmenting = [Node::reading, Node::report]
            .map(|packet| nodes.iter().map(packet).filter(is_cut).count());
        let activities = |served| {
            let neighbours = Neighbours {
                highest_gts,
                served,
                fragmenting,
                joining,
            };
            Vec::from_iter(nodes.iter().map(|it| it.activity(neighbours)))
        };
        let requests: f64 = activities(1.0).iter().map(|it| it.downlink).sum();
        let activities = activities((spare / requests).min(1.0));
        let causes = |(node, activity): (&Node<'_>, _)| {
            (energy.breakdown_mw(&node.usage(activity))).unwrap_or_default()
        };
        let causes: Vec<_> = nodes.iter().zip(&activities).map(causes).collect();
        let powers: Vec<f64> = (causes.iter())
            .map(|it| it.iter().map(|(_, mw)| mw).sum())
            .collect();

        let mut first = 0;
        let group = |nodes: &[Node<'_>]| {
            let power_mw = Spread::of(powers[first..][..nodes.len()].iter().copied());
            let mut power_by_cause_mw = BTreeMap::new();
            for (cause, mw) in causes[first..][..nodes.len()].iter().flatten() {
                *power_by_cause_mw.entry(*cause).or_default() += mw / nodes.len() as f64;
            }
            first += nodes.len();
            Group {
                count: nodes.len(),
                mode: nodes[0].spec.mode.name(),
                interval_s: nodes[0].spec.traffic.interval.as_secs_f64(),
                margin_db: link::margin_db(scenario, nodes[0].spec, scenario.spreading_factor),
                worst_delay_s: nodes.iter().filter_map(Node::worst_delay).reduce(f64::max),
                power_mw,
                power_by_cause_mw,
                battery_days: energy.battery_days(power_mw.mean),
            }
        };
        let groups: Vec<_> = nodes
            .chunk_by(|a, b| a.spec.group == b.spec.group)
            .map(group)
            .collect();

        let [uplink, common] =
            [Band::Uplink, Band::Common].map(|band| schedule.region().sub_band(band).name);
        let limit = |band: Band| band.hourly_limit().as_secs_f64() / 3600.0;
        let duty = [
            Duty {
                band: uplink,
                limit: limit(Band::Uplink),
                gateway: 0.0,
                busiest_node: Spread::of(activities.iter().map(|it| it.uplink.airtime)).max,
            },
            Duty {
                band: common,
                limit: limit(Band::Common),
                gateway: beacons + requests,
                busiest_node: 0.0,
            },
        ];
        let node_power_mw = Spread::of(powers.iter().copied());
        Ok(Self {
            version: 1,
            method: "arithmetic on the schedule; energy is modelled",
            site: scenario.site().into(),
            profile: scenario.profile_name,
            schedule: schedule.into(),
            worst_delay_s: groups
                .iter()
                .filter_map(|it| it.worst_delay_s)
                .reduce(f64::max),
            node_power_mw,
            battery_days: energy.battery_days(node_power_mw.mean),
            shortest_battery_days: energy.battery_days(node_power_mw.max),
            gateway_flash_years: flash::years(scenario, &nodes, &activities)?,
            limits: limits(scenario, &nodes, &activities, &duty),
            duty,
            groups,
        })
    }

    /// The lines that give a gateway's shell this profile and schedule, or else what a board lacks.
    pub fn gateway_settings(&self) -> Result<Vec<String>, &'static str> {
        let ScheduleSummary {
            sf,
            so,
            mo,
            bo,
            cap_reduction,
            symbol_s,
            ..
        } = self.schedule;
        if symbol_s != dsme_lora::SuperframeConfig::PAPER.symbol.as_secs_f64() {
            return Err("schedule.symbol: a board's symbol is always 1ms; leave it out");
        }
        let reduction = if cap_reduction { " cap-reduction" } else { "" };
        Ok(vec![
            format!("set profile {}", self.profile),
            format!("set sf {sf}"),
            format!("set schedule {so} {mo} {bo}{reduction}"),
        ])
    }
}

/// The share of the time that the duty ledger of `docs/mac.md` lets a radio send for.
fn budget(scenario: &Scenario, band: Band) -> f64 {
    if !scenario.profile.mac.duty_limit {
        return 1.0;
    }
    let limit = band.hourly_limit();
    let bucket = (limit / 16).max(dsme_lora::airtime(scenario.spreading_factor, MAX_FRAME));
    (limit - limit / 50 - bucket).as_secs_f64() / 3600.0
}

/// What the gateway sends up its serial line to push a value of this length.
fn push_bytes(scenario: &Scenario, value: usize) -> f64 {
    PUSH_BYTES[usize::from(!scenario.profile.secured)] + value as f64
}

fn limits(
    scenario: &Scenario,
    nodes: &[Node<'_>],
    activities: &[Activity],
    duty: &[Duty; 2],
) -> Vec<Limit> {
    let slots = nodes
        .iter()
        .map(|it| it.lease.gts_usage() / f64::from(it.schedule.gts_count()));
    let pushed = |(node, activity): (&Node<'_>, &Activity)| {
        let exchanges = if node.spec.mode == NodeMode::Pull {
            2.0
        } else {
            1.0
        };
        activity.readings * exchanges * push_bytes(scenario, node.spec.payload.into())
    };
    let serial_bits = 10.0 * nodes.iter().zip(activities).map(pushed).sum::<f64>();
    let usable = |band: Band, duty: &Duty| budget(scenario, band).min(duty.limit);
    let mut limits = [
        (
            "slots of the busiest node",
            Spread::of(activities.iter().map(|it| it.slot_load)).max,
        ),
        (
            "gateway's buffers for fragments",
            activities.iter().map(|it| it.reassembly).sum::<f64>() / REASSEMBLIES as f64,
        ),
        ("slots of this schedule", slots.sum()),
        (
            "duty limit of the busiest node",
            duty[0].busiest_node / usable(Band::Uplink, &duty[0]),
        ),
        (
            "duty limit of the gateway",
            duty[1].gateway / usable(Band::Common, &duty[1]),
        ),
        (
            "gateway's table of nodes",
            nodes.len() as f64 / lora_icn_gateway::MAX_NODES as f64,
        ),
        (
            "gateway's serial line",
            scenario
                .gateway
                .serial
                .baud
                .map_or(0.0, |baud| serial_bits / f64::from(baud)),
        ),
    ]
    .map(|(name, used)| Limit { name, used });
    limits.sort_by(|a, b| b.used.total_cmp(&a.used));
    limits.into()
}
