//! Tracks which reading of each stream is the latest.
//!
//! No single sort order gives the answer. The order of arrival is wrong for resent readings, that
//! of sample times after a clock has been wrong, and that of numbers after a board has been
//! replaced. So the choice is made as each reading arrives, and a wrong choice lasts only until the
//! next good reading.
//!
//! A node's final health report under a previous declaration lists its previous streams, not the
//! current ones. Such a report counts as the latest only while there is no ordinary report.

use icn_dsme::{HEALTH_STREAM, NodeHealth};
use rusqlite::{Connection, OptionalExtension, Result};

use super::query_one;
use crate::reading::Row;
use crate::time::Utc;

/// The latest reading of a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LatestReading {
    /// The id of its row in `samples`.
    pub(crate) id: i64,
    pub(crate) number: u32,
    /// Its sample time as it is stored.
    pub(crate) stored_time: Utc,
    /// Its sample time, shifted by any step that the host's clock has made since it arrived.
    pub(crate) time: Utc,
}

impl LatestReading {
    /// Looks up the latest reading of a stream.
    pub(crate) fn of(sql: &Connection, stream: i64) -> Result<Option<Self>> {
        // `latest_ms` is the arrival time shifted by any clock step, so subtracting the reading's
        // age at arrival gives the shifted sample time.
        let chosen = "SELECT samples.id, number, sampled_ms,
                             latest_ms - max(0, received_ms - sampled_ms)
                      FROM streams JOIN samples ON samples.id = latest WHERE streams.id = ?";
        // Users may delete rows from `samples`, including the chosen one. The highest number is
        // then used.
        let highest = "SELECT id, number, sampled_ms, sampled_ms FROM samples
                       WHERE stream = ? ORDER BY number DESC LIMIT 1";
        for query in [chosen, highest] {
            if let Some((id, number, stored_time, time)) =
                query_one(sql, query, [stream]).optional()?
            {
                return Ok(Some(Self {
                    id,
                    number,
                    stored_time,
                    time,
                }));
            }
        }
        Ok(None)
    }

    /// Returns whether `row` is later than this reading, by its number or by its sample time.
    fn is_displaced_by(&self, sql: &Connection, row: &Row) -> Result<bool> {
        if row.stream == HEALTH_STREAM {
            let (raw,): (Vec<u8>,) =
                query_one(sql, "SELECT raw FROM samples WHERE id = ?", [self.id])?;
            let is_closing = NodeHealth::closes_previous(&raw);
            if is_closing != NodeHealth::closes_previous(&row.value.raw) {
                return Ok(is_closing);
            }
        }
        // A reading without a plausible timestamp is given its arrival time as its sample time,
        // however old it is. Such a time must not make it the latest.
        let has_own_time = !row.estimated || row.sampled < row.received;
        Ok(row.number >= self.number || (has_own_time && row.sampled > self.time))
    }
}

/// Makes `row` its stream's latest reading if it displaces the current one. Call this directly
/// after inserting `row` into `samples`.
pub(crate) fn update(sql: &Connection, stream: i64, row: &Row) -> Result<()> {
    let id = sql.last_insert_rowid();
    let is_latest = match LatestReading::of(sql, stream)? {
        Some(latest) => latest.is_displaced_by(sql, row)?,
        None => true,
    };
    if is_latest {
        sql.prepare_cached("UPDATE streams SET latest = ?, latest_ms = ? WHERE id = ?")?
            .execute((id, row.received, stream))?;
    }
    Ok(())
}
