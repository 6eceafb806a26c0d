//! The settings that nodes and gateways both have.

use core::fmt::{self, Write};

use dsme_lora::{Region, region};
use icn_dsme::{Label, Profile};
use trust::PublicKey;

use crate::settings::SettingError;
use crate::words::{keyword, leading_number};

/// The region whose channels and limits both images use. No other place in the firmware names one.
pub const REGION: &Region = region::DEFAULT;

const BAD_ANCHOR: SettingError = SettingError::BadValue(
    "none, or the site's public key: 66 hexadecimal digits that start with 02 or 03",
);

/// The settings that nodes and gateways both have. All but the name must be the same on every
/// board of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommonSettings {
    site: Label,
    name: Label,
    anchor: Option<PublicKey>,
    is_paper_profile: bool,
    spreading_factor: u8,
}

impl CommonSettings {
    /// Returns the defaults, with a name made of `prefix` and the low 32 bits of `chip_id`.
    pub(crate) fn defaults(prefix: &str, chip_id: u64) -> Self {
        let mut name = heapless::String::<{ Label::MAX_LEN }, u8>::new();
        _ = write!(name, "{prefix}{:08x}", chip_id as u32);
        let label = |text: &str| text.parse().unwrap_or_else(|_| unreachable!());
        Self {
            site: label("lora"),
            name: label(&name),
            anchor: None,
            is_paper_profile: false,
            spreading_factor: 7,
        }
    }

    /// Returns the site's name, which is the first component of every NDN name in the site.
    pub fn site(&self) -> &Label {
        &self.site
    }

    /// Returns the board's own name, which follows the site's in its NDN prefix.
    pub fn name(&self) -> &Label {
        &self.name
    }

    /// Returns the trust anchor, which is the site's public key, once one has been set.
    pub fn anchor(&self) -> Option<PublicKey> {
        self.anchor
    }

    /// Returns the protocol parameters that the `profile` setting selects.
    pub fn profile(&self) -> Profile {
        if self.is_paper_profile {
            Profile::PAPER
        } else {
            Profile::DEFAULT
        }
    }

    pub(crate) fn is_paper_profile(&self) -> bool {
        self.is_paper_profile
    }

    /// Returns the LoRa spreading factor, from 7 to 12.
    pub fn spreading_factor(&self) -> u8 {
        self.spreading_factor
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        match key {
            "site" => self.site = value.parse().map_err(SettingError::BadLabel)?,
            "name" => self.name = value.parse().map_err(SettingError::BadLabel)?,
            "anchor" if keyword(value) == "none" => self.anchor = None,
            "anchor" => self.anchor = Some(value.parse().or(Err(BAD_ANCHOR))?),
            "profile" => {
                self.is_paper_profile = match keyword(value).as_str() {
                    "default" => false,
                    "paper" => true,
                    _ => return Err(SettingError::BadValue("default or paper")),
                }
            }
            "sf" => {
                self.spreading_factor = match leading_number(value) {
                    Some((factor @ 7..=12, "")) => factor as u8,
                    _ => return Err(SettingError::BadValue("7 to 12")),
                }
            }
            _ => return Err(SettingError::UnknownKey),
        }
        Ok(())
    }
}

impl fmt::Display for CommonSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "site: {}", self.site.as_str())?;
        writeln!(f, "name: {}", self.name.as_str())?;
        match &self.anchor {
            Some(key) => writeln!(f, "anchor: {key}")?,
            None => writeln!(f, "anchor: none")?,
        }
        match self.is_paper_profile {
            true => writeln!(f, "profile: paper")?,
            false => writeln!(f, "profile: default")?,
        }
        writeln!(f, "sf: {}", self.spreading_factor)
    }
}
