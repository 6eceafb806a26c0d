//! Sets the site status in beacons: the site epoch, and whether readings still reach the sink.

use dsme_lora::SiteStatus;
use micros::{Duration, Instant};

use crate::context::Context;

/// Beacons report the backhaul as down once readings have waited this long with none acknowledged.
/// Lowering it lets nodes leave a revoked gateway sooner, but then a shorter outage of the
/// collector makes every node spend energy on a scan.
const STALL_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Detects that the sink has stopped acknowledging readings. This also covers revocation: a gateway
/// is not told that it has been revoked, but it gets no acknowledgement from then on.
#[derive(Debug, Default)]
pub(crate) struct BackhaulMonitor {
    /// Since when readings have been waiting, and how many the sink had acknowledged by then.
    stalled: Option<(Instant, u32)>,
}

impl BackhaulMonitor {
    /// Updates the beacons, given that `backlog` readings await the sink. This needs no timer,
    /// because the gateway is polled for each new offer of those readings.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, site_epoch: u16, backlog: u32) {
        let pushed = cx.counters.pushed;
        let stalled = self.stalled.filter(|&(_, before)| before == pushed);
        self.stalled = (backlog > 0 && cx.settings.sink().is_some())
            .then(|| stalled.unwrap_or((cx.now, pushed)));
        let status = SiteStatus {
            epoch: site_epoch,
            backhaul_down: (self.stalled).is_some_and(|(since, _)| cx.now - since >= STALL_LIMIT),
        };
        cx.mac(|mac| mac.set_site_status(status));
    }
}
