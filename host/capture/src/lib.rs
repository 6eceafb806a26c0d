//! Reads and writes capture files of LoRa frames, and the keys with which Wireshark decrypts them.
//!
//! `lora-icn sim` and `lora-icn bridge` write captures with [`Writer`], and `lora-icn decode` reads
//! them with [`Reader`]. This crate treats frames as opaque bytes. Start reading at [`Record`].

pub mod keys;
mod reader;
mod record;
mod writer;

pub use reader::{ReadError, Reader, raw_frames};
pub use record::Record;
pub use writer::Writer;
