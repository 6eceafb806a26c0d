//! When each boot of one board began: exactly, from a health report that has both uptime and UTC,
//! or else between bounds, since boots follow each other and a reading arrives after its sample.

use std::collections::BTreeMap;

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use super::TimeEstimate;

/// A node's UTC is right to within this many microseconds.
pub(super) const TOLERANCE: u64 = 1_000_000;

/// A node's clock is taken to be off by at most one part in this many (100 ppm).
const DRIFT_RATIO: u64 = 10_000;

/// Boots remembered. One more pushes out the oldest, whose stored estimates stay.
const MAX_BOOTS: usize = 256;

/// Fixes remembered for one boot. One more pushes out the oldest.
const MAX_FIXES: usize = 16;

/// A time for the start of a boot, worked out from something that happened at `observed`. The
/// farther a sample is from that moment, the more the node's drift adds to the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct BootStart {
    time: u64,
    observed: u64,
}

impl BootStart {
    /// The time after `uptime`, and the most by which that may be wrong.
    fn time_at(self, uptime: u64) -> (u64, u64) {
        let time = self.time.saturating_add(uptime);
        (time, TOLERANCE + time.abs_diff(self.observed) / DRIFT_RATIO)
    }

    fn shifted(self, shift: impl Fn(u64) -> u64) -> Self {
        let time = shift(self.time);
        Self { time, ..self }
    }
}

/// Health reports with uptimes from `from` to `to` agree that their boot began at `start`. Drift
/// moves that time by a second in some hours, and then another fix begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TimeFix {
    start: u64,
    from: u64,
    to: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Boot {
    /// It lasted at least this long.
    min_duration: u64,
    earliest: Option<BootStart>,
    latest: Option<BootStart>,
    /// In order of uptime.
    fixes: Vec<TimeFix>,
}

impl Boot {
    /// The start according to the fix that is nearest to `uptime`.
    fn fixed_start(&self, uptime: u64) -> Option<BootStart> {
        let nearest = |fix: &TimeFix| uptime.max(fix.from).min(fix.to);
        let fix = (self.fixes.iter()).min_by_key(|fix| nearest(fix).abs_diff(uptime))?;
        Some(BootStart {
            time: fix.start,
            observed: fix.start.saturating_add(nearest(fix)),
        })
    }

    fn narrow(&mut self, earliest: Option<BootStart>, latest: Option<BootStart>) {
        self.earliest = self.earliest.max(earliest);
        self.latest = self.latest.into_iter().chain(latest).min();
    }
}

/// The boots of one board, by their numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Boots(BTreeMap<u32, Boot>);

impl Boots {
    /// Notes that a boot reached `uptime` between two times. True if that may improve estimates.
    pub fn add_bounds(
        &mut self,
        boot: u32,
        uptime: u64,
        after: Option<u64>,
        before: Option<u64>,
    ) -> bool {
        let start = |observed: u64| BootStart {
            time: observed.saturating_sub(uptime),
            observed,
        };
        self.update_boot(boot, uptime, |boot| {
            boot.narrow(after.map(start), before.map(start));
            boot.fixes.is_empty()
        })
    }

    /// Notes that a boot reached `uptime` at `utc`. True if that may improve estimates.
    pub fn add_fix(&mut self, boot: u32, uptime: u64, utc: u64) -> bool {
        let start = utc.saturating_sub(uptime);
        let has_later_readings = (self.0.get(&boot))
            .is_some_and(|boot| boot.fixes.last().is_none_or(|fix| boot.min_duration > fix.to));
        self.update_boot(boot, uptime, |boot| {
            let at = boot.fixes.partition_point(|fix| fix.from <= uptime);
            let last = boot.fixes[..at].last_mut();
            if let Some(fix) = last.filter(|fix| fix.start.abs_diff(start) <= TOLERANCE / 4) {
                fix.to = fix.to.max(uptime);
                return has_later_readings;
            }
            let (from, to) = (uptime, uptime);
            boot.fixes.insert(at, TimeFix { start, from, to });
            if boot.fixes.len() > MAX_FIXES {
                boot.fixes.remove(0);
            }
            true
        })
    }

    /// Takes in boots that were thought to be another board's. No report has fixed any of them.
    pub fn merge(&mut self, other: Self) {
        for (number, other) in other.0 {
            self.update_boot(number, other.min_duration, |boot| {
                boot.narrow(other.earliest, other.latest);
                true
            });
        }
    }

    fn update_boot(&mut self, number: u32, uptime: u64, change: impl FnOnce(&mut Boot) -> bool) -> bool {
        let boot = self.0.entry(number).or_default();
        boot.min_duration = boot.min_duration.max(uptime);
        let is_news = change(boot);
        if self.0.len() > MAX_BOOTS {
            self.0.pop_first();
        }
        is_news
    }

    /// When a boot reached `uptime`. None if nothing says how late that can have been.
    pub fn estimate(&self, number: u32, uptime: u64) -> Option<TimeEstimate> {
        let fixed = self.0.get(&number)?.fixed_start(uptime);
        let (time, margin) = fixed.or_else(|| self.latest_start(number))?.time_at(uptime);
        let earliest = fixed.or_else(|| self.earliest_start(number));
        let earliest = earliest.map(|start| start.time_at(uptime));
        let earliest = earliest.map(|(time, margin)| time.saturating_sub(margin));
        Some(TimeEstimate {
            time,
            // Bounds that cross were taken on both sides of a step of the host's clock.
            earliest: earliest.filter(|&earliest| earliest <= time),
            latest: Some(time.saturating_add(margin)),
        })
    }

    /// The latest start that leaves each later boot its length.
    fn latest_start(&self, number: u32) -> Option<BootStart> {
        let (mut starts, mut between) = (Vec::new(), 0u64);
        for boot in self.0.range(number..).map(|(_, boot)| boot) {
            let fixed = boot.fixed_start(0);
            let start = fixed.or(boot.latest);
            starts.extend(start.map(|it| it.shifted(|time| time.saturating_sub(between))));
            if fixed.is_some() {
                break;
            }
            between = between.saturating_add(boot.min_duration);
        }
        starts.into_iter().min()
    }

    /// The earliest start that leaves each earlier boot its length.
    fn earliest_start(&self, number: u32) -> Option<BootStart> {
        let (mut starts, mut between) = (Vec::new(), 0u64);
        for (&earlier, boot) in self.0.range(..=number).rev() {
            if earlier != number {
                between = between.saturating_add(boot.min_duration);
            }
            let fixed = boot.fixed_start(u64::MAX);
            let start = fixed.or(boot.earliest);
            starts.extend(start.map(|it| it.shifted(|time| time.saturating_add(between))));
            if fixed.is_some() {
                break;
            }
        }
        starts.into_iter().max()
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.0.len() as u64);
        for (&number, boot) in &self.0 {
            writer.number(number).number(boot.min_duration);
            for start in [boot.earliest, boot.latest] {
                writer.byte(start.is_some().into());
                if let Some(start) = start {
                    writer.number(start.time).number(start.observed);
                }
            }
            writer.number(boot.fixes.len() as u64);
            for fix in &boot.fixes {
                writer.number(fix.start).number(fix.from).number(fix.to);
            }
        }
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let start = |reader: &mut Reader<'_>| match reader.byte()? {
            0 => Ok::<_, Error>(None),
            _ => Ok(Some(BootStart {
                time: reader.number()?,
                observed: reader.number()?,
            })),
        };
        let mut boots = Self::default();
        for _ in 0..reader.number::<u32>()? {
            let number = reader.number()?;
            let mut boot = Boot {
                min_duration: reader.number()?,
                earliest: start(reader)?,
                latest: start(reader)?,
                fixes: Vec::new(),
            };
            for _ in 0..reader.number::<u32>()? {
                boot.fixes.push(TimeFix {
                    start: reader.number()?,
                    from: reader.number()?,
                    to: reader.number()?,
                });
            }
            boots.0.insert(number, boot);
        }
        Ok(boots)
    }

    /// Version 1 has each boot's number, start, whether a report gave that start, and length.
    pub fn read_version_1(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut boots = Self::default();
        while !reader.rest().is_empty() {
            let (number, start): (u32, u64) = (reader.number()?, reader.number()?);
            let (is_fixed, length) = (reader.byte()? != 0, reader.number()?);
            if is_fixed {
                boots.add_fix(number, 0, start);
            }
            boots.add_bounds(number, length, None, Some(start.saturating_add(length)));
        }
        Ok(boots)
    }
}
