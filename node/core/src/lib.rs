//! A LoRa-ICN sensor node. It joins a gateway, samples its sensors, logs every reading in flash,
//! and sends each one until it is acknowledged.
//!
//! The crate does no I/O, reads no clock and uses no heap, and it knows no particular board, radio
//! chip or sensor. Whoever runs a [`Node`], the firmware or the simulator, has to:
//!
//! 1. implement [`Platform`], with a [`Sensor`] for each stream;
//! 2. run a [`dsme_lora::Device`], the MAC, against the radio;
//! 3. call [`Node::poll`] when the MAC has events or the last poll's deadline has come;
//! 4. carry out each [`Node::flash_op`], and call [`Node::flash_done`].
//!
//! # Where to start reading
//!
//! `node/poll.rs` lists the steps of one poll. Each of the node's jobs has a module:
//!
//! | Module | Job |
//! |---|---|
//! | `node` | Owns the other parts, runs them in order, and passes incoming packets to them |
//! | `join` | Authenticates the gateway, registers, and stays registered |
//! | `sampling` | Takes samples and health reports, and logs them |
//! | `uplink` | Sends logged readings until they are acknowledged |
//! | `commands` | Runs the site's commands |
//! | `download` | Receives files and firmware by multicast |
//! | `fetch` | Fetches Data for the application |
//! | `storage` | Keeps the readings and all persistent state in flash |
#![no_std]

mod commands;
mod context;
mod counters;
mod download;
mod event;
mod fetch;
mod join;
mod node;
mod platform;
mod sampling;
mod sensor;
mod settings;
mod storage;
mod uplink;

pub use control::image::Header as ImageHeader;
pub use control::{Target, TargetMismatch};
pub use counters::Counters;
pub use event::Event;
pub use fetch::FetchError;
pub use icn_dsme::{Format, Kind};
pub use node::{Node, Status};
pub use platform::{BootRequest, CallError, Platform, RunningFirmware};
pub use sensor::{Sensor, SensorError};
pub use settings::{Settings, SetupError, Stream};
pub use storage::reading_footprint;

/// The number of flash pages in the log. They hold about 9,000 readings of up to 4 bytes.
pub const FLASH_PAGES: u32 = 64;

/// The number of flash pages after the log that are needed to receive the longest file or image.
pub const STAGING_PAGES: u32 = 80;

/// Whether the `variants` feature is on. It adds the code that only experiments use: further
/// profiles, and exponential sampling. Without it, [`Node::new`] refuses settings that need that
/// code.
const EXPERIMENTS_ENABLED: bool = cfg!(feature = "variants");
