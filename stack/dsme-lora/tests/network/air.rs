//! A radio channel without distances, and the imperfect platforms that drive a MAC over it.

use crc::{CRC_16_KERMIT, Crc};
use dsme_lora::airtime;
use dsme_lora::radio::{Command, LEAD_TIME, LinkQuality, Mac, Operation, Outcome, Step};
use micros::{Duration, Instant};
use oorandom::Rand32;

/// The common channel of EU868, written out so that the tests check the region's data.
pub(crate) const EU868_COMMON_HZ: u32 = 869_525_000;

/// A frame that has been on the air.
#[derive(Clone, Debug)]
pub(crate) struct Transmission {
    /// The station that sent the frame. Station 0 is the coordinator.
    pub sender: usize,
    pub start: Instant,
    pub end: Instant,
    pub frequency_hz: u32,
    pub bytes: Vec<u8>,
    is_on_common_channel: bool,
}

impl Transmission {
    pub(crate) fn is_beacon(&self) -> bool {
        self.bytes[0] & 7 == 0
    }

    pub(crate) fn is_uplink_slot(&self) -> bool {
        !self.is_on_common_channel
    }

    /// Returns the command ID, if the frame is a MAC command.
    pub(crate) fn command(&self) -> Option<u8> {
        let extended_addresses = (self.bytes[1] & 0x44).count_ones() as usize;
        (self.bytes[0] & 7 == 3).then(|| self.bytes[9 + 6 * extended_addresses])
    }
}

/// The shared channel, with a record of every frame and the settings of its faults.
pub(crate) struct Air {
    pub frames: Vec<Transmission>,
    pub common_hz: u32,
    /// The chance that a receiver misses a frame.
    pub loss: f32,
    /// The chance that a command ends in a fault.
    pub faults: f32,
    /// The chance that a received frame has bytes changed, and a good FCS all the same.
    pub garbling: f32,
    /// The most by which a platform is late with a wake-up, a start or a timestamp.
    pub lateness_us: u32,
    /// In place of each beacon, receivers get the one that was sent this many before it.
    pub beacon_lag: usize,
    pub random: Rand32,
}

impl Air {
    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.random.rand_range(0..self.lateness_us + 1).into())
    }

    /// Returns the frames that may still be on the air around `time`, with their indices.
    fn recent(&self, time: Instant) -> impl Iterator<Item = (usize, &Transmission)> {
        let frames = self.frames.iter().enumerate().rev();
        frames.take_while(move |(_, frame)| frame.start + Duration::from_secs(6) > time)
    }

    /// Returns the bytes that a receiver gets for a frame, after replay and garbling.
    fn copy(&mut self, index: usize) -> Vec<u8> {
        let mut frame = &self.frames[index];
        if frame.is_beacon() {
            let mut beacons = self.frames[..=index].iter().filter(|it| it.is_beacon());
            frame = beacons.nth_back(self.beacon_lag).unwrap_or(frame);
        }
        let mut bytes = frame.bytes.clone();
        if self.garbling > 0.0 && self.random.rand_float() < self.garbling {
            bytes.truncate(bytes.len() - 2);
            for _ in 0..self.random.rand_range(1..4) {
                let place = self.random.rand_range(0..bytes.len() as u32) as usize;
                let byte = self.random.rand_u32().to_le_bytes();
                bytes[place] = [0, 0xff, byte[1], byte[2]][usize::from(byte[0] % 4)];
            }
            let fcs = Crc::<u16>::new(&CRC_16_KERMIT).checksum(&bytes);
            bytes.extend(fcs.to_le_bytes());
        }
        bytes
    }

    fn collided(&self, index: usize) -> bool {
        let frame = &self.frames[index];
        self.recent(frame.start).any(|(other_index, other)| {
            other_index != index
                && other.frequency_hz == frame.frequency_hz
                && other.start < frame.end
                && frame.start < other.end
        })
    }
}

/// What a station's radio is doing.
#[derive(Clone, Copy, Debug)]
enum Activity {
    Asleep,
    Sending,
    Detecting(Instant),
    Listening { from: Instant, frequency_hz: u32 },
    Receiving(usize),
    Failing,
}

/// One station's radio and clock, which drive its MAC.
pub(crate) struct Platform {
    station: usize,
    /// What the local clock reads at the start of the run.
    pub offset: Duration,
    pub ppm: i64,
    pub deaf: bool,
    /// When the platform next has to run, in true time.
    pub due: Instant,
    pub listened: Duration,
    activity: Activity,
    started: Instant,
    symbol: Duration,
}

impl Platform {
    pub(crate) fn new(station: usize) -> Self {
        Self {
            station,
            offset: Duration::ZERO,
            ppm: 0,
            deaf: false,
            due: Instant::ZERO,
            listened: Duration::ZERO,
            activity: Activity::Asleep,
            started: Instant::ZERO,
            symbol: Duration::ZERO,
        }
    }

    pub(crate) fn local(&self, time: Instant) -> Instant {
        let micros = i128::from(time.as_micros()) * i128::from(1_000_000 + self.ppm) / 1_000_000;
        Instant::from_micros(micros as u64) + self.offset
    }

    pub(crate) fn true_time(&self, local: Instant) -> Instant {
        let scaled = u128::from((local - self.offset).as_micros()) * 1_000_000;
        let micros = scaled.div_ceil((1_000_000 + self.ppm) as u128);
        Instant::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }

    /// Changes the clock's rate without a jump.
    pub(crate) fn set_ppm(&mut self, ppm: i64, now: Instant) {
        let before = self.local(now);
        self.ppm = ppm;
        let after = self.local(now);
        self.offset = self.offset + (before - after) - (after - before);
    }

    pub(crate) fn reset(&mut self, due: Instant) {
        (self.activity, self.due) = (Activity::Asleep, due);
    }

    /// Makes the platform poll the MAC, as it must after the upper layer has used it.
    pub(crate) fn notify(&mut self, mac: &dyn Mac, now: Instant) {
        match self.activity {
            Activity::Asleep => self.due = self.due.min(now),
            Activity::Listening { .. } if mac.wants_radio() => self.due = now,
            _ => {}
        }
    }

    /// Locks on to a frame if the receiver was listening in time.
    pub(crate) fn try_lock(&mut self, air: &mut Air, index: usize) {
        let Activity::Listening { from, frequency_hz } = self.activity else {
            return;
        };
        let frame = &air.frames[index];
        let (end, lock) = (frame.end, from.max(frame.start) + self.symbol * 5);
        if frame.frequency_hz == frequency_hz
            && lock <= self.due.min(frame.start + self.symbol * 8)
            && !self.deaf
            && air.random.rand_float() >= air.loss
        {
            (self.activity, self.due) = (Activity::Receiving(index), end + air.delay());
        }
    }

    pub(crate) fn complete(&mut self, mac: &mut dyn Mac, air: &mut Air, now: Instant) {
        let frame;
        let activity = std::mem::replace(&mut self.activity, Activity::Asleep);
        let outcome = match activity {
            Activity::Asleep => return,
            Activity::Sending => Outcome::Sent,
            Activity::Failing => Outcome::Fault,
            Activity::Listening { .. } => Outcome::Silence,
            Activity::Receiving(index) if air.collided(index) => Outcome::Damaged,
            Activity::Receiving(index) => {
                frame = air.copy(index);
                Outcome::Received {
                    frame: &frame,
                    end: self.local(now),
                    quality: LinkQuality::default(),
                }
            }
            Activity::Detecting(at) => {
                let busy = air.recent(at).any(|(_, frame)| {
                    let preamble = frame.start..=frame.start + self.symbol * 11;
                    frame.is_on_common_channel && preamble.contains(&at)
                });
                if busy { Outcome::Busy } else { Outcome::Clear }
            }
        };
        if !matches!(activity, Activity::Sending | Activity::Failing) {
            self.listened += now - self.started;
        }
        mac.complete(self.local(now), outcome);
    }

    /// Polls the MAC and starts what it asks for, asserting that the MAC keeps the radio contract.
    pub(crate) fn poll(&mut self, mac: &mut dyn Mac, air: &mut Air, now: Instant) {
        let local = self.local(now);
        match mac.poll(local) {
            Step::Sleep { until } => {
                assert!(until > local, "a sleep that does not advance");
                self.due = self.true_time(until) + air.delay();
            }
            Step::Run(command) => {
                assert!(
                    (local + Duration::from_millis(1)..=local + LEAD_TIME).contains(&command.at)
                );
                self.run(command, air);
            }
        }
    }

    fn run(&mut self, command: Command, air: &mut Air) {
        let (at, frequency_hz) = (
            self.true_time(command.at) + air.delay(),
            command.frequency_hz,
        );
        (self.started, self.symbol) = (at, Duration::from_micros(8 << command.spreading_factor));
        let fails = air.random.rand_float() < air.faults;
        match command.operation {
            // Half of the failed transmissions go out all the same.
            Operation::Transmit(bytes) if !fails || air.random.rand_float() < 0.5 => {
                let end = at + airtime(command.spreading_factor, bytes.len());
                air.frames.push(Transmission {
                    sender: self.station,
                    start: at,
                    end,
                    frequency_hz,
                    bytes: bytes.to_vec(),
                    is_on_common_channel: frequency_hz == air.common_hz,
                });
                (self.activity, self.due) = (Activity::Sending, end + air.delay());
            }
            Operation::Receive { window } if !fails => {
                self.activity = Activity::Listening {
                    from: at,
                    frequency_hz,
                };
                self.due = self.true_time(command.at + window).max(at);
                let begun: Vec<_> = air.recent(at).map(|(index, _)| index).collect();
                begun
                    .into_iter()
                    .rev()
                    .for_each(|it| self.try_lock(air, it));
            }
            _ => (self.activity, self.due) = (Activity::Detecting(at), at + self.symbol * 2),
        }
        if fails {
            self.activity = Activity::Failing;
        }
    }
}
