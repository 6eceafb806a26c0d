//! Models of the physical world. They know nothing of the protocols that run on them.
//!
//! An [`Instant`](micros::Instant) here is true time since the start of the run, except where it
//! is said to be local.

pub mod air;
pub mod clock;
pub mod duty;
pub mod energy;
pub mod flash;
pub mod faults;
pub mod power;
pub mod processor;
pub mod propagation;
pub mod random;
pub mod sensors;
pub mod thermometer;
pub mod timers;
pub mod traffic;
pub mod wall_clock;
pub mod wire;
