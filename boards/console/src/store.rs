//! Settings in flash. Each change adds a whole copy to a journal and the last whole copy counts,
//! so a power cut leaves the old settings or the new.
//!
//! A record's kind is the role: 1 node, 2 gateway. Its payload is the version, 1, and then the
//! lines that `settings` prints. A reader passes over keys that it does not know and keeps the
//! default of those that are missing, so adding a setting needs no new version.

use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position};

use crate::settings::split_word;
use crate::{Report, SettingError, Settings};

const VERSION: u8 = 1;
/// The longest payload that any release may write.
const MAX_PAYLOAD: usize = 512;
/// The longest text that this release writes.
const MAX_TEXT: usize = 367;

type SettingsJournal = Journal<{ journal::footprint(1 + MAX_TEXT) }>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("the settings are from newer firmware; flash that, or flash with ERASE=1")]
    NewerFormat,
    #[error("the settings could not be stored; flash with ERASE=1")]
    WriteFailed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadOutcome<S> {
    Found(S),
    Blank,
    /// The board was a gateway and is now a node, or the reverse.
    OtherRole,
}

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
    let Some([VERSION, text @ ..]) = record.read(flash, &mut buffer) else {
        return Err(StoreError::NewerFormat);
    };
    let mut settings = S::defaults(chip_id);
    for line in text.split(|&byte| byte == b'\n') {
        let (key, value) = split_word(str::from_utf8(line).or(Err(StoreError::NewerFormat))?);
        if !matches!(settings.set(&key, value), Ok(()) | Err(SettingError::UnknownKey)) {
            return Err(StoreError::NewerFormat);
        }
    }
    Ok(LoadOutcome::Found(settings))
}

/// A change on its way into flash.
pub struct PendingSave {
    journal: SettingsJournal,
    is_saved: bool,
}

impl PendingSave {
    pub fn start<S: Settings>(flash: &dyn Flash, settings: &S) -> Result<Self, StoreError> {
        let mut text = heapless::String::<MAX_TEXT>::new();
        let mut whole = true;
        settings.report(&mut Report::new(&mut |part| {
            whole &= text.push_str(part).is_ok()
        }));
        if !whole {
            return Err(StoreError::WriteFailed);
        }
        let mut ring = mount(flash)?;
        ring.append(S::RECORD_KIND, &[&[VERSION], text.as_bytes()], false)
            .or(Err(StoreError::WriteFailed))?;
        let is_saved = false;
        Ok(Self { journal: ring, is_saved })
    }

    /// What to do to the flash: the same until [`Self::flash_done`], and `None` at the end.
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.journal.flash_op().filter(|_| !self.is_saved)
    }

    /// Reads back what has been done. It fails once no place is left that might take the settings.
    pub fn flash_done(&mut self, flash: &dyn Flash) -> Result<(), StoreError> {
        self.journal.flash_done();
        self.journal.verify(flash);
        self.is_saved |= self.journal.take_appended().is_some();
        (!self.journal.has_failed())
            .then_some(())
            .ok_or(StoreError::WriteFailed)
    }
}

fn mount(flash: &dyn Flash) -> Result<SettingsJournal, StoreError> {
    SettingsJournal::mount(flash).or(Err(StoreError::NewerFormat))
}
