//! Estimates what one node's radio does in the long run, from its slots and its traffic.
//!
//! All times are in seconds, and all rates are per second.

use dsme_lora::{Band, Gts, GtsAllocation, IdleListening, RxWindowMode, Schedule};
use micros::Duration;

use crate::probability::{mean_over_intervals, mean_over_whole_slots, sync_loss_probability};
use crate::site::{Node, Site};
use crate::uplink::{FragmentSenders, REPORT_INTERVAL, Uplink};

/// The long-run activity of one node, without joining and faults.
#[derive(Clone, Copy, Debug)]
pub struct NodeLoad {
    /// The readings that the node takes in a second.
    pub readings_per_s: f64,
    /// The frames that the node transmits in a second, retransmissions included.
    pub frames_per_s: f64,
    /// The receive windows that the node opens in a second.
    pub windows_per_s: f64,
    /// The share of the time for which the node transmits.
    pub transmit_share: f64,
    /// The share of the time for which the node's receiver is on.
    pub receive_share: f64,
    /// The seconds from a sample or a request until the gateway has the reading, without loss or a
    /// queue. `None` if the node has no uplink slot.
    pub worst_delay_s: Option<f64>,
    pub(crate) allocation: GtsAllocation,
    /// The share of the time for which the gateway transmits to the node.
    pub(crate) downlink_share: f64,
    /// The share of its own uplink slots that the node needs.
    pub(crate) slot_utilization: f64,
    /// The share of the time for which the node occupies one of the gateway's reassembly buffers.
    pub(crate) reassembly_share: f64,
    /// The length of the value of the node's health reports.
    pub(crate) health_value_len: usize,
}

/// The inputs to one node's estimate that depend on all the nodes together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedConditions {
    /// The highest GTS that beacons acknowledge, which determines their length.
    pub highest_gts: Option<u16>,
    /// The share of the requests to pull nodes that the gateway has airtime for.
    pub served_share: f64,
    pub fragment_senders: FragmentSenders,
}

/// What a node's receiver does, apart from scanning after it has lost the beacons.
struct Reception {
    /// The rate of received beacons.
    beacons: f64,
    /// The rate of receive windows.
    windows: f64,
    /// The share of the time for which the receiver is on.
    share: f64,
}

/// The model of one node with its slots.
pub(crate) struct NodeModel<'a> {
    site: &'a Site,
    schedule: Schedule,
    node: &'a Node,
    pub allocation: GtsAllocation,
    pub uplink: Uplink<'a>,
}

impl<'a> NodeModel<'a> {
    pub(crate) fn new(
        site: &'a Site,
        schedule: Schedule,
        node: &'a Node,
        allocation: GtsAllocation,
    ) -> Self {
        Self {
            site,
            schedule,
            node,
            allocation,
            uplink: Uplink::new(site, schedule, node),
        }
    }

    pub(crate) fn load(&self, shared: SharedConditions) -> NodeLoad {
        let (uplink, delivery) = (&self.uplink, self.site.delivery_probability());
        let (readings, interests) = self.reading_and_interest_rates(shared.served_share);
        let frame_rate = |gap| uplink.frame_rate(gap, readings, shared.fragment_senders);
        let frames = self.uplink_gap().map(frame_rate).unwrap_or_default();
        let reception = match self.site.profile.mac.windows {
            RxWindowMode::WholeSlot => self.reception_in_whole_slots(),
            _ => self.reception_in_measured_windows(shared, frames.count, readings, interests),
        };
        // A scan lasts until the next beacon and, if that one is lost too, until the one after.
        let interval = self.beacon_interval();
        let scanning =
            reception.beacons * sync_loss_probability(1.0 - delivery) * interval * (2.0 - delivery);
        let gap = self.uplink_gap().unwrap_or(interval);
        NodeLoad {
            readings_per_s: readings,
            frames_per_s: frames.count,
            windows_per_s: reception.windows,
            transmit_share: frames.airtime,
            receive_share: (reception.share + scanning).min(1.0 - frames.airtime),
            worst_delay_s: self.worst_delay(),
            allocation: self.allocation,
            downlink_share: interests * self.interest_airtime().as_secs_f64(),
            slot_utilization: uplink.slot_utilization(gap, self.wanted_rate()),
            reassembly_share: readings * uplink.reassembly_time(uplink.reading_frames(), gap)
                + uplink.reassembly_time(uplink.report_frames(), gap) / REPORT_INTERVAL,
            health_value_len: uplink.sizes.health_value,
        }
    }

    fn uplink_gap(&self) -> Option<f64> {
        Some(self.allocation.uplink()?.gap(&self.schedule).as_secs_f64())
    }

    fn downlink_gap(&self) -> Option<f64> {
        Some(
            self.allocation
                .downlink()?
                .gap(&self.schedule)
                .as_secs_f64(),
        )
    }

    fn beacon_interval(&self) -> f64 {
        self.schedule.beacon_interval().as_secs_f64()
    }

    fn interest_airtime(&self) -> Duration {
        self.schedule.payload_airtime(self.uplink.sizes.interest)
    }

    /// Returns the rate at which readings fall due.
    fn wanted_rate(&self) -> f64 {
        self.node.traffic.interval.as_secs_f64().recip()
    }

    /// Returns the time from the start of a reading's first slot to the end of its last.
    fn transfer_time(&self, gap: f64) -> f64 {
        (self.uplink.reading_frames().count - 1.0) * self.uplink.ack_period(gap)
            + self.schedule.slot().as_secs_f64()
    }

    /// Returns the time from the start of an Interest's slot until the gateway has the reading,
    /// without loss. Only a pull node with slots in both directions has such an exchange.
    fn exchange_time(&self) -> Option<f64> {
        let (schedule, uplink, gap) = (
            &self.schedule,
            self.allocation.uplink()?,
            self.uplink_gap()?,
        );
        let downlink = self
            .allocation
            .downlink()
            .filter(|_| self.node.is_pulled())?;
        let start = |gts: Gts| {
            let phase = schedule.multisuperframe() * gts.phase().into();
            (phase + schedule.gts_offset(gts.index())).as_secs_f64()
        };
        // The time from the node's downlink slot to its next uplink slot. If the periods differ
        // that time varies, so the worst case is taken.
        let turnaround = match downlink.period() == uplink.period() {
            true => (start(uplink) - start(downlink)).rem_euclid(gap),
            false => gap,
        };
        Some(turnaround + self.transfer_time(gap))
    }

    fn worst_delay(&self) -> Option<f64> {
        let gap = self.uplink_gap()?;
        Some(match self.exchange_time() {
            Some(exchange) => self.downlink_gap()? + exchange,
            None => gap + self.transfer_time(gap),
        })
    }

    /// Returns the rate of the node's readings and of the gateway's Interests for them. A pull node
    /// that cannot keep up is asked less often. `served_share` is as in [`SharedConditions`].
    fn reading_and_interest_rates(&self, served_share: f64) -> (f64, f64) {
        let (wanted, delivery) = (self.wanted_rate(), self.site.delivery_probability());
        let (Some(exchange), Some(uplink_gap), Some(downlink_gap)) =
            (self.exchange_time(), self.uplink_gap(), self.downlink_gap())
        else {
            return (wanted, 0.0);
        };
        if !self.site.profile.custody {
            let interests = wanted.min(downlink_gap.recip()) * served_share;
            return (interests * delivery, interests);
        }
        let (reading, transmissions) = (
            self.uplink.reading_frames(),
            self.uplink.mean_transmissions(),
        );
        let is_persistent = self.site.consumer.persistent;
        // The mean time for which one request occupies the node.
        let mut service_time = downlink_gap / delivery;
        if is_persistent {
            let resent = (reading.count - 1.0) * (transmissions - 1.0) + (delivery.recip() - 1.0);
            service_time += (exchange / downlink_gap).floor() * downlink_gap
                + resent * self.uplink.ack_period(uplink_gap);
        }
        // Only one request can wait while another is served. Requests at random times therefore get
        // skipped even below full load, as in an M/D/1/2 queue.
        let requested = match self.node.traffic.exponential && is_persistent {
            true => wanted / ((-wanted * service_time).exp() + wanted * service_time),
            false => wanted.min(service_time.recip()),
        };
        let duty_limited_rate =
            self.site.duty_budget(Band::Uplink) / (reading.airtime * transmissions);
        let readings = requested.min(duty_limited_rate) * served_share;
        // The gateway asks again if the Interest or the reply is lost.
        (
            readings,
            (readings * transmissions).min(downlink_gap.recip()),
        )
    }

    /// Models a node that listens throughout every beacon slot and every downlink slot of its own.
    fn reception_in_whole_slots(&self) -> Reception {
        let interval = self.beacon_interval();
        let windows = interval.recip() + self.downlink_gap().map_or(0.0, f64::recip);
        Reception {
            beacons: self.site.delivery_probability() / interval,
            windows,
            share: windows * self.schedule.slot().as_secs_f64(),
        }
    }

    /// Models a node that skips beacons, and whose windows are as short as its clock allows.
    fn reception_in_measured_windows(
        &self,
        shared: SharedConditions,
        frames: f64,
        readings: f64,
        interests: f64,
    ) -> Reception {
        let delivery = self.site.delivery_probability();
        let idle = IdleListening::new(self.schedule, self.allocation);
        let beacons = self.beacon_rate(&idle, frames, readings);
        let since_beacon = Duration::from_micros((beacons.recip() * 1e6) as u64);
        let time_for = |airtime| idle.reception_time(airtime, since_beacon).as_secs_f64();
        let receiving = beacons * time_for(idle.beacon_airtime(shared.highest_gts))
            + interests * delivery * time_for(self.interest_airtime());

        let windows = beacons / delivery + self.downlink_gap().map_or(0.0, f64::recip);
        let empty_windows = windows - (beacons + interests * delivery);
        let empty_time = idle.empty_window_time(since_beacon / 2).as_secs_f64();
        Reception {
            beacons,
            windows,
            share: receiving + empty_windows * empty_time,
        }
    }

    /// Returns the rate of received beacons. After each frame that it sends, the node listens for
    /// beacons until it receives one. It also receives a beacon whenever it has gone without one
    /// for [`IdleListening::max_beacon_gap`].
    fn beacon_rate(&self, idle: &IdleListening, frames: f64, readings: f64) -> f64 {
        let (interval, delivery) = (self.beacon_interval(), self.site.delivery_probability());
        let stride = (idle.max_beacon_gap().as_secs_f64() / interval).round();
        let awaits_acks = self.site.profile.mac.beacon_acks && frames > 0.0;
        let Some(gap) = self.uplink_gap().filter(|_| awaits_acks) else {
            return (stride * interval).recip();
        };
        let period = self.uplink.ack_period(gap);
        let idle_beacons =
            |periods: f64| ((periods * period / interval / stride - 1e-9).ceil() - 1.0).max(0.0);
        // A burst is the frames of one reading, or of one health report if readings are rarer than
        // reports.
        let bursts = readings.max(REPORT_INTERVAL.recip());
        let later_frames = (frames / bursts - 1.0).max(0.0);
        let idle_beacons_in = |time: f64| {
            let pause = ((time - later_frames * period) / period).max(0.0);
            later_frames * idle_beacons(1.0) + mean_over_whole_slots(pause, idle_beacons)
        };
        let idle_per_burst = match readings < bursts {
            true => idle_beacons_in(REPORT_INTERVAL),
            false => mean_over_intervals(self.node.traffic, idle_beacons_in),
        };
        let acknowledged = 1.0 - (1.0 - delivery).powf(period / interval);
        (frames * acknowledged + bursts * idle_per_burst).min(delivery / interval)
    }
}
