//! Converts the health reports of nodes and gateways to named fields with units. The field names
//! are the keys of the documented JSON.

use dsme_lora::{Band, ExtendedAddress, Gts, region};
use icn_dsme::{GatewayHealth, HEALTH_STREAM, Mode, NodeHealth, Refusal, ResetCause};
use micros::Duration;
use serde::{Serialize, Serializer};

use crate::time::{HOUR, Utc, millis};

/// The longest time between two health reports of a node, in milliseconds.
pub(crate) const NODE_REPORT_INTERVAL: i64 = HOUR;

/// A health report from a node or a gateway.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum AnyReport {
    Node(NodeReport),
    Gateway(GatewayReport),
}

impl AnyReport {
    pub(crate) fn parse(raw: &[u8]) -> Option<Self> {
        NodeReport::parse(raw)
            .map(Self::Node)
            .or_else(|| GatewayReport::parse(raw).map(Self::Gateway))
    }
}

/// What the health reports of nodes and gateways have in common.
pub(crate) trait Report: Sized {
    /// The sub-band that most of the device's airtime falls in.
    const BAND: Band;

    /// Parses the value of a reading in a health stream.
    fn parse(raw: &[u8]) -> Option<Self>;

    /// Returns the statistics of the device's current boot.
    fn stats(&self) -> &BootStats;
}

/// A device's latest health report, with figures derived from comparing it to earlier ones.
#[derive(Debug, Serialize)]
pub(crate) struct LatestReport<T> {
    /// When the report was made.
    pub(crate) time: Utc,
    #[serde(flatten)]
    pub(crate) report: T,
    /// The report from about an hour earlier, if the device has not restarted since.
    #[serde(skip)]
    pub(crate) earlier: Option<T>,
    /// How often the device restarted in the day before the report.
    pub(crate) restarts: u32,
    /// The airtime that the device uses per hour, measured since `earlier` or else since its boot.
    pub(crate) hourly_airtime_s: f64,
    /// The legal limit of that airtime.
    pub(crate) hourly_budget_s: f64,
}

impl<T: Report> LatestReport<T> {
    pub(crate) fn new(time: Utc, report: T, hour_ago: Option<T>, day_ago: Option<T>) -> Self {
        let stats = report.stats();
        let earlier = hour_ago
            .filter(|it| it.stats().boot == stats.boot && it.stats().uptime_s < stats.uptime_s);
        let before = earlier.as_ref().map(T::stats);
        let (since_s, spent_s) = before.map_or((0.0, 0.0), |it| (it.uptime_s, it.airtime_s));
        // A span of under an hour is not extrapolated to a full hour, because that would exaggerate
        // the one-off airtime of joining.
        let hours = f64::max(1.0, (stats.uptime_s - since_s) / 3600.0);
        Self {
            time,
            restarts: day_ago.map_or(0, |it| stats.boot.saturating_sub(it.stats().boot)),
            hourly_airtime_s: ((stats.airtime_s - spent_s).max(0.0) / hours * 1e3).round() / 1e3,
            hourly_budget_s: region::DEFAULT.hourly_limit(T::BAND).as_secs_f64(),
            report,
            earlier,
        }
    }
}

/// What both kinds of device report about their current boot.
#[derive(Debug, Serialize)]
pub(crate) struct BootStats {
    /// The number of this boot.
    pub(crate) boot: u32,
    pub(crate) uptime_s: f64,
    pub(crate) reset_cause: &'static str,
    /// Whether the boot followed a watchdog reset, a panic or a lockup.
    #[serde(skip)]
    pub(crate) crashed: bool,
    pub(crate) airtime_s: f64,
    /// How many readings the device holds that have not been acknowledged.
    pub(crate) backlog: u32,
    pub(crate) flash_faults: u32,
}

impl BootStats {
    fn reset_was_crash(cause: ResetCause) -> bool {
        matches!(
            cause,
            ResetCause::Watchdog | ResetCause::Panic | ResetCause::Lockup
        )
    }
}

/// Takes the [`BootStats`] from a node's or a gateway's report, whose fields have the same names.
macro_rules! boot_stats {
    ($report:expr) => {
        BootStats {
            boot: $report.boot,
            uptime_s: $report.uptime.as_secs_f64(),
            reset_cause: $report.reset_cause.as_str(),
            crashed: BootStats::reset_was_crash($report.reset_cause),
            airtime_s: $report.airtime.as_secs_f64(),
            backlog: $report.backlog,
            flash_faults: $report.flash_faults,
        }
    };
}

/// A node's health report.
#[derive(Debug, Serialize)]
pub(crate) struct NodeReport {
    #[serde(flatten)]
    pub(crate) stats: BootStats,
    pub(crate) supply_mv: Option<u16>,
    pub(crate) missed_beacons: u32,
    pub(crate) sensor_failures: u32,
    /// The shortest interval among the node's push streams, including its health stream.
    pub(crate) push_interval_s: Option<f64>,
    /// The node's uplink GTS.
    pub(crate) up: Option<Slot>,
    /// The node's downlink GTS.
    down: Option<Slot>,
}

/// A guaranteed time slot (GTS) that a node holds in one cycle out of `every`.
#[derive(Debug, Serialize)]
pub(crate) struct Slot {
    /// The index among the GTSs of a cycle.
    slot: u16,
    pub(crate) every: u8,
    /// Which of the `every` cycles the node holds it in.
    phase: u8,
}

impl Report for NodeReport {
    const BAND: Band = Band::Uplink;

    fn parse(raw: &[u8]) -> Option<Self> {
        let it = NodeHealth::parse(raw).ok()?;
        // The streams of a previous declaration are no longer sampled.
        let sampled =
            (it.streams.iter()).filter(|stream| !it.is_previous || &*stream.name == HEALTH_STREAM);
        let pushed = sampled.filter(|stream| stream.mode == Mode::Push);
        let slot = |gts: Gts| Slot {
            slot: gts.index(),
            every: gts.period(),
            phase: gts.phase(),
        };
        Some(Self {
            stats: boot_stats!(it),
            supply_mv: it.supply_mv,
            missed_beacons: it.missed_beacons,
            sensor_failures: it.sensor_failures,
            push_interval_s: pushed
                .map(|stream| stream.interval)
                .min()
                .map(Duration::as_secs_f64),
            up: it
                .allocation
                .and_then(|allocation| allocation.uplink())
                .map(slot),
            down: it
                .allocation
                .and_then(|allocation| allocation.downlink())
                .map(slot),
        })
    }

    fn stats(&self) -> &BootStats {
        &self.stats
    }
}

/// A gateway's health report.
#[derive(Debug, Serialize)]
pub(crate) struct GatewayReport {
    #[serde(flatten)]
    pub(crate) stats: BootStats,
    /// The time between the gateway's reports.
    pub(crate) interval_s: f64,
    /// How many nodes are registered.
    pub(crate) nodes: u32,
    pub(crate) schedule: Option<Schedule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) refused: Vec<RefusedNode>,
}

impl GatewayReport {
    /// Returns the time between reports, in milliseconds.
    pub(crate) fn interval(&self) -> i64 {
        millis(self.interval_s)
    }
}

/// A node that the gateway has refused since its previous report.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RefusedNode {
    #[serde(skip)]
    pub(crate) address: ExtendedAddress,
    /// The name that the node claimed.
    pub(crate) claims: String,
    #[serde(serialize_with = "as_text")]
    pub(crate) reason: Refusal,
}

fn as_text<S: Serializer>(reason: &Refusal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

/// The timing of a gateway's superframes.
#[derive(Debug, Serialize)]
pub(crate) struct Schedule {
    slot_s: f64,
    pub(crate) cycle_s: f64,
    pub(crate) beacon_interval_s: f64,
    superframes: u64,
    cap_reduction: bool,
    pub(crate) spreading_factor: u8,
}

impl Report for GatewayReport {
    const BAND: Band = Band::Common;

    fn parse(raw: &[u8]) -> Option<Self> {
        let it = GatewayHealth::parse(raw).ok()?;
        let schedule = dsme_lora::Schedule::new(it.superframe)
            .ok()
            .map(|schedule| Schedule {
                slot_s: schedule.slot().as_secs_f64(),
                cycle_s: schedule.multisuperframe().as_secs_f64(),
                beacon_interval_s: schedule.beacon_interval().as_secs_f64(),
                superframes: schedule.multisuperframe().as_micros()
                    / schedule.superframe().as_micros(),
                cap_reduction: it.superframe.cap_reduction,
                spreading_factor: it.superframe.spreading_factor,
            });
        Some(Self {
            stats: boot_stats!(it),
            interval_s: it.interval.as_secs_f64(),
            nodes: it.nodes,
            schedule,
            refused: Vec::from_iter(it.refused.iter().map(|node| RefusedNode {
                address: node.address,
                claims: node.claimed_name.to_string(),
                reason: node.reason,
            })),
        })
    }

    fn stats(&self) -> &BootStats {
        &self.stats
    }
}
