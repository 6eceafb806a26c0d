//! Chooses the schedule for a site.

use std::ops::RangeInclusive;

use dsme_lora::{MAX_PAYLOAD, Schedule, ScheduleError, SuperframeConfig};
use icn_dsme::WaitPolicy;
use micros::Duration;

use crate::admission::{self, Rejection};
use crate::estimate::Estimate;
use crate::site::{Node, Site};
use crate::wear::FlashWear;

/// The highest SO, MO and BO of IEEE 802.15.4.
const MAX_ORDER: u8 = 14;

/// The parameters of a schedule that the user has fixed, and preferences for choosing the others. A
/// parameter that is `None` is not fixed.
#[derive(Clone, Copy, Debug)]
pub struct ScheduleConstraints {
    /// The MAC symbol. `None` stands for that of [`SuperframeConfig::PAPER`].
    pub symbol: Option<Duration>,
    /// The superframe order.
    pub so: Option<u8>,
    /// The multi-superframe order.
    pub mo: Option<u8>,
    /// The beacon order.
    pub bo: Option<u8>,
    /// Whether CAP reduction is used.
    pub cap_reduction: Option<bool>,
    /// Whether to prefer the paper's slot length (SO) to its multi-superframe length (MO), when a
    /// schedule cannot have both.
    pub keep_slot_length: bool,
    /// Whether to avoid, if possible, a schedule that would wear out the gateway's flash.
    pub avoid_flash_wear: bool,
}

/// The reason why no schedule suits a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSchedule {
    /// No schedule that meets the constraints is valid. The error is that of the preferred one.
    Invalid(ScheduleError),
    /// Every valid schedule has fewer superframes than the gateways need beacon slots.
    TooFewSuperframes,
    /// Every valid schedule refuses a node. This is the rejection under the schedule that admits
    /// the most.
    Rejected(Rejection),
}

/// Returns the schedule that admits every node and is nearest to that of the paper's chapter 6.
///
/// Among the schedules that admit every node, these criteria decide, in this order:
///
/// 1. A slot holds the longest frame.
/// 2. The multi-superframe is short enough for pull nodes to answer in time.
/// 3. CAPs, through which nodes join, are frequent.
/// 4. Every multi-superframe has a beacon.
/// 5. SO and MO are near the paper's.
///
/// A schedule that would wear out the gateway's flash is passed over for a later one that is as
/// good on the first two criteria.
pub fn choose_schedule(
    site: &Site,
    constraints: &ScheduleConstraints,
) -> Result<Schedule, NoSchedule> {
    let mut schedules = valid_schedules(site, constraints)?;
    schedules.retain(|schedule| site.placements.iter().all(|it| it.fits(schedule)));
    let max_pull_cycle = max_pull_cycle(site);
    let shortfall = |schedule: &Schedule| {
        let is_too_slow = schedule.multisuperframe() > max_pull_cycle;
        (MAX_PAYLOAD - schedule.max_payload(), is_too_slow)
    };
    schedules.sort_by_key(shortfall);

    let mut best: Option<Rejection> = None;
    for (index, schedule) in schedules.iter().enumerate() {
        match admission::check(site, schedule) {
            Ok(()) if constraints.avoid_flash_wear => {
                let lasting = (schedules[index..].iter())
                    .take_while(|other| shortfall(other) == shortfall(schedule))
                    .filter(|&other| other == schedule || admission::check(site, other).is_ok())
                    .find(|&&other| !wears_out_flash(site, other));
                return Ok(*lasting.unwrap_or(schedule));
            }
            Ok(()) => return Ok(*schedule),
            Err(rejection) if best.is_none_or(|best| rejection.admitted > best.admitted) => {
                best = Some(rejection);
            }
            Err(_) => {}
        }
    }
    Err(best.map_or(NoSchedule::TooFewSuperframes, NoSchedule::Rejected))
}

/// Returns the valid schedules that meet the constraints, sorted by criteria 3 to 5 of
/// [`choose_schedule`]. The list is never empty.
fn valid_schedules(
    site: &Site,
    constraints: &ScheduleConstraints,
) -> Result<Vec<Schedule>, NoSchedule> {
    let mut configs = constraints.configs(site);
    configs.sort_by_key(|config| constraints.rank(config));
    let results = configs
        .iter()
        .map(|&config| Schedule::in_region(config, site.region));
    let schedules = Vec::from_iter(results.clone().flatten());
    if schedules.is_empty() {
        let error = results.filter_map(Result::err).next();
        return Err(NoSchedule::Invalid(error.unwrap_or(ScheduleError::Orders)));
    }
    Ok(schedules)
}

impl ScheduleConstraints {
    /// Returns every configuration with SO <= MO <= BO that meets the constraints.
    fn configs(&self, site: &Site) -> Vec<SuperframeConfig> {
        let reductions = self.cap_reduction.map_or(vec![false, true], |it| vec![it]);
        let mut configs = Vec::new();
        for cap_reduction in reductions {
            for so in orders(self.so, 0) {
                for mo in orders(self.mo, so) {
                    configs.extend(orders(self.bo, mo).map(|bo| SuperframeConfig {
                        symbol: self.symbol.unwrap_or(SuperframeConfig::PAPER.symbol),
                        so,
                        mo,
                        bo,
                        cap_reduction,
                        spreading_factor: site.spreading_factor,
                        secured: site.profile.secured,
                    }));
                }
            }
        }
        configs
    }

    /// Ranks a configuration by criteria 3 to 5 of [`choose_schedule`]. The lowest is preferred.
    fn rank(&self, config: &SuperframeConfig) -> impl Ord + use<> {
        let reduces_caps = self.cap_reduction.is_none() && config.cap_reduction;
        let cap_rarity = reduces_caps.then_some(config.mo - config.so);
        let beacon_rarity = self.bo.map_or(config.bo - config.mo, |_| 0);
        let so = config.so.abs_diff(SuperframeConfig::PAPER.so);
        let mo = config.mo.abs_diff(SuperframeConfig::PAPER.mo);
        let distance = if self.keep_slot_length {
            (so, mo)
        } else {
            (mo, so)
        };
        (cap_rarity, beacon_rarity, distance)
    }
}

/// Returns the values to try for one order: `min` and above, or only the `given` value. The range
/// is empty if `given` is below `min`.
fn orders(given: Option<u8>, min: u8) -> RangeInclusive<u8> {
    given.map_or(min..=MAX_ORDER, |given| given.max(min)..=given)
}

/// Returns the longest multi-superframe that lets pull nodes answer in time: within the WAIT time
/// if that is constant and the consumer follows it, and before the next request if the profile has
/// custody.
fn max_pull_cycle(site: &Site) -> Duration {
    let wait = match site.profile.wait {
        WaitPolicy::Constant(wait) if site.consumer.delay_aware => wait,
        _ => Duration::MAX,
    };
    let limit = |node: &Node| match site.profile.custody {
        true => node.traffic.interval.min(wait),
        false => wait,
    };
    let pulled = site.nodes.iter().filter(|node| node.is_pulled());
    pulled.map(limit).min().unwrap_or(Duration::MAX)
}

/// Returns whether the gateway's flash would wear out too soon even with fast, lossless links to
/// the collector.
fn wears_out_flash(site: &Site, schedule: Schedule) -> bool {
    Estimate::new(site, schedule)
        .is_ok_and(|estimate| matches!(estimate.flash_years, Err(FlashWear::Load { .. })))
}
