//! The result of storing one arrival.

use lora_icn_client::MissingReadings;

use crate::reading::Row;

/// What happened to an arrival.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// It is a new reading.
    New(Row),
    /// The same reading has arrived before.
    Redundant,
    /// A different reading is stored under its name, so it was stored in `conflicts`.
    Conflict(Row),
    /// The site's trust rules do not allow its signer, so it is in quarantine until they do.
    Quarantined,
    /// It is not a reading, and must not be acknowledged.
    Malformed,
}

/// The collector's answer to an arrival. With a database, it is given once the arrival is on disk.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(crate) outcome: Outcome,
    /// Readings of the same node that have not arrived, and that the acknowledgement should ask
    /// for.
    pub missing: Option<MissingReadings>,
}

impl Receipt {
    /// Returns whether the arrival was a reading. Anything else must not be acknowledged.
    pub fn is_reading(&self) -> bool {
        self.outcome != Outcome::Malformed
    }

    /// Returns the reading if it is new, and so is due to be passed to the outputs.
    pub(crate) fn new_row(&self) -> Option<&Row> {
        match &self.outcome {
            Outcome::New(row) => Some(row),
            _ => None,
        }
    }
}
