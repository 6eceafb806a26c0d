//! What one node does in the long run, worked out from its lease and its traffic.

use dsme_lora::radio::LEAD;
use dsme_lora::{Cell, Habits, Lease, Schedule, Windows};
use micros::Duration;

use crate::model::energy::Usage;
use crate::model::traffic::Traffic;
use crate::scenario::{NodeSpec, Role, Scenario};

/// Bytes on the air besides a value: of a run's first reading, of each further one, and of a whole
/// Data under the paper profile. Then those of an Interest, compressed and not, and of a health
/// report.
const FIRST: f64 = 8.0;
const FURTHER: f64 = 3.0;
const DATA: f64 = 36.0;
const INTEREST: [usize; 2] = [10, 32];
const HEALTH: f64 = 56.0;
const HEALTH_INTERVAL_S: f64 = 3600.0;

/// The processor wakes to load the radio, to start it and at its end; and for a sample, its flash
/// write and its mark.
const WAKE_UPS_PER_OPERATION: f64 = 3.0;
const WAKE_UPS_PER_READING: f64 = 5.0;

/// Flash that a reading takes besides its value.
const RECORD_BYTES: f64 = 24.0;

/// Each is per second, or a share of the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub readings: f64,
    /// Uplink slots in which it sends.
    pub frames: f64,
    pub transmit: f64,
    /// The gateway's airtime for it.
    pub downlink: f64,
    receive: f64,
    radio_operations: f64,
}

pub struct Node<'a> {
    pub scenario: &'a Scenario,
    pub schedule: Schedule,
    pub spec: &'a NodeSpec,
    pub lease: Lease,
}

/// The share of readings that get a slot frame of their own: the mean of the time from one reading
/// to the next in slot gaps, each counted as at most one.
fn share_alone(traffic: Traffic, gap: f64) -> f64 {
    let (interval, jitter) = (traffic.interval.as_secs_f64(), traffic.jitter.as_secs_f64());
    if traffic.exponential {
        return interval / gap * (1.0 - (-gap / interval).exp());
    }
    let moves = || (0..20).map(|step| jitter * (f64::from(step) + 0.5 - 10.0) / 10.0);
    let spans = moves().flat_map(|first| moves().map(move |second| interval + second - first));
    spans.map(|span| (span.abs() / gap).min(1.0)).sum::<f64>() / 400.0
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6) as u64)
}

impl Node<'_> {
    fn gap(&self, cell: Option<Cell>) -> Option<f64> {
        cell.map(|cell| cell.gap(&self.schedule).as_secs_f64())
    }

    fn value_bytes(&self) -> f64 {
        self.spec.sent().map_or(0.0, |load| load.size.into())
    }

    /// The frames and the airtime of a packet. Lengths between whole bytes are interpolated.
    fn packet(&self, bytes: f64) -> (f64, f64) {
        let airtime = |len: f64| self.schedule.payload_airtime(len as usize).as_secs_f64();
        let room = self.schedule.max_payload();
        let frames = icn_dsme::fragment::count(bytes as usize, room) as f64;
        let each = if frames > 1.0 {
            (bytes / frames + 5.0).min(room as f64)
        } else {
            bytes
        };
        let one = airtime(each) + each.fract() * (airtime(each + 1.0) - airtime(each));
        (frames, frames * one)
    }

    fn reading_bytes(&self) -> f64 {
        self.value_bytes()
            + if self.scenario.profile.uses_runs() {
                FIRST
            } else {
                DATA
            }
    }

    /// Frames and airtime a second.
    fn uplink(&self, gap: f64, readings: f64) -> (f64, f64) {
        let (profile, loss) = (&self.scenario.profile, self.scenario.propagation.loss);
        let (frames, airtime) = self.packet(self.reading_bytes());
        if !profile.custody {
            let sent = (readings * frames).min(1.0 / gap);
            return (sent, sent * airtime / frames);
        }
        // A frame is sent again unless both it and its beacon arrive.
        let success = (1.0 - loss).powi(2).max(0.01);
        let (_, report) = self.packet(HEALTH + self.value_bytes() - f64::from(self.spec.payload));
        let reports = 1.0 / HEALTH_INTERVAL_S / success;
        if frames > 1.0 || self.spec.signs || !profile.uses_runs() {
            let tries = readings / success;
            return (tries * frames + reports, tries * airtime + reports * report);
        }
        let fresh = readings * gap * share_alone(self.spec.traffic, gap);
        let used = fresh / (1.0 - (1.0 - fresh) * (1.0 - success));
        let sharers = readings * gap / (used * success);
        let bytes =
            self.reading_bytes() + (sharers - 1.0).max(0.0) * (self.value_bytes() + FURTHER);
        let (_, airtime) = self.packet(bytes.min(self.schedule.max_payload() as f64));
        let added = report - used * self.packet(0.0).1;
        (
            used / gap + reports * (1.0 - used),
            used / gap * airtime + reports * added,
        )
    }

    /// `highest_gts` is the last that a beacon usually acknowledges.
    pub fn activity(&self, highest_gts: Option<u16>) -> Activity {
        let (profile, schedule) = (&self.scenario.profile, &self.schedule);
        let heard = (1.0 - self.scenario.propagation.loss).max(0.01);
        let readings = 1.0 / self.spec.traffic.interval.as_secs_f64();
        let uplink = self
            .gap(self.lease.up())
            .map(|gap| self.uplink(gap, readings));
        let (frames, transmit) = uplink.unwrap_or_default();
        let downlink_slots = self.gap(self.lease.down()).map_or(0.0, f64::recip);
        let asked = if self.spec.role == Role::Pull {
            readings
        } else {
            0.0
        };
        let interests = (asked / if profile.custody { heard } else { 1.0 }).min(downlink_slots);
        let interest = schedule
            .payload_airtime(INTEREST[usize::from(!profile.compression)])
            .as_secs_f64();
        let all_beacons = schedule.beacon_interval().as_secs_f64().recip();

        let (windows, receive) = if profile.mac.windows == Windows::WholeSlot {
            let windows = all_beacons + downlink_slots;
            (windows, windows * schedule.slot().as_secs_f64())
        } else {
            let habits = Habits::new(*schedule, self.lease);
            let rest = habits.rest().as_secs_f64();
            let awaited = if profile.mac.beacon_acks {
                frames.min(all_beacons)
            } else {
                0.0
            };
            // Between two readings it hears a further beacon after each whole rest.
            let sends = readings.min(awaited).max(1.0 / HEALTH_INTERVAL_S);
            let between = ((1.0 / sends / rest).ceil() - 1.0).max(0.0) * sends;
            let beacons = (awaited.max(sends) + between).min(all_beacons * heard);
            let age = seconds(beacons.recip());
            let (lead, empty) = (
                habits.lead(age).as_secs_f64(),
                habits.empty_window(age / 2).as_secs_f64(),
            );
            let beacon = habits
                .beacon(highest_gts.filter(|_| profile.mac.beacon_acks))
                .as_secs_f64();
            let windows = beacons / heard + downlink_slots;
            let frames_heard = beacons + interests * heard;
            let listening = beacons * beacon + interests * heard * interest + frames_heard * lead;
            (windows, listening + (windows - frames_heard) * empty)
        };
        Activity {
            readings,
            frames,
            transmit,
            downlink: interests * interest,
            receive,
            radio_operations: frames + windows,
        }
    }

    /// What it does in a day, for the same energy model as a run's.
    pub fn usage(&self, activity: &Activity) -> Usage {
        let (energy, day) = (&self.scenario.energy, Duration::from_secs(86_400));
        let daily = |rate: f64| seconds(rate * day.as_secs_f64());
        let words = activity.readings * (RECORD_BYTES + f64::from(self.spec.payload)) / 4.0;
        let flash_word =
            energy.flash_word.as_secs_f64() + energy.flash_erase.as_secs_f64() / 1024.0;
        let signatures = if self.spec.signs {
            activity.frames
        } else {
            0.0
        };
        let wake_ups = activity.radio_operations * WAKE_UPS_PER_OPERATION
            + activity.readings * WAKE_UPS_PER_READING;
        Usage {
            elapsed: day,
            powered: day,
            transmit: daily(activity.transmit),
            receive: daily(activity.receive),
            standby: daily(activity.radio_operations * (LEAD + energy.radio_start).as_secs_f64()),
            flash: daily(words * flash_word),
            keys: daily(signatures * energy.keys.sign.as_secs_f64()),
            wake_ups: daily(wake_ups).as_secs(),
        }
    }

    /// From a sample or a request until the gateway has the reading, without loss or a queue.
    pub fn worst_delay(&self) -> Option<f64> {
        let (schedule, up) = (&self.schedule, self.lease.up()?);
        let (gap, slot) = (self.gap(Some(up))?, schedule.slot().as_secs_f64());
        // A fragment waits for the beacon that acknowledges the one before.
        let settling = schedule.beacon_interval().as_secs_f64() + slot;
        let step = if self.scenario.profile.mac.beacon_acks {
            ((settling / gap).ceil() - 1.0).max(1.0) * gap
        } else {
            gap
        };
        let fragments = (self.packet(self.reading_bytes()).0 - 1.0) * step;
        let Some(down) = self.lease.down().filter(|_| self.spec.role == Role::Pull) else {
            return Some(gap + slot + fragments);
        };
        let start = |cell: Cell| {
            (schedule.cycle() * cell.phase().into() + schedule.gts_offset(cell.gts())).as_secs_f64()
        };
        let turn = match down.every() == up.every() {
            true => (start(up) - start(down)).rem_euclid(gap),
            false => gap,
        };
        Some(self.gap(Some(down))? + turn + slot + fragments)
    }
}
