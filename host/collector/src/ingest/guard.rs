//! Checks that writes really reach the files to which the database's path leads.
//!
//! SQLite keeps writing to a file that has been deleted or replaced. So a write counts as done only
//! if the database's path still leads to the same files afterwards.
//!
//! SQLite does not notice either when the main file is overwritten. Commits go only to the
//! write-ahead log, and the writer runs the checkpoints itself, so a change to the main file at any
//! other time must be another program's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rusqlite::config::DbConfig;

use crate::database::lock_file::{lock_path, sibling_path};
use crate::database::{Database, WAL_LIMIT, query_one};
use crate::error::{Error, classify_sqlite_error};

/// How many of the newest samples are read back after a checkpoint. It is more than a log of
/// [`WAL_LIMIT`] bytes usually holds, so that some of them lie in pages that were not just written.
const SAMPLES_READ_BACK: i64 = 50_000;

/// A file's device and inode, or `None` if the file does not exist.
type FileId = Option<(u64, u64)>;

/// A file's length and modification time, or `None` if the file does not exist.
type FileVersion = Option<(u64, SystemTime)>;

/// A connection for writing, whose files are checked around each write.
pub(crate) struct GuardedDatabase {
    database: Database,
    /// The main file, the write-ahead log and the lock file, as they were at the start.
    files: [(PathBuf, FileId); 3],
    /// The version of the main file when it was last checked.
    version: FileVersion,
    /// The highest sample id after the last write.
    last_id: i64,
}

impl GuardedDatabase {
    /// Takes over the database's checkpoints, and records the present state of its files.
    pub(crate) fn new(database: Database) -> Result<Self, Error> {
        (database.sql).execute_batch("PRAGMA wal_autocheckpoint = 0")?;
        let path = &database.path;
        let files = [path.clone(), sibling_path(path, "-wal"), lock_path(path)];
        Ok(Self {
            files: files.map(|path| (path.clone(), file_id(&path))),
            version: file_version(path),
            last_id: last_id(&database)?,
            database,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.database.path
    }

    /// Runs `work`, checks the files before and after it, and runs a checkpoint if the log has
    /// grown too long.
    pub(crate) fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.check_files()?;
        let done = work(&mut self.database);
        self.check_files()?;
        self.last_id = last_id(&self.database)?;
        let [_, (log, _), _] = &self.files;
        if file_version(log).is_some_and(|(length, _)| length > WAL_LIMIT) {
            // A passive checkpoint waits for no reader. Whatever it cannot copy stays in the log
            // until the next write.
            let _ = (self.database.sql).execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            self.check_after_checkpoint()?;
        }
        done
    }

    /// Moves the whole write-ahead log into the main file.
    pub(super) fn checkpoint(&mut self) -> Result<(), Error> {
        let done = (self.database.sql).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.check_after_checkpoint()?;
        Ok(done?)
    }

    /// Accepts a change to the main file as our own checkpoint's if the samples can still be read
    /// back. Only if they cannot is the whole database checked, because that is too slow to do
    /// after every checkpoint.
    pub(crate) fn check_after_checkpoint(&mut self) -> Result<(), Error> {
        let version = file_version(&self.database.path);
        let has_contents = version.is_some_and(|(length, _)| length > 0);
        if version != self.version && has_contents && self.can_read_back_samples().unwrap_or(false)
        {
            self.version = version;
        }
        self.check_files()
    }

    /// Reads the oldest sample and the newest ones from the disk, and returns whether none has been
    /// lost from the end. A file that was cut short or overwritten during a checkpoint fails this
    /// test, because it lacks the pages that the checkpoint did not write.
    fn can_read_back_samples(&self) -> rusqlite::Result<bool> {
        let sql = &self.database.sql;
        sql.execute_batch("PRAGMA shrink_memory")?;
        let query = "SELECT (SELECT min(id) FROM samples), count(*)
                     FROM samples NOT INDEXED WHERE id > ?";
        let _: (Option<i64>, i64) = query_one(sql, query, [self.last_id - SAMPLES_READ_BACK])?;
        Ok(last_id(&self.database)? >= self.last_id)
    }

    /// Fails if the database has been deleted, moved, replaced or overwritten.
    pub(crate) fn check_files(&mut self) -> Result<(), Error> {
        self.check_paths()?;
        let version = file_version(&self.database.path);
        if version != self.version {
            // If the file was overwritten, the log belongs to the old contents and must not be
            // applied to it on closing.
            let sql = &self.database.sql;
            sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            self.check_contents(version)?;
            sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            self.version = version;
        }
        Ok(())
    }

    /// Fails if one of the paths now leads to another file, or to none.
    fn check_paths(&self) -> Result<(), Error> {
        let Some((path, _)) = self.files.iter().find(|(path, id)| file_id(path) != *id) else {
            return Ok(());
        };
        // A last checkpoint moves the log into the original main file, wherever that now is. It
        // also empties the log, which would otherwise be applied to the file that has taken its
        // place. The same error is returned whether or not the checkpoint succeeds.
        let _ = (self.database.sql).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        Err(Error::Replaced(path.clone()))
    }

    /// Checks the main file after another program has written to it. That is harmless if it used
    /// SQLite, as when it deletes old rows, but not if it copied something over the file.
    fn check_contents(&self, version: FileVersion) -> Result<(), Error> {
        let replaced = || Error::Replaced(self.database.path.clone());
        version
            .filter(|&(length, _)| length > 0)
            .ok_or_else(replaced)?;
        self.database.sql.execute_batch("PRAGMA shrink_memory")?;
        check_integrity(&self.database, "PRAGMA integrity_check(1)")?;
        let is_whole = last_id(&self.database).is_ok_and(|id| id >= self.last_id);
        is_whole.then_some(()).ok_or_else(replaced)
    }
}

/// Runs one of SQLite's checks of the whole database.
pub(super) fn check_integrity(database: &Database, pragma: &str) -> Result<(), Error> {
    let path = &database.path;
    let verdict = database
        .sql
        .query_row(pragma, [], |row| row.get::<_, String>(0));
    match verdict
        .map_err(|error| classify_sqlite_error(error, path))?
        .as_str()
    {
        "ok" => Ok(()),
        fault => Err(Error::Damaged {
            path: path.clone(),
            fault: fault.lines().last().unwrap_or_default().into(),
        }),
    }
}

/// Returns the highest id that a sample has ever had. Deleting rows does not lower it.
fn last_id(database: &Database) -> rusqlite::Result<i64> {
    let query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'samples'";
    query_one(&database.sql, query, []).map(|(id,)| id)
}

fn file_id(path: &Path) -> FileId {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

fn file_version(path: &Path) -> FileVersion {
    let metadata = fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
