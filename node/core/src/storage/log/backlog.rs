//! Tracks the backlog: the readings in the log that still have to be sent.
//!
//! A reading leaves the backlog when its record is marked, or when a full log erases it.

use journal::{Position, Record};

use super::{Log, ReadingRecord};
use crate::Platform;
use crate::storage::record::{KEY_LEN, READING};

/// A summary of unsent readings, which saves scanning the whole log for them.
#[derive(Debug)]
pub(super) struct Backlog {
    /// None of the readings lies before this position.
    from: Position,
    count: u32,
}

impl Backlog {
    /// Creates a backlog that [`Log::count_backlogs`] has yet to count.
    pub(super) fn starting_at(from: Position) -> Self {
        Self { from, count: 0 }
    }

    /// Counts a reading that has just been appended.
    pub(super) fn add_one(&mut self) {
        self.count += 1;
    }
}

impl Log {
    /// Counts the readings that earlier boots have left unsent.
    pub(super) fn count_backlogs(&mut self, platform: &dyn Platform) {
        self.backlog.count = self.unsent(platform).count() as u32;
        self.previous_backlog.count = self.count_previous_backlog(platform);
    }

    /// Returns how many readings of the current streams are unsent.
    pub(crate) fn backlog(&self) -> u32 {
        self.backlog.count
    }

    /// Returns how many readings of previous declarations are unsent.
    pub(crate) fn previous_backlog(&self) -> u32 {
        self.previous_backlog.count
    }

    /// Iterates over the unsent readings of the current streams, oldest first. Checksums are not
    /// verified, so a torn record may appear, with any number.
    pub(crate) fn unsent<'a>(
        &'a self,
        platform: &'a dyn Platform,
    ) -> impl Iterator<Item = ReadingRecord> {
        let records =
            (self.journal).records(platform, self.backlog.from.max(self.state.name_start));
        let unmarked = records.filter(|record| !record.is_marked(platform));
        unmarked.filter_map(|record| self.as_current_reading(platform, record))
    }

    /// Whether a record is an intact, unsent reading of a stream that the node no longer has.
    pub(crate) fn is_previous_backlog(&self, platform: &dyn Platform, record: Record) -> bool {
        record.kind() == READING
            && !record.is_marked(platform)
            && self.as_current_reading(platform, record).is_none()
            && record.read_prefix::<KEY_LEN>(platform).is_some()
    }

    /// Starts to mark the record at `position`, if the flash is free. Returns true once the record
    /// is marked, or if it never can be; call it until then.
    pub(crate) fn mark(&mut self, platform: &dyn Platform, position: Position) -> bool {
        let record = self.journal.get(platform, position);
        let Some(record) = record.filter(|record| !record.is_marked(platform)) else {
            return true;
        };
        if self.journal.is_unmarkable(position) {
            // The mark cannot be written, so the reading would be sent for ever. Moving the
            // backlog's start past it prevents that, but is possible only once no older reading is
            // unsent. Until then the reading is sent again.
            if self.unsent(platform).next().map(|first| first.record) == Some(record) {
                self.backlog.from = record.end();
            }
            return true;
        }
        if self.journal.mark(platform, position) {
            if self.as_current_reading(platform, record).is_some() && position >= self.backlog.from
            {
                self.backlog.count = self.backlog.count.saturating_sub(1);
            } else if self.is_previous_backlog(platform, record) {
                self.previous_backlog.count = self.previous_backlog.count.saturating_sub(1);
            }
        }
        false
    }

    /// Advances the start of the backlog past marked readings, which shortens later searches.
    pub(crate) fn trim_backlog(&mut self, platform: &dyn Platform) {
        if self.backlog.from >= self.journal.start() {
            let first = self.unsent(platform).next();
            self.backlog.from = first.map_or(self.journal.end(), |it| it.record.position());
        }
    }

    /// Returns how many unsent readings have been erased to make room since the last call.
    pub(crate) fn take_overwritten(&mut self, platform: &dyn Platform) -> u32 {
        let (start, before) = (
            self.journal.start(),
            self.backlog.count + self.previous_backlog.count,
        );
        if self.backlog.from < start && !self.is_appending() {
            self.backlog.from = start;
            self.backlog.count = self.unsent(platform).count() as u32;
        }
        if self.previous_backlog.from < start && self.previous_backlog.count > 0 {
            self.previous_backlog.from = start;
            self.previous_backlog.count = self.count_previous_backlog(platform);
        }
        before.saturating_sub(self.backlog.count + self.previous_backlog.count)
    }

    fn count_previous_backlog(&self, platform: &dyn Platform) -> u32 {
        let records = self.journal.records(platform, self.previous_backlog.from);
        (records.filter(|&record| self.is_previous_backlog(platform, record))).count() as u32
    }
}
