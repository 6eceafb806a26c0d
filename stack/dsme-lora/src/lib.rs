//! IEEE 802.15.4 DSME over LoRa: the MAC of a gateway ([`Coordinator`]) and of its nodes
//! ([`Device`]).
//!
//! DSME, the deterministic and synchronous multichannel extension, divides time into superframes.
//! Each has a beacon slot, a contention access period (CAP) and guaranteed time slots (GTSs), which
//! the coordinator allocates to devices. Names follow IEEE 802.15.4-2015 where it has one.
//!
//! The crate carries opaque payloads and knows nothing of NDN or its names. It does no I/O, reads
//! no clock and needs no heap. Each end has two callers:
//!
//! - The *platform*, a board or the simulator, drives the radio through [`radio::Mac`].
//! - The *upper layer* queues payloads with `send` and takes events from `poll_event`.
//!
//! # Where to start reading
//!
//! | To learn about | Read |
//! |---|---|
//! | What a platform must do | [`radio`] |
//! | Channels and duty limits, and how to add a region | [`region`] |
//! | When each slot, beacon and backoff period starts | [`Schedule`], in `schedule/` |
//! | Which device gets which GTS | [`GtsAllocation`], then `allocator/` |
//! | What each end does next | `coordinator/radio_tasks.rs` and `device/radio_tasks.rs` |
//! | The bytes on the air | [`wire`] |
#![no_std]

mod allocator;
mod cipher;
mod coordinator;
mod csma;
mod device;
mod duty;
mod gts;
mod params;
mod phy;
mod placement;
pub mod radio;
pub mod region;
mod schedule;
mod scheduler;
mod service;
mod superframe;
pub mod wire;

pub use allocator::{allocate_all, check_capacity, check_capacity_at};
pub use cipher::{Aes, Cipher, Key, software_aes};
pub use coordinator::{
    AckToken, Coordinator, CoordinatorConfig, CoordinatorEvent, CoordinatorTables, DeviceEntry,
    QueuedFrame,
};
pub use device::{
    BEACON_HISTORY_LEN, Device, DeviceConfig, DeviceEvent, IdleListening, LossReason,
    MAX_EXTRA_LOST_BEACONS, MAX_LOST_BEACONS,
};
pub use duty::{DutyStatus, hourly_budget};
pub use gts::{AllocationError, Gts, GtsAllocation, GtsRequirements};
pub use params::{AllocationMode, CsmaParams, Params, RxWindowMode};
pub use phy::airtime;
pub use placement::Placement;
pub use region::{Band, Region};
pub use schedule::{Schedule, ScheduleError};
pub use service::{
    ChannelAccess, Counters, ExtendedAddress, FrameHandle, GroupKey, LinkKeys, MAX_PAYLOAD,
    Payload, SendError, ShortAddress, SiteStatus, TxStatus,
};
pub use superframe::SuperframeConfig;
