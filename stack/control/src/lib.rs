//! The formats for controlling nodes: signed commands to one node, and *objects* (files and
//! firmware images) that are multicast to many.
//!
//! The crate holds formats and the erasure code, and knows nothing of timers, storage or I/O.
//! `docs/protocol.md` describes every byte. Start with [`Message`], which lists everything that
//! goes on the air.
//!
//! - A command is a [`Call`], which the host hands to a gateway in an [`invocation`]. The node
//!   answers with a [`Return`].
//! - An object is described by a signed [`Manifest`], cut into [`erasure`]-coded blocks and sent in
//!   a [`multicast`] session. A firmware object is an [`image`].
#![no_std]

mod call;
mod change;
pub mod erasure;
pub mod image;
pub mod invocation;
mod manifest;
mod message;
pub mod multicast;
mod target;

pub use call::{
    Call, CommandId, MAX_ARGUMENT, MAX_RESULT, Outcome, Recipient, Response, Return, Validity,
};
pub use change::SettingsChange;
pub use manifest::{MAX_OBJECT, Manifest, ObjectKind};
pub use message::Message;
pub use target::{Target, TargetMismatch};

/// Declares an enum from each variant's code on the air, name and message for the operator. An
/// unknown code is read as the first variant.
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
            /// Decodes a value. A code that this release does not know gives the default variant.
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
