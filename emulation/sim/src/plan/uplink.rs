//! The frames that a node sends in its slots.

use dsme_lora::Band;

use super::chance::{between, meets_report, over_spans};
use super::node::{Neighbours, Node};
use crate::scenario::NodeMode;

/// Bytes on the air besides a value: of a run's first reading, of each further one, of a whole Data
/// under the paper profile, and of a fragment.
const FIRST: f64 = 8.0;
const FURTHER: f64 = 3.0;
const DATA: f64 = 36.0;
const FRAGMENT: f64 = 5.0;

/// The most readings in a frame.
const BATCH: f64 = 20.0;

/// Packets in fragments that the gateway takes from slots at a time.
pub const REASSEMBLIES: usize = 7;

/// The value of a health report with one stream, and the seconds between reports.
pub const REPORT: f64 = 56.0;
pub const REPORT_INTERVAL: f64 = 3600.0;

/// Frames and the seconds that they take: of one packet, or in each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sending {
    pub frames: f64,
    pub airtime: f64,
}

impl Sending {
    fn times(self, factor: f64) -> Self {
        Self {
            frames: self.frames * factor,
            airtime: self.airtime * factor,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            frames: self.frames + other.frames,
            airtime: self.airtime + other.airtime,
        }
    }
}

impl Node<'_> {
    fn signature_bytes(&self) -> f64 {
        let sent = self.spec.load_on_air().map_or(0, |load| load.size);
        sent.saturating_sub(self.spec.payload).into()
    }

    fn reading_bytes(&self) -> f64 {
        let runs = self.scenario.profile.uses_batches();
        f64::from(self.spec.payload) + self.signature_bytes() + if runs { FIRST } else { DATA }
    }

    /// Lengths between whole bytes are interpolated.
    fn packet(&self, bytes: f64) -> Sending {
        let airtime = |len: f64| self.schedule.payload_airtime(len as usize).as_secs_f64();
        let frames = icn_dsme::fragment::count(bytes as usize, self.schedule.max_payload()) as f64;
        let each = bytes / frames + if frames > 1.0 { FRAGMENT } else { 0.0 };
        let one = airtime(each) + each.fract() * (airtime(each + 1.0) - airtime(each));
        Sending {
            frames,
            airtime: frames * one,
        }
    }

    /// One reading alone, sent once.
    pub fn reading(&self) -> Sending {
        self.packet(self.reading_bytes())
    }

    /// A health report alone, sent once.
    pub fn report(&self) -> Sending {
        match self.scenario.profile.custody {
            true => self.packet(FIRST + REPORT + self.signature_bytes()),
            false => Sending::default(),
        }
    }

    /// Under custody a frame is sent again unless both it and its beacon arrive.
    pub fn tries(&self) -> f64 {
        match self.scenario.profile.custody {
            true => self.heard().powi(-2),
            false => 1.0,
        }
    }

    /// From a frame to the first slot after the beacon that tells its fate.
    pub fn step(&self, gap: f64) -> f64 {
        match self.scenario.profile.mac.beacon_acks {
            true => (self.schedule.beacon_interval().as_secs_f64() / gap).ceil() * gap,
            false => gap,
        }
    }

    /// For how long a packet keeps one of the gateway's reassembly buffers.
    pub fn reassembly(&self, packet: Sending, gap: f64) -> f64 {
        (packet.frames - 1.0).max(0.0) * self.tries() * self.step(gap)
    }

    /// All tries of a packet that `rivals` nodes have ready so many seconds `apart`. A node repeats
    /// its first fragment until the gateway has a buffer for it.
    fn delivered(&self, packet: Sending, gap: f64, rivals: usize, apart: f64) -> Sending {
        let tries = packet.times(self.tries());
        if packet.frames <= 1.0 || !self.scenario.profile.custody {
            return tries;
        }
        let late = (self.reassembly(packet, gap) - REASSEMBLIES as f64 * apart).max(0.0);
        let repeats = |rank: usize| ((rank / REASSEMBLIES) as f64 * late / self.step(gap)).ceil();
        let repeats = (0..rivals).map(repeats).sum::<f64>() / rivals.max(1) as f64;
        let first = self.packet(self.schedule.max_payload() as f64);
        tries.plus(first.times(repeats))
    }

    /// How many readings can share a frame.
    fn fitting(&self) -> f64 {
        let room = self.schedule.max_payload() as f64 - self.reading_bytes();
        match self.scenario.profile.uses_batches() && !self.spec.signs && room > 0.0 {
            true => ((room / (f64::from(self.spec.payload) + FURTHER)).floor() + 1.0).min(BATCH),
            false => 1.0,
        }
    }

    /// A fragment waits for the beacon that acknowledges the one before.
    fn pace(&self, gap: f64) -> f64 {
        match self.reading().frames > 1.0 {
            true => self.step(gap),
            false => gap,
        }
    }

    /// The share of its slots that so many readings a second need, in full frames.
    pub fn slot_load(&self, gap: f64, readings: f64) -> f64 {
        readings * self.tries() * self.reading().frames / self.fitting() * self.pace(gap)
    }

    /// For so many readings a second, within its slots and its duty limit.
    pub fn uplink(&self, gap: f64, readings: f64, neighbours: Neighbours) -> Sending {
        let budget = super::budget(self.scenario, Band::Uplink);
        let (reading, report) = (self.reading(), self.report());
        if self.scenario.profile.uses_batches() && !self.spec.signs && reading.frames == 1.0 {
            return self.runs(gap, readings, budget);
        }
        let traffic = self.spec.traffic;
        let [reading_rivals, report_rivals] = neighbours.fragmenting;
        // Nodes that were switched on together keep the distance at which they joined.
        let apart = |rivals: usize, period: f64, scatter: f64| {
            let rivals = rivals.max(1) as f64;
            (neighbours.joining + scatter / rivals).min(period / rivals)
        };
        let scatter = match traffic.exponential {
            true => readings.recip(),
            false => 2.0 * traffic.jitter.as_secs_f64(),
        };
        let reading_apart = apart(reading_rivals, readings.recip(), scatter);
        let report_apart = apart(report_rivals, REPORT_INTERVAL, 0.0);
        let reading = self.delivered(reading, gap, reading_rivals, reading_apart);
        let report = self.delivered(report, gap, report_rivals, report_apart);
        let wanted = (reading.times(readings)).plus(report.times(REPORT_INTERVAL.recip()));
        let overload = (wanted.frames * self.pace(gap)).max(wanted.airtime / budget);
        wanted.times(overload.max(1.0).recip())
    }

    /// Readings that can share frames, with each other and with reports.
    fn runs(&self, gap: f64, readings: f64, budget: f64) -> Sending {
        let (report, reports) = (self.report(), self.tries() / REPORT_INTERVAL);
        let (sent, fitting) = (readings * self.tries(), self.fitting());
        let further = f64::from(self.spec.payload) + FURTHER;
        // A reading is tried until it gets through, or until the next takes it along.
        let fails = 1.0 - self.tries().recip();
        let tried = |slots: f64| (1.0 - fails.powf(slots)) * self.tries();
        let frames_in = |span: f64| between(span / gap, tried);
        let frames = match self.spec.mode {
            NodeMode::Pull => frames_in(readings.recip()),
            _ => over_spans(self.spec.traffic, frames_in),
        };
        let room = self.schedule.max_payload() as f64;
        let carried = match self.reading_bytes() + FURTHER + REPORT <= room {
            true => meets_report(self.spec.traffic, REPORT_INTERVAL, gap),
            false => 0.0,
        };
        let with_frames = |frames: f64| {
            let sharers = (sent / frames).clamp(1.0, fitting);
            let run = self.packet(self.reading_bytes() + (sharers - 1.0) * further);
            let longer = Sending {
                frames: 0.0,
                airtime: report.airtime - self.packet(0.0).airtime,
            };
            let report = longer.times(carried).plus(report.times(1.0 - carried));
            run.times(frames).plus(report.times(reports))
        };
        let most = (readings * frames).max(sent / fitting).min(gap.recip());
        // The ledger makes a node skip slots, and its frames are then fuller.
        let mut frames = most;
        for _ in 0..32 {
            frames = most.min(frames * budget / with_frames(frames).airtime);
        }
        with_frames(frames)
    }
}
