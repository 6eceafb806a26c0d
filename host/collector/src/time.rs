//! Times in UTC, as the database stores them and as users read and type them. Durations in this
//! crate are `i64` milliseconds.

use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat};
use lora_icn_client::EARLIEST_SET_TIME;
use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Serialize, Serializer};

pub(crate) const SECOND: i64 = 1_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// A time in UTC, to the millisecond. It prints as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Utc(pub(crate) i64);

impl Utc {
    /// Returns the time on this host's wall clock.
    pub fn now() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        Self::from_micros(micros::Duration::from(since_1970.unwrap_or_default()).as_micros())
    }

    /// Converts from microseconds since 1970.
    pub const fn from_micros(micros: u64) -> Self {
        Self((micros / 1_000) as i64)
    }

    /// Returns the microseconds since 1970, or zero for an earlier time.
    pub fn as_micros(self) -> u64 {
        u64::try_from(self.0).unwrap_or(0).saturating_mul(1_000)
    }

    /// Returns false for a time so early that it must come from a clock which nobody has set.
    pub fn is_set(self) -> bool {
        self >= Self::from_micros(EARLIEST_SET_TIME)
    }

    /// Parses a TIME on the command line: a time as [`FromStr`] reads it, `now`, or how long ago.
    pub fn parse_argument(text: &str) -> Result<Self, String> {
        // Grafana writes now-6h, and journalctl -6h or 6h ago.
        let ago = text
            .trim()
            .trim_start_matches("now")
            .trim_start_matches('-');
        match humantime::parse_duration(ago.trim_end_matches("ago").trim()) {
            Ok(ago) => Ok(Self::now() - ago),
            Err(_) if text.trim() == "now" => Ok(Self::now()),
            Err(_) => text
                .parse()
                .map_err(|error| format!("{error}, or say how long ago (6h)")),
        }
    }

    /// Parses the time from which an output sends readings again: a TIME, or `all`.
    pub(crate) fn parse_replay_start(text: &str) -> Result<Self, String> {
        match text {
            "all" => Ok(Self(0)),
            _ => Self::parse_argument(text),
        }
    }

    /// Returns the milliseconds from `earlier` to this time, or zero if `earlier` is in fact later.
    pub(crate) fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0).max(0)
    }

    pub(crate) fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    pub(crate) fn minus(self, millis: i64) -> Self {
        Self(self.0.saturating_sub(millis))
    }
}

impl std::ops::Sub<std::time::Duration> for Utc {
    type Output = Self;

    fn sub(self, duration: std::time::Duration) -> Self {
        self.minus(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true)),
            None => write!(f, "{} ms after 1970", self.0),
        }
    }
}

/// The error for text that cannot be parsed as a time.
#[derive(Debug, thiserror::Error)]
#[error(
    "not a time; write a day (2026-03-01), a time in UTC (2026-03-01T14:30) \
     or one with its offset (2026-03-01T15:30:00+01:00)"
)]
#[non_exhaustive]
pub struct TimeError;

impl FromStr for Utc {
    type Err = TimeError;

    /// Parses ISO 8601 and its usual variants, the output of `date -u` and `date -R`, and `@` with
    /// seconds since 1970. A time without an offset is in UTC.
    fn from_str(text: &str) -> Result<Self, TimeError> {
        let text = text.trim().to_uppercase().replace('\u{2212}', "-");
        let seconds = |digits: &str| DateTime::from_timestamp(digits.parse().ok()?, 0);
        let spelled_out = DateTime::parse_from_rfc2822(&text).or_else(|_| {
            DateTime::parse_from_str(&text.replace("UTC", "+0000"), "%a %b %e %T %z %Y")
        });
        (spelled_out.ok().map(|time| time.to_utc()))
            .or_else(|| seconds(text.strip_prefix('@')?))
            .map(|time| time.timestamp_millis())
            .or_else(|| year_first(&text.replace(',', ".")))
            // Times before 1970 are refused. Otherwise 01-03-26 would be read as a day in the year
            // 1.
            .filter(|&millis| millis >= 0)
            .map(Self)
            .ok_or(TimeError)
    }
}

/// Parses a date that starts with the year, optionally followed by a time of day and an offset.
/// Returns milliseconds since 1970.
fn year_first(text: &str) -> Option<i64> {
    let (day, rest) = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"]
        .iter()
        .find_map(|form| NaiveDate::parse_and_remainder(text, form).ok())?;
    let (time, rest) =
        (rest.strip_prefix(['T', ' ']).and_then(time_of_day)).unwrap_or((NaiveTime::MIN, rest));
    Some(day.and_time(time).and_utc().timestamp_millis() - offset(rest.trim())?)
}

/// Parses the time of day at the start of `text`, and returns it with the rest of the text.
fn time_of_day(text: &str) -> Option<(NaiveTime, &str)> {
    let forms = [
        "%I:%M:%S%.f %p",
        "%I:%M %p",
        "%H:%M:%S%.f",
        "%H:%M",
        "%H%M%S%.f",
        "%H%M",
    ];
    let hour_alone = || {
        let (hour, rest) = text.split_at_checked(2)?;
        Some((NaiveTime::from_hms_opt(number(hour)?.into(), 0, 0)?, rest))
    };
    (forms.iter())
        .find_map(|form| NaiveTime::parse_and_remainder(text, form).ok())
        .or_else(hour_alone)
}

/// Parses an offset from UTC into milliseconds. Names of other zones are refused, because many are
/// ambiguous.
fn offset(text: &str) -> Option<i64> {
    let after_name = ["UTC", "GMT", "Z"]
        .iter()
        .find_map(|name| text.strip_prefix(name));
    let (sign, digits) = match after_name.unwrap_or(text) {
        "" => return Some(0),
        text => (text.strip_prefix('+').map(|digits| (1, digits)))
            .or(text.strip_prefix('-').map(|digits| (-1, digits)))?,
    };
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "00"),
    };
    let (hours, minutes) = (number(hours)?, number(minutes)?);
    (hours < 24 && minutes < 60)
        .then(|| sign * (i64::from(hours) * HOUR + i64::from(minutes) * MINUTE))
}

/// Parses one or two digits, without the sign that `parse` alone would accept.
fn number(digits: &str) -> Option<u8> {
    let is_plain = digits.len() <= 2 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

impl Serialize for Utc {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl ToSql for Utc {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(assign)
    }
}

impl FromSql for Utc {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

pub(crate) fn seconds(millis: i64) -> f64 {
    millis as f64 / 1e3
}

pub(crate) fn millis(seconds: f64) -> i64 {
    (seconds * 1e3).round() as i64
}

/// Formats a duration in the one unit that a person would use for it.
pub(crate) fn format_roughly(millis: i64) -> String {
    let units = [(DAY, "days"), (HOUR, "h"), (MINUTE, "min")];
    let fitting = units.into_iter().find(|(size, _)| millis >= 2 * size);
    let (size, unit) = fitting.unwrap_or((SECOND, "s"));
    format!("{} {unit}", millis / size)
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn every_usual_way_to_write_a_time_gives_the_same_time() {
        for text in [
            "2026-03-01",
            " 2026-03-01 00:00 ",
            "2026-03-01t00:00z",
            "2026-03-01T00:00:00",
            "2026-03-01 00:00:00.000Z",
            "2026-03-01T01:00+01:00",
            "2026-02-28T18:30:00-05:30",
            "2026-03-01T01:00+0100",
            "2026-03-01T01:00:00+01",
            "2026-03-01 01:00:00.000000+01",
            "2026-03-01 01:00:00 +0100",
            "2026-03-01T05:45:00,000000000+05:45",
            "2026-02-28T19:00\u{2212}05:00",
            "2026-03-01 01:00 UTC+1",
            "2026-03-01 05:30 GMT+5:30",
            "2026-03-01 00:00:00 UTC",
            "2026-03-01T01+01",
            "2026-03-01+00:00",
            "2026-03-01Z",
            "2026-3-1 0:00",
            "2026/03/01 12:00:00 AM",
            "2026-02-28 7:00 pm -05",
            "20260301",
            "20260301T010000+0100",
            "20260301T0000Z",
            "Sun, 01 Mar 2026 01:00:00 +0100",
            "Sun Mar  1 00:00:00 UTC 2026",
            "@1772323200",
        ] {
            assert_eq!(text.parse().ok(), Some(Utc(1_772_323_200_000)), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_impossible_times_are_refused() {
        for text in [
            "",
            "01/03/2026",
            "01-03-26",
            "2026-02-30",
            "14:30",
            "1772323200",
            "2001011200",
            "2026-03-01T25:00",
            "2026-03-01T01:00 CST",
            "2026-03-01T01:00 01:00",
            "2026-03-01T01:00+24",
            "2026-03-01T01:00+01:60",
            "2026-03-01T01:00+100",
            "2026-03-01T01:00+-1",
            "2026-03-01T01:00+",
            "@99999999999999999",
        ] {
            assert!(text.parse::<Utc>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_text_after_a_day_gives_a_time_nearby_or_an_error(rest in proptest::collection::vec(
            proptest::sample::select(Vec::from_iter("0129:+-.,TZ é".chars())), 0..8,
        )) {
            if let Ok(time) = format!("2026-03-01T{}", String::from_iter(rest)).parse::<Utc>() {
                assert!((time.0 - 1_772_323_200_000).abs() <= 2 * DAY);
            }
        }

        #[test]
        fn a_printed_time_reads_back(millis in 0..250_000_000_000_000_i64) {
            assert_eq!(Utc(millis).to_string().parse().ok(), Some(Utc(millis)));
        }
    }
}
