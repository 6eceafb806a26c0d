//! Stores settings in flash.
//!
//! Each change appends a complete copy of the settings to a journal, and the last intact copy is the
//! one in force. A power cut therefore leaves either the old settings or the new.
//!
//! A record's kind is the role: 1 for a node and 2 for a gateway. Its payload is the format version,
//! 1, followed by the lines that the shell's `settings` command prints. A reader skips keys that it
//! does not know and keeps the default for keys that are missing, so adding a setting needs no new
//! version.

use core::fmt::Write;

use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position};

use crate::settings::{SettingError, Settings};
use crate::words::split_word;

const FORMAT_VERSION: u8 = 1;
/// The longest payload that any release may write, and that every release must be able to read.
const MAX_PAYLOAD: usize = 512;
/// The longest text that this release writes, which is that of a gateway's settings.
const MAX_TEXT: usize = 367;

type SettingsJournal = Journal<{ journal::footprint(1 + MAX_TEXT) }>;

/// Why settings could not be loaded or saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The stored settings have a format or a value that this release does not know.
    #[error("the settings are from newer firmware; flash that, or flash with ERASE=1")]
    NewerFormat,
    /// The new settings could not be written, or did not read back.
    #[error("the settings could not be stored; flash with ERASE=1")]
    WriteFailed,
}

/// What [`load`] found in flash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadOutcome<S> {
    /// The flash holds these settings.
    Found(S),
    /// The flash holds no settings.
    Blank,
    /// The board was a gateway and is now a node, or the reverse.
    OtherRole,
}

/// Reads the newest intact settings. `chip_id` is for the defaults of any missing keys.
pub fn load<S: Settings>(flash: &dyn Flash, chip_id: u64) -> Result<LoadOutcome<S>, StoreError> {
    let mut buffer = [0; MAX_PAYLOAD];
    let mut newest = None;
    for record in mount(flash)?.records(flash, Position::START) {
        if record.read(flash, &mut buffer).is_some() {
            newest = Some(record);
        }
    }
    let Some(record) = newest else {
        return Ok(LoadOutcome::Blank);
    };
    if record.kind() != S::RECORD_KIND {
        return Ok(LoadOutcome::OtherRole);
    }
    let Some([FORMAT_VERSION, text @ ..]) = record.read(flash, &mut buffer) else {
        return Err(StoreError::NewerFormat);
    };
    let mut settings = S::defaults(chip_id);
    for line in text.split(|&byte| byte == b'\n') {
        let (key, value) = split_word(str::from_utf8(line).or(Err(StoreError::NewerFormat))?);
        match settings.set(&key, value) {
            Ok(()) | Err(SettingError::UnknownKey) => {}
            Err(_) => return Err(StoreError::NewerFormat),
        }
    }
    Ok(LoadOutcome::Found(settings))
}

/// Settings that are being written to flash.
///
/// The caller carries out each [`flash_op`](Self::flash_op) and then calls
/// [`flash_done`](Self::flash_done), so it can fit the operations between the radio's slots.
pub struct PendingSave {
    journal: SettingsJournal,
    is_saved: bool,
}

impl PendingSave {
    /// Prepares to save `settings`, without changing the flash yet.
    pub fn start<S: Settings>(flash: &dyn Flash, settings: &S) -> Result<Self, StoreError> {
        let mut text = heapless::String::<MAX_TEXT>::new();
        write!(text, "{settings}").or(Err(StoreError::WriteFailed))?;
        let mut journal = mount(flash)?;
        journal
            .append(S::RECORD_KIND, &[&[FORMAT_VERSION], text.as_bytes()], false)
            .or(Err(StoreError::WriteFailed))?;
        Ok(Self {
            journal,
            is_saved: false,
        })
    }

    /// Returns the next flash operation, or `None` when the save is over. The operation stays the
    /// same until [`Self::flash_done`] is called.
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op().filter(|_| !self.is_saved)
    }

    /// Verifies the operation that has just been carried out. A failed write is tried again further
    /// on, so this returns an error only when the journal gives up.
    pub fn flash_done(&mut self, flash: &dyn Flash) -> Result<(), StoreError> {
        self.journal.flash_done();
        self.journal.verify(flash);
        self.is_saved |= self.journal.take_appended().is_some();
        match self.journal.has_failed() {
            true => Err(StoreError::WriteFailed),
            false => Ok(()),
        }
    }
}

fn mount(flash: &dyn Flash) -> Result<SettingsJournal, StoreError> {
    SettingsJournal::mount(flash).or(Err(StoreError::NewerFormat))
}
