//! Scans the log's checkpoints, to recover the state at boot and to find previous declarations.
//!
//! A reading's record identifies its stream only by a tag. Each combination of node name, stream
//! name and format gets a tag that the log has not used before, so the checkpoint that lists the
//! tag describes the reading. A declaration's last checkpoint lies on the same page as its last
//! readings, and is therefore erased no earlier than they are.

use icn_dsme::bytes::Reader;
use icn_dsme::{Declaration, StreamId, Timestamp, previous};
use journal::{Position, Record};

use super::checkpoint::{Checkpoint, Numbering};
use super::record::{BOOT, CHECKPOINT, KEY_LEN, MAX_RECORD, NodeJournal, READING, split_key};
use crate::Platform;

/// The step from a tag that is in use to the next candidate. It is odd, so every tag is reached in
/// turn.
const TAG_STEP: u16 = 0x9E37;

/// A declaration that the node ran with earlier, and whose readings the sink has not confirmed.
#[derive(Debug)]
pub(crate) struct PreviousDeclaration {
    /// The position of its last checkpoint, which is marked once the sink has confirmed the
    /// readings.
    pub checkpoint: Position,
    /// The position at which its node name's records start.
    pub name_start: Position,
    /// The numbering of its streams. A stream that the node still has is left out by giving it the
    /// tag zero, except for the health stream.
    pub streams: [Numbering; StreamId::COUNT],
    /// The names and formats. `None` for a checkpoint of release 0.1, which holds only their
    /// hashes; a gateway may then find them by `fingerprint`.
    pub declaration: Option<Declaration>,
    /// The log id that the node registered with under this declaration.
    pub log_id: u32,
    /// A hash of the log id, the names and the stream tags.
    pub fingerprint: u32,
}

impl PreviousDeclaration {
    /// Returns the id that stands for this declaration in messages between node and gateway.
    pub(crate) fn id(&self) -> u32 {
        self.checkpoint.to_bits()
    }
}

/// What [`LogScanner::recover`] found besides the state.
pub(super) struct Recovered {
    /// The page and [`Checkpoint::digest`] of the last checkpoint, unless that lacks a declaration.
    /// If the digest still matches after start-up, no new checkpoint is needed.
    pub checkpoint: Option<(u32, u32)>,
    /// The number of boot records after that checkpoint.
    pub boot_records: u32,
}

/// A read-only view of the journal for searches that go through all of it.
#[derive(Clone, Copy)]
pub(super) struct LogScanner<'a> {
    pub journal: &'a NodeJournal,
    pub platform: &'a dyn Platform,
}

impl LogScanner<'_> {
    /// Restores `state` from the log for a new boot, whose names and formats may differ from the
    /// last boot's. `fresh_id` becomes the log id if the log has never had this node name.
    #[inline(never)]
    pub(super) fn recover(
        self,
        state: &mut Checkpoint,
        declaration: &Declaration,
        fresh_id: u32,
    ) -> Recovered {
        let mut declared = None;
        let record = self.last_checkpoint(Position::START, state, &mut declared, &|_, _| true);
        let from = record.map_or(self.journal.end(), |record| record.end());
        self.recover_next_numbers(&mut state.streams, from, self.journal.end());
        let boot_records = self.recover_boot_number(state, from);
        state.boot = state.boot.saturating_add(1);
        state.update_first_unused_number();
        let page = record.map(|record| record.position().page());
        let checkpoint = (page.filter(|_| declared.is_some())).map(|page| (page, state.digest()));

        let has_the_name = |state: &Checkpoint, declared: &Option<Declaration>| match declared {
            Some(it) => (&it.site, &it.node) == (&declaration.site, &declaration.node),
            None => state.name_hash == declaration.names_hash(),
        };
        if record.is_none() || !has_the_name(state, &declared) {
            // The node has a new name, or an earlier one again. Only the numbering depends on the
            // name, so that is taken from the name's last checkpoint, if it has one. The other
            // fields stay as they are.
            let named = &mut Checkpoint::default();
            let ignore_before = self.find_ignore_before(named, &mut declared);
            if let Some(record) =
                self.last_checkpoint(ignore_before, named, &mut declared, &has_the_name)
            {
                self.recover_next_numbers(&mut named.streams, record.end(), self.journal.end());
                named.update_first_unused_number();
            } else {
                (named.log_id, named.name_start) = (fresh_id, self.journal.end());
            }
            (state.name_hash, state.log_id, state.name_start) =
                (declaration.names_hash(), named.log_id, named.name_start);
            (state.is_numbered, state.first_unused_number) =
                (named.is_numbered, named.first_unused_number);
            state.streams = named.streams;
        }
        self.assign_streams(state, declaration, declared.as_ref());
        Recovered {
            checkpoint,
            boot_records,
        }
    }

    /// Returns the oldest unconfirmed previous declaration whose last checkpoint lies after
    /// `after`. The current declaration's checkpoint must be in flash.
    #[inline(never)]
    pub(super) fn next_previous(
        self,
        current: &Checkpoint,
        after: Position,
    ) -> Option<PreviousDeclaration> {
        let mut before: Option<(Record, (u32, [u16; StreamId::COUNT]))> = None;
        let (state, declared) = (&mut Checkpoint::default(), &mut None);
        for record in self.checkpoints(after.max(self.find_ignore_before(state, declared))) {
            if !self.read_checkpoint(record, state, declared) {
                continue;
            }
            let key = (state.log_id, state.streams.map(|stream| stream.tag));
            if let Some((last, last_key)) = before.replace((record, key))
                && last_key != key
                && last.position() > after
                && !last.is_marked(self.platform)
                && let Some(previous) = self.read_previous(current, last, record.position(), state)
            {
                return Some(previous);
            }
        }
        None
    }

    /// Describes the declaration whose last checkpoint is `last`, and whose readings end at
    /// `until`. Returns `None` if all its readings belong to current streams. `state` is scratch
    /// space.
    fn read_previous(
        self,
        current: &Checkpoint,
        last: Record,
        until: Position,
        state: &mut Checkpoint,
    ) -> Option<PreviousDeclaration> {
        let mut declaration = None;
        if !self.read_checkpoint(last, state, &mut declaration) {
            return None;
        }
        let tags = state.streams.map(|stream| stream.tag);
        let mut streams = state.streams;
        self.recover_next_numbers(&mut streams, last.end(), until);
        let mut has_readings = false;
        for (index, stream) in streams.iter_mut().enumerate() {
            let is_same = |it: &Numbering| (it.tag, it.first) == (stream.tag, stream.first);
            if !current.streams.iter().any(is_same) {
                has_readings |= stream.first < stream.next;
            } else if index != StreamId::HEALTH.index() {
                *stream = Numbering::default();
            }
        }
        has_readings.then(|| PreviousDeclaration {
            checkpoint: last.position(),
            name_start: state.name_start,
            streams,
            declaration,
            log_id: state.log_id,
            fingerprint: previous::fingerprint(state.log_id, state.name_hash, tags),
        })
    }

    /// Returns the position before which records are ignored, because they cannot be attributed to
    /// a name.
    ///
    /// Release 0.1 reused the same tags for each new name, so its records from before its last
    /// rename look like later ones.
    #[inline(never)]
    pub(super) fn ignore_before(self) -> Position {
        self.find_ignore_before(&mut Checkpoint::default(), &mut None)
    }

    /// Like [`Self::ignore_before`], but reads into the caller's scratch space to save stack.
    fn find_ignore_before(
        self,
        state: &mut Checkpoint,
        declared: &mut Option<Declaration>,
    ) -> Position {
        let starts = self.checkpoints(Position::START).filter_map(|record| {
            (self.read_checkpoint(record, state, declared) && declared.is_none())
                .then_some(state.name_start)
        });
        starts.max().unwrap_or(Position::START)
    }

    /// Keeps the numbering of each unchanged stream. Every other stream gets an unused tag, and
    /// starts above all numbers used so far.
    fn assign_streams(self, state: &mut Checkpoint, new: &Declaration, old: Option<&Declaration>) {
        let before = core::mem::take(&mut state.streams);
        let hashes = new.stream_hashes();
        for id in new.ids() {
            let format = |of: &Declaration, id| of.stream(id).map(|stream| stream.format);
            let known = match old {
                Some(old) => (old.find(new.stream_name(id).unwrap_or_default()))
                    .filter(|&was| format(old, was) == format(new, id))
                    .map(|was| before[was.index()]),
                None => before.into_iter().find(|it| it.tag == hashes[id.index()]),
            };
            let known = known.filter(|it| it.tag != 0 && state.stream_with_tag(it.tag).is_none());
            state.streams[id.index()] = known.unwrap_or_else(|| {
                // The hash is tried first, since release 0.1 recognises no other tag.
                let mut tag = hashes[id.index()];
                while tag == 0 || state.stream_with_tag(tag).is_some() || self.is_tag_used(tag) {
                    tag = tag.wrapping_add(TAG_STEP);
                }
                let (first, next) = (state.first_unused_number, state.first_unused_number);
                Numbering { tag, first, next }
            });
        }
    }

    /// Whether any reading or checkpoint in the log has this tag.
    #[inline(never)]
    fn is_tag_used(self, tag: u16) -> bool {
        let state = &mut Checkpoint::default();
        let mut records = self.journal.records(self.platform, Position::START);
        records.any(|record| match record.kind() {
            READING => record.peek(self.platform).map(u16::from_le_bytes) == Some(tag),
            CHECKPOINT => {
                self.read_checkpoint(record, state, &mut None)
                    && state.stream_with_tag(tag).is_some()
            }
            _ => false,
        })
    }

    /// Advances each stream's next number past the readings between `from` and `until`. Health
    /// reports count even after `until`, since the report that closes a declaration is logged
    /// later.
    fn recover_next_numbers(self, streams: &mut [Numbering], from: Position, until: Position) {
        let records = self.journal.records(self.platform, from);
        for record in records.filter(|record| record.kind() == READING) {
            if let Some((tag, number)) = record.read_prefix(self.platform).map(split_key)
                && let Some(index) = streams.iter().position(|stream| stream.tag == tag)
                && (record.position() < until || index == StreamId::HEALTH.index())
            {
                streams[index].next = streams[index].next.max(number.saturating_add(1));
            }
        }
    }

    /// Raises `state.boot` to the highest boot number in any record from `from` on, so that a boot
    /// which has logged something never shares its number. Returns the number of boot records.
    #[inline(never)]
    fn recover_boot_number(self, state: &mut Checkpoint, from: Position) -> u32 {
        let (buffer, mut boot_records) = (&mut [0; MAX_RECORD], 0);
        for record in self.journal.records(self.platform, from) {
            boot_records += u32::from(record.kind() == BOOT);
            let payload = record.read(self.platform, buffer);
            let boot = payload.and_then(|payload| match record.kind() {
                BOOT => payload.first_chunk().copied().map(u32::from_le_bytes),
                READING => boot_of_reading(state, payload),
                _ => None,
            });
            state.boot = state.boot.max(boot.unwrap_or(0));
        }
        boot_records
    }

    /// Returns the last checkpoint from `from` on that `is_wanted` accepts, and decodes it into
    /// `state` and `declared`. Both are cleared if there is none.
    fn last_checkpoint(
        self,
        from: Position,
        state: &mut Checkpoint,
        declared: &mut Option<Declaration>,
        is_wanted: &dyn Fn(&Checkpoint, &Option<Declaration>) -> bool,
    ) -> Option<Record> {
        let accepted = self.checkpoints(from).filter(|&record| {
            self.read_checkpoint(record, state, declared) && is_wanted(state, declared)
        });
        let record = accepted.last();
        let record = record.filter(|&record| self.read_checkpoint(record, state, declared));
        if record.is_none() {
            state.clear();
            *declared = None;
        }
        record
    }

    fn checkpoints(self, from: Position) -> impl Iterator<Item = Record> {
        let records = self.journal.records(self.platform, from);
        records.filter(|record| record.kind() == CHECKPOINT)
    }

    /// Decodes a checkpoint into `state` and `declared`. Returns false if it is damaged.
    #[inline(never)]
    fn read_checkpoint(
        self,
        record: Record,
        state: &mut Checkpoint,
        declared: &mut Option<Declaration>,
    ) -> bool {
        let buffer = &mut [0; MAX_RECORD];
        let payload = record.read(self.platform, buffer);
        payload.is_some_and(|payload| state.read(&mut Reader::new(payload), declared).is_ok())
    }
}

/// Returns the boot number that a reading contains: in its timestamp, or in its value if it is a
/// health report.
fn boot_of_reading(state: &Checkpoint, payload: &[u8]) -> Option<u32> {
    let (&key, rest) = payload.split_first_chunk::<KEY_LEN>()?;
    let reader = &mut Reader::new(rest);
    match (
        Timestamp::read(reader).ok()?,
        state.stream_with_tag(split_key(key).0),
    ) {
        (Some(Timestamp::Local { boot, .. }), _) => Some(boot),
        // After the last checkpoint, only a previous name's health report has an unknown tag.
        (_, Some(StreamId::HEALTH) | None) => reader.byte().and_then(|_| reader.number()).ok(),
        _ => None,
    }
}
