//! The SQLite database: its connection, its schema, and the tables that both `ingest` and `status`
//! use.
//!
//! The schema is the `schema-N.sql` files, applied in order. To change it, add a file and list it
//! in `connection.rs`. A released file never changes, not even in the comments within a statement,
//! because SQLite stores those.

mod connection;
pub(crate) mod device_list;
pub(crate) mod heartbeat;
pub(crate) mod latest;
pub(crate) mod lock_file;
mod origin;
mod query;

pub use connection::Database;
pub(crate) use connection::WAL_LIMIT;
pub use device_list::DeviceList;
pub use origin::Origin;
pub(crate) use query::{decode_blob, query_all, query_one};
