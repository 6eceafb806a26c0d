//! Models the physical world. The models know nothing of the protocols that run on them.
//!
//! An [`Instant`](micros::Instant) is true time since the start of the run, unless it is called
//! local. A part that acts by itself has a method `next_at`, which returns when it next needs
//! attention, or `Instant::NEVER`.

pub(crate) mod air;
pub(crate) mod clock;
pub(crate) mod duty;
pub(crate) mod energy;
pub(crate) mod faults;
pub(crate) mod flash;
pub(crate) mod lorawan;
pub(crate) mod power;
pub(crate) mod processor;
pub(crate) mod propagation;
pub(crate) mod random;
pub(crate) mod sensors;
pub(crate) mod thermometer;
pub(crate) mod timers;
pub(crate) mod traffic;
pub(crate) mod wall_clock;
pub(crate) mod wire;
