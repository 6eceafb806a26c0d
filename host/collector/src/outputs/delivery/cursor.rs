//! Stores each queued output's cursor and state in the table `outputs`.
//!
//! The stored readings are every output's queue, so an outage of any length costs no memory.

use std::path::Path;

use rusqlite::config::DbConfig;

use crate::database::{Database, query_one};
use crate::error::Error;
use crate::reading::row::{self, Row};
use crate::time::Utc;

/// One output's own connection to the database, and its row in the table `outputs`.
pub(super) struct CursorStore {
    database: Database,
    name: &'static str,
}

impl CursorStore {
    /// Marks the output as starting. It continues where it left off, or on its first run with the
    /// next reading to arrive. With `from`, it goes back to the readings received since that time.
    pub(super) fn start(
        path: &Path,
        name: &'static str,
        target: &str,
        from: Option<Utc>,
    ) -> Result<Self, Error> {
        let database = Database::create(path)?;
        let sql = &database.sql;
        // A cursor update that is lost in a power cut only causes some messages to be repeated.
        // Checkpoints are left to the writer, which must be able to tell its own changes to the
        // main file from another program's.
        sql.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        sql.execute(
            "INSERT INTO outputs (name, target, cursor, state, since_ms)
             VALUES (?1, ?2, (SELECT coalesce(max(id), 0) FROM samples), 'starting', ?3)
             ON CONFLICT DO UPDATE SET target = ?2, state = 'starting', error = NULL, since_ms = ?3",
            (name, target, Utc::now()),
        )?;
        if let Some(from) = from {
            sql.execute(
                "UPDATE outputs SET cursor = coalesce(
                     (SELECT id - 1 FROM samples WHERE received_ms >= ?2 ORDER BY id LIMIT 1),
                     (SELECT max(id) FROM samples), 0)
                 WHERE name = ?1",
                (name, from),
            )?;
        }
        Ok(Self { database, name })
    }

    /// Returns the id of the last row that the output's server has accepted.
    pub(super) fn cursor(&self) -> Result<i64, Error> {
        let query = "SELECT cursor FROM outputs WHERE name = ?";
        let (cursor,) = query_one(&self.database.sql, query, [self.name])?;
        Ok(cursor)
    }

    /// Returns up to `limit` of the rows that follow `cursor`, in order of arrival.
    pub(super) fn rows_after(&self, cursor: i64, limit: u16) -> Result<Vec<Row>, Error> {
        let query = format!(
            "{} WHERE samples.id > ? ORDER BY samples.id LIMIT ?",
            row::select("samples")
        );
        let mut query = self.database.sql.prepare_cached(&query)?;
        let rows = query.query_map((cursor, limit), Row::from_sql)?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Records that the output works, and that its server has accepted every row up to `cursor`.
    pub(super) fn record_success(&self, cursor: i64) -> Result<(), Error> {
        let mut update = self.database.sql.prepare_cached(
            "UPDATE outputs SET cursor = ?2, state = 'well', error = NULL,
                                since_ms = iif(state = 'well', since_ms, ?3)
             WHERE name = ?1",
        )?;
        update.execute((self.name, cursor, Utc::now()))?;
        Ok(())
    }

    /// Records that the output is failing, and why.
    pub(super) fn record_failure(&self, error: &str) -> Result<(), Error> {
        self.database.sql.execute(
            "UPDATE outputs SET state = 'failing', error = ?2,
                                since_ms = iif(state = 'failing', since_ms, ?3)
             WHERE name = ?1",
            (self.name, error, Utc::now()),
        )?;
        Ok(())
    }
}

impl Database {
    /// Marks every output as off. A collector does this before it starts the outputs that it is
    /// configured with.
    pub(crate) fn switch_outputs_off(&mut self) -> Result<(), Error> {
        self.sql.execute(
            "UPDATE outputs SET state = 'off', error = NULL, since_ms = ? WHERE state != 'off'",
            [Utc::now()],
        )?;
        Ok(())
    }
}
