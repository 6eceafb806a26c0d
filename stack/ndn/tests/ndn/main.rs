//! The crate as its users see it. One binary, to keep linking cheap.

mod cache;
mod names;
mod overload;
mod packets;
mod pending;
mod reflexive;
mod registration;
mod rtt;
mod support;
