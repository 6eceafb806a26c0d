//! What a device asks for, and the slots that it gets.

use core::num::NonZeroU8;

use micros::Duration;

use crate::schedule::Schedule;

/// The slots that a device needs. A gap is the longest acceptable time between two of its slots;
/// [`Needs::EVERY_CYCLE`] accepts whatever the cycle is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The uplink gap, or `None` for no uplink slot.
    pub up: Option<Duration>,
    /// The downlink gap, or `None` for no downlink slot.
    pub down: Option<Duration>,
    /// A shorter uplink gap, given while under a quarter of the schedule is in use.
    pub spare_up: Option<Duration>,
    /// Whether the downlink slot may be shared with about 16 other devices.
    pub shared_down: bool,
    /// The GTS at which the search for room starts.
    pub first: Option<u16>,
}

impl Needs {
    /// The gap that asks for a slot in every cycle, however long that is.
    pub const EVERY_CYCLE: Duration = Duration::ZERO;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoRoom {
    #[error("every guaranteed slot is taken; use a schedule with more slots or longer intervals")]
    Slots,
    #[error("the cycle is longer than the delay asked for; lower MO or allow a longer delay")]
    Cycle,
    #[error("the device is using other slots; it must associate again to change them")]
    InUse,
    #[error("the device is not associated; wait until it is")]
    Unknown,
}

/// One GTS in those cycles whose number, divided by `every`, leaves `phase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub(crate) gts: u8,
    pub(crate) every: NonZeroU8,
    pub(crate) phase: u8,
}

impl Cell {
    pub fn gts(self) -> u16 {
        self.gts.into()
    }

    pub fn every(self) -> u8 {
        self.every.get()
    }

    pub fn phase(self) -> u8 {
        self.phase
    }

    /// The time from one of its slots to the next.
    pub fn gap(self, schedule: &Schedule) -> Duration {
        schedule.cycle() * self.every().into()
    }

    fn to_bytes(cell: Option<Self>) -> [u8; 3] {
        cell.map_or([0; 3], |cell| [cell.gts, cell.every(), cell.phase])
    }

    fn from_bytes([gts, every, phase]: [u8; 3]) -> Option<Option<Self>> {
        match NonZeroU8::new(every) {
            Some(every) => (phase < every.get()).then_some(Some(Self { gts, every, phase })),
            None => (gts == 0 && phase == 0).then_some(None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

/// The slots of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub(crate) up: Option<Cell>,
    pub(crate) down: Option<Cell>,
    pub(crate) shared_down: bool,
}

impl Lease {
    /// The length of [`Lease::to_bytes`].
    pub const LEN: usize = 7;
    /// No slots: the device uses the CAP only.
    pub const NONE: Self = Self {
        up: None,
        down: None,
        shared_down: false,
    };
    /// Format version 1, in the high half of the first byte.
    const VERSION: u8 = 0x10;

    pub fn up(&self) -> Option<Cell> {
        self.up
    }

    pub fn down(&self) -> Option<Cell> {
        self.down
    }

    pub fn shares_down(&self) -> bool {
        self.shared_down
    }

    /// How many GTS it takes up, on average over the cycles.
    pub fn share(&self) -> f64 {
        let share = |cell: Option<Cell>| cell.map_or(0.0, |cell| 1.0 / f64::from(cell.every()));
        let sharers = if self.shared_down {
            crate::allocator::SHARERS
        } else {
            1
        };
        share(self.up) + share(self.down) / f64::from(sharers)
    }

    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [Self::VERSION | u8::from(self.shared_down); Self::LEN];
        bytes[1..4].copy_from_slice(&Cell::to_bytes(self.up));
        bytes[4..].copy_from_slice(&Cell::to_bytes(self.down));
        bytes
    }

    /// `None` unless the bytes are exactly one lease of a known version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (flags, cells) = bytes.split_first()?;
        let (up, down) = cells.split_first_chunk()?;
        (flags & !1 == Self::VERSION).then_some(Self {
            up: Cell::from_bytes(*up)?,
            down: Cell::from_bytes(down.try_into().ok()?)?,
            shared_down: flags & 1 == 1,
        })
    }

    /// The cell in one direction, if no other device uses it.
    pub(crate) fn exclusive(&self, direction: Direction) -> Option<Cell> {
        match direction {
            Direction::Up => self.up,
            Direction::Down => self.down.filter(|_| !self.shared_down),
        }
    }
}
