//! Talking back to nodes: commands, and objects that go to many at once. It holds formats and
//! computations only.
//!
//! `docs/control.md` describes every byte.
#![no_std]

mod call;
mod change;
pub mod erasure;
pub mod multicast;
pub mod image;
pub mod invocation;
mod manifest;
mod message;
mod target;

pub use call::{
    Call, CommandId, MAX_ARGUMENT, MAX_RESULT, Outcome, Recipient, Response, Return, Validity,
};
pub use change::SettingsChange;
pub use manifest::{ObjectKind, MAX_OBJECT, Manifest};
pub use message::Message;
pub use target::{TargetMismatch, Target};

/// Declares an enum whose codes travel on the air. An unknown code reads as the first variant.
macro_rules! codes {
    ($(#[$doc:meta])* $type:ident { $first:ident $first_text:literal, $($code:literal $name:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum $type {
            #[default]
            #[error($first_text)]
            $first = 0,
            $(#[error($text)] $name = $code,)*
        }

        impl $type {
            pub fn from_code(code: u8) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::$first,
                }
            }
        }
    };
}
use codes;
