//! Tells the rows of a CSV file that hold samples from the units, remarks and totals among them.

use std::collections::HashSet;

use lora_icn_client::sheet::Cells;

/// Some loggers put a row of units and one of methods below the headings.
const UNIT_ROWS: usize = 2;

/// What loggers and home automation systems write where they have no value, besides nothing.
const GAPS: [&str; 18] = [
    "",
    "-",
    "--",
    "---",
    "na",
    "n/a",
    "nan",
    "inf",
    "+inf",
    "-inf",
    "null",
    "none",
    "nil",
    "err",
    "error",
    "undefined",
    "unavailable",
    "unknown",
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

/// What switches and contacts write in place of 0 and 1.
const STATES: [(&str, &str); 4] = [("off", "0"), ("on", "1"), ("false", "0"), ("true", "1")];

/// What a HOBO logger writes in a row that records an event, such as a button press.
const LOGGER_EVENT: &str = "Logged";

/// Whether a cell stands for a sample that failed.
pub fn is_gap(cell: &str) -> bool {
    GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(cell)) || is_formula_error(cell)
}

/// As `#DIV/0!`, `#N/A` and `Err:502` are, or `#WERT!` and `#NV` in another language.
fn is_formula_error(cell: &str) -> bool {
    match cell.strip_prefix('#') {
        Some(word) if word.is_empty() || word.contains(char::is_whitespace) => false,
        Some(word) if word.ends_with(['!', '?']) || word.eq_ignore_ascii_case("n/a") => true,
        Some(word) => word.chars().count() <= 12 && !word.contains(char::is_lowercase),
        None => (cell.strip_prefix("Err:")).is_some_and(|code| code.parse::<u16>().is_ok()),
    }
}

/// As a value or a time does, after any sign.
pub fn starts_with_digit(cell: &str) -> bool {
    (cell.chars().find(|it| it.is_alphanumeric())).is_some_and(|it| it.is_ascii_digit())
}

/// Letter case, spaces and punctuation make no difference in a heading.
pub fn plain(heading: &str) -> String {
    let letters = heading.chars().filter(|it| it.is_alphanumeric());
    String::from_iter(letters).to_lowercase()
}

/// A row below the headings, and the place of the wanted column in it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub number: usize,
    pub cells: &'a [String],
    at: usize,
}

impl<'a> Row<'a> {
    /// The wanted cell, with the state of a switch as a digit.
    pub fn value(&self) -> &'a str {
        let cell = self.cells.get(self.at).map_or("", String::as_str);
        let state = STATES
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(cell));
        state.map_or(cell, |(_, digit)| digit)
    }

    /// The first cell left of the value that is not empty. It is usually a time.
    fn label(&self) -> Option<&'a str> {
        let mut left = self.cells.iter().take(self.at);
        left.find(|it| !it.is_empty()).map(String::as_str)
    }

    /// The label with each run of digits as `0` and each run of letters as `a`, so that all times
    /// of one spelling have the same form.
    fn form(&self) -> Option<Vec<char>> {
        let class = |it: char| match it {
            '0'..='9' => '0',
            _ if it.is_alphabetic() => 'a',
            _ => it,
        };
        let mut form = Vec::from_iter(self.label()?.chars().map(class));
        form.dedup();
        Some(form)
    }

    fn has_number(&self) -> bool {
        starts_with_digit(self.value()) && !is_gap(self.value())
    }

    fn is_comment_or_total(&self) -> bool {
        let first = self.cells.iter().find(|it| !it.is_empty());
        first.is_some_and(|first| {
            let word = first.trim_end_matches(':');
            TOTALS.iter().any(|total| total.eq_ignore_ascii_case(word))
                || (first.starts_with('#') && !is_formula_error(first))
        })
    }
}

/// The rows that are samples, failed ones included. `at` is the column's place in `headings`.
pub fn samples<'a>(rows: &'a [Cells], (first, headings): &Cells, at: usize) -> Vec<Row<'a>> {
    let (mut samples, heading) = (Vec::new(), plain(&headings[at]));
    for &(number, ref cells) in rows.iter().filter(|(number, _)| number > first) {
        let row = Row { number, cells, at };
        let value = row.value();
        let is_gap_word = value.contains(char::is_alphabetic) && is_gap(value);
        let may_be_units = number <= first + UNIT_ROWS && samples.is_empty() && !is_gap_word;
        // A remark does not reach this column.
        let is_words =
            (may_be_units || cells.len() <= at) && !cells.iter().any(|it| starts_with_digit(it));
        let is_event = value.is_empty() && cells.iter().any(|it| it == LOGGER_EVENT);
        let is_heading = !row.has_number() && !is_gap(value) && plain(value) == heading;
        if !((is_words && !row.has_number()) || is_event || is_heading || row.is_comment_or_total())
        {
            samples.push(row);
        }
    }
    drop_footer(&mut samples);
    drop_summary(&mut samples);
    samples
}

/// Where every row has a time or a serial number, those below the last one that have a word in its
/// place are what a spreadsheet has worked out, whatever their language.
fn drop_summary(rows: &mut Vec<Row<'_>>) {
    let is_time = |cell: &String| starts_with_digit(cell);
    let left = rows.first().map(|row| row.cells.iter().take(row.at));
    let Some(at) = left.and_then(|mut cells| cells.position(is_time)) else {
        return;
    };
    let has_time = |row: &Row<'_>| row.cells.get(at).is_some_and(is_time);
    let is_summary =
        |row: &Row<'_>| !has_time(row) && row.label().is_some_and(|word| !is_gap(word));
    let end = rows
        .iter()
        .rposition(|row| !is_summary(row))
        .map_or(0, |last| last + 1);
    if end > 1 && rows[..end].iter().all(has_time) {
        rows.truncate(end);
    }
}

/// Drops the text below the last sample. A failed sample there looks like the rows above it.
fn drop_footer(rows: &mut Vec<Row<'_>>) {
    let end = rows
        .iter()
        .rposition(Row::has_number)
        .map_or(rows.len(), |last| last + 1);
    let forms: HashSet<_> = rows[..end].iter().map(Row::form).collect();
    let is_sample = |row: &Row<'_>| match row.form() {
        form @ Some(_) => forms.contains(&form),
        None if row.value().is_empty() => row.cells.iter().any(|it| starts_with_digit(it)),
        None => is_gap(row.value()),
    };
    let last = rows[end..].iter().rposition(is_sample);
    rows.truncate(last.map_or(end, |last| end + last + 1));
}
