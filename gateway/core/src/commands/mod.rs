//! Carries commands from their callers to nodes, and the nodes' answers back.
//!
//! A *caller* is a host that holds the site's key. It sends *invocations*: Interests that ask how
//! far a command has come, withdraw it, or bring its *call*, which is the signed message for the
//! node.
//!
//! A node has one command under way at a time, and the others wait in the order in which they were
//! issued. A caller keeps invoking until it has the answer, and brings the call again if the
//! gateway has lost it. So the gateway keeps nothing in flash, and may evict a command to make
//! room.
//!
//! Start reading at [`Commands`]. `invocation` answers callers, `delivery` sends calls to nodes,
//! and `responses` handles what nodes send back.

mod cancel;
mod delivery;
mod eviction;
mod invocation;
mod responses;
mod service;
mod table;

pub(crate) use service::Commands;
pub(crate) use table::CommandTable;
