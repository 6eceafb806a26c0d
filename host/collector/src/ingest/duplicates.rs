//! Detects repeated readings when the collector runs without a database.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::{Outcome, Receipt};
use crate::reading::Arrival;

/// The size of each of the two generations of hashes. When the newer is full, the older is dropped,
/// and a repeat of a reading in it counts as new.
const GENERATION_SIZE: usize = 100_000;

/// Remembers the hashes of the latest readings.
#[derive(Default)]
pub(crate) struct DuplicateFilter {
    hasher: RandomState,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl DuplicateFilter {
    /// Classifies an arrival as new, redundant or malformed. The receipt never asks for missing
    /// readings: without a database, every node's whole log would seem to be missing after each
    /// start.
    pub(crate) fn classify(&mut self, arrival: &Arrival) -> Receipt {
        let outcome = arrival
            .parse()
            .map_or(Outcome::Malformed, |(reading, row)| {
                if self.newer.len() >= GENERATION_SIZE {
                    self.older = std::mem::take(&mut self.newer);
                }
                let hash = self.hasher.hash_one(format!("{reading:?}"));
                // A repeat is inserted into the newer generation too, so that a reading which its
                // gateway keeps offering is not forgotten.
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
