//! Writes a batch of arrivals to the database in one transaction.
//!
//! Nothing is kept in memory between batches, so a failed commit or a killed process cannot leave
//! memory and database in disagreement.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use icn_dsme::{Reading, Timestamp};
use lora_icn_client::{Inventory, TimeEstimator};
use rusqlite::{Connection, Result, TransactionBehavior, named_params};

use super::{Outcome, Receipt, estimates};
use crate::database::{Database, decode_blob, latest, query_one};
use crate::error::Error;
use crate::reading::{Arrival, Row};
use crate::time::Utc;

impl Database {
    /// Stores all of the arrivals, or none if there is an error, and returns a receipt for each.
    pub fn store(&mut self, arrivals: &[Arrival]) -> Result<Vec<Receipt>, Error> {
        let sql = self
            .sql
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut devices = HashMap::new();
        let mut outcomes = Vec::with_capacity(arrivals.len());
        for arrival in arrivals {
            let Some((reading, row)) = arrival.parse() else {
                outcomes.push((Outcome::Malformed, None));
                continue;
            };
            let gateway = mark_heard(
                &sql,
                &mut devices,
                (reading.site, &arrival.gateway),
                row.received,
            )?;
            gateway.gateway = None;
            let (gateway, key) = (gateway.id, (reading.site, reading.node));
            let device = mark_heard(&sql, &mut devices, key, row.received)?;
            device.gateway = Some(gateway).filter(|&gateway| gateway != device.id);
            outcomes.push((
                device.add(&sql, &reading, row, gateway)?,
                Some((key, reading)),
            ));
        }
        devices.values().try_for_each(|device| device.save(&sql))?;
        sql.commit()?;
        let receipt = |(outcome, stored): (_, Option<(Key<'_>, Reading<'_>)>)| Receipt {
            outcome,
            missing: stored.and_then(|(key, it)| devices[&key].inventory.missing_for(&it)),
        };
        Ok(outcomes.into_iter().map(receipt).collect())
    }

    /// Returns the highest reading number in any of a device's streams, including the readings in
    /// quarantine.
    pub(crate) fn highest_number(&self, (site, name): Key<'_>) -> Result<Option<u32>, Error> {
        let highest = "SELECT max(number) FROM (
                           SELECT (SELECT max(number) FROM samples WHERE stream = streams.id) AS number
                           FROM devices JOIN streams ON streams.device = devices.id
                           WHERE devices.site = ?1 AND devices.name = ?2
                           UNION ALL
                           SELECT max(number) FROM quarantine WHERE site = ?1 AND node = ?2)";
        let (highest,) = query_one(&self.sql, highest, [site, name])?;
        Ok(highest)
    }

    /// Returns one more than the highest number of any gateway's health report.
    pub(crate) fn next_report(&self) -> Result<u32, Error> {
        let highest = "SELECT max((SELECT max(number) FROM samples WHERE stream = streams.id))
                       FROM devices JOIN streams ON streams.device = devices.id
                       WHERE devices.gateway IS NULL";
        let (highest,): (Option<u32>,) = query_one(&self.sql, highest, [])?;
        Ok(highest.map_or(0, |number| number.saturating_add(1)))
    }
}

/// A device's site and name.
type Key<'a> = (&'a str, &'a str);

/// Records that a device was heard at `time`, after loading it into the batch if necessary.
fn mark_heard<'a, 'b>(
    sql: &Connection,
    devices: &'b mut HashMap<Key<'a>, Device>,
    key: Key<'a>,
    time: Utc,
) -> Result<&'b mut Device> {
    let device = match devices.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Device::load(sql, key, time)?),
    };
    device.heard = time;
    Ok(device)
}

/// The state of one device, loaded for the duration of a batch.
struct Device {
    id: i64,
    /// The id of the gateway through which it was heard, or `None` if it is itself a gateway.
    gateway: Option<i64>,
    heard: Utc,
    /// Which of its reading numbers have arrived.
    inventory: Inventory,
    /// When each of its boots began, for estimating sample times.
    clock: TimeEstimator,
    /// Whether the batch has improved `clock`, so that stored estimates must be revised.
    estimates_changed: bool,
    streams: HashMap<String, Stream>,
}

/// A stream's id, and what the batch adds to its counts.
struct Stream {
    id: i64,
    stored: u32,
    redundant: u32,
}

impl Device {
    /// Loads a device, and creates its row if it is new.
    fn load(sql: &Connection, (site, name): Key<'_>, heard: Utc) -> Result<Self> {
        let (id, inventory, clock) = query_one(
            sql,
            "INSERT INTO devices (site, name, first_heard_ms, heard_ms) VALUES (?1, ?2, ?3, ?3)
             ON CONFLICT DO UPDATE SET heard_ms = ?3 RETURNING id, inventory, clock",
            (site, name, heard),
        )?;
        Ok(Self {
            id,
            gateway: None,
            heard,
            inventory: decode_blob(inventory, Inventory::from_bytes)?,
            clock: decode_blob(clock, TimeEstimator::from_bytes)?,
            estimates_changed: false,
            streams: HashMap::new(),
        })
    }

    fn stream(&mut self, sql: &Connection, name: &str) -> Result<&mut Stream> {
        Ok(match self.streams.entry(name.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let find = "INSERT INTO streams (device, name) VALUES (?, ?)
                            ON CONFLICT DO UPDATE SET stored = stored RETURNING id";
                let (id,) = query_one(sql, find, (self.id, name))?;
                entry.insert(Stream {
                    id,
                    stored: 0,
                    redundant: 0,
                })
            }
        })
    }

    /// Stores a reading as a sample or as a conflict, unless it has been stored before.
    fn add(
        &mut self,
        sql: &Connection,
        reading: &Reading<'_>,
        mut row: Row,
        gateway: i64,
    ) -> Result<Outcome> {
        let (boot, timestamp_ms) = match reading.timestamp {
            None => (None, None),
            Some(Timestamp::Utc(micros)) => (None, Some(Utc::from_micros(micros).0)),
            Some(Timestamp::Local { boot, uptime }) => {
                (Some(boot), Some(uptime.as_millis() as i64))
            }
        };
        let counts = self.stream(sql, reading.stream)?;
        let stream = counts.id;
        // A reading is a repeat if one with its number has the same bytes and, where both have one,
        // the same timestamp. The bytes alone do not tell, because two samples can have the same
        // value.
        let (is_number_used, is_repeat): (bool, bool) = query_one(
            sql,
            "SELECT count(*) > 0, total(raw = ?3 AND coalesce(stamp_ms = ?4, 1)) > 0 FROM (
                 SELECT raw, stamp_ms FROM samples WHERE stream = ?1 AND number = ?2 UNION ALL
                 SELECT raw, stamp_ms FROM conflicts WHERE stream = ?1 AND number = ?2
             )",
            (stream, row.number, reading.value, timestamp_ms),
        )?;
        counts.stored += u32::from(!is_number_used);
        counts.redundant += u32::from(is_repeat);
        if is_repeat {
            return Ok(Outcome::Redundant);
        }
        // The inventory and the clock are not updated for a gateway's report, because its number is
        // the minute since 1970 and the numbers in between would count as missing. Nor are they
        // updated for a conflict, which presumably comes from another board that uses the same
        // name.
        if !is_number_used && self.gateway.is_some() {
            self.update_inventory_and_clock(reading, &mut row);
        }
        let table = if is_number_used {
            "conflicts"
        } else {
            "samples"
        };
        sql.prepare_cached(&format!(
            "INSERT INTO {table} (stream, number, raw, value, text, unit, sampled_ms, estimated,
                                  boot, stamp_ms, received_ms, gateway, rssi_dbm, snr_db,
                                  sampled_earliest_ms, sampled_latest_ms)
             VALUES (:stream, :number, :raw, :value, :text, :unit, :sampled, :estimated,
                     :boot, :timestamp, :received, :gateway, :rssi, :snr, :earliest, :latest)"
        ))?
        .execute(named_params! {
            ":stream": stream,
            ":number": row.number,
            ":raw": reading.value,
            ":value": row.value.decoded.number(),
            ":text": row.value.decoded.text(),
            ":unit": row.value.unit,
            ":sampled": row.sampled,
            ":estimated": row.estimated,
            ":boot": boot,
            ":timestamp": timestamp_ms,
            ":received": row.received,
            ":gateway": gateway,
            ":rssi": row.rssi_dbm,
            ":snr": row.snr_db,
            ":earliest": row.sampled_earliest,
            ":latest": row.sampled_latest,
        })?;
        Ok(if is_number_used {
            Outcome::Conflict(row)
        } else {
            latest::update(sql, stream, &row)?;
            Outcome::New(row)
        })
    }

    /// Records a new reading in the inventory and the time estimator, and gives its row the best
    /// sample time that is known so far.
    fn update_inventory_and_clock(&mut self, reading: &Reading<'_>, row: &mut Row) {
        self.inventory.record(reading);
        let received = row.received.as_micros();
        self.estimates_changed |= self.clock.observe(reading, received);
        if let Some(estimate) = self.clock.estimate(row.number, reading.timestamp, received) {
            row.set_estimate(estimate);
        }
    }

    /// Writes back the device's state and its streams' counts.
    fn save(&self, sql: &Connection) -> Result<()> {
        let lost = self
            .inventory
            .lost()
            .filter(|lost| &*lost.stream != icn_dsme::HEALTH_STREAM);
        let lost: i64 = lost.map(|lost| lost.numbers.len() as i64).sum();
        let (inventory, clock) = (self.inventory.to_bytes(), self.clock.to_bytes());
        sql.prepare_cached(
            "UPDATE devices SET gateway = ?1, heard_ms = ?2, inventory = ?3, clock = ?4,
                                lost = ?5, lost_ms = iif(?5 > lost, ?2, lost_ms)
             WHERE id = ?6",
        )?
        .execute((self.gateway, self.heard, inventory, clock, lost, self.id))?;
        let count =
            "UPDATE streams SET stored = stored + ?, redundant = redundant + ? WHERE id = ?";
        for it in self.streams.values() {
            sql.prepare_cached(count)?
                .execute((it.stored, it.redundant, it.id))?;
        }
        if self.estimates_changed {
            estimates::improve(sql, self.id, &self.clock)?;
        }
        Ok(())
    }
}
