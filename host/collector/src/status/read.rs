//! Gathers a [`Status`] with a few index look-ups for each device, however many readings there are.

use std::sync::atomic::Ordering::Relaxed;

use icn_dsme::HEALTH;
use lora_icn_apps::{Inventory, Missing};
use rusqlite::{Connection, OptionalExtension, Result};

use super::{Collector, Device, Gateway, Node, Status, Stream, Verdict, diagnose};
use crate::database::{all, one};
use crate::health::{Latest, NODE_INTERVAL, NodeReport, Report};
use crate::metrics::Counters;
use crate::row::{self, Row};
use crate::service::HEARTBEAT;
use crate::store::restore;
use crate::time::{DAY, MINUTE, seconds};
use crate::{Database, Error, Utc};

/// How many readings a node's signal and pace are judged by.
const RECENT: u32 = 8;
const SHOWN_RANGES: usize = 10;

impl Status {
    /// The state of everything in the database at `now`.
    pub fn read(database: &Database, now: Utc) -> Result<Self, Error> {
        Self::read_from(database, now, None)
    }

    /// The collector itself knows, by `inside`, what it may have been unable to write down.
    pub(crate) fn read_from(
        database: &Database,
        now: Utc,
        inside: Option<&Counters>,
    ) -> Result<Self, Error> {
        let sql = &database.sql.unchecked_transaction()?;
        let collector = collector(sql, now, inside)?;
        let mut status = Self {
            now,
            collector,
            gateways: Vec::new(),
            nodes: Vec::new(),
        };
        let devices: Vec<(i64, String, String, Utc, Utc, Option<String>)> = all(
            sql,
            "SELECT it.id, it.site, it.name, it.first_heard_ms, it.heard_ms, gateways.name
             FROM devices AS it LEFT JOIN devices AS gateways ON gateways.id = it.gateway
             -- n2 comes before n10.
             ORDER BY it.site, rtrim(it.name, '0123456789'), length(it.name), it.name",
            [],
        )?;
        for (id, site, name, first_heard, heard, gateway) in devices {
            let device = Device {
                site,
                name,
                verdict: Verdict::default(),
                first_heard,
                heard,
            };
            match gateway {
                None => status.gateways.push(Gateway {
                    device,
                    health: health(sql, id)?,
                }),
                Some(gateway) => status.nodes.push(node(sql, id, device, gateway)?),
            }
        }
        diagnose::judge(&mut status);
        Ok(status)
    }
}

fn collector(sql: &Connection, now: Utc, inside: Option<&Counters>) -> Result<Collector> {
    let (started, alive, links_down): (_, Option<Utc>, _) = one(
        sql,
        "SELECT started_ms, alive_ms, links_down FROM collector",
        [],
    )?;
    let beating = alive.is_some_and(|alive| now.since(alive) < 3 * HEARTBEAT.as_millis() as i64);
    Ok(Collector {
        verdict: Verdict::default(),
        running: inside.is_some() || beating,
        started,
        links_down: inside.map_or(links_down, Counters::links_down),
        cannot_store: inside.is_some_and(|inside| inside.cannot_store.load(Relaxed)),
    })
}

fn node(sql: &Connection, id: i64, device: Device, gateway: String) -> Result<Node> {
    let health = health::<NodeReport>(sql, id)?;
    let (inventory, last_loss) = one(
        sql,
        "SELECT inventory, lost_ms FROM devices WHERE id = ?",
        [id],
    )?;
    let streams = streams(sql, id, &restore(inventory, Inventory::from_bytes)?)?;
    let latest_arrival = |stream: &&Stream| stream.latest.as_ref().map(|row| row.received);
    let (rssi_dbm, snr_db, pace): (_, _, Option<f64>) = one(
        sql,
        "SELECT CAST(round(avg(rssi_dbm)) AS INTEGER), CAST(round(avg(snr_db)) AS INTEGER),
                nullif(max(sampled_ms) - min(sampled_ms), 0) / (count(*) - 1.0)
         FROM (SELECT * FROM samples WHERE stream = ? ORDER BY sampled_ms DESC LIMIT ?)",
        (
            streams
                .iter()
                .max_by_key(latest_arrival)
                .and_then(|stream| stream.id),
            RECENT,
        ),
    )?;
    let hourly = seconds(NODE_INTERVAL);
    let interval_s = match &health {
        Some(health) => health
            .report
            .push_interval_s
            .map_or(hourly, |push| push.min(hourly)),
        None => pace.map_or(hourly, |pace| seconds(pace as i64).ceil()),
    };
    Ok(Node {
        device,
        gateway,
        interval_s,
        rssi_dbm,
        snr_db,
        health,
        last_loss,
        streams,
    })
}

/// A device's latest health report.
fn health<T: Report>(sql: &Connection, device: i64) -> Result<Option<Latest<T>>> {
    let find = |which: &str, time: Utc| -> Result<Option<(Utc, T)>> {
        let query = format!(
            "SELECT sampled_ms, raw FROM samples
             WHERE stream = (SELECT id FROM streams WHERE device = ? AND name = ?) AND {which} LIMIT 1"
        );
        let found: Option<(Utc, Vec<u8>)> = one(sql, &query, (device, HEALTH, time)).optional()?;
        Ok(found.and_then(|(time, raw)| Some((time, T::parse(&raw)?))))
    };
    let last_until = |time| {
        find(
            "sampled_ms <= ? ORDER BY sampled_ms DESC, number DESC",
            time,
        )
    };
    let Some((time, report)) = last_until(Utc(i64::MAX))? else {
        return Ok(None);
    };
    let hour_ago = last_until(time.minus(50 * MINUTE))?;
    let day_ago = find(
        "sampled_ms >= ? ORDER BY sampled_ms, number",
        time.minus(DAY),
    )?;
    let [hour_ago, day_ago] = [hour_ago, day_ago].map(|found| found.map(|(_, report)| report));
    Ok(Some(Latest::new(time, report, hour_ago, day_ago)))
}

fn streams(sql: &Connection, device: i64, inventory: &Inventory) -> Result<Vec<Stream>> {
    let latest = format!(
        "{} WHERE stream = ? ORDER BY sampled_ms DESC, number DESC LIMIT 1",
        row::select("samples")
    );
    let mut listed: Vec<(Option<i64>, String, i64, i64)> = all(
        sql,
        "SELECT id, name, stored, redundant FROM streams WHERE device = ?",
        [device],
    )?;
    // A stream of which nothing has arrived is known only by its gaps.
    for gap in inventory.all_missing().chain(inventory.lost()) {
        if !listed.iter().any(|(_, name, ..)| *name == *gap.stream) {
            listed.push((None, gap.stream.to_string(), 0, 0));
        }
    }
    listed.sort_by(|a, b| a.1.cmp(&b.1));
    let complete = |(id, name, stored, redundant): (_, String, _, _)| {
        let (missing, missing_ranges) = gaps(inventory.all_missing(), &name);
        let (lost, lost_ranges) = gaps(inventory.lost(), &name);
        let (conflicts, last_conflict) = one(
            sql,
            "SELECT count(*), max(received_ms) FROM conflicts WHERE stream = ?",
            [id],
        )?;
        Ok(Stream {
            id,
            name,
            stored,
            redundant,
            missing,
            missing_ranges,
            lost,
            lost_ranges,
            conflicts,
            last_conflict,
            latest: sql
                .prepare_cached(&latest)?
                .query_row([id], Row::from_sql)
                .optional()?,
        })
    };
    listed.into_iter().map(complete).collect()
}

/// How many numbers of one stream the gaps hold, and the newest of its gaps.
fn gaps(gaps: impl Iterator<Item = Missing>, stream: &str) -> (i64, Vec<(u32, u32)>) {
    let own = gaps
        .filter(|gap| &*gap.stream == stream)
        .map(|gap| gap.numbers);
    let mut own: Vec<_> = own
        .filter_map(|numbers| Some((numbers.start, numbers.last()?)))
        .collect();
    let count = own
        .iter()
        .map(|&(first, last)| i64::from(last - first) + 1)
        .sum();
    (count, own.split_off(own.len().saturating_sub(SHOWN_RANGES)))
}
