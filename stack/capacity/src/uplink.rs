//! Estimates the frames that one node sends in its uplink slots.
//!
//! All times are in seconds. A `gap` is the time from one of the node's uplink slots to the next.

use dsme_lora::{Band, Schedule};
use icn_dsme::{HEALTH_REPORT_INTERVAL, MAX_BATCH_READINGS, fragment};

use crate::probability::{mean_over_intervals, mean_over_whole_slots, shared_slot_probability};
use crate::site::{Node, Site};
use crate::sizes::PacketSizes;

/// The seconds between two health reports of a node.
pub(crate) const REPORT_INTERVAL: f64 = HEALTH_REPORT_INTERVAL.as_secs_f64();

/// The steps of the fixed-point iteration that finds how many frames the duty budget allows.
const DUTY_ITERATIONS: u32 = 32;

/// A number of frames and their airtime, either of one packet or in each second.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Frames {
    pub count: f64,
    pub airtime: f64,
}

impl Frames {
    /// Returns whether these frames, which are those of one packet, are fragments.
    pub(crate) fn are_fragments(self) -> bool {
        self.count > 1.0
    }

    fn times(self, factor: f64) -> Self {
        Self {
            count: self.count * factor,
            airtime: self.airtime * factor,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            airtime: self.airtime + other.airtime,
        }
    }
}

/// The nodes that compete for the gateway's reassembly buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FragmentSenders {
    /// The number of nodes whose readings are fragmented.
    pub of_readings: usize,
    /// The number of nodes whose health reports are fragmented.
    pub of_reports: usize,
    /// The time from one node's registration to the next, when many are switched on together.
    pub join_spacing: f64,
}

/// The model of one node's uplink.
pub(crate) struct Uplink<'a> {
    site: &'a Site,
    schedule: Schedule,
    node: &'a Node,
    pub sizes: PacketSizes,
}

impl<'a> Uplink<'a> {
    pub(crate) fn new(site: &'a Site, schedule: Schedule, node: &'a Node) -> Self {
        let signs = node.signs && node.mode.is_some();
        Self {
            site,
            schedule,
            node,
            sizes: PacketSizes::new(&site.profile, node.payload, signs),
        }
    }

    /// Returns the frames that one transmission of a reading takes, if the reading shares no frame.
    pub(crate) fn reading_frames(&self) -> Frames {
        self.packet_frames(self.sizes.reading as f64)
    }

    /// Returns the frames that one transmission of a health report takes, if the report shares no
    /// frame. Only nodes with custody send reports.
    pub(crate) fn report_frames(&self) -> Frames {
        match self.site.profile.custody {
            true => self.packet_frames(self.sizes.health_report as f64),
            false => Frames::default(),
        }
    }

    /// Returns how many times a frame is sent on average. With custody, a frame is sent again unless
    /// both the frame and the beacon that acknowledges it arrive.
    pub(crate) fn mean_transmissions(&self) -> f64 {
        match self.site.profile.custody {
            true => self.site.delivery_probability().powi(-2),
            false => 1.0,
        }
    }

    /// Returns the time from a frame to the node's first slot after the beacon that acknowledges it.
    pub(crate) fn ack_period(&self, gap: f64) -> f64 {
        match self.site.profile.mac.beacon_acks {
            true => (self.schedule.beacon_interval().as_secs_f64() / gap).ceil() * gap,
            false => gap,
        }
    }

    /// Returns for how long a packet occupies one of the gateway's reassembly buffers.
    pub(crate) fn reassembly_time(&self, packet: Frames, gap: f64) -> f64 {
        (packet.count - 1.0).max(0.0) * self.mean_transmissions() * self.ack_period(gap)
    }

    /// Returns the share of the node's slots that `readings` a second would need, if every frame
    /// held as many readings as fit.
    pub(crate) fn slot_utilization(&self, gap: f64, readings: f64) -> f64 {
        readings * self.mean_transmissions() * self.reading_frames().count
            / self.readings_per_frame()
            * self.frame_spacing(gap)
    }

    /// Returns the frames that the node sends in each second when it takes `readings` a second, as
    /// far as its slots and its duty budget allow.
    pub(crate) fn frame_rate(&self, gap: f64, readings: f64, senders: FragmentSenders) -> Frames {
        if self.batches_readings() && !self.reading_frames().are_fragments() {
            self.batched_frame_rate(gap, readings)
        } else {
            self.unbatched_frame_rate(gap, readings, senders)
        }
    }

    /// Returns the frames of a packet of `len` bytes. The length may be a mean, so airtime is
    /// interpolated between whole bytes.
    fn packet_frames(&self, len: f64) -> Frames {
        let airtime = |len: f64| self.schedule.payload_airtime(len as usize).as_secs_f64();
        let count = fragment::count(len as usize, self.schedule.max_payload()) as f64;
        let header = if count > 1.0 {
            fragment::MAX_HEADER_LEN
        } else {
            0
        };
        let each = len / count + header as f64;
        let one = airtime(each) + each.fract() * (airtime(each + 1.0) - airtime(each));
        Frames {
            count,
            airtime: count * one,
        }
    }

    /// Returns whether readings may share a frame. Those of a signing node cannot, because two
    /// signatures never fit into one frame.
    fn batches_readings(&self) -> bool {
        self.site.profile.uses_batches() && !self.node.signs
    }

    /// Returns the bytes that each further reading adds to a batch.
    fn batch_entry_len(&self) -> f64 {
        f64::from(self.node.payload) + self.sizes.batch_entry_overhead as f64
    }

    fn readings_per_frame(&self) -> f64 {
        let room = self.schedule.max_payload() as f64 - self.sizes.reading as f64;
        match self.batches_readings() && room > 0.0 {
            true => ((room / self.batch_entry_len()).floor() + 1.0).min(MAX_BATCH_READINGS as f64),
            false => 1.0,
        }
    }

    /// Returns the shortest time between two frames. A fragment waits for the beacon that
    /// acknowledges the fragment before it.
    fn frame_spacing(&self, gap: f64) -> f64 {
        match self.reading_frames().are_fragments() {
            true => self.ack_period(gap),
            false => gap,
        }
    }

    /// Handles [`Self::frame_rate`] for readings that each take one or more frames of their own.
    fn unbatched_frame_rate(&self, gap: f64, readings: f64, senders: FragmentSenders) -> Frames {
        // This is the time from one node's packet to the next node's. Nodes that were switched on
        // together stay as far apart as they joined, plus whatever jitter or random intervals add
        // (`scatter`).
        let spacing = |senders_count: usize, period: f64, scatter: f64| {
            let count = senders_count.max(1) as f64;
            (senders.join_spacing + scatter / count).min(period / count)
        };
        let scatter = match self.node.traffic.exponential {
            true => readings.recip(),
            false => 2.0 * self.node.traffic.jitter.as_secs_f64(),
        };
        let reading_spacing = spacing(senders.of_readings, readings.recip(), scatter);
        let report_spacing = spacing(senders.of_reports, REPORT_INTERVAL, 0.0);
        let reading = self.with_repeats(
            self.reading_frames(),
            gap,
            senders.of_readings,
            reading_spacing,
        );
        let report = self.with_repeats(
            self.report_frames(),
            gap,
            senders.of_reports,
            report_spacing,
        );

        let wanted = (reading.times(readings)).plus(report.times(REPORT_INTERVAL.recip()));
        let budget = self.site.duty_budget(Band::Uplink);
        let overload = (wanted.count * self.frame_spacing(gap)).max(wanted.airtime / budget);
        wanted.times(overload.max(1.0).recip())
    }

    /// Returns all the frames that it takes to deliver a packet, when `senders` nodes each have a
    /// packet ready, `spacing` seconds apart. A node repeats its first fragment until the gateway
    /// has a reassembly buffer for it.
    fn with_repeats(&self, packet: Frames, gap: f64, senders: usize, spacing: f64) -> Frames {
        let frames = packet.times(self.mean_transmissions());
        if !packet.are_fragments() || !self.site.profile.custody {
            return frames;
        }
        let buffers = self.site.gateway.reassembly_buffers;
        let wait = (self.reassembly_time(packet, gap) - buffers as f64 * spacing).max(0.0);
        let repeats = |rank: usize| ((rank / buffers) as f64 * wait / self.ack_period(gap)).ceil();
        let repeats = (0..senders).map(repeats).sum::<f64>() / senders.max(1) as f64;
        let first_fragment = self.packet_frames(self.schedule.max_payload() as f64);
        frames.plus(first_fragment.times(repeats))
    }

    /// Handles [`Self::frame_rate`] for readings that can share frames, with each other and with
    /// health reports.
    fn batched_frame_rate(&self, gap: f64, readings: f64) -> Frames {
        let (entries, per_frame) = (
            readings * self.mean_transmissions(),
            self.readings_per_frame(),
        );
        let reports = self
            .report_cost(gap)
            .times(self.mean_transmissions() / REPORT_INTERVAL);
        let rate_with = |frames: f64| {
            let further = (entries / frames).clamp(1.0, per_frame) - 1.0;
            let batch =
                self.packet_frames(self.sizes.reading as f64 + further * self.batch_entry_len());
            batch.times(frames).plus(reports)
        };
        let wanted = readings * self.frames_per_reading(gap, readings);
        let max_frames = wanted.max(entries / per_frame).min(gap.recip());
        // The duty ledger makes a node skip slots, and its frames are then fuller.
        let budget = self.site.duty_budget(Band::Uplink);
        let mut frames = max_frames;
        for _ in 0..DUTY_ITERATIONS {
            frames = max_frames.min(frames * budget / rate_with(frames).airtime);
        }
        rate_with(frames)
    }

    /// Returns the mean number of frames from one reading to the next. A reading is sent again
    /// until it is acknowledged, or until the next reading is due and the two share a frame.
    fn frames_per_reading(&self, gap: f64, readings: f64) -> f64 {
        let failure = 1.0 - self.mean_transmissions().recip();
        let frames_in_slots = |slots: f64| (1.0 - failure.powf(slots)) * self.mean_transmissions();
        let frames_in = |interval: f64| mean_over_whole_slots(interval / gap, frames_in_slots);
        match self.node.is_pulled() {
            true => frames_in(readings.recip()),
            false => mean_over_intervals(self.node.traffic, frames_in),
        }
    }

    /// Returns what one transmission of a health report adds on average. It either lengthens a
    /// reading's frame or takes frames of its own.
    fn report_cost(&self, gap: f64) -> Frames {
        let (sizes, alone) = (self.sizes, self.report_frames());
        let together = sizes.reading + sizes.batch_entry_overhead + sizes.health_value;
        let shared = match together <= self.schedule.max_payload() {
            true => shared_slot_probability(self.node.traffic, REPORT_INTERVAL, gap),
            false => 0.0,
        };
        let lengthening = Frames {
            count: 0.0,
            airtime: alone.airtime - self.packet_frames(0.0).airtime,
        };
        lengthening.times(shared).plus(alone.times(1.0 - shared))
    }
}
