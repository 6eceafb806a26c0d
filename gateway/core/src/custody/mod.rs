//! Custody: the gateway keeps each reading that it has acknowledged until the sink has stored it.
//!
//! [`Store`] holds readings and registrations in a journal in flash. [`NodeTable`] is its index in
//! RAM, with one entry for each name. Other parts refer to a node by its *node index* in that
//! table.

mod node_state;
mod node_table;
mod ram;
mod records;
mod store;
mod window;
mod write_budget;

pub(crate) use node_state::{NodeState, REGISTRATION_LIFETIME_S};
pub(crate) use node_table::{GATEWAY_INDEX, NodeTable};
pub(crate) use ram::{RamKey, RamReadings};
pub use records::reading_record_overhead;
pub(crate) use records::{Owner, ReadingKey, ReadingRecord, Registration, first_number_above};
pub(crate) use store::{Location, Store};
pub use write_budget::WRITE_BUDGET;

/// What has become of a message from a node. It decides whether the message's frame is
/// acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// The message has been handled.
    Done,
    /// The message is waiting for the flash or the sink, and must be handled again at a later poll.
    Waiting,
    /// The message was not kept, so its frame must not be acknowledged.
    Declined,
}
