//! Estimates when a node sampled the readings that bear no believable UTC stamp.
//!
//! Such a reading says in which boot it was sampled, and how long after that boot began. So the
//! task is to find out when each boot began. All times are microseconds, since 1970 or since a boot.

mod boots;

use std::collections::BTreeMap;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, HEALTH_STREAM, NodeHealth, Label, Reading, Timestamp};

use self::boots::{Boots, TOLERANCE};

const VERSION: u8 = 2;

/// A clock that shows a time before 2025 has not been set.
const EARLIEST_SET_TIME: u64 = 1_735_689_600_000_000;

/// Logs remembered for one name. One more pushes out the lowest, whose stored estimates stay.
const MAX_LOGS: usize = 16;

/// A reading this far past all numbers of a log is from another board that has had the name.
const OTHER_LOG: u32 = 100_000;

/// Each reading of a backlog narrows the bounds of all those before it. Past this many, they are
/// worked out again only at health reports, or the work would grow with the square of the backlog.
const MAX_EAGER_ESTIMATES: u32 = 64;

/// When a reading was sampled, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeEstimate {
    /// The best guess. Where power cuts have left only bounds, it is near the latest.
    pub time: u64,
    /// The reading was sampled no earlier than this, if anything is known about that.
    pub earliest: Option<u64>,
    /// It was sampled no later than this. None only while the host's clock is not set.
    pub latest: Option<u64>,
}

impl TimeEstimate {
    /// Bounds that are at most this far apart are not worth working out again.
    pub const NARROW_WIDTH: u64 = 4 * TOLERANCE;

    /// All that the time of its arrival says about a reading.
    pub fn from_arrival(received: u64) -> Self {
        Self {
            time: received,
            earliest: None,
            latest: Some(received).filter(|&it| it >= EARLIEST_SET_TIME),
        }
    }

    /// Whether it should replace a stored estimate. A [`Clock`] forgets old boots, and then knows
    /// less than it did.
    pub fn is_better_than(&self, stored: &Self) -> bool {
        self.width() < stored.width()
    }

    /// The microseconds between its bounds. A bound that is not known is at the end of time.
    pub fn width(&self) -> u64 {
        (self.latest.unwrap_or(u64::MAX)).saturating_sub(self.earliest.unwrap_or(0))
    }
}

/// Whether a UTC stamp can be true of a reading that arrived at `received`. A stamp from the
/// future shows that the host's clock has been set back since the node learnt the time.
pub fn is_plausible_timestamp(stamp: u64, received: u64) -> bool {
    stamp >= EARLIEST_SET_TIME
        && (stamp <= received.saturating_add(TOLERANCE) || received < EARLIEST_SET_TIME)
}

/// One board's use of a name. Each board counts its boots from 1, in its own range of numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct BoardLog {
    /// The highest number that it is known to have reached.
    highest: u32,
    /// Whether a health report has said where it starts. Until then it starts at the lowest
    /// number that has arrived.
    is_reported: bool,
    boots: Boots,
    /// The stream, number and time of the last reading that came with a UTC stamp.
    last_utc_reading: Option<(Label, u32, u64)>,
}

/// What is known of the boots of every board that has had one node's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeEstimator {
    /// By their first numbers.
    logs: BTreeMap<u32, BoardLog>,
    /// Whether anything has been learnt that could improve earlier estimates.
    needs_update: bool,
    /// Readings that have come since the last health report with UTC, and have only bounds.
    bounded_readings: u32,
}

impl TimeEstimator {
    /// Learns from a reading that arrived at `received`. True if earlier estimates should now be
    /// worked out again.
    pub fn observe(&mut self, reading: &Reading<'_>, received: u64) -> bool {
        let health = NodeHealth::parse(reading.value).ok();
        let health = health.filter(|_| reading.stream == HEALTH_STREAM);
        let first = self.find_or_add_log(reading.number, health.as_ref());
        let Some(log) = self.logs.get_mut(&first) else {
            return false;
        };
        match (reading.timestamp, &health) {
            (Some(Timestamp::Local { boot, uptime }), _) => {
                let earlier = log.last_utc_reading.as_ref().filter(|(stream, number, _)| {
                    stream.as_str() == reading.stream && *number < reading.number
                });
                let after = earlier.map(|&(.., time)| time);
                let before = TimeEstimate::from_arrival(received).latest;
                let is_news = log.boots.add_bounds(boot, uptime.as_micros(), after, before);
                self.needs_update |= is_news;
                self.bounded_readings = self.bounded_readings.saturating_add(is_news.into());
            }
            (Some(Timestamp::Utc(utc)), _) if !is_plausible_timestamp(utc, received) => {}
            (Some(Timestamp::Utc(utc)), Some(health)) => {
                self.needs_update |= log.boots.add_fix(health.boot, health.uptime.as_micros(), utc);
                self.bounded_readings = 0;
            }
            (Some(Timestamp::Utc(utc)), None) => {
                let stream = reading.stream.parse().ok();
                log.last_utc_reading = stream.map(|stream| (stream, reading.number, utc));
            }
            (None, _) => {}
        }
        (health.is_some() || self.bounded_readings <= MAX_EAGER_ESTIMATES) && std::mem::take(&mut self.needs_update)
    }

    /// When reading `number` was sampled, given its stamp and the time of its arrival. None if
    /// the stamp is in UTC and believable, so that it needs no estimate.
    pub fn estimate(
        &self,
        number: u32,
        stamp: Option<Timestamp>,
        received: u64,
    ) -> Option<TimeEstimate> {
        let arrival = TimeEstimate::from_arrival(received);
        let (boot, uptime) = match stamp {
            Some(Timestamp::Utc(utc)) if is_plausible_timestamp(utc, received) => return None,
            Some(Timestamp::Local { boot, uptime }) => (boot, uptime.as_micros()),
            _ => return Some(arrival),
        };
        let log = self.logs.range(..=number).next_back();
        let log = log.filter(|(_, log)| number <= log.highest);
        let Some(mut estimate) = log.and_then(|(_, log)| log.boots.estimate(boot, uptime)) else {
            return Some(arrival);
        };
        // An arrival before the earliest possible time was dated by a wrong clock.
        if let Some(received) = arrival.latest.filter(|&it| Some(it) >= estimate.earliest) {
            estimate.time = estimate.time.min(received);
            estimate.latest = estimate.latest.min(Some(received));
        }
        Some(estimate)
    }

    /// Finds or starts the log that a reading belongs to, and gives its first number.
    fn find_or_add_log(&mut self, number: u32, health: Option<&NodeHealth>) -> u32 {
        let streams = health.map_or(&[][..], |health| &health.streams);
        let reported = streams.last().map(|it| it.first.min(number));
        let below = self.logs.range(..=number).next_back();
        let below = below.filter(|(_, log)| number <= log.highest.saturating_add(OTHER_LOG));
        let first = reported.or(below.map(|(&first, _)| first));
        let first = first.unwrap_or(number);

        let mut log = self.logs.remove(&first).unwrap_or_default();
        log.is_reported |= reported.is_some();
        log.highest = (streams.iter().map(|it| it.next)).fold(log.highest.max(number), u32::max);
        // Readings that came before their log's first report have started logs of their own.
        while let Some((&next, later)) = self.logs.range(first..).next()
            && !later.is_reported
            && next <= log.highest.saturating_add(OTHER_LOG)
            && let Some(later) = self.logs.remove(&next)
        {
            log.highest = log.highest.max(later.highest);
            log.boots.merge(later.boots);
            self.needs_update = true;
        }
        self.logs.insert(first, log);
        if self.logs.len() > MAX_LOGS {
            self.logs.pop_first();
        }
        first
    }

    /// The form in which a database keeps it: some tens of bytes for each boot.
    pub fn to_bytes(&self) -> Vec<u8> {
        crate::to_bytes(|writer| {
            writer
                .byte(VERSION)
                .byte(self.needs_update.into())
                .number(self.bounded_readings);
            for (&first, log) in &self.logs {
                log.write(writer.number(first));
            }
        })
    }

    /// Reads what [`Clock::to_bytes`] wrote, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let (mut clock, reader) = (Self::default(), &mut Reader::new(bytes));
        if bytes.first() == Some(&1) {
            reader.version(1)?;
            let first = reader.number()?;
            let log = BoardLog {
                highest: first,
                is_reported: true,
                boots: Boots::read_version_1(reader)?,
                last_utc_reading: None,
            };
            // Its estimates were stored without bounds.
            clock.needs_update = true;
            clock.logs.insert(first, log);
            return Ok(clock);
        }
        reader.version(VERSION)?;
        (clock.needs_update, clock.bounded_readings) = (reader.byte()? != 0, reader.number()?);
        while !reader.rest().is_empty() {
            clock.logs.insert(reader.number()?, BoardLog::read(reader)?);
        }
        Ok(clock)
    }
}

impl BoardLog {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.highest).byte(self.is_reported.into());
        writer.optional(self.last_utc_reading.as_ref().map(|&(_, number, _)| number));
        if let Some((stream, _, time)) = &self.last_utc_reading {
            writer.counted(stream.as_bytes()).number(*time);
        }
        self.boots.write(writer);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            highest: reader.number()?,
            is_reported: reader.byte()? != 0,
            last_utc_reading: match reader.optional()? {
                Some(number) => {
                    let stream = Label::from_bytes(reader.counted()?)?;
                    Some((stream, number, reader.number()?))
                }
                None => None,
            },
            boots: Boots::read(reader)?,
        })
    }
}
