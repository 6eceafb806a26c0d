//! Guaranteed time slots (GTSs): what a device asks for, and what it is allocated.

use core::num::NonZeroU8;

use micros::Duration;

use crate::schedule::Schedule;
use crate::wire::command::{Direction, GtsDescriptor};

/// The number of devices that share one phase of a downlink GTS. Raising it saves GTSs, but a frame
/// waits longer behind those for other devices.
pub(crate) const DEVICES_PER_SHARED_GTS: u16 = 16;

/// The GTSs that a device needs.
///
/// A *gap* is the longest acceptable time between two of the device's slots in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GtsRequirements {
    /// The uplink gap, or `None` for no uplink GTS.
    pub uplink_gap: Option<Duration>,
    /// The downlink gap, or `None` for no downlink GTS.
    pub downlink_gap: Option<Duration>,
    /// A shorter uplink gap, which is granted while under a quarter of the GTSs are in use.
    pub preferred_uplink_gap: Option<Duration>,
    /// Whether the device may share its downlink slots, in a group of about 16 devices.
    pub shared_downlink: bool,
    /// The GTS index at which the search for a free GTS starts, like the preferred slot of the
    /// standard's GTS request. `None` starts at 0.
    pub first_gts: Option<u16>,
}

impl GtsRequirements {
    /// The gap that asks for a slot in every multi-superframe, however long that is.
    pub const EVERY_MULTISUPERFRAME: Duration = Duration::ZERO;
}

/// Why a device does not get the GTSs that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AllocationError {
    /// No GTS has room for the device.
    #[error("every guaranteed slot is taken; use a schedule with more slots or longer intervals")]
    NoFreeGts,
    /// A gap is shorter than a multi-superframe.
    #[error("the cycle is longer than the delay asked for; lower MO or allow a longer delay")]
    GapTooShort,
    /// The device may be using an allocation that does not meet the new requirements.
    #[error("the device is using other slots; it must associate again to change them")]
    InUse,
    /// The short address belongs to no associated device.
    #[error("the device is not associated; wait until it is")]
    NotAssociated,
}

/// A GTS that recurs every `period` multi-superframes: in those whose number, modulo `period`, is
/// `phase`.
///
/// Devices with different phases share one GTS index, so a network can serve more devices than a
/// multi-superframe has GTSs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gts {
    pub(crate) index: u8,
    pub(crate) period: NonZeroU8,
    pub(crate) phase: u8,
}

impl Gts {
    /// Returns the position among the GTSs of a multi-superframe, from 0.
    pub fn index(self) -> u16 {
        self.index.into()
    }

    /// Returns the number of multi-superframes from one slot of this GTS to the next.
    pub fn period(self) -> u8 {
        self.period.get()
    }

    /// Returns in which multi-superframe of each period this GTS occurs, counted from 0.
    pub fn phase(self) -> u8 {
        self.phase
    }

    /// Returns the time from one slot of this GTS to the next.
    pub fn gap(self, schedule: &Schedule) -> Duration {
        schedule.multisuperframe() * self.period().into()
    }

    /// Returns the number of this GTS's first slot that is not before slot `from`.
    pub(crate) fn next_slot(self, schedule: &Schedule, from: u64) -> u64 {
        let (period, shift) = (u32::from(self.period()), schedule.multisuperframe_shift());
        let current = schedule.multisuperframe_of_slot(from);
        let ahead = (u32::from(self.phase) + period - current % period) % period;
        let multisuperframe = (from >> shift) + u64::from(ahead);
        let slot = (multisuperframe << shift)
            + u64::from(schedule.slot_in_multisuperframe(self.index.into()));
        if slot < from {
            slot + u64::from(period << shift)
        } else {
            slot
        }
    }

    /// Describes this GTS as the commands of a GTS handshake do.
    pub(crate) fn descriptor(
        self,
        schedule: &Schedule,
        direction: Direction,
        allocate: bool,
    ) -> GtsDescriptor {
        let (superframe_id, slot_id) = schedule.locate_gts(self.index.into());
        GtsDescriptor {
            allocate,
            direction,
            superframe_id: superframe_id as u16,
            slot_id: slot_id as u8,
        }
    }

    /// Encodes an optional GTS. Three zeros stand for none.
    fn to_bytes(gts: Option<Self>) -> [u8; 3] {
        gts.map_or([0; 3], |gts| [gts.index, gts.period(), gts.phase])
    }

    /// Decodes an optional GTS. The outer `None` means that the bytes are malformed.
    fn from_bytes([index, period, phase]: [u8; 3]) -> Option<Option<Self>> {
        match NonZeroU8::new(period) {
            Some(period) => (phase < period.get()).then_some(Some(Self {
                index,
                period,
                phase,
            })),
            None => (index == 0 && phase == 0).then_some(None),
        }
    }
}

/// The GTSs allocated to one device: at most one in each direction.
///
/// The upper layer carries it from the coordinator to the device. Unlike the standard's GTSs, these
/// do not expire when idle, because a sensor may report only once a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GtsAllocation {
    pub(crate) uplink: Option<Gts>,
    pub(crate) downlink: Option<Gts>,
    pub(crate) shared_downlink: bool,
}

impl GtsAllocation {
    /// The length of the encoding in bytes.
    pub const LEN: usize = 7;
    /// The allocation without GTSs, whose device uses only the CAP.
    pub const NONE: Self = Self {
        uplink: None,
        downlink: None,
        shared_downlink: false,
    };
    /// The format version, 1, in the high half of the first byte.
    const VERSION: u8 = 0x10;

    /// Returns the GTS in which the device sends.
    pub fn uplink(&self) -> Option<Gts> {
        self.uplink
    }

    /// Returns the GTS in which the device receives.
    pub fn downlink(&self) -> Option<Gts> {
        self.downlink
    }

    /// Returns whether other devices also listen in the downlink GTS.
    pub fn shares_downlink(&self) -> bool {
        self.shared_downlink
    }

    /// Returns how many GTSs of a multi-superframe the allocation takes up on average.
    pub fn gts_usage(&self) -> f64 {
        let share = |gts: Option<Gts>| gts.map_or(0.0, |gts| 1.0 / f64::from(gts.period()));
        let sharers = if self.shared_downlink {
            DEVICES_PER_SHARED_GTS
        } else {
            1
        };
        share(self.uplink) + share(self.downlink) / f64::from(sharers)
    }

    /// Encodes the allocation: version and flags, then index, period and phase for the uplink and
    /// for the downlink.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [Self::VERSION | u8::from(self.shared_downlink); Self::LEN];
        bytes[1..4].copy_from_slice(&Gts::to_bytes(self.uplink));
        bytes[4..].copy_from_slice(&Gts::to_bytes(self.downlink));
        bytes
    }

    /// Decodes an allocation. Returns `None` unless `bytes` is exactly one allocation of a known
    /// version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (flags, fields) = bytes.split_first()?;
        let (uplink, downlink) = fields.split_first_chunk()?;
        (flags & !1 == Self::VERSION).then_some(Self {
            uplink: Gts::from_bytes(*uplink)?,
            downlink: Gts::from_bytes(downlink.try_into().ok()?)?,
            shared_downlink: flags & 1 == 1,
        })
    }

    /// Returns the GTS in one direction, unless it is shared with other devices.
    pub(crate) fn exclusive(&self, direction: Direction) -> Option<Gts> {
        match direction {
            Direction::Uplink => self.uplink,
            Direction::Downlink => self.downlink.filter(|_| !self.shared_downlink),
        }
    }
}
