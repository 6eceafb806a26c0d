//! The gateway's board, with the real MAC and gateway core on it, and its serial line.

use std::sync::Arc;

use dsme_lora::radio::Mac;
use dsme_lora::{Coordinator, CoordinatorConfig, CoordinatorTables, Member, Queued, Schedule};
use icn_dsme::ResetCause;
use journal::flash::{Flash, FlashOp};
use lora_icn_gateway::{
    DOWNLINK_FRAMES, Event, FLASH_PAGES, Gateway, NODES, Port, Settings, Tables,
};
use micros::Instant;

use super::board::{Board, Program};
use super::operator::Operator;
use crate::model::air::{Air, Ending};
use crate::model::wire::Line;
use crate::report::Record;
use crate::report::readings::Id;
use crate::run::RunError;
use crate::scenario::Scenario;

/// What the simulator attaches to the gateway, and keeps across its boots.
pub struct Probe {
    scenario: Arc<Scenario>,
    /// To and from the host.
    pub up: Line,
    pub down: Line,
    /// Readings that came in by radio.
    pub arrivals: Vec<Id>,
}

struct Pins<'a> {
    now: Instant,
    board: &'a mut Board,
    probe: &'a mut Probe,
}

impl Flash for Pins<'_> {
    fn pages(&self) -> u32 {
        self.board.chip.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.board.chip.read(offset, buffer);
    }
}

impl Port for Pins<'_> {
    fn random(&mut self) -> u64 {
        self.board.random.bits()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &self.board.processor
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.probe.up.send(self.now, packet)
    }

    fn event(&mut self, event: Event<'_>) {
        if let Event::Arrived { name } = event {
            self.probe
                .arrivals
                .extend(self.probe.scenario.reading_id(name));
        }
    }
}

/// What a power cut loses.
struct Ram {
    mac: Coordinator<'static>,
    core: Gateway<'static>,
}

struct Running<'a>(&'a mut Ram, &'a mut Probe);

impl Program for Running<'_> {
    fn mac(&mut self) -> &mut dyn Mac {
        &mut self.0.mac
    }

    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant {
        let (Self(Ram { mac, core }, probe), local) = (self, board.clock.local(now));
        let pins = &mut Pins { now, board, probe };
        while let Some(packet) = pins.probe.down.pop(now) {
            core.receive(local, &packet, mac, pins);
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
    ram: Option<Box<Ram>>,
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
                up: Line::new(spec.serial),
                down: Line::new(spec.serial),
                arrivals: Vec::new(),
            },
            ram: None,
        }
    }

    pub fn switch_on(&mut self, now: Instant) -> Result<(), RunError> {
        let (scenario, board) = (self.probe.scenario.clone(), &mut self.board);
        board.switch_on(now);
        let station = &scenario.stations[self.index];
        let config = CoordinatorConfig {
            pan: station.pan,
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
            devices: vec![Member::EMPTY; NODES].into(),
            queue: vec![Queued::EMPTY; DOWNLINK_FRAMES].into(),
        };
        let mut settings = Settings::new(scenario.site.clone(), station.name.clone());
        settings.profile = scenario.profile;
        settings.credentials = scenario.credentials(&board.secret);
        settings.pit = scenario.gateway.policy;
        settings.baud = scenario.gateway.serial.baud;
        settings.sink = scenario.simulation_sink().or(settings.sink);
        settings.sink.take_if(|_| !scenario.gateway.pushes);
        settings.wire_time_scale = self.speed;
        let pins = &mut Pins {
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
        let needs_charter = core.status(Instant::ZERO).needs_charter;
        self.operator.gateway_on(&self.board.secret, needs_charter);
        self.ram = Some(Box::new(Ram {
            mac: Coordinator::new(config, tables, Instant::ZERO),
            core,
        }));
        Ok(())
    }

    pub fn switch_off(&mut self, now: Instant, air: &mut Air, record: &mut Record) {
        self.board.switch_off(now, air);
        self.operator.gateway_off();
        self.probe.up.clear();
        self.probe.down.clear();
        self.retire(record);
    }

    /// Records what the run leaves in the gateway's tables.
    pub fn finish(&mut self, now: Instant, record: &mut Record) {
        if let Some(ram) = &self.ram {
            let status = ram.core.status(self.board.clock.local(now));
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
        self.retire(record);
    }

    /// Drops the RAM, and keeps its counters.
    fn retire(&mut self, record: &mut Record) {
        record.gateway_wear.insert(self.index, self.board.chip.wear);
        if let Some(ram) = self.ram.take() {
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
        } else if self.ram.is_some() {
            self.probe.down.send(now, packet);
        }
        self.probe.down.next_at()
    }

    pub fn upstream_restarted(&mut self) {
        if let Some(ram) = &mut self.ram {
            ram.core.upstream_restarted();
            self.board.rouse();
        }
    }

    /// Does what is due, and says when to be called again.
    pub fn run(&mut self, now: Instant, air: &mut Air, ending: Option<Ending>) -> Instant {
        let Some(ram) = &mut self.ram else {
            return Instant::NEVER;
        };
        if self.probe.down.next_at() <= now {
            self.board.rouse();
        }
        let next = self
            .board
            .run(now, air, ending, &mut Running(ram, &mut self.probe));
        // Packets that arrive during an erase wait in the UART's buffer.
        if self.board.chip.stalls_processor() {
            next
        } else {
            next.min(self.probe.down.next_at())
        }
    }
}
