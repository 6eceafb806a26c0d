//! A node's settings.

use core::fmt;

use icn_dsme::Mode;
use micros::Duration;

use crate::common::CommonSettings;
use crate::settings::{SettingError, Settings};
use crate::words::{keyword, leading_number};

/// The units of time, longest first, each with its length in seconds.
const UNITS: [(&str, u32); 4] = [("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)];
const MAX_SECONDS: u32 = 30 * 86_400;
const BAD_TIME: SettingError =
    SettingError::BadValue("a whole number and a unit (s, m, h or d), from 1s to 30d");

/// The stored settings of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSettings {
    common: CommonSettings,
    mode: Mode,
    interval_s: u32,
    max_delay_s: Option<u32>,
}

impl NodeSettings {
    /// Returns the settings that a gateway has too.
    pub fn common(&self) -> &CommonSettings {
        &self.common
    }

    /// Returns whether the node pushes its readings or samples on request.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Returns the time between samples or, in pull mode, the expected time between requests.
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.interval_s.into())
    }

    /// Returns the longest acceptable wait for a downlink slot. `None` lets the gateway choose.
    pub fn max_delay(&self) -> Option<Duration> {
        self.max_delay_s.map(|s| Duration::from_secs(s.into()))
    }

    /// Records the times that `lora-icn set` has changed over the air. They are rounded down to
    /// whole seconds, and limited to the range that [`Settings::set`] accepts.
    pub fn set_timing(&mut self, interval: Duration, max_delay: Option<Duration>) {
        let seconds = |time: Duration| time.as_secs().clamp(1, MAX_SECONDS.into()) as u32;
        (self.interval_s, self.max_delay_s) = (seconds(interval), max_delay.map(seconds));
    }
}

impl Settings for NodeSettings {
    const RECORD_KIND: u8 = 1;
    const HELP: &'static str = "
set name n1         readings are /SITE/NAME/STREAM/NUMBER
set site lora       as on the gateway
set anchor none     or the site's public key; `lora-icn site` sets it
set profile paper   or default; as on the gateway
set sf 9            7 to 12; as on the gateway
set mode pull       or push
set interval 5m     between samples or requests
set max_delay 16s   or auto; the longest wait for a request to arrive
";

    fn defaults(chip_id: u64) -> Self {
        Self {
            common: CommonSettings::defaults("n-", chip_id),
            mode: Mode::Push,
            interval_s: 60,
            max_delay_s: None,
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        match (key, keyword(value).as_str()) {
            ("mode", "push") => self.mode = Mode::Push,
            ("mode", "pull") => self.mode = Mode::Pull,
            ("mode", _) => return Err(SettingError::BadValue("push or pull")),
            ("interval", time) => self.interval_s = parse_seconds(time).ok_or(BAD_TIME)?,
            ("max_delay", "auto") => self.max_delay_s = None,
            ("max_delay", time) => self.max_delay_s = Some(parse_seconds(time).ok_or(BAD_TIME)?),
            _ => self.common.set(key, value)?,
        }
        Ok(())
    }
}

impl fmt::Display for NodeSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.common.fmt(f)?;
        match self.mode == Mode::Push {
            true => writeln!(f, "mode: push")?,
            false => writeln!(f, "mode: pull")?,
        }
        write_seconds(f, "interval", self.interval_s)?;
        match self.max_delay_s {
            Some(seconds) => write_seconds(f, "max_delay", seconds),
            None => writeln!(f, "max_delay: auto"),
        }
    }
}

/// Parses a time such as `90s` or `5 min`.
fn parse_seconds(text: &str) -> Option<u32> {
    let (count, unit) = leading_number(text)?;
    let unit = if unit == "min" { "m" } else { unit };
    let (_, seconds) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let total = count.checked_mul(*seconds)?;
    (1..=MAX_SECONDS).contains(&total).then_some(total)
}

/// Writes a line with a time in the longest unit that divides it.
fn write_seconds(f: &mut fmt::Formatter<'_>, key: &str, total: u32) -> fmt::Result {
    let unit = UNITS.iter().find(|unit| total.is_multiple_of(unit.1));
    let (unit, seconds) = unit.copied().unwrap_or(("s", 1));
    writeln!(f, "{key}: {}{unit}", total / seconds)
}
