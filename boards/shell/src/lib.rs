//! The serial shell of nodes and gateways. It does no I/O, and knows nothing of the chip.
//!
//! [`LineEditor`] turns keystrokes into lines, and [`execute`] answers one line by writing to a
//! [`Report`]. Start reading at [`execute`].
#![no_std]

mod commands;
mod line_editor;
mod report;

pub use commands::{Action, Firmware, PROMPT, execute};
pub use line_editor::{Line, LineEditor};
pub use report::Report;
