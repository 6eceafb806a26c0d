//! Enforces a region's duty limit with one token bucket, the duty ledger, for each sub-band.
//!
//! The tokens are airtime: a ledger *earns* it as time passes, and each transmission *spends* it. A
//! bucket of capacity B that refills by (limit - B) an hour lets no more than the limit through in
//! any sliding hour. The bucket starts empty, so a reboot can only lose airtime, and nothing needs
//! to be stored.

use micros::{Duration, Instant};

use crate::phy::airtime;
use crate::radio::MAX_FRAME;
use crate::region::{Band, Region};

/// Refill rates are fractions of elapsed time, in fixed point with this many fractional bits.
const RATE_BITS: u32 = 20;
const HOUR: Duration = Duration::from_secs(3_600);

/// Returns the airtime that a band's duty ledger earns in an hour.
///
/// That is the region's limit, less the ledger's capacity and 2 % for a clock that runs fast.
pub fn hourly_budget(region: &Region, band: Band, spreading_factor: u8) -> Duration {
    let limit = region.hourly_limit(band);
    limit - limit / 50 - capacity(limit, spreading_factor)
}

/// Returns the capacity of a ledger: a sixteenth of the limit, but at least one full frame.
fn capacity(hourly_limit: Duration, spreading_factor: u8) -> Duration {
    (hourly_limit / 16).max(airtime(spreading_factor, MAX_FRAME))
}

/// A snapshot of one sub-band's duty ledger, for status reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DutyStatus {
    /// The total airtime used since the MAC started.
    pub used: Duration,
    /// The airtime that could be used right now.
    pub available: Duration,
    /// The airtime that the ledger allows in an hour of steady sending, which is a little under the
    /// legal limit.
    pub hourly_budget: Duration,
}

/// A token bucket of airtime for one transmitter in one sub-band.
#[derive(Clone, Debug)]
pub(crate) struct DutyLedger {
    capacity: Duration,
    /// The airtime earned per unit of time, scaled by [`RATE_BITS`].
    rate: u32,
    is_enforced: bool,
    /// The airtime in the bucket at `updated_at`.
    level: Duration,
    updated_at: Instant,
    used: Duration,
}

impl DutyLedger {
    /// Creates an empty ledger. A ledger that is not enforced still counts, but refuses nothing.
    pub(crate) fn new(
        region: &Region,
        band: Band,
        spreading_factor: u8,
        is_enforced: bool,
        now: Instant,
    ) -> Self {
        let refill = hourly_budget(region, band, spreading_factor);
        let rate = (refill.as_micros() << RATE_BITS) / HOUR.as_micros();
        Self {
            capacity: capacity(region.hourly_limit(band), spreading_factor),
            // The rate is used as a divisor, so it must not be zero. Only an invalid region would
            // make it so.
            rate: (rate as u32).max(1),
            is_enforced,
            level: Duration::ZERO,
            updated_at: now,
            used: Duration::ZERO,
        }
    }

    /// Returns the most airtime that the ledger can save up.
    pub(crate) fn capacity(&self) -> Duration {
        self.capacity
    }

    /// Returns the airtime that the ledger earns in `time`.
    pub(crate) fn earned_in(&self, time: Duration) -> Duration {
        Duration::from_micros((time * self.rate.into()).as_micros() >> RATE_BITS)
    }

    /// Returns how long the ledger takes to earn `airtime`, or zero if it is not enforced.
    pub(crate) fn time_to_earn(&self, airtime: Duration) -> Duration {
        if !self.is_enforced {
            return Duration::ZERO;
        }
        let scaled = (airtime * (1 << RATE_BITS)).as_micros();
        Duration::from_micros(scaled.div_ceil(self.rate.into()))
    }

    /// Returns the airtime that the ledger will hold at the instant `at`, if nothing else is spent.
    pub(crate) fn level(&self, at: Instant) -> Duration {
        (self.level + self.earned_in(at - self.updated_at)).min(self.capacity)
    }

    /// Returns whether the ledger will hold `airtime` at the instant `at`, or is not enforced.
    pub(crate) fn has_airtime(&self, airtime: Duration, at: Instant) -> bool {
        !self.is_enforced || self.level(at) >= airtime
    }

    /// Returns the first instant at which the ledger holds `airtime`, if nothing else is spent.
    pub(crate) fn available_at(&self, airtime: Duration) -> Instant {
        self.updated_at + self.time_to_earn(airtime - self.level)
    }

    /// Charges a transmission that starts `at`. Returns false, and charges nothing, if that would
    /// leave less than `reserve`.
    #[must_use]
    pub(crate) fn try_spend(&mut self, airtime: Duration, reserve: Duration, at: Instant) -> bool {
        let allowed = self.has_airtime(airtime + reserve, at);
        if allowed {
            self.level = self.level(at) - airtime;
            self.updated_at = self.updated_at.max(at);
            self.used += airtime;
        }
        allowed
    }

    pub(crate) fn status(&self, now: Instant) -> DutyStatus {
        DutyStatus {
            used: self.used,
            available: self.level(now),
            hourly_budget: self.earned_in(HOUR),
        }
    }
}
