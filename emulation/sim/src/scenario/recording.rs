//! `values` of `[[nodes]]`: a column of a user's CSV file, for sensors to replay.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use icn_dsme::{Format, Kind, Unit};
use lora_icn_apps::sheet::{self, Cells, SEPARATORS};

use super::document;
use super::error::{Problem, problem};
use super::keys::Keys;
use super::numbers::{self, Decimal};
use super::values::{choice, closest, text};
use crate::model::sensors::Recording;

/// About a million rows.
const MAX_BYTES: usize = 32 << 20;

/// The headings are within this many lines of the top.
const TITLE_LINES: usize = 100;

/// Some loggers put a row of units and one of methods below the headings.
const UNIT_ROWS: usize = 2;

/// What loggers and spreadsheets write where they have no value, besides nothing.
const GAPS: [&str; 12] = [
    "", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "err", "error",
];

/// What starts a row that a spreadsheet has worked out from those above it.
const TOTALS: [&str; 7] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "average",
    "avg",
    "mean",
];

/// The files read so far. Many tables may take their columns from one.
pub struct Sheets<'a> {
    /// The scenario file's.
    folder: &'a Path,
    files: HashMap<PathBuf, Sheet>,
}

/// Cells, with their rows' numbers.
type Column<'a> = Vec<(usize, &'a str)>;

struct Sheet {
    text: String,
    /// The first lines, and all of them, under each separator.
    tops: [Vec<Cells>; SEPARATORS.len()],
    rows: HashMap<u8, Vec<Cells>>,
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
            let (separator, cells) = sheet.column(heading.as_deref())?;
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
            let text = document::read_text(path, MAX_BYTES)
                .map_err(|error| problem(error, remedy))?
                .ok_or_else(|| {
                    let cause = format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20);
                    problem(cause, "keep only the rows and columns that you need")
                })?;
            let lines = text.split_inclusive(['\n', '\r']).take(2 * TITLE_LINES);
            let top = String::from_iter(lines);
            let tops = SEPARATORS.map(|separator| sheet::split(&top, separator));
            let rows = HashMap::new();
            self.files.insert(path.into(), Sheet { text, tops, rows });
        }
        Ok(self.files.get_mut(path).expect("it was just put there"))
    }
}

/// Letter case, spaces and punctuation make no difference in a heading.
fn plain(heading: &str) -> String {
    let letters = heading.chars().filter(|it| it.is_alphanumeric());
    String::from_iter(letters).to_lowercase()
}

impl Sheet {
    /// The separator, and what is below a heading.
    fn column(&mut self, heading: Option<&str>) -> Result<(u8, Column<'_>), Problem> {
        let wanted = heading.map(plain).filter(|it| !it.is_empty());
        let is_wanted = |cell: &String| Some(plain(cell)) == wanted;
        // A title may repeat the heading, and the row of headings is the wider one.
        let found = (SEPARATORS.into_iter().zip(&self.tops).rev())
            .flat_map(|(separator, rows)| rows.iter().map(move |row| (separator, row)))
            .filter(|(_, (_, cells))| cells.iter().any(is_wanted))
            .max_by_key(|(_, (number, cells))| (width(cells), cells.len(), Reverse(*number)));
        let Some((separator, (first, headings))) = found else {
            return Err(self.no_heading(heading));
        };
        let mut places = (0..headings.len()).filter(|&at| is_wanted(&headings[at]));
        let (Some(at), None) = (places.next(), places.next()) else {
            let cause = format!("row {first} has two columns of that name");
            return Err(problem(cause, "rename one"));
        };
        let rows = self.rows.entry(separator);
        let rows = rows.or_insert_with(|| sheet::split(&self.text, separator));
        let mut column = Vec::new();
        for (number, cells) in rows.iter().filter(|(number, _)| number > first) {
            let cell = cells.get(at).map_or("", String::as_str);
            let label = cells.iter().find(|it| !it.is_empty()).map_or("", |it| it);
            let label = label.trim_end_matches(':').to_lowercase();
            // Units below the headings, or a remark that does not reach this column.
            let may_be_units =
                *number <= first + UNIT_ROWS && column.is_empty() && !is_gap_word(cell);
            let is_remark = may_be_units || cells.len() <= at;
            if cells.get(at).is_some_and(is_wanted)
                || (is_remark && !cells.iter().any(|it| starts_with_digit(it)))
                || TOTALS.contains(&label.as_str())
                || (label.starts_with('#') && label != "#n/a")
            {
                continue;
            }
            if width(cells) > width(headings) || cells.iter().any(|it| hides_rows(it, separator)) {
                let remedy =
                    "put quotes around cells that hold the separator, and close each quote";
                let cause = format!("row {number} does not fit the headings in row {first}");
                return Err(problem(cause, remedy));
            }
            column.push((*number, cell));
        }
        Ok((separator, column))
    }

    fn no_heading(&self, heading: Option<&str>) -> Problem {
        let is_words = |cells: &&Vec<String>| !cells.iter().any(|it| numbers::is_number(it));
        let rows = self.tops.iter().flatten().map(|(_, cells)| cells);
        let Some(headings) = rows.filter(is_words).max_by_key(|cells| width(cells)) else {
            let remedy = "put one above the values, give it as `column`, and save the file as CSV";
            return problem("no row has headings", remedy);
        };
        let headings = || headings.iter().filter(|it| !it.is_empty());
        let list = Vec::from_iter(headings().take(12).map(|it| format!("{:?}", short(it))));
        let remedy = match heading.and_then(|it| closest(it, headings().map(String::as_str))) {
            Some(similar) => format!("did you mean column = {:?}?", short(similar)),
            None => format!("set `column` to one of {}", list.join(", ")),
        };
        match heading {
            Some(heading) => problem(format!("no column is headed {heading:?}"), remedy),
            None => problem("no column is chosen", remedy),
        }
    }
}

fn is_gap_word(cell: &str) -> bool {
    cell.contains(char::is_alphabetic) && GAPS.contains(&cell.to_lowercase().as_str())
}

/// As a value or a time does, after any sign.
fn starts_with_digit(cell: &str) -> bool {
    (cell.chars().find(|it| it.is_alphanumeric())).is_some_and(|it| it.is_ascii_digit())
}

fn short(cell: &str) -> String {
    format!("{cell:.40}")
}

/// Up to the last cell that is not empty.
fn width(cells: &[String]) -> usize {
    cells.len() - cells.iter().rev().take_while(|it| it.is_empty()).count()
}

/// A quote that is never closed takes in the rest of the file.
fn hides_rows(cell: &str, separator: u8) -> bool {
    let mut below = cell.lines().skip(1);
    below.any(|line| line.split(char::from(separator)).any(numbers::is_number))
}

/// The values as integers, at the finest scale that they use and that `size` bytes allow.
fn record(
    cells: &[(usize, &str)],
    point: char,
    size: u16,
    unit: Unit,
) -> Result<Recording, Problem> {
    if !(1..=8).contains(&size) {
        return Err(problem("a number has 1 to 8 bytes", "change `payload`"));
    }
    let parse = |&(row, cell): &(usize, &str)| match Decimal::parse(cell, point) {
        Some(number) => Ok(Some((row, number))),
        None if GAPS.contains(&cell.to_lowercase().as_str()) => Ok(None),
        None => Err(problem(
            format!("row {row} has {:?}, which is no number", short(cell)),
            format!("write a number as in 21{point}5, with no unit, or NA for a failed sample"),
        )),
    };
    let numbers = cells.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let Some(scale) = numbers.iter().flatten().map(|(_, it)| it.scale()).min() else {
        return Err(problem(
            "the column has no numbers",
            "choose another `column`",
        ));
    };
    let limit = 1i128 << (8 * size - 1);
    let integer = |&(row, number): &(usize, Decimal)| {
        let integer = number.at_scale(scale);
        let fitting = integer.filter(|it| (-limit..limit).contains(it));
        fitting.map(|it| it as i64).ok_or_else(|| {
            let cause = format!(
                "with the column's {} decimals, the value in row {row} needs more than {size} bytes",
                -scale
            );
            problem(cause, "raise `payload`, or round the column")
        })
    };
    let values = numbers
        .iter()
        .map(|it| it.as_ref().map(integer).transpose());
    let kind = Kind::Signed;
    Ok(Recording {
        format: Format { kind, scale, unit },
        values: values.collect::<Result<_, _>>()?,
    })
}
