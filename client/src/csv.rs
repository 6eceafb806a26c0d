//! Reads CSV files in the forms in which spreadsheets and data loggers save them.
//!
//! The `csv` crate splits the cells, and `chardetng` with `encoding_rs` decodes the text. This
//! module adds what every reader of users' files needs besides: row numbers as a spreadsheet shows
//! them, and headings that match whatever their case and punctuation.
//!
//! A file does not declare its separator. A caller parses it with each of [`SEPARATORS`], and keeps
//! the result in which it finds the headings that it expects.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// The separators to try, in order. The comma is last because it also occurs within numbers.
pub const SEPARATORS: [u8; 4] = *b";\t|,";

/// A row that has at least one cell that is not empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The row's number as a spreadsheet shows it: from 1, and counting empty rows.
    pub number: usize,
    /// The cells, without the spaces and quotes around them.
    pub cells: Vec<String>,
}

/// Decodes UTF-8, UTF-16 with a byte order mark, or an older encoding such as Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, ..) = detector.guess(None, Utf8Detection::Allow).decode(bytes);
    text.into_owned()
}

/// Splits text into rows, which may differ in length. Empty rows are left out.
pub fn parse(text: &str, separator: u8) -> Vec<Row> {
    // The reader skips empty lines, which a spreadsheet counts as rows, so each gets a space.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = text
        .lines()
        .map(|line| if line.is_empty() { " " } else { line });
    let text = String::from_iter(lines.flat_map(|line| [line, "\n"]));
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // A flexible reader of text in memory has no way to fail.
    let rows = (1..)
        .zip(reader.into_records().flatten())
        .map(|(number, record)| Row {
            number,
            cells: record.iter().map(|cell| trim(cell).into()).collect(),
        });
    rows.filter(Row::has_content).collect()
}

impl Row {
    /// Returns the cell in a column. It is empty if the row ends before that column.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// Returns the number of cells up to the last that is not empty.
    pub fn width(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !cell.is_empty());
        last.map_or(0, |last| last + 1)
    }

    /// Returns whether a quote that was never closed has taken later rows into one of the cells.
    /// That shows as a cell with several lines, in which a later line has a part between
    /// `separators` for which `is_data` is true.
    pub fn has_unclosed_quote(&self, separators: &[u8], is_data: impl Fn(&str) -> bool) -> bool {
        let is_separator = |it: char| u8::try_from(it).is_ok_and(|it| separators.contains(&it));
        let later_lines = self.cells.iter().flat_map(|cell| cell.lines().skip(1));
        let mut parts = later_lines.flat_map(|line| line.split(is_separator));
        parts.any(|part| is_data(trim(part)))
    }

    fn has_content(&self) -> bool {
        self.width() > 0
    }
}

/// Returns the letters and digits of a heading in lower case, so that `Temp (C)` matches `temp_c`.
pub fn normalize_heading(heading: &str) -> String {
    String::from_iter(heading.chars().filter(|it| it.is_alphanumeric())).to_lowercase()
}

/// Removes spaces, quotes and invisible characters from both ends of a cell. The reader leaves a
/// quote in the cell if a space precedes it, and no value that we read starts or ends with one.
fn trim(cell: &str) -> &str {
    cell.trim_matches(|it: char| it.is_whitespace() || "\"'\u{feff}\u{200b}".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_numbered_as_a_spreadsheet_shows_them() {
        let rows = parse("a; \"b\"\r\n\r\n;\r\"two\nlines\";c;\nd", b';');
        let summary = Vec::from_iter(rows.iter().map(|it| (it.number, it.width(), it.cell(1))));
        assert_eq!(summary, [(1, 2, "b"), (4, 2, "c"), (5, 1, "")]);
    }

    #[test]
    fn an_unclosed_quote_differs_from_a_note_of_two_lines() {
        let is_number = |cell: &str| cell.parse::<u8>().is_ok();
        let is_unclosed = |text| parse(text, b',')[0].has_unclosed_quote(b",", is_number);
        assert!(is_unclosed("1,\"door\n2,window\n"));
        assert!(!is_unclosed("1,\"door\nopen\"\n2,window\n"));
    }
}
