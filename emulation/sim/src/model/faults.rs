//! Faults, which may repeat and overlap, as a plain sequence of things going down and coming up.

use std::collections::{BTreeMap, VecDeque};

use micros::Instant;

use super::flash::StuckBit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Air,
    Wire,
    Forwarder,
    Sink,
    Gateway(usize),
    Node(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultEvent {
    Down,
    /// The board, which is down, is swapped for a blank one.
    Replaced,
    /// The node, which is down, gets other names or another format.
    Renamed,
    Up,
    /// The node's key is shut out of the site, whether the node is up or down.
    Revoked,
    /// A bit of the board's flash becomes stuck, whether the board is up or down.
    StuckBit(StuckBit),
}

#[derive(Clone, Debug, Default)]
pub struct FaultTimeline(VecDeque<(Instant, FaultEvent, Component)>);

impl FaultTimeline {
    /// Boards are down until their first [`Change::Up`]; every other part starts up. A part is
    /// down while any fault holds it down.
    pub fn new(mut changes: Vec<(Instant, FaultEvent, Component)>) -> Self {
        changes.sort();
        let mut holds = BTreeMap::new();
        changes.retain(|&(_, change, part)| {
            let is_board = matches!(part, Component::Gateway(_) | Component::Node(_));
            let holds = holds.entry(part).or_insert(u32::from(is_board));
            match change {
                FaultEvent::Down => std::mem::replace(holds, *holds + 1) == 0,
                FaultEvent::Replaced | FaultEvent::Renamed | FaultEvent::Revoked | FaultEvent::StuckBit(_) => true,
                FaultEvent::Up => std::mem::replace(holds, *holds - 1) == 1,
            }
        });
        Self(changes.into())
    }

    /// Whether they include a revocation.
    pub fn has_revocation(&self) -> bool {
        (self.0.iter()).any(|(_, change, _)| *change == FaultEvent::Revoked)
    }

    /// Whether any of them concerns what a board keeps in its flash.
    pub fn needs_flash(&self) -> bool {
        (self.0.iter()).any(|(_, change, _)| matches!(change, FaultEvent::Renamed | FaultEvent::StuckBit(_)))
    }

    pub fn next_at(&self) -> Instant {
        self.0.front().map_or(Instant::NEVER, |(at, ..)| *at)
    }

    pub fn pop(&mut self, now: Instant) -> Option<(Component, FaultEvent)> {
        self.0
            .pop_front_if(|(at, ..)| *at <= now)
            .map(|(_, change, part)| (part, change))
    }
}

#[cfg(test)]
mod tests {
    use super::FaultEvent::*;
    use super::*;

    #[test]
    fn overlapping_faults_make_one_outage() {
        let timeline = |changes: &[(u64, FaultEvent)]| -> Vec<_> {
            changes
                .iter()
                .map(|&(at, change)| (Instant::from_micros(at), change, Component::Gateway(0)))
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
            FaultTimeline::new(faults).0,
            timeline(&[(0, Up), (10, Down), (20, Replaced), (40, Up)])
        );
    }
}
