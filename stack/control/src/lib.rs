//! The formats for controlling nodes: signed commands to one node, and *objects* (files and
//! firmware images) that are multicast to many.
//!
//! The crate holds formats and the erasure code, and knows nothing of timers, storage or I/O.
//! `docs/reference/protocol.md` describes every byte. Start with [`Message`], which lists
//! everything that goes on the air.
//!
//! - A command is a [`Call`], which the host hands to a gateway in an [`invocation`]. The node
//!   answers with a [`Return`].
//! - An object is described by a signed [`Manifest`], cut into [`erasure`]-coded blocks and sent in
//!   a [`multicast`] session. A firmware object is an [`image`].
#![no_std]

mod call;
mod codes;
pub mod erasure;
pub mod image;
pub mod invocation;
mod manifest;
mod message;
pub mod multicast;
mod settings_change;
mod target;

pub use call::{
    Call, CommandId, MAX_ARGUMENT, MAX_RESULT, Outcome, Recipient, Response, Return, Validity,
};
pub use manifest::{MAX_OBJECT, Manifest, ObjectKind};
pub use message::Message;
pub use settings_change::SettingsChange;
pub use target::{Target, TargetMismatch};
