//! How coordinators that are in range of each other share time and channels.

use crate::phy::HOPPING_SEQUENCE;
use crate::schedule::Schedule;

/// The superframes that can start with a beacon: one byte of the beacon's bitmap.
const MAX_BEACON_SLOTS: u32 = 8;

/// One coordinator's place among its neighbours, which must all have the same schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub(crate) beacon_slot: u8,
    pub(crate) coordinators: u8,
    pub(crate) channel_offset: u8,
}

impl Placement {
    pub const ALONE: Self = Self {
        beacon_slot: 0,
        coordinators: 1,
        channel_offset: 0,
    };

    /// Beacon slot `slot`, from 0, among `of` coordinators: at most 8. The offset is below 15.
    pub fn new(slot: u8, of: u8, channel_offset: u8) -> Option<Self> {
        let is_sound = slot < of
            && u32::from(of) <= MAX_BEACON_SLOTS
            && usize::from(channel_offset) < HOPPING_SEQUENCE.len();
        is_sound.then_some(Self {
            beacon_slot: slot,
            coordinators: of,
            channel_offset,
        })
    }

    /// Whether a cycle has a superframe for each coordinator.
    pub fn fits(&self, schedule: &Schedule) -> bool {
        schedule.superframes_per_multisuperframe() >= self.coordinators.into()
    }

    /// The superframes from one coordinator's beacon to the next one's.
    pub(crate) fn beacon_spacing(&self, schedule: &Schedule) -> u8 {
        (schedule.superframes_per_multisuperframe().min(MAX_BEACON_SLOTS) as u8 / self.coordinators).max(1)
    }

    /// All downlinks are on one channel, so each coordinator keeps its own to the GTS before the
    /// next one's beacon: to those below this.
    pub(crate) fn downlink_gts_limit(&self, schedule: &Schedule) -> u16 {
        match self.coordinators {
            1 => schedule.gts_count(),
            _ => schedule.gts_in_superframes(self.beacon_spacing(schedule).into()) as u16,
        }
    }
}

/// What a beacon says of the uplink channels. Neighbours agree on all but the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HoppingSpec {
    pub channel_offset: u16,
    /// The superframe of the neighbourhood's beacon interval that this beacon starts.
    pub sd_index: u8,
    /// How far the neighbourhood's BSN is ahead of the beacon's own number.
    pub bsn_offset: u8,
}

impl HoppingSpec {
    pub const MAX_SD_INDEX: u16 = MAX_BEACON_SLOTS as u16 - 1;
}
