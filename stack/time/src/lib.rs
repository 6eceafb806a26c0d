//! What every core shares: time in 64-bit microseconds, and counters. Nothing here reads a clock.
//!
//! All arithmetic saturates, so a time taken from a packet cannot cause a panic. On a board it is
//! not inlined, which saves several kB of ROM.
#![no_std]

mod counters;

use core::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

pub use counters::count;

/// A point on one device's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(u64);

impl Instant {
    pub const ZERO: Self = Self(0);
    /// The deadline of something that has nothing to wait for.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }
}

impl Duration {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000))
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    pub const fn as_millis(self) -> u64 {
        self.0 / 1_000
    }

    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000
    }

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
    /// Zero if `earlier` is in fact later.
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
