//! The LoRa-ICN gateway: an NDN forwarder beside a DSME coordinator.
//!
//! Besides forwarding, the gateway admits nodes, keeps custody of their readings, pushes the
//! readings to a sink, answers slow requests with WAIT, and carries commands to nodes. It knows
//! nothing of what readings mean.
//!
//! The crate does no I/O, reads no clock and needs no heap. A board or the simulator implements
//! [`Platform`], runs a [`dsme_lora::Coordinator`] against the radio, passes packets from upstream
//! to [`Gateway::handle_packet`], calls [`Gateway::poll`], and carries out [`Gateway::flash_op`].
//!
//! # Where to start reading
//!
//! Start at [`Gateway::poll`] in `gateway.rs`. That file owns all the parts, and is the only one
//! that decides which part gets a frame or a packet. Each part keeps its state private, and is lent
//! only the other parts that it needs. A folder imports only from folders below it in this table.
//!
//! | Folder | Job |
//! |---|---|
//! | `management` | The operator's commands, multicast, and the gateway's health reports |
//! | `uplink` | Decodes the frames from nodes, and takes custody of the readings in them |
//! | `commands` | Carries signed commands to nodes, and their answers back |
//! | `joining` | Handshakes, registration and expiry of nodes |
//! | `requests` | Forwards Interests, and answers them from the store or by asking a node |
//! | `push` | Offers readings to the sink, and asks nodes for those that the sink lacks |
//! | `upstream` | Prefix registration, the time of day, and the state of the backhaul |
//! | `custody` | The store of readings and registrations, and the node table that indexes it |
//! | `security` | The gateway's keys, the access list, signatures and certificates |
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;

mod commands;
mod context;
mod counters;
mod custody;
mod downlink;
mod flash_layout;
mod gateway;
mod joining;
mod limits;
mod management;
mod memory;
mod platform;
mod push;
mod requests;
mod security;
mod settings;
mod status;
mod uplink;
mod upstream;

pub use counters::Counters;
pub use custody::{WRITE_BUDGET, reading_record_overhead};
pub use flash_layout::{FLASH_PAGES, JOURNAL_PAGES};
pub use gateway::Gateway;
pub use limits::{DOWNLINK_FRAMES, MAX_NODES, MAX_PACKET};
pub use memory::{Memory, Tables};
pub use platform::{Event, Platform};
pub use push::{MAX_OFFERS, WRITE_LEAD};
pub use settings::{Settings, SetupError};
pub use status::{NodeStatus, Status};
pub use uplink::SLOT_REASSEMBLY_BUFFERS;
