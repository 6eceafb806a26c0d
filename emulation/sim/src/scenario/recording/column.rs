//! Finds a column in a CSV file by its heading, and suggests headings if there is no such column.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use lora_icn_client::csv::{self, Row, SEPARATORS, normalize_heading};
use toml::Value;

use super::numbers;
use super::samples::{self, DataRow};
use crate::scenario::error::Problem;
use crate::scenario::words::closest;

/// The row of headings is looked for in this many lines at the top of the file.
const MAX_HEADING_LINE: usize = 100;

/// The most headings that an error message suggests.
const MAX_SUGGESTED: usize = 12;
/// The most headings that are checked for numbers below them, to find those suggestions.
const MAX_TRIED: usize = 64;

/// Home Assistant exports all sensors in one table, with the sensor's id under this heading.
const ENTITY_HEADING: &str = "entity_id";
/// The heading of the values in an export of Home Assistant.
const STATE_HEADING: &str = "state";

/// The first cell of a Campbell Scientific logger's file. That row describes the logger.
const CAMPBELL_MARKER: &str = "TOA5";

/// One sample's cell, and the number of its row.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub row: usize,
    pub text: &'a str,
}

/// The samples of one column, and the separator with which its heading was found.
pub(super) struct Column<'a> {
    pub separator: u8,
    pub cells: Vec<Cell<'a>>,
}

/// The text of a CSV file. Its separator is known only once a heading has been found.
pub(super) struct CsvFile {
    text: String,
    /// The first rows, as each of [`SEPARATORS`] splits them.
    first_rows: [Vec<Row>; SEPARATORS.len()],
    /// All rows, for each separator with which a heading has been found.
    all_rows: HashMap<u8, Vec<Row>>,
}

impl CsvFile {
    pub(super) fn new(text: String) -> Self {
        let top = first_lines(&text);
        Self {
            first_rows: SEPARATORS.map(|separator| csv::parse(&top, separator)),
            all_rows: HashMap::new(),
            text,
        }
    }

    /// Returns the samples below the heading `wanted`. In an export of Home Assistant, `wanted` may
    /// be an entity's id instead, or `None` if there is only one entity.
    pub(super) fn column(&mut self, wanted: Option<&str>) -> Result<Column<'_>, Problem> {
        let home_assistant = (self.find_headings(ENTITY_HEADING))
            .filter(|(_, row)| column_index(row, STATE_HEADING).is_ok());
        let entity = wanted.filter(|wanted| {
            (home_assistant.as_ref()).is_some_and(|(_, row)| column_index(row, wanted).is_err())
        });
        let found = home_assistant.or_else(|| self.find_headings(wanted?));
        let Some((separator, headings)) = found else {
            return Err(self.explain_missing_heading(wanted));
        };
        let heading = wanted.filter(|_| entity.is_none()).unwrap_or(STATE_HEADING);
        let column = column_index(&headings, heading)?;

        let rows = self.all_rows.entry(separator);
        let rows = rows.or_insert_with(|| csv::parse(&self.text, separator));
        let mut samples = samples::select(rows, &headings, column);
        check_shape(rows, &samples, &headings, separator)?;
        if let Ok(entity_column) = column_index(&headings, ENTITY_HEADING) {
            keep_entity(&mut samples, entity_column, entity)?;
        }
        let cells = samples.iter().map(|sample| Cell {
            row: sample.row.number,
            text: sample.value(),
        });
        Ok(Column {
            separator,
            cells: cells.collect(),
        })
    }

    /// Finds the row of headings, by trying each separator until a cell matches `wanted`. Returns
    /// the separator and that row.
    fn find_headings(&self, wanted: &str) -> Option<(u8, Row)> {
        let normalized = normalize_heading(wanted);
        let is_wanted = |cell: &String| match normalized.is_empty() {
            false => normalize_heading(cell) == normalized,
            true => !cell.is_empty() && cell == wanted,
        };
        // A title line may contain the same word. Of several matching rows, the widest is taken.
        let rows = (SEPARATORS.into_iter().zip(&self.first_rows).rev())
            .flat_map(|(separator, rows)| rows.iter().map(move |row| (separator, row)));
        rows.filter(|(_, row)| row.cells.iter().any(is_wanted))
            .max_by_key(|(_, row)| (row.width(), row.cells.len(), Reverse(row.number)))
            .map(|(separator, row)| (separator, row.clone()))
    }

    /// Makes the error for a heading that was not found. It suggests only headings that would work.
    fn explain_missing_heading(&self, wanted: Option<&str>) -> Problem {
        let mut trial = Self::new(first_lines(&self.text));
        let usable = self.first_rows.iter().map(|rows| {
            let mut headings = likeliest_headings(rows);
            if let Some(wanted) = wanted {
                let similar = closest(wanted, headings.iter().copied());
                headings.sort_by_key(|&heading| Some(heading) != similar);
            }
            headings.truncate(MAX_TRIED);
            headings.retain(|heading| trial.has_numbers_below(heading));
            headings
        });
        let usable = usable.max_by_key(Vec::len).unwrap_or_default();
        if usable.is_empty() {
            let remedy = "put one above the values, give it as `column`, and save the file as CSV";
            return Problem::new("no row has headings with numbers below them", remedy);
        }
        let cause = match wanted {
            Some(wanted) => format!("no column is headed {}", Value::from(wanted)),
            None => "no column is chosen".into(),
        };
        Problem::new(cause, suggest(wanted, &usable))
    }

    fn has_numbers_below(&mut self, heading: &str) -> bool {
        self.column(Some(heading)).is_ok_and(|column| {
            let texts = column.cells.iter().map(|cell| cell.text);
            let mut texts = texts
                .filter(|text| !samples::is_failed_sample(text))
                .peekable();
            texts.peek().is_some() && texts.all(|it| numbers::is_number(numbers::split_unit(it).0))
        })
    }
}

/// Returns at least the first [`MAX_HEADING_LINE`] lines. Twice as many pieces are taken, because a
/// line that ends in CR LF is split in two.
fn first_lines(text: &str) -> String {
    String::from_iter(
        text.split_inclusive(['\n', '\r'])
            .take(2 * MAX_HEADING_LINE),
    )
}

/// Refuses a file in which cells would be taken from the wrong column or would be missed: one with
/// an unclosed quote, or with a sample that has more cells than there are headings.
fn check_shape(
    rows: &[Row],
    samples: &[DataRow<'_>],
    headings: &Row,
    separator: u8,
) -> Result<(), Problem> {
    let mut below = rows.iter().filter(|row| row.number > headings.number);
    let unclosed = below.find(|row| row.has_unclosed_quote(&[separator], numbers::is_number));
    let too_wide = || (samples.iter().map(|it| it.row)).find(|row| row.width() > headings.width());
    match unclosed.or_else(too_wide) {
        Some(row) => Err(Problem::new(
            format!(
                "row {} does not fit the headings in row {}",
                row.number, headings.number
            ),
            "put quotes around cells that hold the separator, and close each quote",
        )),
        None => Ok(()),
    }
}

/// Guesses the headings. They are the cells of the row that has the most distinct texts, among the
/// rows without a number. The earliest row wins a tie.
fn likeliest_headings(rows: &[Row]) -> Vec<&str> {
    let has_number = |row: &Row| row.cells.iter().any(|it| numbers::is_number(it));
    let rows = (rows.iter()).filter(|row| !has_number(row) && row.cell(0) != CAMPBELL_MARKER);
    let words = rows.map(|row| {
        let words = row
            .cells
            .iter()
            .map(String::as_str)
            .filter(|it| !it.is_empty());
        (row.number, Vec::from_iter(words))
    });
    let best =
        words.max_by_key(|(number, words)| (BTreeSet::from_iter(words).len(), Reverse(*number)));
    best.map(|(_, words)| words).unwrap_or_default()
}

/// Returns a remedy that offers `names`. They are written in full and as TOML, so that they can be
/// pasted into the scenario.
fn suggest(wanted: Option<&str>, names: &[&str]) -> String {
    match wanted.and_then(|it| closest(it, names.iter().copied())) {
        Some(similar) => format!("did you mean column = {}?", Value::from(similar)),
        None => {
            let names = names.iter().take(MAX_SUGGESTED);
            let list = Vec::from_iter(names.map(|&name| Value::from(name).to_string()));
            format!("set `column` to one of {}", list.join(", "))
        }
    }
}

/// Returns the index of the one heading that matches `wanted`. If several match once they are
/// normalized, the exact spelling decides.
fn column_index(headings: &Row, wanted: &str) -> Result<usize, Problem> {
    let matches = |is_wanted: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..headings.cells.len()).filter(|&at| is_wanted(headings.cell(at))))
    };
    let normalized = normalize_heading(wanted);
    let exact = matches(&|it| it == wanted);
    let similar = matches(&|it| normalize_heading(it) == normalized);
    match (&exact[..], &similar[..]) {
        (&[column], _) | ([], &[column]) => Ok(column),
        _ => {
            let cause = format!("row {} has two columns of that name", headings.number);
            Err(Problem::new(cause, "rename one"))
        }
    }
}

/// Keeps the samples of the entity `wanted`. If none is wanted, the file must have only one entity.
fn keep_entity(
    samples: &mut Vec<DataRow<'_>>,
    entity_column: usize,
    wanted: Option<&str>,
) -> Result<(), Problem> {
    let entities = BTreeSet::from_iter(samples.iter().map(|it| it.row.cell(entity_column)));
    let entities = Vec::from_iter(entities);
    match wanted {
        Some(wanted) if entities.contains(&wanted) => {
            samples.retain(|it| it.row.cell(entity_column) == wanted);
            Ok(())
        }
        Some(wanted) => Err(Problem::new(
            format!("no column or entity is called {}", Value::from(wanted)),
            suggest(Some(wanted), &entities),
        )),
        None if entities.len() > 1 => Err(Problem::new(
            "the file has the states of several entities",
            suggest(None, &entities),
        )),
        None => Ok(()),
    }
}
