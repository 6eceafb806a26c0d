//! Opening the SQLite file, and bringing its schema up to date.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, Params, TransactionBehavior};

/// "LICN", in the file's header, so that another program's database is never written to.
const APPLICATION_ID: u32 = 0x4c49_434e;

/// Step `n` takes the schema from version `n` to `n + 1`. A released step never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql")];

/// How long a write waits for another program's write to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// For each connection; a collector has up to three. An export goes through a day's pages once for
/// each node, so it is much faster if they fit.
const CACHE_KIB: i32 = 18_000;

/// Why the database cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "there is no database at {0}; `lora-icn collect --db {0}` makes one, \
         or name yours with --db"
    )]
    Absent(PathBuf),
    #[error("{0} is not a database of `lora-icn collect`; name another file with --db")]
    Foreign(PathBuf),
    #[error(
        "{path} has schema version {found}, and this program knows only up to {known}; \
         upgrade lora-icn",
        known = MIGRATIONS.len()
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("no {what} \"{name}\" in the database; `lora-icn status` lists what it holds")]
    Unknown { what: &'static str, name: String },
    #[error("SQLite: {0}{remedy}", remedy = remedy(.0))]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Output(#[from] std::io::Error),
}

impl Error {
    /// Whether the user named the wrong thing, as opposed to something having failed.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code() == Some(ErrorCode::CannotOpen),
            Self::Output(_) => false,
            _ => true,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

fn remedy(error: &rusqlite::Error) -> &'static str {
    if matches!(error, rusqlite::Error::FromSqlConversionFailure(..)) {
        return "; the database is damaged or from a later release: restore a backup, or upgrade";
    }
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "; free some space on its disk",
        Some(ErrorCode::SystemIoFailure) => "; check that its disk works and has space",
        Some(ErrorCode::DatabaseBusy) => "; end the other program's write transaction",
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            "; check that its folder exists and that this user may write there"
        }
        Some(ErrorCode::DatabaseCorrupt) => "; restore it from a backup",
        _ => "",
    }
}

/// One connection to the collector's database. Any number may be open at once.
pub struct Database {
    pub(crate) sql: Connection,
}

impl Database {
    /// Opens a database for writing, making it if there is none. A commit is on the disk before it
    /// returns.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let (mut database, version) = Self::connect(path, flags)?;
        database.sql.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA journal_size_limit = 16000000;",
        )?;
        if version < MIGRATIONS.len() {
            database.migrate(path)?;
        }
        Ok(database)
    }

    /// Opens a database for reading, also while a collector writes to it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::Absent(path.into()));
        }
        match Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)? {
            (_, 0) => Err(Error::Foreign(path.into())),
            (database, _) => Ok(database),
        }
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<(Self, usize), Error> {
        if path.is_dir() {
            return Err(Error::Foreign(path.into()));
        }
        // SQLite gives "", ":memory:" and "file:..." meanings of their own, some of which keep nothing.
        let plain = Path::new(".").join(path);
        let sql = Connection::open_with_flags(plain, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        sql.busy_timeout(LOCK_PATIENCE)?;
        sql.set_prepared_statement_cache_capacity(32);
        let version = version(&sql, path)?;
        sql.pragma_update(None, "cache_size", -CACHE_KIB)?;
        Ok((Self { sql }, version))
    }

    fn migrate(&mut self, path: &Path) -> Result<(), Error> {
        let transaction = self
            .sql
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        for step in &MIGRATIONS[version(&transaction, path)?..] {
            transaction.execute_batch(step)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        Ok(transaction.commit()?)
    }
}

/// The schema's version, which is zero in an empty database.
fn version(sql: &Connection, path: &Path) -> Result<usize, Error> {
    let header = sql.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i64, u32, u32)>::try_from(row),
    );
    let path = path.into();
    match header {
        Ok((0, 0, 0)) => Ok(0),
        Ok((id, ..)) if id != i64::from(APPLICATION_ID) => Err(Error::Foreign(path)),
        Ok((_, found, _)) if found as usize > MIGRATIONS.len() => Err(Error::Newer { path, found }),
        Ok((_, found, _)) => Ok(found as usize),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(Error::Foreign(path))
        }
        Err(error) => Err(error.into()),
    }
}

/// Every row of a query, as tuples.
pub(crate) fn all<T>(sql: &Connection, query: &str, params: impl Params) -> rusqlite::Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    sql.prepare_cached(query)?
        .query_map(params, |row| row.try_into())?
        .collect()
}

/// The first row of a query, as a tuple.
pub(crate) fn one<T>(sql: &Connection, query: &str, params: impl Params) -> rusqlite::Result<T>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    sql.prepare_cached(query)?
        .query_row(params, |row| row.try_into())
}
