//! Creates the benchmark's database. Usage: `fill FILE READINGS`.
//!
//! It uses the collector's own code to store the history of 1,000 nodes up to now. Fifty of them
//! sample every minute and the others every quarter of an hour. All report their health hourly.

use std::error::Error;

use dsme_lora::radio::LinkQuality;
use icn_dsme::{Format, HEALTH_STREAM, Kind, Mode, NodeHealth, Reading, StreamHealth, Timestamp};
use lora_icn_collector::{Arrival, Database, Utc};
use micros::Duration;

const NODES: u32 = 1000;
const FAST_NODES: u32 = 50;
const SLOW_MINUTES: u32 = 15;
const MINUTE: Duration = Duration::from_secs(60);
/// The minutes of history that one transaction stores.
const BATCH: u32 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, readings] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: fill FILE READINGS".into());
    };
    let per_quarter = FAST_NODES * SLOW_MINUTES + (NODES - FAST_NODES);
    let minutes = readings.parse::<u32>()?.div_ceil(per_quarter) * SLOW_MINUTES;
    let start = Utc::now() - (MINUTE * minutes.into()).into();
    let mut database = Database::create(path.as_ref())?;
    let mut batch = Vec::new();
    for minute in 0..minutes {
        for node in 0..NODES {
            arrivals(node, minute, start, &mut batch)?;
        }
        if (minutes - minute) % BATCH == 1 {
            database.store(&std::mem::take(&mut batch))?;
            eprint!("\rfilling the database: {} %", (minute + 1) * 100 / minutes);
        }
    }
    eprintln!();
    Ok(())
}

/// Appends to `batch` what one node sends in one minute.
fn arrivals(
    node: u32,
    minute: u32,
    start: Utc,
    batch: &mut Vec<Arrival>,
) -> Result<(), Box<dyn Error>> {
    let every = if node < FAST_NODES { 1 } else { SLOW_MINUTES };
    if minute % every != node % every {
        return Ok(());
    }
    let uptime = MINUTE * minute.into();
    let time = start.as_micros() + uptime.as_micros();
    let day = f64::from(minute) / 1440.0;
    let hundredths = 1800.0 + 600.0 * (day * std::f64::consts::TAU).sin() + f64::from(node);
    let reading = Reading {
        site: "lora",
        node: &format!("n{}", node + 1),
        stream: "temp",
        number: minute / every,
        value: &(hundredths as i16).to_be_bytes(),
        timestamp: Some(Timestamp::Utc(time)),
        format: Some(Format {
            kind: Kind::Signed,
            scale: -2,
            unit: "°C".parse()?,
        }),
    };
    let mut add = |reading: Reading<'_>| -> Result<(), Box<dyn Error>> {
        let data = reading.emit(ndn::Signer::Empty, &mut [0; 256])?.to_vec();
        let quality = Some(LinkQuality {
            rssi_dbm: -95,
            snr_db: 7,
        });
        batch.push(Arrival::new(
            data,
            "gw".parse()?,
            quality,
            Utc::from_micros(time),
        ));
        Ok(())
    };
    add(reading)?;
    if minute % 60 == node % every {
        let mut health = NodeHealth {
            boot: 1,
            uptime,
            supply_mv: Some(3000),
            ..NodeHealth::default()
        };
        health.streams.extend([StreamHealth {
            name: "temp".parse()?,
            mode: Mode::Push,
            interval: MINUTE * every.into(),
            first: 0,
            oldest: reading.number.saturating_sub(4096),
            next: reading.number + 1,
            absent: 0..0,
        }]);
        let buffer = &mut [0; NodeHealth::MAX_LEN];
        let (number, value) = (minute / 60, health.emit(buffer)?);
        add(Reading {
            stream: HEALTH_STREAM,
            number,
            value,
            format: None,
            ..reading
        })?;
    }
    Ok(())
}
