//! How coordinators that are in range of each other share time and channels.

use crate::region::{self, Region};
use crate::schedule::Schedule;
use crate::superframe::MAX_BEACON_SLOTS;

/// The place of one coordinator among its neighbours: its beacon slot and its channel offset.
///
/// All neighbours must use the same [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub(crate) beacon_slot: u8,
    /// How many coordinators share the beacon interval, this one included.
    pub(crate) coordinators: u8,
    pub(crate) channel_offset: u8,
}

impl Placement {
    /// The placement of a coordinator that has no neighbours.
    pub const ALONE: Self = Self {
        beacon_slot: 0,
        coordinators: 1,
        channel_offset: 0,
    };

    /// Does what [`Placement::in_region`] does, in the [default region](region::DEFAULT).
    pub fn new(beacon_slot: u8, coordinators: u8, channel_offset: u8) -> Option<Self> {
        Self::in_region(beacon_slot, coordinators, channel_offset, region::DEFAULT)
    }

    /// Places a coordinator in a beacon slot, counted from 0, among at most 8 coordinators.
    ///
    /// Returns `None` if the slot is out of range, or the channel offset is not below the region's
    /// number of uplink channels.
    pub fn in_region(
        beacon_slot: u8,
        coordinators: u8,
        channel_offset: u8,
        region: &Region,
    ) -> Option<Self> {
        let is_valid = beacon_slot < coordinators
            && u32::from(coordinators) <= MAX_BEACON_SLOTS
            && usize::from(channel_offset) < region.uplink_channels_hz.len();
        is_valid.then_some(Self {
            beacon_slot,
            coordinators,
            channel_offset,
        })
    }

    /// Returns whether the schedule's multi-superframe has a superframe for each coordinator.
    pub fn fits(&self, schedule: &Schedule) -> bool {
        schedule.superframes_per_multisuperframe() >= self.coordinators.into()
    }

    /// Returns the number of superframes from one coordinator's beacon to the next coordinator's.
    pub(crate) fn beacon_spacing(&self, schedule: &Schedule) -> u8 {
        let superframes = schedule.superframes_per_multisuperframe();
        (superframes.min(MAX_BEACON_SLOTS) as u8 / self.coordinators).max(1)
    }

    /// Returns the GTS index below which this coordinator may allocate downlinks.
    ///
    /// All downlinks are on the common channel, where neighbours' frames would collide. So each
    /// coordinator uses only the GTSs between its own beacon and the next coordinator's.
    pub(crate) fn downlink_gts_limit(&self, schedule: &Schedule) -> u16 {
        match self.coordinators {
            1 => schedule.gts_count(),
            _ => schedule.gts_in_superframes(self.beacon_spacing(schedule).into()) as u16,
        }
    }
}
