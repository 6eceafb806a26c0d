//! The board's own key in flash. It is written once, as a journal's first whole record, so a power
//! cut leaves no key or all of it.
//!
//! The record's payload is the version, 1, and then the scalar, big-endian.

use journal::flash::{Flash, FlashOp};
use journal::{Journal, Position};
use trust::SecretKey;

const KIND: u8 = 1;
const VERSION: u8 = 1;
/// The longest payload that any release may write.
const MAX_PAYLOAD: usize = 256;

type KeyJournal = Journal<{ journal::footprint(1 + size_of::<SecretKey>()) }>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    #[error("the key is from newer firmware; flash that, or flash with ERASE=1 for a new identity")]
    NewerFormat,
    #[error("the key could not be stored; flash with ERASE=1")]
    WriteFailed,
}

/// The stored key. If there is none, `generate` makes one, and `apply` carries out in full each
/// change that stores it. A key is given only after it has been read back.
pub fn load_or_generate<F: Flash>(
    flash: &mut F,
    generate: impl FnOnce() -> SecretKey,
    mut apply: impl FnMut(&mut F, FlashOp<'_>),
) -> Result<SecretKey, KeyError> {
    let mut ring = KeyJournal::mount(flash).or(Err(KeyError::NewerFormat))?;
    if let Some(found) = find_key(&ring, flash) {
        return found;
    }
    ring.append(KIND, &[&[VERSION], &generate().0], false)
        .or(Err(KeyError::WriteFailed))?;
    while let Some(op) = ring.flash_op() {
        apply(flash, op);
        ring.flash_done();
        ring.verify(flash);
    }
    find_key(&ring, flash).unwrap_or(Err(KeyError::WriteFailed))
}

fn find_key(ring: &KeyJournal, flash: &dyn Flash) -> Option<Result<SecretKey, KeyError>> {
    let mut buffer = [0; MAX_PAYLOAD];
    ring.records(flash, Position::START).find_map(|record| {
        Some(match (record.kind(), record.read(flash, &mut buffer)?) {
            (KIND, [VERSION, key @ ..]) => key.try_into().map(SecretKey).or(Err(KeyError::NewerFormat)),
            _ => Err(KeyError::NewerFormat),
        })
    })
}
