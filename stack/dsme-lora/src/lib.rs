//! IEEE 802.15.4 DSME over LoRa: a [`Coordinator`] and its [`Device`]s. It knows nothing of names.
//!
//! A port drives either through [`radio::Mac`]. The layer above queues payloads and takes events.
//! `docs/mac.md` has the formats and procedures.
#![no_std]

mod scheduler;
mod allocator;
mod cap;
mod cipher;
mod coordinator;
mod device;
mod duty;
mod multicast;
mod gts;
mod params;
mod phy;
mod placement;
pub mod radio;
mod schedule;
mod service;
// For `lora-icn decode`, and no part of the stable interface.
#[doc(hidden)]
pub mod wire;

pub use allocator::{check_capacity, check_capacity_at, allocate_all};
pub use cipher::{Aes, Cipher, Key, software_aes};
pub use coordinator::{
    Coordinator, CoordinatorConfig, CoordinatorEvent, CoordinatorTables, DeviceEntry, QueuedFrame, AckToken,
};
pub use device::{Device, DeviceConfig, DeviceEvent, IdleListening, LossReason};
pub use duty::DutyStatus;
pub use gts::{Gts, GtsAllocation, GtsRequirements, AllocationError};
pub use params::{AllocationMode, CsmaParams, Params, RxWindowMode};
pub use phy::{Band, airtime};
pub use placement::Placement;
pub use schedule::{SuperframeConfig, Schedule, ScheduleError};
pub use service::{
    ChannelAccess, Counters, TxStatus, ExtendedAddress, GroupKey, LinkKeys, MAX_PAYLOAD, Payload, SendError,
    ShortAddress, SiteStatus, FrameHandle,
};
