//! Writes stored readings as CSV or JSON Lines, in constant memory.

use std::io::{self, BufWriter, Write};

use icn_dsme::HEALTH_STREAM;

use crate::database::{Database, query_all};
use crate::error::Error;
use crate::reading::{Decoded, Row, row};
use crate::time::Utc;

/// Which readings to export. The default is all of them, without health reports.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// The nodes to export, each as `NODE` or `/SITE/NODE`. If it is empty, all are exported.
    pub nodes: Vec<String>,
    /// The streams to export. If it is empty, all are exported, but the health stream only with
    /// `conflicts`.
    pub streams: Vec<String>,
    /// The start of the range of sample times, which is included.
    pub from: Option<Utc>,
    /// The end of the range of sample times, which is excluded.
    pub to: Option<Utc>,
    /// Whether to export the arrivals that contradicted a stored reading, instead of the readings.
    pub conflicts: bool,
}

/// The file format of an export.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ExportFormat {
    /// Comma-separated values, with a row of headings.
    Csv {
        /// Whether to start with a byte order mark, which Excel needs to read the file as UTF-8.
        bom: bool,
    },
    /// One JSON object on each line.
    JsonLines,
}

const COLUMNS: [&str; 16] = [
    "name",
    "site",
    "node",
    "stream",
    "number",
    "value",
    "unit",
    "raw",
    "sampled",
    "estimated",
    "received",
    "gateway",
    "rssi_dbm",
    "snr_db",
    "sampled_earliest",
    "sampled_latest",
];

/// An export whose node and stream names have been checked, so that a misspelt name fails before
/// any file is created.
pub struct Export<'a> {
    database: &'a Database,
    selection: &'a Selection,
    streams: Vec<i64>,
}

impl<'a> Export<'a> {
    /// Resolves a selection to streams. It fails if a name is not in the database.
    pub fn new(database: &'a Database, selection: &'a Selection) -> Result<Self, Error> {
        let mut streams: Vec<(i64, String, String, String)> = query_all(
            &database.sql,
            "SELECT streams.id, site || '/' || devices.name, devices.name, streams.name
             FROM streams JOIN devices ON devices.id = device
             ORDER BY site, devices.name, streams.name",
            [],
        )?;
        keep_named(
            database,
            &mut streams,
            "node",
            &selection.nodes,
            |(_, full, node, _), name| {
                [full, node]
                    .into_iter()
                    .any(|known| known == name.trim_matches('/'))
            },
        )?;
        keep_named(
            database,
            &mut streams,
            "stream",
            &selection.streams,
            |(.., stream), name| stream == name,
        )?;
        if selection.streams.is_empty() && !selection.conflicts {
            streams.retain(|(.., stream)| stream != HEALTH_STREAM);
        }
        let streams = streams.into_iter().map(|(id, ..)| id).collect();
        Ok(Self {
            database,
            selection,
            streams,
        })
    }

    /// Writes the readings in order of node, stream and sample time, and returns how many there
    /// were.
    pub fn write(&self, format: ExportFormat, mut out: impl Write) -> Result<u64, Error> {
        let count;
        match format {
            ExportFormat::Csv { bom } => {
                if bom {
                    out.write_all("\u{feff}".as_bytes())?;
                }
                let mut csv = csv::Writer::from_writer(out);
                csv.write_record(COLUMNS).map_err(output_error)?;
                count = self.each(|row| csv.write_record(cells(row)).map_err(output_error))?;
                csv.flush()?;
            }
            ExportFormat::JsonLines => {
                let mut out = BufWriter::new(out);
                count = self.each(|row| writeln!(out, "{}", row.to_json()))?;
                out.flush()?;
            }
        }
        Ok(count)
    }

    /// Calls `write` for each selected reading, and returns how many there were.
    fn each(&self, mut write: impl FnMut(&Row) -> io::Result<()>) -> Result<u64, Error> {
        let Selection {
            from,
            to,
            conflicts,
            ..
        } = *self.selection;
        let (from, to) = (from.unwrap_or(Utc(i64::MIN)), to.unwrap_or(Utc(i64::MAX)));
        let mut query = self.database.sql.prepare(&format!(
            "{} WHERE stream = ? AND sampled_ms >= ? AND sampled_ms < ? ORDER BY sampled_ms, number",
            row::select(if conflicts { "conflicts" } else { "samples" })
        ))?;
        let mut count = 0;
        for stream in &self.streams {
            for row in query.query_map((stream, from, to), Row::from_sql)? {
                write(&row?)?;
                count += 1;
            }
        }
        Ok(count)
    }
}

/// Keeps the items that match one of `names`, or all items if there are no names. It fails if a
/// name matches nothing.
fn keep_named<T>(
    database: &Database,
    items: &mut Vec<T>,
    what: &'static str,
    names: &[String],
    matches: impl Fn(&T, &str) -> bool,
) -> Result<(), Error> {
    if let Some(name) = names
        .iter()
        .find(|name| !items.iter().any(|item| matches(item, name)))
    {
        return Err(Error::UnknownName {
            what,
            name: name.clone(),
            path: database.path.clone(),
        });
    }
    items.retain(|item| names.is_empty() || names.iter().any(|name| matches(item, name)));
    Ok(())
}

/// Converts a CSV error and keeps its kind. The `csv` crate's own conversion would hide that the
/// error is a closed pipe.
fn output_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

fn cells(row: &Row) -> [String; COLUMNS.len()] {
    [
        escape_formula(&row.name),
        escape_formula(&row.site),
        escape_formula(&row.node),
        escape_formula(&row.stream),
        row.number.to_string(),
        match &row.value.decoded {
            Decoded::Text(text) => escape_formula(text),
            value => value.to_string(),
        },
        row.value
            .unit
            .as_deref()
            .map(escape_formula)
            .unwrap_or_default(),
        // Without the prefix, a spreadsheet would read 0012 and 1e10 as numbers.
        format!("0x{}", hex::encode(&row.value.raw)),
        row.sampled.to_string(),
        row.estimated.to_string(),
        row.received.to_string(),
        escape_formula(&row.gateway),
        or_empty(row.rssi_dbm),
        or_empty(row.snr_db),
        or_empty(row.sampled_earliest),
        or_empty(row.sampled_latest),
    ]
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Inserts an apostrophe before text that a spreadsheet would run as a formula. This applies at the
/// start of the cell, and wherever a spreadsheet that splits at semicolons, tabs or line ends would
/// start another cell.
fn escape_formula(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    let mut at_start = true;
    for character in text.chars() {
        if at_start && matches!(character, '=' | '+' | '-' | '@') {
            safe.push('\'');
        }
        safe.push(character);
        at_start = matches!(character, ';' | '\t' | '\r' | '\n')
            || (at_start && matches!(character, ' ' | '"'));
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_start_a_formula() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("-A1", "'-A1"),
            ("a;=1\n+2\t\"=3", "a;'=1\n'+2\t\"'=3"),
            ("door-2 = open", "door-2 = open"),
        ] {
            assert_eq!(escape_formula(text), cell);
        }
    }
}
