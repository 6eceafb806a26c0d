//! The time at which a reading was sampled.

use micros::Duration;

use crate::Error;
use crate::bytes::{Reader, Writer};

/// One tick: the resolution of a timestamp on the air and in flash.
pub(crate) const TICK: Duration = Duration::from_millis(10);

/// The time at which a reading was sampled, on the best clock that the node had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamp {
    /// Microseconds since 1970, accurate to within a second.
    Utc(u64),
    /// The node did not know UTC, so the time is relative to one of its boots.
    Local {
        /// How many times the node had started.
        boot: u32,
        /// The time since that boot.
        uptime: Duration,
    },
}

impl Timestamp {
    /// The most bytes that [`Timestamp::write`] writes.
    pub const MAX_LEN: usize = 15;

    /// Returns the boot number, which is `None` for UTC, and the time in ticks.
    pub(crate) fn to_parts(self) -> (Option<u32>, u64) {
        let (boot, micros) = match self {
            Self::Utc(micros) => (None, micros),
            Self::Local { boot, uptime } => (Some(boot), uptime.as_micros()),
        };
        (boot, micros / TICK.as_micros())
    }

    /// The inverse of [`Self::to_parts`].
    pub(crate) fn from_parts(boot: Option<u32>, ticks: u64) -> Self {
        let uptime = TICK * ticks;
        match boot {
            None => Self::Utc(uptime.as_micros()),
            Some(boot) => Self::Local { boot, uptime },
        }
    }

    /// Returns the ticks of a UTC timestamp as five big-endian octets, or `None` for a local one.
    pub(crate) fn to_utc_ticks(self) -> Option<[u8; 5]> {
        let (boot, ticks) = self.to_parts();
        ticks
            .to_be_bytes()
            .last_chunk()
            .copied()
            .filter(|_| boot.is_none())
    }

    pub(crate) fn from_utc_ticks([a, b, c, d, e]: [u8; 5]) -> Self {
        Self::from_parts(None, u64::from_be_bytes([0, 0, 0, a, b, c, d, e]))
    }

    /// Writes an optional timestamp: 0 for none, 1 and five octets of ticks for UTC, or else the
    /// boot number plus 2 and the ticks, both as SDNVs.
    pub fn write(timestamp: Option<Self>, writer: &mut Writer<'_>) {
        match timestamp.map(Self::to_parts) {
            None => writer.byte(0),
            Some((None, ticks)) => writer.byte(1).put(&ticks.to_be_bytes()[3..]),
            Some((Some(boot), ticks)) => writer.number(u64::from(boot) + 2).number(ticks),
        };
    }

    /// Reads what [`Timestamp::write`] wrote.
    pub fn read(reader: &mut Reader<'_>) -> Result<Option<Self>, Error> {
        Ok(match reader.number::<u64>()? {
            0 => None,
            1 => Some(Self::from_utc_ticks(reader.array()?)),
            tag => {
                let boot = (tag - 2).try_into().map_err(|_| Error::Malformed)?;
                Some(Self::from_parts(Some(boot), reader.number()?))
            }
        })
    }
}
