//! Stores a board's secret key in flash. It knows nothing of the chip, or of how keys are used.
//!
//! The key is written once, as the first intact record of a journal, so a power cut leaves either
//! no key or the whole key. The record's payload is the format version, 1, followed by the P-256
//! scalar in big-endian order.
#![no_std]

#[cfg(test)]
mod tests;

use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position};
use trust::SecretKey;

const RECORD_KIND: u8 = 1;
const FORMAT_VERSION: u8 = 1;
/// The longest payload that any release may write. Older releases must be able to read a newer
/// record, or they would mistake the flash for blank and replace the board's identity.
const MAX_PAYLOAD: usize = 256;

type KeyJournal = Journal<{ journal::footprint(1 + size_of::<SecretKey>()) }>;

/// Why a board has no usable key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The flash holds a key in a format that this release does not know. It is left untouched.
    #[error("the key is from newer firmware; flash that, or flash with ERASE=1 for a new identity")]
    NewerFormat,
    /// A new key did not read back from flash.
    #[error("the key could not be stored; flash with ERASE=1")]
    WriteFailed,
}

/// Returns the stored key. If there is none, it stores the key that `generate` returns.
///
/// `apply` must carry out one flash operation in full. A new key is returned only after it has been
/// read back, so a board never uses an identity that it would lose at the next reset.
pub fn load_or_generate<F: Flash>(
    flash: &mut F,
    generate: impl FnOnce() -> SecretKey,
    mut apply: impl FnMut(&mut F, FlashOp<'_>),
) -> Result<SecretKey, KeyError> {
    let mut journal = KeyJournal::mount(flash).or(Err(KeyError::NewerFormat))?;
    if let Some(found) = find_key(&journal, flash) {
        return found;
    }
    journal
        .append(RECORD_KIND, &[&[FORMAT_VERSION], &generate().0], false)
        .or(Err(KeyError::WriteFailed))?;
    while let Some(op) = journal.flash_op() {
        apply(flash, op);
        journal.flash_done();
        journal.verify(flash);
    }
    find_key(&journal, flash).unwrap_or(Err(KeyError::WriteFailed))
}

/// Parses the first intact record. Returns `None` if there is no such record.
fn find_key(journal: &KeyJournal, flash: &dyn Flash) -> Option<Result<SecretKey, KeyError>> {
    let mut buffer = [0; MAX_PAYLOAD];
    journal.records(flash, Position::START).find_map(|record| {
        Some(match (record.kind(), record.read(flash, &mut buffer)?) {
            (RECORD_KIND, [FORMAT_VERSION, key @ ..]) => {
                key.try_into().map(SecretKey).or(Err(KeyError::NewerFormat))
            }
            _ => Err(KeyError::NewerFormat),
        })
    })
}
