//! The messages that nodes, gateways and applications exchange, and the compression that fits them
//! into LoRa frames.
//!
//! This is the only crate that knows both NDN names and DSME slots. It holds formats and
//! arithmetic, and knows nothing of protocol state, timers or I/O. `docs/reference/protocol.md`
//! describes every byte.
//!
//! Start with [`Reading`] and [`Declaration`], then follow the link that you care about:
//!
//! - On the radio: [`registration`], [`batch`], [`notice`], [`previous`], [`lowpan`] and
//!   [`fragment`].
//! - Between a gateway and its sink: [`push`] and [`numbering`].
//! - Between a gateway and a consumer: [`ask`] and [`stream_list`].
//!
//! A `parse` or `emit` function handles a whole message. A `read` or `write` function handles one
//! part of a message, on a [`bytes::Reader`] or [`bytes::Writer`].
#![no_std]

pub mod ask;
pub mod batch;
pub mod bytes;
pub mod content_type;
mod declaration;
mod error;
mod format;
pub mod fragment;
mod health;
mod label;
mod limits;
mod load;
pub mod lowpan;
mod names;
pub mod notice;
pub mod numbering;
pub mod previous;
mod profile;
pub mod push;
mod reading;
mod refusal;
mod refused_nodes;
pub mod registration;
pub mod stream_list;
mod timestamp;

pub use declaration::{Declaration, DeclaredStream, StreamId};
pub use error::Error;
pub use format::{Format, Kind, Unit, UnitError};
pub use health::{GatewayHealth, NodeHealth, ResetCause, StreamHealth};
pub use label::{Label, LabelError};
pub use limits::{
    MAX_DOWNLINK, MAX_PACKET, MAX_SIGNED_PACKET, MAX_STREAMS, MAX_VALUE, PULL_WINDOW,
};
pub use load::{HEALTH_REPORT_INTERVAL, Load, MAX_BATCH_READINGS, Mode, gts_requirements};
pub use names::{HEALTH_STREAM, hash_labels, name_from_words, strip_words};
pub use profile::{Mapping, Profile, WaitPolicy};
pub use reading::{Reading, Selector, StreamName};
pub use refusal::Refusal;
pub use refused_nodes::{RefusedNode, RefusedNodes};
pub use timestamp::Timestamp;
