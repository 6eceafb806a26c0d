//! A gateway's settings.

use core::fmt;

use dsme_lora::{Placement, Schedule, ScheduleError, SuperframeConfig};
use icn_dsme::push;
use ndn::NameBuf;

use crate::common::{CommonSettings, REGION};
use crate::settings::{SettingError, Settings};
use crate::words::{keyword, leading_number};

/// The longest URI of a sink, in bytes.
const MAX_SINK_URI: usize = 96;
const BAD_SINK: SettingError =
    SettingError::BadValue("auto, none or a name such as /lab/sink, of at most 96 bytes");
const BAD_SCHEDULE: SettingError =
    SettingError::BadValue("auto, or SO MO BO as in `3 5 5` or `2 4 4 cap-reduction`");
const BAD_PAN: SettingError = SettingError::BadValue("auto, or 0 to 65534 (0xfffe)");
const BAD_BEACON_SLOT: SettingError =
    SettingError::BadValue("alone, or SLOT/GATEWAYS as in `0/2` and `1/2`, for at most 8 gateways");
const BAD_CHANNEL_OFFSET: SettingError = SettingError::BadValue("0 to 14");

/// The `beacon_slot` setting of a gateway with no neighbours: slot 0, of 1 gateway.
const ALONE: (u8, u8) = (0, 1);

/// The orders SO, MO and BO that `schedule auto` uses for spreading factors 7 to 12.
///
/// Each has the shortest slot that fits a full frame, and a multi-superframe of at most 30.72 s
/// where that slot allows it. SF7 has a multi-superframe of half that length, which doubles the CAP
/// time for joining. It still has 104 GTSs in 30.72 s, enough for 50 pull nodes.
const AUTOMATIC_ORDERS: [[u8; 3]; 6] = [
    [2, 4, 4],
    [3, 5, 5],
    [4, 5, 5],
    [5, 5, 5],
    [6, 6, 6],
    [7, 7, 7],
];

/// Where the gateway pushes readings. `N` is the form in which a name is held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkSetting<N> {
    /// Readings go to `/<site>/sink`.
    Site,
    /// Readings are not pushed. They stay in custody until they are fetched.
    None,
    /// Readings go to this name.
    Named(N),
}

/// The part of the superframe configuration that the `schedule` setting chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ScheduleSetting {
    /// SO, MO and BO.
    orders: [u8; 3],
    cap_reduction: bool,
}

/// The stored settings of a gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewaySettings {
    common: CommonSettings,
    /// `None` stands for `auto`.
    schedule: Option<ScheduleSetting>,
    /// `None` stands for `auto`.
    pan_id: Option<u16>,
    /// This gateway's beacon slot, and the number of gateways in range of each other.
    beacon_slot: (u8, u8),
    channel_offset: u8,
    /// The URI is kept as it was typed, because its canonical, escaped form could be longer.
    sink: SinkSetting<heapless::String<MAX_SINK_URI>>,
}

impl GatewaySettings {
    /// Returns the settings that a node has too.
    pub fn common(&self) -> &CommonSettings {
        &self.common
    }

    /// Builds the schedule from the `schedule`, `sf` and `profile` settings.
    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let ScheduleSetting {
            orders: [so, mo, bo],
            cap_reduction,
        } = self.schedule.unwrap_or_else(|| self.automatic_schedule());
        let config = SuperframeConfig {
            so,
            mo,
            bo,
            cap_reduction,
            spreading_factor: self.common.spreading_factor(),
            secured: self.common.profile().secured,
            ..SuperframeConfig::PAPER
        };
        Schedule::in_region(config, REGION)
    }

    /// Returns the beacon slot and the channel offset, which keep neighbouring gateways apart.
    pub fn placement(&self) -> Placement {
        let (slot, gateways) = self.beacon_slot;
        Placement::in_region(slot, gateways, self.channel_offset, REGION)
            .unwrap_or(Placement::ALONE)
    }

    /// Returns the PAN id.
    ///
    /// Unless it is set, it is a hash of the site and the name. A spare gateway with the same name
    /// then takes over the network, and neighbouring gateways almost certainly differ.
    pub fn pan_id(&self) -> u16 {
        let (site, name) = (self.common.site().bytes(), self.common.name().bytes());
        // The prime modulus also keeps the hash below 0xFFFF, the broadcast PAN id.
        let mix = |hash: u32, byte| (hash * 257 + u32::from(byte)) % 65_521;
        let automatic = site.chain([b'/']).chain(name).fold(0, mix) as u16;
        self.pan_id.unwrap_or(automatic)
    }

    /// Returns where the gateway pushes readings.
    pub fn sink(&self) -> SinkSetting<NameBuf> {
        match &self.sink {
            SinkSetting::Site => SinkSetting::Site,
            SinkSetting::None => SinkSetting::None,
            SinkSetting::Named(uri) => uri.parse().map_or(SinkSetting::None, SinkSetting::Named),
        }
    }

    fn automatic_schedule(&self) -> ScheduleSetting {
        let SuperframeConfig { so, mo, bo, .. } = SuperframeConfig::PAPER;
        let is_paper = self.common.is_paper_profile();
        ScheduleSetting {
            orders: match self.common.spreading_factor() {
                7 if is_paper => [so, mo, bo],
                factor => AUTOMATIC_ORDERS[usize::from(factor - 7)],
            },
            cap_reduction: !is_paper,
        }
    }
}

impl Settings for GatewaySettings {
    const RECORD_KIND: u8 = 2;
    const HELP: &'static str = "\
nodes [SKIP]   the registered nodes, 25 at a time

set name gw1        the gateway's own prefix is /SITE/NAME
set site lora       as on the nodes
set anchor none     or the site's public key; `lora-icn site` sets it
set profile paper   or default; as on the nodes
set sf 9            7 to 12; as on the nodes
set schedule 3 5 5  SO MO BO, then optionally cap-reduction; or auto
set sink /lab/sink  where readings are pushed; or auto (/SITE/sink) or none
set pan 0x1a2b      or auto; different on gateways in range of each other
set beacon_slot 1/2  the second of two such gateways; or alone
set channel_offset 7  0 to 14; different on such gateways
";

    fn defaults(chip_id: u64) -> Self {
        Self {
            common: CommonSettings::defaults("gw-", chip_id),
            schedule: None,
            pan_id: None,
            beacon_slot: ALONE,
            channel_offset: 0,
            sink: SinkSetting::Site,
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        match (key, keyword(value).as_str()) {
            ("schedule", "auto") => self.schedule = None,
            ("schedule", _) => self.schedule = Some(parse_schedule(value).ok_or(BAD_SCHEDULE)?),
            ("sink", "auto") => self.sink = SinkSetting::Site,
            ("sink", "none") => self.sink = SinkSetting::None,
            ("sink", _) => self.sink = SinkSetting::Named(parse_sink(value).ok_or(BAD_SINK)?),
            ("pan", "auto") => self.pan_id = None,
            ("pan", number) => self.pan_id = Some(parse_pan_id(number).ok_or(BAD_PAN)?),
            ("beacon_slot", "alone") => self.beacon_slot = ALONE,
            ("beacon_slot", _) => {
                self.beacon_slot = parse_beacon_slot(value).ok_or(BAD_BEACON_SLOT)?;
            }
            ("channel_offset", number) => {
                self.channel_offset = parse_channel_offset(number).ok_or(BAD_CHANNEL_OFFSET)?;
            }
            _ => self.common.set(key, value)?,
        }
        Ok(())
    }

    fn check_consistency(&self) -> Result<(), SettingError> {
        let schedule = self.schedule().map_err(SettingError::BadSchedule)?;
        let fits = self.placement().fits(&schedule);
        fits.then_some(()).ok_or(SettingError::TooFewSuperframes)
    }
}

impl fmt::Display for GatewaySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.common.fmt(f)?;
        match self.schedule {
            None => writeln!(f, "schedule: auto")?,
            Some(schedule) => {
                let [so, mo, bo] = schedule.orders;
                let reduction = match schedule.cap_reduction {
                    true => " cap-reduction",
                    false => "",
                };
                writeln!(f, "schedule: {so} {mo} {bo}{reduction}")?;
            }
        }
        let sink = match &self.sink {
            SinkSetting::Site => "auto",
            SinkSetting::None => "none",
            SinkSetting::Named(uri) => uri,
        };
        writeln!(f, "sink: {sink}")?;
        match self.pan_id {
            Some(pan_id) => writeln!(f, "pan: {pan_id:#06x}")?,
            None => writeln!(f, "pan: auto")?,
        }
        match self.beacon_slot {
            ALONE => writeln!(f, "beacon_slot: alone")?,
            (slot, gateways) => writeln!(f, "beacon_slot: {slot}/{gateways}")?,
        }
        writeln!(f, "channel_offset: {}", self.channel_offset)
    }
}

/// Parses `SO MO BO`, optionally followed by `cap-reduction`.
fn parse_schedule(mut text: &str) -> Option<ScheduleSetting> {
    let mut orders = [0; 3];
    for order in &mut orders {
        let (number, rest) = leading_number(text)?;
        (*order, text) = (number.try_into().ok()?, rest);
    }
    let cap_reduction = match keyword(text).as_str() {
        "" => false,
        "cap-reduction" | "cap_reduction" => true,
        _ => return None,
    };
    Some(ScheduleSetting {
        orders,
        cap_reduction,
    })
}

/// Parses a decimal or hexadecimal PAN id, except 0xFFFF, which is the broadcast id.
fn parse_pan_id(text: &str) -> Option<u16> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |hex| (hex, 16));
    u16::from_str_radix(digits, radix)
        .ok()
        .filter(|&pan_id| pan_id != u16::MAX)
}

/// Parses `SLOT/GATEWAYS`.
fn parse_beacon_slot(text: &str) -> Option<(u8, u8)> {
    let (slot, gateways) = text.split_once('/')?;
    let (slot, gateways) = (
        slot.trim_ascii().parse().ok()?,
        gateways.trim_ascii().parse().ok()?,
    );
    Placement::in_region(slot, gateways, 0, REGION).map(|_| (slot, gateways))
}

fn parse_channel_offset(text: &str) -> Option<u8> {
    let offset = text.parse().ok()?;
    Placement::in_region(0, 1, offset, REGION).map(|_| offset)
}

/// Accepts an absolute URI without spaces, whose name is short enough to push readings to.
fn parse_sink(uri: &str) -> Option<heapless::String<MAX_SINK_URI>> {
    let name: NameBuf = uri.parse().ok()?;
    let is_plain = uri.starts_with('/') && uri.bytes().all(|byte| byte.is_ascii_graphic());
    let fits = (1..=push::MAX_SINK).contains(&name.as_name().as_bytes().len());
    uri.try_into().ok().filter(|_| is_plain && fits)
}
