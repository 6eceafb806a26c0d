//! Sends logged readings to the gateway.
//!
//! The [`Outbox`] chooses the readings for each frame, and [`packing`] encodes them. The outbox
//! takes them from four sources, in this order:
//!
//! 1. readings that the gateway has requested ([`requests`]);
//! 2. readings of a previous name or format ([`previous`]);
//! 3. the log's backlog of readings that have never been delivered;
//! 4. a *resend*: a range that the collector has asked for again ([`cursor`]).

mod cursor;
mod outbox;
mod packing;
mod previous;
mod requests;

pub(crate) use outbox::Outbox;
pub(crate) use previous::PreviousDelivery;
pub(crate) use requests::RequestQueue;
