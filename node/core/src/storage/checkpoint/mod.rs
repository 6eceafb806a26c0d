//! The checkpoint: all state that must survive a restart, apart from the readings themselves.
//!
//! Every page of the log gets a copy, so erasing the oldest page never loses the state.
//!
//! The fixed fields are followed by optional ones, each a `byte` id and a `counted` value. A reader
//! skips ids that it does not recognise, so an older image can take over the log after a failed
//! update. That image writes its checkpoints without those fields, so any optional field may be
//! absent.

mod command_history;
mod download_outcome;
mod remote_settings;
mod site_epoch;

use control::Return;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, StreamId};
use journal::Position;
use trust::handshake::ResumptionKey;
use trust::{KeyId, PublicKey};

use self::command_history::CommandHistory;
pub(crate) use self::download_outcome::DownloadOutcome;
use self::download_outcome::LastFile;
pub(crate) use self::remote_settings::LocalSettings;
use self::remote_settings::RemoteSettings;
pub(crate) use self::site_epoch::KnownEpoch;

/// The ids of the optional fields. An id is never reused for another meaning.
mod field {
    /// The names and formats that the node was started with.
    pub(super) const DECLARATION: u8 = 1;
    /// The newest site epoch that the node has verified.
    pub(super) const SITE_EPOCH: u8 = 6;
    /// The last file that the node accepted. Absent until it has accepted one.
    pub(super) const LAST_FILE: u8 = 2;
    /// The command history. Absent until the node has accepted a command.
    pub(super) const HISTORY: u8 = 3;
}

/// The reading numbers that one stream has used, which are all of `first..next`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Numbering {
    /// The tag in each of the stream's records. It stands for one combination of node name, stream
    /// name and format, so that a value is always sent with the combination that it was logged
    /// with. Zero marks an unused entry.
    pub tag: u16,
    /// The number of the stream's first reading.
    pub first: u32,
    /// The number that the stream's next reading gets.
    pub next: u32,
}

/// The node's persistent state, as stored in a checkpoint record.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checkpoint {
    /// A hash of the site's name and the node's name.
    pub name_hash: u32,
    /// A random id that distinguishes this log from those of other boards that have had the name.
    pub log_id: u32,
    /// The log position at which this name's records start. Earlier ones belong to another name.
    pub name_start: Position,
    /// How many times the node has started.
    pub boot: u32,
    /// Whether a gateway has assigned the first reading number. Nothing is sampled before that.
    pub is_numbered: bool,
    /// The number at which a new stream starts. It is raised at each boot to be above every reading
    /// of this name, including those of streams that have been removed.
    pub first_unused_number: u32,
    /// The numbering of each stream, indexed by [`StreamId`].
    pub streams: [Numbering; StreamId::COUNT],
    /// The resumption key shared with the last gateway, and the id of the site key that vouched for
    /// that gateway.
    pub resumption_key: Option<(ResumptionKey, KeyId)>,
    /// The result of the last command that the firmware of release 0.1 accepted. It is kept because
    /// a failed update can bring that firmware back.
    pub legacy_command: Return,
    /// The most recent commands and their results.
    pub history: CommandHistory,
    /// The settings that commands have changed.
    pub remote_settings: RemoteSettings,
    /// How the last download ended.
    pub download: DownloadOutcome,
    /// The newest site epoch. `None` until the site has revoked a gateway.
    pub site_epoch: Option<KnownEpoch>,
}

impl Checkpoint {
    /// The longest encoded checkpoint, in bytes.
    pub(crate) const MAX_LEN: usize = Self::MAX_FIXED + Self::MAX_OPTIONAL;
    const MAX_FIXED: usize = 51
        + 13 * StreamId::COUNT
        + Return::MAX_LEN
        + RemoteSettings::MAX_LEN
        + DownloadOutcome::MAX_LEN;
    /// Each optional field takes up to 3 bytes for its id and length, besides its value.
    const MAX_OPTIONAL: usize = 3
        + KnownEpoch::LEN
        + 3
        + Declaration::MAX_LEN
        + 3
        + LastFile::MAX_LEN
        + 3
        + CommandHistory::MAX_LEN;

    /// Raises `first_unused_number` to the highest `next` of any stream.
    pub(crate) fn update_first_unused_number(&mut self) {
        self.first_unused_number =
            (self.streams.iter()).fold(self.first_unused_number, |top, it| top.max(it.next));
    }

    /// Returns the FNV-1a hash of the encoded fields, which shows whether a boot has changed any of
    /// them.
    #[inline(never)]
    pub(crate) fn digest(&self) -> u32 {
        let mut bytes = [0; Self::MAX_LEN];
        self.write(None, &mut Writer::new(&mut bytes));
        let mix = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
        bytes.iter().fold(0x811C_9DC5, mix)
    }

    /// Returns the resumption key, unless it was made under another site key than `anchor`.
    pub(crate) fn resumption_key_for(&self, anchor: &PublicKey) -> Option<ResumptionKey> {
        let (resumption_key, id) = self.resumption_key?;
        (id == anchor.identity().key_id()).then_some(resumption_key)
    }

    /// Returns the stream whose records carry `tag`.
    pub(crate) fn stream_with_tag(&self, tag: u16) -> Option<StreamId> {
        let index = self.streams.iter().position(|s| s.tag == tag && tag != 0)?;
        Some(StreamId::from_bits(index as u8))
    }

    /// Starts the numbering of every stream at `first_number`.
    pub(crate) fn start_numbering_at(&mut self, first_number: u32) {
        self.is_numbered = true;
        for stream in &mut self.streams {
            (stream.first, stream.next) = (first_number, first_number);
        }
    }

    /// Encodes the checkpoint. The declaration is passed in, since the running node holds it
    /// elsewhere.
    pub(crate) fn write(&self, declaration: Option<&Declaration>, writer: &mut Writer<'_>) {
        let name_start = self.name_start.to_bits();
        for number in [
            self.name_hash,
            self.log_id,
            name_start,
            self.boot,
            self.first_unused_number,
        ] {
            writer.number(number);
        }
        writer.byte(self.is_numbered.into());
        for stream in &self.streams {
            for number in [stream.tag.into(), stream.first, stream.next] {
                writer.number(number);
            }
        }
        writer.byte(self.resumption_key.is_some().into());
        if let Some((resumption_key, id)) = &self.resumption_key {
            writer.put(&resumption_key.0).put(id);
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

    /// Decodes a checkpoint into `self`, and its declaration into `declared`. After an error the
    /// fields are meaningless.
    ///
    /// It works in place because each copy of a checkpoint takes a kilobyte of stack. The
    /// declaration is kept apart because it is large and seldom needed.
    pub(crate) fn read(
        &mut self,
        reader: &mut Reader<'_>,
        declared: &mut Option<Declaration>,
    ) -> Result<(), Error> {
        self.clear();
        *declared = None;
        self.name_hash = reader.number()?;
        self.log_id = reader.number()?;
        self.name_start = Position::from_bits(reader.number()?);
        self.boot = reader.number()?;
        self.first_unused_number = reader.number()?;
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

    /// Resets every field. It is not inlined, to keep the temporary copy off the caller's stack.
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

/// Writes an optional field: its id, and its value preceded by the value's length.
fn write_field(writer: &mut Writer<'_>, id: u8, write_value: &dyn Fn(&mut Writer<'_>)) {
    let start = writer.byte(id).written();
    write_value(writer);
    writer.insert_count(start);
}
