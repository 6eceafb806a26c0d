//! What beacons say about the site: its epoch, and whether readings still reach the sink.

use dsme_lora::SiteStatus;
use micros::{Duration, Instant};

use crate::context::Context;

/// Readings have to wait this long, with none acknowledged, before beacons say that the backhaul is
/// down. Lowering it frees the nodes of a revoked gateway sooner, but makes every node pay for a
/// scan after a shorter outage of the collector.
const STALL_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Watches the sink's acknowledgements. A gateway is not told of its own revocation, but it gets
/// none of them from then on.
#[derive(Debug, Default)]
pub(crate) struct BackhaulMonitor {
    /// Since when readings have waited, and how many the sink had acknowledged by then.
    stalled: Option<(Instant, u32)>,
}

impl BackhaulMonitor {
    /// Keeps the beacons up to date, given how many readings await the sink. It needs no timer,
    /// because the gateway is polled for each new offer of those readings.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, backlog: u32) {
        let Some(epoch) = cx.mandate().map(|mandate| mandate.site_epoch()) else {
            return;
        };
        let pushed = cx.counters.pushed;
        let stalled = self.stalled.filter(|&(_, before)| before == pushed);
        self.stalled = (backlog > 0 && cx.settings.sink().is_some())
            .then(|| stalled.unwrap_or((cx.now, pushed)));
        let status = SiteStatus {
            epoch,
            backhaul_down: (self.stalled).is_some_and(|(since, _)| cx.now - since >= STALL_LIMIT),
        };
        cx.mac(|mac| mac.set_site_status(status));
    }
}
