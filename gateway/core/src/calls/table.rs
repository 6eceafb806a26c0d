//! The commands that a gateway holds, each with its signed call or its node's answer.

use control::Validity;
use dsme_lora::FrameHandle;
use micros::Instant;

/// When either limit is reached, a command gives way to a more urgent one, and its caller brings
/// it again. So commands for dead nodes cannot keep others out.
const COMMANDS: usize = 64;
const BYTES: usize = 6 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The gateway has no call for it.
    Open,
    /// It is to be given a slot at this time.
    Queued(Instant),
    /// The coordinator has a frame for the node's slot, with the call or else with a summons.
    InSlot {
        ticket: FrameHandle,
        has_call: bool,
    },
    /// The node has claimed the call, and the coordinator has it for the CAP.
    InCap(FrameHandle),
    /// The node's answer or claim should have come by then.
    Awaited(Instant),
    Answered {
        is_collected: bool,
    },
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// The node's place in the registry.
    pub index: u16,
    pub handle: u32,
    /// That of the last call that was taken. Until then only the nonce is set.
    pub validity: Validity,
    pub state: State,
    /// When the command was given, in microseconds. That can be before the gateway started.
    pub given: i64,
    /// When its caller is taken to have gone.
    pub abandoned: Instant,
    /// When its node's slot is expected.
    pub slot: Instant,
    pub was_sent: bool,
    /// Whether its method is `set`.
    pub is_change: bool,
    /// The length of its bytes in the table.
    pub len: u16,
}

impl Entry {
    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Answered { .. } | State::Closed)
    }

    pub(super) fn has_call(&self) -> bool {
        self.len > 0 && !self.is_over()
    }

    /// Whether it goes before another command for the same node. The one that has begun keeps its
    /// turn, and otherwise the older has it.
    pub(super) fn precedes(&self, other: &Self) -> bool {
        let order = |it: &Self| (it.state == State::Open, it.given, it.validity.nonce);
        self.index == other.index && !self.is_over() && order(self) < order(other)
    }
}

/// An entry keeps its place until another overwrites it.
#[derive(Debug)]
pub(crate) struct Table {
    pub(super) entries: heapless::Vec<Entry, COMMANDS>,
    /// The bytes of all entries, in their order.
    bytes: heapless::Vec<u8, BYTES>,
}

impl Table {
    pub(crate) const EMPTY: Self = Self {
        entries: heapless::Vec::new(),
        bytes: heapless::Vec::new(),
    };

    fn span(&self, at: usize) -> core::ops::Range<usize> {
        let start = self.entries[..at]
            .iter()
            .map(|it| usize::from(it.len))
            .sum();
        start..start + usize::from(self.entries[at].len)
    }

    pub(super) fn bytes(&self, at: usize) -> &[u8] {
        &self.bytes[self.span(at)]
    }

    /// Replaces an entry's bytes. False if there is no room.
    #[inline(never)]
    pub(super) fn store(&mut self, at: usize, bytes: &[u8]) -> bool {
        let (span, before) = (self.span(at), self.bytes.len());
        let after = before - span.len() + bytes.len();
        if self.bytes.resize(before.max(after), 0).is_err() {
            return false;
        }
        let end = span.start + bytes.len();
        self.bytes.copy_within(span.end..before, end);
        self.bytes[span.start..end].copy_from_slice(bytes);
        self.bytes.truncate(after);
        self.entries[at].len = bytes.len() as u16;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_keeps_its_bytes_while_others_change_and_the_table_fills() {
        let entry = Entry {
            index: 1,
            handle: 0,
            validity: Validity::default(),
            state: State::Open,
            given: 0,
            abandoned: Instant::ZERO,
            slot: Instant::ZERO,
            was_sent: false,
            is_change: false,
            len: 0,
        };
        let (mut table, mut expected) = (Table::EMPTY, [(0, 0); COMMANDS]);
        table.entries.extend([entry; COMMANDS]);
        let mut refused = 0;
        for step in 0..2000_usize {
            let (at, len, byte) = (step * step % 61, step * 37 % 641, step as u8);
            let others = expected.iter().map(|it| it.0).sum::<usize>() - expected[at].0;
            let fits = others + len <= BYTES;
            assert_eq!(table.store(at, &[byte; 640][..len]), fits);
            match fits {
                true => expected[at] = (len, byte),
                false => refused += 1,
            }
            for (at, &(len, byte)) in expected.iter().enumerate() {
                assert_eq!(table.bytes(at), &[byte; 640][..len]);
            }
        }
        assert!(refused > 0);
    }
}
