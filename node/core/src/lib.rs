//! A LoRa-ICN sensor node: it registers, samples, logs, and sends until acknowledged.
//!
//! It does no I/O and reads no clock. Its port runs a [`dsme_lora::Device`] against the radio,
//! calls [`Node::poll`] when that has events or a deadline has come, and carries out
//! [`Node::flash_op`].
#![no_std]

mod checkpoint;
mod command_history;
mod commands;
mod declarations;
mod download;
mod previous;
mod handshake;
mod requests;
mod context;
mod log;
mod membership;
mod node;
mod outbox;
mod packing;
mod platform;
mod recorder;
mod repair;
mod fetch;
mod sampler;
mod settings;
mod site_epoch;
mod staging;
mod remote_settings;
mod verifier;

pub use control::image::Header as ImageHeader;
pub use control::{TargetMismatch, Target};
pub use icn_dsme::{Format, Kind};
pub use node::{Counters, FetchError, Node, Status};
pub use platform::{BootRequest, CallError, Event, RunningFirmware, Platform, Sensor, SensorError};
pub use settings::{Settings, SetupError, Stream};

/// The size of the log on a board. It holds about 9,000 readings of up to 4 bytes.
pub const FLASH_PAGES: u32 = 64;

/// Pages behind the log, which hold the longest object that can be sent to nodes.
pub const STAGING_PAGES: u32 = 80;

/// Without it, code that only experiments reach is left out, and settings that need it are refused.
const VARIANTS: bool = cfg!(feature = "variants");
