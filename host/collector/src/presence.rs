//! The lock file beside the database, which shows whether a collector is running and why its last
//! write failed.
//!
//! Neither fact can be stored in the database itself. The collector holds the lock, and keeps the
//! error message in the file.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::writer::lock_path;
use crate::{Database, Error};

/// The fixed length of the file, so that changing the message needs no space on a full disk.
const NOTE_BYTES: usize = 512;

/// What the lock file shows about the collector.
#[derive(Debug, Default)]
pub(crate) struct LockState {
    /// Whether a collector holds the lock.
    pub(crate) running: bool,
    /// Why the collector's last write failed, if it did.
    pub(crate) store_error: Option<String>,
}

/// Replaces the error message in the lock file. An empty message means that writing works.
pub(crate) fn write_store_error(lock: &File, note: &str) {
    let mut bytes = Vec::from(note);
    bytes.resize(NOTE_BYTES, b' ');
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
    let mut note = Vec::new();
    lock.take(NOTE_BYTES as u64).read_to_end(&mut note)?;
    let note = String::from_utf8_lossy(note.trim_ascii());
    Ok(LockState {
        running: true,
        store_error: (!note.is_empty()).then(|| note.into()),
    })
}
