//! The board, as the node core sees it. Another sensor goes here.

use icn_dsme::{Format, Kind};
use journal::flash::Flash;
use lora_icn_board::flash::Region;
use lora_icn_board::{Engine, Random, Sensors};
use lora_icn_node::{Event, Sensor, SensorError};

use crate::console::NEWS;

pub const STREAM: &str = "temp";
pub const VALUE_SIZE: u16 = size_of::<i16>() as u16;

pub struct Port {
    pub log: Region,
    pub sensors: Sensors,
    random: Random,
}

impl Port {
    pub fn new(log: Region, sensors: Sensors, random: Random) -> Self {
        Self {
            log,
            sensors,
            random,
        }
    }
}

impl Sensor for Port {
    fn format(&self) -> Format {
        Format {
            kind: Kind::Signed,
            scale: -2,
            unit: "°C".parse().unwrap_or_default(),
        }
    }

    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError> {
        let value = value.first_chunk_mut().ok_or(SensorError)?;
        *value = self.sensors.centidegrees().to_be_bytes();
        Ok(value.len())
    }
}

impl Flash for Port {
    fn pages(&self) -> u32 {
        self.log.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.log.read(offset, buffer);
    }
}

impl lora_icn_node::Port for Port {
    fn sensor(&mut self, _stream: usize) -> &mut dyn Sensor {
        self
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(self.sensors.supply_mv())
    }

    fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &Engine
    }

    fn event(&mut self, event: Event<'_>) {
        NEWS.signal(match event {
            Event::Registered => "registered",
            Event::Refused(_) => "refused; `status` says why",
            Event::Lost => "lost the gateway",
            _ => return,
        });
    }
}
