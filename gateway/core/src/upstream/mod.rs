//! Maintains the link to the hosts: routes, the time of day, and the state of the backhaul.

mod backhaul;
mod clock;
mod routes;
mod sink_reply;

pub(crate) use backhaul::BackhaulMonitor;
pub(crate) use clock::UtcClock;
pub(crate) use routes::RouteAnnouncer;
pub(crate) use sink_reply::{SinkReply, trigger_prefix};
