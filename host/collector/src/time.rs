//! UTC as the database keeps it and as users read and type it.

use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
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
    /// The time on this host's clock.
    pub fn now() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        Self::from_micros(micros::Duration::from(since_1970.unwrap_or_default()).as_micros())
    }

    /// From microseconds since 1970.
    pub const fn from_micros(micros: u64) -> Self {
        Self((micros / 1_000) as i64)
    }

    /// Microseconds since 1970, or zero for an earlier time.
    pub fn as_micros(self) -> u64 {
        u64::try_from(self.0).unwrap_or(0).saturating_mul(1_000)
    }

    /// False for a time before 2025, which comes from a clock that nobody has set.
    pub fn is_set(self) -> bool {
        self.0 >= 1_735_689_600_000
    }

    /// Milliseconds from `earlier` to this time, or zero if it is in fact later.
    pub(crate) fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0).max(0)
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

/// Text that is not a time.
#[derive(Debug, thiserror::Error)]
#[error(
    "not a time; write a day (2026-03-01), a time in UTC (2026-03-01T14:30) \
     or one with its offset (2026-03-01T15:30:00+01:00)"
)]
#[non_exhaustive]
pub struct TimeError;

impl FromStr for Utc {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let text = text.trim().to_uppercase().replacen(' ', "T", 1);
        let in_utc = text.strip_suffix('Z').unwrap_or(&text);
        DateTime::parse_from_rfc3339(&text)
            .or_else(|_| DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M%:z"))
            .map(|time| time.naive_utc())
            .or_else(|_| in_utc.parse())
            .or_else(|_| NaiveDateTime::parse_from_str(in_utc, "%Y-%m-%dT%H:%M"))
            .or_else(|_| {
                in_utc
                    .parse()
                    .map(|day: NaiveDate| day.and_time(NaiveTime::MIN))
            })
            .map(|time| Self(time.and_utc().timestamp_millis()))
            .ok()
            // 01-03-26 would pass for a day in the year 1.
            .filter(|time| time.0 >= 0)
            .ok_or(TimeError)
    }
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

/// A length of time in the one unit that a person would use for it.
pub(crate) fn roughly(millis: i64) -> String {
    let units = [(DAY, "days"), (HOUR, "h"), (MINUTE, "min")];
    let fitting = units.into_iter().find(|(size, _)| millis >= 2 * size);
    let (size, unit) = fitting.unwrap_or((SECOND, "s"));
    format!("{} {unit}", millis / size)
}

#[cfg(test)]
mod tests {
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
        ] {
            assert!(text.parse::<Utc>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_printed_time_reads_back(millis in 0..250_000_000_000_000_i64) {
            assert_eq!(Utc(millis).to_string().parse().ok(), Some(Utc(millis)));
        }
    }
}
