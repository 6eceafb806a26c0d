//! Looking for a coordinator with a newer site epoch, without leaving the present one.
//!
//! A coordinator that its site has revoked still has good keys, and goes on acknowledging. All that
//! its devices notice is that its backhaul stays down. They then listen, ever more rarely, for the
//! beacons of a coordinator that knows of a later revocation.

use micros::{Duration, Instant, count};

use super::radio_tasks::RadioTask;
use super::{Device, LossReason};
use crate::scheduler::{RadioScheduler, ReceivedFrame, RxWindow};
use crate::radio::FrameBytes;
use crate::service::SiteStatus;
use crate::wire::Frame;

/// The pause between two scans is as long as the backhaul has been down, within these numbers of
/// dwells. The upper one keeps listening to 0.1 % of the time. Lowering it makes a device find a
/// late revocation sooner, and makes every long outage of the collector cost more battery.
const MIN_PAUSE_DWELLS: u64 = 20;
const MAX_PAUSE_DWELLS: u64 = 1_000;

/// The scans of a device whose coordinator's backhaul is down.
#[derive(Clone, Copy, Debug)]
pub struct NeighbourScan {
    /// When the device first heard that the backhaul is down.
    down_since: Instant,
    /// When the current or next scan starts.
    open: Instant,
    /// A little longer than a beacon interval.
    dwell: Duration,
    /// The site epoch of the device's own coordinator.
    site_epoch: u16,
    /// Since when beacons have no longer said that the backhaul is down. No scan runs meanwhile.
    up_since: Option<Instant>,
}

impl NeighbourScan {
    fn window(&self) -> RxWindow {
        RxWindow::common(self.open, self.open + self.dwell)
    }

    fn schedule_next(&mut self, now: Instant) {
        let pause = (now - self.down_since).clamp(self.dwell * MIN_PAUSE_DWELLS, self.dwell * MAX_PAUSE_DWELLS);
        self.open = now + pause;
    }
}

impl Device {
    /// From now on the device joins no coordinator whose beacons give an older site epoch. Anybody
    /// can forge a beacon, so this only saves handshakes: the layer above must check the epoch too.
    pub fn require_site_epoch(&mut self, site_epoch: u16) {
        self.site_epoch = site_epoch;
    }

    /// Starts or ends the scans, as an authentic beacon of the device's coordinator says.
    pub(super) fn handle_site_status(
        &mut self,
        status: SiteStatus,
        beacon_interval: Duration,
        now: Instant,
    ) {
        if status.backhaul_down {
            let (since, open) = (self.neighbour_scan).map_or((now, now), |it| (it.down_since, it.open));
            self.neighbour_scan = Some(NeighbourScan {
                down_since: since,
                open,
                dwell: beacon_interval + beacon_interval / 16,
                site_epoch: status.epoch.max(self.site_epoch),
                up_since: None,
            });
        } else {
            // A crowded beacon may lack the status, and must not make the pauses short again.
            self.neighbour_scan
                .take_if(|scan| now - *scan.up_since.get_or_insert(now) > scan.dwell * MIN_PAUSE_DWELLS);
        }
    }

    /// The scan is on the common channel, so the device still hears its own coordinator.
    pub(super) fn plan_neighbour_scan(&mut self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let (radio, awaits_ack) = (self.radio, self.attempt.is_some_and(|it| it.awaits_ack()));
        let Some(scan) = self.active_neighbour_scan().filter(|_| !awaits_ack) else {
            return;
        };
        let is_over = radio.listen_start(scan.window(), now).is_none();
        if is_over {
            scan.schedule_next(now);
        }
        agenda.offer_window(scan.window(), RadioTask::Listen);
        if is_over {
            count(&mut self.counters.neighbour_scans);
        }
    }

    fn active_neighbour_scan(&mut self) -> Option<&mut NeighbourScan> {
        let has_keys = self.has_keys();
        (self.neighbour_scan.as_mut()).filter(|scan| has_keys && scan.up_since.is_none())
    }

    /// Ends the association if a scan has heard a beacon with a newer site epoch, so that the device
    /// follows that beacon. Outside a scan, a beacon that is not authentic changes nothing.
    pub(super) fn prefer_newer_site_epoch(&mut self, heard: &ReceivedFrame<'_>, now: Instant) {
        let scan = self.active_neighbour_scan().filter(|scan| scan.open <= now);
        let (Some(scan), Frame::Secured(sealed)) = (scan, heard.frame) else {
            return;
        };
        if let Some(Frame::Beacon(beacon)) = sealed.unsecure(None, &mut FrameBytes::new())
            && beacon.site_status().epoch > scan.site_epoch
        {
            scan.schedule_next(now);
            count(&mut self.counters.handovers);
            self.end_association(LossReason::Handover);
            (self.tracker, self.scan) = (None, None);
        }
    }
}
