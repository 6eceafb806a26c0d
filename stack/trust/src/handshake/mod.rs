//! The handshakes by which a node gets its link keys.
//!
//! A node uses [`edhoc`] the first time that it joins a gateway, and keeps a [`ResumptionKey`] from
//! that. Later it uses [`resume`], which needs no public-key operation.

pub mod edhoc;
mod keys;
mod message;
pub mod resume;

pub use keys::ResumptionKey;
pub use message::{MAX_MESSAGE, Message, MessageKind};
