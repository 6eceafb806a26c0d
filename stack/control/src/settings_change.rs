//! The argument of the method `set`, which every node has.

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error};
use micros::Duration;

/// New values for some of a node's settings. A field that is `None` leaves its setting unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingsChange {
    /// The interval of every stream, in seconds. It must be at least 1.
    pub interval_s: Option<u32>,
    /// The longest wait for a downlink slot, in seconds. Zero lets the gateway choose.
    pub max_delay_s: Option<u32>,
}

impl SettingsChange {
    /// The name of the method that takes this argument.
    pub const METHOD: &'static str = "set";
    /// The highest value of either field: 30 days.
    pub const MAX_SECONDS: u32 = 30 * 86_400;
    /// The most bytes that [`SettingsChange::write`] writes.
    pub const MAX_LEN: usize = 8;

    /// Parses a whole argument. Trailing bytes are an error, since they would be settings from a
    /// later release, which must not be ignored silently.
    pub fn parse(argument: &[u8]) -> Result<Self, Error> {
        let reader = &mut Reader::new(argument);
        let change = Self::read(reader)?;
        reader
            .rest()
            .is_empty()
            .then_some(change)
            .ok_or(Error::UnsupportedVersion)
    }

    /// Reads a change, and checks that its values are in range.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (interval_s, max_delay_s) = (reader.optional()?, reader.optional()?);
        let is_valid =
            interval_s != Some(0) && interval_s.max(max_delay_s) <= Some(Self::MAX_SECONDS);
        let change = Self {
            interval_s,
            max_delay_s,
        };
        is_valid.then_some(change).ok_or(Error::Malformed)
    }

    /// Writes the change as an argument or into a flash record.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.optional(self.interval_s).optional(self.max_delay_s);
    }

    /// Combines two changes. Where both set a field, this one overrides `earlier`.
    pub fn merged_over(self, earlier: Self) -> Self {
        Self {
            interval_s: self.interval_s.or(earlier.interval_s),
            max_delay_s: self.max_delay_s.or(earlier.max_delay_s),
        }
    }

    /// Applies the change to a node's declaration.
    pub fn apply(&self, declaration: &mut Declaration) {
        let time = |seconds: u32| Duration::from_secs(seconds.into());
        for stream in &mut declaration.streams {
            stream.load.interval = self.interval_s.map_or(stream.load.interval, time);
        }
        if let Some(seconds) = self.max_delay_s {
            declaration.max_delay = (seconds > 0).then(|| time(seconds));
        }
    }
}
