//! A node's settings.

use icn_dsme::Mode;
use micros::Duration;

use super::{CommonSettings, SettingError, Settings, keyword, leading_number};
use crate::Report;

const UNITS: [(&str, u32); 4] = [("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)];
const MAX_SECONDS: u32 = 30 * 86_400;
const BAD_TIME: SettingError =
    SettingError::BadValue("a whole number and a unit (s, m, h or d), from 1s to 30d");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSettings {
    common: CommonSettings,
    mode: Mode,
    interval_s: u32,
    max_delay_s: Option<u32>,
}

impl NodeSettings {
    pub fn common(&self) -> &CommonSettings {
        &self.common
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The time between samples, or the time expected between requests.
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.interval_s.into())
    }

    /// The longest wait for a downlink slot. `None` leaves it to the gateway.
    pub fn max_delay(&self) -> Option<Duration> {
        self.max_delay_s.map(|s| Duration::from_secs(s.into()))
    }

    /// Takes over what a command has set, as nearly as `set` could.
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

    fn report(&self, out: &mut Report) {
        self.common.report(out);
        let mode = if self.mode == Mode::Push {
            "push"
        } else {
            "pull"
        };
        out.field("mode", mode);
        report_seconds(out, "interval", self.interval_s);
        match self.max_delay_s {
            Some(seconds) => report_seconds(out, "max_delay", seconds),
            None => out.field("max_delay", "auto"),
        }
    }
}

fn parse_seconds(text: &str) -> Option<u32> {
    let (count, unit) = leading_number(text)?;
    let unit = if unit == "min" { "m" } else { unit };
    let (_, seconds) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let total = count.checked_mul(*seconds)?;
    (1..=MAX_SECONDS).contains(&total).then_some(total)
}

fn report_seconds(out: &mut Report, key: &str, total: u32) {
    if let Some((unit, seconds)) = UNITS.iter().find(|unit| total.is_multiple_of(unit.1)) {
        out.key(key).decimal(total / seconds).text(unit).text("\n");
    }
}
