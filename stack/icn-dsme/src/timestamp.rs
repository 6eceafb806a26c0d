//! When a reading was sampled.

use micros::Duration;

use crate::Error;
use crate::bytes::{Reader, Writer};

/// Stamps count in this, on the air and in flash.
pub(crate) const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timestamp {
    /// Microseconds since 1970, right to within a second.
    Utc(u64),
    /// The node did not know UTC: its count of boots, and the time since the last.
    Local { boot: u32, uptime: Duration },
}

impl Timestamp {
    /// The most that [`Stamp::write`] writes.
    pub const MAX_LEN: usize = 15;

    /// The boot (none for UTC) and the ticks.
    pub(crate) fn to_parts(self) -> (Option<u32>, u64) {
        let (boot, micros) = match self {
            Self::Utc(micros) => (None, micros),
            Self::Local { boot, uptime } => (Some(boot), uptime.as_micros()),
        };
        (boot, micros / TICK.as_micros())
    }

    pub(crate) fn from_parts(boot: Option<u32>, ticks: u64) -> Self {
        let uptime = TICK * ticks;
        match boot {
            None => Self::Utc(uptime.as_micros()),
            Some(boot) => Self::Local { boot, uptime },
        }
    }

    /// The ticks of a stamp in UTC.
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

    /// Writes 0 for none; 1 and five octets of ticks for UTC; else the boot plus 2, and the ticks.
    pub fn write(stamp: Option<Self>, writer: &mut Writer<'_>) {
        match stamp.map(Self::to_parts) {
            None => writer.byte(0),
            Some((None, ticks)) => writer.byte(1).put(&ticks.to_be_bytes()[3..]),
            Some((Some(boot), ticks)) => writer.number(u64::from(boot) + 2).number(ticks),
        };
    }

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
