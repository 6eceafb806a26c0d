//! What a collector has to remember about each node: which readings it has, in the [`Inventory`],
//! and when the node booted, in the [`TimeEstimator`]. Both encode themselves for a database.

mod boots;
mod inventory;
mod number_set;
mod time_estimate;
mod time_estimator;

pub use inventory::Inventory;
pub use time_estimate::{EARLIEST_SET_TIME, TimeEstimate, is_plausible_timestamp};
pub use time_estimator::TimeEstimator;

/// A reading whose number is more than this above all known numbers of a node's log is taken to
/// come from another board that has had the node's name.
const OTHER_BOARD_DISTANCE: u32 = 100_000;
