//! Everything that a node keeps across a restart: its readings, and the rest of its state.
//!
//! The other parts of the node use the [`Log`]. It is a ring of flash pages, managed by the
//! `journal` crate, with three kinds of [`record`]. The state other than readings is in the
//! [`checkpoint`], which the [`scanner`] recovers at boot.

mod checkpoint;
mod log;
mod record;
mod scanner;

pub(crate) use checkpoint::{DownloadOutcome, KnownEpoch, LocalSettings};
pub(crate) use log::{Log, ReadingRecord, Scope};
pub(crate) use record::MAX_RECORD;
pub use record::reading_footprint;
