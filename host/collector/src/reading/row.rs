//! A reading as users see it in outputs, exports and the page.

use std::fmt;

use lora_icn_client::TimeEstimate;
use serde::Serialize;

use super::value::{Decoded, Value};
use crate::time::Utc;

/// Returns the NDN name of a reading, as text.
pub(super) fn name(site: &str, node: &str, stream: &str, number: u32) -> String {
    format!("/{site}/{node}/{stream}/{number}")
}

/// Returns the start of a query for the columns that [`Row::from_sql`] reads. `table` is `samples`
/// or `conflicts`.
pub(crate) fn select(table: &str) -> String {
    format!(
        "SELECT samples.rowid, devices.site, devices.name, streams.name, number,
                coalesce(value, text), unit, raw, sampled_ms, estimated, received_ms,
                gateways.name, rssi_dbm, snr_db, sampled_earliest_ms, sampled_latest_ms
         FROM {table} AS samples
         JOIN streams ON streams.id = samples.stream
         JOIN devices ON devices.id = streams.device
         JOIN devices AS gateways ON gateways.id = samples.gateway"
    )
}

/// One reading as users see it. It prints as a line for people, and its field names are the keys of
/// [`Row::to_json`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Row {
    /// The id in the database, which rises in order of arrival. It is zero in a row that was not
    /// read from there.
    #[serde(skip)]
    pub(crate) id: i64,
    /// The NDN name: `/SITE/NODE/STREAM/NUMBER`.
    pub(crate) name: String,
    pub(crate) site: String,
    pub(crate) node: String,
    pub(crate) stream: String,
    pub(crate) number: u32,
    #[serde(flatten)]
    pub(crate) value: Value,
    pub(crate) sampled: Utc,
    /// Whether `sampled` is an estimate, as opposed to the node's own UTC timestamp.
    pub(crate) estimated: bool,
    pub(crate) received: Utc,
    pub(crate) gateway: String,
    pub(crate) rssi_dbm: Option<i16>,
    pub(crate) snr_db: Option<i8>,
    /// The earliest possible sample time, if `sampled` is an estimate and the bound is known.
    pub(crate) sampled_earliest: Option<Utc>,
    /// The latest possible sample time, under the same conditions.
    pub(crate) sampled_latest: Option<Utc>,
}

impl Row {
    pub(crate) fn from_sql(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (site, node, stream): (String, String, String) =
            (row.get(1)?, row.get(2)?, row.get(3)?);
        let number = row.get(4)?;
        Ok(Self {
            id: row.get(0)?,
            name: name(&site, &node, &stream, number),
            value: Value {
                decoded: Decoded::from_sql(row.get_ref(5)?, &stream),
                unit: row.get(6)?,
                raw: row.get(7)?,
            },
            site,
            node,
            stream,
            number,
            sampled: row.get(8)?,
            estimated: row.get(9)?,
            received: row.get(10)?,
            gateway: row.get(11)?,
            rssi_dbm: row.get(12)?,
            snr_db: row.get(13)?,
            sampled_earliest: row.get(14)?,
            sampled_latest: row.get(15)?,
        })
    }

    /// Sets the sample time and its bounds to an estimate.
    pub(crate) fn set_estimate(&mut self, estimate: TimeEstimate) {
        self.sampled = Utc::from_micros(estimate.time);
        self.sampled_earliest = estimate.earliest.map(Utc::from_micros);
        self.sampled_latest = estimate.latest.map(Utc::from_micros);
    }

    /// Returns the reading as one JSON object on one line.
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a row has only string keys")
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.estimated { '~' } else { ' ' };
        write!(f, "{}{mark} {}  ", self.sampled, self.name)?;
        match &self.value.decoded {
            Decoded::Report(report) => {
                write!(f, "boot {}, backlog {}", report["boot"], report["backlog"])?
            }
            _ => self.value.fmt(f)?,
        }
        write!(f, "  via {}", self.gateway)?;
        if let (Some(rssi), Some(snr)) = (self.rssi_dbm, self.snr_db) {
            write!(f, ", {rssi} dBm, SNR {snr} dB")?;
        }
        Ok(())
    }
}
