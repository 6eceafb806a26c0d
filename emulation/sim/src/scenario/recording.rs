//! `values` of `[[nodes]]`: a column of a user's CSV file, for sensors to replay.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use icn_dsme::{Format, Kind, Unit};

use super::column::{Column, Sheet};
use super::document;
use super::error::{Problem, problem};
use super::keys::Keys;
use super::numbers::{self, Decimal};
use super::rows::is_gap;
use super::values::{choice, text};
use crate::model::sensors::Recording;

/// About a million rows.
const MAX_BYTES: usize = 32 << 20;

/// Values are rounded to fit `payload` only if none moves by more than the largest divided by
/// this. That is about the precision of the 32-bit floats that loggers calculate with.
const PRECISION: f64 = 1e6;

/// The files read so far. Many tables may take their columns from one.
pub struct Sheets<'a> {
    /// The scenario file's.
    folder: &'a Path,
    files: HashMap<PathBuf, Sheet>,
}

impl<'a> Sheets<'a> {
    pub fn new(folder: &'a Path) -> Self {
        let files = HashMap::new();
        Self { folder, files }
    }

    /// What a table's nodes replay, in values of `size` bytes.
    pub fn read(&mut self, keys: &mut Keys, size: u16) -> Option<Arc<Recording>> {
        let path = keys.get("values", |value| Ok(self.folder.join(text(value))));
        let heading = keys.get("column", |value| Ok(text(value)));
        let point = keys.get("decimal", choice(&[(".", '.'), (",", ',')]));
        let unit = keys.get("unit", |value| {
            (text(value).parse::<Unit>()).map_err(|error| problem(error, "shorten it"))
        });
        let Some(path) = path else {
            if heading.is_some() || point.is_some() || unit.is_some() {
                let remedy = "name the CSV file that `column`, `decimal` and `unit` describe";
                keys.refuse("values", problem("missing", remedy));
            }
            return None;
        };
        let recording = self.open(&path).and_then(|sheet| {
            let Column { separator, cells } = sheet.column(heading.as_deref())?;
            let cells = without_unit(cells)?;
            let point = match point {
                Some(point) => point,
                None => numbers::decimal_mark(&cells, separator)?,
            };
            record(&cells, point, size, unit.unwrap_or_default())
        });
        let place = format!("values, {}", path.display());
        let recording = recording.map_err(|problem| keys.refuse(&place, problem));
        recording.ok().map(Arc::new)
    }

    fn open(&mut self, path: &Path) -> Result<&mut Sheet, Problem> {
        if !self.files.contains_key(path) {
            let remedy = "give the path of a CSV file, from the scenario file's folder";
            let bytes = document::read_bytes(path, MAX_BYTES)
                .map_err(|error| problem(error, remedy))?
                .ok_or_else(|| {
                    let cause = format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20);
                    problem(cause, "keep only the rows and columns that you need")
                })?;
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&bytes, true);
            let (text, ..) = detector.guess(None, Utf8Detection::Allow).decode(&bytes);
            self.files.insert(path.into(), Sheet::new(text.into()));
        }
        Ok(self.files.get_mut(path).expect("it was just put there"))
    }
}

fn short(cell: &str) -> String {
    format!("{cell:.40}")
}

/// Leaves each cell's number. A dashboard writes the unit behind it, and changes to kW from W
/// where values grow, so all must have the same.
fn without_unit(mut cells: Vec<(usize, &str)>) -> Result<Vec<(usize, &str)>, Problem> {
    let mut first = None;
    for (row, cell) in cells.iter_mut().filter(|(_, cell)| !is_gap(cell)) {
        let (number, unit) = numbers::split_unit(cell);
        if !numbers::is_number(number) {
            continue;
        }
        let &mut (first_row, first_cell, first_unit) = first.get_or_insert((*row, *cell, unit));
        if unit != first_unit {
            let cause = format!(
                "row {row} has {:?}, with another unit than {:?} in row {first_row}",
                short(cell),
                short(first_cell)
            );
            return Err(problem(
                cause,
                "export the values unformatted, or in one unit",
            ));
        }
        *cell = number;
    }
    Ok(cells)
}

/// The values as integers, at the finest scale that they use and that `size` bytes allow.
fn record(
    cells: &[(usize, &str)],
    point: char,
    size: u16,
    unit: Unit,
) -> Result<Recording, Problem> {
    if !(1..=8).contains(&size) {
        return Err(problem("a number has 1 to 8 bytes", "set payload = 4"));
    }
    let parse = |&(row, cell): &(usize, &str)| match Decimal::parse(cell, point) {
        Some(number) => Ok(Some(number)),
        None if is_gap(cell) => Ok(None),
        None => Err(problem(
            format!("row {row} has {:?}, which is no number", short(cell)),
            format!("write a number as in 21{point}5, or NA for a failed sample"),
        )),
    };
    let numbers = cells.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if numbers.iter().all(Option::is_none) {
        return Err(problem(
            "the column has no numbers",
            "choose another `column`",
        ));
    }
    let Some(fit) = Fit::of(&numbers, size) else {
        let remedy = match (size..=8).find(|&size| Fit::of(&numbers, size).is_some()) {
            Some(size) => format!("set payload = {size}, or round the column"),
            None => "divide the column by a power of ten".into(),
        };
        let cause = format!("with their decimals, the values need more than {size} bytes");
        return Err(problem(cause, remedy));
    };
    let (kind, scale) = (Kind::Signed, fit.scale);
    Ok(Recording {
        format: Format { kind, scale, unit },
        values: fit.values,
        is_rounded: fit.is_rounded,
    })
}

/// A column as integers that count a power of ten.
struct Fit {
    scale: i8,
    values: Vec<Option<i64>>,
    is_rounded: bool,
}

impl Fit {
    /// The exact values if `size` bytes hold them. Otherwise the values without the digits that
    /// only come from printing a float, and rounded within [`PRECISION`] if that is not enough.
    fn of(numbers: &[Option<Decimal>], size: u16) -> Option<Self> {
        let finest =
            |numbers: &[Option<Decimal>]| numbers.iter().flatten().map(|it| it.scale()).min();
        if let Some(exact) = Self::at(numbers, finest(numbers)?, size) {
            return Some(exact);
        }
        let meant = Vec::from_iter(
            numbers
                .iter()
                .map(|it| it.map(Decimal::without_float_noise)),
        );
        let finest = finest(&meant)?;
        let mut fit = (finest..=0).find_map(|scale| Self::at(&meant, scale, size))?;
        fit.is_rounded = true;
        let largest = fit
            .values
            .iter()
            .flatten()
            .map(|it| i128::from(*it).abs())
            .max()?;
        let is_close = |number: &Decimal| {
            let error = number.rounding_error(fit.scale);
            error * PRECISION <= largest as f64
        };
        meant.iter().flatten().all(is_close).then_some(fit)
    }

    fn at(numbers: &[Option<Decimal>], scale: i8, size: u16) -> Option<Self> {
        let limit = 1i128 << (8 * size - 1);
        let integer = |number: &Option<Decimal>| match number {
            Some(number) => {
                let integer = number.at_scale(scale);
                integer
                    .filter(|it| (-limit..limit).contains(it))
                    .map(|it| Some(it as i64))
            }
            None => Some(None),
        };
        Some(Self {
            scale,
            values: numbers.iter().map(integer).collect::<Option<_>>()?,
            is_rounded: false,
        })
    }
}
