//! One deadline for each of a fixed number of owners.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use micros::Instant;

/// Deadlines that tie come out in the order of their owners, so runs repeat exactly.
pub struct Timers {
    due: Vec<Instant>,
    /// Holds replaced deadlines too, which are skipped when they reach the top.
    heap: BinaryHeap<Reverse<(Instant, usize)>>,
}

impl Timers {
    pub fn new(owners: usize) -> Self {
        Self {
            due: vec![Instant::NEVER; owners],
            heap: BinaryHeap::new(),
        }
    }

    pub fn add_owner(&mut self) {
        self.due.push(Instant::NEVER);
    }

    /// Replaces the owner's deadline. [`Instant::NEVER`] cancels it.
    pub fn set(&mut self, owner: usize, at: Instant) {
        if std::mem::replace(&mut self.due[owner], at) != at && at != Instant::NEVER {
            self.heap.push(Reverse((at, owner)));
        }
    }

    /// Brings the owner's deadline forward to `at`, unless it is earlier already.
    pub fn bring_forward(&mut self, owner: usize, at: Instant) {
        self.set(owner, at.min(self.due[owner]));
    }

    pub fn next_at(&mut self) -> Instant {
        while let Some(&Reverse((at, owner))) = self.heap.peek() {
            if self.due[owner] == at {
                return at;
            }
            self.heap.pop();
        }
        Instant::NEVER
    }

    /// Takes an owner whose deadline has come.
    pub fn pop(&mut self, now: Instant) -> Option<usize> {
        if self.next_at() > now {
            return None;
        }
        let Reverse((_, owner)) = self.heap.pop()?;
        self.due[owner] = Instant::NEVER;
        Some(owner)
    }
}
