//! Estimates when a node sampled readings that have no plausible UTC timestamp.
//!
//! Such a reading carries a boot number and the uptime in that boot, so the task is to find when
//! each boot began. All times are in microseconds, since 1970 or since a boot.

use std::collections::BTreeMap;

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, HEALTH_STREAM, Label, NodeHealth, Reading, Timestamp};

use super::OTHER_BOARD_DISTANCE;
use super::boots::Boots;
use super::time_estimate::{TimeEstimate, is_plausible_timestamp};
use crate::encoding::to_bytes;

/// The version of the stored format.
const VERSION: u8 = 2;

/// How many boards' logs are remembered for one name. A further one evicts the log with the lowest
/// numbers, whose stored estimates remain.
const MAX_LOGS: usize = 16;

/// How many readings without UTC may each cause the estimates to be recomputed, counted from the
/// last fix. Beyond this only health reports do. Each reading of a backlog narrows the bounds of
/// all earlier ones, so the work would otherwise grow with the square of the backlog.
const MAX_EAGER_ESTIMATES: u32 = 64;

/// What is known about one board that has had the node's name. Each board counts its boots from 1,
/// and has its own range of reading numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct BoardLog {
    /// The highest reading number that the board is known to have reached.
    highest: u32,
    /// Whether a health report has given the log's first number. Until then, the log is taken to
    /// start at the lowest number that has arrived.
    has_health_report: bool,
    boots: Boots,
    /// The stream, number and time of the last reading that had a UTC timestamp.
    last_utc_reading: Option<(Label, u32, u64)>,
}

/// Dates the readings of one node name, from what it learns about the boots of every board that has
/// had that name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimeEstimator {
    /// The boards' logs, by their first reading number.
    logs: BTreeMap<u32, BoardLog>,
    /// Whether new information could improve earlier estimates.
    needs_update: bool,
    /// How many readings have narrowed a boot's bounds since the last *fix*, which is a health
    /// report with both uptime and UTC.
    readings_since_fix: u32,
}

impl TimeEstimator {
    /// Learns from a reading that arrived at `received`. Returns true if earlier estimates should
    /// now be recomputed.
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
                let is_new = log
                    .boots
                    .add_bounds(boot, uptime.as_micros(), after, before);
                self.needs_update |= is_new;
                self.readings_since_fix = self.readings_since_fix.saturating_add(is_new.into());
            }
            (Some(Timestamp::Utc(utc)), _) if !is_plausible_timestamp(utc, received) => {}
            (Some(Timestamp::Utc(utc)), Some(health)) => {
                self.needs_update |= log
                    .boots
                    .add_fix(health.boot, health.uptime.as_micros(), utc);
                self.readings_since_fix = 0;
            }
            (Some(Timestamp::Utc(utc)), None) => {
                let stream = reading.stream.parse().ok();
                log.last_utc_reading = stream.map(|stream| (stream, reading.number, utc));
            }
            (None, _) => {}
        }
        (health.is_some() || self.readings_since_fix <= MAX_EAGER_ESTIMATES)
            && std::mem::take(&mut self.needs_update)
    }

    /// Estimates when reading `number` was sampled, from its timestamp and arrival time. Returns
    /// `None` if the timestamp is plausible UTC, which needs no estimate.
    pub fn estimate(
        &self,
        number: u32,
        timestamp: Option<Timestamp>,
        received: u64,
    ) -> Option<TimeEstimate> {
        let arrival = TimeEstimate::from_arrival(received);
        let (boot, uptime) = match timestamp {
            Some(Timestamp::Utc(utc)) if is_plausible_timestamp(utc, received) => return None,
            Some(Timestamp::Local { boot, uptime }) => (boot, uptime.as_micros()),
            _ => return Some(arrival),
        };
        let log = self.logs.range(..=number).next_back();
        let log = log.filter(|(_, log)| number <= log.highest);
        let Some(mut estimate) = log.and_then(|(_, log)| log.boots.estimate(boot, uptime)) else {
            return Some(arrival);
        };
        // If the arrival time precedes the lower bound, the host's clock was wrong then, so the
        // arrival time is ignored.
        if let Some(received) = arrival.latest.filter(|&it| Some(it) >= estimate.earliest) {
            estimate.time = estimate.time.min(received);
            estimate.latest = estimate.latest.min(Some(received));
        }
        Some(estimate)
    }

    /// Finds or creates the log that a reading belongs to, and returns that log's first number.
    fn find_or_add_log(&mut self, number: u32, health: Option<&NodeHealth>) -> u32 {
        let streams = health.map_or(&[][..], |health| &health.streams);
        let reported = streams.last().map(|it| it.first.min(number));
        let below = self.logs.range(..=number).next_back();
        let below =
            below.filter(|(_, log)| number <= log.highest.saturating_add(OTHER_BOARD_DISTANCE));
        let first = reported.or(below.map(|(&first, _)| first));
        let first = first.unwrap_or(number);

        let mut log = self.logs.remove(&first).unwrap_or_default();
        log.has_health_report |= reported.is_some();
        log.highest = (streams.iter().map(|it| it.next)).fold(log.highest.max(number), u32::max);
        // Readings that arrived before their log's first report have created logs of their own,
        // which are merged into this one.
        while let Some((&next, later)) = self.logs.range(first..).next()
            && !later.has_health_report
            && next <= log.highest.saturating_add(OTHER_BOARD_DISTANCE)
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

    /// Encodes the state for a database. It takes some tens of bytes for each boot.
    pub fn to_bytes(&self) -> Vec<u8> {
        to_bytes(|writer| {
            writer
                .byte(VERSION)
                .byte(self.needs_update.into())
                .number(self.readings_since_fix);
            for (&first, log) in &self.logs {
                log.write(writer.number(first));
            }
        })
    }

    /// Decodes what [`Self::to_bytes`] wrote, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let (mut estimator, reader) = (Self::default(), &mut Reader::new(bytes));
        if bytes.first() == Some(&1) {
            reader.version(1)?;
            let first = reader.number()?;
            let log = BoardLog {
                highest: first,
                has_health_report: true,
                boots: Boots::read_version_1(reader)?,
                last_utc_reading: None,
            };
            // Version 1 stored its estimates without bounds, so they need recomputing.
            estimator.needs_update = true;
            estimator.logs.insert(first, log);
            return Ok(estimator);
        }
        reader.version(VERSION)?;
        (estimator.needs_update, estimator.readings_since_fix) =
            (reader.byte()? != 0, reader.number()?);
        while !reader.rest().is_empty() {
            estimator
                .logs
                .insert(reader.number()?, BoardLog::read(reader)?);
        }
        Ok(estimator)
    }
}

impl BoardLog {
    fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.highest)
            .byte(self.has_health_report.into());
        writer.optional(self.last_utc_reading.as_ref().map(|&(_, number, _)| number));
        if let Some((stream, _, time)) = &self.last_utc_reading {
            writer.counted(stream.as_bytes()).number(*time);
        }
        self.boots.write(writer);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            highest: reader.number()?,
            has_health_report: reader.byte()? != 0,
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
