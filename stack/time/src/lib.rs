//! The [`Instant`] and [`Duration`] types, in 64-bit microseconds, and the [`counters!`] macro,
//! which all the protocol crates share.
//!
//! Nothing here reads a clock: the caller passes the time in. All arithmetic saturates, so a time
//! taken from a packet cannot cause a panic. On a board the operators are not inlined, which saves
//! several kB of ROM.
#![no_std]

mod counters;

use core::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

pub use counters::count;

/// A point in time on one device's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(u64);

impl Instant {
    /// The origin of the clock.
    pub const ZERO: Self = Self(0);
    /// The latest instant, which serves as the deadline when nothing is due.
    pub const NEVER: Self = Self(u64::MAX);

    /// Makes the instant that lies `micros` after the origin.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Returns the microseconds since the origin.
    pub const fn as_micros(self) -> u64 {
        self.0
    }
}

impl Duration {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The longest duration, at which arithmetic saturates.
    pub const MAX: Self = Self(u64::MAX);

    /// Makes a duration from microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// Makes a duration from milliseconds, saturating.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    /// Makes a duration from seconds, saturating.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    /// Returns the duration in microseconds.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Returns the duration in whole milliseconds, rounded down.
    pub const fn as_millis(self) -> u64 {
        self.0 / 1_000
    }

    /// Returns the duration in whole seconds, rounded down.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000
    }

    /// Returns the duration in seconds, with its fraction.
    pub const fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<core::time::Duration> for Duration {
    fn from(duration: core::time::Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Duration> for core::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_micros(duration.0)
    }
}

/// Implements adding and subtracting a [`Duration`] for a type.
macro_rules! shifts_by_duration {
    ($type:ty) => {
        impl Add<Duration> for $type {
            type Output = Self;
            #[cfg_attr(target_os = "none", inline(never))]
            fn add(self, other: Duration) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub<Duration> for $type {
            type Output = Self;
            #[cfg_attr(target_os = "none", inline(never))]
            fn sub(self, other: Duration) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign<Duration> for $type {
            fn add_assign(&mut self, other: Duration) {
                *self = *self + other;
            }
        }

        impl SubAssign<Duration> for $type {
            fn sub_assign(&mut self, other: Duration) {
                *self = *self - other;
            }
        }
    };
}

shifts_by_duration!(Instant);
shifts_by_duration!(Duration);

impl Sub for Instant {
    type Output = Duration;
    /// Returns the time since `earlier`, or zero if `earlier` is in fact later.
    #[cfg_attr(target_os = "none", inline(never))]
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

impl Mul<u64> for Duration {
    type Output = Self;
    #[cfg_attr(target_os = "none", inline(never))]
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Duration {
    type Output = Self;
    /// Divides, rounding down. Dividing by zero gives [`Duration::MAX`].
    #[cfg_attr(target_os = "none", inline(never))]
    fn div(self, divisor: u64) -> Self {
        Self(self.0.checked_div(divisor).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates_at_both_ends() {
        let second = Duration::from_secs(1);
        assert_eq!(Instant::NEVER + second, Instant::NEVER);
        assert_eq!(Instant::ZERO - second, Instant::ZERO);
        assert_eq!(Instant::ZERO - (Instant::ZERO + second), Duration::ZERO);
        assert_eq!(Duration::from_millis(u64::MAX), Duration::MAX);
        assert_eq!(second * u64::MAX, Duration::MAX);
        assert_eq!(second / 0, Duration::MAX);
    }
}
