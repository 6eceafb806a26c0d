//! NDN over the serial line between a gateway board and its host, in the framing of RIOT's ethos
//! (Ethernet over serial).
//!
//! The line carries Ethernet frames, console text and hello messages. The crate does no I/O, and
//! knows nothing of an NDN packet but its outer length. Start with [`Link`].
//!
//! ```
//! use ethos::{Event, Link};
//!
//! let (board, mut host) = (Link::new([2, 0, 0, 0, 0, 1]), Link::new([2, 0, 0, 0, 0, 2]));
//! let interest = [5, 5, 7, 3, 8, 1, b'a'];
//! let mut arrived = Vec::new();
//! for byte in board.emit_packet(&interest).unwrap() {
//!     if let Some(Event::Packet { packet, .. }) = host.handle_byte(byte) {
//!         arrived = packet.to_vec();
//!     }
//! }
//! assert_eq!(arrived, interest);
//! ```
#![no_std]

pub mod capture;
pub mod ethernet;
mod framing;
mod link;
mod trailer;

pub use link::{Counters, Event, Link, TooLong, emit_text};

/// The line's speed, with 8 data bits, no parity and 1 stop bit.
pub const BAUD: u32 = 115_200;

/// The longest NDN packet that the line carries, in bytes.
pub const MAX_PACKET: usize = 1500;
