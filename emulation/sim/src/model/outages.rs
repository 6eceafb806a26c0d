//! Faults, which may repeat and overlap, as a plain sequence of things going down and coming up.

use std::collections::{BTreeMap, VecDeque};

use micros::Instant;

use super::flash::BadBit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Air,
    Wire,
    Forwarder,
    Sink,
    Gateway(usize),
    Node(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Down,
    /// The board, which is down, is swapped for a blank one.
    Replaced,
    /// The node, which is down, gets other names or another format.
    Renamed,
    Up,
    /// The node's key is shut out of the site, whether the node is up or down.
    Revoked,
    /// A bit of the board's flash becomes stuck, whether the board is up or down.
    BadBit(BadBit),
}

#[derive(Clone, Debug, Default)]
pub struct Outages(VecDeque<(Instant, Change, Part)>);

impl Outages {
    /// Boards are down until their first [`Change::Up`]; every other part starts up. A part is
    /// down while any fault holds it down.
    pub fn new(mut changes: Vec<(Instant, Change, Part)>) -> Self {
        changes.sort();
        let mut holds = BTreeMap::new();
        changes.retain(|&(_, change, part)| {
            let is_board = matches!(part, Part::Gateway(_) | Part::Node(_));
            let holds = holds.entry(part).or_insert(u32::from(is_board));
            match change {
                Change::Down => std::mem::replace(holds, *holds + 1) == 0,
                Change::Replaced | Change::Renamed | Change::Revoked | Change::BadBit(_) => true,
                Change::Up => std::mem::replace(holds, *holds - 1) == 1,
            }
        });
        Self(changes.into())
    }

    /// Whether they include a revocation.
    pub fn revoke(&self) -> bool {
        (self.0.iter()).any(|(_, change, _)| *change == Change::Revoked)
    }

    /// Whether any of them concerns what a board keeps in its flash.
    pub fn need_flash(&self) -> bool {
        (self.0.iter()).any(|(_, change, _)| matches!(change, Change::Renamed | Change::BadBit(_)))
    }

    pub fn next_at(&self) -> Instant {
        self.0.front().map_or(Instant::NEVER, |(at, ..)| *at)
    }

    pub fn pop(&mut self, now: Instant) -> Option<(Part, Change)> {
        self.0
            .pop_front_if(|(at, ..)| *at <= now)
            .map(|(_, change, part)| (part, change))
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    #[test]
    fn overlapping_faults_make_one_outage() {
        let timeline = |changes: &[(u64, Change)]| -> Vec<_> {
            changes
                .iter()
                .map(|&(at, change)| (Instant::from_micros(at), change, Part::Gateway(0)))
                .collect()
        };
        let faults = timeline(&[
            (0, Up),
            (10, Down),
            (30, Up),
            (20, Down),
            (20, Replaced),
            (40, Up),
        ]);
        assert_eq!(
            Outages::new(faults).0,
            timeline(&[(0, Up), (10, Down), (20, Replaced), (40, Up)])
        );
    }
}
