//! Opens the SQLite file, and migrates its schema to the current version.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::error::{Error, classify_sqlite_error};

/// The SQLite application id, "LICN". It is checked so that another program's database is never
/// written to.
const APPLICATION_ID: u32 = 0x4c49_434e;

/// The schema's migrations. Step `n` goes from version `n` to `n + 1`. A released step never
/// changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];

/// How long a write waits for another program's write to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The page cache of each connection, of which a collector has up to three. An export reads a day's
/// pages once for each node, so it is much faster if they fit.
const CACHE_KIB: i32 = 18_000;

/// The size in bytes to which SQLite truncates the write-ahead log when it starts to reuse it. A
/// log file above this size has therefore grown since the last checkpoint, and is due for another.
pub(crate) const WAL_LIMIT: u64 = 4_000_000;

/// One connection to the collector's database. Any number may be open at once.
pub struct Database {
    pub(crate) sql: Connection,
    pub(crate) path: PathBuf,
}

impl Database {
    /// Opens a database for writing, and creates it if necessary. Each commit is synced to the disk
    /// before it returns.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let mut database = Self::connect_for_writing(path)?;
        database.prepare_for_writing(|_| Ok(()))?;
        Ok(database)
    }

    /// Performs the first half of [`Database::create`], which changes nothing in an existing file.
    pub(crate) fn connect_for_writing(path: &Path) -> Result<Self, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        Ok(Self::connect(path, flags)?.0)
    }

    /// Performs the second half of [`Database::create`]. `then` runs in the migration's
    /// transaction, so an error from it also undoes the migration.
    pub(crate) fn prepare_for_writing(
        &mut self,
        then: impl FnOnce(&Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.sql.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA journal_size_limit = {WAL_LIMIT};"
        ))?;
        self.migrate(then)
    }

    /// Opens a database for reading. A collector may be writing to it at the same time.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::NotFound(path.into()));
        }
        match Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)? {
            (_, 0) => Err(Error::NotOurs(path.into())),
            (database, version) if version < MIGRATIONS.len() => database.migrated_copy(),
            (database, _) => Ok(database),
        }
    }

    /// Returns a temporary copy with the current schema. A reader must leave the file unchanged,
    /// because it may be a backup, or in use by a collector of an earlier release.
    fn migrated_copy(self) -> Result<Self, Error> {
        // SQLite deletes a database without a name when it is closed.
        let mut sql = Connection::open("")?;
        let pause_if_busy = Duration::from_millis(10);
        Backup::new(&self.sql, &mut sql)?.run_to_completion(i32::MAX, pause_if_busy, None)?;
        let mut copy = Self {
            sql,
            path: self.path,
        };
        copy.migrate(|_| Ok(()))?;
        Ok(copy)
    }

    /// Opens a connection, and returns it with the schema's version.
    fn connect(path: &Path, flags: OpenFlags) -> Result<(Self, usize), Error> {
        if path.is_dir() {
            return Err(Error::NotOurs(path.into()));
        }
        // The path gets `./` in front, because SQLite gives special meanings to "", ":memory:" and
        // "file:...", and with some of them it would store nothing on disk.
        let plain = Path::new(".").join(path);
        let sql = Connection::open_with_flags(plain, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        sql.busy_timeout(BUSY_TIMEOUT)?;
        sql.set_prepared_statement_cache_capacity(32);
        let version = version(&sql, path)?;
        sql.pragma_update(None, "cache_size", -CACHE_KIB)?;
        let path = path.into();
        Ok((Self { sql, path }, version))
    }

    fn migrate(
        &mut self,
        then: impl FnOnce(&Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let transaction = self
            .sql
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (step, done) in MIGRATIONS
            .iter()
            .zip(1_u32..)
            .skip(version(&transaction, &self.path)?)
        {
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", done)?;
        }
        then(&transaction)?;
        Ok(transaction.commit()?)
    }
}

/// Returns the schema's version, which is zero in an empty database. It fails for another program's
/// database, or a later release's.
fn version(sql: &Connection, path: &Path) -> Result<usize, Error> {
    let header = sql.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i64, u32, u32)>::try_from(row),
    );
    let path = path.to_owned();
    match header {
        Ok((0, 0, 0)) => Ok(0),
        Ok((id, ..)) if id != i64::from(APPLICATION_ID) => Err(Error::NotOurs(path)),
        Ok((_, found, _)) if found as usize > MIGRATIONS.len() => Err(Error::NewerSchema {
            path,
            found,
            known: MIGRATIONS.len(),
        }),
        Ok((_, found, _)) => Ok(found as usize),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(Error::NotOurs(path))
        }
        Err(error) => Err(classify_sqlite_error(error, &path)),
    }
}
