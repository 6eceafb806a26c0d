//! Provides a priority queue with one deadline for each of a number of owners.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use micros::Instant;

/// The deadlines of owners that are numbered from 0. Equal deadlines expire in the order of their
/// owners' numbers, so that runs are repeatable.
pub(crate) struct Timers {
    /// Each owner's current deadline.
    due: Vec<Instant>,
    /// The deadlines, earliest first. Replaced deadlines stay in the heap, and are skipped when
    /// they reach the top.
    heap: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl Timers {
    pub(crate) fn new(owners: usize) -> Self {
        Self {
            due: vec![Instant::NEVER; owners],
            heap: BinaryHeap::new(),
        }
    }

    pub(crate) fn add_owner(&mut self) {
        self.due.push(Instant::NEVER);
    }

    /// Replaces the owner's deadline. [`Instant::NEVER`] cancels it.
    pub(crate) fn set(&mut self, owner: usize, at: Instant) {
        if std::mem::replace(&mut self.due[owner], at) != at && at != Instant::NEVER {
            self.heap.push(Reverse((at, owner)));
        }
    }

    /// Moves the owner's deadline to `at`, unless the deadline is already earlier.
    pub(crate) fn bring_forward(&mut self, owner: usize, at: Instant) {
        self.set(owner, at.min(self.due[owner]));
    }

    /// Returns the earliest deadline.
    pub(crate) fn next_at(&mut self) -> Instant {
        while let Some(&Reverse((at, owner))) = self.heap.peek() {
            if self.due[owner] == at {
                return at;
            }
            self.heap.pop();
        }
        Instant::NEVER
    }

    /// Cancels the earliest deadline if it is due, and returns its owner.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<usize> {
        if self.next_at() > now {
            return None;
        }
        let Reverse((_, owner)) = self.heap.pop()?;
        self.due[owner] = Instant::NEVER;
        Some(owner)
    }
}
