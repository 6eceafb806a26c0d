//! The boards' serial shell, stored settings and stored key. It knows nothing of the chip.
//!
//! [`LineEditor`] turns keystrokes into lines, [`execute`] answers one, and [`store`] keeps the
//! [`Settings`] in flash. Output lines end in `\n`.
#![no_std]

pub mod key;
mod line;
mod report;
mod settings;
mod shell;
pub mod store;

pub use line::{Line, LineEditor, MAX_LINE};
pub use report::Report;
pub use settings::{CommonSettings, GatewaySettings, NodeSettings, SettingError, Settings, SinkSetting};
pub use shell::{Action, Firmware, PROMPT, execute};
