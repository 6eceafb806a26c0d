//! Quarantines the readings whose signature is valid but whose signer the site's trust rules do not
//! allow.
//!
//! The rules may be out of date, so such a reading must not be discarded. It cannot stay
//! unacknowledged either: a gateway has only a few offers open at once, so a few such readings
//! would block all others. When the rules change, a *review* goes through the quarantine and
//! releases the readings that they now allow.

use std::collections::HashMap;

use dsme_lora::radio::LinkQuality;
use icn_dsme::Reading;
use lora_icn_client::{TrustPolicy, VerifyError};
use ndn::Data;

use super::{Outcome, Receipt};
use crate::database::{Database, query_all};
use crate::error::Error;
use crate::reading::Arrival;
use crate::time::Utc;

/// The most readings that one step of a review examines. New arrivals wait during a step.
const REVIEW_BATCH: u32 = 256;

/// Each site's trust rules, and the progress of the review under them.
#[derive(Default)]
pub(crate) struct Quarantine {
    rules: HashMap<String, TrustPolicy>,
    /// The id of the last row that the review has examined, or `None` if no review is in progress.
    reviewed: Option<i64>,
}

impl Quarantine {
    /// Applies these rules to a site's readings from now on, and starts a review.
    pub(crate) fn set_trust(&mut self, site: String, trust: TrustPolicy) {
        self.rules.insert(site, trust);
        self.reviewed = Some(0);
    }

    pub(crate) fn is_reviewing(&self) -> bool {
        self.reviewed.is_some()
    }

    /// Stores each arrival as a sample or in quarantine, and returns the receipts in the same
    /// order.
    pub(crate) fn store(
        &self,
        database: &mut Database,
        arrivals: &[Arrival],
    ) -> Result<Vec<Receipt>, Error> {
        let violations = Vec::from_iter(arrivals.iter().map(|it| self.violation(it)));
        if violations.iter().all(Option::is_none) {
            return database.store(arrivals);
        }
        let mut allowed = Vec::new();
        let sql = database.sql.transaction()?;
        for (arrival, violation) in arrivals.iter().zip(&violations) {
            match violation.zip(arrival.parse()) {
                None => allowed.push(arrival.clone()),
                Some((reason, (reading, row))) => {
                    sql.prepare_cached(
                        "INSERT INTO quarantine (site, node, stream, number, raw, packet, reason,
                                                 received_ms, gateway, rssi_dbm, snr_db)
                         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                         ON CONFLICT DO UPDATE SET packet = excluded.packet, reason = excluded.reason",
                    )?
                    .execute((
                        row.site,
                        row.node,
                        row.stream,
                        row.number,
                        reading.value,
                        &arrival.data,
                        reason.to_string(),
                        row.received,
                        row.gateway,
                        row.rssi_dbm,
                        row.snr_db,
                    ))?;
                }
            }
        }
        sql.commit()?;
        let mut stored = database.store(&allowed)?.into_iter();
        let receipt = |violation: Option<VerifyError>| match violation {
            None => stored.next(),
            Some(_) => Some(Receipt {
                outcome: Outcome::Quarantined,
                missing: None,
            }),
        };
        Ok(violations.into_iter().filter_map(receipt).collect())
    }

    /// Performs one step of the review, which moves the readings that the rules now allow to
    /// `samples`.
    pub(crate) fn review(&mut self, database: &mut Database) -> Result<Vec<Receipt>, Error> {
        type Stored = (i64, Vec<u8>, String, Option<i16>, Option<i8>, Utc);
        let rows: Vec<Stored> = query_all(
            &database.sql,
            "SELECT id, packet, gateway, rssi_dbm, snr_db, received_ms FROM quarantine
             WHERE id > ? ORDER BY id LIMIT ?",
            (self.reviewed, REVIEW_BATCH),
        )?;
        let last = rows.last().map(|row| row.0);
        let allowed = |(id, packet, gateway, rssi, snr, received): Stored| {
            let quality = rssi
                .zip(snr)
                .map(|(rssi_dbm, snr_db)| LinkQuality { rssi_dbm, snr_db });
            let arrival = Arrival::new(packet, gateway.parse().ok()?, quality, received);
            let (trust, data) = self.rules_for(&arrival)?;
            trust
                .violation(&data)
                .is_none()
                .then(|| (id, arrival.clone()))
        };
        let (ids, arrivals): (Vec<_>, Vec<_>) = rows.into_iter().filter_map(allowed).unzip();
        let receipts = match ids.is_empty() {
            true => Vec::new(),
            false => release(database, &ids, &arrivals)?,
        };
        self.reviewed = last;
        Ok(receipts)
    }

    /// Returns why the trust rules forbid an arrival's signer, if they do.
    fn violation(&self, arrival: &Arrival) -> Option<VerifyError> {
        let (trust, data) = self.rules_for(arrival)?;
        trust.violation(&data)
    }

    /// Returns the rules for an arrival and its parsed packet, if it is a reading of a site whose
    /// rules are known.
    fn rules_for<'a>(&self, arrival: &'a Arrival) -> Option<(&TrustPolicy, Data<'a>)> {
        let data = Data::parse(&arrival.data).ok()?;
        Some((self.rules.get(Reading::from_data(&data)?.site)?, data))
    }
}

/// Stores quarantined readings as samples. Their rows are deleted last, so an interruption only
/// makes the next review repeat them.
fn release(
    database: &mut Database,
    ids: &[i64],
    arrivals: &[Arrival],
) -> Result<Vec<Receipt>, Error> {
    let heard: Vec<(i64, Utc)> = query_all(&database.sql, "SELECT id, heard_ms FROM devices", [])?;
    let receipts = database.store(arrivals)?;
    let sql = database.sql.transaction()?;
    // Storing these old arrivals has moved their devices' `heard_ms` back, so the later times are
    // restored.
    for device in heard {
        sql.prepare_cached("UPDATE devices SET heard_ms = ?2 WHERE id = ?1 AND heard_ms < ?2")?
            .execute(device)?;
    }
    for id in ids {
        sql.prepare_cached("DELETE FROM quarantine WHERE id = ?")?
            .execute([id])?;
    }
    sql.commit()?;
    Ok(receipts)
}
