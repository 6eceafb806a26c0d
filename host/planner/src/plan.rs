//! The figures of a plan. The names of the fields are the keys of `lora-icn plan --json`.

use std::collections::BTreeMap;

use capacity::{Estimate, NodeLoad, Site, Utilization};
use dsme_lora::{Band, SuperframeConfig};
use lora_icn_sim::summary::ScheduleSummary;
use lora_icn_sim::{NodeGroup, Scenario};
use serde::Serialize;

use crate::coverage;
use crate::error::PlanError;
use crate::power::NodePower;

/// The long-run figures of a scenario, without joining and faults. `Display` gives them as text for
/// people, and `Serialize` as the JSON of `lora-icn plan --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// The version of the JSON format.
    version: u32,
    /// A reminder of how the figures were obtained.
    method: &'static str,
    pub(crate) site: String,
    pub(crate) profile: &'static str,
    pub(crate) schedule: ScheduleSummary,
    /// The longest of the groups' worst delays.
    worst_delay_s: Option<f64>,
    node_power_mw: MeanAndMax,
    /// The battery life at the mean power.
    battery_days: f64,
    /// The battery life at the highest power.
    shortest_battery_days: f64,
    /// The time until the gateway's journal is worn out, while its collector is connected.
    pub(crate) gateway_flash_years: f64,
    /// The uplink band, then the common band.
    pub(crate) duty: [BandDuty; 2],
    /// The resources that limit the site, with the most heavily used first. That one runs out first
    /// as the load grows.
    pub(crate) limits: Vec<Limit>,
    pub(crate) groups: Vec<GroupPlan>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct MeanAndMax {
    pub mean: f64,
    pub max: f64,
}

/// The shares of the time for which radios transmit in one sub-band.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct BandDuty {
    pub band: &'static str,
    /// The legal limit for each radio.
    pub limit: f64,
    pub gateway: f64,
    pub busiest_node: f64,
}

/// A resource that limits the site.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Limit {
    pub name: &'static str,
    /// The share that is in use. 1 is full.
    pub used: f64,
}

/// The figures of the nodes of one `[[nodes]]` table.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct GroupPlan {
    pub count: usize,
    pub mode: &'static str,
    pub interval_s: f64,
    /// The link margin at the worst position that the table allows.
    pub margin_db: f64,
    /// The time from a sample or a request until the gateway has the reading, without loss or a
    /// queue.
    pub worst_delay_s: Option<f64>,
    pub power_mw: MeanAndMax,
    /// The parts of the mean power.
    pub power_by_cause_mw: BTreeMap<&'static str, f64>,
    /// The battery life at the mean power.
    pub battery_days: f64,
}

impl Plan {
    /// Works out the plan of a scenario.
    pub fn new(scenario: &Scenario) -> Result<Self, PlanError> {
        let schedule = scenario.schedule().ok_or(PlanError::Lorawan)?;
        let (site, energy) = (scenario.capacity_model(), scenario.energy_model());
        let estimate = Estimate::new(&site, schedule)?;
        coverage::check(scenario, site.spreading_factor)?;
        let gateway_flash_years = estimate.flash_years?;

        let nodes = site.nodes.iter().zip(&estimate.nodes);
        let powers = Vec::from_iter(nodes.map(|(node, load)| NodePower::new(energy, node, load)));
        let node_power_mw = MeanAndMax::of(&powers);
        let plan_group = |group: &NodeGroup| {
            let nodes = || group.nodes.clone();
            let (loads, powers) = (&estimate.nodes[nodes()], &powers[nodes()]);
            GroupPlan::new(scenario, group, site.spreading_factor, loads, powers)
        };
        Ok(Self {
            version: 1,
            method: "arithmetic on the schedule; energy is modelled",
            site: scenario.site().into(),
            profile: scenario.profile_name(),
            schedule: schedule.into(),
            worst_delay_s: worst_delay_s(&estimate.nodes),
            node_power_mw,
            battery_days: energy.battery_days(node_power_mw.mean),
            shortest_battery_days: energy.battery_days(node_power_mw.max),
            gateway_flash_years,
            duty: duty(&site, &estimate),
            limits: limits(&estimate.utilization),
            groups: scenario.node_groups().iter().map(plan_group).collect(),
        })
    }

    /// Returns the shell commands that give a gateway this profile and schedule. Fails, with the
    /// reason, if a board cannot run the schedule.
    pub fn gateway_settings(&self) -> Result<Vec<String>, &'static str> {
        let ScheduleSummary { sf, so, mo, bo, .. } = self.schedule;
        if self.schedule.symbol_s != SuperframeConfig::PAPER.symbol.as_secs_f64() {
            return Err("schedule.symbol: a board's symbol is always 1ms; leave it out");
        }
        let reduction = if self.schedule.cap_reduction {
            " cap-reduction"
        } else {
            ""
        };
        Ok(vec![
            format!("set profile {}", self.profile),
            format!("set sf {sf}"),
            format!("set schedule {so} {mo} {bo}{reduction}"),
        ])
    }
}

impl MeanAndMax {
    /// Summarizes the total power of at least one node.
    fn of(powers: &[NodePower]) -> Self {
        let totals = || powers.iter().map(NodePower::total_mw);
        Self {
            mean: totals().sum::<f64>() / powers.len() as f64,
            max: totals().fold(0.0, f64::max),
        }
    }
}

impl GroupPlan {
    fn new(
        scenario: &Scenario,
        group: &NodeGroup,
        spreading_factor: u8,
        loads: &[NodeLoad],
        powers: &[NodePower],
    ) -> Self {
        let power_mw = MeanAndMax::of(powers);
        let mut power_by_cause_mw = BTreeMap::new();
        for (cause, mw) in powers.iter().flat_map(|power| power.0) {
            *power_by_cause_mw.entry(cause).or_default() += mw / powers.len() as f64;
        }
        Self {
            count: group.nodes.len(),
            mode: group.mode,
            interval_s: group.interval.as_secs_f64(),
            margin_db: scenario.link_margin_db(group, spreading_factor),
            worst_delay_s: worst_delay_s(loads),
            power_mw,
            power_by_cause_mw,
            battery_days: scenario.energy_model().battery_days(power_mw.mean),
        }
    }
}

fn worst_delay_s(loads: &[NodeLoad]) -> Option<f64> {
    loads
        .iter()
        .filter_map(|it| it.worst_delay_s)
        .reduce(f64::max)
}

fn duty(site: &Site, estimate: &Estimate) -> [BandDuty; 2] {
    let duty = |band, gateway, busiest_node| BandDuty {
        band: site.region.sub_band(band).name,
        limit: site.duty_limit(band),
        gateway,
        busiest_node,
    };
    [
        duty(Band::Uplink, 0.0, estimate.busiest_node_duty),
        duty(Band::Common, estimate.gateway_duty, 0.0),
    ]
}

/// Names the limits, and sorts them with the fullest first.
fn limits(used: &Utilization) -> Vec<Limit> {
    let mut limits = [
        ("slots of the busiest node", used.busiest_node_slots),
        ("gateway's buffers for fragments", used.reassembly_buffers),
        ("slots of this schedule", used.schedule_slots),
        ("duty limit of the busiest node", used.busiest_node_duty),
        ("duty limit of the gateway", used.gateway_duty),
        ("gateway's table of nodes", used.node_table),
        ("gateway's serial line", used.serial_line),
    ]
    .map(|(name, used)| Limit { name, used });
    limits.sort_by(|a, b| b.used.total_cmp(&a.used));
    limits.into()
}
