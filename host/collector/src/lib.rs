//! Where readings end up: the database, and the ways out of it (export, MQTT, metrics, the page).
//!
//! It knows what a reading is, and nothing of faces or forwarders. `docs/operations.md` describes
//! the schema and every output.

mod database;
mod export;
mod health;
mod meaning;
mod metrics;
mod mqtt;
mod recent;
mod row;
mod series;
mod service;
mod status;
mod store;
mod time;
mod web;

pub use database::{Database, Error};
pub use export::{Export, Form, Selection};
pub use meaning::Meaning;
pub use mqtt::{Broker, BrokerError};
pub use row::{Arrival, Row};
pub use service::Collector;
pub use status::Status;
pub use store::{Outcome, Receipt};
pub use time::{TimeError, Utc};

#[cfg(test)]
mod tests;
