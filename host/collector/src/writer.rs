//! Gives the collector exclusive write access to its database, and checks that writes really reach
//! it.
//!
//! SQLite keeps writing to a file that has been deleted or replaced. So a write counts as done only
//! if the database's path still leads to the same files afterwards.
//!
//! SQLite does not notice either when the main file is overwritten. Commits go only to the
//! write-ahead log, and the writer runs the checkpoints itself, so a change to the main file at any
//! other time must be another program's.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use rusqlite::config::DbConfig;
use tracing::warn;

use crate::database::{WAL_LIMIT, damage_or_failure, query_one, shell_word};
use crate::heartbeat::{ClockSample, Condition, Heartbeat};
use crate::presence::write_store_error;
use crate::quarantine::Quarantine;
use crate::{Arrival, Database, DeviceList, Error, Origin, Outcome, Receipt};

/// How long to wait for the lock, which `status` takes briefly to see whether it is free.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// How many of the newest samples are read back after a checkpoint. It is more than a log of
/// [`WAL_LIMIT`] bytes usually holds, so that some of them lie in pages that were not just written.
const SAMPLES_READ_BACK: i64 = 50_000;

/// A file's device and inode, or `None` if the file does not exist.
type FileId = Option<(u64, u64)>;

/// A file's length and modification time, or `None` if the file does not exist.
type FileVersion = Option<(u64, SystemTime)>;

/// The one connection that stores readings in a database.
pub(crate) struct Writer {
    database: Database,
    /// The main file, the write-ahead log and the lock file, as they were at the start.
    files: [(PathBuf, FileId); 3],
    /// The version of the main file when it was last checked.
    version: FileVersion,
    /// The highest sample id after this writer's last write.
    last_id: i64,
    lock: File,
    heartbeat: Heartbeat,
    pub(crate) quarantine: Quarantine,
    /// The device lists that the next heartbeat will store, by site.
    pub(crate) new_lists: BTreeMap<String, Option<DeviceList>>,
    /// Why the last batch failed. It is kept apart from `heartbeat_error`, because on a nearly full
    /// disk one kind of write may succeed while the other fails.
    batch_error: Option<String>,
    heartbeat_error: Option<String>,
}

impl Writer {
    /// Opens and locks the database. It fails if the database is in use or damaged, or has another
    /// origin and `adopt` is not set.
    pub(crate) fn open(path: &Path, origin: &Origin, adopt: bool) -> Result<Self, Error> {
        let mut database = Database::connect_for_writing(path)?;
        let lock = lock(path)?;
        write_store_error(&lock, "");
        check(&database, "PRAGMA quick_check(1)")?;
        database.prepare_for_writing(|sql| origin.claim(sql, path, adopt))?;
        (database.sql).execute_batch("PRAGMA wal_autocheckpoint = 0")?;
        let files = [path.into(), beside(path, "-wal"), lock_path(path)];
        Ok(Self {
            files: files.map(|path| (path.clone(), file_id(&path))),
            version: file_version(path),
            last_id: last_id(&database)?,
            database,
            lock,
            heartbeat: Heartbeat::default(),
            quarantine: Quarantine::default(),
            new_lists: BTreeMap::new(),
            batch_error: None,
            heartbeat_error: None,
        })
    }

    /// Stores arrivals. It returns receipts only once they are in the files that the database's
    /// path leads to.
    pub(crate) fn store(
        &mut self,
        arrivals: &[Arrival],
        condition: Condition,
    ) -> Result<Vec<Receipt>, Error> {
        self.write_heartbeat(condition)?;
        let stored = self.with_quarantine(|it, database| it.store(database, arrivals));
        self.note_errors(stored.as_ref().err().map(Error::to_string), None);
        let receipts = stored?;
        for receipt in &receipts {
            if let Outcome::Conflict(row) = &receipt.outcome {
                warn!(
                    "{} came again as another reading; `lora-icn export --conflicts --db {}` has it",
                    row.name,
                    shell_word(&self.database.path)
                );
            }
        }
        Ok(receipts)
    }

    /// Performs one step of the quarantine's review. Returns `None` if no review is in progress, or
    /// if the step failed and must be tried again.
    pub(crate) fn review_quarantine(&mut self) -> Option<Vec<Receipt>> {
        let is_due = self.quarantine.is_reviewing();
        is_due.then(|| self.with_quarantine(Quarantine::review).ok())?
    }

    fn with_quarantine(
        &mut self,
        work: impl FnOnce(&mut Quarantine, &mut Database) -> Result<Vec<Receipt>, Error>,
    ) -> Result<Vec<Receipt>, Error> {
        let mut quarantine = std::mem::take(&mut self.quarantine);
        let done = self.write(|database| work(&mut quarantine, database));
        self.quarantine = quarantine;
        done
    }

    /// Writes the heartbeat if it is due, and any new device lists.
    pub(crate) fn write_heartbeat(&mut self, condition: Condition) -> Result<(), Error> {
        let (now, mut heartbeat) = (ClockSample::now(), self.heartbeat);
        if !heartbeat.is_due(now, condition) && self.new_lists.is_empty() {
            return Ok(());
        }
        let mut lists = std::mem::take(&mut self.new_lists);
        let done = self.write(|database| {
            heartbeat.write(database, now, condition)?;
            while let Some(entry) = lists.first_entry() {
                database.store_list(entry.key(), entry.get().as_ref(), now.utc)?;
                entry.remove();
            }
            Ok(())
        });
        (self.heartbeat, self.new_lists) = (heartbeat, lists);
        self.note_errors(
            self.batch_error.clone(),
            done.as_ref().err().map(Error::to_string),
        );
        done
    }

    /// Records the errors of the last batch and heartbeat, and shows one of them in the lock file.
    fn note_errors(&mut self, of_batch: Option<String>, of_beat: Option<String>) {
        if (&of_batch, &of_beat) != (&self.batch_error, &self.heartbeat_error) {
            let note = of_beat.as_ref().or(of_batch.as_ref());
            write_store_error(&self.lock, note.map_or("", String::as_str));
            (self.batch_error, self.heartbeat_error) = (of_batch, of_beat);
        }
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

    /// Records that the collector has stopped, and moves the whole log into the main file.
    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        let stopped = "UPDATE collector SET alive_ms = NULL";
        self.write(|database| Ok(database.sql.execute_batch(stopped)?))?;
        let done = (self.database.sql).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.check_after_checkpoint()?;
        Ok(done?)
    }

    /// Accepts a change to the main file as the checkpoint's own if the samples can still be read.
    /// Otherwise it checks the whole database, which would take too long after every checkpoint.
    pub(crate) fn check_after_checkpoint(&mut self) -> Result<(), Error> {
        let version = file_version(&self.database.path);
        let has_contents = version.is_some_and(|(length, _)| length > 0);
        if version != self.version && has_contents && self.reads_back().unwrap_or(false) {
            self.version = version;
        }
        self.check_files()
    }

    /// Reads the oldest sample and the newest ones from the disk. If the file was cut short or
    /// overwritten during a checkpoint, it lacks the pages that the checkpoint did not write.
    fn reads_back(&self) -> rusqlite::Result<bool> {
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
        // This completes the old main file, wherever it now is. It also empties the log, which
        // would otherwise be applied to the file that has taken its place. A failure changes nothing.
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
        check(&self.database, "PRAGMA integrity_check(1)")?;
        let is_whole = last_id(&self.database).is_ok_and(|id| id >= self.last_id);
        is_whole.then_some(()).ok_or_else(replaced)
    }
}

/// Returns the path of the file that a running collector keeps locked.
pub(crate) fn lock_path(database: &Path) -> PathBuf {
    beside(database, ".lock")
}

/// Appends `suffix` to the database's path. Symbolic links are resolved first, as SQLite does when
/// it names the write-ahead log.
fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = fs::canonicalize(database)
        .unwrap_or(database.into())
        .into_os_string();
    name.push(suffix);
    name.into()
}

/// Opens and locks the lock file. The operating system releases the lock when the process ends,
/// however it ends.
fn lock(database: &Path) -> Result<File, Error> {
    let (path, start) = (lock_path(database), Instant::now());
    let failed = |cause: io::Error| Error::File {
        path: path.clone(),
        cause,
    };
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path);
    let file = file.map_err(failed)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) if start.elapsed() >= LOCK_TIMEOUT => {
                return Err(Error::InUse(database.into()));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_TIMEOUT / 20),
        }
    }
}

/// Runs one of SQLite's checks of the whole database.
fn check(database: &Database, pragma: &str) -> Result<(), Error> {
    let path = &database.path;
    let verdict = database
        .sql
        .query_row(pragma, [], |row| row.get::<_, String>(0));
    match verdict
        .map_err(|error| damage_or_failure(error, path))?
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
