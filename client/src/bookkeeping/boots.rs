//! Works out when each boot of one board began. All times are in microseconds.
//!
//! A health report with both uptime and UTC is a *fix*: it gives the start exactly. Without a fix,
//! the start lies between bounds, since boots follow one another and a reading arrives after it was
//! sampled.

use std::collections::BTreeMap;

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use super::time_estimate::{MAX_UTC_ERROR, TimeEstimate};

/// A node's clock is assumed to drift by at most one part in this many (100 ppm).
const DRIFT_RATIO: u64 = 10_000;

/// How many boots are remembered. A further one evicts the oldest, whose stored estimates remain.
const MAX_BOOTS: usize = 256;

/// How many fixes are remembered for one boot. A further one evicts the oldest.
const MAX_FIXES: usize = 16;

/// An estimate of, or a bound on, the UTC time at which a boot began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct BootStart {
    time: u64,
    /// The UTC time of the event that `time` was derived from. The further a sample is from that
    /// event, the more the drift of the node's clock adds to the error.
    observed: u64,
}

impl BootStart {
    /// Returns the time at which the boot reached `uptime`, and the largest error of that time.
    fn time_at(self, uptime: u64) -> (u64, u64) {
        let time = self.time.saturating_add(uptime);
        (
            time,
            MAX_UTC_ERROR + time.abs_diff(self.observed) / DRIFT_RATIO,
        )
    }

    fn shifted(self, shift: impl Fn(u64) -> u64) -> Self {
        let time = shift(self.time);
        Self { time, ..self }
    }
}

/// A span of uptime, `from` to `to`, whose health reports agree that the boot began at `start`. The
/// drift of the node's clock moves the apparent start. A report that differs by more than a quarter
/// of [`MAX_UTC_ERROR`] begins a new fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TimeFix {
    start: u64,
    from: u64,
    to: u64,
}

/// What is known about one boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Boot {
    /// The highest uptime that has been seen, so the boot lasted at least this long.
    min_duration: u64,
    /// The lower bound on the start.
    earliest: Option<BootStart>,
    /// The upper bound on the start.
    latest: Option<BootStart>,
    /// The fixes, in order of uptime.
    fixes: Vec<TimeFix>,
}

impl Boot {
    /// Returns the start according to the fix that is nearest to `uptime`.
    fn fixed_start(&self, uptime: u64) -> Option<BootStart> {
        let nearest = |fix: &TimeFix| uptime.max(fix.from).min(fix.to);
        let fix = (self.fixes.iter()).min_by_key(|fix| nearest(fix).abs_diff(uptime))?;
        Some(BootStart {
            time: fix.start,
            observed: fix.start.saturating_add(nearest(fix)),
        })
    }

    /// Tightens the bounds on the start.
    fn narrow(&mut self, earliest: Option<BootStart>, latest: Option<BootStart>) {
        self.earliest = self.earliest.max(earliest);
        self.latest = self.latest.into_iter().chain(latest).min();
    }
}

/// The boots of one board, by boot number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Boots(BTreeMap<u32, Boot>);

impl Boots {
    /// Records that a boot reached `uptime` between the times `after` and `before`. Returns true if
    /// the boot has no fix, since only then are its bounds used.
    pub(super) fn add_bounds(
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

    /// Records that a boot reached `uptime` at `utc`. Returns true if that may improve estimates.
    pub(super) fn add_fix(&mut self, boot: u32, uptime: u64, utc: u64) -> bool {
        let start = utc.saturating_sub(uptime);
        // Readings beyond the last fix were dated by extrapolation, which a longer fix improves.
        let has_later_readings = (self.0.get(&boot)).is_some_and(|boot| {
            boot.fixes
                .last()
                .is_none_or(|fix| boot.min_duration > fix.to)
        });
        self.update_boot(boot, uptime, |boot| {
            let at = boot.fixes.partition_point(|fix| fix.from <= uptime);
            let last = boot.fixes[..at].last_mut();
            if let Some(fix) = last.filter(|fix| fix.start.abs_diff(start) <= MAX_UTC_ERROR / 4) {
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

    /// Adds the boots of a log that has turned out to be this same board's. They have bounds but no
    /// fixes.
    pub(super) fn merge(&mut self, other: Self) {
        for (number, other) in other.0 {
            self.update_boot(number, other.min_duration, |boot| {
                boot.narrow(other.earliest, other.latest);
                true
            });
        }
    }

    /// Records that a boot reached `uptime`, applies `change` to it, and returns what `change`
    /// returns.
    fn update_boot(
        &mut self,
        number: u32,
        uptime: u64,
        change: impl FnOnce(&mut Boot) -> bool,
    ) -> bool {
        let boot = self.0.entry(number).or_default();
        boot.min_duration = boot.min_duration.max(uptime);
        let is_new = change(boot);
        if self.0.len() > MAX_BOOTS {
            self.0.pop_first();
        }
        is_new
    }

    /// Estimates when boot `number` reached `uptime`. Returns `None` if there is no upper bound.
    pub(super) fn estimate(&self, number: u32, uptime: u64) -> Option<TimeEstimate> {
        let fixed = self.0.get(&number)?.fixed_start(uptime);
        let (time, margin) = fixed.or_else(|| self.latest_start(number))?.time_at(uptime);
        let earliest = fixed.or_else(|| self.earliest_start(number));
        let earliest = earliest.map(|start| start.time_at(uptime));
        let earliest = earliest.map(|(time, margin)| time.saturating_sub(margin));
        Some(TimeEstimate {
            time,
            // Bounds can cross if the host's clock was stepped between them.
            earliest: earliest.filter(|&earliest| earliest <= time),
            latest: Some(time.saturating_add(margin)),
        })
    }

    /// Returns the upper bound on the start of boot `number`. The bound or fix of each later boot
    /// also limits it, less the known durations of the boots in between.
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

    /// Returns the lower bound on the start of boot `number`. The bound or fix of each earlier boot
    /// also limits it, plus the known durations of the boots in between.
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

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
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

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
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

    /// Decodes version 1 of the stored format, which has for each boot its number, its start,
    /// whether a report gave that start, and its duration.
    pub(super) fn read_version_1(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut boots = Self::default();
        while !reader.rest().is_empty() {
            let (number, start): (u32, u64) = (reader.number()?, reader.number()?);
            let (is_fixed, min_duration) = (reader.byte()? != 0, reader.number()?);
            if is_fixed {
                boots.add_fix(number, 0, start);
            }
            boots.add_bounds(
                number,
                min_duration,
                None,
                Some(start.saturating_add(min_duration)),
            );
        }
        Ok(boots)
    }
}
