//! The most recent commands and their results, kept in the checkpoint so that no command runs
//! twice.

use control::{CommandId, MAX_RESULT, Outcome, Return};
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

/// The most commands that are remembered. Raising it makes every checkpoint longer.
const MAX_COMMANDS: usize = 16;
/// The room for all remembered results, in bytes. Raising it makes every checkpoint longer.
const MAX_RESULT_BYTES: usize = 4 * MAX_RESULT;

/// One remembered command.
#[derive(Clone, Debug)]
struct Entry {
    /// The digest of the command's method and argument.
    digest: [u8; 4],
    /// The command's sequence number, outcome and result.
    answer: Return,
}

impl Entry {
    fn id(&self) -> CommandId {
        CommandId {
            sequence: self.answer.sequence,
            digest: self.digest,
        }
    }
}

/// The last commands that the node accepted, oldest first.
///
/// The oldest is forgotten when a new one would exceed [`MAX_COMMANDS`] or could exceed
/// [`MAX_RESULT_BYTES`].
#[derive(Clone, Debug, Default)]
pub(crate) struct CommandHistory {
    count: u16,
    entries: heapless::Deque<Entry, MAX_COMMANDS>,
}

impl CommandHistory {
    /// The longest encoded history, in bytes.
    pub(super) const MAX_LEN: usize =
        3 + MAX_COMMANDS * (4 + Return::MAX_LEN - MAX_RESULT) + MAX_RESULT_BYTES;

    /// Returns how many commands the node has ever accepted, modulo 2¹⁶.
    pub(crate) fn count(&self) -> u16 {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the history still holds every command accepted since [`Self::count`] was `count`.
    pub(crate) fn reaches_back_to(&self, count: u16) -> bool {
        usize::from(self.count.wrapping_sub(count)) <= self.entries.len()
    }

    /// Returns the stored answer to a command. A command that expired before it could run is not
    /// found, so that it can be tried again.
    pub(crate) fn find(&self, id: CommandId) -> Option<&Return> {
        let mut answered = (self.entries.iter()).filter(|it| it.answer.outcome != Outcome::Expired);
        answered.find(|it| it.id() == id).map(|it| &it.answer)
    }

    /// Returns the newest command and its answer.
    pub(crate) fn last(&self) -> Option<(CommandId, &Return)> {
        self.entries.back().map(|it| (it.id(), &it.answer))
    }

    /// Adds a command, with the outcome to report if the power fails before it has finished.
    pub(crate) fn push(&mut self, id: CommandId, outcome: Outcome) {
        while self.entries.is_full() || self.result_bytes() + MAX_RESULT > MAX_RESULT_BYTES {
            self.entries.pop_front();
        }
        self.count = self.count.wrapping_add(1);
        self.entries.extend([Entry {
            digest: id.digest,
            answer: Return::new(id.sequence, outcome, &[]),
        }]);
    }

    /// Sets the outcome and result of the newest command.
    pub(crate) fn set_last_outcome(&mut self, outcome: Outcome, result: &[u8]) {
        if let Some(Entry { answer, .. }) = self.entries.back_mut() {
            *answer = Return::new(answer.sequence, outcome, result);
        }
    }

    fn result_bytes(&self) -> usize {
        self.entries.iter().map(|it| it.answer.result.len()).sum()
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.count);
        for entry in &self.entries {
            entry.answer.write(writer.put(&entry.digest));
        }
    }

    /// Decodes a history into `self`. Working in place keeps a copy off the stack.
    pub(super) fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        self.count = reader.number()?;
        self.entries.clear();
        while !reader.rest().is_empty() {
            let entry = Entry {
                digest: reader.array()?,
                answer: Return::read(reader)?,
            };
            self.entries.push_back(entry).or(Err(Error::TooLong))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_history_fits_its_buffer_and_forgets_the_oldest_commands() {
        for (result_len, kept) in [(0, 16), (6, 16), (8, 13), (MAX_RESULT, 4)] {
            let id = |index: u16| CommandId::new(u64::MAX - u64::from(index), "led", b"on");
            let mut history = CommandHistory {
                count: u16::MAX - 20,
                ..CommandHistory::default()
            };
            for index in 0..40 {
                history.push(id(index), Outcome::Interrupted);
                history.set_last_outcome(Outcome::Applied, &[7; MAX_RESULT][..result_len]);
                let buffer = &mut [0; CommandHistory::MAX_LEN];
                let mut writer = Writer::new(buffer);
                history.write(&mut writer);
                history = CommandHistory::default();
                let reader = &mut Reader::new(writer.finish().unwrap());
                history.read(reader).unwrap();
            }
            assert_eq!(history.count(), 19);
            assert_eq!(
                history.find(id(40 - kept)).unwrap().result.len(),
                result_len
            );
            assert!(history.find(id(39 - kept)).is_none());
            assert!(history.reaches_back_to(19 - kept) && !history.reaches_back_to(18 - kept));
            assert!(!history.reaches_back_to(20));
        }
    }
}
