//! Scans for a coordinator with a newer site epoch, without leaving the present one.
//!
//! A gateway that its site has revoked still has valid keys and goes on acknowledging. The only
//! sign that its devices get is that its backhaul stays down. They then scan, with growing pauses,
//! for the beacons of a coordinator that knows of a later revocation.

use micros::{Duration, Instant, count};

use super::Device;
use super::event::LossReason;
use super::task::RadioTask;
use crate::radio::FrameBytes;
use crate::scheduler::{RadioScheduler, ReceivedFrame, RxWindow};
use crate::service::SiteStatus;
use crate::wire::Frame;

/// The shortest pause between two scans, in dwells. A dwell is the length of one scan. From this
/// limit up to [`MAX_PAUSE_DWELLS`], a pause is as long as the backhaul has been down.
const MIN_PAUSE_DWELLS: u64 = 20;
/// The longest pause in dwells, which keeps listening to 0.1 % of the time. Lowering it makes a
/// device find a late revocation sooner, and makes every long outage of the collector cost more
/// battery.
const MAX_PAUSE_DWELLS: u64 = 1_000;

/// The timing of a device's scans while its coordinator's backhaul is down.
#[derive(Clone, Copy, Debug)]
pub(super) struct NeighbourScan {
    /// When a beacon first announced that the backhaul is down.
    down_since: Instant,
    /// When the current or next scan starts.
    open: Instant,
    /// The length of one scan, which is a little over a beacon interval.
    dwell: Duration,
    /// The site epoch of the device's own coordinator.
    site_epoch: u16,
    /// Since when the beacons have stopped announcing the outage. No scan runs meanwhile.
    up_since: Option<Instant>,
}

impl NeighbourScan {
    fn window(&self) -> RxWindow {
        RxWindow::common(self.open, self.open + self.dwell)
    }

    fn schedule_next(&mut self, now: Instant) {
        let pause = (now - self.down_since)
            .clamp(self.dwell * MIN_PAUSE_DWELLS, self.dwell * MAX_PAUSE_DWELLS);
        self.open = now + pause;
    }
}

impl Device {
    /// Makes the device ignore coordinators whose beacons carry an older site epoch than this.
    ///
    /// Anybody can forge a beacon, so this only saves handshakes. The upper layer must check the
    /// epoch too.
    pub fn require_site_epoch(&mut self, site_epoch: u16) {
        self.site_epoch = site_epoch;
    }

    /// Starts or stops scanning, according to an authentic beacon of the device's coordinator.
    pub(super) fn handle_site_status(
        &mut self,
        status: SiteStatus,
        beacon_interval: Duration,
        now: Instant,
    ) {
        if status.backhaul_down {
            let (down_since, open) =
                (self.neighbour_scan).map_or((now, now), |it| (it.down_since, it.open));
            self.neighbour_scan = Some(NeighbourScan {
                down_since,
                open,
                dwell: beacon_interval + beacon_interval / 16,
                site_epoch: status.epoch.max(self.site_epoch),
                up_since: None,
            });
        } else {
            // A beacon omits the status when it has no room for it, and that must not reset the
            // pauses. So the scan state is kept for a while.
            self.neighbour_scan.take_if(|scan| {
                now - *scan.up_since.get_or_insert(now) > scan.dwell * MIN_PAUSE_DWELLS
            });
        }
    }

    /// Offers the scan's window. It is on the common channel, so the device still receives its own
    /// coordinator.
    pub(super) fn plan_neighbour_scan(
        &mut self,
        now: Instant,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) {
        let (radio, awaits_ack) = (self.radio, self.attempt.is_some_and(|it| it.awaits_ack()));
        let Some(scan) = self.active_neighbour_scan().filter(|_| !awaits_ack) else {
            return;
        };
        let is_over = radio.listen_start(scan.window(), now).is_none();
        if is_over {
            scan.schedule_next(now);
        }
        scheduler.offer_window(scan.window(), RadioTask::Listen);
        if is_over {
            count(&mut self.counters.neighbour_scans);
        }
    }

    fn active_neighbour_scan(&mut self) -> Option<&mut NeighbourScan> {
        let has_keys = self.has_keys();
        (self.neighbour_scan.as_mut()).filter(|scan| has_keys && scan.up_since.is_none())
    }

    /// Ends the association if a scan has received a beacon with a newer site epoch, so that the
    /// device follows that beacon. Outside a scan, a beacon that is not authentic changes nothing.
    pub(super) fn prefer_newer_site_epoch(&mut self, received: &ReceivedFrame<'_>, now: Instant) {
        let scan = self.active_neighbour_scan().filter(|scan| scan.open <= now);
        let (Some(scan), Frame::Secured(secured_frame)) = (scan, received.frame) else {
            return;
        };
        if let Some(Frame::Beacon(beacon)) = secured_frame.unsecure(None, &mut FrameBytes::new())
            && beacon.site_status().epoch > scan.site_epoch
        {
            scan.schedule_next(now);
            count(&mut self.counters.handovers);
            self.end_association(LossReason::Handover);
            (self.tracker, self.scan) = (None, None);
        }
    }
}
