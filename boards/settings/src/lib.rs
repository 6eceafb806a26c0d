//! The settings that a node or a gateway keeps in flash. It knows nothing of the chip or of the
//! serial port.
//!
//! Settings have one text form, lines of `key: value`, which the shell shows and [`store`] writes
//! to flash. Start reading at the [`Settings`] trait. To add a setting, change `node.rs`,
//! `gateway.rs` or, if both roles have it, `common.rs`.
#![no_std]

mod common;
mod gateway;
mod node;
mod settings;
pub mod store;
mod words;

pub use common::{CommonSettings, REGION};
pub use gateway::{GatewaySettings, SinkSetting};
pub use node::NodeSettings;
pub use settings::{SettingError, Settings};
pub use words::split_word;
