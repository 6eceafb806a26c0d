//! The first handshake between a node and a gateway: EDHOC (RFC 9528) with static Diffie-Hellman
//! keys on both sides (method 3) and cipher suite 2.
//!
//! The node is the Initiator and the gateway is the Responder. Each state is a type, named as in
//! the `lakers` crate, which implements the protocol. Credentials are sent by value, and each
//! message has one item of external authorization data (EAD):
//!
//! 1. Node: a flag that it supports [site epochs](crate::epoch).
//! 2. Gateway: the site's voucher for the gateway's key.
//! 3. Node: its name.
//! 4. Gateway: the [`JoinResult`].

mod encoding;
mod initiator;
mod primitives;
mod responder;

pub use encoding::JoinResult;
pub use initiator::{InitiatorWaitM2, InitiatorWaitM4};
pub use responder::{ResponderProcessedM3, ResponderWaitM3};
