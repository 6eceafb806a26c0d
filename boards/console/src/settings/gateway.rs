//! A gateway's settings.

use dsme_lora::{SuperframeConfig, Placement, Schedule, ScheduleError};
use icn_dsme::push;
use ndn::NameBuf;

use super::{CommonSettings, SettingError, Settings, keyword, leading_number};
use crate::Report;

const MAX_SINK: usize = 96;
const BAD_SINK: SettingError =
    SettingError::BadValue("auto, none or a name such as /lab/sink, of at most 96 bytes");
const BAD_SCHEDULE: SettingError =
    SettingError::BadValue("auto, or SO MO BO as in `3 5 5` or `2 4 4 cap-reduction`");
const BAD_PAN: SettingError = SettingError::BadValue("auto, or 0 to 65534 (0xfffe)");
const BAD_BEACON_SLOT: SettingError =
    SettingError::BadValue("alone, or SLOT/GATEWAYS as in `0/2` and `1/2`, for at most 8 gateways");
const BAD_CHANNEL_OFFSET: SettingError = SettingError::BadValue("0 to 14");

/// The beacon slot, and the number of gateways, of one that has no neighbours.
const ALONE: (u8, u8) = (0, 1);

/// SO, MO and BO for spreading factors 7 to 12: the shortest slot that takes a full frame, and a
/// cycle of at most 30.72 s where that slot allows one. At SF7, 104 slots in 30.72 s carry 50 pull
/// nodes, and a cycle of half that leaves twice as much CAP for joining.
const AUTOMATIC_ORDERS: [[u8; 3]; 6] = [
    [2, 4, 4],
    [3, 5, 5],
    [4, 5, 5],
    [5, 5, 5],
    [6, 6, 6],
    [7, 7, 7],
];

/// Where pushed readings go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkSetting<N> {
    /// To `/<site>/sink`.
    Site,
    /// Nowhere: they stay in custody until fetched.
    None,
    Named(N),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ScheduleSetting {
    orders: [u8; 3],
    cap_reduction: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewaySettings {
    common: CommonSettings,
    schedule: Option<ScheduleSetting>,
    pan: Option<u16>,
    beacon_slot: (u8, u8),
    channel_offset: u8,
    /// As typed, since escaping could make it longer.
    sink: SinkSetting<heapless::String<MAX_SINK>>,
}

impl GatewaySettings {
    pub fn common(&self) -> &CommonSettings {
        &self.common
    }

    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let ScheduleSetting {
            orders: [so, mo, bo],
            cap_reduction,
        } = self.schedule.unwrap_or_else(|| self.automatic_schedule());
        let orders = SuperframeConfig {
            so,
            mo,
            bo,
            cap_reduction,
            spreading_factor: self.common.spreading_factor,
            secured: self.common.profile().secured,
            ..SuperframeConfig::PAPER
        };
        Schedule::new(orders)
    }

    pub fn placement(&self) -> Placement {
        let (slot, gateways) = self.beacon_slot;
        Placement::new(slot, gateways, self.channel_offset).unwrap_or(Placement::ALONE)
    }

    /// The PAN id. Unless it is set it comes from the site and name: a spare of the same name takes
    /// over the network, and neighbours almost surely differ.
    pub fn pan(&self) -> u16 {
        let (site, name) = (self.common.site.bytes(), self.common.name.bytes());
        let mix = |hash: u32, byte| (hash * 257 + u32::from(byte)) % 65_521;
        // The prime also keeps it below 0xFFFF, the broadcast id.
        let automatic = site.chain([b'/']).chain(name).fold(0, mix) as u16;
        self.pan.unwrap_or(automatic)
    }

    pub fn sink(&self) -> SinkSetting<NameBuf> {
        match &self.sink {
            SinkSetting::Site => SinkSetting::Site,
            SinkSetting::None => SinkSetting::None,
            SinkSetting::Named(uri) => uri.parse().map_or(SinkSetting::None, SinkSetting::Named),
        }
    }

    fn automatic_schedule(&self) -> ScheduleSetting {
        let SuperframeConfig { so, mo, bo, .. } = SuperframeConfig::PAPER;
        ScheduleSetting {
            orders: match self.common.spreading_factor {
                7 if self.common.is_paper_profile => [so, mo, bo],
                factor => AUTOMATIC_ORDERS[usize::from(factor - 7)],
            },
            cap_reduction: !self.common.is_paper_profile,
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
            pan: None,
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
            ("pan", "auto") => self.pan = None,
            ("pan", number) => self.pan = Some(parse_pan(number).ok_or(BAD_PAN)?),
            ("beacon_slot", "alone") => self.beacon_slot = ALONE,
            ("beacon_slot", _) => self.beacon_slot = parse_beacon_slot(value).ok_or(BAD_BEACON_SLOT)?,
            ("channel_offset", number) => {
                let is_sound = |&offset: &u8| Placement::new(0, 1, offset).is_some();
                self.channel_offset =
                    (number.parse().ok().filter(is_sound)).ok_or(BAD_CHANNEL_OFFSET)?;
            }
            _ => self.common.set(key, value)?,
        }
        Ok(())
    }

    fn check_consistency(&self, out: &mut Report) -> bool {
        let complain = |error: &_| writeln!(out, "error: {error}, or `set schedule auto`");
        let Ok(schedule) = self.schedule().inspect_err(complain) else {
            return false;
        };
        let fits = self.placement().fits(&schedule);
        if !fits {
            out.text("error: a cycle needs a superframe for each gateway; ")
                .text("raise MO above SO with `set schedule`, or `set beacon_slot alone`\n");
        }
        fits
    }

    fn report(&self, out: &mut Report) {
        self.common.report(out);
        match self.schedule {
            None => out.field("schedule", "auto"),
            Some(structure) => {
                let [so, mo, bo] = structure.orders;
                let reduction = if structure.cap_reduction {
                    " cap-reduction"
                } else {
                    ""
                };
                writeln!(out.key("schedule"), "{so} {mo} {bo}{reduction}");
            }
        }
        let sink = match &self.sink {
            SinkSetting::Site => "auto",
            SinkSetting::None => "none",
            SinkSetting::Named(uri) => uri,
        };
        out.field("sink", sink);
        match self.pan {
            Some(pan) => writeln!(out, "pan: {pan:#06x}"),
            None => out.field("pan", "auto"),
        }
        match self.beacon_slot {
            ALONE => out.field("beacon_slot", "alone"),
            (slot, gateways) => writeln!(out, "beacon_slot: {slot}/{gateways}"),
        }
        out.number("channel_offset", self.channel_offset.into());
    }
}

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

/// 0xFFFF is the broadcast id.
fn parse_pan(text: &str) -> Option<u16> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |it| (it, 16));
    u16::from_str_radix(digits, radix)
        .ok()
        .filter(|&pan| pan != u16::MAX)
}

fn parse_beacon_slot(text: &str) -> Option<(u8, u8)> {
    let (slot, gateways) = text.split_once('/')?;
    let (slot, gateways) = (
        slot.trim_ascii().parse().ok()?,
        gateways.trim_ascii().parse().ok()?,
    );
    Placement::new(slot, gateways, 0).map(|_| (slot, gateways))
}

fn parse_sink(uri: &str) -> Option<heapless::String<MAX_SINK>> {
    let name: NameBuf = uri.parse().ok()?;
    let plain = uri.starts_with('/') && uri.bytes().all(|byte| byte.is_ascii_graphic());
    let fits = (1..=push::MAX_SINK).contains(&name.as_name().as_bytes().len());
    uri.try_into().ok().filter(|_| plain && fits)
}
