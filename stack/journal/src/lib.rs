//! A ring of records in NOR flash that survives power cuts.
//!
//! The crate knows nothing of what the records mean, and does no I/O: it reads through
//! [`flash::Flash`], and hands each write or erase to the platform as a [`flash::FlashOp`]. Start
//! with [`Journal`].
//!
//! After a power cut a record is either complete or absent. Each record has a *mark*, a flag that
//! its owner can set once, later, for example when a reading has been delivered. When the ring is
//! full, the oldest page is erased, so an owner that must keep a record watches
//! [`Journal::free_pages`].
//!
//! Every change is read back, and a record that fails this check is written again further on. Bits
//! that go bad later are corrected: one in each record, one in its mark, and one in each page's
//! header.
#![no_std]

mod checksum;
mod error;
pub mod flash;
mod layout;
mod record;
mod ring;
mod scan;

pub use error::{AppendError, MountError};
pub use layout::Position;
pub use record::Record;
pub use ring::Journal;

/// Returns the bytes of flash that a record with `payload` bytes of payload takes.
pub const fn footprint(payload: usize) -> usize {
    layout::footprint(payload as u32) as usize
}
