//! Picks out the rows of a CSV file that hold samples, and skips those with units, remarks and
//! totals.

use std::collections::HashSet;

use lora_icn_client::csv::{Row, normalize_heading};

/// The most rows of units below the headings. Some data loggers write a row of units, and a row
/// that says how each value was processed.
const MAX_UNIT_ROWS: usize = 2;

/// What data loggers and home automation systems write for a failed sample.
#[rustfmt::skip]
const FAILURE_WORDS: [&str; 18] = [
    "", "-", "--", "---", "na", "n/a", "nan", "inf", "+inf", "-inf", "null", "none", "nil", "err",
    "error", "undefined", "unavailable", "unknown",
];

/// The first cell of a row that a spreadsheet has calculated from the rows above it.
#[rustfmt::skip]
const TOTAL_WORDS: [&str; 7] = ["total", "totals", "grand total", "sum", "average", "avg", "mean"];

/// What switches and contacts write in place of 0 and 1.
const SWITCH_STATES: [(&str, &str); 4] = [("off", "0"), ("on", "1"), ("false", "0"), ("true", "1")];

/// What a HOBO logger writes in a row that records an event, such as a button press.
const HOBO_EVENT: &str = "Logged";

/// Returns whether a cell stands for a sample that failed.
pub(super) fn is_failed_sample(cell: &str) -> bool {
    FAILURE_WORDS
        .iter()
        .any(|word| word.eq_ignore_ascii_case(cell))
        || is_formula_error(cell)
}

/// Recognizes `#DIV/0!`, `#N/A` and `Err:502`, and translations such as `#WERT!` and `#NV`.
fn is_formula_error(cell: &str) -> bool {
    match cell.strip_prefix('#') {
        Some(word) if word.is_empty() || word.contains(char::is_whitespace) => false,
        Some(word) if word.ends_with(['!', '?']) || word.eq_ignore_ascii_case("n/a") => true,
        Some(word) => word.chars().count() <= 12 && !word.contains(char::is_lowercase),
        None => (cell.strip_prefix("Err:")).is_some_and(|code| code.parse::<u16>().is_ok()),
    }
}

/// Returns whether a digit comes before any letter, as it does in a number or a time.
fn starts_with_digit(cell: &str) -> bool {
    (cell.chars().find(|it| it.is_alphanumeric())).is_some_and(|it| it.is_ascii_digit())
}

/// A row below the headings, and the index of the wanted column.
#[derive(Clone, Copy)]
pub(super) struct DataRow<'a> {
    pub row: &'a Row,
    column: usize,
}

impl<'a> DataRow<'a> {
    /// Returns the wanted cell, with the state of a switch turned into a digit.
    pub(super) fn value(&self) -> &'a str {
        let cell = self.row.cell(self.column);
        let state = SWITCH_STATES
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(cell));
        state.map_or(cell, |(_, digit)| digit)
    }

    /// Returns the first cell left of the value that is not empty. It is usually a time.
    fn label(&self) -> Option<&'a str> {
        let mut left = self.row.cells.iter().take(self.column);
        left.find(|it| !it.is_empty()).map(String::as_str)
    }

    /// Returns the label with each run of digits as `0` and each run of letters as `a`, so that all
    /// times in one format have the same pattern.
    fn label_pattern(&self) -> Option<Vec<char>> {
        let class = |it: char| match it {
            '0'..='9' => '0',
            _ if it.is_alphabetic() => 'a',
            _ => it,
        };
        let mut pattern = Vec::from_iter(self.label()?.chars().map(class));
        pattern.dedup();
        Some(pattern)
    }

    fn value_is_number(&self) -> bool {
        starts_with_digit(self.value()) && !is_failed_sample(self.value())
    }

    /// Returns whether no cell of the row looks like a number or a time.
    fn has_only_words(&self) -> bool {
        !self.row.cells.iter().any(|it| starts_with_digit(it))
    }

    /// Returns whether the row looks like a row of units. That is meaningful only just below the
    /// headings.
    fn could_be_units(&self) -> bool {
        let value = self.value();
        let is_failure_word = value.contains(char::is_alphabetic) && is_failed_sample(value);
        self.has_only_words() && !is_failure_word && !self.value_is_number()
    }

    /// Returns whether the row is text that ends before the wanted column.
    fn is_remark(&self) -> bool {
        self.row.cells.len() <= self.column && self.has_only_words()
    }

    fn is_logger_event(&self) -> bool {
        self.value().is_empty() && self.row.cells.iter().any(|it| it == HOBO_EVENT)
    }

    /// Returns whether the value is the column's heading again. `heading` is normalized.
    fn repeats_heading(&self, heading: &str) -> bool {
        let value = self.value();
        !self.value_is_number() && !is_failed_sample(value) && normalize_heading(value) == heading
    }

    fn is_comment_or_total(&self) -> bool {
        let first = self.row.cells.iter().find(|it| !it.is_empty());
        first.is_some_and(|first| {
            let word = first.trim_end_matches(':');
            TOTAL_WORDS
                .iter()
                .any(|total| total.eq_ignore_ascii_case(word))
                || (first.starts_with('#') && !is_formula_error(first))
        })
    }
}

/// Returns the rows below `headings` that are samples, failed ones included.
pub(super) fn select<'a>(rows: &'a [Row], headings: &Row, column: usize) -> Vec<DataRow<'a>> {
    let heading = normalize_heading(headings.cell(column));
    let mut samples = Vec::new();
    for row in rows.iter().filter(|row| row.number > headings.number) {
        let is_at_top = samples.is_empty() && row.number <= headings.number + MAX_UNIT_ROWS;
        let row = DataRow { row, column };
        let is_skipped = (is_at_top && row.could_be_units())
            || row.is_remark()
            || row.is_logger_event()
            || row.repeats_heading(&heading)
            || row.is_comment_or_total();
        if !is_skipped {
            samples.push(row);
        }
    }
    drop_footer(&mut samples);
    drop_totals(&mut samples);
    samples
}

/// Drops the text below the last sample. A failed sample at the end is kept, and is recognized by a
/// label like those of the rows above it.
fn drop_footer(rows: &mut Vec<DataRow<'_>>) {
    let last_number = rows.iter().rposition(DataRow::value_is_number);
    let end = last_number.map_or(rows.len(), |last| last + 1);
    let patterns: HashSet<_> = rows[..end].iter().map(DataRow::label_pattern).collect();
    let is_sample = |row: &DataRow<'_>| match row.label_pattern() {
        pattern @ Some(_) => patterns.contains(&pattern),
        None if row.value().is_empty() => !row.has_only_words(),
        None => is_failed_sample(row.value()),
    };
    let last = rows[end..].iter().rposition(is_sample);
    rows.truncate(last.map_or(end, |last| end + last + 1));
}

/// Drops the rows of totals that [`TOTAL_WORDS`] misses, such as those in another language. If
/// every sample has a time or a serial number, the last rows that have a word in that column are
/// totals.
fn drop_totals(rows: &mut Vec<DataRow<'_>>) {
    let left = rows.first().map(|it| it.row.cells.iter().take(it.column));
    let time_column = left.and_then(|mut cells| cells.position(|it| starts_with_digit(it)));
    let Some(time_column) = time_column else {
        return;
    };
    let has_time = |it: &DataRow<'_>| starts_with_digit(it.row.cell(time_column));
    let is_summary =
        |it: &DataRow<'_>| !has_time(it) && it.label().is_some_and(|word| !is_failed_sample(word));
    let end = (rows.iter().rposition(|it| !is_summary(it))).map_or(0, |last| last + 1);
    if end > 1 && rows[..end].iter().all(has_time) {
        rows.truncate(end);
    }
}
