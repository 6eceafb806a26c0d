//! The duty ledger: a token bucket for each sub-band.
//!
//! A bucket of size B that fills by (limit - B) an hour lets no more than the limit through in
//! any hour. It starts empty, so a reboot can only lose tokens and nothing needs to be stored.

use micros::{Duration, Instant};

use crate::phy::{Band, airtime};
use crate::radio::MAX_FRAME;

/// Rates are shares of time in units of 2^-20.
const RATE_BITS: u32 = 20;
const HOUR: Duration = Duration::from_secs(3_600);

/// The state of one sub-band's ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DutyStatus {
    /// All airtime since the MAC started.
    pub used: Duration,
    /// What could be sent at once.
    pub available: Duration,
    /// What the ledger lets through in an hour of steady sending: a little under the legal limit.
    pub hourly_budget: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct DutyLedger {
    capacity: Duration,
    rate: u32,
    is_enforced: bool,
    level: Duration,
    updated_at: Instant,
    used: Duration,
}

impl DutyLedger {
    pub fn new(band: Band, spreading_factor: u8, enforced: bool, now: Instant) -> Self {
        let limit = band.hourly_limit();
        let size = (limit / 16).max(airtime(spreading_factor, MAX_FRAME));
        // 2 % is held back for a clock that runs fast.
        let refill = limit - limit / 50 - size;
        Self {
            capacity: size,
            rate: ((refill.as_micros() << RATE_BITS) / HOUR.as_micros()) as u32,
            is_enforced: enforced,
            level: Duration::ZERO,
            updated_at: now,
            used: Duration::ZERO,
        }
    }

    pub fn capacity(&self) -> Duration {
        self.capacity
    }

    /// The airtime earned in `time`.
    pub fn earned_in(&self, time: Duration) -> Duration {
        Duration::from_micros((time * self.rate.into()).as_micros() >> RATE_BITS)
    }

    /// The time that it takes to earn `airtime`.
    pub fn time_to_earn(&self, airtime: Duration) -> Duration {
        if !self.is_enforced {
            return Duration::ZERO;
        }
        let scaled = (airtime * (1 << RATE_BITS)).as_micros();
        Duration::from_micros(scaled.div_ceil(self.rate.into()))
    }

    pub fn level(&self, at: Instant) -> Duration {
        (self.level + self.earned_in(at - self.updated_at)).min(self.capacity)
    }

    pub fn can_afford(&self, airtime: Duration, at: Instant) -> bool {
        !self.is_enforced || self.level(at) >= airtime
    }

    /// The first moment at which the bucket holds `airtime`, if nothing else is spent.
    pub fn affordable_at(&self, airtime: Duration) -> Instant {
        self.updated_at + self.time_to_earn(airtime - self.level)
    }

    /// Charges a transmission that starts `at`, unless that would leave less than `reserve`.
    #[must_use]
    pub fn try_spend(&mut self, airtime: Duration, reserve: Duration, at: Instant) -> bool {
        let allowed = self.can_afford(airtime + reserve, at);
        if allowed {
            self.level = self.level(at) - airtime;
            self.updated_at = self.updated_at.max(at);
            self.used += airtime;
        }
        allowed
    }

    pub fn status(&self, now: Instant) -> DutyStatus {
        DutyStatus {
            used: self.used,
            available: self.level(now),
            hourly_budget: self.earned_in(HOUR),
        }
    }
}
