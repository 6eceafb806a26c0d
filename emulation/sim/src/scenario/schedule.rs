//! The section `[schedule]`. The `capacity` crate chooses the values that the section leaves out.
//! If it finds no schedule, this module explains why in terms of the scenario's keys.

use capacity::{NoSchedule, Rejection, RejectionCause, ScheduleConstraints};
use dsme_lora::{Schedule, ScheduleError};
use micros::Duration;
use serde::Deserialize;

use super::error::ScenarioError;
use super::nodes::NodeSpec;
use super::syntax::{Int, MILLISECOND, Switch, Syntax, TimeIn, format_duration};

const MAX_SYMBOL: u64 = 65 * MILLISECOND;

/// `[schedule]`: the DSME superframe structure. What is left out is chosen to fit the nodes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ScheduleSection {
    /// The superframe order.
    #[serde(with = "Int::<u8, 0, 14>")]
    so: Option<u8>,
    /// The multi-superframe order.
    #[serde(with = "Int::<u8, 0, 14>")]
    mo: Option<u8>,
    /// The beacon order.
    #[serde(with = "Int::<u8, 0, 14>")]
    bo: Option<u8>,
    /// Whether only the first superframe of a multi-superframe has a CAP.
    #[serde(with = "Switch")]
    cap_reduction: Option<bool>,
    /// The duration of a MAC symbol. The default is always 1 ms, whatever the load.
    #[serde(with = "TimeIn::<100, MAX_SYMBOL>")]
    symbol: Option<Duration>,
}

impl ScheduleSection {
    /// Checks that the given orders keep SO <= MO <= BO.
    pub(super) fn validate(&self) -> Result<(), ScenarioError> {
        let (so, mo, bo) = (("so", self.so), ("mo", self.mo), ("bo", self.bo));
        for ((low_key, low), (high_key, high)) in [(so, mo), (mo, bo), (so, bo)] {
            if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
                return Err(ScenarioError::new(
                    format!("schedule.{low_key}"),
                    format!("{low} is above schedule.{high_key}, which is {high}"),
                    "keep so <= mo <= bo, or leave them out to have them chosen",
                ));
            }
        }
        Ok(())
    }

    /// Chooses the schedule for `site`, whose nodes are `nodes`. [`ScheduleConstraints`] describes
    /// the two flags.
    pub(super) fn resolve(
        &self,
        site: &capacity::Site,
        nodes: &[NodeSpec],
        keep_slot_length: bool,
        avoid_flash_wear: bool,
    ) -> Result<Schedule, ScenarioError> {
        let constraints = ScheduleConstraints {
            symbol: self.symbol,
            so: self.so,
            mo: self.mo,
            bo: self.bo,
            cap_reduction: self.cap_reduction,
            keep_slot_length,
            avoid_flash_wear,
        };
        let schedule = capacity::choose_schedule(site, &constraints).map_err(|error| match error {
            NoSchedule::Invalid(error) => self.explain_invalid(error),
            NoSchedule::TooFewSuperframes => ScenarioError::new(
                "gateways",
                "impossible schedule: a cycle has fewer superframes than there are beacon slots",
                "raise schedule.mo, or lower schedule.so",
            ),
            NoSchedule::Rejected(rejection) => {
                self.explain_rejection(rejection, nodes, site.spreading_factor)
            }
        })?;
        check_first_slots(nodes, &schedule)?;
        Ok(schedule)
    }

    /// Returns the paths of the keys that were given, separated by commas.
    fn given_keys(&self) -> String {
        let keys = [
            self.so.map(|_| "schedule.so"),
            self.mo.map(|_| "schedule.mo"),
            self.bo.map(|_| "schedule.bo"),
            self.cap_reduction.map(|_| "schedule.cap_reduction"),
            self.symbol.map(|_| "schedule.symbol"),
        ];
        Vec::from_iter(keys.into_iter().flatten()).join(", ")
    }

    fn explain_invalid(&self, error: ScheduleError) -> ScenarioError {
        let text = error.to_string();
        let (cause, remedy) = text.split_once("; ").unwrap_or((&text, "change it"));
        ScenarioError::new(
            self.given_keys(),
            format!("impossible schedule: {cause}"),
            format!("{remedy}, or leave [schedule] out to have it chosen"),
        )
    }

    /// Makes the error for a node that does not fit the schedule. It names the node's key that
    /// exceeds a limit, and the keys that set the limit.
    fn explain_rejection(&self, rejection: Rejection, nodes: &[NodeSpec], sf: u8) -> ScenarioError {
        let (node, given) = (&nodes[rejection.admitted], self.given_keys());
        let mut limits = format!("at SF{sf}");
        let mut more_remedies = String::from(if sf > 7 { ", or lower radio.sf" } else { "" });
        if !given.is_empty() {
            limits += &format!(" with the given {given}");
            more_remedies += &format!(", or leave out {given}");
        }
        let interval = format_duration(node.traffic.interval);
        let load = format!("{} bytes every {interval}", node.payload);
        let (key, cause, remedy) = match rejection.cause {
            RejectionCause::NoFreeGts => (
                "count",
                format!(
                    "only {} of the {} nodes get slots {limits}",
                    rejection.admitted,
                    nodes.len()
                ),
                "use fewer nodes, a longer interval or max_delay, or a smaller payload",
            ),
            RejectionCause::DownlinkGap(gap) => (
                "max_delay",
                format!(
                    "no cycle {limits} is short enough for a downlink slot every {}",
                    format_duration(gap)
                ),
                "give a longer max_delay",
            ),
            RejectionCause::UplinkGap => (
                "interval",
                format!("no cycle {limits} is short enough for {load}"),
                "lengthen the interval, or use a smaller payload",
            ),
            RejectionCause::OverDuty {
                needed_ppm,
                usable_ppm,
            } => (
                "interval",
                format!(
                    "{load} need {:.2} % of a node's time {limits}, and its duty limit leaves \
                     {:.2} %",
                    needed_ppm as f64 / 1e6 * 100.0,
                    usable_ppm as f64 / 1e6 * 100.0
                ),
                "lengthen the interval, use a smaller payload, or set mac.duty_limit = false",
            ),
        };
        ScenarioError::new(
            node.key_path(key),
            format!("impossible schedule: {cause}"),
            format!("{remedy}{more_remedies}"),
        )
    }
}

/// Checks that every node's `first_slot` exists in the schedule.
fn check_first_slots(nodes: &[NodeSpec], schedule: &Schedule) -> Result<(), ScenarioError> {
    let count = schedule.gts_count();
    match nodes.iter().find(|node| node.first_slot >= Some(count)) {
        Some(node) => Err(ScenarioError::new(
            node.key_path("first_slot"),
            format!("the cycle has {count} slots"),
            format!("give 0 to {}", count - 1),
        )),
        None => Ok(()),
    }
}
