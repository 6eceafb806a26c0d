//! The superframe structure. Every length of time on the air is derived here.
//!
//! Network time is the time since beacon 0 on the coordinator's clock. Slots and backoff periods
//! are numbered from there.

use micros::Duration;

use crate::duty::DutyLedger;
use crate::gts::Gts;
use crate::phy::{Band, airtime, hop_hz};
use crate::placement::HoppingSpec;
use crate::radio::MAX_FRAME;
use crate::wire::security::{GROUP_KEY_OVERHEAD, LINK_KEY_OVERHEAD};
use crate::wire::{DATA_OVERHEAD, beacon};

/// The most guaranteed time slots (GTS) in a cycle.
pub(crate) const MAX_GTS: usize = 232;
/// The most GTS in a beacon interval: each has a bit in the beacon.
pub(crate) const MAX_ACK_BITS: usize = 512;
const MAX_BEACON_INTERVAL: Duration = Duration::from_secs(1_100);
/// Covers a device's timing error a whole beacon interval after a beacon.
const MIN_GUARD_US: u32 = 12_000;
const FIRST_GTS_SLOT: u32 = 9;

/// What defines a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuperframeConfig {
    /// The MAC symbol: 100 to 65,535 microseconds.
    pub symbol: Duration,
    /// Superframe order.
    pub so: u8,
    /// Multi-superframe order.
    pub mo: u8,
    /// Beacon order.
    pub bo: u8,
    /// Whether only the first superframe of a cycle has a CAP.
    pub cap_reduction: bool,
    pub spreading_factor: u8,
    /// Whether frames are authenticated and encrypted, which makes them longer.
    pub secured: bool,
}

impl SuperframeConfig {
    /// 28 slots of 0.48 s in a cycle of 30.72 s, as in chapter 6 of the paper.
    pub const PAPER: Self = Self {
        symbol: Duration::from_millis(1),
        so: 3,
        mo: 5,
        bo: 5,
        cap_reduction: false,
        spreading_factor: 7,
        secured: false,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScheduleError {
    #[error("the spreading factor is out of range; use 7 to 12")]
    SpreadingFactor,
    #[error("the MAC symbol is out of range; use 100 to 65535 microseconds")]
    Symbol,
    #[error("the orders are out of sequence; keep SO <= MO <= BO <= 14")]
    Orders,
    #[error("beacons would be over 1100 s apart; lower BO or shorten the symbol")]
    BeaconIntervalTooLong,
    #[error("a cycle would have over 232 guaranteed slots; lower MO or raise SO")]
    TooManyGts,
    #[error("a beacon would have to acknowledge over 512 slots; lower BO or raise SO")]
    TooManyAcknowledgements,
    #[error(
        "a slot lasts {slot_ms} ms, but a beacon and its guards need {needed_ms} ms at this \
         spreading factor; raise SO or lengthen the symbol"
    )]
    SlotTooShort { slot_ms: u32, needed_ms: u32 },
    #[error("beacons alone would take over half of the gateway's 10 % duty limit; raise BO")]
    BeaconDuty,
}

/// Orders that have been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    config: SuperframeConfig,
    /// Kept, because every time on the air is a multiple of it.
    slot_us: u32,
    max_frame_len: u8,
}

impl Schedule {
    pub fn new(orders: SuperframeConfig) -> Result<Self, ScheduleError> {
        if !(7..=12).contains(&orders.spreading_factor) {
            return Err(ScheduleError::SpreadingFactor);
        }
        if !(100..=65_535).contains(&orders.symbol.as_micros()) {
            return Err(ScheduleError::Symbol);
        }
        if orders.so > orders.mo || orders.mo > orders.bo || orders.bo > 14 {
            return Err(ScheduleError::Orders);
        }
        let mut schedule = Self {
            config: orders,
            slot_us: (orders.symbol.as_micros() as u32 * 60).saturating_mul(1 << orders.so),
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
        let ledger = DutyLedger::new(
            Band::Common,
            self.config.spreading_factor,
            true,
            micros::Instant::ZERO,
        );
        if beacon * 2 > ledger.earned_in(self.beacon_interval()) {
            return Err(ScheduleError::BeaconDuty);
        }
        Ok(())
    }

    pub fn config(&self) -> SuperframeConfig {
        self.config
    }

    pub fn slot(&self) -> Duration {
        Duration::from_micros(self.slot_us.into())
    }

    pub fn superframe(&self) -> Duration {
        self.slot() * 16
    }

    /// A multi-superframe, in which each GTS comes once.
    pub fn multisuperframe(&self) -> Duration {
        self.slot_start((1u32 << self.multisuperframe_shift()).into())
    }

    pub fn beacon_interval(&self) -> Duration {
        self.slot_start((16u32 << (self.config.bo - self.config.so)).into())
    }

    /// The guaranteed time slots in a cycle.
    pub fn gts_count(&self) -> u16 {
        self.gts_per_multisuperframe() as u16
    }

    /// The longest payload of a slot or CAP frame.
    pub fn max_payload(&self) -> usize {
        self.max_frame_len() - DATA_OVERHEAD - self.if_secured(GROUP_KEY_OVERHEAD)
    }

    /// How long after the start of its slot a frame starts.
    pub fn guard(&self) -> Duration {
        Duration::from_micros((self.slot_us / 20).max(MIN_GUARD_US).into())
    }

    /// The airtime of a slot or CAP frame with a payload of `len` bytes.
    pub fn payload_airtime(&self, len: usize) -> Duration {
        self.airtime(len.saturating_add(DATA_OVERHEAD + self.if_secured(LINK_KEY_OVERHEAD)))
    }

    /// The airtime of a beacon that acknowledges every slot, expels one device and announces a key.
    pub fn beacon_airtime(&self) -> Duration {
        self.airtime(self.essential_beacon_len())
    }

    /// How long after the start of its cycle a GTS starts.
    pub fn gts_offset(&self, gts: u16) -> Duration {
        self.slot() * self.slot_in_multisuperframe(gts.into()).into()
    }

    pub(crate) fn essential_beacon_len(&self) -> usize {
        self.bare_beacon_len()
            + beacon::essential_len(self.ack_bits())
            + self.if_secured(beacon::REKEY_LEN)
    }

    pub(crate) fn bare_beacon_len(&self) -> usize {
        beacon::base_len(&self.config) + self.if_secured(GROUP_KEY_OVERHEAD)
    }

    /// So many bytes if frames are secured, else none.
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

    /// In a cycle.
    pub(crate) fn superframes_per_multisuperframe(&self) -> u32 {
        1 << (self.config.mo - self.config.so)
    }

    /// The GTS in so many superframes from the start of a cycle: at least one.
    pub(crate) fn gts_in_superframes(&self, superframes: u32) -> u32 {
        7 + (superframes - 1) * if self.config.cap_reduction { 15 } else { 7 }
    }

    fn gts_per_multisuperframe(&self) -> u32 {
        self.gts_in_superframes(self.superframes_per_multisuperframe())
    }

    pub(crate) fn ack_bits(&self) -> usize {
        (self.gts_per_multisuperframe() as usize) << (self.config.bo - self.config.mo)
    }

    /// The base-2 logarithm of the slots in a cycle.
    pub(crate) fn multisuperframe_shift(&self) -> u8 {
        4 + self.config.mo - self.config.so
    }

    /// The superframe of its cycle that a GTS is in, and its id there.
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

    fn slot_in_multisuperframe(&self, gts: u32) -> u32 {
        let (superframe, id) = self.locate_gts(gts);
        16 * superframe + self.first_gts_slot(superframe) + id
    }

    /// The GTS that a slot is, unless it belongs to a beacon or a CAP.
    pub(crate) fn gts_of_slot(&self, slot: u64) -> Option<u8> {
        let in_cycle = slot as u32 & ((1 << self.multisuperframe_shift()) - 1);
        let superframe = in_cycle / 16;
        let id = (in_cycle % 16).checked_sub(self.first_gts_slot(superframe))?;
        let before = match superframe.checked_sub(1) {
            Some(later) if self.config.cap_reduction => 7 + 15 * later,
            _ => 7 * superframe,
        };
        Some((before + id) as u8)
    }

    pub(crate) fn multisuperframe_of_slot(&self, slot: u64) -> u32 {
        (slot >> self.multisuperframe_shift()) as u32
    }

    /// The number of the last beacon before a slot.
    pub(crate) fn beacon_of_slot(&self, slot: u64) -> u32 {
        self.multisuperframe_of_slot(slot) >> (self.config.bo - self.config.mo)
    }

    pub(crate) fn slot_at(&self, time: Duration) -> u64 {
        (time / self.slot().as_micros()).as_micros()
    }

    pub(crate) fn slot_start(&self, slot: u64) -> Duration {
        self.slot() * slot
    }

    /// When the frame of a slot starts.
    pub(crate) fn frame_start(&self, slot: u64) -> Duration {
        self.slot_start(slot) + self.guard()
    }

    pub(crate) fn beacon_start(&self, number: u32) -> Duration {
        self.beacon_interval() * number.into()
    }

    /// The first slot whose frame starts after `time`.
    pub(crate) fn slot_with_frame_after(&self, time: Duration) -> u64 {
        self.slot_at(time + self.slot() - self.guard())
    }

    /// The first slot of a cell that is not before slot `from`.
    pub(crate) fn next_slot(&self, cell: Gts, from: u64) -> u64 {
        let every = u32::from(cell.period());
        let cycle = self.multisuperframe_of_slot(from);
        let ahead = (u32::from(cell.phase()) + every - cycle % every) % every;
        let cycle_start = (from >> self.multisuperframe_shift()) + u64::from(ahead);
        let slot =
            (cycle_start << self.multisuperframe_shift()) + u64::from(self.slot_in_multisuperframe(cell.index().into()));
        if slot < from {
            slot + u64::from(every << self.multisuperframe_shift())
        } else {
            slot
        }
    }

    /// The bit of the next beacon that acknowledges a slot, which is GTS `gts`.
    pub(crate) fn ack_bit(&self, slot: u64, gts: u16) -> u16 {
        let cycle = self.multisuperframe_of_slot(slot) & ((1 << (self.config.bo - self.config.mo)) - 1);
        cycle as u16 * self.gts_count() + gts
    }

    /// The sequence number of an uplink slot's frame. It helps to tell a device that has not yet
    /// noticed a restart from the one that has its address now.
    pub(crate) fn uplink_sequence(&self, slot: u64, epoch: u16) -> u8 {
        (self.multisuperframe_of_slot(slot) as u8).wrapping_add(epoch as u8)
    }

    /// The frequency of an uplink slot, which is GTS `gts`.
    pub(crate) fn uplink_hz(&self, slot: u64, gts: u16, hopping: HoppingSpec) -> u32 {
        let slot = slot + 16 * u64::from(hopping.sd_index);
        let superframe = (slot >> 4) as u32 & ((1 << (self.config.bo - self.config.so)) - 1);
        let stride = if self.config.cap_reduction { 15 } else { 7 };
        let (_, id) = self.locate_gts(gts.into());
        let sequence = (self.beacon_of_slot(slot) as u8).wrapping_add(hopping.bsn_offset);
        hop_hz(superframe * stride + id + u32::from(hopping.channel_offset) + u32::from(sequence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders(so: u8, mo: u8, bo: u8) -> SuperframeConfig {
        SuperframeConfig {
            so,
            mo,
            bo,
            ..SuperframeConfig::PAPER
        }
    }

    #[test]
    fn the_papers_schedules_have_the_papers_lengths() {
        let six = Schedule::new(SuperframeConfig::PAPER).unwrap();
        assert_eq!(
            (six.slot().as_millis(), six.multisuperframe().as_millis()),
            (480, 30_720)
        );
        assert_eq!(
            (six.gts_count(), six.max_payload()),
            (28, crate::MAX_PAYLOAD)
        );
        let symbol = Duration::from_micros(1_024);
        let five = Schedule::new(SuperframeConfig {
            symbol,
            ..orders(3, 7, 7)
        })
        .unwrap();
        assert_eq!(
            (five.beacon_interval().as_millis(), five.gts_count()),
            (125_829, 112)
        );
    }

    #[test]
    fn impossible_schedules_are_refused_with_their_cause() {
        use ScheduleError as Error;
        let too_short = Error::SlotTooShort {
            slot_ms: 480,
            needed_ms: 2_514,
        };
        for (orders, error) in [
            (
                SuperframeConfig {
                    spreading_factor: 6,
                    ..SuperframeConfig::PAPER
                },
                Error::SpreadingFactor,
            ),
            (
                SuperframeConfig {
                    symbol: Duration::MAX,
                    ..SuperframeConfig::PAPER
                },
                Error::Symbol,
            ),
            (orders(4, 3, 5), Error::Orders),
            (orders(3, 5, 200), Error::Orders),
            (orders(8, 8, 11), Error::BeaconIntervalTooLong),
            (orders(3, 9, 9), Error::TooManyGts),
            (orders(3, 3, 10), Error::TooManyAcknowledgements),
            (
                SuperframeConfig {
                    spreading_factor: 12,
                    ..SuperframeConfig::PAPER
                },
                too_short,
            ),
            (
                SuperframeConfig {
                    symbol: Duration::from_micros(1_100),
                    ..orders(1, 1, 1)
                },
                Error::BeaconDuty,
            ),
        ] {
            assert_eq!(Schedule::new(orders), Err(error));
        }
    }

    #[test]
    fn every_gts_has_one_slot_outside_beacon_and_cap() {
        for cap_reduction in [false, true] {
            let schedule = Schedule::new(SuperframeConfig {
                cap_reduction,
                ..orders(3, 7, 7)
            })
            .unwrap();
            let found = (0..256).filter_map(|slot| Some((slot, schedule.gts_of_slot(slot + 512)?)));
            for (expected, (slot, gts)) in (0..).zip(found.clone()) {
                assert_eq!(gts, expected);
                assert_eq!(schedule.gts_offset(gts.into()), schedule.slot_start(slot));
                assert!(slot % 16 > 8 || cap_reduction && slot > 16 && slot % 16 > 0);
            }
            assert_eq!(found.count(), schedule.gts_count().into());
        }
    }
}
