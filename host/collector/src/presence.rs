//! How `status` learns whether a collector runs, and why it cannot write if it cannot.
//!
//! Neither can go through the database, so both go through the lock file beside it. The collector
//! holds the lock, and keeps the cause of its last failed write in the file.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::writer::lock_path;
use crate::{Database, Error};

/// The note always has this length, so that changing it needs no space on a full disk.
const NOTE_BYTES: usize = 512;

#[derive(Debug, Default)]
pub(crate) struct LockState {
    pub(crate) running: bool,
    /// Why the collector's last write failed, if it did.
    pub(crate) store_error: Option<String>,
}

/// Replaces the note in the lock file. An empty one says that all is well.
pub(crate) fn write_store_error(lock: &File, note: &str) {
    let mut bytes = Vec::from(note);
    bytes.resize(NOTE_BYTES, b' ');
    // If this fails too, `status` still sees that the heartbeat has stopped.
    let _ = lock.write_all_at(&bytes, 0);
}

impl Database {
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
