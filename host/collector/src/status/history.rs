//! Derives from a gateway's recent health reports when its nodes could reach it, and which of them
//! it has refused.

use std::collections::BTreeMap;

use dsme_lora::ExtendedAddress;

use crate::reading::health::{GatewayReport, RefusedNode, Schedule};
use crate::time::{MINUTE, Utc, millis};

/// The beacon interval of the paper's schedule, for a gateway that has not reported its own.
const DEFAULT_BEACON_INTERVAL_S: f64 = 30.72;

/// The longest pause of a searching node between two scans, in beacon intervals.
const MAX_PAUSE_BEACON_INTERVALS: f64 = 213.0;

/// The time allowed for joining is this plus [`JOINING_BEACON_INTERVALS`] beacon intervals. It
/// covers noticing that the beacons are gone, and a handshake that has to be repeated.
const JOINING_BASE_TIME: i64 = 10 * MINUTE;
const JOINING_BEACON_INTERVALS: f64 = 10.0;

/// How long nodes may take to rejoin once their gateway can be heard again. Times are in
/// milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct RejoinTime {
    /// The pause between a node's scans for beacons, which is a quarter of the time that it has
    /// been searching.
    search_pause: i64,
    joining: i64,
}

impl RejoinTime {
    /// Returns the rejoin time after an outage of this many milliseconds.
    pub(super) fn after(outage: i64, schedule: Option<&Schedule>) -> Self {
        let beacon_s = schedule.map_or(DEFAULT_BEACON_INTERVAL_S, |it| it.beacon_interval_s);
        Self {
            search_pause: (outage / 4).min(millis(MAX_PAUSE_BEACON_INTERVALS * beacon_s)),
            joining: JOINING_BASE_TIME + millis(JOINING_BEACON_INTERVALS * beacon_s),
        }
    }

    /// Returns when every working node should have rejoined, if the outage ended at `end`.
    pub(super) fn deadline(self, end: Utc) -> Utc {
        self.deadline_after_rejoin(end.plus(self.search_pause))
    }

    /// Returns when every working node should have rejoined, given that one did so at `time`.
    /// Another node may have just missed the beacon, and its next pause is a little longer than the
    /// last.
    pub(super) fn deadline_after_rejoin(self, time: Utc) -> Utc {
        time.plus(self.search_pause * 4 / 3 + self.joining)
    }
}

/// The time from a boot of the gateway to its last report before the next boot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boot {
    pub(super) started: Utc,
    /// When the nodes that were searching for the gateway should have joined.
    pub(super) rejoin_deadline: Utc,
    pub(super) last_report: Utc,
}

/// The boots and refusals that a gateway's recent reports show.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// The boots, oldest first.
    pub(super) boots: Vec<Boot>,
    /// The last refusal of each node, by its address.
    pub(super) refusals: BTreeMap<ExtendedAddress, (Utc, RefusedNode)>,
}

impl History {
    /// Builds the history from reports in order of arrival, each with its time.
    pub(super) fn new(reports: &[(Utc, GatewayReport)]) -> Self {
        let mut history = Self::default();
        for boot in reports.chunk_by(are_from_same_boot) {
            history.add_boot(boot);
        }
        for (time, report) in reports {
            let entry = |node: &RefusedNode| (node.address, (*time, node.clone()));
            history.refusals.extend(report.refused.iter().map(entry));
        }
        history
    }

    fn add_boot(&mut self, reports: &[(Utc, GatewayReport)]) {
        let uptime = |report: &GatewayReport| millis(report.stats.uptime_s);
        let Some((last_report, last)) = reports.iter().max_by_key(|(_, report)| uptime(report))
        else {
            return;
        };
        let started = last_report.minus(uptime(last));
        // The outage is counted from the end of the last boot that lasted long enough for nodes to
        // join, because they may have been searching ever since.
        let lasting = self
            .boots
            .iter()
            .rfind(|boot| boot.last_report >= boot.rejoin_deadline);
        let outage = (lasting.or(self.boots.first())).map_or(0, |it| started.since(it.last_report));
        let rejoining = RejoinTime::after(outage, last.schedule.as_ref());
        let (mut rejoin_deadline, mut max_nodes) = (rejoining.deadline(started), 0);
        // A large site takes hours to join, so the deadline is extended while the number of nodes
        // rises.
        for (_, report) in reports {
            let time = started.plus(uptime(report));
            if report.nodes > max_nodes && time <= rejoin_deadline {
                max_nodes = report.nodes;
                rejoin_deadline = rejoin_deadline.max(rejoining.deadline_after_rejoin(time));
            }
        }
        self.boots.push(Boot {
            started,
            rejoin_deadline,
            last_report: *last_report,
        });
    }
}

/// Returns whether two reports come from the same boot.
///
/// The boot number is not enough, because a spare board may happen to have the same one as the
/// board that it replaces. A spare shows as an uptime that has not risen together with a later
/// start time. A late report or a clock step causes only one of the two.
fn are_from_same_boot(earlier: &(Utc, GatewayReport), later: &(Utc, GatewayReport)) -> bool {
    let start = |(time, report): &(Utc, GatewayReport)| time.minus(millis(report.stats.uptime_s));
    let (before, after) = (&earlier.1.stats, &later.1.stats);
    let is_spare = after.uptime_s <= before.uptime_s && start(later).since(start(earlier)) > MINUTE;
    before.boot == after.boot && !is_spare
}
