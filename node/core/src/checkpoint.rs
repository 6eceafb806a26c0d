//! What a node must remember besides its readings. Every page of the log gets a copy.
//!
//! The fixed fields are followed by optional ones, each a `byte` id and a `counted` value. A reader
//! skips the ids that it does not know, so an older image can take over the log after a failed
//! update. That image writes its checkpoints without them, so any optional field may be absent.

use control::Return;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, StreamId};
use journal::Position;
use trust::handshake::ResumptionKey;
use trust::{KeyId, PublicKey};

use crate::command_history::CommandHistory;
use crate::download::{DownloadOutcome, LastFile};
use crate::site_epoch::KnownEpoch;
use crate::remote_settings::RemoteSettings;

/// The ids of the optional fields. An id is never given another meaning.
mod field {
    /// The names and formats that the node was started with.
    pub(super) const DECLARATION: u8 = 1;
    /// The newest site epoch that the node knows of.
    pub(super) const SITE_EPOCH: u8 = 6;
    /// The last file that the node took, once it has taken one.
    pub(super) const LAST_FILE: u8 = 2;
    /// The last commands that the node took, once it has taken one.
    pub(super) const HISTORY: u8 = 3;
}

/// The numbers that one stream has used: every one from `first` to before `next`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Numbering {
    /// What its records carry, so that a value is never sent under another name or format than it
    /// was logged with. Zero for an unused place.
    pub tag: u16,
    pub first: u32,
    pub next: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Checkpoint {
    /// A hash of the site's and the node's name.
    pub name_hash: u32,
    /// Tells this log from others that have had the name.
    pub log_id: u32,
    /// Earlier records were made under another name.
    pub since: Position,
    pub boot: u32,
    /// A gateway has said where numbering starts.
    pub is_numbered: bool,
    /// No stream, even one that has been removed, has reached this number.
    pub ceiling: u32,
    pub streams: [Numbering; StreamId::COUNT],
    /// With the last gateway, and the id of the site key that vouched for it.
    pub resumption_key: Option<(ResumptionKey, KeyId)>,
    /// The last command that the firmware of release 0.1 took. It stays for that firmware, which a
    /// failed update can bring back.
    pub legacy_command: Return,
    pub history: CommandHistory,
    pub remote_settings: RemoteSettings,
    pub download: DownloadOutcome,
    pub site_epoch: Option<KnownEpoch>,
}

impl Checkpoint {
    pub(crate) const MAX: usize = Self::MAX_FIXED + Self::MAX_OPTIONAL;
    const MAX_FIXED: usize = 51 + 13 * StreamId::COUNT + Return::MAX_LEN + RemoteSettings::MAX + DownloadOutcome::MAX;
    /// Each optional field takes its value and up to 3 bytes more.
    const MAX_OPTIONAL: usize =
        3 + KnownEpoch::LEN + 3 + Declaration::MAX_LEN + 3 + LastFile::MAX + 3 + CommandHistory::MAX;

    pub(crate) fn raise_ceiling(&mut self) {
        self.ceiling = (self.streams.iter()).fold(self.ceiling, |top, it| top.max(it.next));
    }

    /// A hash of its fields, which shows whether a boot has changed any.
    #[inline(never)]
    pub(crate) fn digest(&self) -> u32 {
        let mut bytes = [0; Self::MAX];
        self.write(None, &mut Writer::new(&mut bytes));
        let mix = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
        bytes.iter().fold(0x811C_9DC5, mix)
    }

    /// A bond counts only while the node trusts the same site key.
    pub(crate) fn resumption_key_for(&self, anchor: &PublicKey) -> Option<ResumptionKey> {
        let (bond, id) = self.resumption_key?;
        (id == anchor.identity().key_id()).then_some(bond)
    }

    pub(crate) fn stream_with_tag(&self, tag: u16) -> Option<StreamId> {
        let index = self.streams.iter().position(|s| s.tag == tag && tag != 0)?;
        Some(StreamId::from_bits(index as u8))
    }

    pub(crate) fn number_from(&mut self, floor: u32) {
        self.is_numbered = true;
        for stream in &mut self.streams {
            (stream.first, stream.next) = (floor, floor);
        }
    }

    pub(crate) fn write(&self, declaration: Option<&Declaration>, writer: &mut Writer<'_>) {
        let since = self.since.to_bits();
        for number in [self.name_hash, self.log_id, since, self.boot, self.ceiling] {
            writer.number(number);
        }
        writer.byte(self.is_numbered.into());
        for stream in &self.streams {
            for number in [stream.tag.into(), stream.first, stream.next] {
                writer.number(number);
            }
        }
        writer.byte(self.resumption_key.is_some().into());
        if let Some((bond, id)) = &self.resumption_key {
            writer.put(&bond.0).put(id);
        }
        self.legacy_command.write(writer);
        self.remote_settings.write(writer);
        self.download.write(writer);
        if let Some(known) = &self.site_epoch {
            write_field(writer, field::SITE_EPOCH, &|it| known.write(it));
        }
        if let Some(declaration) = declaration {
            write_field(writer, field::DECLARATION, &|it| declaration.write(it));
        }
        if !self.history.is_empty() {
            write_field(writer, field::HISTORY, &|it| self.history.write(it));
        }
        let last_file = &self.download.last_file;
        if *last_file != LastFile::default() {
            write_field(writer, field::LAST_FILE, &|it| last_file.write(it));
        }
    }

    /// Replaces every field, and leaves them meaningless after an error. It reads in place because
    /// each copy of a checkpoint takes a kilobyte of stack. The declaration, which is large and
    /// seldom needed, goes to `declared`.
    pub(crate) fn read(
        &mut self,
        reader: &mut Reader<'_>,
        declared: &mut Option<Declaration>,
    ) -> Result<(), Error> {
        self.clear();
        *declared = None;
        self.name_hash = reader.number()?;
        self.log_id = reader.number()?;
        self.since = Position::from_bits(reader.number()?);
        self.boot = reader.number()?;
        self.ceiling = reader.number()?;
        self.is_numbered = reader.byte()? != 0;
        for stream in &mut self.streams {
            *stream = Numbering {
                tag: reader.number()?,
                first: reader.number()?,
                next: reader.number()?,
            };
        }
        if reader.byte()? != 0 {
            self.resumption_key = Some((ResumptionKey(reader.array()?), reader.array()?));
        }
        self.legacy_command = Return::read(reader)?;
        self.remote_settings = RemoteSettings::read(reader)?;
        self.download = DownloadOutcome::read(reader)?;
        while !reader.rest().is_empty() {
            let (id, value) = (reader.byte()?, &mut Reader::new(reader.counted()?));
            match id {
                field::DECLARATION => *declared = Some(Declaration::read(value)?),
                _ => self.read_field(id, value)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    fn read_field(&mut self, id: u8, value: &mut Reader<'_>) -> Result<(), Error> {
        match id {
            field::SITE_EPOCH => self.site_epoch = Some(KnownEpoch::read(value)?),
            field::HISTORY => self.history.read(value)?,
            field::LAST_FILE => self.download.last_file = LastFile::read(value)?,
            _ => {}
        }
        Ok(())
    }
}

fn write_field(writer: &mut Writer<'_>, id: u8, write_value: &dyn Fn(&mut Writer<'_>)) {
    let start = writer.byte(id).written();
    write_value(writer);
    writer.insert_count(start);
}
