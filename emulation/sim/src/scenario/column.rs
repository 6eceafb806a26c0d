//! Finds a column in a user's CSV file by its heading.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use lora_icn_client::sheet::{self, Cells, SEPARATORS};
use toml::Value;

use super::error::{Problem, problem};
use super::numbers;
use super::rows::{self, Row, plain};
use super::values::closest;

/// The headings are within this many lines of the top.
const TITLE_LINES: usize = 100;

/// Headings that an error message offers, and how many are tried to find those.
const SUGGESTED: usize = 12;
const TRIED: usize = 64;

/// Home Assistant exports several sensors below each other, under these two headings.
const ENTITY: &str = "entity_id";
const STATE: &str = "state";

/// The first cell of a Campbell Scientific logger's file. Its row describes the logger.
const CAMPBELL: &str = "TOA5";

/// A column's cells, with their rows' numbers.
pub struct Column<'a> {
    pub separator: u8,
    pub cells: Vec<(usize, &'a str)>,
}

/// The text of a CSV file, whose separator shows only once the heading is known.
pub struct Sheet {
    text: String,
    /// The first lines, and all of them, under each separator.
    tops: [Vec<Cells>; SEPARATORS.len()],
    rows: HashMap<u8, Vec<Cells>>,
}

impl Sheet {
    pub fn new(text: String) -> Self {
        let top = top(&text);
        Self {
            tops: SEPARATORS.map(|separator| sheet::split(&top, separator)),
            rows: HashMap::new(),
            text,
        }
    }

    /// The samples below a heading, or those of one of Home Assistant's entities.
    pub fn column(&mut self, wanted: Option<&str>) -> Result<Column<'_>, Problem> {
        let states = self
            .headings(ENTITY)
            .filter(|(_, row)| place(row, STATE).is_ok());
        let is_entity = |wanted: &&str| {
            states
                .as_ref()
                .is_some_and(|it| place(&it.1, wanted).is_err())
        };
        let entity = wanted.filter(is_entity);
        let Some((separator, headings)) = states.or_else(|| self.headings(wanted?)) else {
            return Err(self.no_heading(wanted));
        };
        let heading = wanted.filter(|_| entity.is_none()).unwrap_or(STATE);
        let at = place(&headings, heading)?;
        let rows = self.rows.entry(separator);
        let rows = rows.or_insert_with(|| sheet::split(&self.text, separator));
        let first = headings.0;
        let mut below = rows.iter().filter(|(number, _)| *number > first);
        let unclosed = below.find(|(_, cells)| cells.iter().any(|it| hides_rows(it, separator)));
        let mut samples = rows::samples(rows, &headings, at);
        let wide = samples
            .iter()
            .find(|row| width(row.cells) > width(&headings.1));
        if let Some(number) = unclosed.map(|row| row.0).or(wide.map(|row| row.number)) {
            let remedy = "put quotes around cells that hold the separator, and close each quote";
            let cause = format!("row {number} does not fit the headings in row {first}");
            return Err(problem(cause, remedy));
        }
        if let Ok(entities) = place(&headings, ENTITY) {
            keep_entity(&mut samples, entities, entity)?;
        }
        let cells = samples.iter().map(|row| (row.number, row.value()));
        Ok(Column {
            separator,
            cells: cells.collect(),
        })
    }

    /// The separator and the row under which a cell is this heading.
    fn headings(&self, wanted: &str) -> Option<(u8, Cells)> {
        let loose = Some(plain(wanted)).filter(|it| !it.is_empty());
        let is_wanted = |cell: &String| match &loose {
            Some(loose) => plain(cell) == *loose,
            None => !cell.is_empty() && cell == wanted,
        };
        // A title may repeat the heading, and the row of headings is the wider one.
        let rows = (SEPARATORS.into_iter().zip(&self.tops).rev())
            .flat_map(|(separator, rows)| rows.iter().map(move |row| (separator, row)));
        rows.filter(|(_, (_, cells))| cells.iter().any(is_wanted))
            .max_by_key(|(_, (number, cells))| (width(cells), cells.len(), Reverse(*number)))
            .map(|(separator, row)| (separator, row.clone()))
    }

    fn no_heading(&self, wanted: Option<&str>) -> Problem {
        let mut trial = Self::new(top(&self.text));
        let usable = self.tops.iter().map(|rows| {
            let mut headings = likeliest_headings(rows);
            if let Some(wanted) = wanted {
                let similar = closest(wanted, headings.iter().copied());
                headings.sort_by_key(|&heading| Some(heading) != similar);
            }
            headings.truncate(TRIED);
            headings.retain(|heading| trial.has_numbers(heading));
            headings
        });
        let usable = usable.max_by_key(Vec::len).unwrap_or_default();
        if usable.is_empty() {
            let remedy = "put one above the values, give it as `column`, and save the file as CSV";
            return problem("no row has headings with numbers below them", remedy);
        }
        match wanted {
            Some(wanted) => problem(
                format!("no column is headed {}", Value::from(wanted)),
                suggest(Some(wanted), &usable),
            ),
            None => problem("no column is chosen", suggest(None, &usable)),
        }
    }

    fn has_numbers(&mut self, heading: &str) -> bool {
        self.column(Some(heading)).is_ok_and(|column| {
            let mut cells = column.cells.iter().filter(|(_, cell)| !rows::is_gap(cell));
            let is_number =
                |&(_, cell): &(_, &str)| numbers::is_number(numbers::split_unit(cell).0);
            cells.clone().next().is_some() && cells.all(is_number)
        })
    }
}

fn top(text: &str) -> String {
    String::from_iter(text.split_inclusive(['\n', '\r']).take(2 * TITLE_LINES))
}

/// The cells of the first row that has as many different words as any, and no number.
fn likeliest_headings(rows: &[Cells]) -> Vec<&str> {
    let is_data = |cells: &[String]| cells.iter().any(|it| numbers::is_number(it));
    let rows = rows
        .iter()
        .filter(|(_, cells)| !is_data(cells) && cells[0] != CAMPBELL);
    let words = rows.map(|(number, cells)| {
        let words = cells.iter().map(String::as_str).filter(|it| !it.is_empty());
        (*number, Vec::from_iter(words))
    });
    let best =
        words.max_by_key(|(number, words)| (BTreeSet::from_iter(words).len(), Reverse(*number)));
    best.map(|(_, words)| words).unwrap_or_default()
}

/// Names are written as TOML, and in full, so that they can be pasted into the scenario.
fn suggest(wanted: Option<&str>, names: &[&str]) -> String {
    match wanted.and_then(|it| closest(it, names.iter().copied())) {
        Some(similar) => format!("did you mean column = {}?", Value::from(similar)),
        None => {
            let names = names.iter().take(SUGGESTED);
            let list = Vec::from_iter(names.map(|&name| Value::from(name).to_string()));
            format!("set `column` to one of {}", list.join(", "))
        }
    }
}

/// Where a heading is in its row. The exact spelling decides between headings that are alike.
fn place((number, headings): &Cells, wanted: &str) -> Result<usize, Problem> {
    let places = |is_wanted: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..headings.len()).filter(|&at| is_wanted(&headings[at])))
    };
    let loose = plain(wanted);
    match (
        &places(&|it| it == wanted)[..],
        &places(&|it| plain(it) == loose)[..],
    ) {
        (&[at], _) | ([], &[at]) => Ok(at),
        _ => {
            let cause = format!("row {number} has two columns of that name");
            Err(problem(cause, "rename one"))
        }
    }
}

/// Keeps the rows of the wanted entity. Without one, the file must have only one.
fn keep_entity(rows: &mut Vec<Row<'_>>, at: usize, wanted: Option<&str>) -> Result<(), Problem> {
    fn entity<'a>(row: &Row<'a>, at: usize) -> &'a str {
        row.cells.get(at).map_or("", String::as_str)
    }
    let entities = Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| entity(row, at))));
    match wanted {
        Some(wanted) if entities.contains(&wanted) => {
            rows.retain(|row| entity(row, at) == wanted);
            Ok(())
        }
        Some(wanted) => Err(problem(
            format!("no column or entity is called {}", Value::from(wanted)),
            suggest(Some(wanted), &entities),
        )),
        None if entities.len() > 1 => Err(problem(
            "the file has the states of several entities",
            suggest(None, &entities),
        )),
        None => Ok(()),
    }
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
