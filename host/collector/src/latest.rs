//! Which of a stream's readings is the latest.
//!
//! No single order gives the answer. Readings arrive out of order when they are resent, their times
//! are out of order when a clock has been wrong, and their numbers may be when a board has been
//! replaced. So the choice is made as each reading arrives, and any one wrong reading is displaced
//! by the next right one.
//!
//! A health report that closes a former declaration does not list the node's present streams. It is
//! the latest only while there is no ordinary report.

use icn_dsme::{HEALTH_STREAM, NodeHealth};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::database::query_one;
use crate::{Row, Utc};

/// The latest reading of a stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LatestReading {
    /// Its row in `samples`.
    pub(crate) id: i64,
    pub(crate) number: u32,
    /// Its sample time as it is stored.
    pub(crate) stored_time: Utc,
    /// Its sample time by the host's clock as that is now, which differs after a clock step.
    pub(crate) time: Utc,
}

impl LatestReading {
    pub(crate) fn of(sql: &Connection, stream: i64) -> Result<Option<Self>> {
        let chosen = "SELECT samples.id, number, sampled_ms,
                             latest_ms - max(0, received_ms - sampled_ms)
                      FROM streams JOIN samples ON samples.id = latest WHERE streams.id = ?";
        // Users may delete rows from `samples`, the chosen one included.
        let highest = "SELECT id, number, sampled_ms, sampled_ms FROM samples
                       WHERE stream = ? ORDER BY number DESC LIMIT 1";
        for query in [chosen, highest] {
            if let Some((id, number, stored_time, time)) = query_one(sql, query, [stream]).optional()? {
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

    fn is_displaced_by(&self, sql: &Connection, row: &Row) -> Result<bool> {
        if row.stream == HEALTH_STREAM {
            let (raw,): (Vec<u8>,) = query_one(sql, "SELECT raw FROM samples WHERE id = ?", [self.id])?;
            let is_closing = NodeHealth::closes_previous(&raw);
            if is_closing != NodeHealth::closes_previous(&row.value.raw) {
                return Ok(is_closing);
            }
        }
        // A reading without a believable stamp bears the time of its arrival, however old it is.
        let has_own_time = !row.estimated || row.sampled < row.received;
        Ok(row.number >= self.number || (has_own_time && row.sampled > self.time))
    }
}

/// Makes the row that was just inserted into `samples` its stream's latest, if it is.
pub(crate) fn update(sql: &Connection, stream: i64, row: &Row) -> Result<()> {
    let id = sql.last_insert_rowid();
    let is_latest = match LatestReading::of(sql, stream)? {
        Some(newest) => newest.is_displaced_by(sql, row)?,
        None => true,
    };
    if is_latest {
        sql.prepare_cached("UPDATE streams SET latest = ?, latest_ms = ? WHERE id = ?")?
            .execute((id, row.received, stream))?;
    }
    Ok(())
}
