//! How the last download ended, and which file the node has, as stored in the checkpoint.

use control::multicast::{State, StoredFile};
use control::{Manifest, ObjectKind};
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

/// The outcome of the last download. It is stored because the node may have to report it after a
/// restart, as it does after installing an image.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DownloadOutcome {
    /// The multicast session that brought the object.
    pub session: Option<u16>,
    pub state: State,
    /// The object's version.
    pub version: u32,
    /// The highest version of any file so far. It never falls, so an old manifest cannot be
    /// replayed.
    file_version: u32,
    pub(super) last_file: LastFile,
}

/// The last file that the node accepted. It may have replaced a file with a higher version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LastFile {
    file: StoredFile,
    /// The first bytes of the file's SHA-256.
    digest: [u8; 8],
}

impl DownloadOutcome {
    /// The longest encoding, in bytes. It excludes `last_file`, which is an optional field.
    pub(super) const MAX_LEN: usize = 14;

    /// Returns the version and id of the last file that the node accepted.
    pub(crate) fn stored_file(&self) -> StoredFile {
        self.last_file.file
    }

    /// Whether this object already has an outcome in this session.
    ///
    /// A file that was refused as `Older` is considered again if its manifest now names the stored
    /// file as the one to replace.
    pub(crate) fn is_final_for(&self, session: u16, manifest: &Manifest) -> bool {
        let replaces = Some(self.last_file.file.id);
        let is_replacement =
            self.state == State::Older && manifest.kind == ObjectKind::File { replaces };
        (self.session, self.version) == (Some(session), manifest.version) && !is_replacement
    }

    /// Checks that a file is newer than the stored one, or `replaces` it. The error is the state to
    /// report.
    pub(crate) fn check_file(
        &self,
        manifest: &Manifest,
        replaces: Option<u32>,
    ) -> Result<(), State> {
        let LastFile { file, digest } = self.last_file;
        if manifest.version == file.version && manifest.digest.starts_with(&digest) {
            Err(State::Current)
        } else if manifest.version > self.file_version || replaces == Some(file.id) {
            Ok(())
        } else {
            Err(State::Older)
        }
    }

    /// Records how an object's download has ended.
    pub(crate) fn record(&mut self, session: u16, state: State, manifest: &Manifest) {
        (self.session, self.state, self.version) = (Some(session), state, manifest.version);
        if state == State::Received {
            self.accept_file(manifest);
        }
    }

    fn accept_file(&mut self, manifest: &Manifest) {
        let (version, [a, b, c, d, ..]) = (manifest.version, manifest.signature.0);
        // A file whose version is not higher than all earlier ones is a replacement, and takes its
        // id from its signature. The signature covers the replaced file's id, so no id recurs, and
        // an old replacement manifest cannot be replayed.
        let id = match version > self.file_version {
            true => version,
            false => u32::from_be_bytes([a, b, c, d]),
        };
        self.file_version = self.file_version.max(version);
        self.last_file = LastFile {
            file: StoredFile { version, id },
            digest: manifest.digest.first_chunk().copied().unwrap_or_default(),
        };
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer.optional(self.session).byte(self.state as u8);
        writer.number(self.version).number(self.file_version);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let mut outcome = Self {
            session: reader.optional()?,
            state: State::from_code(reader.byte()?),
            version: reader.number()?,
            file_version: reader.number()?,
            last_file: LastFile::default(),
        };
        // This default applies if the checkpoint lacks the optional field for the last file.
        outcome.last_file.file = StoredFile {
            version: outcome.file_version,
            id: outcome.file_version,
        };
        Ok(outcome)
    }
}

impl LastFile {
    /// The longest encoding, in bytes.
    pub(super) const MAX_LEN: usize = 18;

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer.number(self.file.version).number(self.file.id);
        writer.put(&self.digest);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (version, id) = (reader.number()?, reader.number()?);
        Ok(Self {
            file: StoredFile { version, id },
            digest: reader.array()?,
        })
    }
}
