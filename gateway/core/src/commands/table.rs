//! The table of commands, each with the bytes of its signed call or of its node's answer.

use core::ops::{Index, IndexMut, Range};

use control::Validity;
use dsme_lora::FrameHandle;
use micros::Instant;

/// The most commands, and the most bytes of their calls and answers together.
const MAX_COMMANDS: usize = 64;
const MAX_BYTES: usize = 6 * 1024;

/// How far a command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The gateway waits for the caller to bring a call.
    AwaitingCall,
    /// The gateway has the call, and will try to give it a slot at this instant.
    Queued(Instant),
    /// The coordinator has a frame for the node's slot, which holds the call or a `CommandPending`.
    InSlot { frame: FrameHandle, has_call: bool },
    /// The node has fetched the call, and the coordinator has it queued for the CAP.
    InCap(FrameHandle),
    /// The node's answer, or its request for the call, should arrive by this instant.
    AwaitingNode(Instant),
    /// The table holds the node's answer. `is_collected` is set once the answer has been sent to
    /// the caller.
    Answered { is_collected: bool },
    /// The command has ended without an answer in the table.
    Closed,
}

/// One command.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// The node index.
    pub(super) index: u16,
    /// The number by which the caller refers to the command.
    pub(super) handle: u32,
    /// The validity of the last call that was accepted. Until there is one, only the nonce is set.
    pub(super) validity: Validity,
    pub(super) state: State,
    /// When the caller issued the command, in microseconds. It can be before the gateway's boot.
    pub(super) issued_us: i64,
    /// When the gateway assumes that the caller has gone. Each invocation postpones this.
    pub(super) abandoned_at: Instant,
    /// When the node's next slot is expected.
    pub(super) next_slot: Instant,
    /// Whether the call may have reached the node.
    pub(super) was_sent: bool,
    /// Whether the call's method is `set`.
    pub(super) is_settings_change: bool,
    /// How many bytes the entry has in the table.
    pub(super) len: u16,
}

impl Entry {
    pub(super) fn is_finished(&self) -> bool {
        matches!(self.state, State::Answered { .. } | State::Closed)
    }

    pub(super) fn has_call(&self) -> bool {
        self.len > 0 && !self.is_finished()
    }

    /// Returns whether this command goes before another for the same node. A command that has begun
    /// keeps its turn, and otherwise the older one goes first.
    fn precedes(&self, other: &Self) -> bool {
        let order = |it: &Self| {
            (
                it.state == State::AwaitingCall,
                it.issued_us,
                it.validity.nonce,
            )
        };
        self.index == other.index && !self.is_finished() && order(self) < order(other)
    }
}

/// The commands. An entry keeps its position until another overwrites it.
///
/// When either limit is reached, a command is evicted in favour of a more urgent one, and its
/// caller brings it again. Commands for dead nodes therefore cannot keep others out.
#[derive(Debug)]
pub(crate) struct CommandTable {
    entries: heapless::Vec<Entry, MAX_COMMANDS>,
    /// The bytes of all entries, in the entries' order.
    bytes: heapless::Vec<u8, MAX_BYTES>,
}

impl CommandTable {
    pub(crate) const EMPTY: Self = Self {
        entries: heapless::Vec::new(),
        bytes: heapless::Vec::new(),
    };

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Returns the position of the first entry that matches.
    pub(super) fn find(&self, matches: impl Fn(&Entry) -> bool) -> Option<usize> {
        self.entries.iter().position(matches)
    }

    /// Returns how many commands for the same node go before this one.
    pub(super) fn count_ahead_of(&self, entry: &Entry) -> usize {
        self.entries.iter().filter(|it| it.precedes(entry)).count()
    }

    /// Adds an entry that has no bytes, and returns its position, unless the table is full.
    pub(super) fn push(&mut self, entry: Entry) -> Option<usize> {
        self.entries.push(entry).ok()?;
        Some(self.entries.len() - 1)
    }

    pub(super) fn bytes(&self, at: usize) -> &[u8] {
        &self.bytes[self.span(at)]
    }

    /// Replaces an entry's bytes. Returns false, and changes nothing, if there is no room.
    #[inline(never)]
    pub(super) fn set_bytes(&mut self, at: usize, bytes: &[u8]) -> bool {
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

    fn span(&self, at: usize) -> Range<usize> {
        let start = (self.entries[..at].iter())
            .map(|it| usize::from(it.len))
            .sum();
        start..start + usize::from(self.entries[at].len)
    }
}

impl Index<usize> for CommandTable {
    type Output = Entry;

    fn index(&self, at: usize) -> &Entry {
        &self.entries[at]
    }
}

impl IndexMut<usize> for CommandTable {
    fn index_mut(&mut self, at: usize) -> &mut Entry {
        &mut self.entries[at]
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
            state: State::AwaitingCall,
            issued_us: 0,
            abandoned_at: Instant::ZERO,
            next_slot: Instant::ZERO,
            was_sent: false,
            is_settings_change: false,
            len: 0,
        };
        let (mut table, mut expected) = (CommandTable::EMPTY, [(0, 0); MAX_COMMANDS]);
        table.entries.extend([entry; MAX_COMMANDS]);
        let mut refused = 0;
        for step in 0..2000_usize {
            let (at, len, byte) = (step * step % 61, step * 37 % 641, step as u8);
            let others = expected.iter().map(|it| it.0).sum::<usize>() - expected[at].0;
            let fits = others + len <= MAX_BYTES;
            assert_eq!(table.set_bytes(at, &[byte; 640][..len]), fits);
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
