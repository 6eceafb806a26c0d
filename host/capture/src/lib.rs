//! Capture files of LoRa frames, and the folder of keys with which Wireshark decrypts them. The
//! simulator and the bridge write them, and `lora-icn decode` reads them. It looks into no frame.
//!
//! `docs/captures.md` describes both.

pub mod keys;
mod reader;
mod record;
mod writer;

pub use reader::{ReadError, Reader};
pub use record::Record;
pub use writer::Writer;
