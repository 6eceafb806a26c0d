//! A LoRa-ICN gateway: an NDN forwarder beside a DSME coordinator, with four more jobs. It
//! registers nodes, keeps custody of their readings, answers slow requests with WAIT, and pushes
//! readings to a sink. It knows nothing of what readings mean.
//!
//! It does no I/O and reads no clock. Its port runs a [`dsme_lora::Coordinator`] against the radio,
//! hands over packets from upstream, calls [`Gateway::poll`], and carries out
//! [`Gateway::flash_op`].
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

mod admission;
mod announcer;
mod calls;
mod charter;
mod context;
mod doorkeeper;
mod downlink;
mod fetches;
mod forecast;
mod former;
mod gaps;
mod gateway;
mod intake;
mod listing;
mod management;
mod memory;
mod numbering;
mod port;
mod proxy;
mod pusher;
mod recent;
mod records;
mod registry;
mod relay;
mod settings;
mod signing;
mod site_status;
mod store;
mod stream_list;
mod switch;
mod upkeep;
mod utc;
mod window;

pub use gateway::{Counters, Gateway, NodeStatus, Status};
pub use memory::{Memory, SLOT_REASSEMBLY_BUFFERS, Tables};
pub use port::{Event, Platform};
pub use pusher::{MAX_OFFERS, WRITE_LEAD};
pub use records::reading_record_overhead;
pub use settings::{Settings, SetupError};
pub use store::WRITE_BUDGET;

/// The pages of a board's journal, which hold about 17,000 readings of up to 5 bytes.
pub const JOURNAL_PAGES: u32 = 160;

/// The size of the flash region on a board: the journal, and then the charter.
pub const FLASH_PAGES: u32 = JOURNAL_PAGES + charter::PAGES;

/// Nodes of one gateway: the size of the coordinator's table of devices.
pub const MAX_NODES: usize = 1024;

/// The size of the coordinator's queue.
pub const DOWNLINK_FRAMES: usize = 56;

/// The longest packet that the gateway takes from upstream or sends there.
pub const MAX_PACKET: usize = 1496;
