//! Runs a site step by step, so that real hosts can talk to its gateways.

use dsme_lora::radio::Command;
use icn_dsme::Label;
use lora_icn_client::NodeList;
use micros::{Duration, Instant};
use trust::PublicKey;

use crate::error::RunError;
use crate::model::air::RadioOutcome;
use crate::model::faults::Component;
use crate::network::{Notice, Site, SiteEvent};
use crate::report::Report;
use crate::runner::Runner;
use crate::scenario::Scenario;

/// A *live* site: the nodes and gateways of a scenario, simulated up to the host's end of the
/// serial line, with real NDN hosts beyond it. Several gateways are joined by a simulated
/// forwarder, so the hosts see only one.
///
/// Times are virtual, and count from the start of the run. Call [`Live::advance`] at
/// [`Live::next_deadline`] and before each [`Live::handle_packet`], and then drain
/// [`Live::pop_packet`] and [`Live::pop_notice`].
pub struct Live {
    runner: Runner<Site>,
    end: Instant,
}

impl Live {
    /// Creates the site. `speed` is how many times as fast as real time the caller will advance
    /// it. The gateways lengthen their timeouts on the wire by the same factor.
    pub fn new(scenario: &Scenario, speed: u32) -> Result<Self, RunError> {
        let schedule = scenario.schedule().ok_or(RunError::NotLive)?;
        let mut site = Site::without_hosts(scenario, schedule, speed.max(1));
        if !scenario.commands.is_empty() || !scenario.updates.is_empty() {
            let text = "is real, so [[commands]] and [[updates]] are left out: \
                        use `lora-icn set`, `call`, `publish` or `update`";
            site.notify(
                Instant::ZERO,
                Component::Wire,
                SiteEvent::Other(text.into()),
            );
        }
        Ok(Self {
            runner: Runner::new(site, scenario),
            end: Instant::ZERO + scenario.end(),
        })
    }

    /// Simulates up to the time `to`, or to the end of the run if that comes first. A time in the
    /// past has no effect.
    pub fn advance(&mut self, to: Duration) -> Result<(), RunError> {
        self.runner.advance(self.end.min(Instant::ZERO + to))
    }

    /// Returns the time of the next event, or the end of the run if that comes first.
    pub fn next_deadline(&mut self) -> Duration {
        self.runner.next_at().min(self.end) - Instant::ZERO
    }

    /// Returns what the site's folder would hold: the gateways' names and keys, and the node list.
    pub fn site_records(&self) -> (Vec<(Label, PublicKey)>, NodeList) {
        self.runner.simulation.site_records()
    }

    /// Returns whether the run has reached the end of the scenario.
    pub fn is_over(&self) -> bool {
        self.runner.now() >= self.end
    }

    /// Sends one NDN packet to the gateway. The packet is dropped if the gateway is off, the wire
    /// is down, the serial line is full, or the packet is longer than ethos carries.
    pub fn handle_packet(&mut self, packet: &[u8]) {
        let now = self.runner.now();
        (self.runner.simulation).route_external(now, None, packet.into());
    }

    /// Tells the gateways that their forwarder has restarted, so that they announce their prefixes
    /// again.
    pub fn upstream_restarted(&mut self) {
        let now = self.runner.now();
        self.runner.simulation.upstream_restarted(now);
    }

    /// Takes an NDN packet from the gateway. If 4,096 are waiting, a new one displaces the oldest.
    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        self.runner.simulation.external()?.pop_packet()
    }

    /// Takes the oldest event that has not been shown to the user yet. If 4,096 are waiting, a new
    /// one displaces the oldest.
    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.runner.simulation.external()?.pop_notice()
    }

    /// Ends the run and returns its results so far. They list what was sampled, but not what was
    /// delivered, which only the hosts outside know.
    pub fn finish(self) -> Report {
        let reached = self.runner.now() - Instant::ZERO;
        self.runner.finish().into_live(reached)
    }

    pub(crate) fn into_runner(self) -> Runner<Site> {
        self.runner
    }
}

/// These methods give a radio to one additional node, the guest, whose code runs outside the
/// simulator. They serve `examples/guest`, and may change between releases.
impl Live {
    /// Adds the guest to the site's node list, under a name that no node of the scenario has.
    /// `signs` is whether the guest signs its own readings.
    pub fn admit_guest(&mut self, name: &Label, key: PublicKey, signs: bool) {
        let now = self.runner.now();
        self.runner.simulation.admit_guest(now, name, key, signs);
    }

    /// Starts an operation of the guest's radio, and abandons the previous operation.
    pub fn command_guest(&mut self, command: Command) {
        let now = self.runner.now();
        if let Some((guest, air)) = self.runner.simulation.guest() {
            guest.start(now, air, command);
        }
    }

    /// Closes the guest's receive window unless a frame is arriving in it. Returns whether a
    /// window was closed.
    pub fn interrupt_guest(&mut self) -> bool {
        let now = self.runner.now();
        (self.runner.simulation.guest()).is_some_and(|(guest, air)| guest.interrupt(now, air))
    }

    /// Takes the outcome of the guest's radio operation, once that operation has ended.
    pub fn take_guest_outcome(&mut self) -> Option<RadioOutcome> {
        self.runner.simulation.guest()?.0.take_outcome()
    }
}
