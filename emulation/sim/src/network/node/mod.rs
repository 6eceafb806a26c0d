//! Runs the real MAC and node core on a modelled board.

mod application;
mod event;
mod harness;
mod last_record;

use dsme_lora::radio::Mac;
use dsme_lora::{Device, DeviceConfig};
use icn_dsme::ResetCause;
use journal::flash::FlashOp;
use lora_icn_node::{FLASH_PAGES, Node, STAGING_PAGES, Settings, Stream};
use micros::{Duration, Instant};
use ndn::Name;

pub(super) use self::event::{FetchedData, NodeEvent};
use self::harness::Harness;
use super::board::{Board, Program};
use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::run_log::RunLog;
use crate::scenario::{NodeNaming, Scenario};

/// The lifetime of the Interests with which a node fetches content, as in section 5.6 of the paper.
const FETCH_LIFETIME: Duration = Duration::from_secs(600);

/// The state that a node loses at a power cut.
struct VolatileState {
    mac: Device,
    core: Node,
}

/// A node that is switched on, in the form that [`Board::run`] takes.
struct Running<'a>(&'a mut VolatileState, &'a mut Harness);

impl Program for Running<'_> {
    fn mac(&mut self) -> &mut dyn Mac {
        &mut self.0.mac
    }

    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant {
        let (Self(VolatileState { mac, core }, harness), local) =
            (self, board.clock.local_time(now));
        let was_blank = core.status().next.is_none();
        let mut deadline = core.poll(local, mac, &mut harness.platform(now, board));
        if let Some(name) = harness.take_pending_fetch() {
            let platform = &mut harness.platform(now, board);
            let result = core.fetch(local, name.as_name(), FETCH_LIFETIME, mac, platform);
            harness.note_fetch_started(result.is_ok());
            deadline = local;
        }
        if was_blank {
            harness.note_first_number(core.status().next.map(|next| next[0]));
        }
        deadline
    }

    fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.0.core.flash_op()
    }

    fn flash_done(&mut self) {
        self.0.core.flash_done();
    }
}

/// A simulated node.
pub(crate) struct NodeBoard {
    /// The node's index in the scenario, which is also the number of its radio.
    index: usize,
    pub board: Board,
    harness: Harness,
    /// The running software, or `None` while the node is off.
    volatile: Option<Box<VolatileState>>,
}

impl NodeBoard {
    /// Creates the scenario's node `index`, switched off.
    pub(crate) fn new(scenario: &Scenario, index: usize) -> Self {
        let spec = &scenario.nodes[index];
        Self {
            index,
            board: Board::new(
                scenario,
                index,
                spec.crystal,
                (FLASH_PAGES + STAGING_PAGES, FLASH_PAGES),
            ),
            harness: Harness::new(scenario, index),
            volatile: None,
        }
    }

    /// Replaces the board, which must be off, with a newly flashed one.
    pub(crate) fn replace(&mut self) {
        self.board.replace();
        self.harness.reflash();
    }

    /// Returns the version of the running firmware.
    pub(crate) fn firmware(&self) -> u32 {
        self.harness.firmware()
    }

    /// Returns the PAN id of the gateway that the node is using.
    pub(crate) fn pan(&self) -> Option<u16> {
        self.volatile.as_ref()?.mac.pan_id()
    }

    /// Runs the bootloader, and boots the node from what its flash holds.
    pub(crate) fn switch_on(
        &mut self,
        now: Instant,
        scenario: &Scenario,
        cause: ResetCause,
    ) -> Result<(), RunError> {
        let (board, harness) = (&mut self.board, &mut self.harness);
        board.switch_on(now);
        let naming = scenario.renames.naming_at(self.index, now);
        harness.boot(naming, &mut board.flash);
        let is_bad = scenario.nodes[self.index].bad_version == Some(harness.firmware());
        let config = DeviceConfig {
            address: board.address,
            // Firmware with the scenario's `bad_version` listens on the wrong spreading factor, so
            // it cannot join.
            spreading_factor: 7 + (scenario.spreading_factor - 7 + u8::from(is_bad)) % 6,
            params: scenario.profile.mac,
            seed: board.random.bits(),
            secured: scenario.profile.secured,
            aes: dsme_lora::software_aes,
        };
        let mut settings = settings(scenario, self.index, naming);
        settings.credentials = scenario.credentials(&board.secret);
        let platform = &mut harness.platform(now, board);
        let core = Node::new(settings, cause, platform, Instant::ZERO).map_err(|error| {
            RunError::Boot {
                board: Scenario::node_name(self.index),
                cause: error.to_string(),
            }
        })?;
        self.volatile = Some(Box::new(VolatileState {
            mac: Device::in_region(config, scenario.region, Instant::ZERO),
            core,
        }));
        Ok(())
    }

    /// Cuts the power.
    pub(crate) fn switch_off(&mut self, now: Instant, air: &mut Air, log: &mut RunLog) {
        self.board.switch_off(now, air);
        let has_logged = self.harness.handle_power_cut(&self.board.flash);
        log.count("boards", [("logged_at_power_cut", has_logged)]);
        self.record_counters(log);
    }

    /// Logs the node's backlog at the end of the run, and its counters.
    pub(crate) fn finish(&mut self, log: &mut RunLog) {
        let backlog = self
            .volatile
            .as_ref()
            .map_or(0, |volatile| volatile.core.status().backlog);
        log.count("at_end", [("node_backlog", backlog)]);
        self.record_counters(log);
    }

    /// Adds the counters of this boot to the log, and drops the volatile state.
    fn record_counters(&mut self, log: &mut RunLog) {
        log.nodes[self.index].wear = self.board.flash.wear;
        log.nodes[self.index].firmware = Some(self.firmware());
        if let Some(volatile) = self.volatile.take() {
            log.count("node", volatile.core.counters().named());
            log.count("node_mac", volatile.mac.counters().named());
            log.transmissions.node.interests += u64::from(volatile.core.counters().air_interests);
            log.transmissions.node.data += u64::from(volatile.core.counters().air_data);
        }
    }

    pub(crate) fn stop_sampling(&mut self) {
        if let Some(volatile) = &mut self.volatile {
            volatile.core.stop_sampling();
        }
    }

    /// Makes the node deregister from its gateway.
    pub(crate) fn leave(&mut self) {
        if let Some(volatile) = &mut self.volatile {
            volatile.core.leave(&mut volatile.mac);
            self.board.wake_core();
        }
    }

    /// Makes the node fetch a name. Returns false if the node is off or could not queue the
    /// Interest.
    pub(crate) fn fetch(&mut self, now: Instant, name: Name<'_>) -> bool {
        let Some(volatile) = &mut self.volatile else {
            return false;
        };
        self.board.wake_core();
        let local = self.board.clock.local_time(now);
        let platform = &mut self.harness.platform(now, &mut self.board);
        volatile
            .core
            .fetch(local, name, FETCH_LIFETIME, &mut volatile.mac, platform)
            .is_ok()
    }

    /// Does the work that is due, and returns when to be called again.
    pub(crate) fn run(
        &mut self,
        now: Instant,
        air: &mut Air,
        outcome: Option<RadioOutcome>,
    ) -> Instant {
        let Some(volatile) = &mut self.volatile else {
            return Instant::NEVER;
        };
        let next = (self.board).run(now, air, outcome, &mut Running(volatile, &mut self.harness));
        (self.harness).observe(now, &volatile.core, &volatile.mac, &self.board);
        next
    }

    /// Takes what has been observed since the last call.
    pub(crate) fn take_events(&mut self) -> Vec<NodeEvent> {
        self.harness.take_events()
    }
}

/// Returns the settings that provisioning would give the scenario's node `index`.
fn settings(scenario: &Scenario, index: usize, naming: NodeNaming) -> Settings {
    let spec = &scenario.nodes[index];
    let series = &scenario.renames.series[naming.series];
    let named = &scenario.renames.series[spec.impersonates.unwrap_or(naming.series)];
    let mut settings = Settings::new(scenario.site.clone(), named.name.clone());
    settings.profile = scenario.profile;
    settings.max_delay = spec.max_delay;
    settings.first_slot = spec.first_slot;
    settings.streams.extend(spec.load().map(|load| {
        let mut stream = Stream::new(series.stream.clone(), load.mode, load.interval, load.size);
        stream.jitter = spec.traffic.jitter;
        stream.exponential = spec.traffic.exponential;
        stream
    }));
    settings
}
