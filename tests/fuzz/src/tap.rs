//! Replaces chosen messages on the air or on the wire with fuzzer input.

use std::collections::VecDeque;

/// Records the messages on one medium, and replaces some of them.
#[derive(Default)]
pub(crate) struct Tap<'a> {
    /// The remaining edits. Each is the number of messages to let pass, and the bytes that replace
    /// the next one.
    edits: VecDeque<(u8, &'a [u8])>,
    /// Every message as it was sent, before any edit.
    pub(crate) seen: Vec<Vec<u8>>,
}

impl<'a> Tap<'a> {
    /// Reads one edit from each piece of `input`.
    pub(crate) fn new(input: &'a [u8]) -> Self {
        let edits = crate::input::pieces(input).filter_map(|it| Some((*it.first()?, &it[1..])));
        Self {
            edits: edits.collect(),
            seen: Vec::new(),
        }
    }

    pub(crate) fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Records a message, and replaces it if an edit is due.
    pub(crate) fn pass(&mut self, message: &mut Vec<u8>) {
        self.seen.push(message.clone());
        match self.edits.front_mut() {
            Some((0, replacement)) => {
                *message = replacement.to_vec();
                self.edits.pop_front();
            }
            Some((ahead, _)) => *ahead -= 1,
            None => {}
        }
    }

    /// Returns inputs that replace one recorded message with itself, and two in a row.
    pub(crate) fn seeds(&self) -> Vec<Vec<u8>> {
        let edit = |ahead: u8, message: &[u8]| [&[ahead], message].concat();
        let pairs = (0..=u8::MAX).zip(self.seen.array_windows());
        let seeds = pairs.flat_map(|(at, [first, second])| {
            let both = crate::input::join(&[edit(at, first), edit(0, second)]);
            [edit(at, first), both]
        });
        seeds.collect()
    }
}
