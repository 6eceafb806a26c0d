//! The collector: stores readings in SQLite, passes them to its outputs, and reports on the site.
//!
//! It knows what a reading is, and nothing of faces or forwarders. `lora-icn collect` receives the
//! packets and hands them to [`Collector::store`], which is the place to start reading.
//!
//! | Module | Job |
//! |---|---|
//! | `reading` | Turns a packet into a row with a decoded value |
//! | `database` | Opens and migrates the SQLite file, and keeps the tables that several jobs share |
//! | `ingest` | Writes readings to the database |
//! | `outputs` | Passes readings on, with one file for each destination |
//! | `status` | Diagnoses each node and gateway |
//! | `web` | Serves the page and the metrics |
//! | `export` | Writes stored readings as CSV or JSON Lines |

mod collector;
mod counters;
mod database;
mod error;
mod export;
mod ingest;
mod outputs;
mod reading;
mod status;
mod time;
mod web;

pub use collector::{Collector, Storage};
pub use database::{Database, DeviceList, Origin};
pub use error::{Error, OriginError};
pub use export::{Export, ExportFormat, Selection};
pub use ingest::Receipt;
pub use outputs::OutputOptions;
pub use reading::{Arrival, Value};
pub use status::Status;
pub use time::{TimeError, Utc};

#[cfg(test)]
mod tests;
