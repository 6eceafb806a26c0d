//! The running collector: one writer, and the outputs that follow what it writes.

use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use lora_icn_client::{SinkCounters, TrustPolicy};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tracing::{error, info};

use crate::metrics::Counters;
use crate::mqtt::Publisher;
use crate::recent::DuplicateFilter;
use crate::web::Server;
use crate::writer::Writer;
use crate::{Arrival, Broker, Database, Error, Origin, Outcome, Receipt, DeviceList};

/// How often the collector checks that the database's files are still in place.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

enum Backend {
    Database(Box<Writer>),
    Memory(DuplicateFilter),
}

/// A handle to the collector, for each of its links to a forwarder. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Collector {
    backend: Arc<Mutex<Backend>>,
    counters: Arc<Counters>,
    /// Tells the MQTT publisher of each commit.
    news: Option<mpsc::SyncSender<()>>,
    heartbeat: Option<AbortHandle>,
    has_database: bool,
    next_report: Arc<AtomicU32>,
}

impl Collector {
    /// A collector that keeps nothing, and only tells new readings from repeated ones.
    pub fn without_database() -> Self {
        Self::new(Backend::Memory(DuplicateFilter::default()))
    }

    /// A collector on the database at `path`, which serves its page and publishes, if asked to.
    /// It refuses a database whose readings have another origin, unless it is to `adopt` that.
    pub fn start(
        path: &Path,
        (origin, adopt): (&Origin, bool),
        http: Option<TcpListener>,
        broker: Option<Broker>,
    ) -> Result<Self, Error> {
        let mut writer = Writer::open(path, origin, adopt)?;
        writer.write(Database::switch_outputs_off)?;
        let next_report = writer.write(|database| database.next_report())?;
        let mut collector = Self::new(Backend::Database(writer.into()));
        collector.next_report.store(next_report, Relaxed);
        if let Some(listener) = http {
            let server = Server::new(Database::open(path)?, collector.counters.clone());
            tokio::spawn(server.serve(listener));
        }
        if let Some(broker) = broker {
            let publisher = Publisher::new(path, broker, collector.counters.clone())?;
            let (sender, news) = mpsc::sync_channel(1);
            collector.news = Some(sender);
            thread::spawn(move || publisher.run(&news));
        }
        collector.heartbeat = Some(tokio::spawn(collector.clone().beat()).abort_handle());
        Ok(collector)
    }

    fn new(keeper: Backend) -> Self {
        Self {
            has_database: matches!(keeper, Backend::Database(_)),
            backend: Arc::new(Mutex::new(keeper)),
            counters: Arc::default(),
            news: None,
            heartbeat: None,
            next_report: Arc::default(),
        }
    }

    /// Without a database nothing is stored, so no receipt may lead to an acknowledgement.
    pub fn has_database(&self) -> bool {
        self.has_database
    }

    /// Gives a receipt for each arrival, or for none if they could not be stored.
    pub async fn store(&self, arrivals: Vec<Arrival>) -> Vec<Receipt> {
        let (count, condition) = (arrivals.len(), self.counters.condition());
        let kept = self.with_backend(move |keeper| match keeper {
            Backend::Database(writer) => writer.store(&arrivals, condition),
            Backend::Memory(recent) => Ok(arrivals.iter().map(|it| recent.classify(it)).collect()),
        });
        let kept = kept.await;
        let failed_before = self.counters.cannot_store.swap(kept.is_err(), Relaxed);
        match (&kept, failed_before) {
            (Ok(_), true) => info!("storing readings again"),
            (Err(error), false) => {
                error!("{error}. Until then gateways and nodes keep their readings")
            }
            _ => {}
        }
        let receipts = kept.unwrap_or_default();
        self.count_unstored(count - receipts.len());
        for receipt in &receipts {
            match &receipt.outcome {
                Outcome::Malformed => drop(self.counters.malformed.fetch_add(1, Relaxed)),
                Outcome::New(row) if row.node == row.gateway => {
                    self.next_report
                        .fetch_max(row.number.saturating_add(1), Relaxed);
                }
                _ => {}
            }
        }
        // A signal that is already waiting does for this one too.
        let _ = self.news.as_ref().map(|news| news.try_send(()));
        receipts
    }

    /// One more than the highest number of any gateway's health report. Gateways are told it with
    /// the time, so that a clock that has been set back makes them repeat no number.
    pub fn next_report(&self) -> u32 {
        self.next_report.load(Relaxed)
    }

    /// The highest number that is stored under a node's name. A blank node must start above it.
    pub async fn highest_number(&self, site: &str, node: &str) -> Result<Option<u32>, Error> {
        let (site, node) = (site.to_owned(), node.to_owned());
        let found = self.with_backend(move |keeper| match keeper {
            Backend::Database(writer) => writer.write(|it| it.highest_number((&site, &node))),
            Backend::Memory(_) => Ok(None),
        });
        found.await
    }

    /// Waits until the database has been deleted, replaced or damaged. The collector must then end.
    pub async fn database_lost(&self) -> Error {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let checked = self.with_backend(|keeper| match keeper {
                Backend::Database(writer) => writer.check_files(),
                Backend::Memory(_) => Ok(()),
            });
            if let Err(error @ (Error::Replaced(_) | Error::Damaged { .. })) = checked.await {
                return error;
            }
        }
    }

    /// Sets the rules by which a site's readings are stored or put in quarantine. Call
    /// [`Collector::review_quarantine`] next.
    pub async fn set_trust(&self, site: &str, trust: TrustPolicy) {
        let site = site.to_owned();
        let set = self.with_backend(move |keeper| {
            if let Backend::Database(writer) = keeper {
                writer.quarantine.set_trust(site, trust);
            }
        });
        set.await;
    }

    /// Stores some of the quarantined readings that the rules now allow, and gives their receipts.
    /// None if there is no more to be done for the moment.
    pub async fn review_quarantine(&self) -> Option<Vec<Receipt>> {
        let receipts = self.with_backend(|keeper| match keeper {
            Backend::Database(writer) => writer.review_quarantine(),
            Backend::Memory(_) => None,
        });
        let receipts = receipts.await?;
        let _ = self.news.as_ref().map(|news| news.try_send(()));
        Some(receipts)
    }

    /// Tells status which devices a site has in service, or with `None` that this is not known.
    pub async fn set_device_list(&self, site: &str, list: Option<DeviceList>) {
        let (site, condition) = (site.to_owned(), self.counters.condition());
        let stored = self.with_backend(move |keeper| {
            if let Backend::Database(writer) = keeper {
                writer.new_lists.insert(site, list);
                // After a failure the next heartbeat tries again.
                let _ = writer.write_heartbeat(condition);
            }
        });
        stored.await;
    }

    /// Counts arrivals that were dropped without an acknowledgement.
    pub fn count_unstored(&self, arrivals: usize) {
        self.counters.unstored.fetch_add(arrivals as u64, Relaxed);
    }

    /// Notes the state of one link, for the status and the metrics.
    pub fn set_link_state(&self, link: usize, is_up: bool, counters: SinkCounters) {
        self.counters.links().insert(link, (is_up, counters));
    }

    /// Notes that the collector has stopped, and leaves everything in the database's main file.
    pub async fn stop(self) -> Result<(), Error> {
        self.heartbeat.iter().for_each(AbortHandle::abort);
        let stopped = self.with_backend(|keeper| match keeper {
            Backend::Database(writer) => writer.stop(),
            Backend::Memory(_) => Ok(()),
        });
        stopped.await
    }

    async fn beat(self) {
        loop {
            let condition = self.counters.condition();
            let beat = self.with_backend(move |keeper| {
                if let Backend::Database(writer) = keeper {
                    // The writer tells `status` of a failure.
                    let _ = writer.write_heartbeat(condition);
                }
            });
            beat.await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn with_backend<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Backend) -> T + Send + 'static,
    ) -> T {
        let mut keeper = self.backend.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&mut keeper)).await;
        done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
