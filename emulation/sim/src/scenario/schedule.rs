//! `[schedule]`, and the choice of what it leaves out.

use dsme_lora::{MAX_PAYLOAD, Needs, NoRoom, Orders, Schedule, ScheduleError, fits};
use micros::Duration;

use super::error::{ScenarioError, problem};
use super::keys::Keys;
use super::values::{duration_in, show, switch, whole};
use super::{Role, Scenario};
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
    fn candidates(&self, spreading_factor: u8) -> Vec<Orders> {
        let from = |given: Option<u8>, least| {
            (least..=MAX_ORDER).filter(move |order| given.is_none_or(|given| given == *order))
        };
        let symbol = self.symbol.unwrap_or(Orders::PAPER.symbol);
        let mut candidates = Vec::new();
        for cap_reduction in self
            .cap_reduction
            .map_or(vec![false, true], |given| vec![given])
        {
            for so in from(self.so, 0) {
                for mo in from(self.mo, so) {
                    let orders = |bo| Orders {
                        symbol,
                        so,
                        mo,
                        bo,
                        cap_reduction,
                        spreading_factor,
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

/// The schedule nearest to chapter 6's in which every node gets its slots.
///
/// Slots that hold the longest frame count first, then a cycle in which a pull node can answer
/// each request, then a CAP in every superframe, which nodes join through, then
/// a beacon in every cycle. The `paper` profile then holds on to its slot length,
/// and `default` to its cycle.
pub fn choose(scenario: &Scenario, given: &Given) -> Result<Schedule, ScenarioError> {
    let remoteness = |orders: &Orders| {
        let (so, mo) = (
            orders.so.abs_diff(Orders::PAPER.so),
            orders.mo.abs_diff(Orders::PAPER.mo),
        );
        let distance = if scenario.profile_name == "paper" {
            (so, mo)
        } else {
            (mo, so)
        };
        (
            orders.cap_reduction,
            given.bo.map_or(orders.bo - orders.mo, |_| 0),
            distance,
        )
    };
    let mut candidates = given.candidates(scenario.spreading_factor);
    candidates.sort_by_key(remoteness);
    let mut schedules: Vec<_> = candidates
        .iter()
        .filter_map(|&orders| Schedule::new(orders).ok())
        .collect();
    let pulled = scenario
        .nodes
        .iter()
        .filter(|node| node.role == Role::Pull && scenario.profile.custody);
    let request_gap = pulled
        .map(|node| node.traffic.interval)
        .min()
        .unwrap_or(Duration::MAX);
    schedules.sort_by_key(|schedule| {
        (
            MAX_PAYLOAD - schedule.max_payload(),
            schedule.cycle() > request_gap,
        )
    });

    let mut best: Option<(usize, NoRoom)> = None;
    for schedule in schedules {
        match admit(scenario, &schedule) {
            Ok(()) => return check_first_slots(scenario, schedule),
            Err(failure) if best.is_none_or(|(admitted, _)| failure.0 > admitted) => {
                best = Some(failure)
            }
            Err(_) => {}
        }
    }
    Err(match best {
        Some((admitted, reason)) => no_room(scenario, given, admitted, reason),
        None => impossible(
            given,
            Schedule::new(candidates[0])
                .err()
                .unwrap_or(ScheduleError::Orders),
        ),
    })
}

/// If not all nodes fit, how many do, and why the next does not.
fn admit(scenario: &Scenario, schedule: &Schedule) -> Result<(), (usize, NoRoom)> {
    let attempt = |needs: &[Needs]| {
        let mut asked = 0;
        fits(schedule, needs.iter().copied().inspect(|_| asked += 1))
            .map_err(|reason| (asked - 1, reason))
    };
    let mut needs = scenario.needs(schedule);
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
        .at(node.key("first_slot"))),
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

fn no_room(scenario: &Scenario, given: &Given, admitted: usize, reason: NoRoom) -> ScenarioError {
    let (node, sf) = (&scenario.nodes[admitted], scenario.spreading_factor);
    let (limits, free) = match given.keys().join(", ") {
        keys if keys.is_empty() => (format!("at SF{sf}"), String::new()),
        keys => (
            format!("at SF{sf} with the given {keys}"),
            format!(", or leave out {keys}"),
        ),
    };
    let lower_sf = if sf > 7 { ", or lower radio.sf" } else { "" };
    if reason == NoRoom::Slots {
        let cause = format!(
            "impossible schedule: only {admitted} of the {} nodes get slots {limits}",
            scenario.nodes.len()
        );
        let remedy = format!(
            "use fewer nodes, a longer interval or max_delay, or a smaller payload{lower_sf}{free}"
        );
        return problem(cause, remedy).at(node.key("count"));
    }
    let (key, need) = match node.max_delay {
        Some(delay) if delay <= node.traffic.interval => {
            ("max_delay", format!("a slot every {}", show(delay)))
        }
        _ => (
            "interval",
            format!(
                "{} bytes every {}",
                node.payload,
                show(node.traffic.interval)
            ),
        ),
    };
    let cause = format!("impossible schedule: no cycle {limits} is short enough for {need}");
    problem(
        cause,
        format!("lengthen interval and max_delay (31s unless given){lower_sf}{free}"),
    )
    .at(node.key(key))
}
