//! Reads numbers exactly, in the forms in which spreadsheets of any locale write them.

/// The characters that may separate thousands, besides the point or comma that is not the decimal
/// mark.
const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Decimals beyond this many significant digits are rounded away. They come from floating-point
/// error, as in 0.30000000000000004.
const MAX_DIGITS: u32 = 15;

/// The number `digits` times ten to the `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Decimal {
    digits: i128,
    exponent: i8,
}

impl Decimal {
    /// Parses a cell whose decimal mark is `mark`. Thousands must be in groups of three digits.
    pub(super) fn parse(cell: &str, mark: char) -> Option<Self> {
        let cell = cell.replace('−', "-");
        let (number, power) = cell.split_once(['e', 'E']).unwrap_or((&cell, "0"));
        let (whole, fraction) = number.split_once(mark).unwrap_or((number, ""));
        let (sign, whole) = whole.split_at(usize::from(whole.starts_with(['+', '-'])));
        let groups =
            Vec::from_iter(whole.split(|it| ".,".contains(it) || GROUP_SEPARATORS.contains(&it)));
        let is_grouped = matches!(groups[0].len(), 1..=3)
            && !whole.starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let digits = groups.concat() + fraction;
        if (groups.len() > 1 && !is_grouped) || !digits.bytes().all(|it| it.is_ascii_digit()) {
            return None;
        }
        let mut digits: i128 = format!("{sign}{digits}").parse().ok()?;
        let mut exponent = power.parse::<i8>().ok()?;
        exponent = exponent.checked_sub(fraction.len().try_into().ok()?)?;
        while exponent < 0 && (digits % 10 == 0 || digits.unsigned_abs() >= 10u128.pow(MAX_DIGITS))
        {
            (digits, exponent) = (digits / 10 + digits % 10 / 5, exponent + 1);
        }
        (exponent > i8::MIN).then_some(Self { digits, exponent })
    }

    /// Returns the power of ten of the last decimal, such as -2 for 21.53, or 0 for a whole number.
    pub(super) fn scale(self) -> i8 {
        self.exponent.min(0)
    }

    /// Returns the number in units of ten to the `scale`, rounded to the nearest whole unit: 21.53
    /// is 215 at scale -1. Returns `None` on overflow.
    pub(super) fn at_scale(self, scale: i8) -> Option<i128> {
        let steps = i32::from(self.exponent) - i32::from(scale);
        match 10i128.checked_pow(steps.unsigned_abs()) {
            factor if steps >= 0 && self.digits != 0 => self.digits.checked_mul(factor?),
            Some(divisor) => Some(
                (self
                    .digits
                    .saturating_add(self.digits.signum() * (divisor / 2)))
                    / divisor,
            ),
            None => Some(0),
        }
    }

    /// Returns how far [`Decimal::at_scale`] moves the number, in units of that scale: 0 to 0.5.
    pub(super) fn rounding_error(self, scale: i8) -> f64 {
        let units = self.digits as f64 * 10f64.powi(i32::from(self.exponent) - i32::from(scale));
        match self.exponent >= scale {
            true => 0.0,
            false => (units - units.round()).abs(),
        }
    }

    /// Returns 1204.31 for 1204.31005859375, which is how the 32-bit float nearest to 1204.31 prints
    /// in full. A number that is not such a printed float is returned unchanged.
    pub(super) fn without_float_noise(self) -> Self {
        let Ok(float) = format!("{}e{}", self.digits, self.exponent).parse::<f32>() else {
            return self;
        };
        let decimals = usize::from(self.scale().unsigned_abs());
        let printed = Self::parse(&format!("{float:.decimals$}"), '.');
        let shortest = Self::parse(&format!("{float:e}"), '.');
        shortest
            .filter(|_| printed == Some(self) && decimals > 0)
            .unwrap_or(self)
    }
}

/// Splits `21.5 °C` into its number and its unit. The unit is empty if the cell has none.
pub(super) fn split_unit(cell: &str) -> (&str, &str) {
    let is_unit = |it: char| it.is_alphabetic() || "°%‰".contains(it);
    let is_exponent = |at: usize| {
        let rest = cell[at..].strip_prefix(['e', 'E']);
        rest.is_some_and(|rest| rest.replace('−', "-").parse::<i8>().is_ok())
    };
    let start = cell
        .char_indices()
        .find(|&(at, it)| is_unit(it) && !is_exponent(at));
    let (number, unit) = cell.split_at(start.map_or(cell.len(), |(at, _)| at));
    (number.trim_end(), unit)
}

/// Returns whether the cell is a number with either decimal mark.
pub(super) fn is_number(cell: &str) -> bool {
    ['.', ',']
        .iter()
        .any(|&it| Decimal::parse(cell, it).is_some())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hundredths(cell: &str, mark: char) -> Option<i128> {
        Decimal::parse(cell, mark)?.at_scale(-2)
    }

    #[test]
    fn each_spelling_gives_its_exact_value() {
        for (cell, mark, value) in [
            ("21.5", '.', 2150),
            ("+21,50", ',', 2150),
            ("−.5", '.', -50),
            ("1,234.5", '.', 123_450),
            ("1.234,5", ',', 123_450),
            ("1\u{a0}234", ',', 123_400),
            ("2.15E+01", '.', 2150),
            ("0.30000000000000004", '.', 30),
            ("-0.7999999999999999", '.', -80),
            ("0.000", '.', 0),
        ] {
            assert_eq!(hundredths(cell, mark), Some(value), "{cell}");
        }
        for cell in [
            "", "-", ".", "21,5", "0,123", "1.2.3", "--1", "1.-5", "21.5 C", "inf", "1e",
        ] {
            assert_eq!(Decimal::parse(cell, '.'), None, "{cell}");
        }
    }

    #[test]
    fn only_a_printed_float_loses_digits() {
        let parse = |cell| Decimal::parse(cell, '.').unwrap();
        for (cell, meant) in [
            ("1204.31005859375", "1204.31"),
            ("-0.10000000149011612", "-0.1"),
            ("21.1000004", "21.1"),
            ("1204.31005", "1204.31005"),
            ("16777217", "16777217"),
        ] {
            assert_eq!(parse(cell).without_float_noise(), parse(meant), "{cell}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn a_printed_number_is_read_back(value in -1_000_000_000i32..1_000_000_000) {
            let text = format!("{:.2}", f64::from(value) / 100.0);
            prop_assert_eq!(hundredths(&text, '.'), Some(value.into()));
            prop_assert_eq!(hundredths(&text.replace('.', ","), ','), Some(value.into()));
        }

        #[test]
        fn what_is_read_is_what_a_float_parser_reads(cell in "[-+]?[0-9.e-]{0,24}") {
            if let Some(Decimal { digits, exponent }) = Decimal::parse(&cell, '.') {
                let (ours, theirs) = (format!("{digits}e{exponent}"), cell.parse::<f64>().unwrap());
                prop_assert!((ours.parse::<f64>().unwrap() - theirs).abs() <= theirs.abs() * 1e-13);
            }
        }
    }
}
