//! Runs the real MAC coordinator and gateway core on a modelled board with a serial line.

use std::sync::Arc;

use dsme_lora::radio::Mac;
use dsme_lora::{
    Coordinator, CoordinatorConfig, CoordinatorTables, DeviceEntry, QueuedFrame, Schedule,
};
use icn_dsme::ResetCause;
use journal::flash::{Flash, FlashOp};
use lora_icn_gateway::{
    DOWNLINK_FRAMES, Event, FLASH_PAGES, Gateway, MAX_NODES, Platform, Settings, Tables,
};
use micros::Instant;

use super::board::{Board, Program};
use super::operator::Operator;
use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::model::wire::SerialLine;
use crate::run_log::{ReadingId, RunLog};
use crate::scenario::Scenario;

/// What the simulator attaches to a gateway: its serial line, and a record of arriving readings. It
/// survives the gateway's restarts.
struct Harness {
    scenario: Arc<Scenario>,
    /// The serial line from the gateway to its host.
    to_host: SerialLine,
    /// The serial line from the host to the gateway.
    from_host: SerialLine,
    /// The readings that have arrived by radio since the list was last emptied.
    arrivals: Vec<ReadingId>,
}

/// The platform that the gateway core runs on, for the length of one call.
struct SimPlatform<'a> {
    now: Instant,
    board: &'a mut Board,
    harness: &'a mut Harness,
}

impl Flash for SimPlatform<'_> {
    fn pages(&self) -> u32 {
        self.board.flash.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.board.flash.read(offset, buffer);
    }
}

impl Platform for SimPlatform<'_> {
    fn random(&mut self) -> u64 {
        self.board.random.bits()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &self.board.crypto
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.harness.to_host.send(self.now, packet)
    }

    fn handle_event(&mut self, event: Event<'_>) {
        if let Event::ReadingReceived { name } = event {
            self.harness
                .arrivals
                .extend(self.harness.scenario.parse_reading_name(name));
        }
    }
}

/// The state that a gateway loses at a power cut.
struct VolatileState {
    mac: Coordinator<'static>,
    core: Gateway<'static>,
}

/// A gateway that is switched on, in the form that [`Board::run`] takes.
struct Running<'a>(&'a mut VolatileState, &'a mut Harness);

impl Program for Running<'_> {
    fn mac(&mut self) -> &mut dyn Mac {
        &mut self.0.mac
    }

    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant {
        let (Self(VolatileState { mac, core }, harness), local) =
            (self, board.clock.local_time(now));
        let platform = &mut SimPlatform {
            now,
            board,
            harness,
        };
        while let Some(packet) = platform.harness.from_host.pop(now) {
            core.handle_packet(local, &packet, mac, platform);
        }
        core.poll(local, mac, platform)
    }

    fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.0.core.flash_op()
    }

    fn flash_done(&mut self) {
        self.0.core.flash_done();
    }
}

/// A simulated gateway, with the operator who manages it.
pub(crate) struct GatewayBoard {
    /// The gateway's index in the scenario.
    index: usize,
    schedule: Schedule,
    /// How many times as fast as real time the site runs. It is 1 except in a live run.
    speed: u32,
    pub board: Board,
    harness: Harness,
    pub operator: Operator,
    /// The running software, or `None` while the gateway is off.
    volatile: Option<Box<VolatileState>>,
}

impl GatewayBoard {
    /// Creates the scenario's gateway `index`, switched off, on the radio with the number `radio`.
    pub(crate) fn new(
        scenario: Arc<Scenario>,
        (index, radio): (usize, usize),
        schedule: Schedule,
        speed: u32,
    ) -> Self {
        let spec = scenario.gateway;
        Self {
            index,
            schedule,
            speed,
            board: Board::new(
                &scenario,
                radio,
                spec.crystal,
                (FLASH_PAGES, lora_icn_gateway::JOURNAL_PAGES),
            ),
            operator: Operator::new(scenario.clone(), index),
            harness: Harness {
                scenario,
                to_host: SerialLine::new(spec.serial),
                from_host: SerialLine::new(spec.serial),
                arrivals: Vec::new(),
            },
            volatile: None,
        }
    }

    /// Boots the gateway from what its flash holds.
    pub(crate) fn switch_on(&mut self, now: Instant) -> Result<(), RunError> {
        let (scenario, board) = (self.harness.scenario.clone(), &mut self.board);
        board.switch_on(now);
        let instance = &scenario.gateway_instances[self.index];
        let config = CoordinatorConfig {
            pan_id: instance.pan,
            placement: instance.placement,
            address: board.address,
            schedule: self.schedule,
            params: scenario.profile.mac,
            epoch: board.random.bits() as u16,
            seed: board.random.bits(),
            secret: (u128::from(board.random.bits()) << 64 | u128::from(board.random.bits()))
                .to_le_bytes(),
            aes: dsme_lora::software_aes,
        };
        let tables = CoordinatorTables {
            devices: vec![DeviceEntry::EMPTY; MAX_NODES].into(),
            queue: vec![QueuedFrame::EMPTY; DOWNLINK_FRAMES].into(),
        };
        let mut settings = Settings::new(scenario.site.clone(), instance.name.clone());
        settings.profile = scenario.profile;
        settings.credentials = scenario.credentials(&board.secret);
        settings.pit = scenario.gateway.policy;
        settings.baud = scenario.gateway.serial.baud;
        settings.sink = scenario.simulation_sink().or(settings.sink);
        settings.sink.take_if(|_| !scenario.gateway.pushes);
        settings.set_time_scale(self.speed);
        let platform = &mut SimPlatform {
            now,
            board,
            harness: &mut self.harness,
        };
        let core = Gateway::new(
            settings,
            Tables::allocate(),
            ResetCause::PowerOn,
            platform,
            Instant::ZERO,
        )
        .map_err(|error| RunError::Boot {
            board: "the gateway".into(),
            cause: error.to_string(),
        })?;
        let needs_access_list = core.status(Instant::ZERO).needs_access_list;
        self.operator
            .handle_gateway_boot(&self.board.secret, needs_access_list);
        self.volatile = Some(Box::new(VolatileState {
            mac: Coordinator::new(config, tables, Instant::ZERO),
            core,
        }));
        Ok(())
    }

    /// Cuts the power, which also loses the packets on the serial line.
    pub(crate) fn switch_off(&mut self, now: Instant, air: &mut Air, log: &mut RunLog) {
        self.board.switch_off(now, air);
        self.operator.handle_gateway_power_cut();
        self.harness.to_host.clear();
        self.harness.from_host.clear();
        self.record_counters(log);
    }

    /// Logs what the gateway's tables hold at the end of the run, and its counters.
    pub(crate) fn finish(&mut self, now: Instant, log: &mut RunLog) {
        if let Some(volatile) = &self.volatile {
            let status = volatile.core.status(self.board.clock.local_time(now));
            let pit = status.pit.entries as u32;
            log.count(
                "at_end",
                [
                    ("gateway_nodes", status.nodes),
                    ("gateway_backlog", status.backlog),
                    ("gateway_fetches", status.fetches),
                    ("gateway_pit", pit),
                ],
            );
        }
        log.count(
            "serial",
            [
                ("refused_up", self.harness.to_host.refused),
                ("refused_down", self.harness.from_host.refused),
            ],
        );
        self.record_counters(log);
    }

    /// Adds the counters of this boot to the log, and drops the volatile state.
    fn record_counters(&mut self, log: &mut RunLog) {
        log.gateway_wear.insert(self.index, self.board.flash.wear);
        if let Some(volatile) = self.volatile.take() {
            log.count("gateway", volatile.core.counters().named());
            log.count(
                "gateway_forwarder",
                volatile.core.forwarder_counters().named(),
            );
            log.count("gateway_mac", volatile.mac.counters().named());
            log.transmissions.gateway.interests +=
                u64::from(volatile.core.counters().air_interests);
            log.transmissions.gateway.data += u64::from(volatile.core.counters().air_data);
        }
    }

    /// Puts a packet from the host on the serial line, and returns when the next packet reaches the
    /// gateway.
    pub(crate) fn send_from_host(&mut self, now: Instant, packet: &[u8]) -> Instant {
        if packet.len() > lora_icn_gateway::MAX_PACKET {
            self.harness.from_host.refused += 1;
        } else if self.volatile.is_some() {
            self.harness.from_host.send(now, packet);
        }
        self.harness.from_host.next_at()
    }

    /// Returns when the next packet from the gateway reaches the host's end of the serial line.
    pub(crate) fn next_packet_at(&self) -> Instant {
        self.harness.to_host.next_at()
    }

    /// Takes a packet that has reached the host's end of the serial line.
    pub(crate) fn pop_packet(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.harness.to_host.pop(now)
    }

    /// Takes the readings that have arrived by radio since the last call.
    pub(crate) fn take_arrivals(&mut self) -> Vec<ReadingId> {
        std::mem::take(&mut self.harness.arrivals)
    }

    /// Tells the gateway that its forwarder has lost its routes.
    pub(crate) fn upstream_restarted(&mut self) {
        if let Some(volatile) = &mut self.volatile {
            volatile.core.handle_upstream_restart();
            self.board.wake_core();
        }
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
        if self.harness.from_host.next_at() <= now {
            self.board.wake_core();
        }
        let next = self
            .board
            .run(now, air, outcome, &mut Running(volatile, &mut self.harness));
        // Packets that arrive during an erase wait in the UART's buffer.
        if self.board.flash.stalls_processor() {
            next
        } else {
            next.min(self.harness.from_host.next_at())
        }
    }
}
