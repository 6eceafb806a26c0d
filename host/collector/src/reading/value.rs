//! Decodes a reading's bytes by the format that its sensor declared.

use std::fmt;

use icn_dsme::{HEALTH_STREAM, Kind, Reading};
use rusqlite::types::ValueRef;
use serde::Serialize;

use super::health;

/// The magnitude up to which an `f64` represents every integer exactly.
const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The decoded form of a reading's bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Decoded {
    /// The stream holds plain bytes, or the bytes do not fit its format.
    None,
    Integer(i64),
    Real(f64),
    Text(String),
    /// A health report, as JSON.
    Report(serde_json::Value),
}

impl Decoded {
    fn of(reading: &Reading<'_>) -> Option<Self> {
        if reading.stream == HEALTH_STREAM {
            return serde_json::to_value(health::AnyReport::parse(reading.value)?)
                .ok()
                .map(Self::Report);
        }
        let format = reading.format?;
        if format.kind == Kind::Text {
            return Some(Self::Text(str::from_utf8(reading.value).ok()?.into()));
        }
        let number = format.value(reading.value)?;
        let is_whole = number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER;
        Some(if is_whole {
            Self::Integer(number as i64)
        } else {
            Self::Real(number)
        })
    }

    /// Reads `coalesce(value, text)` from a row of `samples`.
    pub(crate) fn from_sql(value: ValueRef<'_>, stream: &str) -> Self {
        match value {
            ValueRef::Null | ValueRef::Blob(_) => Self::None,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(json) if stream == HEALTH_STREAM => {
                serde_json::from_slice(json).map_or(Self::None, Self::Report)
            }
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into()),
        }
    }

    /// Returns what belongs in the column `samples.value`.
    pub(crate) fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Real(number) => Some(number),
            _ => None,
        }
    }

    /// Returns what belongs in the column `samples.text`.
    pub(crate) fn text(&self) -> Option<String> {
        matches!(self, Self::Text(_) | Self::Report(_)).then(|| self.to_string())
    }
}

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Report(report) => report.fmt(f),
        }
    }
}

/// A reading's value with its unit and its raw bytes.
///
/// It serialises as the keys `value`, `unit` and `raw`. It prints as the value with its unit, or
/// else as the bytes in hexadecimal, and never includes a control character.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Value {
    #[serde(rename = "value")]
    pub(crate) decoded: Decoded,
    pub(crate) unit: Option<String>,
    #[serde(serialize_with = "hex::serialize")]
    pub(crate) raw: Vec<u8>,
}

impl Value {
    /// Decodes the value of a reading.
    pub fn of(reading: &Reading<'_>) -> Self {
        let unit = reading.format.map(|format| format.unit.to_string());
        Self {
            decoded: Decoded::of(reading).unwrap_or(Decoded::None),
            unit: unit.filter(|unit| !unit.is_empty()),
            raw: reading.value.into(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.decoded {
            Decoded::None => return write!(f, "0x{}", hex::encode(&self.raw)),
            Decoded::Text(text) => write!(f, "{text:?}")?,
            value => value.fmt(f)?,
        }
        self.unit.iter().try_for_each(|unit| write!(f, " {unit}"))
    }
}
