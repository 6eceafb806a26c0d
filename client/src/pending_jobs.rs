//! A table of jobs that each have one deadline and wait for packets with certain names.

use std::collections::{BTreeMap, BTreeSet};

use micros::Instant;
use ndn::Name;

#[derive(Debug)]
struct Entry<T> {
    job: T,
    due: Instant,
    names: Vec<Vec<u8>>,
}

/// Jobs by id, indexed by deadline and by name. To change a job's deadline or names, remove it and
/// insert it again.
#[derive(Debug)]
pub(crate) struct PendingJobs<T> {
    items: BTreeMap<u64, Entry<T>>,
    by_time: BTreeSet<(Instant, u64)>,
    by_name: BTreeSet<(Vec<u8>, u64)>,
}

impl<T> PendingJobs<T> {
    pub(crate) fn new() -> Self {
        Self {
            items: BTreeMap::new(),
            by_time: BTreeSet::new(),
            by_name: BTreeSet::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    /// Adds a job. `names` are encoded as by [`Name::as_bytes`].
    pub(crate) fn insert(&mut self, id: u64, job: T, due: Instant, names: Vec<Vec<u8>>) {
        self.by_time.insert((due, id));
        self.by_name
            .extend(names.iter().map(|name| (name.clone(), id)));
        self.items.insert(id, Entry { job, due, names });
    }

    pub(crate) fn get(&self, id: u64) -> Option<&T> {
        self.items.get(&id).map(|item| &item.job)
    }

    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.items.get_mut(&id).map(|item| &mut item.job)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        let Entry { job, due, names } = self.items.remove(&id)?;
        self.by_time.remove(&(due, id));
        for name in names {
            self.by_name.remove(&(name, id));
        }
        Some(job)
    }

    /// Removes and returns the job with the earliest deadline, if that has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(u64, T)> {
        let &(_, id) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        Some((id, self.remove(id)?))
    }

    /// Returns the ids of the jobs that wait for exactly this name, in rising order.
    pub(crate) fn waiting_for(&self, name: Name<'_>) -> Vec<u64> {
        let key = |id| (name.as_bytes().to_vec(), id);
        let matches = self.by_name.range(key(0)..=key(u64::MAX));
        matches.map(|&(_, id)| id).collect()
    }

    /// Returns the earliest deadline, or [`Instant::NEVER`] if there are no jobs.
    pub(crate) fn deadline(&self) -> Instant {
        self.by_time.first().map_or(Instant::NEVER, |&(due, _)| due)
    }
}
