//! Simulates a LoRa-ICN site: the real node and gateway cores on modelled boards, and the hosts
//! beyond the gateways.
//!
//! [`Site`] owns all the parts and runs the event loop. A pushed reading starts in `node`, crosses
//! the radio channel to `gateway`, and passes the serial line and the wires to `hosts`. In a live
//! run, `external` takes the place of `hosts` and `requests`.

mod board;
mod content;
mod external;
mod gateway;
mod guest;
mod hosts;
mod hub;
mod intruders;
mod node;
mod notice;
mod operator;
mod requests;
mod site;

pub(crate) use self::hosts::{Hosts, PacketCounter, sink_prefix};
pub use self::notice::Notice;
pub(crate) use self::notice::SiteEvent;
pub(crate) use self::requests::Requests;
pub(crate) use self::site::Site;
