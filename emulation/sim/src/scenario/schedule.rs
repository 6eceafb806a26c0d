//! `[schedule]`, and the choice of what it leaves out.

use dsme_lora::{
    AllocationError, GtsRequirements, MAX_PAYLOAD, Schedule, ScheduleError, SuperframeConfig,
    check_capacity_at,
};
use icn_dsme::{Load, WaitPolicy};
use micros::Duration;

use super::error::{ScenarioError, problem};
use super::keys::Keys;
use super::values::{duration_in, format_duration, switch, whole};
use super::{NodeMode, NodeSpec, Scenario};
use crate::Plan;
use crate::model::random::{Purpose, Random};

const MAX_ORDER: u8 = 14;

/// Whether slots suffice can depend on who joins first, so this many random orders must fit too.
const JOIN_ORDERS: usize = 8;

pub struct Given {
    symbol: Option<Duration>,
    so: Option<u8>,
    mo: Option<u8>,
    bo: Option<u8>,
    cap_reduction: Option<bool>,
}

pub fn read(keys: &mut Keys) -> Given {
    let given = Given {
        symbol: keys.get(
            "symbol",
            duration_in(Duration::from_micros(100)..=Duration::from_millis(65)),
        ),
        so: keys.get("so", whole(0..=MAX_ORDER)),
        mo: keys.get("mo", whole(0..=MAX_ORDER)),
        bo: keys.get("bo", whole(0..=MAX_ORDER)),
        cap_reduction: keys.get("cap_reduction", switch),
    };
    let (so, mo, bo) = (("so", given.so), ("mo", given.mo), ("bo", given.bo));
    for ((low_key, low), (high_key, high)) in [(so, mo), (mo, bo), (so, bo)] {
        if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
            let cause = format!("{low} is above schedule.{high_key}, which is {high}");
            keys.refuse(
                low_key,
                problem(
                    cause,
                    "keep so <= mo <= bo, or leave them out to have them chosen",
                ),
            );
        }
    }
    given
}

impl Given {
    /// Every set of orders that agrees with what was given.
    fn candidates(&self, spreading_factor: u8, secured: bool) -> Vec<SuperframeConfig> {
        let from = |given: Option<u8>, least| {
            (least..=MAX_ORDER).filter(move |order| given.is_none_or(|given| given == *order))
        };
        let symbol = self.symbol.unwrap_or(SuperframeConfig::PAPER.symbol);
        let mut candidates = Vec::new();
        for cap_reduction in self
            .cap_reduction
            .map_or(vec![false, true], |given| vec![given])
        {
            for so in from(self.so, 0) {
                for mo in from(self.mo, so) {
                    let orders = |bo| SuperframeConfig {
                        symbol,
                        so,
                        mo,
                        bo,
                        cap_reduction,
                        spreading_factor,
                        secured,
                    };
                    candidates.extend(from(self.bo, mo).map(orders));
                }
            }
        }
        candidates
    }

    fn keys(&self) -> Vec<&'static str> {
        let keys = [
            self.so.map(|_| "schedule.so"),
            self.mo.map(|_| "schedule.mo"),
            self.bo.map(|_| "schedule.bo"),
            self.cap_reduction.map(|_| "schedule.cap_reduction"),
            self.symbol.map(|_| "schedule.symbol"),
        ];
        keys.into_iter().flatten().collect()
    }
}

/// Why a schedule does not do for a node.
#[derive(Clone, Copy)]
enum Misfit {
    Slots,
    /// No slot can come as often as these needs ask.
    Cycle(GtsRequirements),
    /// The share of the time for which it would have to send.
    Duty(f64),
}

/// The schedule nearest to chapter 6's in which every node gets its slots.
///
/// Slots that hold the longest frame count first, then a cycle in which a pull node answers in
/// time, then frequent CAPs, which nodes join through, then a beacon in every cycle. The
/// `paper` profile then holds on to its slot length, and `default` to its cycle. A schedule that
/// would wear out the gateway's flash is passed over for a later one that is as good on the first
/// two counts.
pub fn choose(scenario: &Scenario, given: &Given) -> Result<Schedule, ScenarioError> {
    let remoteness = |orders: &SuperframeConfig| {
        let (so, mo) = (
            orders.so.abs_diff(SuperframeConfig::PAPER.so),
            orders.mo.abs_diff(SuperframeConfig::PAPER.mo),
        );
        let distance = if scenario.profile_name == "paper" {
            (so, mo)
        } else {
            (mo, so)
        };
        let cap_rarity = given.cap_reduction.is_none() && orders.cap_reduction;
        let cap_rarity = cap_rarity.then_some(orders.mo - orders.so);
        (
            cap_rarity,
            given.bo.map_or(orders.bo - orders.mo, |_| 0),
            distance,
        )
    };
    let mut candidates = given.candidates(scenario.spreading_factor, scenario.profile.secured);
    candidates.sort_by_key(remoteness);
    let mut schedules: Vec<_> = candidates
        .iter()
        .filter_map(|&orders| Schedule::new(orders).ok())
        .collect();
    let has_any = !schedules.is_empty();
    schedules.retain(|schedule| {
        scenario
            .gateway_instances
            .iter()
            .all(|it| it.placement.fits(schedule))
    });
    if has_any && schedules.is_empty() {
        let cause =
            "impossible schedule: a cycle has fewer superframes than there are beacon slots";
        return Err(problem(cause, "raise schedule.mo, or lower schedule.so").at("gateways"));
    }
    let request_gap = longest_pull_cycle(scenario);
    let shortfall = |schedule: &Schedule| {
        (
            MAX_PAYLOAD - schedule.max_payload(),
            schedule.multisuperframe() > request_gap,
        )
    };
    schedules.sort_by_key(shortfall);

    let mut best: Option<(usize, Misfit)> = None;
    for (at, schedule) in schedules.iter().enumerate() {
        match admit(scenario, schedule) {
            Ok(()) => {
                let lasting = (schedules[at..].iter())
                    .take_while(|it| shortfall(it) == shortfall(schedule))
                    .filter(|&it| it == schedule || admit(scenario, it).is_ok())
                    .find(|&&it| !Plan::wears_out(scenario, it));
                return check_first_slots(scenario, *lasting.unwrap_or(schedule));
            }
            Err(failure) if best.is_none_or(|(admitted, _)| failure.0 > admitted) => {
                best = Some(failure)
            }
            Err(_) => {}
        }
    }
    Err(match best {
        Some((admitted, misfit)) => no_room(scenario, given, admitted, misfit),
        None => impossible(
            given,
            Schedule::new(candidates[0])
                .err()
                .unwrap_or(ScheduleError::Orders),
        ),
    })
}

/// The longest cycle in which pull nodes answer each request, and within a constant WAIT.
fn longest_pull_cycle(scenario: &Scenario) -> Duration {
    let wait = match scenario.profile.wait {
        WaitPolicy::Constant(wait) if scenario.consumer.options.delay_aware => wait,
        _ => Duration::MAX,
    };
    let cycle = |node: &NodeSpec| match scenario.profile.custody {
        true => node.traffic.interval.min(wait),
        false => wait,
    };
    let pulled = scenario
        .nodes
        .iter()
        .filter(|node| node.mode == NodeMode::Pull);
    pulled.map(cycle).min().unwrap_or(Duration::MAX)
}

/// If not all nodes fit, how many do, and why the next does not.
fn admit(scenario: &Scenario, schedule: &Schedule) -> Result<(), (usize, Misfit)> {
    let attempt = |needs: &[GtsRequirements]| {
        // Any one gateway may have to carry them all.
        let mut asked = 0;
        let outcome = scenario.gateway_instances.iter().try_for_each(|station| {
            asked = 0;
            check_capacity_at(
                station.placement,
                schedule,
                needs.iter().copied().inspect(|_| asked += 1),
            )
        });
        outcome.map_err(|reason| match reason {
            AllocationError::GapTooShort => (asked - 1, Misfit::Cycle(needs[asked - 1])),
            _ => (asked - 1, Misfit::Slots),
        })
    };
    let mut needs = scenario.needs(schedule);
    let over_duty = |(index, node): (usize, &NodeSpec)| {
        let ppm =
            Load::check_duty(node.load_on_air().as_slice(), &scenario.profile, schedule).err()?;
        Some((index, ppm as f64 / 1e6))
    };
    if let Some((index, duty)) = scenario.nodes.iter().enumerate().find_map(over_duty) {
        attempt(&needs[..index])?;
        return Err((index, Misfit::Duty(duty)));
    }
    attempt(&needs)?;
    // Not from the scenario's seed: every seed is to get the same schedule.
    let mut random = Random::new(0, Purpose::Host, 0);
    (0..JOIN_ORDERS).try_for_each(|_| {
        needs.sort_by_cached_key(|_| random.bits());
        attempt(&needs)
    })
}

fn check_first_slots(scenario: &Scenario, schedule: Schedule) -> Result<Schedule, ScenarioError> {
    let count = schedule.gts_count();
    match scenario
        .nodes
        .iter()
        .find(|node| node.first_slot.is_some_and(|slot| slot >= count))
    {
        Some(node) => Err(problem(
            format!("the cycle has {count} slots"),
            format!("give 0 to {}", count - 1),
        )
        .at(node.key_path("first_slot"))),
        None => Ok(schedule),
    }
}

fn impossible(given: &Given, error: ScheduleError) -> ScenarioError {
    let text = error.to_string();
    let (cause, remedy) = text.split_once("; ").unwrap_or((&text, "change it"));
    problem(
        format!("impossible schedule: {cause}"),
        format!("{remedy}, or leave [schedule] out to have it chosen"),
    )
    .at(given.keys().join(", "))
}

fn no_room(scenario: &Scenario, given: &Given, admitted: usize, misfit: Misfit) -> ScenarioError {
    let (node, sf) = (&scenario.nodes[admitted], scenario.spreading_factor);
    let mut limits = format!("at SF{sf}");
    let mut others = String::from(if sf > 7 { ", or lower radio.sf" } else { "" });
    if let keys @ [_, ..] = &given.keys()[..] {
        limits += &format!(" with the given {}", keys.join(", "));
        others += &format!(", or leave out {}", keys.join(", "));
    }
    let load = format!(
        "{} bytes every {}",
        node.payload,
        format_duration(node.traffic.interval)
    );
    let (key, cause, remedy) = match misfit {
        Misfit::Slots => (
            "count",
            format!(
                "only {admitted} of the {} nodes get slots {limits}",
                scenario.nodes.len()
            ),
            "use fewer nodes, a longer interval or max_delay, or a smaller payload",
        ),
        Misfit::Cycle(GtsRequirements {
            downlink_gap: Some(delay),
            uplink_gap: up,
            ..
        }) if up.is_none_or(|gap| delay <= gap) => (
            "max_delay",
            format!(
                "no cycle {limits} is short enough for a downlink slot every {}",
                format_duration(delay)
            ),
            "give a longer max_delay",
        ),
        Misfit::Cycle(_) => (
            "interval",
            format!("no cycle {limits} is short enough for {load}"),
            "lengthen the interval, or use a smaller payload",
        ),
        Misfit::Duty(duty) => (
            "interval",
            format!(
                "{load} need {:.2} % of a node's time {limits}, and its duty limit leaves {:.2} %",
                duty * 100.0,
                Load::usable_duty_ppm(dsme_lora::region::DEFAULT) as f64 / 1e4
            ),
            "lengthen the interval, use a smaller payload, or set mac.duty_limit = false",
        ),
    };
    problem(
        format!("impossible schedule: {cause}"),
        format!("{remedy}{others}"),
    )
    .at(node.key_path(key))
}
