//! A site that its owner steps through time, with real hosts beyond the gateway.

use std::fmt;

use dsme_lora::radio::Command;
use icn_dsme::{Label, Refusal};
use lora_icn_client::NodeList;
use micros::{Duration, Instant};
use trust::PublicKey;

use crate::model::air::RadioOutcome;
use crate::model::faults::{FaultEvent, Component};
use crate::network::Site;
use crate::network::replay::HostObservations;
use crate::report::Report;
use crate::run::{RunError, Runner};
use crate::scenario::Scenario;

/// The nodes and the gateway of a scenario, up to the host's end of the serial line. Several
/// gateways are joined by a forwarder of their own, and look like one.
///
/// Times are virtual, and count from the start of the run. Call [`Live::advance`] at
/// [`Live::next_deadline`] and before each [`Live::receive`], and then take packets and notices.
pub struct Live {
    runner: Runner<Site>,
    end: Instant,
}

impl Live {
    /// `speed` is how many times as fast as real time the owner will advance. The gateway
    /// lengthens its timeouts on the wire by as much.
    pub fn new(scenario: &Scenario, speed: u32) -> Result<Self, RunError> {
        let schedule = scenario.schedule().ok_or(RunError::NotLive)?;
        let mut site = Site::without_hosts(scenario, schedule, speed.max(1));
        if !scenario.commands.is_empty() || !scenario.updates.is_empty() {
            let what = "is real, so [[commands]] and [[updates]] are left out: \
                        use `lora-icn set`, `call`, `publish` or `update`";
            site.notify(Instant::ZERO, Component::Wire, SiteEvent::Other(what.into()));
        }
        Ok(Self {
            runner: Runner::new(site, scenario),
            end: Instant::ZERO + scenario.end(),
        })
    }

    /// Does all that is due up to `to`, or up to the end of the run. Time never goes back.
    pub fn advance(&mut self, to: Duration) -> Result<(), RunError> {
        self.runner.advance(self.end.min(Instant::ZERO + to))
    }

    pub fn next_deadline(&mut self) -> Duration {
        self.runner.next_at().min(self.end) - Instant::ZERO
    }

    /// What the site's operator has on record: the gateways' names and keys, and the nodes.
    pub fn site_records(&self) -> (Vec<(Label, PublicKey)>, NodeList) {
        self.runner.simulation.site_records()
    }

    pub fn is_over(&self) -> bool {
        self.runner.now >= self.end
    }

    /// Sends one NDN packet to the gateway. It is dropped if the gateway is off, the wire is
    /// down, the serial line is full, or it is longer than ethos carries.
    pub fn handle_packet(&mut self, packet: &[u8]) {
        self.runner.simulation.route_external(self.runner.now, None, packet.into());
    }

    /// Tells the gateway that its forwarder is new, so that it announces its prefixes again.
    pub fn upstream_restarted(&mut self) {
        self.runner.simulation.upstream_restarted(self.runner.now);
    }

    /// Takes an NDN packet from the gateway.
    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.runner.simulation.external()?.packets.pop_front()
    }

    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.runner.simulation.external()?.notices.pop_front()
    }

    /// The results so far. They hold what was sampled; what was delivered is known only outside.
    pub fn finish(self) -> Report {
        let reached = self.runner.now - Instant::ZERO;
        self.runner.finish().into_live(reached)
    }

    /// The whole results, given what the hosts outside have seen.
    #[doc(hidden)]
    pub fn finish_with(self, observed: HostObservations) -> Report {
        observed.with_site(self.runner)
    }
}

/// For one further node, the guest, whose code runs elsewhere: see `examples/guest`.
#[doc(hidden)]
impl Live {
    /// No node of the scenario may have its name.
    pub fn admit_guest(&mut self, name: &Label, key: PublicKey, signs: bool) {
        (self.runner.simulation).admit_guest(self.runner.now, name, key, signs);
    }

    pub fn command_guest(&mut self, command: Command) {
        self.runner.simulation.command_guest(self.runner.now, command);
    }

    /// Ends a receive window in which no frame is arriving, and says whether it did.
    pub fn interrupt_guest(&mut self) -> bool {
        self.runner.simulation.interrupt_guest(self.runner.now)
    }

    pub fn take_guest_outcome(&mut self) -> Option<RadioOutcome> {
        self.runner.simulation.take_guest_outcome()
    }
}

/// Something that happened in a live run and is worth telling, such as "n3 registered".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub at: Duration,
    pub(crate) component: Component,
    pub(crate) event: SiteEvent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SiteEvent {
    Registered,
    Refused(Refusal),
    Lost,
    Fault(FaultEvent),
    /// In words that follow the part's name.
    Other(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = match self.component {
            Component::Air => "the radio channel",
            Component::Wire => "the wire",
            Component::Forwarder => "the forwarder",
            Component::Sink => "the sink",
            Component::Gateway(0) => "the gateway",
            Component::Gateway(index) => &format!("gateway{}", index + 1),
            Component::Node(index) => &Scenario::node_name(index),
        };
        match &self.event {
            SiteEvent::Registered => write!(f, "{part} registered"),
            SiteEvent::Refused(refusal) => write!(f, "{part} was refused: {refusal}"),
            SiteEvent::Other(what) => write!(f, "{part} {what}"),
            SiteEvent::Lost => write!(f, "{part} is no longer registered"),
            SiteEvent::Fault(FaultEvent::Down) => write!(f, "{part} is down"),
            SiteEvent::Fault(FaultEvent::Replaced) => {
                write!(f, "{part} is replaced by a blank board")
            }
            SiteEvent::Fault(FaultEvent::Revoked) => write!(f, "{part} is revoked"),
            SiteEvent::Fault(FaultEvent::Renamed) => write!(f, "{part} is renamed"),
            SiteEvent::Fault(FaultEvent::StuckBit(_)) => write!(f, "{part} has a stuck flash bit"),
            SiteEvent::Fault(FaultEvent::Up) => write!(f, "{part} is up"),
        }
    }
}
