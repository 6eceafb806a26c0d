//! Settings, as text: the shell and the store read and write the same lines.

mod gateway;
mod node;

use core::fmt;

use icn_dsme::{Label, LabelError, Profile};
use trust::PublicKey;

pub use gateway::{GatewaySettings, SinkSetting};
pub use node::NodeSettings;

use crate::Report;

const BAD_ANCHOR: SettingError = SettingError::BadValue(
    "none, or the site's public key: 66 hexadecimal digits that start with 02 or 03",
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingError {
    UnknownKey,
    BadLabel(LabelError),
    /// With what to use instead.
    BadValue(&'static str),
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownKey => f.write_str("no such setting; `help` lists them"),
            Self::BadLabel(error) => f.write_str("bad name; ").and_then(|()| error.fmt(f)),
            Self::BadValue(remedy) => f
                .write_str("bad value; use ")
                .and_then(|()| f.write_str(remedy)),
        }
    }
}

impl core::error::Error for SettingError {}

/// The settings of one kind of board.
pub trait Settings: Clone {
    /// Tells the two kinds apart in flash.
    const RECORD_KIND: u8;
    /// What `help` adds for this kind.
    const HELP: &'static str;

    /// The name is made from `chip_id`, so that boards differ before anyone sets one.
    fn defaults(chip_id: u64) -> Self;

    /// `key` is in lower case. On an error nothing changes.
    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError>;

    /// Whether the values agree with each other. If not, it writes an error.
    fn check_consistency(&self, _out: &mut Report) -> bool {
        true
    }

    /// Every setting, in a form that [`Self::set`] takes.
    fn report(&self, out: &mut Report);
}

/// What nodes and gateways both have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommonSettings {
    site: Label,
    name: Label,
    anchor: Option<PublicKey>,
    is_paper_profile: bool,
    spreading_factor: u8,
}

impl CommonSettings {
    fn defaults(prefix: &str, chip_id: u64) -> Self {
        let mut name = heapless::String::<{ Label::MAX_LEN }, u8>::new();
        let append = &mut |part: &str| name.push_str(part).unwrap_or_default();
        Report::new(append)
            .text(prefix)
            .digits(chip_id as u32, 16, 8);
        let label = |text: &str| text.parse().unwrap_or_else(|_| unreachable!());
        Self {
            site: label("lora"),
            name: label(&name),
            anchor: None,
            is_paper_profile: false,
            spreading_factor: 7,
        }
    }

    pub fn site(&self) -> &Label {
        &self.site
    }

    pub fn name(&self) -> &Label {
        &self.name
    }

    /// The site's public key.
    pub fn anchor(&self) -> Option<PublicKey> {
        self.anchor
    }

    pub fn profile(&self) -> Profile {
        if self.is_paper_profile {
            Profile::PAPER
        } else {
            Profile::DEFAULT
        }
    }

    pub fn spreading_factor(&self) -> u8 {
        self.spreading_factor
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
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

    fn report(&self, out: &mut Report) {
        out.field("site", &self.site);
        out.field("name", &self.name);
        match &self.anchor {
            Some(key) => out.message("anchor", key),
            None => out.field("anchor", "none"),
        }
        out.field("profile", if self.is_paper_profile { "paper" } else { "default" });
        out.number("sf", self.spreading_factor.into());
    }
}

type Keyword = heapless::String<15, u8>;

/// A word in lower case. One too long for any keyword becomes `?`, which is none either.
fn keyword(word: &str) -> Keyword {
    let mut word = Keyword::try_from(word)
        .or_else(|_| "?".try_into())
        .unwrap_or_default();
    word.make_ascii_lowercase();
    word
}

/// The first word in lower case, and the rest. `key value`, `key=value` and `key: value` are alike.
pub(crate) fn split_word(text: &str) -> (Keyword, &str) {
    fn is_separator(byte: u8) -> bool {
        matches!(byte, b' ' | b'=' | b':')
    }
    let (word, rest) = split_while(text.trim_ascii(), |byte| !is_separator(byte));
    (keyword(word), split_while(rest, is_separator).1)
}

/// The number at the start of `text`, and what follows it and any spaces.
fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = split_while(text, |byte| byte.is_ascii_digit());
    Some((digits.parse().ok()?, rest.trim_ascii()))
}

fn split_while(text: &str, belongs: fn(u8) -> bool) -> (&str, &str) {
    let length = text
        .bytes()
        .position(|byte| !belongs(byte))
        .unwrap_or(text.len());
    text.split_at_checked(length).unwrap_or((text, ""))
}
