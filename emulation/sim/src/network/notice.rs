//! Describes the events of a live run to the person who watches it.

use std::fmt;

use icn_dsme::Refusal;
use micros::Duration;

use crate::model::faults::{Component, FaultEvent};
use crate::scenario::Scenario;

/// An event of a live run, to be shown to the user. Its `Display` form is a sentence such as "n3
/// registered". It is unrelated to the protocol's notices, which are Interests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// When the event happened, in virtual time since the start of the run.
    pub at: Duration,
    pub(crate) component: Component,
    pub(crate) event: SiteEvent,
}

/// What has happened to the component that a [`Notice`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SiteEvent {
    Registered,
    Refused(Refusal),
    /// The node has lost its registration.
    Lost,
    Fault(FaultEvent),
    /// Any other event, as the words that follow the component's name.
    Other(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.component {
            Component::Air => "the radio channel",
            Component::Wire => "the wire",
            Component::Forwarder => "the forwarder",
            Component::Sink => "the sink",
            Component::Gateway(0) => "the gateway",
            Component::Gateway(index) => &format!("gateway{}", index + 1),
            Component::Node(index) => &Scenario::node_name(index),
        };
        let predicate = match &self.event {
            SiteEvent::Registered => "registered",
            SiteEvent::Refused(refusal) => &format!("was refused: {refusal}"),
            SiteEvent::Lost => "is no longer registered",
            SiteEvent::Fault(FaultEvent::Down) => "is down",
            SiteEvent::Fault(FaultEvent::Replaced) => "is replaced by a blank board",
            SiteEvent::Fault(FaultEvent::Renamed) => "is renamed",
            SiteEvent::Fault(FaultEvent::Up) => "is up",
            SiteEvent::Fault(FaultEvent::Revoked) => "is revoked",
            SiteEvent::Fault(FaultEvent::StuckBit(_)) => "has a stuck flash bit",
            SiteEvent::Other(text) => text,
        };
        write!(f, "{subject} {predicate}")
    }
}
