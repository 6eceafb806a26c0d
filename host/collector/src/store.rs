//! Writes arrivals to the database, a batch in one transaction.
//!
//! Nothing is cached between batches, so a failed commit or a kill leaves no state to repair.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use icn_dsme::{Reading, Stamp};
use lora_icn_apps::{Clock, Inventory, Missing};
use rusqlite::types::Type;
use rusqlite::{Connection, Result, TransactionBehavior, named_params};

use crate::database::{all, one};
use crate::{Arrival, Database, Error, Row, Utc};

/// What became of an arrival.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    New(Row),
    /// It has come before.
    Redundant,
    /// Another reading is stored under its name, so it was kept apart.
    Conflict(Row),
    /// It is not a reading, and must not be acknowledged.
    Malformed,
}

/// The answer to an arrival, given once it is on the disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    pub outcome: Outcome,
    /// What to ask the same node for.
    pub missing: Option<Missing>,
}

impl Database {
    /// Stores all of the arrivals, or on an error none, and gives a receipt for each.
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
            let gateway = heard(&sql, &row, &row.gateway, None)?;
            let id = heard(&sql, &row, &row.node, Some(gateway))?;
            let device = match devices.entry(id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Device::load(&sql, id)?),
            };
            outcomes.push((device.add(&sql, &reading, row, gateway)?, Some(id)));
        }
        devices.values().try_for_each(|device| device.save(&sql))?;
        sql.commit()?;
        let receipt = |(outcome, id): (_, Option<i64>)| Receipt {
            outcome,
            missing: id.and_then(|id| devices[&id].inventory.missing()),
        };
        Ok(outcomes.into_iter().map(receipt).collect())
    }
}

/// Notes that a device was heard, through a gateway or as one, and returns its id.
fn heard(sql: &Connection, row: &Row, name: &str, gateway: Option<i64>) -> Result<i64> {
    let (id,) = one(
        sql,
        "INSERT INTO devices (site, name, gateway, first_heard_ms, heard_ms) VALUES (?1, ?2, ?3, ?4, ?4)
         ON CONFLICT DO UPDATE SET gateway = nullif(?3, id), heard_ms = ?4 RETURNING id",
        (&row.site, name, gateway, row.received),
    )?;
    Ok(id)
}

/// Reads what [`Inventory::to_bytes`] or [`Clock::to_bytes`] wrote, if anything.
pub(crate) fn restore<T: Default>(
    bytes: Option<Vec<u8>>,
    from_bytes: fn(&[u8]) -> Result<T, icn_dsme::Error>,
) -> Result<T> {
    let restored = bytes.map_or_else(|| Ok(T::default()), |bytes| from_bytes(&bytes));
    restored.map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into()))
}

/// What is known of one device during a batch.
struct Device {
    id: i64,
    inventory: Inventory,
    clock: Clock,
    estimates_changed: bool,
}

impl Device {
    fn load(sql: &Connection, id: i64) -> Result<Self> {
        let (inventory, clock) = one(
            sql,
            "SELECT inventory, clock FROM devices WHERE id = ?",
            [id],
        )?;
        Ok(Self {
            id,
            inventory: restore(inventory, Inventory::from_bytes)?,
            clock: restore(clock, Clock::from_bytes)?,
            estimates_changed: false,
        })
    }

    fn add(
        &mut self,
        sql: &Connection,
        reading: &Reading<'_>,
        mut row: Row,
        gateway: i64,
    ) -> Result<Outcome> {
        let (boot, stamp_ms) = match reading.stamp {
            None => (None, None),
            Some(Stamp::Utc(micros)) => (None, Some(Utc::from_micros(micros).0)),
            Some(Stamp::Local { boot, uptime }) => (Some(boot), Some(uptime.as_millis() as i64)),
        };
        let (stream,): (i64,) = one(
            sql,
            "INSERT INTO streams (device, name) VALUES (?, ?)
             ON CONFLICT DO UPDATE SET stored = stored RETURNING id",
            (self.id, &row.stream),
        )?;
        // Two samples can have the same bytes, so the stamp must agree too, where there is one.
        let (taken, known): (bool, bool) = one(
            sql,
            "SELECT count(*) > 0, total(raw = ?3 AND coalesce(stamp_ms = ?4, 1)) > 0 FROM (
                 SELECT raw, stamp_ms FROM samples WHERE stream = ?1 AND number = ?2 UNION ALL
                 SELECT raw, stamp_ms FROM conflicts WHERE stream = ?1 AND number = ?2
             )",
            (stream, row.number, reading.value, stamp_ms),
        )?;
        let count =
            "UPDATE streams SET stored = stored + ?, redundant = redundant + ? WHERE id = ?";
        sql.prepare_cached(count)?
            .execute((!taken, known, stream))?;
        if known {
            return Ok(Outcome::Redundant);
        }
        // A gateway numbers its reports by the minute, and what a conflict says is another node's.
        if !taken && self.id != gateway {
            self.learn(reading, &mut row);
        }
        let table = if taken { "conflicts" } else { "samples" };
        sql.prepare_cached(&format!(
            "INSERT INTO {table} (stream, number, raw, value, text, unit, sampled_ms, estimated,
                                  boot, stamp_ms, received_ms, gateway, rssi_dbm, snr_db)
             VALUES (:stream, :number, :raw, :value, :text, :unit, :sampled, :estimated,
                     :boot, :stamp, :received, :gateway, :rssi, :snr)"
        ))?
        .execute(named_params! {
            ":stream": stream,
            ":number": row.number,
            ":raw": reading.value,
            ":value": row.meaning.value.number(),
            ":text": row.meaning.value.text(),
            ":unit": row.meaning.unit,
            ":sampled": row.sampled,
            ":estimated": row.estimated,
            ":boot": boot,
            ":stamp": stamp_ms,
            ":received": row.received,
            ":gateway": gateway,
            ":rssi": row.rssi_dbm,
            ":snr": row.snr_db,
        })?;
        Ok(if taken {
            Outcome::Conflict(row)
        } else {
            Outcome::New(row)
        })
    }

    /// Notes a new reading, and gives it the best sample time known so far.
    fn learn(&mut self, reading: &Reading<'_>, row: &mut Row) {
        self.inventory.record(reading);
        let is_local = matches!(reading.stamp, Some(Stamp::Local { .. }));
        // A UTC stamp that is not believed must not date other readings either.
        let stamp = reading.stamp.filter(|_| is_local || !row.estimated);
        let changed = self
            .clock
            .observe(&Reading { stamp, ..*reading }, row.received.as_micros());
        self.estimates_changed |= changed;
        if is_local && let Some(estimate) = stamp.and_then(|stamp| self.clock.estimate(stamp)) {
            row.sampled = Utc::from_micros(estimate).min(row.received);
        }
    }

    fn save(&self, sql: &Connection) -> Result<()> {
        let lost = self
            .inventory
            .lost()
            .filter(|lost| &*lost.stream != icn_dsme::HEALTH);
        let lost: i64 = lost.map(|lost| lost.numbers.len() as i64).sum();
        sql.prepare_cached(
            "UPDATE devices
             SET inventory = ?1, clock = ?2, lost = ?3, lost_ms = iif(?3 > lost, heard_ms, lost_ms)
             WHERE id = ?4",
        )?
        .execute((
            self.inventory.to_bytes(),
            self.clock.to_bytes(),
            lost,
            self.id,
        ))?;
        if self.estimates_changed {
            self.estimate_again(sql)?;
        }
        Ok(())
    }

    /// Dates anew the readings that this node sampled without knowing UTC.
    fn estimate_again(&self, sql: &Connection) -> Result<()> {
        let boots: Vec<(i64, u32)> = all(
            sql,
            "SELECT DISTINCT stream, boot FROM samples INDEXED BY samples_by_boot
             WHERE stream IN (SELECT id FROM streams WHERE device = ?) AND boot IS NOT NULL",
            [self.id],
        )?;
        let mut update = sql.prepare_cached(
            "UPDATE samples INDEXED BY samples_by_boot SET sampled_ms = min(?1 + stamp_ms, received_ms)
             WHERE stream = ?2 AND boot = ?3
               AND sampled_ms != min(?1 + stamp_ms, received_ms)",
        )?;
        for (stream, boot) in boots {
            let uptime = micros::Duration::ZERO;
            if let Some(start) = self.clock.estimate(Stamp::Local { boot, uptime }) {
                update.execute((Utc::from_micros(start), stream, boot))?;
            }
        }
        Ok(())
    }
}
