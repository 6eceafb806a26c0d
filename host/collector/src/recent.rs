//! What stands in for the database when there is none: a memory of the latest arrivals.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use crate::{Arrival, Outcome, Receipt};

/// At least this many are remembered. A second arrival of an older one passes for new.
const REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(crate) struct DuplicateFilter {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl DuplicateFilter {
    /// It asks for nothing that is missing: at each start that would be every node's whole log.
    pub(crate) fn classify(&mut self, arrival: &Arrival) -> Receipt {
        let outcome = arrival
            .parse()
            .map_or(Outcome::Malformed, |(reading, row)| {
                if self.newer.len() >= REMEMBERED {
                    self.older = std::mem::take(&mut self.newer);
                }
                let hash = self.hasher.hash_one(format!("{reading:?}"));
                // A repeat is remembered anew, since a gateway offers the same readings for ever.
                let is_new = self.newer.insert(hash) && !self.older.contains(&hash);
                if is_new {
                    Outcome::New(row)
                } else {
                    Outcome::Redundant
                }
            });
        Receipt {
            outcome,
            missing: None,
        }
    }
}
