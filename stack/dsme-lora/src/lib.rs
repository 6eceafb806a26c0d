//! IEEE 802.15.4 DSME over LoRa. It knows nothing of names.
#![no_std]
#![allow(dead_code)]

mod allocator;
mod duty;
mod lease;
mod params;
mod phy;
pub mod radio;
mod schedule;
mod service;
mod wire;

pub use allocator::fits;
pub use duty::Airtime;
pub use lease::{Cell, Lease, Needs, NoRoom};
pub use params::{Allocation, Csma, Params, Windows};
pub use phy::{Band, airtime};
pub use schedule::{Orders, Schedule, ScheduleError};
pub use service::{
    Access, Counters, Delivery, Extended, MAX_PAYLOAD, Payload, SendError, Short, Ticket,
};
