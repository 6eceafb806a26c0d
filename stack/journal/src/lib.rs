//! A ring of records in NOR flash that survives power cuts. It does not know what they mean.
//!
//! A record is whole or absent after a cut, and can be marked once, later. When the ring is full,
//! the oldest page goes: an owner that must keep something watches [`Journal::room`].
//!
//! Every change is read back, and a record that the flash did not take is written again further on.
//! A bit that goes bad later is corrected: one in each record, one in its mark, and one in each
//! page's header.
#![no_std]

mod checksum;
pub mod flash;
mod layout;
mod record;
mod ring;

pub use layout::Position;
pub use record::Record;
pub use ring::{AppendError, Journal, MountError};

/// Bytes of flash that a record with this much payload takes.
pub const fn footprint(payload: usize) -> usize {
    layout::footprint(payload as u32) as usize
}
