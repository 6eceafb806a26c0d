//! The gateway's interface to the site's operator: signed management commands, which install access
//! lists and drive multicast, and the gateway's reports on its own health.

mod health;
mod manager;
mod multicast;

pub(crate) use health::HealthReporter;
pub(crate) use manager::{CommandTargets, Manager};
pub(crate) use multicast::MulticastSender;
