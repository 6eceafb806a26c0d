//! The board files and drivers that the node's and the gateway's images share, for an nRF52840 with
//! an SX1276. It knows nothing of the node core or the gateway core.
//!
//! Start reading at [`Board::new`], which sets the hardware up, and at [`run_core`]. To add a board,
//! see [`boards`].
//!
//! The code runs at four priorities. Highest first, they are: the clock's and the pins' interrupts;
//! the radio task, which runs the MAC; the other drivers' interrupts; and thread mode, in which the
//! protocol core and the shell take turns.
#![no_std]

mod aes;
pub mod boards;
mod chip;
pub mod clock;
mod core_loop;
mod erase_window;
pub mod flash;
mod interrupts;
mod keys;
mod led;
pub mod measure;
pub mod radio;
mod random;
mod reset;
pub mod serial;
mod shell;
mod stack;
mod startup;
pub mod update;
mod wake;

pub use aes::CRYPTO;
pub use boards::Spare;
pub use core_loop::{CoreStep, run_core};
pub use keys::Keys;
pub use led::Led;
pub use random::Random;
pub use reset::{crash_with_trace, reboot};
pub use shell::{Reboot, Shell};
pub use startup::{Board, BoardInfo};
pub use wake::wake_core;
