//! The rows and cells of a CSV file, as spreadsheets save it.

/// A comma comes last, since it is also found within numbers.
pub const SEPARATORS: [u8; 4] = *b";\t|,";

/// A row's number, as a spreadsheet shows it, and its cells.
pub type Cells = (usize, Vec<String>);

/// The rows that are not empty.
pub fn split(text: &str, separator: u8) -> Vec<Cells> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // The reader would skip empty lines, which a spreadsheet counts as rows.
    let text = String::from_iter(
        text.lines()
            .flat_map(|line| [line, if line.is_empty() { " \n" } else { "\n" }]),
    );
    let mut reader = csv::ReaderBuilder::new();
    reader
        .delimiter(separator)
        .has_headers(false)
        .flexible(true);
    let records = reader.from_reader(text.as_bytes()).into_records();
    // Text in memory, with rows of any length, leaves the reader no way to fail.
    let cells = records
        .flatten()
        .map(|record| Vec::from_iter(record.iter().map(clean)));
    (1..)
        .zip(cells)
        .filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
        .collect()
}

/// A quote after a space is left in the cell by the reader, and no value has one of its own.
pub fn clean(cell: &str) -> String {
    let is_padding = |it: char| it.is_whitespace() || "\"'\u{feff}\u{200b}".contains(it);
    cell.trim_matches(is_padding).into()
}
