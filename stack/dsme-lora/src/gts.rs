//! What a device asks for, and the slots that it gets.

use core::num::NonZeroU8;

use micros::Duration;

use crate::schedule::Schedule;

/// The slots that a device needs. A gap is the longest acceptable time between two of its slots;
/// [`Needs::EVERY_CYCLE`] accepts whatever the cycle is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GtsRequirements {
    /// The uplink gap, or `None` for no uplink slot.
    pub uplink_gap: Option<Duration>,
    /// The downlink gap, or `None` for no downlink slot.
    pub downlink_gap: Option<Duration>,
    /// A shorter uplink gap, given while under a quarter of the schedule is in use.
    pub preferred_uplink_gap: Option<Duration>,
    /// Whether the downlink slot may be shared with about 16 other devices.
    pub shared_downlink: bool,
    /// The GTS at which the search for room starts.
    pub first_gts: Option<u16>,
}

impl GtsRequirements {
    /// The gap that asks for a slot in every cycle, however long that is.
    pub const EVERY_MULTISUPERFRAME: Duration = Duration::ZERO;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AllocationError {
    #[error("every guaranteed slot is taken; use a schedule with more slots or longer intervals")]
    NoFreeGts,
    #[error("the cycle is longer than the delay asked for; lower MO or allow a longer delay")]
    GapTooShort,
    #[error("the device is using other slots; it must associate again to change them")]
    InUse,
    #[error("the device is not associated; wait until it is")]
    NotAssociated,
}

/// One GTS in those cycles whose number, divided by `every`, leaves `phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gts {
    pub(crate) index: u8,
    pub(crate) period: NonZeroU8,
    pub(crate) phase: u8,
}

impl Gts {
    pub fn index(self) -> u16 {
        self.index.into()
    }

    pub fn period(self) -> u8 {
        self.period.get()
    }

    pub fn phase(self) -> u8 {
        self.phase
    }

    /// The time from one of its slots to the next.
    pub fn gap(self, schedule: &Schedule) -> Duration {
        schedule.multisuperframe() * self.period().into()
    }

    fn to_bytes(cell: Option<Self>) -> [u8; 3] {
        cell.map_or([0; 3], |cell| [cell.index, cell.period(), cell.phase])
    }

    fn from_bytes([gts, every, phase]: [u8; 3]) -> Option<Option<Self>> {
        match NonZeroU8::new(every) {
            Some(every) => (phase < every.get()).then_some(Some(Self { index: gts, period: every, phase })),
            None => (gts == 0 && phase == 0).then_some(None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Uplink,
    Downlink,
}

/// The slots of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GtsAllocation {
    pub(crate) uplink: Option<Gts>,
    pub(crate) downlink: Option<Gts>,
    pub(crate) shared_downlink: bool,
}

impl GtsAllocation {
    /// The length of [`Lease::to_bytes`].
    pub const LEN: usize = 7;
    /// No slots: the device uses the CAP only.
    pub const NONE: Self = Self {
        uplink: None,
        downlink: None,
        shared_downlink: false,
    };
    /// Format version 1, in the high half of the first byte.
    const VERSION: u8 = 0x10;

    pub fn uplink(&self) -> Option<Gts> {
        self.uplink
    }

    pub fn downlink(&self) -> Option<Gts> {
        self.downlink
    }

    pub fn shares_downlink(&self) -> bool {
        self.shared_downlink
    }

    /// How many GTS it takes up, on average over the cycles.
    pub fn gts_usage(&self) -> f64 {
        let share = |cell: Option<Gts>| cell.map_or(0.0, |cell| 1.0 / f64::from(cell.period()));
        let sharers = if self.shared_downlink {
            crate::allocator::DEVICES_PER_SHARED_GTS
        } else {
            1
        };
        share(self.uplink) + share(self.downlink) / f64::from(sharers)
    }

    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [Self::VERSION | u8::from(self.shared_downlink); Self::LEN];
        bytes[1..4].copy_from_slice(&Gts::to_bytes(self.uplink));
        bytes[4..].copy_from_slice(&Gts::to_bytes(self.downlink));
        bytes
    }

    /// `None` unless the bytes are exactly one lease of a known version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (flags, cells) = bytes.split_first()?;
        let (up, down) = cells.split_first_chunk()?;
        (flags & !1 == Self::VERSION).then_some(Self {
            uplink: Gts::from_bytes(*up)?,
            downlink: Gts::from_bytes(down.try_into().ok()?)?,
            shared_downlink: flags & 1 == 1,
        })
    }

    /// The cell in one direction, if no other device uses it.
    pub(crate) fn exclusive(&self, direction: Direction) -> Option<Gts> {
        match direction {
            Direction::Uplink => self.uplink,
            Direction::Downlink => self.downlink.filter(|_| !self.shared_downlink),
        }
    }
}
