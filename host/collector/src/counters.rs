//! The state of the running collector that is not kept in the database. The metrics and the
//! heartbeat report it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lora_icn_client::SinkCounters;

use crate::database::heartbeat::Condition;

/// For each link to a forwarder, whether it is up and the counters of its sink.
type Links = BTreeMap<usize, (bool, SinkCounters)>;

/// The counters that the collector's tasks and threads share.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    /// How many arrivals were not readings.
    pub(crate) malformed: AtomicU64,
    /// How many arrivals were left unacknowledged because they could not be stored.
    pub(crate) unstored: AtomicU64,
    /// Whether the last batch could not be stored.
    pub(crate) cannot_store: AtomicBool,
    /// The counters of every queued output, whether or not it is enabled.
    pub(crate) outputs: Vec<Arc<OutputCounters>>,
    links: Mutex<Links>,
}

impl Counters {
    pub(crate) fn new(outputs: Vec<Arc<OutputCounters>>) -> Self {
        Self {
            outputs,
            ..Self::default()
        }
    }

    pub(crate) fn set_link_state(&self, link: usize, is_up: bool, counters: SinkCounters) {
        self.links().insert(link, (is_up, counters));
    }

    /// Returns the part of the state that the heartbeat records.
    pub(crate) fn condition(&self) -> Condition {
        Condition {
            links_down: self.links_down(),
            cannot_store: self.cannot_store.load(Relaxed),
            refused_pushes: self.sum_over_sinks(|sink| sink.unauthentic),
        }
    }

    /// Returns how many links cannot reach their forwarder.
    pub(crate) fn links_down(&self) -> u32 {
        self.links().values().filter(|(is_up, _)| !is_up).count() as u32
    }

    /// Sums one counter over the sinks of all links.
    pub(crate) fn sum_over_sinks(&self, count: fn(&SinkCounters) -> u32) -> u64 {
        (self.links().values())
            .map(|(_, sink)| u64::from(count(sink)))
            .sum()
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The counters of one queued output.
#[derive(Debug, Default)]
pub(crate) struct OutputCounters {
    /// The output's name, with which the names of its metrics begin.
    pub(crate) name: &'static str,
    /// What help texts call the output's server, such as "broker".
    pub(crate) server: &'static str,
    /// How many rows the server has accepted.
    pub(crate) published: AtomicU64,
    /// How many attempts to send have failed.
    pub(crate) failures: AtomicU64,
}
