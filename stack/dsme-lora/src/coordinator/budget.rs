//! How a coordinator divides its airtime: beacons first, then acknowledgements, then data.

use micros::{Duration, Instant};

use crate::duty::Bucket;
use crate::phy::Band;
use crate::schedule::Schedule;

/// Who is asking for airtime. Each must leave enough for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Beacon,
    Ack,
    /// A frame whose slot has been promised.
    Booked,
    Data,
    /// A device that has an address, and has yet to prove who it is.
    Handshake,
    /// A device that would join, and then need several frames.
    Newcomer,
    /// A frame within its device's share, when it is booked and a newcomer's turn has come.
    Share,
    /// A frame beyond its device's fair share.
    Surplus,
}

pub struct Budget {
    pub bucket: Bucket,
    pub last_newcomer: Instant,
    beacon: Duration,
    acks: Duration,
    joining: Duration,
    earned_per_beacon: Duration,
}

impl Budget {
    pub fn new(schedule: &Schedule, enforced: bool, now: Instant) -> Self {
        let spreading_factor = schedule.orders().spreading_factor;
        let bucket = Bucket::new(Band::Common, spreading_factor, enforced, now);
        let frames_to_join = if schedule.orders().secured { 12 } else { 4 };
        Self {
            last_newcomer: now,
            beacon: schedule.beacon_airtime(),
            acks: (schedule.payload_airtime(0) * 16).min(bucket.size() / 8),
            joining: (schedule.longest_airtime() * frames_to_join).min(bucket.size() / 4),
            earned_per_beacon: bucket.earned(schedule.beacon_interval()),
            bucket,
        }
    }

    /// What must be left in the bucket after a claim.
    pub fn reserve(&self, claim: Claim) -> Duration {
        let data = self.beacon + self.acks;
        match claim {
            Claim::Beacon => Duration::ZERO,
            Claim::Ack => self.beacon,
            Claim::Booked => self.beacon + self.acks / 2,
            Claim::Data => data,
            Claim::Handshake => data + self.joining / 4,
            Claim::Newcomer => data + self.joining,
            Claim::Share => data.max(self.bucket.size() * 3 / 8),
            Claim::Surplus => data.max(self.bucket.size() / 2),
        }
    }

    fn is_newcomers_turn(&self, at: Instant) -> bool {
        at - self.last_newcomer > self.time_to_save(self.joining * 8)
    }

    /// The claim for booking a frame within its device's share. Bookings cannot foresee the CAP's
    /// traffic, and the two together would keep the bucket too low for anybody to join.
    pub fn share(&self, at: Instant) -> Claim {
        match self.is_newcomers_turn(at) {
            true => Claim::Share,
            false => Claim::Data,
        }
    }

    /// What newcomers must also leave, so that a crowd of them does not hold up the downlink of
    /// the `devices` that have one. Now and then one is excused, or a busy downlink would shut them
    /// all out for good.
    pub fn cushion(&self, devices: u32, at: Instant) -> Duration {
        if self.is_newcomers_turn(at) {
            return Duration::ZERO;
        }
        self.full_cushion(devices)
    }

    fn full_cushion(&self, devices: u32) -> Duration {
        let size = self.bucket.size();
        let spare = size * 7 / 8 - self.reserve(Claim::Newcomer);
        (self.beacon * devices.into()).min(size / 2).min(spare)
    }

    pub fn allows(&self, claim: Claim, airtime: Duration, at: Instant) -> bool {
        self.bucket.holds(airtime + self.reserve(claim), at)
    }

    #[must_use]
    pub fn spend(&mut self, claim: Claim, airtime: Duration, at: Instant) -> bool {
        self.bucket.spend(airtime, self.reserve(claim), at)
    }

    /// How long it takes to earn `airtime` besides paying for the beacons meanwhile.
    pub fn time_to_save(&self, airtime: Duration) -> Duration {
        let left = self.earned_per_beacon - self.beacon;
        (self.bucket).time_to_earn(airtime * self.earned_per_beacon.as_micros() / left.as_micros())
    }

    /// The feed leaves what lets newcomers in, and slot frames beyond their share. At the slowest
    /// spreading factors the bucket cannot hold all that and a frame, so nearly full must do.
    pub fn wait_for_feed(&self, airtime: Duration, devices: u32, now: Instant) -> Duration {
        let joining = self.reserve(Claim::Newcomer) + self.full_cushion(devices);
        let needed = airtime + joining.max(self.reserve(Claim::Surplus) + airtime);
        self.time_to_save(needed.min(self.bucket.size() * 15 / 16) - self.bucket.level(now))
    }

    /// How long after `now` a claim for `airtime` in all can be met.
    pub fn wait(&self, claim: Claim, airtime: Duration, now: Instant) -> Duration {
        self.time_to_save(airtime + self.reserve(claim) - self.bucket.level(now))
    }
}
