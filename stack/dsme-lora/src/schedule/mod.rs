//! The DSME superframe structure, from which every time on the air is derived.
//!
//! A superframe has 16 slots: slot 0 is for the beacon, slots 1 to 8 are the contention access
//! period (CAP), and slots 9 to 15 are guaranteed time slots (GTSs). A multi-superframe is
//! 2^(MO - SO) superframes, and a beacon interval is 2^(BO - MO) multi-superframes. Messages and
//! reports for users call a multi-superframe a *cycle*.
//!
//! *Network time* is the time since beacon 0 on the coordinator's clock. Slots, multi-superframes,
//! beacons and backoff periods are all numbered from there. A *GTS index* counts the GTSs through a
//! multi-superframe.

mod cap;
mod multicast;

use micros::{Duration, Instant};

use crate::duty::DutyLedger;
use crate::phy::airtime;
use crate::radio::MAX_FRAME;
use crate::region::{self, Band, Region};
use crate::superframe::{HoppingSpec, SuperframeConfig};
use crate::wire::security::{GROUP_KEY_OVERHEAD, LINK_KEY_OVERHEAD};
use crate::wire::{DATA_OVERHEAD, beacon};

/// The maximum number of GTSs in a multi-superframe.
pub(crate) const MAX_GTS: usize = 232;
/// The maximum number of GTSs in a beacon interval. Each has an acknowledgement bit in the beacon.
pub(crate) const MAX_ACK_BITS: usize = 512;
const MAX_BEACON_INTERVAL: Duration = Duration::from_secs(1_100);
/// The shortest guard time. It covers a device's timing error a whole beacon interval after a
/// beacon.
const MIN_GUARD_US: u32 = 12_000;
/// The slot of a superframe's first GTS, after the beacon and the CAP.
const FIRST_GTS_SLOT: u32 = 9;

/// Why a [`SuperframeConfig`] is refused. Each message gives the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScheduleError {
    /// The spreading factor is outside 7 to 12.
    #[error("the spreading factor is out of range; use 7 to 12")]
    SpreadingFactor,
    /// The MAC symbol is outside 100 to 65,535 microseconds.
    #[error("the MAC symbol is out of range; use 100 to 65535 microseconds")]
    Symbol,
    /// The orders break the rule SO ≤ MO ≤ BO ≤ 14.
    #[error("the orders are out of sequence; keep SO <= MO <= BO <= 14")]
    Orders,
    /// The beacon interval is over 1,100 s.
    #[error("beacons would be over 1100 s apart; lower BO or shorten the symbol")]
    BeaconIntervalTooLong,
    /// A multi-superframe has over 232 GTSs.
    #[error("a cycle would have over 232 guaranteed slots; lower MO or raise SO")]
    TooManyGts,
    /// A beacon interval has more GTSs than a beacon has acknowledgement bits.
    #[error("a beacon would have to acknowledge over 512 slots; lower BO or raise SO")]
    TooManyAcknowledgements,
    /// A slot cannot hold a beacon and two guard times.
    #[error(
        "a slot lasts {slot_ms} ms, but a beacon and its guards need {needed_ms} ms at this \
         spreading factor; raise SO or lengthen the symbol"
    )]
    SlotTooShort {
        /// The length of a slot.
        slot_ms: u32,
        /// The length that a slot would need.
        needed_ms: u32,
    },
    /// Beacons would use over half of the airtime that the region allows on the common channel.
    #[error("beacons alone would take over half of the gateway's duty limit; raise BO")]
    BeaconDuty,
    /// The region is not [valid](Region::is_valid).
    #[error("the region's channels or duty limits are not ones that the MAC can use")]
    Region,
}

/// A checked [`SuperframeConfig`] in a [`Region`]. It computes every slot time, airtime and
/// frequency of a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    config: SuperframeConfig,
    region: &'static Region,
    /// The slot length, cached because most times are multiples of it.
    slot_us: u32,
    /// The longest frame that fits into a slot between two guard times.
    max_frame_len: u8,
}

impl Schedule {
    /// Checks the parameters and makes a schedule for the [default region](region::DEFAULT).
    pub fn new(config: SuperframeConfig) -> Result<Self, ScheduleError> {
        Self::in_region(config, region::DEFAULT)
    }

    /// Checks the parameters and makes a schedule that uses a region's channels and limits.
    pub fn in_region(
        config: SuperframeConfig,
        region: &'static Region,
    ) -> Result<Self, ScheduleError> {
        if !region.is_valid() {
            return Err(ScheduleError::Region);
        }
        if !(7..=12).contains(&config.spreading_factor) {
            return Err(ScheduleError::SpreadingFactor);
        }
        if !(100..=65_535).contains(&config.symbol.as_micros()) {
            return Err(ScheduleError::Symbol);
        }
        if config.so > config.mo || config.mo > config.bo || config.bo > 14 {
            return Err(ScheduleError::Orders);
        }
        let mut schedule = Self {
            config,
            region,
            slot_us: (config.symbol.as_micros() as u32 * 60).saturating_mul(1 << config.so),
            max_frame_len: MAX_FRAME as u8,
        };
        schedule.check_sizes()?;
        schedule.check_beacon()?;
        while schedule.max_frame_airtime() + schedule.guard() * 2 > schedule.slot() {
            schedule.max_frame_len -= 1;
        }
        Ok(schedule)
    }

    fn check_sizes(&self) -> Result<(), ScheduleError> {
        if self.beacon_interval() > MAX_BEACON_INTERVAL {
            Err(ScheduleError::BeaconIntervalTooLong)
        } else if self.gts_per_multisuperframe() as usize > MAX_GTS {
            Err(ScheduleError::TooManyGts)
        } else if self.ack_bits() > MAX_ACK_BITS {
            Err(ScheduleError::TooManyAcknowledgements)
        } else {
            Ok(())
        }
    }

    fn check_beacon(&self) -> Result<(), ScheduleError> {
        let beacon = self.beacon_airtime();
        let needed = beacon + self.guard() * 2;
        if needed > self.slot() {
            return Err(ScheduleError::SlotTooShort {
                slot_ms: self.slot().as_micros() as u32 / 1_000,
                needed_ms: (needed.as_micros() as u32).div_ceil(1_000),
            });
        }
        let ledger = self.duty_ledger(Band::Common, true, Instant::ZERO);
        if beacon * 2 > ledger.earned_in(self.beacon_interval()) {
            return Err(ScheduleError::BeaconDuty);
        }
        Ok(())
    }

    /// Returns the parameters that the schedule was made from.
    pub fn config(&self) -> SuperframeConfig {
        self.config
    }

    /// Returns the region whose channels and limits the schedule uses.
    pub fn region(&self) -> &'static Region {
        self.region
    }

    /// Returns the length of a slot.
    pub fn slot(&self) -> Duration {
        Duration::from_micros(self.slot_us.into())
    }

    /// Returns the length of a superframe, which is 16 slots.
    pub fn superframe(&self) -> Duration {
        self.slot() * 16
    }

    /// Returns the length of a multi-superframe, in which each GTS occurs once.
    pub fn multisuperframe(&self) -> Duration {
        self.slot_start((1u32 << self.multisuperframe_shift()).into())
    }

    /// Returns the time from one beacon to the next.
    pub fn beacon_interval(&self) -> Duration {
        self.slot_start((16u32 << (self.config.bo - self.config.so)).into())
    }

    /// Returns the number of GTSs in a multi-superframe.
    pub fn gts_count(&self) -> u16 {
        self.gts_per_multisuperframe() as u16
    }

    /// Returns the longest payload of a frame in a GTS or in the CAP, in bytes.
    pub fn max_payload(&self) -> usize {
        self.max_frame_len() - DATA_OVERHEAD - self.if_secured(GROUP_KEY_OVERHEAD)
    }

    /// Returns the guard time: how long after the start of its slot a frame starts.
    pub fn guard(&self) -> Duration {
        Duration::from_micros((self.slot_us / 20).max(MIN_GUARD_US).into())
    }

    /// Returns the airtime of a unicast data frame with a payload of `len` bytes.
    pub fn payload_airtime(&self, len: usize) -> Duration {
        self.airtime(len.saturating_add(DATA_OVERHEAD + self.if_secured(LINK_KEY_OVERHEAD)))
    }

    /// Returns the airtime of the beacon that must always fit: one that acknowledges every GTS,
    /// names one expelled device and announces a group key.
    pub(crate) fn beacon_airtime(&self) -> Duration {
        self.airtime(self.essential_beacon_len())
    }

    /// Returns how long after the start of its multi-superframe the GTS with this index starts.
    pub fn gts_offset(&self, gts: u16) -> Duration {
        self.slot() * self.slot_in_multisuperframe(gts.into()).into()
    }

    /// Creates an empty duty ledger for a band, under this schedule's region and spreading factor.
    pub(crate) fn duty_ledger(&self, band: Band, is_enforced: bool, now: Instant) -> DutyLedger {
        DutyLedger::new(
            self.region,
            band,
            self.config.spreading_factor,
            is_enforced,
            now,
        )
    }

    /// Returns the length of the beacon that [`Self::beacon_airtime`] describes.
    pub(crate) fn essential_beacon_len(&self) -> usize {
        self.bare_beacon_len()
            + beacon::essential_len(self.ack_bits())
            + self.if_secured(beacon::REKEY_LEN)
    }

    /// Returns the length of a beacon without pending addresses and elements.
    pub(crate) fn bare_beacon_len(&self) -> usize {
        beacon::base_len(&self.config) + self.if_secured(GROUP_KEY_OVERHEAD)
    }

    /// Returns `len` if frames are secured, and zero otherwise. Callers use it to add a security
    /// overhead to a length.
    pub(crate) fn if_secured(&self, len: usize) -> usize {
        usize::from(self.config.secured) * len
    }

    pub(crate) fn max_frame_len(&self) -> usize {
        self.max_frame_len.into()
    }

    pub(crate) fn airtime(&self, frame_len: usize) -> Duration {
        airtime(self.config.spreading_factor, frame_len)
    }

    pub(crate) fn max_frame_airtime(&self) -> Duration {
        self.airtime(self.max_frame_len())
    }

    pub(crate) fn superframes_per_multisuperframe(&self) -> u32 {
        1 << (self.config.mo - self.config.so)
    }

    /// Returns the number of GTSs in the first `superframes` of a multi-superframe. The argument
    /// must be at least 1.
    pub(crate) fn gts_in_superframes(&self, superframes: u32) -> u32 {
        7 + (superframes - 1) * if self.config.cap_reduction { 15 } else { 7 }
    }

    fn gts_per_multisuperframe(&self) -> u32 {
        self.gts_in_superframes(self.superframes_per_multisuperframe())
    }

    /// Returns the number of GTSs in a beacon interval, each of which has a bit in the next beacon.
    pub(crate) fn ack_bits(&self) -> usize {
        (self.gts_per_multisuperframe() as usize) << (self.config.bo - self.config.mo)
    }

    /// Returns the base-2 logarithm of the number of slots in a multi-superframe.
    pub(crate) fn multisuperframe_shift(&self) -> u8 {
        4 + self.config.mo - self.config.so
    }

    /// Converts a GTS index to the standard's superframe ID and slot ID.
    pub(crate) fn locate_gts(&self, gts: u32) -> (u32, u32) {
        match gts.checked_sub(7) {
            Some(later) if self.config.cap_reduction => (1 + later / 15, later % 15),
            _ => (gts / 7, gts % 7),
        }
    }

    fn first_gts_slot(&self, superframe: u32) -> u32 {
        if self.config.cap_reduction && superframe > 0 {
            1
        } else {
            FIRST_GTS_SLOT
        }
    }

    /// Converts a GTS index to the number of its slot within the multi-superframe.
    pub(crate) fn slot_in_multisuperframe(&self, gts: u32) -> u32 {
        let (superframe, id) = self.locate_gts(gts);
        16 * superframe + self.first_gts_slot(superframe) + id
    }

    /// Returns a slot's GTS index, or `None` for a beacon slot or a slot of the CAP.
    pub(crate) fn gts_of_slot(&self, slot: u64) -> Option<u8> {
        let position = slot as u32 & ((1 << self.multisuperframe_shift()) - 1);
        let superframe = position / 16;
        let id = (position % 16).checked_sub(self.first_gts_slot(superframe))?;
        let before = match superframe.checked_sub(1) {
            Some(later) if self.config.cap_reduction => 7 + 15 * later,
            _ => 7 * superframe,
        };
        Some((before + id) as u8)
    }

    pub(crate) fn multisuperframe_of_slot(&self, slot: u64) -> u32 {
        (slot >> self.multisuperframe_shift()) as u32
    }

    /// Returns the number of the beacon that starts a slot's beacon interval.
    pub(crate) fn beacon_of_slot(&self, slot: u64) -> u32 {
        self.multisuperframe_of_slot(slot) >> (self.config.bo - self.config.mo)
    }

    /// Returns the number of the slot that contains a network time.
    pub(crate) fn slot_at(&self, time: Duration) -> u64 {
        (time / self.slot().as_micros()).as_micros()
    }

    pub(crate) fn slot_start(&self, slot: u64) -> Duration {
        self.slot() * slot
    }

    /// Returns the network time at which a slot's frame starts.
    pub(crate) fn frame_start(&self, slot: u64) -> Duration {
        self.slot_start(slot) + self.guard()
    }

    pub(crate) fn beacon_start(&self, number: u32) -> Duration {
        self.beacon_interval() * number.into()
    }

    /// Returns the first slot whose frame starts after `time`.
    pub(crate) fn slot_with_frame_after(&self, time: Duration) -> u64 {
        self.slot_at(time + self.slot() - self.guard())
    }

    /// Returns which bit of the next beacon acknowledges `slot`, whose GTS index is `gts`.
    pub(crate) fn ack_bit(&self, slot: u64, gts: u16) -> u16 {
        let multisuperframe =
            self.multisuperframe_of_slot(slot) & ((1 << (self.config.bo - self.config.mo)) - 1);
        multisuperframe as u16 * self.gts_count() + gts
    }

    /// Returns the sequence number that the frame in an uplink slot must carry.
    ///
    /// A device that has missed the coordinator's restart may still send with a short address that
    /// now belongs to another device. The number depends on the epoch, so such a frame nearly
    /// always has the wrong one.
    pub(crate) fn uplink_sequence(&self, slot: u64, epoch: u16) -> u8 {
        (self.multisuperframe_of_slot(slot) as u8).wrapping_add(epoch as u8)
    }

    /// Returns the frequency of an uplink `slot`, whose GTS index is `gts`, by DSME's channel
    /// hopping formula.
    pub(crate) fn uplink_hz(&self, slot: u64, gts: u16, hopping: HoppingSpec) -> u32 {
        let slot = slot + 16 * u64::from(hopping.sd_index);
        let superframe = (slot >> 4) as u32 & ((1 << (self.config.bo - self.config.so)) - 1);
        let stride = if self.config.cap_reduction { 15 } else { 7 };
        let (_, id) = self.locate_gts(gts.into());
        let sequence = (self.beacon_of_slot(slot) as u8).wrapping_add(hopping.bsn_offset);
        let offset = u32::from(hopping.channel_offset) + u32::from(sequence);
        self.region.hop_hz(superframe * stride + id + offset)
    }
}

#[cfg(test)]
mod tests;
