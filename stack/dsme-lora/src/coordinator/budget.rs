//! How a coordinator divides its airtime: beacons first, then acknowledgements, then data.

use micros::{Duration, Instant};

use crate::duty::DutyLedger;
use crate::phy::Band;
use crate::schedule::Schedule;

/// Who is asking for airtime. Each must leave enough for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AirtimePriority {
    Beacon,
    Ack,
    /// A frame whose slot has been promised.
    Booked,
    Data,
    /// A device that has an address, and has yet to prove who it is.
    Handshake,
    /// A device that would join, and then need several frames.
    Association,
    /// A frame within its device's share, when it is booked and a newcomer's turn has come.
    FairShare,
    /// A frame beyond its device's fair share.
    Surplus,
}

pub struct AirtimeBudget {
    pub ledger: DutyLedger,
    pub last_association: Instant,
    beacon_reserve: Duration,
    ack_reserve: Duration,
    join_reserve: Duration,
    earned_per_beacon: Duration,
}

impl AirtimeBudget {
    pub fn new(schedule: &Schedule, enforced: bool, now: Instant) -> Self {
        let spreading_factor = schedule.config().spreading_factor;
        let bucket = DutyLedger::new(Band::Common, spreading_factor, enforced, now);
        let frames_to_join = if schedule.config().secured { 12 } else { 4 };
        Self {
            last_association: now,
            beacon_reserve: schedule.beacon_airtime(),
            ack_reserve: (schedule.payload_airtime(0) * 16).min(bucket.capacity() / 8),
            join_reserve: (schedule.max_frame_airtime() * frames_to_join).min(bucket.capacity() / 4),
            earned_per_beacon: bucket.earned_in(schedule.beacon_interval()),
            ledger: bucket,
        }
    }

    /// What must be left in the bucket after a claim.
    pub fn reserve(&self, claim: AirtimePriority) -> Duration {
        let data = self.beacon_reserve + self.ack_reserve;
        match claim {
            AirtimePriority::Beacon => Duration::ZERO,
            AirtimePriority::Ack => self.beacon_reserve,
            AirtimePriority::Booked => self.beacon_reserve + self.ack_reserve / 2,
            AirtimePriority::Data => data,
            AirtimePriority::Handshake => data + self.join_reserve / 4,
            AirtimePriority::Association => data + self.join_reserve,
            AirtimePriority::FairShare => data.max(self.ledger.capacity() * 3 / 8),
            AirtimePriority::Surplus => data.max(self.ledger.capacity() / 2),
        }
    }

    fn is_association_due(&self, at: Instant) -> bool {
        at - self.last_association > self.time_to_save(self.join_reserve * 8)
    }

    /// The claim for booking a frame within its device's share. Bookings cannot foresee the CAP's
    /// traffic, and the two together would keep the bucket too low for anybody to join.
    pub fn fair_share_priority(&self, at: Instant) -> AirtimePriority {
        match self.is_association_due(at) {
            true => AirtimePriority::FairShare,
            false => AirtimePriority::Data,
        }
    }

    /// What newcomers must also leave, so that a crowd of them does not hold up the downlink of
    /// the `devices` that have one. Now and then one is excused, or a busy downlink would shut them
    /// all out for good.
    pub fn downlink_reserve(&self, devices: u32, at: Instant) -> Duration {
        if self.is_association_due(at) {
            return Duration::ZERO;
        }
        self.full_downlink_reserve(devices)
    }

    fn full_downlink_reserve(&self, devices: u32) -> Duration {
        let size = self.ledger.capacity();
        let spare = size * 7 / 8 - self.reserve(AirtimePriority::Association);
        (self.beacon_reserve * devices.into()).min(size / 2).min(spare)
    }

    pub fn allows(&self, claim: AirtimePriority, airtime: Duration, at: Instant) -> bool {
        self.ledger.can_afford(airtime + self.reserve(claim), at)
    }

    #[must_use]
    pub fn try_spend(&mut self, claim: AirtimePriority, airtime: Duration, at: Instant) -> bool {
        self.ledger.try_spend(airtime, self.reserve(claim), at)
    }

    /// How long it takes to earn `airtime` besides paying for the beacons meanwhile.
    pub fn time_to_save(&self, airtime: Duration) -> Duration {
        let left = self.earned_per_beacon - self.beacon_reserve;
        (self.ledger).time_to_earn(airtime * self.earned_per_beacon.as_micros() / left.as_micros())
    }

    /// The feed leaves what lets newcomers in, and slot frames beyond their share. At the slowest
    /// spreading factors the bucket cannot hold all that and a frame, so nearly full must do.
    pub fn wait_for_multicast(&self, airtime: Duration, devices: u32, now: Instant) -> Duration {
        let joining = self.reserve(AirtimePriority::Association) + self.full_downlink_reserve(devices);
        let needed = airtime + joining.max(self.reserve(AirtimePriority::Surplus) + airtime);
        self.time_to_save(needed.min(self.ledger.capacity() * 15 / 16) - self.ledger.level(now))
    }

    /// How long after `now` a claim for `airtime` in all can be met.
    pub fn wait_for(&self, claim: AirtimePriority, airtime: Duration, now: Instant) -> Duration {
        self.time_to_save(airtime + self.reserve(claim) - self.ledger.level(now))
    }
}
