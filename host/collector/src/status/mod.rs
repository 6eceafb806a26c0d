//! Diagnoses whether each node and gateway is working, and if not, the likely cause.
//!
//! `lora-icn status`, the page and the metrics all show the same [`Status`]. `read` gathers its
//! facts from the database, `diagnose` turns them into verdicts with the help of `silence` and
//! `symptoms`, and `text` prints it.

mod devices;
mod diagnose;
mod history;
pub(crate) mod model;
mod read;
mod shared_outage;
mod silence;
mod symptoms;
mod text;

pub use model::Status;
