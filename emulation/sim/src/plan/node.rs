//! What one node does in the long run, worked out from its lease and its traffic.

use dsme_lora::radio::LEAD_TIME;
use dsme_lora::{Band, Gts, IdleListening, GtsAllocation, Schedule, RxWindowMode};
use micros::Duration;

use super::chance::{between, loses_sync, over_spans};
use super::uplink::{REPORT_INTERVAL, Sending};
use crate::model::energy::Usage;
use crate::scenario::{NodeSpec, NodeMode, Scenario};

/// Bytes of an Interest, compressed and not.
const INTEREST: [usize; 2] = [10, 32];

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
    pub uplink: Sending,
    /// The gateway's airtime for it.
    pub downlink: f64,
    /// Of its own slots, and of one of the gateway's reassembly buffers.
    pub slot_load: f64,
    pub reassembly: f64,
    receive: f64,
    windows: f64,
}

/// What the other nodes mean for one.
#[derive(Clone, Copy, Debug)]
pub struct Neighbours {
    /// The last GTS that a beacon usually acknowledges.
    pub highest_gts: Option<u16>,
    /// The share of requests that the gateway has airtime for.
    pub served: f64,
    /// How many nodes send their readings in fragments, and how many their reports.
    pub fragmenting: [usize; 2],
    /// The seconds from one node's registration to the next, when many are switched on.
    pub joining: f64,
}

pub struct Node<'a> {
    pub scenario: &'a Scenario,
    pub schedule: Schedule,
    pub spec: &'a NodeSpec,
    pub lease: GtsAllocation,
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6) as u64)
}

impl Node<'_> {
    fn gap(&self, cell: Option<Gts>) -> Option<f64> {
        cell.map(|cell| cell.gap(&self.schedule).as_secs_f64())
    }

    /// The chance that a frame arrives.
    pub fn heard(&self) -> f64 {
        1.0 - self.scenario.propagation.loss
    }

    /// From the start of an Interest's slot until the gateway has the reading, without loss.
    fn exchange(&self) -> Option<f64> {
        let (schedule, up) = (&self.schedule, self.lease.uplink()?);
        let down = self.lease.downlink().filter(|_| self.spec.mode == NodeMode::Pull)?;
        let gap = self.gap(Some(up))?;
        let start = |cell: Gts| {
            (schedule.multisuperframe() * cell.phase().into() + schedule.gts_offset(cell.index())).as_secs_f64()
        };
        let turn = match down.period() == up.period() {
            true => (start(up) - start(down)).rem_euclid(gap),
            false => gap,
        };
        Some(turn + self.transfer(gap))
    }

    /// From the start of a reading's first slot to the end of its last.
    fn transfer(&self, gap: f64) -> f64 {
        (self.reading().frames - 1.0) * self.step(gap) + self.schedule.slot().as_secs_f64()
    }

    /// From a sample or a request until the gateway has the reading, without loss or a queue.
    pub fn worst_delay(&self) -> Option<f64> {
        let gap = self.gap(self.lease.uplink())?;
        Some(match self.exchange() {
            Some(exchange) => self.gap(self.lease.downlink())? + exchange,
            None => gap + self.transfer(gap),
        })
    }

    /// The readings and the Interests of a second. A pull node that cannot keep up is asked less.
    fn demand(&self, served: f64) -> (f64, f64) {
        let wanted = self.spec.traffic.interval.as_secs_f64().recip();
        let (Some(exchange), Some(up), Some(down)) = (
            self.exchange(),
            self.gap(self.lease.uplink()),
            self.gap(self.lease.downlink()),
        ) else {
            return (wanted, 0.0);
        };
        let heard = self.heard();
        if !self.scenario.profile.custody {
            let interests = wanted.min(down.recip()) * served;
            return (interests * heard, interests);
        }
        let reading = self.reading();
        let mut period = down / heard;
        if self.scenario.consumer.persistent {
            let resent = (reading.frames - 1.0) * (self.tries() - 1.0) + (heard.recip() - 1.0);
            period += (exchange / down).floor() * down + resent * self.step(up);
        }
        let affordable =
            super::budget(self.scenario, Band::Uplink) / (reading.airtime * self.tries());
        // With room for one request to wait, random ones are skipped sooner: a queue M/D/1/2.
        let asked = match self.spec.traffic.exponential && self.scenario.consumer.persistent {
            true => wanted / ((-wanted * period).exp() + wanted * period),
            false => wanted.min(period.recip()),
        };
        let readings = asked.min(affordable) * served;
        // The gateway asks again when the Interest or the reply is lost.
        (readings, (readings * self.tries()).min(down.recip()))
    }

    /// The beacons that it hears in a second: the first that arrives after each of its frames, and
    /// one after each whole rest.
    fn beacons(&self, habits: &IdleListening, frames: f64, readings: f64) -> f64 {
        let interval = self.schedule.beacon_interval().as_secs_f64();
        let rest = (habits.max_beacon_gap().as_secs_f64() / interval).round();
        let acknowledged = self.scenario.profile.mac.beacon_acks && frames > 0.0;
        let Some(gap) = self.gap(self.lease.uplink()).filter(|_| acknowledged) else {
            return (rest * interval).recip();
        };
        let step = self.step(gap);
        let rests = |steps: f64| ((steps * step / interval / rest - 1e-9).ceil() - 1.0).max(0.0);
        let rests_in = |span: f64| between((span / step).max(0.0), rests);
        let occasions = readings.max(REPORT_INTERVAL.recip());
        let followers = (frames / occasions - 1.0).max(0.0);
        let idle = |span: f64| followers * rests(1.0) + rests_in(span - followers * step);
        let rested = match readings < occasions {
            true => idle(REPORT_INTERVAL),
            false => over_spans(self.spec.traffic, idle),
        };
        let answered = 1.0 - (1.0 - self.heard()).powf(step / interval);
        (frames * answered + occasions * rested).min(self.heard() / interval)
    }

    pub fn activity(&self, neighbours: Neighbours) -> Activity {
        let (profile, schedule, heard) = (&self.scenario.profile, &self.schedule, self.heard());
        let (readings, interests) = self.demand(neighbours.served);
        let uplink = (self.gap(self.lease.uplink()))
            .map(|gap| self.uplink(gap, readings, neighbours))
            .unwrap_or_default();
        let downlink_slots = self.gap(self.lease.downlink()).map_or(0.0, f64::recip);
        let interest = INTEREST[usize::from(!profile.compression)];
        let interest = schedule.payload_airtime(interest);
        let interval = schedule.beacon_interval().as_secs_f64();

        let (beacons, windows, receive) = if profile.mac.windows == RxWindowMode::WholeSlot {
            let windows = interval.recip() + downlink_slots;
            let receive = windows * schedule.slot().as_secs_f64();
            (heard / interval, windows, receive)
        } else {
            let habits = IdleListening::new(*schedule, self.lease);
            let beacons = self.beacons(&habits, uplink.frames, readings);
            let age = seconds(beacons.recip());
            let reception = |airtime| habits.reception_time(airtime, age).as_secs_f64();
            let empty = habits.empty_window_time(age / 2).as_secs_f64();
            let beacon = reception(habits.beacon_airtime(neighbours.highest_gts));
            let windows = beacons / heard + downlink_slots;
            let frames = beacons + interests * heard;
            let receiving = beacons * beacon + interests * heard * reception(interest);
            (beacons, windows, receiving + (windows - frames) * empty)
        };
        // A search listens until the next beacon and, if that is lost too, until the one after.
        let searching = beacons * loses_sync(1.0 - heard) * interval * (2.0 - heard);
        let gap = self.gap(self.lease.uplink()).unwrap_or(interval);
        let wanted = self.spec.traffic.interval.as_secs_f64().recip();
        Activity {
            readings,
            uplink,
            slot_load: self.slot_load(gap, wanted),
            reassembly: readings * self.reassembly(self.reading(), gap)
                + self.reassembly(self.report(), gap) / REPORT_INTERVAL,
            downlink: interests * interest.as_secs_f64(),
            receive: (receive + searching).min(1.0 - uplink.airtime),
            windows,
        }
    }

    /// What it does in a day, for the same energy model as a run's.
    pub fn usage(&self, activity: &Activity) -> Usage {
        let (energy, day) = (&self.scenario.energy, Duration::from_secs(86_400));
        let daily = |rate: f64| seconds(rate * day.as_secs_f64());
        let words = activity.readings * (RECORD_BYTES + f64::from(self.spec.payload)) / 4.0;
        let flash_word =
            energy.flash_word.as_secs_f64() + energy.flash_erase.as_secs_f64() / 1024.0;
        let signatures = activity.uplink.frames * f64::from(u8::from(self.spec.signs));
        let operations = activity.uplink.frames + activity.windows;
        let wake_ups =
            operations * WAKE_UPS_PER_OPERATION + activity.readings * WAKE_UPS_PER_READING;
        Usage {
            elapsed: day,
            powered: day,
            transmit: daily(activity.uplink.airtime),
            receive: daily(activity.receive),
            standby: daily(operations * (LEAD_TIME + energy.radio_start).as_secs_f64()),
            flash: daily(words * flash_word),
            crypto: daily(signatures * energy.crypto.sign.as_secs_f64()),
            wake_ups: daily(wake_ups).as_secs(),
        }
    }
}
