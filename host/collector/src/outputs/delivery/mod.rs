//! Runs the outputs, whatever their kind: it calls the immediate ones, and gives each queued one a
//! `worker` thread with a `cursor` in the database.

mod cursor;
mod worker;

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use self::worker::Worker;
use super::{Delivery, Output};
use crate::counters::OutputCounters;
use crate::error::Error;
use crate::reading::Row;

/// How long a queued output has nothing to send before [`Output::handle_idle`] is called.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// [`Output::send`] of an immediate output.
type SendFn = Box<dyn FnMut(&[Row]) -> io::Result<()> + Send>;

/// The running outputs. Dropping this ends each worker once it has nothing left to send.
#[derive(Default)]
pub(crate) struct Outputs {
    immediate: Mutex<Vec<SendFn>>,
    /// Wakes each worker after a commit.
    wakers: Vec<SyncSender<()>>,
    counters: Vec<Arc<OutputCounters>>,
}

impl Outputs {
    /// Starts an output. If it is not enabled, only its metrics are set up, and they stay at zero.
    pub(super) fn start<O: Output>(
        &mut self,
        output: Option<O>,
        database: Option<&Path>,
    ) -> Result<(), Error> {
        let Delivery::Queued(queue) = O::DELIVERY else {
            let immediate = self
                .immediate
                .get_mut()
                .unwrap_or_else(PoisonError::into_inner);
            if let Some(mut output) = output {
                immediate.push(Box::new(move |rows| output.send(rows)));
            }
            return Ok(());
        };
        let counters = Arc::new(OutputCounters {
            name: queue.name,
            server: queue.server,
            ..OutputCounters::default()
        });
        self.counters.push(counters.clone());
        if let Some(output) = output {
            let database = database.ok_or(Error::OutputNeedsDatabase(queue.name))?;
            let worker = Worker::new(output, queue, database, counters)?;
            let (waker, commits) = mpsc::sync_channel(1);
            self.wakers.push(waker);
            thread::spawn(move || worker.run(&commits));
        }
        Ok(())
    }

    /// Returns the counters of every queued output.
    pub(crate) fn counters(&self) -> Vec<Arc<OutputCounters>> {
        self.counters.clone()
    }

    /// Passes on the new rows of a commit. It fails if an immediate output does.
    pub(crate) fn handle_commit(&self, rows: &[Row]) -> io::Result<()> {
        for waker in &self.wakers {
            // If the channel is full, the worker has a wake-up pending already.
            let _ = waker.try_send(());
        }
        if rows.is_empty() {
            return Ok(());
        }
        let mut immediate = self
            .immediate
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        immediate.iter_mut().try_for_each(|send| send(rows))
    }
}
