//! The board's key pair, which it generates at its first start.

use core::sync::atomic::{AtomicU8, Ordering};

use lora_icn_keystore::{KeyError, load_or_generate};
use lora_icn_shell::Report;
use trust::{Credentials, Crypto, PublicKey, SecretKey};

use crate::aes::CRYPTO;
use crate::flash::{FlashRegion, Progress};
use crate::random::Random;

/// The board's identity as text. `lora-icn flash` finds this symbol in the ELF file, and reads it
/// through the debug probe.
#[unsafe(no_mangle)]
#[used]
static BOARD_IDENTITY: [AtomicU8; 35] = [const { AtomicU8::new(0) }; _];

/// The board's P-256 key pair.
pub struct Keys {
    secret: SecretKey,
    public: PublicKey,
}

impl Keys {
    /// Loads the key from flash, or generates and stores one. This blocks while flash is erased, so
    /// call it before the radio starts.
    #[inline(never)]
    pub(crate) fn load(random: &mut Random) -> Result<Self, KeyError> {
        let secret = load_or_generate(
            &mut FlashRegion::key(),
            || SecretKey::generate(&CRYPTO, &mut || random.next_u64()).0,
            |flash, op| while flash.advance(op) != Progress::Done {},
        )?;
        let public = CRYPTO.public_key(&secret).ok_or(KeyError::WriteFailed)?;
        expose_identity(&public);
        Ok(Self { secret, public })
    }

    /// Returns the public key, from which the board's identity and MAC address are derived.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// Returns what the board needs to join the site whose public key is `anchor`, or `None` if no
    /// anchor has been set.
    pub fn credentials(&self, anchor: Option<PublicKey>) -> Option<Credentials> {
        anchor.map(|anchor| Credentials {
            secret: self.secret.clone(),
            anchor,
        })
    }
}

/// Fills [`BOARD_IDENTITY`].
fn expose_identity(key: &PublicKey) {
    let mut cells = BOARD_IDENTITY.iter();
    let store = &mut |text: &str| {
        for (byte, cell) in text.bytes().zip(&mut cells) {
            cell.store(byte, Ordering::Relaxed);
        }
    };
    write!(Report::new(store), "{}", key.identity());
}
