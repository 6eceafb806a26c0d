//! Turns a scenario's faults, which may repeat and overlap, into one sequence of events in order of
//! time.

use std::collections::{BTreeMap, VecDeque};

use micros::Instant;

use super::flash::StuckBit;

/// The part of a simulated network that a fault affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    /// The radio channel, which is jammed while it is down.
    Air,
    /// Every wired link.
    Wire,
    Forwarder,
    Sink,
    /// The gateway with this index in the scenario.
    Gateway(usize),
    /// The node with this index in the scenario.
    Node(usize),
}

/// What happens to a component. Events at the same time take effect in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultEvent {
    /// The component loses power or stops working.
    Down,
    /// The board, which is down, is replaced with a blank one.
    Replaced,
    /// The node, which is down, gets another name, stream name or format.
    Renamed,
    /// The component starts, or starts again.
    Up,
    /// The site revokes the board's key, whether the board is up or down.
    Revoked,
    /// A bit of the board's flash becomes stuck, whether the board is up or down.
    StuckBit(StuckBit),
}

/// The fault events that are still to come, earliest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultTimeline(VecDeque<(Instant, FaultEvent, Component)>);

impl FaultTimeline {
    /// Sorts the events, and merges the outages of a component that overlap.
    ///
    /// A board is down until its first [`FaultEvent::Up`], and every other component is up from the
    /// start. Where outages overlap, only the first `Down` and the last `Up` are kept.
    pub(crate) fn new(mut events: Vec<(Instant, FaultEvent, Component)>) -> Self {
        events.sort();
        let mut holds = BTreeMap::new();
        events.retain(|&(_, event, component)| {
            let is_board = matches!(component, Component::Gateway(_) | Component::Node(_));
            let holds = holds.entry(component).or_insert(u32::from(is_board));
            match event {
                FaultEvent::Down => std::mem::replace(holds, *holds + 1) == 0,
                FaultEvent::Replaced
                | FaultEvent::Renamed
                | FaultEvent::Revoked
                | FaultEvent::StuckBit(_) => true,
                FaultEvent::Up => std::mem::replace(holds, *holds - 1) == 1,
            }
        });
        Self(events.into())
    }

    /// Returns whether any event revokes a key.
    pub(crate) fn has_revocation(&self) -> bool {
        (self.0.iter()).any(|(_, event, _)| *event == FaultEvent::Revoked)
    }

    /// Returns whether any event works only on a board with flash: a rename or a stuck bit.
    pub(crate) fn needs_flash(&self) -> bool {
        (self.0.iter())
            .any(|(_, event, _)| matches!(event, FaultEvent::Renamed | FaultEvent::StuckBit(_)))
    }

    pub(crate) fn next_at(&self) -> Instant {
        self.0.front().map_or(Instant::NEVER, |(at, ..)| *at)
    }

    /// Takes the next event if it is due.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<(Component, FaultEvent)> {
        self.0
            .pop_front_if(|(at, ..)| *at <= now)
            .map(|(_, event, component)| (component, event))
    }
}

#[cfg(test)]
mod tests {
    use super::FaultEvent::*;
    use super::*;

    #[test]
    fn overlapping_faults_make_one_outage() {
        let timeline = |events: &[(u64, FaultEvent)]| -> Vec<_> {
            events
                .iter()
                .map(|&(at, event)| (Instant::from_micros(at), event, Component::Gateway(0)))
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
