//! Fuzz targets for every parser. README.md says how to run them.
//!
//! The targets are in `targets`, where an ordinary `cargo clippy` checks them. The binaries in
//! `src/bin` only connect them to libFuzzer. The other modules make up a small site, in `site`, that
//! bad input is fed into.

mod crypto;
mod flash;
mod hosts;
mod input;
mod radio;
mod site;
mod tap;
mod targets;

pub use targets::{AIR, CONTROL, FILES, HANDSHAKE, STORED, Target, WIRE};
