//! The board's own key, which it makes at its first start.

use core::sync::atomic::{AtomicU8, Ordering};

use lora_icn_console::Report;
use lora_icn_console::key::{self, KeyError};
use trust::{Credentials, Crypto, PublicKey, SecretKey};

use crate::flash::{Progress, Region};
use crate::{Engine, Random};

/// The identity as text, which `lora-icn flash` reads through the debugger.
#[unsafe(no_mangle)]
#[used]
static BOARD_IDENTITY: [AtomicU8; 35] = [const { AtomicU8::new(0) }; _];

pub struct Keys {
    secret: SecretKey,
    pub public: PublicKey,
}

impl Keys {
    /// Only before the radio starts.
    #[inline(never)]
    pub(crate) fn load(random: &mut Random) -> Result<Self, KeyError> {
        let secret = key::load_or_make(
            &mut Region::keys(),
            || SecretKey::generate(&Engine, &mut || random.next_u64()).0,
            |flash, op| while flash.advance(op) != Progress::Done {},
        )?;
        let public = Engine.public_key(&secret).ok_or(KeyError::Failed)?;
        let mut cells = BOARD_IDENTITY.iter();
        let publish = &mut |text: &str| {
            for (byte, cell) in text.bytes().zip(&mut cells) {
                cell.store(byte, Ordering::Relaxed);
            }
        };
        write!(Report::new(publish), "{}", public.identity());
        Ok(Self { secret, public })
    }

    /// What the board needs to take part in the site that has this key, if it has been told one.
    pub fn credentials(&self, anchor: Option<PublicKey>) -> Option<Credentials> {
        anchor.map(|anchor| Credentials {
            secret: self.secret.clone(),
            anchor,
        })
    }
}
