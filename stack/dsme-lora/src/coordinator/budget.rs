//! Divides the coordinator's airtime under the duty limit: beacons first, then acknowledgements,
//! then data.

use micros::{Duration, Instant};

use crate::duty::{DutyLedger, DutyStatus};
use crate::region::Band;
use crate::schedule::Schedule;

/// The kind of transmission that asks for airtime. Each kind must leave a reserve in the ledger for
/// the more important ones, which are listed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AirtimePriority {
    Beacon,
    Ack,
    /// A downlink frame that has been booked into a slot (see `booking`).
    Booked,
    /// Any other data or command frame.
    Data,
    /// The answer to a handshake message, from a device that has yet to authenticate itself.
    Handshake,
    /// An association, after which the device will need several frames.
    Association,
    /// The booking of a frame within its device's fair share, while associations have priority.
    FairShare,
    /// The booking of a frame beyond its device's fair share.
    Surplus,
}

/// The duty ledger of the common channel, with the reserves of each [`AirtimePriority`].
pub(super) struct AirtimeBudget {
    ledger: DutyLedger,
    /// When an association request was last accepted.
    last_association: Instant,
    /// The airtime of one beacon.
    beacon_reserve: Duration,
    /// The airtime of 16 acknowledgements, capped at an eighth of the ledger.
    ack_reserve: Duration,
    /// The airtime of the frames that one device needs to join, capped at a quarter of the ledger.
    join_reserve: Duration,
    /// The airtime that the ledger earns in a beacon interval.
    earned_per_beacon: Duration,
}

impl AirtimeBudget {
    pub(super) fn new(schedule: &Schedule, is_enforced: bool, now: Instant) -> Self {
        let ledger = schedule.duty_ledger(Band::Common, is_enforced, now);
        let frames_to_join = if schedule.config().secured { 12 } else { 4 };
        Self {
            last_association: now,
            beacon_reserve: schedule.beacon_airtime(),
            ack_reserve: (schedule.payload_airtime(0) * 16).min(ledger.capacity() / 8),
            join_reserve: (schedule.max_frame_airtime() * frames_to_join)
                .min(ledger.capacity() / 4),
            earned_per_beacon: ledger.earned_in(schedule.beacon_interval()),
            ledger,
        }
    }

    pub(super) fn status(&self, now: Instant) -> DutyStatus {
        self.ledger.status(now)
    }

    /// Returns the first instant at which the ledger holds the airtime of a beacon.
    pub(super) fn beacon_allowed_at(&self) -> Instant {
        self.ledger.available_at(self.beacon_reserve)
    }

    /// Records that an association request has been accepted.
    pub(super) fn record_association(&mut self, at: Instant) {
        self.last_association = at;
    }

    /// Returns the airtime that a transmission of this priority must leave in the ledger.
    fn reserve(&self, priority: AirtimePriority) -> Duration {
        let data = self.beacon_reserve + self.ack_reserve;
        match priority {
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

    /// Returns whether associations have priority over downlink traffic. They get it once none has
    /// been accepted for as long as it takes to earn eight times `join_reserve`.
    fn has_association_priority(&self, at: Instant) -> bool {
        at - self.last_association > self.time_to_accumulate(self.join_reserve * 8)
    }

    /// Returns the priority for booking a frame within its device's fair share.
    ///
    /// A booking cannot take future CAP traffic into account, and the two together could keep the
    /// ledger too low for any device to join. So bookings must leave a larger reserve while
    /// associations have priority.
    pub(super) fn fair_share_priority(&self, at: Instant) -> AirtimePriority {
        match self.has_association_priority(at) {
            true => AirtimePriority::FairShare,
            false => AirtimePriority::Data,
        }
    }

    /// Returns the further airtime that associations must leave in the ledger, so that many devices
    /// joining at once do not delay the frames for the `devices` that have a downlink GTS.
    ///
    /// The reserve is zero while associations have priority. Otherwise a busy downlink could
    /// prevent new devices from ever joining.
    pub(super) fn downlink_reserve(&self, devices: u32, at: Instant) -> Duration {
        if self.has_association_priority(at) {
            return Duration::ZERO;
        }
        self.full_downlink_reserve(devices)
    }

    /// Returns the downlink reserve that applies while associations have no priority: one beacon's
    /// airtime for each device, capped so that the ledger can hold it.
    fn full_downlink_reserve(&self, devices: u32) -> Duration {
        let size = self.ledger.capacity();
        let spare = size * 7 / 8 - self.reserve(AirtimePriority::Association);
        (self.beacon_reserve * devices.into())
            .min(size / 2)
            .min(spare)
    }

    /// Returns whether the ledger holds `airtime` besides this priority's reserve.
    pub(super) fn allows(&self, priority: AirtimePriority, airtime: Duration, at: Instant) -> bool {
        self.ledger
            .has_airtime(airtime + self.reserve(priority), at)
    }

    /// Charges a transmission. Returns false, and charges nothing, if the priority does not allow
    /// it.
    #[must_use]
    pub(super) fn try_spend(
        &mut self,
        priority: AirtimePriority,
        airtime: Duration,
        at: Instant,
    ) -> bool {
        self.ledger.try_spend(airtime, self.reserve(priority), at)
    }

    /// Returns how long the ledger's level takes to rise by `airtime`, given that beacons are sent
    /// meanwhile.
    pub(super) fn time_to_accumulate(&self, airtime: Duration) -> Duration {
        let left = self.earned_per_beacon - self.beacon_reserve;
        (self.ledger).time_to_earn(airtime * self.earned_per_beacon.as_micros() / left.as_micros())
    }

    /// Returns how long a multicast frame must wait for airtime. `devices` is the number of devices
    /// with a downlink GTS.
    ///
    /// A multicast frame must leave enough airtime for associations, and for downlink frames beyond
    /// their fair share. At the highest spreading factors that is more than the ledger can hold, so
    /// a ledger that is 15/16 full always suffices.
    pub(super) fn wait_for_multicast(
        &self,
        airtime: Duration,
        devices: u32,
        now: Instant,
    ) -> Duration {
        let joining =
            self.reserve(AirtimePriority::Association) + self.full_downlink_reserve(devices);
        let needed = airtime + joining.max(self.reserve(AirtimePriority::Surplus) + airtime);
        self.time_to_accumulate(
            needed.min(self.ledger.capacity() * 15 / 16) - self.ledger.level(now),
        )
    }

    /// Returns how long after `now` the ledger allows `airtime` at this priority.
    pub(super) fn wait_for(
        &self,
        priority: AirtimePriority,
        airtime: Duration,
        now: Instant,
    ) -> Duration {
        self.time_to_accumulate(airtime + self.reserve(priority) - self.ledger.level(now))
    }
}
