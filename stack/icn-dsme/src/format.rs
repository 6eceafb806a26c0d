//! What a stream's bytes mean.

use core::fmt;
use core::str::FromStr;

use crate::Error;
use crate::bytes::{Reader, Writer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Also what a kind from a later release reads as.
    #[default]
    Bytes,
    /// UTF-8.
    Text,
    /// A big-endian integer of 1 to 8 bytes.
    Unsigned,
    /// The same, in two's complement.
    Signed,
}

/// A unit of measure: up to 12 bytes of printable text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unit {
    bytes: [u8; 12],
    length: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a unit is at most 12 bytes of printable text")]
pub struct UnitError;

impl Unit {
    /// What [`Format::new`] makes of text that is no unit.
    const INVALID: Self = Self {
        bytes: [0; 12],
        length: u8::MAX,
    };

    /// False only for a unit that [`Format::new`] could not take.
    pub fn is_valid(&self) -> bool {
        *self != Self::INVALID
    }

    pub fn as_str(&self) -> &str {
        let bytes = self.bytes.get(..self.length.into());
        str::from_utf8(bytes.unwrap_or_default()).unwrap_or_default()
    }
}

impl FromStr for Unit {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let mut bytes = [0; 12];
        let room = bytes.get_mut(..text.len()).ok_or(UnitError)?;
        if text.chars().any(char::is_control) {
            return Err(UnitError);
        }
        room.copy_from_slice(text.as_bytes());
        let length = text.len() as u8;
        Ok(Self { bytes, length })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A stream's type, scale and unit, which its sensor declares once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub kind: Kind,
    /// An integer counts in this power of ten of the unit: -2 for hundredths.
    pub scale: i8,
    pub unit: Unit,
}

impl Format {
    /// `unit` is at most 12 bytes of printable text. With any other, a node refuses to start.
    pub fn new(kind: Kind, scale: i8, unit: &str) -> Self {
        let unit = unit.parse().unwrap_or(Unit::INVALID);
        Self { kind, scale, unit }
    }

    /// The quantity that `value` stands for, if it is an integer of this format.
    pub fn value(&self, value: &[u8]) -> Option<f64> {
        let negative = match self.kind {
            Kind::Unsigned => false,
            Kind::Signed => value.first()? & 0x80 != 0,
            Kind::Bytes | Kind::Text => return None,
        };
        if !(1..=8).contains(&value.len()) {
            return None;
        }
        let start = -i128::from(negative);
        let integer = value.iter().fold(start, |n, &b| n << 8 | i128::from(b)) as f64;
        // Dividing by an exact power gives the nearest float to the decimal; 0.01 is not exact.
        let power = (0..self.scale.unsigned_abs()).fold(1.0, |power, _| power * 10.0);
        Some(if self.scale < 0 {
            integer / power
        } else {
            integer * power
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&[self.kind as u8, self.scale as u8])
            .counted(self.unit.as_str().as_bytes());
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let [kind, scale] = reader.array()?;
        let unit = str::from_utf8(reader.counted()?).map_err(|_| Error::Malformed)?;
        Ok(Self {
            kind: match kind {
                1 => Kind::Text,
                2 => Kind::Unsigned,
                3 => Kind::Signed,
                _ => Kind::Bytes,
            },
            scale: scale as i8,
            unit: unit.parse().map_err(|_| Error::Malformed)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_scaled_and_other_values_are_not_numbers() {
        let of = |kind, scale| Format {
            kind,
            scale,
            ..Format::default()
        };
        assert_eq!(of(Kind::Signed, -2).value(&[0xF7, 0x99]), Some(-21.51));
        assert_eq!(of(Kind::Unsigned, 1).value(&[0xFF]), Some(2550.0));
        assert_eq!(of(Kind::Unsigned, 0).value(&[]), None);
        assert_eq!(of(Kind::Signed, 0).value(&[0; 9]), None);
        assert_eq!(of(Kind::Bytes, 0).value(&[1]), None);
    }
}
