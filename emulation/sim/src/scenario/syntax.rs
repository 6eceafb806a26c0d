//! The syntax of values: durations, numbers in a range, keywords and so on.
//!
//! Each type here names one syntax, which a field of the schema selects with serde's `with`:
//!
//! ```text
//! #[serde(with = "Int::<u8, 7, 12>")]
//! sf: Option<u8>,
//! ```
//!
//! Every syntax accepts its value with or without quotes, because `--set` needs none.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use icn_dsme::{Label, Unit};
use micros::Duration;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use toml::Value;

use super::error::Problem;
use super::words::{closest, names_of, normalize};

/// A millisecond, as a bound of [`TimeIn`], which counts microseconds.
pub(super) const MILLISECOND: u64 = 1_000;
/// A second, as a bound of [`TimeIn`].
pub(super) const SECOND: u64 = 1_000 * MILLISECOND;
/// A minute, as a bound of [`TimeIn`].
pub(super) const MINUTE: u64 = 60 * SECOND;
/// The longest time that any key may give: 400 days.
const MAX_TIME: u64 = 400 * 86_400 * SECOND;

/// The largest `u32`, as a bound of [`Int`].
pub(super) const MAX_U32: i128 = u32::MAX as i128;

/// One way to write a value.
pub(super) trait Syntax {
    /// The type of the parsed value.
    type Output;

    /// Parses a value, or explains how to write it.
    fn parse(value: &Value) -> Result<Self::Output, Problem>;

    /// The function that `#[serde(with = "...")]` calls. The field's type `T` is the output, or an
    /// `Option` of it.
    fn deserialize<'de, D: Deserializer<'de>, T: From<Self::Output>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let value = Value::deserialize(deserializer)?;
        Self::parse(&value)
            .map(T::from)
            .map_err(Problem::into_serde)
    }
}

/// Returns a value as text, whether or not it was quoted.
pub(super) fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().into())
}

/// Returns the start of a value in TOML's notation, for an error message.
pub(super) fn excerpt(value: &Value) -> String {
    value.to_string().chars().take(60).collect()
}

/// Formats a duration as a scenario would give it, such as `1h 30m`.
pub(crate) fn format_duration(duration: Duration) -> impl Display {
    humantime::format_duration(duration.into())
}

/// Any text.
pub(super) struct Text;

impl Syntax for Text {
    type Output = String;

    fn parse(value: &Value) -> Result<String, Problem> {
        Ok(text(value))
    }
}

/// One component of a name, such as a site's or a stream's.
pub(super) struct Name;

impl Syntax for Name {
    type Output = Label;

    fn parse(value: &Value) -> Result<Label, Problem> {
        let cause = || format!("{} is not a name", excerpt(value));
        (text(value).parse()).map_err(|remedy| Problem::new(cause(), remedy))
    }
}

/// The unit of a stream's values, such as `°C`.
pub(super) struct UnitName;

impl Syntax for UnitName {
    type Output = Unit;

    fn parse(value: &Value) -> Result<Unit, Problem> {
        (text(value).parse()).map_err(|cause| Problem::new(cause, "shorten it"))
    }
}

/// A duration with its unit, such as `"90s"` or `"1h 30m"`. Zero needs no unit.
pub(super) struct Time;

impl Syntax for Time {
    type Output = Duration;

    fn parse(value: &Value) -> Result<Duration, Problem> {
        const UNITS: &str = "us, ms, s, m, h or d";
        // In upper case, "10M" would be ten months.
        let text = text(value).to_lowercase();
        let duration = match (text.parse::<f64>(), humantime::parse_duration(&text)) {
            (Ok(0.0), _) => Duration::ZERO,
            (Ok(number), _) if number > 0.0 => {
                let remedy = format!("add {UNITS} and quote it, as in \"{text}s\"");
                return Err(Problem::new(format!("{text} has no unit"), remedy));
            }
            (_, Ok(duration)) => duration.into(),
            (_, Err(error)) => {
                let cause = match error {
                    humantime::DurationError::UnknownUnit { unit, .. } if !unit.is_empty() => {
                        format!("has the unit `{unit}`, which is not one of time")
                    }
                    _ => "is not a duration".into(),
                };
                let remedy =
                    format!("write a positive number and {UNITS}, as in \"90s\" or \"1h 30m\"");
                return Err(Problem::new(format!("{} {cause}", excerpt(value)), remedy));
            }
        };
        if duration.as_micros() > MAX_TIME {
            let cause = format!("{} is too long", excerpt(value));
            return Err(Problem::new(cause, "give at most \"400d\""));
        }
        Ok(duration)
    }
}

/// A [`Time`] of `MIN` to `MAX` microseconds.
pub(super) struct TimeIn<const MIN: u64, const MAX: u64>;

/// A [`Time`] of at least `MIN` microseconds.
pub(super) type TimeFrom<const MIN: u64> = TimeIn<MIN, MAX_TIME>;

impl<const MIN: u64, const MAX: u64> Syntax for TimeIn<MIN, MAX> {
    type Output = Duration;

    fn parse(value: &Value) -> Result<Duration, Problem> {
        let (cause, side, bound) = match Time::parse(value)? {
            time if time.as_micros() < MIN => ("short", "least", MIN),
            time if time.as_micros() > MAX => ("long", "most", MAX),
            time => return Ok(time),
        };
        let bound = format_duration(Duration::from_micros(bound));
        Err(Problem::new(
            format!("{} is too {cause}", excerpt(value)),
            format!("give at {side} \"{bound}\""),
        ))
    }
}

/// A [`Time`] that may have a sign, such as `"-90s"`. The output is in microseconds.
pub(super) struct SignedTime;

impl Syntax for SignedTime {
    type Output = i64;

    fn parse(value: &Value) -> Result<i64, Problem> {
        let text = text(value);
        let size = Time::parse(&text.trim_start_matches(['+', '-']).into())?.as_micros() as i64;
        Ok(if text.starts_with('-') { -size } else { size })
    }
}

/// Returns the number that was `parsed` from `value`, if there is one and it lies in `range`.
fn check_range<T: PartialOrd + Display>(
    value: &Value,
    parsed: Option<T>,
    kind: &str,
    range: RangeInclusive<T>,
) -> Result<T, Problem> {
    let cause = match parsed {
        Some(number) if range.contains(&number) => return Ok(number),
        Some(_) => "out of range",
        None => "not such a number",
    };
    let (min, max) = range.into_inner();
    Err(Problem::new(
        format!("{} is {cause}", excerpt(value)),
        format!("give a {kind} from {min} to {max}, without a unit"),
    ))
}

/// A whole number from `MIN` to `MAX`. Both bounds must fit `T`.
pub(super) struct Int<T, const MIN: i128, const MAX: i128>(PhantomData<T>);

impl<T: TryFrom<i128>, const MIN: i128, const MAX: i128> Syntax for Int<T, MIN, MAX> {
    type Output = T;

    fn parse(value: &Value) -> Result<T, Problem> {
        parse_int(value, MIN..=MAX)
    }
}

/// Parses a whole number. A key whose range depends on other keys keeps its TOML value in the schema,
/// and calls this once the range is known.
pub(super) fn parse_int<T: TryFrom<i128>>(
    value: &Value,
    range: RangeInclusive<i128>,
) -> Result<T, Problem> {
    let text = text(value);
    let parsed = text.strip_suffix(".0").unwrap_or(&text).parse().ok();
    let number = check_range(value, parsed, "whole number", range)?;
    T::try_from(number).map_err(|_| Problem::new("it is too large", "lower it"))
}

/// A number from `MIN` to `MAX`, which may have decimals.
pub(super) struct Number<const MIN: i32, const MAX: i32>;

impl<const MIN: i32, const MAX: i32> Syntax for Number<MIN, MAX> {
    type Output = f64;

    fn parse(value: &Value) -> Result<f64, Problem> {
        check_range(
            value,
            text(value).parse().ok(),
            "number",
            MIN.into()..=MAX.into(),
        )
    }
}

/// A number from 0.1 to `MAX`.
pub(super) struct Positive<const MAX: i32>;

impl<const MAX: i32> Syntax for Positive<MAX> {
    type Output = f64;

    fn parse(value: &Value) -> Result<f64, Problem> {
        check_range(value, text(value).parse().ok(), "number", 0.1..=MAX.into())
    }
}

/// A fraction such as `0.05`, or a percentage such as `"5%"`.
pub(super) struct Probability;

impl Syntax for Probability {
    type Output = f64;

    fn parse(value: &Value) -> Result<f64, Problem> {
        let text = text(value);
        let (digits, whole) = text
            .strip_suffix('%')
            .map_or((&*text, 1.0), |digits| (digits.trim(), 100.0));
        let fraction = digits.parse().ok().map(|number: f64| number / whole);
        fraction
            .filter(|fraction| (0.0..=1.0).contains(fraction))
            .ok_or_else(|| {
                Problem::new(
                    format!("{} is not a probability", excerpt(value)),
                    "give a fraction from 0 to 1, as in 0.05, or a percentage, as in \"5%\"",
                )
            })
    }
}

/// A distance such as `"800m"`, or a range such as `["100m", "1.5km"]`. The output is the nearest
/// and the farthest distance in metres, which are equal for a single distance.
pub(super) struct Distance;

impl Syntax for Distance {
    type Output = [f64; 2];

    fn parse(value: &Value) -> Result<[f64; 2], Problem> {
        let metres = |value: &Value| {
            let text = text(value).to_lowercase();
            let digits = text.strip_suffix('m')?;
            let (digits, unit) = digits
                .strip_suffix('k')
                .map_or((digits, 1.0), |digits| (digits, 1e3));
            Some(digits.trim().parse::<f64>().ok()? * unit)
                .filter(|metres| (0.0..=1e6).contains(metres))
        };
        let ends = match value.as_array().map(Vec::as_slice) {
            Some([near, far]) => metres(near).zip(metres(far)),
            _ => metres(value).map(|metres| (metres, metres)),
        };
        ends.map(|(a, b)| [a.min(b), a.max(b)]).ok_or_else(|| {
            Problem::new(
                format!("{} is not a distance of up to 1000 km", excerpt(value)),
                "write it in m or km, as in \"800m\", or give a range, as in [\"100m\", \"1.5km\"]",
            )
        })
    }
}

/// Returns the index of `value` among `keywords`, comparing them after [`normalize`].
pub(super) fn find_keyword(value: &Value, keywords: &[&str]) -> Result<usize, Problem> {
    let word = normalize(&text(value));
    let found = keywords.iter().position(|known| normalize(known) == word);
    found.ok_or_else(|| {
        let hint = closest(&word, keywords.iter().copied());
        let hint = hint.map(|keyword| format!(" (did you mean \"{keyword}\"?)"));
        Problem::new(
            format!("{} is not known", excerpt(value)),
            format!(
                "use one of {}{}",
                keywords.join(", "),
                hint.unwrap_or_default()
            ),
        )
    })
}

/// The name of a variant of `E`, which is an enum without data that derives `Deserialize`.
pub(super) struct Keyword<E>(PhantomData<E>);

impl<E: DeserializeOwned> Syntax for Keyword<E> {
    type Output = E;

    fn parse(value: &Value) -> Result<E, Problem> {
        let keywords = names_of::<E>();
        let keyword = keywords[find_keyword(value, keywords)?];
        E::deserialize(StrDeserializer::<Error>::new(keyword))
            .map_err(|cause| Problem::new(cause, "change it"))
    }
}

/// `true`, `on` or `yes`, or their opposites.
pub(super) struct Switch;

impl Syntax for Switch {
    type Output = bool;

    fn parse(value: &Value) -> Result<bool, Problem> {
        let index = find_keyword(value, &["true", "false", "on", "off", "yes", "no"])?;
        Ok(index % 2 == 0)
    }
}

/// One value of syntax `S`, or a list of such values.
pub(super) struct OneOrMany<S>(PhantomData<S>);

impl<S: Syntax> Syntax for OneOrMany<S> {
    type Output = Vec<S::Output>;

    fn parse(value: &Value) -> Result<Self::Output, Problem> {
        let values = value.as_array().map(Vec::as_slice);
        let values = values.unwrap_or(std::slice::from_ref(value));
        values.iter().map(S::parse).collect()
    }
}

/// A keyword that a key accepts in place of a value, for use with [`Or`].
pub(super) trait NoValue {
    /// The keyword as messages show it, and then its synonyms.
    const KEYWORDS: &[&str];
}

/// The keyword that switches a feature off.
pub(super) struct Off;

impl NoValue for Off {
    const KEYWORDS: &[&str] = &["off", "false", "none"];
}

/// A value of syntax `S`, or the keyword `N`, for which the output is `None`.
pub(super) struct Or<S, N>(PhantomData<(S, N)>);

impl<S: Syntax, N: NoValue> Syntax for Or<S, N> {
    type Output = Option<S::Output>;

    fn parse(value: &Value) -> Result<Self::Output, Problem> {
        if N::KEYWORDS.contains(&&*normalize(&text(value))) {
            return Ok(None);
        }
        (S::parse(value).map(Some)).map_err(|problem| problem.or_keyword(N::KEYWORDS[0]))
    }
}
