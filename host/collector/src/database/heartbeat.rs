//! Writes the running collector's heartbeat for `status`, and compensates for steps of the host's
//! clock.
//!
//! Status works with ages, such as how long ago a node was heard, and these must not change when
//! the clock is set. So the times that ages are counted from are shifted along with the clock. The
//! times of readings record what the clock showed, and are never shifted.

use std::ops::RangeInclusive;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use rusqlite::{Connection, Result, TransactionBehavior};

use super::{Database, query_one};
use crate::time::{SECOND, Utc};

/// How often the collector records in the database that it is running, in milliseconds.
pub(crate) const HEARTBEAT_INTERVAL: i64 = 20 * SECOND;

/// The smallest jump of the wall clock against the monotonic clock that counts as a step, in
/// milliseconds. Anything less is put down to drift or delay.
pub(crate) const MIN_CLOCK_STEP: i64 = 2 * SECOND;

/// The tables and columns that hold the times from which status counts ages.
const TIME_COLUMNS: [(&str, &str); 10] = [
    ("collector", "started_ms"),
    ("collector", "alive_ms"),
    ("collector", "resumed_ms"),
    ("collector", "refused_ms"),
    ("devices", "first_heard_ms"),
    ("devices", "heard_ms"),
    ("devices", "lost_ms"),
    ("streams", "latest_ms"),
    ("lists", "changed_ms"),
    ("outputs", "since_ms"),
];

/// One instant as read from both the wall clock, which can be set, and the monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockSample {
    pub(crate) utc: Utc,
    pub(crate) monotonic_ms: i64,
}

impl ClockSample {
    pub(crate) fn now() -> Self {
        // `Instant` stops while the host is suspended, which would look like a clock step.
        let monotonic = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has this clock");
        Self {
            utc: Utc::now(),
            monotonic_ms: Duration::from(monotonic).as_millis() as i64,
        }
    }
}

/// The collector's own state, as the heartbeat records it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Condition {
    /// How many forwarders cannot be reached.
    pub(crate) links_down: u32,
    /// Whether the last batch could not be stored.
    pub(crate) cannot_store: bool,
    /// How many pushes have been refused because of their signature.
    pub(crate) refused_pushes: u64,
}

impl Condition {
    fn is_receiving(self) -> bool {
        self.links_down == 0 && !self.cannot_store
    }
}

/// A heartbeat that has been written.
#[derive(Clone, Copy, Debug)]
struct LastHeartbeat {
    at: ClockSample,
    /// When this run of the collector started, shifted by any clock steps since.
    started: Utc,
    condition: Condition,
    /// How far the times that earlier runs stored were moved back, because this run started before
    /// the host's clock was set. When the clock steps forward, they are moved forward again by up
    /// to this much.
    moved_back_ms: i64,
}

/// Remembers the last heartbeat that this run has written, if any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Heartbeat(Option<LastHeartbeat>);

impl Heartbeat {
    /// Returns whether the interval has passed, the condition has changed or the clock has stepped.
    ///
    /// Check this before storing each batch too. After a clock step the stored times must be
    /// shifted first, or the batch's times, which come from the new clock, would be shifted with
    /// them.
    pub(crate) fn is_due(&self, now: ClockSample, condition: Condition) -> bool {
        // The count of refused pushes is left out of the comparison, so that a flood of them does
        // not cause a flood of writes.
        let is_as_before = |last: LastHeartbeat| {
            let refused_pushes = last.condition.refused_pushes;
            last.condition
                == (Condition {
                    refused_pushes,
                    ..condition
                })
        };
        let (elapsed, step) = self.elapsed_and_step(now);
        !self.0.is_some_and(is_as_before) || elapsed >= HEARTBEAT_INTERVAL || step != 0
    }

    /// Returns the time since the last heartbeat, and how far the wall clock has been stepped
    /// forward since then. Both are in milliseconds.
    fn elapsed_and_step(&self, now: ClockSample) -> (i64, i64) {
        let elapsed = self
            .0
            .map_or(0, |last| now.monotonic_ms - last.at.monotonic_ms);
        let step = self.0.map_or(0, |last| now.utc.0 - last.at.utc.0 - elapsed);
        (elapsed, if step.abs() < MIN_CLOCK_STEP { 0 } else { step })
    }

    /// Shifts the stored times by any clock step, and then writes a heartbeat, all in one
    /// transaction.
    pub(crate) fn write(
        &mut self,
        database: &mut Database,
        now: ClockSample,
        condition: Condition,
    ) -> Result<()> {
        let (elapsed, step) = self.elapsed_and_step(now);
        let sql = (database.sql).transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut moved_back_ms = self.0.map_or(0, |last| last.moved_back_ms);
        if let Some(last) = self.0.filter(|_| step != 0) {
            // Shift the times that this run stored before the step.
            let until = last.at.utc.plus(elapsed + MIN_CLOCK_STEP);
            shift(&sql, last.started..=until, step)?;
            // Earlier runs may have had a correct clock, so their times do not follow the step.
            // Only the move that this run made at its start is undone.
            let restored = step.clamp(0, moved_back_ms);
            shift(&sql, Utc(i64::MIN)..=last.started.minus(1), restored)?;
            moved_back_ms -= restored;
        }
        let moved_ms = move_future_times_back(&sql, now.utc)?;
        if self.0.is_none() && !now.utc.is_set() {
            moved_back_ms = moved_ms;
        }
        let started = self.0.map_or(now.utc, |last| last.started.plus(step));
        let before = self.0.map(|last| last.condition);
        let has_resumed =
            !before.is_some_and(Condition::is_receiving) || elapsed > 3 * HEARTBEAT_INTERVAL;
        let has_refused =
            condition.refused_pushes > before.map_or(0, |before| before.refused_pushes);
        sql.execute(
            "UPDATE collector SET started_ms = ?1, alive_ms = ?2, links_down = ?3,
                 resumed_ms = iif(?4, ?2, resumed_ms), refused_ms = iif(?5, ?2, refused_ms)",
            (
                started,
                now.utc,
                condition.links_down,
                has_resumed,
                has_refused,
            ),
        )?;
        sql.commit()?;
        self.0 = Some(LastHeartbeat {
            at: now,
            started,
            condition,
            moved_back_ms,
        });
        Ok(())
    }
}

/// Returns the latest time in any of [`TIME_COLUMNS`].
pub(crate) fn latest_recorded_time(sql: &Connection) -> Result<Option<Utc>> {
    let each =
        TIME_COLUMNS.map(|(table, column)| format!("SELECT max({column}) AS time FROM {table}"));
    let query = format!("SELECT max(time) FROM ({})", each.join(" UNION ALL "));
    query_one(sql, &query, []).map(|(time,)| time)
}

/// Moves the times that lie in the future into the past, keeping the intervals between them, and
/// returns how far it moved them. Such times arise when the clock is set back while no collector
/// runs.
fn move_future_times_back(sql: &Connection, now: Utc) -> Result<i64> {
    let Some(last) = latest_recorded_time(sql)?.filter(|last| last.since(now) >= MIN_CLOCK_STEP)
    else {
        return Ok(0);
    };
    let distance = last.since(now) + 1;
    shift(sql, now.plus(1)..=last, -distance)?;
    Ok(distance)
}

/// Adds `step` milliseconds to each time in [`TIME_COLUMNS`] that lies within `times`.
fn shift(sql: &Connection, times: RangeInclusive<Utc>, step: i64) -> Result<()> {
    for (table, column) in TIME_COLUMNS {
        let update =
            format!("UPDATE {table} SET {column} = {column} + ? WHERE {column} BETWEEN ? AND ?");
        sql.execute(&update, (step, times.start(), times.end()))?;
    }
    Ok(())
}
