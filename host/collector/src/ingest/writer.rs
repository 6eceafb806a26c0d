//! The collector's one writing connection, which stores batches, heartbeats and device lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use lora_icn_client::TrustPolicy;
use tracing::warn;

use super::guard::{GuardedDatabase, check_integrity};
use super::quarantine::Quarantine;
use super::{Outcome, Receipt};
use crate::database::heartbeat::{ClockSample, Condition, Heartbeat};
use crate::database::{Database, DeviceList, Origin, lock_file};
use crate::error::{Error, shell_word};
use crate::reading::Arrival;

/// Has exclusive write access to a database for as long as it exists.
pub(crate) struct Writer {
    database: GuardedDatabase,
    lock: File,
    heartbeat: Heartbeat,
    quarantine: Quarantine,
    /// The device lists that the next heartbeat will store, by site.
    new_lists: BTreeMap<String, Option<DeviceList>>,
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
        let lock = lock_file::lock(path)?;
        lock_file::write_store_error(&lock, "");
        check_integrity(&database, "PRAGMA quick_check(1)")?;
        database.prepare_for_writing(|sql| origin.check_and_record(sql, path, adopt))?;
        Ok(Self {
            database: GuardedDatabase::new(database)?,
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
        let stored = (self.database).write(|database| self.quarantine.store(database, arrivals));
        self.record_errors(stored.as_ref().err().map(Error::to_string), None);
        let receipts = stored?;
        for receipt in &receipts {
            if let Outcome::Conflict(row) = &receipt.outcome {
                warn!(
                    "{} came again as another reading; `lora-icn export --conflicts --db {}` has it",
                    row.name,
                    shell_word(self.database.path())
                );
            }
        }
        Ok(receipts)
    }

    /// Applies these trust rules to a site's readings from now on, and starts a review of the
    /// quarantine.
    pub(crate) fn set_trust(&mut self, site: String, trust: TrustPolicy) {
        self.quarantine.set_trust(site, trust);
    }

    /// Performs one step of the quarantine's review. Returns `None` if no review is in progress, or
    /// if the step failed and must be tried again.
    pub(crate) fn review_quarantine(&mut self) -> Option<Vec<Receipt>> {
        if !self.quarantine.is_reviewing() {
            return None;
        }
        (self
            .database
            .write(|database| self.quarantine.review(database)))
        .ok()
    }

    /// Stores a site's device list. If that fails, the next heartbeat tries again.
    pub(crate) fn set_device_list(
        &mut self,
        site: String,
        list: Option<DeviceList>,
        condition: Condition,
    ) {
        self.new_lists.insert(site, list);
        let _ = self.write_heartbeat(condition);
    }

    /// Writes the heartbeat if it is due, and any new device lists.
    pub(crate) fn write_heartbeat(&mut self, condition: Condition) -> Result<(), Error> {
        let now = ClockSample::now();
        if !self.heartbeat.is_due(now, condition) && self.new_lists.is_empty() {
            return Ok(());
        }
        let done = self.database.write(|database| {
            self.heartbeat.write(database, now, condition)?;
            while let Some(entry) = self.new_lists.first_entry() {
                database.store_list(entry.key(), entry.get().as_ref(), now.utc)?;
                entry.remove();
            }
            Ok(())
        });
        let error = done.as_ref().err().map(Error::to_string);
        self.record_errors(self.batch_error.clone(), error);
        done
    }

    /// Records the errors of the last batch and heartbeat, and shows one of them in the lock file.
    fn record_errors(&mut self, of_batch: Option<String>, of_heartbeat: Option<String>) {
        if (&of_batch, &of_heartbeat) != (&self.batch_error, &self.heartbeat_error) {
            let message = of_heartbeat.as_ref().or(of_batch.as_ref());
            lock_file::write_store_error(&self.lock, message.map_or("", String::as_str));
            (self.batch_error, self.heartbeat_error) = (of_batch, of_heartbeat);
        }
    }

    /// Runs `work` on the database, and checks the files before and after it.
    pub(crate) fn write<T>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.database.write(work)
    }

    /// Fails if the database has been deleted, moved, replaced or overwritten.
    pub(crate) fn check_files(&mut self) -> Result<(), Error> {
        self.database.check_files()
    }

    /// Records that the collector has stopped, and moves the whole log into the main file.
    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        let stopped = "UPDATE collector SET alive_ms = NULL";
        self.write(|database| Ok(database.sql.execute_batch(stopped)?))?;
        self.database.checkpoint()
    }
}
