//! A gateway's settings.

use dsme_lora::{Orders, Schedule, ScheduleError};
use icn_dsme::push;
use ndn::NameBuf;

use super::{Common, SettingError, Settings, keyword, leading_number};
use crate::Report;

const MAX_SINK: usize = 96;
const BAD_SINK: SettingError =
    SettingError::Value("auto, none or a name such as /lab/sink, of at most 96 bytes");
const BAD_SCHEDULE: SettingError =
    SettingError::Value("auto, or SO MO BO as in `3 5 5` or `2 4 4 cap-reduction`");

/// SO, MO and BO for spreading factors 7 to 12: the shortest slot that takes a full frame, and a
/// cycle of at most 30.72 s where that slot allows one. At SF7, 104 slots in 30.72 s carry 50 pull
/// nodes, and a cycle of half that leaves twice as much CAP for joining.
const AUTOMATIC: [[u8; 3]; 6] = [
    [2, 4, 4],
    [3, 5, 5],
    [4, 5, 5],
    [5, 5, 5],
    [6, 6, 6],
    [7, 7, 7],
];

/// Where pushed readings go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sink<N> {
    /// To `/<site>/sink`.
    Site,
    /// Nowhere: they stay in custody until fetched.
    None,
    Named(N),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Structure {
    orders: [u8; 3],
    cap_reduction: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewaySettings {
    common: Common,
    structure: Option<Structure>,
    /// As typed, since escaping could make it longer.
    sink: Sink<heapless::String<MAX_SINK>>,
}

impl GatewaySettings {
    pub fn common(&self) -> &Common {
        &self.common
    }

    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let Structure {
            orders: [so, mo, bo],
            cap_reduction,
        } = self.structure.unwrap_or_else(|| self.automatic());
        let orders = Orders {
            so,
            mo,
            bo,
            cap_reduction,
            spreading_factor: self.common.spreading_factor,
            secured: self.common.profile().secured,
            ..Orders::PAPER
        };
        Schedule::new(orders)
    }

    /// The PAN id, from the site and name: a spare of the same name takes over the network, and
    /// neighbours almost surely differ.
    pub fn pan(&self) -> u16 {
        let (site, name) = (self.common.site.bytes(), self.common.name.bytes());
        let mix = |hash: u32, byte| (hash * 257 + u32::from(byte)) % 65_521;
        // The prime also keeps it below 0xFFFF, the broadcast id.
        site.chain([b'/']).chain(name).fold(0, mix) as u16
    }

    pub fn sink(&self) -> Sink<NameBuf> {
        match &self.sink {
            Sink::Site => Sink::Site,
            Sink::None => Sink::None,
            Sink::Named(uri) => uri.parse().map_or(Sink::None, Sink::Named),
        }
    }

    fn automatic(&self) -> Structure {
        let Orders { so, mo, bo, .. } = Orders::PAPER;
        Structure {
            orders: match self.common.spreading_factor {
                7 if self.common.paper => [so, mo, bo],
                factor => AUTOMATIC[usize::from(factor - 7)],
            },
            cap_reduction: !self.common.paper,
        }
    }
}

impl Settings for GatewaySettings {
    const ROLE: u8 = 2;
    const HELP: &'static str = "\
nodes [SKIP]   the registered nodes, 25 at a time

set name gw1        the gateway's own prefix is /SITE/NAME
set site lora       as on the nodes
set anchor none     or the site's public key; `lora-icn site` sets it
set profile paper   or default; as on the nodes
set sf 9            7 to 12; as on the nodes
set schedule 3 5 5  SO MO BO, then optionally cap-reduction; or auto
set sink /lab/sink  where readings are pushed; or auto (/SITE/sink) or none
";

    fn defaults(chip_id: u64) -> Self {
        Self {
            common: Common::defaults("gw-", chip_id),
            structure: None,
            sink: Sink::Site,
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        match (key, keyword(value).as_str()) {
            ("schedule", "auto") => self.structure = None,
            ("schedule", _) => self.structure = Some(parse_structure(value).ok_or(BAD_SCHEDULE)?),
            ("sink", "auto") => self.sink = Sink::Site,
            ("sink", "none") => self.sink = Sink::None,
            ("sink", _) => self.sink = Sink::Named(check_sink(value).ok_or(BAD_SINK)?),
            _ => self.common.set(key, value)?,
        }
        Ok(())
    }

    fn check(&self, out: &mut Report) -> bool {
        let complain = |error: &_| writeln!(out, "error: {error}, or `set schedule auto`");
        self.schedule().inspect_err(complain).is_ok()
    }

    fn report(&self, out: &mut Report) {
        self.common.report(out);
        match self.structure {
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
            Sink::Site => "auto",
            Sink::None => "none",
            Sink::Named(uri) => uri,
        };
        out.field("sink", sink);
    }
}

fn parse_structure(mut text: &str) -> Option<Structure> {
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
    Some(Structure {
        orders,
        cap_reduction,
    })
}

fn check_sink(uri: &str) -> Option<heapless::String<MAX_SINK>> {
    let name: NameBuf = uri.parse().ok()?;
    let plain = uri.starts_with('/') && uri.bytes().all(|byte| byte.is_ascii_graphic());
    let fits = (1..=push::MAX_SINK).contains(&name.as_name().as_bytes().len());
    uri.try_into().ok().filter(|_| plain && fits)
}
