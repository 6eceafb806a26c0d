//! Writes the table of readings, `readings.csv`.

use std::io::{self, Write};

use micros::Instant;

use crate::run_log::Readings;
use crate::summary::seconds;

const COLUMNS: [&str; 6] = [
    "name",
    "produced_s",
    "delivered_s",
    "produced_hex",
    "delivered_hex",
    "node",
];

/// Writes a row for each reading, in order of production. A cell is empty if its event never
/// happened or was not observed. `series` holds the node's name and the prefix of each series.
pub(super) fn write(
    readings: &Readings,
    series: &[(String, String)],
    file: impl Write,
) -> io::Result<()> {
    let time = |at: Option<Instant>| at.map_or(String::new(), |at| format!("{:.6}", seconds(at)));
    let value = |event: &Option<(Instant, Box<[u8]>)>| {
        (event.as_ref()).map_or(String::new(), |(_, value)| hex::encode(value))
    };
    let mut rows = Vec::from_iter(&readings.rows);
    rows.sort_by_key(|row| row.produced);
    let mut table = csv::Writer::from_writer(file);
    table.write_record(COLUMNS)?;
    for row in rows {
        let ((node, prefix), number) = (&series[row.id.0], row.id.1);
        table.write_record([
            format!("{prefix}/{number}"),
            time(Some(row.produced).filter(|&at| at != Instant::NEVER)),
            time(row.delivery.as_ref().map(|(at, _)| *at)),
            value(&row.sample),
            value(&row.delivery),
            node.clone(),
        ])?;
    }
    table.flush()
}
