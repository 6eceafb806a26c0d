//! The running collector, which stores each batch of arrivals and then passes it to the outputs.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lora_icn_client::{SinkCounters, TrustPolicy};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tracing::{error, info};

use crate::counters::Counters;
use crate::database::{Database, DeviceList, Origin};
use crate::error::Error;
use crate::ingest::{DuplicateFilter, Receipt, Writer};
use crate::outputs::{OutputOptions, Outputs};
use crate::reading::Arrival;
use crate::web::Server;

/// How often the collector checks that the database's files are still in place, and whether a
/// heartbeat is due.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The database of a collector, and the web server that shows it.
pub struct Storage<'a> {
    /// The database file, which is created if it does not exist.
    pub path: &'a Path,
    /// Where the readings come from. A database of another origin is refused.
    pub origin: Origin,
    /// Whether to accept a database of another origin all the same.
    pub adopt: bool,
    /// The socket on which to serve the page and the metrics, if any.
    pub http: Option<TcpListener>,
}

/// What decides whether an arrival is new: the database, or without one a filter in memory.
enum Backend {
    Database(Box<Writer>),
    Memory(DuplicateFilter),
}

/// A handle to the collector. Each link to a forwarder has a clone. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Collector {
    backend: Arc<Mutex<Backend>>,
    outputs: Arc<Outputs>,
    counters: Arc<Counters>,
    heartbeat: Option<AbortHandle>,
    has_database: bool,
    /// See [`Collector::next_report`].
    next_report: Arc<AtomicU32>,
}

impl Collector {
    /// Starts a collector that stores nothing, and passes each new reading to its outputs.
    pub fn without_database(outputs: OutputOptions) -> Result<Self, Error> {
        let backend = Backend::Memory(DuplicateFilter::default());
        Ok(Self::new(backend, outputs.start(None)?))
    }

    /// Starts a collector on a database, with its outputs, web server and heartbeat.
    pub fn start(storage: Storage<'_>, outputs: OutputOptions) -> Result<Self, Error> {
        let mut writer = Writer::open(storage.path, &storage.origin, storage.adopt)?;
        writer.write(Database::switch_outputs_off)?;
        let next_report = writer.write(|database| database.next_report())?;
        let outputs = outputs.start(Some(storage.path))?;
        let mut collector = Self::new(Backend::Database(writer.into()), outputs);
        collector.next_report.store(next_report, Relaxed);
        if let Some(listener) = storage.http {
            let server = Server::new(Database::open(storage.path)?, collector.counters.clone());
            tokio::spawn(server.serve(listener));
        }
        let heartbeat = tokio::spawn(collector.clone().run_heartbeat());
        collector.heartbeat = Some(heartbeat.abort_handle());
        Ok(collector)
    }

    fn new(backend: Backend, outputs: Outputs) -> Self {
        Self {
            has_database: matches!(backend, Backend::Database(_)),
            backend: Arc::new(Mutex::new(backend)),
            counters: Arc::new(Counters::new(outputs.counters())),
            outputs: Arc::new(outputs),
            heartbeat: None,
            next_report: Arc::default(),
        }
    }

    /// Returns whether readings are stored. If not, the caller must acknowledge none of them,
    /// because a gateway discards a reading once it is acknowledged.
    pub fn has_database(&self) -> bool {
        self.has_database
    }

    /// Stores a batch, and passes its new readings to the outputs.
    ///
    /// It returns a receipt for each arrival, or no receipts if the batch could not be stored. It
    /// fails only if an immediate output does, as when standard output has been closed.
    pub async fn store(&self, arrivals: Vec<Arrival>) -> io::Result<Vec<Receipt>> {
        let receipts = self.commit(arrivals).await;
        self.count_receipts(&receipts);
        self.pass_to_outputs(&receipts)?;
        Ok(receipts)
    }

    /// Writes a batch to the backend. It logs when storing starts to fail and when it recovers.
    async fn commit(&self, arrivals: Vec<Arrival>) -> Vec<Receipt> {
        let (count, condition) = (arrivals.len(), self.counters.condition());
        let stored = self.with_backend(move |backend| match backend {
            Backend::Database(writer) => writer.store(&arrivals, condition),
            Backend::Memory(filter) => Ok(arrivals.iter().map(|it| filter.classify(it)).collect()),
        });
        let stored = stored.await;
        let failed_before = self.counters.cannot_store.swap(stored.is_err(), Relaxed);
        match (&stored, failed_before) {
            (Ok(_), true) => info!("storing readings again"),
            (Err(error), false) => {
                error!("{error}. Until then gateways and nodes keep their readings")
            }
            _ => {}
        }
        let receipts = stored.unwrap_or_default();
        self.count_unstored(count - receipts.len());
        receipts
    }

    /// Counts the malformed arrivals, and raises `next_report` above the number of each gateway's
    /// health report. Those are the rows whose node is the gateway itself.
    fn count_receipts(&self, receipts: &[Receipt]) {
        let malformed = receipts.iter().filter(|it| !it.is_reading()).count();
        self.counters.malformed.fetch_add(malformed as u64, Relaxed);
        let rows = receipts.iter().filter_map(Receipt::new_row);
        for report in rows.filter(|row| row.node == row.gateway) {
            (self.next_report).fetch_max(report.number.saturating_add(1), Relaxed);
        }
    }

    fn pass_to_outputs(&self, receipts: &[Receipt]) -> io::Result<()> {
        let rows = receipts.iter().filter_map(Receipt::new_row).cloned();
        self.outputs.handle_commit(&Vec::from_iter(rows))
    }

    /// Returns one more than the highest number of any gateway's health report.
    ///
    /// A gateway normally uses the minute since 1970 as a report's number. The sink sends gateways
    /// this lower bound along with the time, so that they reuse no number after the clock has been
    /// set back.
    pub fn next_report(&self) -> u32 {
        self.next_report.load(Relaxed)
    }

    /// Returns the highest reading number that is stored under a node's name. A blank node that
    /// takes this name must number its readings above that.
    pub async fn highest_number(&self, site: &str, node: &str) -> Result<Option<u32>, Error> {
        let (site, node) = (site.to_owned(), node.to_owned());
        let found = self.with_writer(move |it| it.write(|it| it.highest_number((&site, &node))));
        found.await.unwrap_or(Ok(None))
    }

    /// Waits until the database has been deleted, replaced or damaged. The collector must then end.
    pub async fn database_lost(&self) -> Error {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let checked = self.with_writer(Writer::check_files).await;
            if let Some(Err(error @ (Error::Replaced(_) | Error::Damaged { .. }))) = checked {
                return error;
            }
        }
    }

    /// Sets the rules by which a site's readings are stored or quarantined. Call
    /// [`Collector::review_quarantine`] next.
    pub async fn set_trust(&self, site: &str, trust: TrustPolicy) {
        let site = site.to_owned();
        self.with_writer(|writer| writer.set_trust(site, trust))
            .await;
    }

    /// Stores the quarantined readings that the rules now allow, and passes them to the outputs.
    ///
    /// It does nothing unless the rules have changed. After a failed write it returns early, and
    /// the next call continues. Like [`Collector::store`], it fails only if an output does.
    pub async fn review_quarantine(&self) -> io::Result<()> {
        while let Some(receipts) = self.with_writer(Writer::review_quarantine).await.flatten() {
            self.pass_to_outputs(&receipts)?;
        }
        Ok(())
    }

    /// Records which devices a site has in service, for `status`. `None` means that this is not
    /// known.
    pub async fn set_device_list(&self, site: &str, list: Option<DeviceList>) {
        let (site, condition) = (site.to_owned(), self.counters.condition());
        self.with_writer(move |writer| writer.set_device_list(site, list, condition))
            .await;
    }

    /// Counts arrivals that were dropped without an acknowledgement.
    pub fn count_unstored(&self, arrivals: usize) {
        self.counters.unstored.fetch_add(arrivals as u64, Relaxed);
    }

    /// Records the state of one link, for the status and the metrics.
    pub fn set_link_state(&self, link: usize, is_up: bool, counters: SinkCounters) {
        self.counters.set_link_state(link, is_up, counters);
    }

    /// Records that the collector has stopped, and moves the write-ahead log into the database's
    /// main file.
    pub async fn stop(self) -> Result<(), Error> {
        self.heartbeat.iter().for_each(AbortHandle::abort);
        self.with_writer(Writer::stop).await.unwrap_or(Ok(()))
    }

    async fn run_heartbeat(self) {
        loop {
            let condition = self.counters.condition();
            // The writer reports a failure to `status` through the lock file.
            let _ = self
                .with_writer(move |writer| writer.write_heartbeat(condition))
                .await;
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }

    /// Runs `work` on the database's writer, or returns `None` if there is no database.
    async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> T + Send + 'static,
    ) -> Option<T> {
        let done = self.with_backend(|backend| match backend {
            Backend::Database(writer) => Some(work(writer)),
            Backend::Memory(_) => None,
        });
        done.await
    }

    /// Runs `work` on a blocking thread, so that the links keep receiving during a commit.
    async fn with_backend<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Backend) -> T + Send + 'static,
    ) -> T {
        let mut backend = self.backend.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&mut backend)).await;
        done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
