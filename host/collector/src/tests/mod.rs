//! Tests that store arrivals at chosen times and check the database and the status. This file has
//! their shared helpers.

mod clock_steps;
mod diagnosis;
mod simulated;
mod storage;
mod writer;

use dsme_lora::SuperframeConfig;
use dsme_lora::radio::LinkQuality;
use icn_dsme::{
    Format, GatewayHealth, HEALTH_STREAM, Kind, Mode, NodeHealth, Reading, StreamHealth, Timestamp,
};
use micros::Duration;

use crate::database::heartbeat::{ClockSample, Condition, Heartbeat};
use crate::database::lock_file::LockState;
use crate::ingest::Outcome;
use crate::time::SECOND;
use crate::{Arrival, Database, Export, ExportFormat, Selection, Status, Utc};

const RUNNING: LockState = LockState {
    running: true,
    store_error: None,
};

/// Converts test time, in seconds from 2026-03-01, to UTC.
fn at(seconds: i64) -> Utc {
    Utc(1_772_323_200_000 + seconds * SECOND)
}

fn utc(seconds: i64) -> Option<Timestamp> {
    Some(Timestamp::Utc(at(seconds).as_micros()))
}

fn temp(node: &str, number: u32, timestamp: Option<Timestamp>) -> Reading<'_> {
    let format = Some(Format {
        kind: Kind::Unsigned,
        ..Format::default()
    });
    Reading {
        site: "lora",
        node,
        stream: "temp",
        number,
        value: &[21],
        timestamp,
        format,
    }
}

/// Returns the report of a healthy node that samples every minute, and whose log holds `numbers`.
fn health(uptime_s: u64, numbers: std::ops::Range<u32>) -> NodeHealth {
    let stream = StreamHealth {
        name: "temp".parse().unwrap(),
        mode: Mode::Push,
        interval: Duration::from_secs(60),
        first: numbers.start,
        oldest: numbers.start,
        next: numbers.end,
        absent: 0..0,
    };
    NodeHealth {
        boot: 1,
        uptime: Duration::from_secs(uptime_s),
        supply_mv: Some(3000),
        streams: [stream].into_iter().collect(),
        ..NodeHealth::default()
    }
}

fn gateway_health(uptime_s: i64, airtime_s: u64) -> GatewayHealth {
    GatewayHealth {
        boot: 1,
        uptime: Duration::from_secs(uptime_s as u64),
        reset_cause: Default::default(),
        interval: Duration::from_secs(300),
        nodes: 2,
        backlog: 0,
        airtime: Duration::from_secs(airtime_s),
        superframe: SuperframeConfig::PAPER,
        flash_faults: 0,
        refused: Default::default(),
    }
}

/// Writes a heartbeat if one is due, as a healthy collector does each second and before each batch.
fn beat(heartbeat: &mut Heartbeat, database: &mut Database, now: ClockSample) {
    if heartbeat.is_due(now, Condition::default()) {
        (heartbeat.write(database, now, Condition::default())).unwrap();
    }
}

/// A temporary database, with the gateway and signal quality that the next arrivals will have.
struct Site {
    database: Database,
    gateway: &'static str,
    quality: LinkQuality,
    folder: tempfile::TempDir,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::create(&folder.path().join("readings.db")).unwrap();
        database
            .sql
            .pragma_update(None, "synchronous", "OFF")
            .unwrap();
        Self {
            database,
            gateway: "gw",
            quality: LinkQuality {
                rssi_dbm: -90,
                snr_db: 8,
            },
            folder,
        }
    }

    fn arrival(&self, seconds: i64, reading: Reading<'_>) -> Arrival {
        let data = reading
            .emit(ndn::Signer::Digest, &mut [0; 2000])
            .unwrap()
            .to_vec();
        Arrival::new(
            data,
            self.gateway.parse().unwrap(),
            Some(self.quality),
            at(seconds),
        )
    }

    fn arrive(&mut self, seconds: i64, reading: Reading<'_>) -> Outcome {
        let arrival = self.arrival(seconds, reading);
        self.database.store(&[arrival]).unwrap().remove(0).outcome
    }

    fn report_bytes(&mut self, seconds: i64, device: &str, number: u32, value: &[u8]) {
        let reading = temp(device, number, utc(seconds));
        self.arrive(
            seconds,
            Reading {
                stream: HEALTH_STREAM,
                value,
                format: None,
                ..reading
            },
        );
    }

    fn report(&mut self, seconds: i64, node: &str, number: u32, health: &NodeHealth) {
        self.report_bytes(
            seconds,
            node,
            number,
            health.emit(&mut [0; NodeHealth::MAX_LEN]).unwrap(),
        );
    }

    /// Stores the report of a gateway that started at second zero.
    fn gateway_reports(&mut self, seconds: i64, airtime_s: u64) {
        let health = gateway_health(seconds, airtime_s);
        let buffer = &mut [0; GatewayHealth::MAX_LEN];
        self.report_bytes(
            seconds,
            self.gateway,
            seconds as u32,
            health.emit(buffer).unwrap(),
        );
    }

    fn exported(&self) -> Vec<serde_json::Value> {
        let (selection, mut lines) = (Selection::default(), Vec::new());
        Export::new(&self.database, &selection)
            .unwrap()
            .write(ExportFormat::JsonLines, &mut lines)
            .unwrap();
        serde_json::Deserializer::from_slice(&lines)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }

    /// Reads the status as it is under a running collector that started at second zero.
    fn status(&self, seconds: i64) -> Status {
        let beat = "UPDATE collector SET started_ms = ?1, resumed_ms = ?1, alive_ms = ?2";
        self.database
            .sql
            .execute(beat, (at(0), at(seconds)))
            .unwrap();
        Status::read_with(&self.database, at(seconds), RUNNING).unwrap()
    }
}
