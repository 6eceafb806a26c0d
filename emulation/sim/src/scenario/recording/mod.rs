//! Reads a column of a user's CSV file into a [`Recording`], which simulated sensors replay.
//!
//! [`lora_icn_client::csv`] decodes and splits the file. The steps after that are:
//!
//! 1. [`column`] finds the wanted heading, and with it the file's separator.
//! 2. [`samples`] tells the rows of samples from units, remarks and totals.
//! 3. [`numbers`] reads each cell as an exact decimal number.
//! 4. [`scaling`] turns the numbers into integers that fit the node's payload.

mod column;
mod numbers;
mod samples;
mod scaling;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use icn_dsme::{Format, Kind, Unit};
use lora_icn_client::csv;
use serde::Deserialize;

use self::column::{Cell, Column, CsvFile};
use self::numbers::Decimal;
use self::samples::is_failed_sample;
use self::scaling::ScaledValues;
use super::document;
use super::error::Problem;
use crate::model::sensors::Recording;

/// The largest CSV file, which has about a million rows.
const MAX_BYTES: usize = 32 << 20;

/// The values of the key `decimal`.
#[derive(Clone, Copy, Deserialize)]
pub(super) enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// The column that a `[[nodes]]` table replays, and the form that its values are to take.
pub(super) struct RecordingSource<'a> {
    pub path: &'a Path,
    /// The column's heading, or the id of one of Home Assistant's entities.
    pub heading: Option<&'a str>,
    /// The decimal mark, or `None` to infer it from the cells.
    pub decimal_mark: Option<DecimalMark>,
    pub unit: Unit,
    /// The bytes of each value.
    pub value_len: u16,
}

/// A cache of the CSV files that have been read, since many `[[nodes]]` tables may take their
/// columns from one file.
#[derive(Default)]
pub(super) struct CsvFiles(HashMap<PathBuf, CsvFile>);

impl CsvFiles {
    pub(super) fn read(&mut self, source: &RecordingSource<'_>) -> Result<Recording, Problem> {
        let Column {
            separator,
            mut cells,
        } = self.open(source.path)?.column(source.heading)?;
        strip_common_unit(&mut cells)?;
        let mark = match source.decimal_mark {
            Some(DecimalMark::Point) => '.',
            Some(DecimalMark::Comma) => ',',
            None => infer_decimal_mark(&cells, separator)?,
        };
        if !(1..=8).contains(&source.value_len) {
            return Err(Problem::new("a number has 1 to 8 bytes", "set payload = 4"));
        }
        let scaled = ScaledValues::new(&parse_cells(&cells, mark)?, source.value_len)?;
        Ok(Recording {
            format: Format {
                kind: Kind::Signed,
                scale: scaled.scale,
                unit: source.unit,
            },
            values: scaled.values,
            is_rounded: scaled.is_rounded,
        })
    }

    fn open(&mut self, path: &Path) -> Result<&mut CsvFile, Problem> {
        let entry = match self.0.entry(path.into()) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let remedy = "give the path of a CSV file, from the scenario file's folder";
        let bytes = document::read_bytes(path, MAX_BYTES)
            .map_err(|error| Problem::new(error, remedy))?
            .ok_or_else(|| {
                let cause = format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20);
                Problem::new(cause, "keep only the rows and columns that you need")
            })?;
        Ok(entry.insert(CsvFile::new(csv::decode(&bytes))))
    }
}

/// Quotes the start of a cell, for an error message.
fn quote(cell: &str) -> String {
    format!("{:?}", format!("{cell:.40}"))
}

/// Removes the unit that a dashboard's export writes after each number. All numbers must have the
/// same unit: a dashboard switches from W to kW for large values, and those would be misread.
fn strip_common_unit(cells: &mut [Cell<'_>]) -> Result<(), Problem> {
    let mut first = None;
    for cell in cells.iter_mut().filter(|cell| !is_failed_sample(cell.text)) {
        let (number, unit) = numbers::split_unit(cell.text);
        if !numbers::is_number(number) {
            continue;
        }
        let (first_cell, first_unit) = *first.get_or_insert((*cell, unit));
        if unit != first_unit {
            let cause = format!(
                "row {} has {}, with another unit than {} in row {}",
                cell.row,
                quote(cell.text),
                quote(first_cell.text),
                first_cell.row
            );
            return Err(Problem::new(
                cause,
                "export the values unformatted, or in one unit",
            ));
        }
        cell.text = number;
    }
    Ok(())
}

/// Returns the decimal mark of the first cell that is a number with only one of the two marks. If
/// there is no such cell, returns a point, or fails if the choice would change a value.
fn infer_decimal_mark(cells: &[Cell<'_>], separator: u8) -> Result<char, Problem> {
    let mut ambiguous = None;
    for cell in cells {
        match ['.', ','].map(|mark| Decimal::parse(cell.text, mark)) {
            [Some(_), None] => return Ok('.'),
            [None, Some(_)] => return Ok(','),
            // Where commas separate the cells, a point does not separate thousands.
            [a, b] if a != b && (separator != b',' || cell.text.contains(',')) => {
                ambiguous.get_or_insert(cell);
            }
            _ => {}
        }
    }
    ambiguous.map_or(Ok('.'), |Cell { row, text }| {
        let cause = format!("{text:?} in row {row} may have decimals or thousands");
        Err(Problem::new(
            cause,
            "set decimal = \".\" or decimal = \",\"",
        ))
    })
}

/// Parses each cell. `None` stands for a failed sample. At least one cell must be a number.
fn parse_cells(cells: &[Cell<'_>], mark: char) -> Result<Vec<Option<Decimal>>, Problem> {
    let parse = |&Cell { row, text }: &Cell<'_>| match Decimal::parse(text, mark) {
        Some(number) => Ok(Some(number)),
        None if is_failed_sample(text) => Ok(None),
        None => Err(Problem::new(
            format!("row {row} has {}, which is no number", quote(text)),
            format!("write a number as in 21{mark}5, or NA for a failed sample"),
        )),
    };
    let numbers = cells.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if numbers.iter().all(Option::is_none) {
        return Err(Problem::new(
            "the column has no numbers",
            "choose another `column`",
        ));
    }
    Ok(numbers)
}
