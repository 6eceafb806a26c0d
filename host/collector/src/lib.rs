//! Where readings end up: the database, and the ways out of it (export, MQTT, metrics, the page).
//!
//! It knows what a reading is, and nothing of faces or forwarders. `docs/operations.md` describes
//! the schema and every output.

mod broker;
mod database;
mod estimates;
mod export;
mod health;
mod heartbeat;
mod latest;
mod list;
mod meaning;
mod metrics;
mod mqtt;
mod origin;
mod output;
mod presence;
mod quarantine;
mod recent;
mod row;
mod series;
mod service;
mod status;
mod store;
mod time;
mod web;
mod writer;

pub use broker::{Broker, BrokerError};
pub use database::{Database, Error};
pub use export::{Export, ExportFormat, Selection};
pub use list::DeviceList;
pub use meaning::Meaning;
pub use origin::{Origin, OriginError};
pub use row::{Arrival, Row};
pub use service::Collector;
pub use status::Status;
pub use store::{Outcome, Receipt};
pub use time::{TimeError, Utc};

#[cfg(test)]
mod tests;
