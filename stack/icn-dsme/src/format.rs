//! How the bytes of a reading are to be interpreted: their type, scale and unit.

use core::fmt;
use core::str::FromStr;

use crate::Error;
use crate::bytes::{Reader, Writer};

/// The type of a stream's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Opaque bytes. A kind from a later release is also read as this.
    #[default]
    Bytes,
    /// UTF-8 text.
    Text,
    /// An unsigned big-endian integer of 1 to 8 bytes.
    Unsigned,
    /// A two's complement big-endian integer of 1 to 8 bytes.
    Signed,
}

/// A unit of measure: up to 12 bytes of printable text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unit {
    bytes: [u8; 12],
    length: u8,
}

/// The text is too long for a [`Unit`], or contains a control character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a unit is at most 12 bytes of printable text")]
pub struct UnitError;

impl Unit {
    /// The value that [`Format::new`] stores in place of an invalid unit.
    const INVALID: Self = Self {
        bytes: [0; 12],
        length: u8::MAX,
    };

    /// Returns false only if the unit came from invalid text given to [`Format::new`].
    pub fn is_valid(&self) -> bool {
        *self != Self::INVALID
    }

    /// Returns the unit's text, which is empty for an invalid unit.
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
    /// The type of the values.
    pub kind: Kind,
    /// The power of ten by which an integer value is multiplied: -2 means hundredths of the unit.
    pub scale: i8,
    /// The unit of the scaled value, which may be empty.
    pub unit: Unit,
}

impl Format {
    /// Makes a format. `unit` must be at most 12 bytes of printable text, or else the node refuses
    /// to start.
    pub fn new(kind: Kind, scale: i8, unit: &str) -> Self {
        let unit = unit.parse().unwrap_or(Unit::INVALID);
        Self { kind, scale, unit }
    }

    /// Decodes and scales an integer value. Returns `None` if the kind is not an integer, or
    /// `value` is not 1 to 8 bytes long.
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
        // Dividing by an exact power of ten gives the float nearest to the decimal. Multiplying by
        // 0.01, which is inexact, would not.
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
