//! The applications at the wired end of a LoRa-ICN site.
//!
//! The crate uses `std`, but does no I/O and reads no clock, and it knows nothing of sockets, files
//! or databases. The `lora-icn` command and the simulator therefore run the same code.
//!
//! | To | Use |
//! |---|---|
//! | Fetch one reading, or any other Data | [`Consumer`] |
//! | Take custody of the readings that gateways push | [`Sink`] |
//! | Watch new readings without taking custody | [`Follower`] |
//! | Run a command on a node | [`Caller`] |
//! | Send a file or a firmware image to many nodes | [`Publisher`] |
//! | Read a gateway's status, or install its access list | [`Manager`] |
//! | Keep the list of a site's nodes | [`NodeList`] |
//! | Specify whose signatures are accepted | [`TrustPolicy`] |
//! | Find the readings that a collector lacks | [`Inventory`] |
//! | Date readings that have no UTC timestamp | [`TimeEstimator`] |
//!
//! The first six exchange packets with an NDN forwarder. Their *owner*, the code that holds the
//! value and does the I/O, drives them all in the same way:
//!
//! 1. Pass each incoming packet to `handle_packet`.
//! 2. Call `poll` afterwards, and again at the time that it returns.
//! 3. Send every packet that `poll_transmit` yields.
//! 4. Take the results from `poll_event`, or from the type's other `poll_*` methods.
//!
//! `consumer/mod.rs` is the best place to start reading.

mod bookkeeping;
mod caller;
mod consumer;
pub mod csv;
mod encoding;
mod follower;
mod manager;
mod node_list;
mod pending_jobs;
mod publisher;
mod sink;
mod verifier;

pub use bookkeeping::{
    EARLIEST_SET_TIME, Inventory, TimeEstimate, TimeEstimator, is_plausible_timestamp,
};
pub use caller::{CallEvent, CallFailure, CallRequest, Caller, NodeCommand};
pub use consumer::{
    Consumer, ConsumerCounters, ConsumerEvent, ConsumerOptions, FetchFailure, RequestId,
};
pub use follower::{Follower, FollowerCounters};
pub use icn_dsme::push::MissingReadings;
pub use manager::{ManageError, ManagementJob, ManagementOutcome, Manager};
pub use node_list::{AccessListPart, NodeEntry, NodeList, NodeListError, PreviousName};
pub use publisher::{
    NodeProgress, NodeSelection, Object, ObjectError, PublishError, PublishEvent, Publisher,
    TransferEstimate,
};
pub use sink::{Delivery, DeliveryId, Sink, SinkCounters};
pub use verifier::{TrustPolicy, VerifyError};
