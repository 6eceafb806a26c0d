//! The collector's errors. Each message names the cause and a remedy.

use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

/// Why the database cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no file at this path.
    #[error(
        "there is no database at {0}; `lora-icn collect --db {word}` makes one, \
         or name yours with --db",
        word = shell_word(.0)
    )]
    NotFound(PathBuf),
    /// The file is not a collector's database.
    #[error("{0} is not a database of `lora-icn collect`; name another file with --db")]
    NotOurs(PathBuf),
    /// The database was written by a later release.
    #[error(
        "{path} has schema version {found}, and this program knows only up to {known}; \
         upgrade lora-icn"
    )]
    NewerSchema {
        /// The database's path.
        path: PathBuf,
        /// The version of its schema.
        found: u32,
        /// The highest version that this release knows.
        known: usize,
    },
    /// An export names a node or stream that the database does not have.
    #[error(
        "no {what} \"{name}\" in the database; `lora-icn status` lists what it holds, \
         so run `lora-icn status --db {word}`",
        word = shell_word(.path)
    )]
    UnknownName {
        /// Either "node" or "stream".
        what: &'static str,
        /// The name that was asked for.
        name: String,
        /// The database's path.
        path: PathBuf,
    },
    /// Another collector holds the database's lock.
    #[error("another collector is using {0}; stop it first, or give it a further --via")]
    InUse(PathBuf),
    /// SQLite has found the file to be corrupt.
    #[error(
        "{path} is damaged ({fault}); move it away with its -wal and -shm files, and restore a \
         backup or start anew. The nodes then resend what their logs still hold"
    )]
    Damaged {
        /// The database's path.
        path: PathBuf,
        /// SQLite's description of the damage.
        fault: String,
    },
    /// This file of the database was deleted, moved or overwritten while the collector ran.
    #[error(
        "{0} was deleted, moved or replaced while the collector ran. Gateways and nodes keep their \
         readings until a collector is started again"
    )]
    Replaced(PathBuf),
    /// The lock file cannot be opened or locked.
    #[error("cannot use {path}: {cause}; check that this user may write in its folder")]
    File {
        /// The lock file's path.
        path: PathBuf,
        /// The operating system's error.
        cause: std::io::Error,
    },
    /// The database holds readings of another origin than this collector's.
    #[error("{path} {reason}")]
    Origin {
        /// The database's path.
        path: PathBuf,
        /// How the origins differ.
        reason: OriginError,
    },
    /// The output with this name reads from the database, and the collector has none.
    #[error("the {0} output needs a database; give --db")]
    OutputNeedsDatabase(&'static str),
    /// SQLite reported any other error.
    #[error("SQLite: {0}{remedy}", remedy = remedy(.0))]
    Sqlite(rusqlite::Error),
    /// An export or a reply could not be written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Returns whether the error lies in what the user named, as opposed to a failure at run time.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code() == Some(ErrorCode::CannotOpen),
            Self::Io(_) | Self::Replaced(_) => false,
            _ => true,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// Quotes a path for a command line that a message suggests.
pub(crate) fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let folder = if text.starts_with('-') { "./" } else { "" };
    format!("{folder}{}", shlex::try_quote(&text).unwrap_or_default())
}

/// Returns the advice to append to an SQLite error.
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

/// Why a collector may not use a database. Each message is meant to follow the database's path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OriginError {
    /// The collector runs a trial, and the database belongs to this real site.
    #[error(
        "belongs to the real site {0}, so it takes no unverified or simulated readings; \
         give --trust that site's folder, or name another file with --db"
    )]
    Real(String),
    /// The collector serves a real site, and the database holds a trial's readings.
    #[error(
        "holds a trial's readings, which are unverified or simulated; name another file with --db, \
         or add --adopt to keep them beside the real ones"
    )]
    Trial,
    /// The database belongs to a site with this name and another key.
    #[error(
        "holds the readings of another site called {0}, which has another key; name another file \
         with --db, or add --adopt if this site succeeds that one"
    )]
    OtherKey(String),
    /// The collector runs a trial, and the database has readings of this site from a release that
    /// recorded no origin.
    #[error(
        "holds readings of the site {0} from an earlier release, which may be real; \
         give --trust that site's folder, or add --adopt if they come from a trial"
    )]
    Unrecorded(String),
}

/// Converts an SQLite error, and reports corruption as [`Error::Damaged`], which has a remedy of
/// its own.
pub(crate) fn classify_sqlite_error(error: rusqlite::Error, path: &Path) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::Damaged {
            path: path.into(),
            fault: error.to_string(),
        },
        _ => error.into(),
    }
}
