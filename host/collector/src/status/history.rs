//! What a gateway's recent health reports say about its nodes: when they could reach it, and which
//! of them it has refused.

use std::collections::BTreeMap;

use dsme_lora::ExtendedAddress;

use crate::Utc;
use crate::health::{GatewayReport, RefusedNode, Schedule};
use crate::time::{MINUTE, millis};

/// The beacon interval of the paper's schedule, for a gateway that has not reported its own.
const USUAL_BEACON_INTERVAL_S: f64 = 30.72;

/// A searching node sleeps for at most this many beacon intervals between two looks.
const MAX_SEARCH_PAUSE: f64 = 213.0;

/// Covers noticing that the beacons are gone, and a handshake that has to be repeated.
const JOINING: i64 = 10 * MINUTE;
const JOINING_BEACON_INTERVALS: f64 = 10.0;

/// How long nodes may take to return once a gateway can be heard again.
#[derive(Clone, Copy, Debug)]
pub(super) struct RejoinTime {
    /// A node that searches for beacons sleeps for a quarter of the time that it has searched.
    search_pause: i64,
    joining: i64,
}

impl RejoinTime {
    pub(super) fn after(outage: i64, schedule: Option<&Schedule>) -> Self {
        let beacon_s = schedule.map_or(USUAL_BEACON_INTERVAL_S, |it| it.beacon_interval_s);
        Self {
            search_pause: (outage / 4).min(millis(MAX_SEARCH_PAUSE * beacon_s)),
            joining: JOINING + millis(JOINING_BEACON_INTERVALS * beacon_s),
        }
    }

    /// When every working node should be back, if the outage ended at `end`.
    pub(super) fn deadline(self, end: Utc) -> Utc {
        self.deadline_after_return(end.plus(self.search_pause))
    }

    /// The same, if some node came back at `time`. Another may have missed one beacon meanwhile,
    /// and its next pause is a little longer.
    pub(super) fn deadline_after_return(self, time: Utc) -> Utc {
        time.plus(self.search_pause * 4 / 3 + self.joining)
    }
}

/// The time from a start of the gateway to the last sign of life before its next start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boot {
    pub(super) started: Utc,
    /// By then the nodes that were searching for it should have joined.
    pub(super) settled: Utc,
    pub(super) until: Utc,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    /// Oldest first.
    pub(super) boots: Vec<Boot>,
    /// The last refusal of each node, by its address.
    pub(super) refusals: BTreeMap<ExtendedAddress, (Utc, RefusedNode)>,
}

impl History {
    /// `reports` are in order of arrival, each with its time.
    pub(super) fn new(reports: &[(Utc, GatewayReport)]) -> Self {
        let mut history = Self::default();
        for boot in reports.chunk_by(are_of_one_boot) {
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
        let Some((until, last)) = reports.iter().max_by_key(|(_, report)| uptime(report)) else {
            return;
        };
        let started = until.minus(uptime(last));
        // Nodes may have been searching ever since a boot that lasted long enough for them to join.
        let lasting = self.boots.iter().rfind(|boot| boot.until >= boot.settled);
        let outage = (lasting.or(self.boots.first())).map_or(0, |it| started.since(it.until));
        let rejoining = RejoinTime::after(outage, last.schedule.as_ref());
        let (mut settled, mut most) = (rejoining.deadline(started), 0);
        // A large site takes hours to join, so the wait goes on for as long as its count rises.
        for (_, report) in reports {
            let time = started.plus(uptime(report));
            if report.nodes > most && time <= settled {
                most = report.nodes;
                settled = settled.max(rejoining.deadline_after_return(time));
            }
        }
        self.boots.push(Boot {
            started,
            settled,
            until: *until,
        });
    }
}

/// A spare may have the boot count of the board that it replaces. Its uptime then falls and its
/// time of start moves, whereas a late report or a clock step does only one of the two.
fn are_of_one_boot(earlier: &(Utc, GatewayReport), later: &(Utc, GatewayReport)) -> bool {
    let start = |(time, report): &(Utc, GatewayReport)| time.minus(millis(report.stats.uptime_s));
    let (before, after) = (&earlier.1.stats, &later.1.stats);
    let is_spare = after.uptime_s <= before.uptime_s && start(later).since(start(earlier)) > MINUTE;
    before.boot == after.boot && !is_spare
}
