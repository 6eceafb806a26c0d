//! A site that its owner steps through time, with real hosts beyond the gateway.

use std::fmt;

use dsme_lora::radio::Command;
use icn_dsme::{Label, Refusal};
use lora_icn_client::Roster;
use micros::{Duration, Instant};
use trust::PublicKey;

use crate::model::air::Ending;
use crate::model::outages::{Change, Part};
use crate::network::Site;
use crate::network::replay::Observed;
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
            site.notify(Instant::ZERO, Part::Wire, Happening::Did(what.into()));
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
    pub fn records(&self) -> (Vec<(Label, PublicKey)>, Roster) {
        self.runner.world.records()
    }

    pub fn is_over(&self) -> bool {
        self.runner.now >= self.end
    }

    /// Sends one NDN packet to the gateway. It is dropped if the gateway is off, the wire is
    /// down, the serial line is full, or it is longer than ethos carries.
    pub fn receive(&mut self, packet: &[u8]) {
        self.runner.world.pass(self.runner.now, None, packet.into());
    }

    /// Tells the gateway that its forwarder is new, so that it announces its prefixes again.
    pub fn upstream_restarted(&mut self) {
        self.runner.world.upstream_restarted(self.runner.now);
    }

    /// Takes an NDN packet from the gateway.
    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.runner.world.outside()?.packets.pop_front()
    }

    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.runner.world.outside()?.notices.pop_front()
    }

    /// The results so far. They hold what was sampled; what was delivered is known only outside.
    pub fn finish(self) -> Report {
        let reached = self.runner.now - Instant::ZERO;
        self.runner.finish().without_deliveries(reached)
    }

    /// The whole results, given what the hosts outside have seen.
    #[doc(hidden)]
    pub fn finish_with(self, observed: Observed) -> Report {
        observed.with_site(self.runner)
    }
}

/// For one further node, the guest, whose code runs elsewhere: see `examples/guest`.
#[doc(hidden)]
impl Live {
    /// No node of the scenario may have its name.
    pub fn admit_guest(&mut self, name: &Label, key: PublicKey, signs: bool) {
        (self.runner.world).admit_guest(self.runner.now, name, key, signs);
    }

    pub fn command_guest(&mut self, command: Command) {
        self.runner.world.command_guest(self.runner.now, command);
    }

    /// Ends a receive window in which no frame is arriving, and says whether it did.
    pub fn interrupt_guest(&mut self) -> bool {
        self.runner.world.interrupt_guest(self.runner.now)
    }

    pub fn take_guest_ending(&mut self) -> Option<Ending> {
        self.runner.world.take_guest_ending()
    }
}

/// Something that happened in a live run and is worth telling, such as "n3 registered".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub at: Duration,
    pub(crate) part: Part,
    pub(crate) happening: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Happening {
    Registered,
    Refused(Refusal),
    Lost,
    Changed(Change),
    /// In words that follow the part's name.
    Did(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = match self.part {
            Part::Air => "the radio channel",
            Part::Wire => "the wire",
            Part::Forwarder => "the forwarder",
            Part::Sink => "the sink",
            Part::Gateway(0) => "the gateway",
            Part::Gateway(index) => &format!("gateway{}", index + 1),
            Part::Node(index) => &Scenario::node_name(index),
        };
        match &self.happening {
            Happening::Registered => write!(f, "{part} registered"),
            Happening::Refused(refusal) => write!(f, "{part} was refused: {refusal}"),
            Happening::Did(what) => write!(f, "{part} {what}"),
            Happening::Lost => write!(f, "{part} is no longer registered"),
            Happening::Changed(Change::Down) => write!(f, "{part} is down"),
            Happening::Changed(Change::Replaced) => {
                write!(f, "{part} is replaced by a blank board")
            }
            Happening::Changed(Change::Revoked) => write!(f, "{part} is revoked"),
            Happening::Changed(Change::Renamed) => write!(f, "{part} is renamed"),
            Happening::Changed(Change::BadBit(_)) => write!(f, "{part} has a stuck flash bit"),
            Happening::Changed(Change::Up) => write!(f, "{part} is up"),
        }
    }
}
