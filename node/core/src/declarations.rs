//! What the log's checkpoints say about the names and formats that the node has had.
//!
//! A reading's record holds only a tag for its stream. Each node name, stream name and format gets a
//! tag that the log has not used, so the checkpoint that lists the tag says what the reading is. The
//! last checkpoint of a declaration lies on the page of its last readings, and so lasts as long as
//! they do.

use icn_dsme::bytes::Reader;
use icn_dsme::{Declaration, Timestamp, StreamId, previous};
use journal::{Position, Record};

use crate::Platform;
use crate::checkpoint::{Checkpoint, Numbering};
use crate::log::{BOOT, CHECKPOINT, KEY_LEN, MAX_RECORD, READING, NodeJournal, split_key};

/// From a tag that is in use to the next one to try. It is odd, so every tag comes up in turn.
const TAG_STEP: u16 = 0x9E37;

/// A declaration that the node no longer runs with, and whose readings the sink has not confirmed.
#[derive(Debug)]
pub(crate) struct PreviousDeclaration {
    /// Its last checkpoint, which is marked once the sink has confirmed the readings.
    pub checkpoint: Position,
    /// Earlier records were made under another name.
    pub since: Position,
    /// A stream that the node still has is left out, with the tag zero. The health stream never is.
    pub streams: [Numbering; StreamId::COUNT],
    /// The first release's checkpoints hold only hashes. A gateway may know what they stand for.
    pub declaration: Option<Declaration>,
    pub log_id: u32,
    pub fingerprint: u32,
}

impl PreviousDeclaration {
    /// What the node and the gateway call it.
    pub(crate) fn id(&self) -> u32 {
        self.checkpoint.to_bits()
    }
}

/// How earlier boots left the log.
pub(crate) struct Recovered {
    /// The last checkpoint's page and [`Checkpoint::digest`], if it could serve this boot too.
    pub saved: Option<(u32, u32)>,
    /// Boot records since that checkpoint.
    pub boot_records: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct LogScanner<'a> {
    pub journal: &'a NodeJournal,
    pub port: &'a dyn Platform,
}

impl LogScanner<'_> {
    /// Fills in the state for a new boot, which may have other names and formats than the last.
    #[inline(never)]
    pub(crate) fn recover(
        self,
        state: &mut Checkpoint,
        declaration: &Declaration,
        fresh_id: u32,
    ) -> Recovered {
        let mut declared = None;
        let record = self.last_checkpoint(Position::START, state, &mut declared, &|_, _| true);
        let from = record.map_or(self.journal.end(), |record| record.end());
        self.count_readings(&mut state.streams, from, self.journal.end());
        let boot_records = self.count_boots(state, from);
        state.boot = state.boot.saturating_add(1);
        state.raise_ceiling();
        let page = record.map(|record| record.position().page());
        let saved = (page.filter(|_| declared.is_some())).map(|page| (page, state.digest()));

        let has_the_name = |state: &Checkpoint, declared: &Option<Declaration>| match declared {
            Some(it) => (&it.site, &it.node) == (&declaration.site, &declaration.node),
            None => state.name_hash == declaration.names_hash(),
        };
        if record.is_none() || !has_the_name(state, &declared) {
            // Only the numbering belongs to a name. The other fields belong to the board.
            let named = &mut Checkpoint::default();
            let horizon = self.horizon_with(named, &mut declared);
            if let Some(record) = self.last_checkpoint(horizon, named, &mut declared, &has_the_name) {
                self.count_readings(&mut named.streams, record.end(), self.journal.end());
                named.raise_ceiling();
            } else {
                (named.log_id, named.since) = (fresh_id, self.journal.end());
            }
            (state.name_hash, state.log_id, state.since) =
                (declaration.names_hash(), named.log_id, named.since);
            (state.is_numbered, state.ceiling) = (named.is_numbered, named.ceiling);
            state.streams = named.streams;
        }
        self.assign_streams(state, declaration, declared.as_ref());
        Recovered {
            saved,
            boot_records,
        }
    }

    /// The oldest former declaration whose last checkpoint lies after `after`. The current one's
    /// checkpoint must be in flash.
    #[inline(never)]
    pub(crate) fn next_previous(self, current: &Checkpoint, after: Position) -> Option<PreviousDeclaration> {
        let mut previous: Option<(Record, (u32, [u16; StreamId::COUNT]))> = None;
        let (state, declared) = (&mut Checkpoint::default(), &mut None);
        for record in self.checkpoints(after.max(self.horizon_with(state, declared))) {
            if !self.read_checkpoint(record, state, declared) {
                continue;
            }
            let key = (state.log_id, state.streams.map(|stream| stream.tag));
            if let Some((last, last_key)) = previous.replace((record, key))
                && last_key != key
                && last.position() > after
                && !last.is_marked(self.port)
                && let Some(former) = self.read_previous(current, last, record.position(), state)
            {
                return Some(former);
            }
        }
        None
    }

    /// None if the declaration has no readings besides those of the current streams. Its
    /// checkpoint is read into `state`.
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
        self.count_readings(&mut streams, last.end(), until);
        let mut has_readings = false;
        for (index, stream) in streams.iter_mut().enumerate() {
            let is_it = |it: &Numbering| (it.tag, it.first) == (stream.tag, stream.first);
            if !current.streams.iter().any(is_it) {
                has_readings |= stream.first < stream.next;
            } else if index != StreamId::HEALTH.index() {
                *stream = Numbering::default();
            }
        }
        has_readings.then(|| PreviousDeclaration {
            checkpoint: last.position(),
            since: state.since,
            streams,
            declaration,
            log_id: state.log_id,
            fingerprint: previous::fingerprint(state.log_id, state.name_hash, tags),
        })
    }

    /// The first release gave each new name the same tags again, so its records from before its
    /// last change of name cannot be told from later ones.
    #[inline(never)]
    pub(crate) fn horizon(self) -> Position {
        self.horizon_with(&mut Checkpoint::default(), &mut None)
    }

    /// The same, for a caller that has room to read the checkpoints into.
    fn horizon_with(self, state: &mut Checkpoint, declared: &mut Option<Declaration>) -> Position {
        let starts = self.checkpoints(Position::START).filter_map(|record| {
            (self.read_checkpoint(record, state, declared) && declared.is_none()).then_some(state.since)
        });
        starts.max().unwrap_or(Position::START)
    }

    /// Keeps the numbering of each stream that is as it was, and starts the others above all of them.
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
                // The hash comes first, since the first release looks for no other tag.
                let mut tag = hashes[id.index()];
                while tag == 0 || state.stream_with_tag(tag).is_some() || self.has_used(tag) {
                    tag = tag.wrapping_add(TAG_STEP);
                }
                let (first, next) = (state.ceiling, state.ceiling);
                Numbering { tag, first, next }
            });
        }
    }

    #[inline(never)]
    fn has_used(self, tag: u16) -> bool {
        let state = &mut Checkpoint::default();
        let mut records = self.journal.records(self.port, Position::START);
        records.any(|record| match record.kind() {
            READING => record.peek(self.port).map(u16::from_le_bytes) == Some(tag),
            CHECKPOINT => self.read_checkpoint(record, state, &mut None) && state.stream_with_tag(tag).is_some(),
            _ => false,
        })
    }

    /// Moves each stream's next number past the readings from `from` to `until`. Health reports count
    /// wherever they lie, since those that close a declaration are logged later.
    fn count_readings(self, streams: &mut [Numbering], from: Position, until: Position) {
        let records = self.journal.records(self.port, from);
        for record in records.filter(|record| record.kind() == READING) {
            if let Some((tag, number)) = record.read_prefix(self.port).map(split_key)
                && let Some(index) = streams.iter().position(|stream| stream.tag == tag)
                && (record.position() < until || index == StreamId::HEALTH.index())
            {
                streams[index].next = streams[index].next.max(number.saturating_add(1));
            }
        }
    }

    /// Raises the count of boots to the highest that a record from `from` on shows, so that no boot
    /// which has left a trace shares its number. Gives the number of boot records.
    #[inline(never)]
    fn count_boots(self, state: &mut Checkpoint, from: Position) -> u32 {
        let (buffer, mut boot_records) = (&mut [0; MAX_RECORD], 0);
        for record in self.journal.records(self.port, from) {
            boot_records += u32::from(record.kind() == BOOT);
            let payload = record.read(self.port, buffer);
            let boot = payload.and_then(|payload| match record.kind() {
                BOOT => payload.first_chunk().copied().map(u32::from_le_bytes),
                READING => boot_of_reading(state, payload),
                _ => None,
            });
            state.boot = state.boot.max(boot.unwrap_or(0));
        }
        boot_records
    }

    /// The last checkpoint from `from` on that `is_it` accepts. It goes to `state` and its
    /// declaration to `declared`. Both are left empty if there is none.
    fn last_checkpoint(
        self,
        from: Position,
        state: &mut Checkpoint,
        declared: &mut Option<Declaration>,
        is_it: &dyn Fn(&Checkpoint, &Option<Declaration>) -> bool,
    ) -> Option<Record> {
        let accepted = self
            .checkpoints(from)
            .filter(|&record| self.read_checkpoint(record, state, declared) && is_it(state, declared));
        let record = accepted.last();
        let record = record.filter(|&record| self.read_checkpoint(record, state, declared));
        if record.is_none() {
            state.clear();
            *declared = None;
        }
        record
    }

    fn checkpoints(self, from: Position) -> impl Iterator<Item = Record> {
        let records = self.journal.records(self.port, from);
        records.filter(|record| record.kind() == CHECKPOINT)
    }

    /// Reads a checkpoint into `state` and `declared`, and says whether it is whole.
    #[inline(never)]
    fn read_checkpoint(
        self,
        record: Record,
        state: &mut Checkpoint,
        declared: &mut Option<Declaration>,
    ) -> bool {
        let buffer = &mut [0; MAX_RECORD];
        let payload = record.read(self.port, buffer);
        payload.is_some_and(|payload| state.read(&mut Reader::new(payload), declared).is_ok())
    }
}

/// The boot that a reading names: in its stamp, or in its value if it is a health report.
fn boot_of_reading(state: &Checkpoint, payload: &[u8]) -> Option<u32> {
    let (&key, rest) = payload.split_first_chunk::<KEY_LEN>()?;
    let reader = &mut Reader::new(rest);
    match (Timestamp::read(reader).ok()?, state.stream_with_tag(split_key(key).0)) {
        (Some(Timestamp::Local { boot, .. }), _) => Some(boot),
        // Behind the last checkpoint, only a former name's health report has an unknown tag.
        (_, Some(StreamId::HEALTH) | None) => reader.byte().and_then(|_| reader.number()).ok(),
        _ => None,
    }
}
