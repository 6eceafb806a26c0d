//! The device's handling of beacons: which ones it listens for, and what it takes from them.

use micros::{Instant, count};

use super::Device;
use super::association::GtsStage;
use super::clock::SyncPoint;
use super::event::LossReason;
use super::scan::Scan;
use super::task::RadioTask;
use super::tracker::BeaconTracker;
use crate::csma::REPLY_WAIT_PERIODS;
use crate::gts::GtsAllocation;
use crate::params::RxWindowMode;
use crate::radio::LinkQuality;
use crate::schedule::Schedule;
use crate::scheduler::{RadioScheduler, ReceivedFrame};
use crate::service::{ChannelAccess, ShortAddress};
use crate::superframe::SuperframeConfig;
use crate::wire::beacon::{Beacon, Element, contains_address};

impl Device {
    /// Accounts for beacons that have passed unreceived, and starts a scan if too many were missed.
    pub(super) fn check_missed_beacons(&mut self, now: Instant) {
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        if tracker.advance(&self.radio, now) {
            count(&mut self.counters.missed_beacons);
            if tracker.is_lost() {
                count(&mut self.counters.sync_losses);
                self.scan = Some(Scan::for_schedule(&tracker.schedule, false, now));
            }
        }
        if (self.queues.ack_beacon()).is_some_and(|beacon| beacon < tracker.upcoming_beacon) {
            self.queues.handle_ack_bitmap(&[], &mut self.counters);
        }
    }

    /// Offers the next beacon that the device needs. An idle device skips some.
    pub(super) fn plan_beacon(&self, scheduler: &mut RadioScheduler<RadioTask>) {
        let Some(tracker) = &self.tracker else { return };
        let params = self.params;
        let idle = params.windows == RxWindowMode::Measured
            && !params.indirect
            && !params.listen_in_cap
            && (self.association()).is_some_and(|association| association.stage == GtsStage::Ready)
            && !self.receives_multicast
            && self.attempt.is_none()
            && self.queues.ack_beacon().is_none();
        let number = tracker.next_beacon(idle);
        let window = tracker.beacon_window(number, params.windows);
        scheduler.offer_window(window, RadioTask::Beacon(number));
        if params.windows == RxWindowMode::WholeSlot {
            let rest_of_slot = tracker.beacon_window(number - 1, params.windows);
            scheduler.offer_window(rest_of_slot, RadioTask::Downlink);
        }
    }

    /// During a scan, offers a receive window at the time when the lost network's next beacon is
    /// due. Such a window is very short, and ends the scan at once if the coordinator was only out
    /// of reach for a while.
    pub(super) fn plan_lost_beacon(&self, scheduler: &mut RadioScheduler<RadioTask>) {
        if let Some(tracker) = &self.tracker
            && tracker.clock().is_calibrated()
            && self.association().is_some()
        {
            scheduler.offer_window(
                tracker.beacon_window(tracker.upcoming_beacon, RxWindowMode::Measured),
                RadioTask::Downlink,
            );
        }
    }

    /// Updates the clock from a beacon. Returns whether the beacon is from the coordinator that the
    /// device is tracking, and that coordinator has not restarted.
    ///
    /// If the device accepts any other beacon, it ends its association and tracks that beacon's
    /// network from then on.
    pub(super) fn synchronise(
        &mut self,
        beacon: &Beacon<'_>,
        is_trusted: bool,
        received: &ReceivedFrame<'_>,
    ) -> bool {
        let tracked = self.tracker.as_ref();
        let same_pan = tracked.is_none_or(|tracker| tracker.pan_id == beacon.pan_id);
        // An impostor can use the real gateway's PAN ID, so a scan for another network also
        // compares the epoch.
        let same_epoch = tracked.is_none_or(|tracker| tracker.epoch == beacon.epoch);
        let accepted = |scan: Scan| scan.accepts(same_pan, same_epoch);
        if !self.scan.map_or(same_pan, accepted) {
            return false;
        }
        // A beacon omits the site epoch when it has no room for it. So the site epoch is checked
        // only for a network that the device is not tracking yet.
        let is_tracked = tracked.is_some() && same_pan && same_epoch;
        if !is_tracked && beacon.site_status().epoch < self.site_epoch {
            count(&mut self.counters.outdated_beacons);
            return false;
        }
        let config = SuperframeConfig {
            spreading_factor: self.radio.spreading_factor,
            secured: self.secured,
            ..beacon.config
        };
        // No coordinator runs for 2^31 multi-superframes, and the slot arithmetic relies on that.
        let plausible = |_: &Schedule| beacon.number >> (31 - (config.bo - config.mo)) == 0;
        let Some(schedule) = Schedule::in_region(config, self.radio.region)
            .ok()
            .filter(plausible)
        else {
            count(&mut self.counters.malformed);
            return false;
        };
        count(&mut self.counters.beacons);
        let point = SyncPoint {
            local: received.end,
            remote: schedule.beacon_start(beacon.number) + schedule.airtime(received.len),
        };
        let was_scanning = self.scan.take().is_some();
        let is_same_network = (is_trusted || !self.has_keys())
            && (self.tracker.as_mut()).is_some_and(|it| it.handle_beacon(beacon, schedule, point));
        if !is_same_network {
            self.end_association(LossReason::CoordinatorChanged);
            self.tracker = Some(BeaconTracker::new(beacon, schedule, point));
        } else if was_scanning {
            self.announce_ready();
        }
        is_same_network
    }

    /// Acts on the content of a trusted beacon.
    pub(super) fn handle_beacon(
        &mut self,
        beacon: &Beacon<'_>,
        quality: LinkQuality,
        now: Instant,
    ) {
        let allocation = self.allocation();
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        let (schedule, clock) = (tracker.schedule, *tracker.clock());
        tracker.skip_idle_beacons(allocation.unwrap_or(GtsAllocation::NONE));
        if beacon.broadcast_pending && self.params.indirect {
            self.broadcast_until = tracker.after_periods(now, REPLY_WAIT_PERIODS);
        }
        let start = schedule.beacon_start(beacon.number);
        self.update_utc(beacon);
        let Some(short) = self.short_address() else {
            return;
        };
        let (mut acks, mut expelled): (&[u8], _) = (&[], false);
        for element in beacon.elements() {
            match element {
                Element::Acks(bitmap) if self.queues.ack_beacon() == Some(beacon.number) => {
                    acks = bitmap;
                }
                Element::Expelled(addresses) => expelled |= contains_address(addresses, short),
                Element::Rekey { index, beacons } => {
                    self.handle_key_announcement(
                        index,
                        schedule.beacon_interval() * beacons.into(),
                    );
                }
                Element::Payload(to, payload) if to == short || to == ShortAddress::BROADCAST => {
                    let counters = &mut self.counters;
                    (self.queues).deliver(
                        payload,
                        ChannelAccess::Beacon,
                        to != short,
                        quality,
                        counters,
                    );
                }
                _ => {}
            }
        }
        self.handle_site_status(beacon.site_status(), schedule.beacon_interval(), now);
        if self.queues.handle_ack_bitmap(acks, &mut self.counters) {
            self.confirm_association(clock.local(start - schedule.beacon_interval()));
        }
        if expelled {
            self.end_association(LossReason::Expelled);
        }
        self.poll_coordinator(
            self.params.indirect && contains_address(beacon.pending_addresses, short),
            now,
        );
    }

    /// Takes UTC from a trusted beacon, once the clock's rate has been measured.
    pub(super) fn update_utc(&mut self, beacon: &Beacon<'_>) {
        let tracker = self
            .tracker
            .as_ref()
            .filter(|it| it.clock().is_calibrated());
        if let Some((tracker, utc)) = tracker.zip(beacon.utc()) {
            let start = tracker.schedule.beacon_start(beacon.number);
            self.utc = Some(tracker.clock().to_utc(start, utc));
        }
    }
}
