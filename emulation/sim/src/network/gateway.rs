//! The gateway's board, with the real MAC and gateway core on it, and its serial line.

use std::sync::Arc;

use dsme_lora::radio::Mac;
use dsme_lora::{Coordinator, CoordinatorConfig, CoordinatorTables, DeviceEntry, QueuedFrame, Schedule};
use icn_dsme::ResetCause;
use journal::flash::{Flash, FlashOp};
use lora_icn_gateway::{
    DOWNLINK_FRAMES, Event, FLASH_PAGES, Gateway, MAX_NODES, Platform, Settings, Tables,
};
use micros::Instant;

use super::board::{Board, Program};
use super::operator::Operator;
use crate::model::air::{Air, RadioOutcome};
use crate::model::wire::SerialLine;
use crate::report::RunLog;
use crate::report::readings::ReadingId;
use crate::run::RunError;
use crate::scenario::Scenario;

/// What the simulator attaches to the gateway, and keeps across its boots.
pub struct Probe {
    scenario: Arc<Scenario>,
    /// To and from the host.
    pub up: SerialLine,
    pub down: SerialLine,
    /// Readings that came in by radio.
    pub arrivals: Vec<ReadingId>,
}

struct SimPlatform<'a> {
    now: Instant,
    board: &'a mut Board,
    probe: &'a mut Probe,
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
        self.probe.up.send(self.now, packet)
    }

    fn handle_event(&mut self, event: Event<'_>) {
        if let Event::ReadingReceived { name } = event {
            self.probe
                .arrivals
                .extend(self.probe.scenario.parse_reading_name(name));
        }
    }
}

/// What a power cut loses.
struct Volatile {
    mac: Coordinator<'static>,
    core: Gateway<'static>,
}

struct Running<'a>(&'a mut Volatile, &'a mut Probe);

impl Program for Running<'_> {
    fn mac(&mut self) -> &mut dyn Mac {
        &mut self.0.mac
    }

    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant {
        let (Self(Volatile { mac, core }, probe), local) = (self, board.clock.local_time(now));
        let pins = &mut SimPlatform { now, board, probe };
        while let Some(packet) = pins.probe.down.pop(now) {
            core.handle_packet(local, &packet, mac, pins);
        }
        core.poll(local, mac, pins)
    }

    fn flash_op(&self) -> Option<FlashOp<'_>> {
        self.0.core.flash_op()
    }

    fn flash_done(&mut self) {
        self.0.core.flash_done();
    }
}

pub struct GatewayBoard {
    /// Among the scenario's gateways.
    index: usize,
    schedule: Schedule,
    /// How much faster than its host's clock the gateway's runs.
    speed: u32,
    pub board: Board,
    pub probe: Probe,
    pub operator: Operator,
    volatile: Option<Box<Volatile>>,
}

impl GatewayBoard {
    pub fn new(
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
            probe: Probe {
                scenario,
                up: SerialLine::new(spec.serial),
                down: SerialLine::new(spec.serial),
                arrivals: Vec::new(),
            },
            volatile: None,
        }
    }

    pub fn switch_on(&mut self, now: Instant) -> Result<(), RunError> {
        let (scenario, board) = (self.probe.scenario.clone(), &mut self.board);
        board.switch_on(now);
        let station = &scenario.gateway_instances[self.index];
        let config = CoordinatorConfig {
            pan_id: station.pan,
            placement: station.placement,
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
        let mut settings = Settings::new(scenario.site.clone(), station.name.clone());
        settings.profile = scenario.profile;
        settings.credentials = scenario.credentials(&board.secret);
        settings.pit = scenario.gateway.policy;
        settings.baud = scenario.gateway.serial.baud;
        settings.sink = scenario.simulation_sink().or(settings.sink);
        settings.sink.take_if(|_| !scenario.gateway.pushes);
        settings.wire_time_scale = self.speed;
        let pins = &mut SimPlatform {
            now,
            board,
            probe: &mut self.probe,
        };
        let core = Gateway::new(
            settings,
            Tables::allocate(),
            ResetCause::PowerOn,
            pins,
            Instant::ZERO,
        )
        .map_err(|error| RunError::Boot {
            board: "the gateway".into(),
            cause: error.to_string(),
        })?;
        let needs_charter = core.status(Instant::ZERO).needs_access_list;
        self.operator.gateway_on(&self.board.secret, needs_charter);
        self.volatile = Some(Box::new(Volatile {
            mac: Coordinator::new(config, tables, Instant::ZERO),
            core,
        }));
        Ok(())
    }

    pub fn switch_off(&mut self, now: Instant, air: &mut Air, record: &mut RunLog) {
        self.board.switch_off(now, air);
        self.operator.gateway_off();
        self.probe.up.clear();
        self.probe.down.clear();
        self.record_counters(record);
    }

    /// Records what the run leaves in the gateway's tables.
    pub fn finish(&mut self, now: Instant, record: &mut RunLog) {
        if let Some(ram) = &self.volatile {
            let status = ram.core.status(self.board.clock.local_time(now));
            let pit = status.pit.entries as u32;
            record.count(
                "at_end",
                [
                    ("gateway_nodes", status.nodes),
                    ("gateway_backlog", status.backlog),
                    ("gateway_fetches", status.fetches),
                    ("gateway_pit", pit),
                ],
            );
        }
        record.count(
            "serial",
            [
                ("refused_up", self.probe.up.refused),
                ("refused_down", self.probe.down.refused),
            ],
        );
        self.record_counters(record);
    }

    /// Drops the RAM, and keeps its counters.
    fn record_counters(&mut self, record: &mut RunLog) {
        record.gateway_wear.insert(self.index, self.board.flash.wear);
        if let Some(ram) = self.volatile.take() {
            record.count("gateway", ram.core.counters().named());
            record.count("gateway_forwarder", ram.core.forwarder_counters().named());
            record.count("gateway_mac", ram.mac.counters().named());
            record.transmissions.gateway.interests += u64::from(ram.core.counters().air_interests);
            record.transmissions.gateway.data += u64::from(ram.core.counters().air_data);
        }
    }

    /// Puts a packet from the host on the serial line, and says when the gateway will have one.
    pub fn receive(&mut self, now: Instant, packet: &[u8]) -> Instant {
        if packet.len() > lora_icn_gateway::MAX_PACKET {
            self.probe.down.refused += 1;
        } else if self.volatile.is_some() {
            self.probe.down.send(now, packet);
        }
        self.probe.down.next_at()
    }

    pub fn upstream_restarted(&mut self) {
        if let Some(ram) = &mut self.volatile {
            ram.core.handle_upstream_restart();
            self.board.wake_core();
        }
    }

    /// Does what is due, and says when to be called again.
    pub fn run(&mut self, now: Instant, air: &mut Air, ending: Option<RadioOutcome>) -> Instant {
        let Some(ram) = &mut self.volatile else {
            return Instant::NEVER;
        };
        if self.probe.down.next_at() <= now {
            self.board.wake_core();
        }
        let next = self
            .board
            .run(now, air, ending, &mut Running(ram, &mut self.probe));
        // Packets that arrive during an erase wait in the UART's buffer.
        if self.board.flash.stalls_processor() {
            next
        } else {
            next.min(self.probe.down.next_at())
        }
    }
}
