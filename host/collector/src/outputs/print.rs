//! Prints each new reading on standard output, as a line of text or of JSON.

use std::io::{self, Write};

use super::{Delivery, Output};
use crate::reading::Row;

#[derive(clap::Args)]
pub(super) struct PrintOptions {
    /// Print each reading as a JSON object
    #[arg(long)]
    json: bool,
    /// Do not print readings
    #[arg(long, requires = "db", conflicts_with = "json")]
    no_print: bool,
}

/// The output to standard output, which is on unless `--no-print` is given.
pub(super) struct Print {
    json: bool,
}

impl Output for Print {
    const DELIVERY: Delivery = Delivery::Immediate;

    type Options = PrintOptions;

    fn from_options(PrintOptions { json, no_print }: PrintOptions) -> Option<Self> {
        (!no_print).then_some(Self { json })
    }

    fn send(&mut self, rows: &[Row]) -> io::Result<()> {
        rows.iter().try_for_each(|row| match self.json {
            true => writeln!(io::stdout(), "{}", row.to_json()),
            false => writeln!(io::stdout(), "{row}"),
        })
    }
}
