//! Readings in the forms that users see.
//!
//! An [`Arrival`] is a packet from a gateway. It is parsed into a [`Row`], whose [`Value`] is a
//! number, a text or a `health` report.

mod arrival;
pub(crate) mod health;
pub(crate) mod row;
mod value;

pub use arrival::Arrival;
pub(crate) use row::Row;
pub(crate) use value::Decoded;
pub use value::Value;
