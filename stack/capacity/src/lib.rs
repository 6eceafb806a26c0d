//! Answers two questions about a whole [`Site`] by arithmetic, without running it: which schedule
//! it should have ([`choose_schedule`]), and what load it then puts on radios, wires and flash
//! ([`Estimate`]). The simulator and `lora-icn plan` both use this crate.
//!
//! It has no copy of a rule or a size of the protocol:
//!
//! | Fact | Comes from |
//! |---|---|
//! | Whether a node is admitted, and which slots it needs | [`icn_dsme::Load`], as in the gateway |
//! | Which slots a node gets | The MAC's allocator |
//! | Airtime, receive windows and the duty budget | The MAC's schedule and ledger |
//! | The lengths of packets | The codecs, which [`PacketSizes`] runs on typical packets |
//! | The sizes of a gateway's tables and records | The caller, in [`Gateway`] |
//!
//! The crate does no I/O, and knows nothing of scenario files or batteries. It needs `std` for its
//! floating-point functions, so no firmware links it.
//!
//! Start reading at `site.rs` for the input, then `selection.rs` or `estimate.rs`.

mod admission;
mod estimate;
mod node_load;
mod probability;
mod selection;
mod site;
mod sizes;
mod uplink;
mod wear;

pub use admission::{Rejection, RejectionCause};
pub use estimate::{Estimate, NotCovered, Utilization};
pub use node_load::NodeLoad;
pub use selection::{NoSchedule, ScheduleConstraints, choose_schedule};
pub use site::{Consumer, Gateway, Node, Site, Traffic, Wire};
pub use sizes::PacketSizes;
pub use wear::{FLASH_ENDURANCE, FlashWear, MIN_FLASH_YEARS};
