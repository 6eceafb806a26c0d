//! Estimating UTC for readings that one node sampled before it knew the time.

use std::collections::BTreeMap;

use icn_dsme::bytes::Reader;
use icn_dsme::{Error, HEALTH, Health, Reading, Stamp};

const VERSION: u8 = 1;

/// Boots remembered. A reading of an older one has no estimate.
const MAX_BOOTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Boot {
    /// When it began, in microseconds since 1970: at the latest, unless it is `known`.
    start: u64,
    known: bool,
    /// It lasted at least this many microseconds.
    length: u64,
}

/// Works out when each boot began: from a health report of that boot that has UTC, or else from
/// the fact that a reading is sampled before it arrives, and before the next boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    boots: BTreeMap<u32, Boot>,
    /// The first number of the node's log. A node that takes over the name counts boots anew.
    log: u32,
}

impl Clock {
    /// Learns from a reading that arrived at `received`, in microseconds since 1970. True if
    /// earlier estimates may have changed.
    pub fn observe(&mut self, reading: &Reading<'_>, received: u64) -> bool {
        let health = Health::parse(reading.value).ok();
        let health = health.filter(|_| reading.stream == HEALTH);
        let log = health.as_ref().and_then(|h| Some(h.streams.last()?.first));
        if let Some(log) = log.filter(|&log| log > self.log) {
            *self = Self {
                log,
                ..Self::default()
            };
        }
        let (boot, length, latest, known) = match (reading.stamp, health) {
            _ if reading.number < self.log => return false,
            (Some(Stamp::Local { boot, uptime }), _) => (boot, uptime, received, false),
            (Some(Stamp::Utc(utc)), Some(health)) => (health.boot, health.uptime, utc, true),
            _ => return false,
        };
        let length = length.as_micros();
        let seen = Boot {
            start: latest.saturating_sub(length),
            known,
            length,
        };
        let before = self.starts();
        let boot = self.boots.entry(boot).or_insert(seen);
        boot.length = boot.length.max(length);
        // The first report with UTC is the nearest to the readings without, so drift matters least.
        if !boot.known && (known || seen.start < boot.start) {
            (boot.start, boot.known) = (seen.start, known);
        }
        if self.boots.len() > MAX_BOOTS {
            self.boots.pop_first();
        }
        let after = self.starts();
        before
            .iter()
            .any(|(n, start)| after.get(n).is_some_and(|now| now != start))
    }

    /// Readings with lower numbers are from a node that had the name before: estimate none of them.
    pub fn first_number(&self) -> u32 {
        self.log
    }

    /// Microseconds since 1970. For a [`Stamp::Local`] that has been observed, it is an estimate.
    pub fn estimate(&self, stamp: Stamp) -> Option<u64> {
        match stamp {
            Stamp::Utc(utc) => Some(utc),
            Stamp::Local { boot, uptime } => {
                Some(self.starts().get(&boot)?.saturating_add(uptime.as_micros()))
            }
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        crate::to_bytes(|writer| {
            writer.byte(VERSION).number(self.log);
            for (&number, boot) in &self.boots {
                writer.number(number).number(boot.start);
                writer.byte(boot.known.into()).number(boot.length);
            }
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        reader.version(VERSION)?;
        let mut clock = Self {
            log: reader.number()?,
            ..Self::default()
        };
        while !reader.rest().is_empty() {
            let number = reader.number()?;
            let boot = Boot {
                start: reader.number()?,
                known: reader.byte()? != 0,
                length: reader.number()?,
            };
            clock.boots.insert(number, boot);
        }
        Ok(clock)
    }

    fn starts(&self) -> BTreeMap<u32, u64> {
        let newest_first = self.boots.iter().rev();
        let starts = newest_first.scan(u64::MAX, |next, (&number, boot)| {
            *next = match boot.known {
                true => boot.start,
                false => boot.start.min(next.saturating_sub(boot.length)),
            };
            Some((number, *next))
        });
        starts.collect()
    }
}
