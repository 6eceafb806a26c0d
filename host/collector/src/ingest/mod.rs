//! Writes arrivals to the database.
//!
//! A batch goes from the [`Writer`] through `quarantine`, which holds back what the trust rules do
//! not allow, to `store`, which inserts the rest. `guard` then checks that the commit reached the
//! right files. Without a database, the [`DuplicateFilter`] takes the writer's place.

mod duplicates;
mod estimates;
pub(crate) mod guard;
mod quarantine;
mod receipt;
mod store;
mod writer;

pub(crate) use duplicates::DuplicateFilter;
pub(crate) use receipt::Outcome;
pub use receipt::Receipt;
pub(crate) use writer::Writer;
