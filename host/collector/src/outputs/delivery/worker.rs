//! The thread that feeds one queued output from the database, and retries when it fails.
//!
//! The cursor moves only when the output has accepted a whole batch, so a failure repeats at most
//! one batch.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tracing::{info, warn};

use super::IDLE_TIMEOUT;
use super::cursor::CursorStore;
use crate::counters::OutputCounters;
use crate::error::Error;
use crate::outputs::{Output, Queue};

/// The pause after a failure. It doubles with each further one, up to [`MAX_BACKOFF`].
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// One queued output, and its position in the database.
pub(super) struct Worker<O> {
    output: O,
    queue: Queue,
    store: CursorStore,
    /// The id of the last row that the output has accepted.
    cursor: i64,
    /// The id of the last row that has been sent. After a failure, the rows up to it are sent one
    /// at a time. Otherwise a row that the server keeps refusing would cause the rows before it in
    /// its batch to be repeated for ever.
    sent: i64,
    /// Why the last attempt failed, so that the same warning is not logged again.
    failure: Option<String>,
    counters: Arc<OutputCounters>,
}

impl<O: Output> Worker<O> {
    /// Marks the output as starting in the database, and loads its cursor.
    pub(super) fn new(
        output: O,
        queue: Queue,
        database: &Path,
        counters: Arc<OutputCounters>,
    ) -> Result<Self, Error> {
        let store =
            CursorStore::start(database, queue.name, &output.target(), output.replay_from())?;
        Ok(Self {
            output,
            queue,
            cursor: store.cursor()?,
            store,
            sent: 0,
            failure: None,
            counters,
        })
    }

    /// Sends rows until the sender of `commits`, which signals each commit, is dropped.
    pub(super) fn run(mut self, commits: &Receiver<()>) {
        let (mut backoff, mut must_probe) = (MIN_BACKOFF, true);
        loop {
            match self.send_batch(must_probe) {
                Err(error) => {
                    self.record_failure(error.to_string());
                    thread::sleep(backoff);
                    (backoff, must_probe) = (MAX_BACKOFF.min(2 * backoff), true);
                }
                Ok(true) => (backoff, must_probe) = (MIN_BACKOFF, false),
                Ok(false) => match commits.recv_timeout(IDLE_TIMEOUT) {
                    Ok(()) => {}
                    Err(RecvTimeoutError::Timeout) => self.output.handle_idle(),
                    Err(RecvTimeoutError::Disconnected) => return,
                },
            }
        }
    }

    /// Sends the next batch, and returns false if there was nothing to do. With `must_probe`, the
    /// output is called even if there are no rows.
    fn send_batch(&mut self, must_probe: bool) -> Result<bool, Error> {
        let is_retry = self.cursor < self.sent;
        let limit = if is_retry { 1 } else { self.queue.max_batch };
        let rows = self.store.rows_after(self.cursor, limit)?;
        if rows.is_empty() && !must_probe {
            return Ok(false);
        }
        let last = rows.last().map_or(self.cursor, |row| row.id);
        self.sent = self.sent.max(last);
        self.output.send(&rows)?;
        self.cursor = last;
        self.counters
            .published
            .fetch_add(rows.len() as u64, Relaxed);
        self.store.record_success(self.cursor)?;
        if self.failure.take().is_some() {
            info!("publishing to the {} again", self.queue.server);
        }
        Ok(true)
    }

    fn record_failure(&mut self, message: String) {
        self.counters.failures.fetch_add(1, Relaxed);
        // If the database cannot be written, the writer reports that, and the next attempt retries.
        let _ = self.store.record_failure(&message);
        if self.failure.as_ref() != Some(&message) {
            warn!(
                "cannot publish to {}: {message}. Readings wait in the database until the {} \
                 takes them",
                self.output.target(),
                self.queue.server
            );
        }
        self.failure = Some(message);
    }
}
