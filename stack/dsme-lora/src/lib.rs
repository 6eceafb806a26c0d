//! IEEE 802.15.4 DSME over LoRa: a [`Coordinator`] and its [`Device`]s. It knows nothing of names.
//!
//! A port drives either through [`radio::Mac`]. The layer above queues payloads and takes events.
//! `docs/mac.md` has the formats and procedures.
#![no_std]

mod agenda;
mod allocator;
mod cap;
mod cipher;
mod coordinator;
mod device;
mod duty;
mod feed;
mod lease;
mod params;
mod phy;
mod placement;
pub mod radio;
mod schedule;
mod service;
// For `lora-icn decode`, and no part of the stable interface.
#[doc(hidden)]
pub mod wire;

pub use allocator::{fits, fits_at, leases};
pub use cipher::{Aes, Cipher, Key, software_aes};
pub use coordinator::{
    Coordinator, CoordinatorConfig, CoordinatorEvent, CoordinatorTables, Member, Queued, Receipt,
};
pub use device::{Device, DeviceConfig, DeviceEvent, Habits, Loss};
pub use duty::Airtime;
pub use lease::{Cell, Lease, Needs, NoRoom};
pub use params::{Allocation, Csma, Params, Windows};
pub use phy::{Band, airtime};
pub use placement::Placement;
pub use schedule::{Orders, Schedule, ScheduleError};
pub use service::{
    Access, Counters, Delivery, Extended, GroupKey, LinkKeys, MAX_PAYLOAD, Payload, SendError,
    Short, SiteStatus, Ticket,
};
