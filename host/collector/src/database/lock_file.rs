//! The lock file beside the database, which shows whether a collector is running and why its last
//! write failed.
//!
//! Neither fact can be stored in the database itself. The collector holds the lock, and keeps the
//! error message in the file.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::Database;
use crate::error::Error;

/// How long to wait for the lock, which `status` takes briefly to see whether it is free.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The fixed length of the file, so that changing the message needs no space on a full disk.
const FILE_BYTES: usize = 512;

/// What the lock file shows about the collector.
#[derive(Debug, Default)]
pub(crate) struct LockState {
    /// Whether a collector holds the lock.
    pub(crate) running: bool,
    /// Why the collector's last write failed, if it did.
    pub(crate) store_error: Option<String>,
}

/// Replaces the error message in the lock file. An empty message means that writing works.
pub(crate) fn write_store_error(lock: &File, message: &str) {
    let mut bytes = Vec::from(message);
    bytes.resize(FILE_BYTES, b' ');
    // If this fails too, `status` still sees that the heartbeat has stopped.
    let _ = lock.write_all_at(&bytes, 0);
}

impl Database {
    /// Reads the lock file. If it does not exist, no collector is running.
    pub(crate) fn lock_state(&self) -> Result<LockState, Error> {
        let path = lock_path(&self.path);
        match File::open(&path).and_then(read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(LockState::default()),
            other => other.map_err(|cause| Error::File { path, cause }),
        }
    }
}

fn read(lock: File) -> io::Result<LockState> {
    match lock.try_lock_shared() {
        Ok(()) => return Ok(LockState::default()),
        Err(TryLockError::Error(cause)) => return Err(cause),
        Err(TryLockError::WouldBlock) => {}
    }
    let mut message = Vec::new();
    lock.take(FILE_BYTES as u64).read_to_end(&mut message)?;
    let message = String::from_utf8_lossy(message.trim_ascii());
    Ok(LockState {
        running: true,
        store_error: (!message.is_empty()).then(|| message.into()),
    })
}

/// Returns the path of the file that a running collector keeps locked.
pub(crate) fn lock_path(database: &Path) -> PathBuf {
    sibling_path(database, ".lock")
}

/// Appends `suffix` to the database's path. Symbolic links are resolved first, as SQLite does when
/// it names the write-ahead log.
pub(crate) fn sibling_path(database: &Path, suffix: &str) -> PathBuf {
    let mut name = fs::canonicalize(database)
        .unwrap_or(database.into())
        .into_os_string();
    name.push(suffix);
    name.into()
}

/// Opens and locks the lock file. The operating system releases the lock when the process ends,
/// however it ends.
pub(crate) fn lock(database: &Path) -> Result<File, Error> {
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
