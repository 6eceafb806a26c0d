//! A node's report of its progress with an object.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use super::FormatVersion;
use crate::codes::codes;

codes! {
    /// A node's progress with an object, or its reason for refusing it.
    State {
        Other "in a state that this release does not know: update lora-icn",
        1 Receiving "receiving",
        2 Installing "has the image, and restarts into it",
        3 Received "received",
        4 Installed "runs the new image",
        5 Current "has this version already",
        6 Older "refused it, since it has a newer version: give the object a higher one",
        7 Unauthorised "refused it, since its site's key has not signed it: provision the node again",
        8 Damaged "refused it, since it does not match its manifest: send it again",
        9 Unfit "has no room for it, or no bootloader: flash the node by cable",
        10 RolledBack "went back to its old image, since the new one crashed, did not rejoin or was interrupted on trial",
        11 OtherProduct "refused it, since the node runs another product: build the node's own, or leave the node out",
        12 OtherBoard "refused it, since the node is another board: build the image for that, or leave the node out",
        13 Staged "has the image, and waits for its turn to install it",
        14 Interrupted "went back to its old image, since it lost power while the new one was on trial: send it again",
    }
}

impl State {
    /// Whether the node has finished with the object and now has that version.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Received | Self::Installed | Self::Current)
    }
}

/// Identifies the last file that a node accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredFile {
    /// The file's version.
    pub version: u32,
    /// An id that changes with each file, so a manifest that names it is valid for one replacement
    /// only.
    pub id: u32,
}

/// A node's report to the sender of its progress in a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The format that the node reads.
    pub format: FormatVersion,
    /// The session that the report is about.
    pub session: u16,
    /// The node's progress.
    pub state: State,
    /// How many blocks the node still needs in all.
    pub missing: u16,
    /// How many blocks the node needs for its least complete generation: see [`crate::erasure`].
    pub deficit: u8,
    /// The index of the last block that the node received.
    pub last_block: Option<u16>,
    /// The node's current file, sent with [`State::Older`]. It lets the sender replace a file whose
    /// version was set too high by mistake.
    pub stored_file: Option<StoredFile>,
}

impl Report {
    /// The longest encoded report, in bytes.
    pub const MAX_LEN: usize = 18;

    // The flags in the octet that also holds the state.
    const IS_V2: u8 = 0x80;
    const HAS_FILE: u8 = 0x40;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (session, code) = (u16::from_be_bytes(reader.array()?), reader.byte()?);
        Ok(Self {
            format: match code & Self::IS_V2 {
                0 => FormatVersion::V1,
                _ => FormatVersion::V2,
            },
            session,
            state: State::from_code(code & !(Self::IS_V2 | Self::HAS_FILE)),
            missing: reader.number()?,
            deficit: reader.byte()?,
            last_block: reader.optional()?,
            stored_file: match code & Self::HAS_FILE {
                0 => None,
                _ => Some(StoredFile {
                    version: u32::from_be_bytes(reader.array()?),
                    id: u32::from_be_bytes(reader.array()?),
                }),
            },
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        let format = Self::IS_V2 * u8::from(self.format == FormatVersion::V2);
        let has_file = Self::HAS_FILE * u8::from(self.stored_file.is_some());
        writer
            .put(&self.session.to_be_bytes())
            .byte(self.state as u8 | format | has_file)
            .number(self.missing)
            .byte(self.deficit)
            .optional(self.last_block);
        if let Some(StoredFile { version, id }) = self.stored_file {
            writer.put(&version.to_be_bytes()).put(&id.to_be_bytes());
        }
    }
}
