//! Turns decimal numbers into the form of a sensor's values: integers with a common power of ten.

use super::numbers::Decimal;
use crate::scenario::error::Problem;

/// Values are rounded to fit the payload only if no value changes by more than one part in this
/// many of the largest value. That is about the precision of the 32-bit floats that data loggers
/// calculate with.
const PRECISION: f64 = 1e6;

/// A column of signed integers. Each number is its integer times ten to the `scale`.
pub(super) struct ScaledValues {
    pub scale: i8,
    /// `None` stands for a failed sample.
    pub values: Vec<Option<i64>>,
    /// The numbers had more decimals than the integers have room for.
    pub is_rounded: bool,
}

impl ScaledValues {
    /// Scales `numbers` to integers of `len` bytes, from 1 to 8. The error names the length that
    /// would be enough.
    pub(super) fn new(numbers: &[Option<Decimal>], len: u16) -> Result<Self, Problem> {
        Self::fit(numbers, len).ok_or_else(|| {
            let remedy = match (len..=8).find(|&len| Self::fit(numbers, len).is_some()) {
                Some(len) => format!("set payload = {len}, or round the column"),
                None => "divide the column by a power of ten".into(),
            };
            let cause = format!("with their decimals, the values need more than {len} bytes");
            Problem::new(cause, remedy)
        })
    }

    /// Keeps the exact values if `len` bytes hold them. Otherwise drops the digits that only come
    /// from printing a float, and rounds within [`PRECISION`] if that is not enough.
    fn fit(numbers: &[Option<Decimal>], len: u16) -> Option<Self> {
        if let Some(exact) = Self::at_scale(numbers, finest_scale(numbers)?, len) {
            return Some(exact);
        }
        let numbers = Vec::from_iter(
            numbers
                .iter()
                .map(|it| it.map(Decimal::without_float_noise)),
        );
        let mut scales = finest_scale(&numbers)?..=0;
        let mut rounded = scales.find_map(|scale| Self::at_scale(&numbers, scale, len))?;
        rounded.is_rounded = true;
        let largest = (rounded.values.iter().flatten())
            .map(|it| it.unsigned_abs())
            .max()?;
        let is_close =
            |it: &Decimal| it.rounding_error(rounded.scale) * PRECISION <= largest as f64;
        numbers.iter().flatten().all(is_close).then_some(rounded)
    }

    /// Returns `None` if a number does not fit `len` bytes at this scale.
    fn at_scale(numbers: &[Option<Decimal>], scale: i8, len: u16) -> Option<Self> {
        let limit = 1i128 << (8 * len - 1);
        let integer = |number: &Option<Decimal>| match number {
            Some(number) => {
                let integer = number.at_scale(scale)?;
                (-limit..limit)
                    .contains(&integer)
                    .then_some(Some(integer as i64))
            }
            None => Some(None),
        };
        Some(Self {
            scale,
            values: numbers.iter().map(integer).collect::<Option<_>>()?,
            is_rounded: false,
        })
    }
}

/// Returns the scale of the number with the most decimals.
fn finest_scale(numbers: &[Option<Decimal>]) -> Option<i8> {
    numbers.iter().flatten().map(|it| it.scale()).min()
}
