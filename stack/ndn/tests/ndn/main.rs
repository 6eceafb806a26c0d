//! Tests of the crate's public API. They form one binary, to keep linking cheap.

mod cache;
mod names;
mod overload;
mod packets;
mod pending;
mod reflexive;
mod registration;
mod rtt;
mod support;
