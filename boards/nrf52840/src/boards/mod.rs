//! One file for each supported board.
//!
//! To add a board, copy `nrf52840dk_sx1276.rs`, change its `NAME`, pins and options, and add a
//! `pub mod` line for the copy below. `make firmware BOARD_TYPE=my-board` then builds both images
//! for the file `my_board.rs`. A board that keeps another's `NAME` would accept its updates.

mod definition;

pub mod nrf52840dk_sx1276;

pub use crate::chip::GpioPins;
pub use definition::{BoardDefinition, Pin, Pins, RadioPins, SparePeripherals, SparePins};

// `build.rs` defines `SelectedBoard` here, as the `Definition` in the chosen file.
include!(concat!(env!("OUT_DIR"), "/selected_board.rs"));

/// The peripherals and pins that the selected board leaves free for a sensor.
pub type Spare = SparePeripherals<SelectedBoard>;
