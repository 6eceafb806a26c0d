//! NDN over a serial line, in the framing of RIOT's ethos: Ethernet frames, console text and
//! hellos. It does no I/O, and reads no more of an NDN packet than its outer length.
//!
//! ```
//! use ethos::{Event, Link};
//!
//! let (board, mut host) = (Link::new([2, 0, 0, 0, 0, 1]), Link::new([2, 0, 0, 0, 0, 2]));
//! let interest = [5, 5, 7, 3, 8, 1, b'a'];
//! let mut arrived = Vec::new();
//! for byte in board.packet(&interest).unwrap() {
//!     if let Some(Event::Packet { packet, .. }) = host.receive(byte) {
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

pub use link::{Counters, Event, Link, TooLong, emit_text};

/// The line's speed, with 8 data bits, no parity and 1 stop bit.
pub const BAUD: u32 = 115_200;

/// The longest NDN packet that the line carries.
pub const MAX_PACKET: usize = 1500;
