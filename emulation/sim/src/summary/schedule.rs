//! Describes the DSME schedule of a run or a plan.

use std::fmt;

use dsme_lora::Schedule;
use serde::Serialize;

/// The parameters of a DSME schedule, and the times that follow from them. Its `Display` form is
/// one line for people.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduleSummary {
    /// The spreading factor.
    pub sf: u8,
    /// The superframe order.
    pub so: u8,
    /// The multi-superframe order.
    pub mo: u8,
    /// The beacon order.
    pub bo: u8,
    /// Whether only the first superframe of each cycle has a CAP.
    pub cap_reduction: bool,
    /// The duration of a MAC symbol.
    pub symbol_s: f64,
    /// The duration of a slot.
    pub slot_s: f64,
    /// The duration of a cycle (a multi-superframe).
    pub cycle_s: f64,
    /// The time between two beacons.
    pub beacon_interval_s: f64,
    /// The number of guaranteed time slots (GTS) in a cycle.
    pub slots: usize,
}

impl From<Schedule> for ScheduleSummary {
    fn from(schedule: Schedule) -> Self {
        let config = schedule.config();
        Self {
            sf: config.spreading_factor,
            so: config.so,
            mo: config.mo,
            bo: config.bo,
            cap_reduction: config.cap_reduction,
            symbol_s: config.symbol.as_secs_f64(),
            slot_s: schedule.slot().as_secs_f64(),
            cycle_s: schedule.multisuperframe().as_secs_f64(),
            beacon_interval_s: schedule.beacon_interval().as_secs_f64(),
            slots: schedule.gts_count() as usize,
        }
    }
}

impl fmt::Display for ScheduleSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduction = match self.cap_reduction {
            true => ", CAP reduction",
            false => "",
        };
        write!(
            f,
            "SF{}, SO {}, MO {}, BO {}{reduction}: {} slots of {} s in a cycle of {} s",
            self.sf, self.so, self.mo, self.bo, self.slots, self.slot_s, self.cycle_s
        )
    }
}
