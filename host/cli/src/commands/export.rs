//! `lora-icn export`: writes stored readings as CSV or JSON Lines.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::Context;
use lora_icn_collector::{Database, Export, ExportFormat, Selection, Utc};
use tracing::info;

use super::database::{DEFAULT_DATABASE, database_error};
use crate::process::bad_input;

/// Write the collector's readings as CSV or JSON Lines, in order of node, stream and time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn export > all.csv
  lora-icn export --node n1 --node n2 --from 2026-03-01 --to 2026-03-02 --out day.csv
  lora-icn export --from 6h --format jsonl         the last six hours
  lora-icn export --stream health --format jsonl   what nodes and gateways say of themselves

A TIME is a day (2026-03-01), a time in UTC (2026-03-01T14:30), a time with its offset
(2026-03-01T15:30+01:00, +0100 or +01), or how long ago (90min, 6h, 7d).")]
pub(crate) struct Args {
    /// The database of `lora-icn collect`
    #[arg(long, value_name = "FILE", default_value = DEFAULT_DATABASE)]
    db: PathBuf,
    /// Only this node, as NODE or /SITE/NODE; may be repeated
    #[arg(long, value_delimiter = ',')]
    node: Vec<String>,
    /// Only this stream; may be repeated [default: all but health]
    #[arg(long, value_delimiter = ',')]
    stream: Vec<String>,
    /// Only readings sampled at or after this time
    #[arg(long, value_name = "TIME", value_parser = Utc::parse_argument, allow_hyphen_values = true)]
    from: Option<Utc>,
    /// Only readings sampled before this time
    #[arg(long, value_name = "TIME", value_parser = Utc::parse_argument, allow_hyphen_values = true)]
    to: Option<Utc>,
    /// [default: jsonl if --out ends in .jsonl, .ndjson or .json, otherwise csv]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this new file, not to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Start the CSV with a byte order mark, without which Excel misreads units such as °C
    #[arg(long)]
    bom: bool,
    /// Write the arrivals that contradicted a stored reading instead
    #[arg(long)]
    conflicts: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    if let (Some(from), Some(to)) = (args.from, args.to)
        && from >= to
    {
        return Err(bad_input(format!(
            "--from {from} is not before --to {to}; for one whole day, give the next as --to"
        )));
    }
    let mut selection = Selection::default();
    (selection.nodes, selection.streams) = (args.node, args.stream);
    (selection.from, selection.to, selection.conflicts) = (args.from, args.to, args.conflicts);
    let by_extension = || {
        let extension = args.out.as_ref()?.extension()?.to_str()?;
        clap::ValueEnum::from_str(extension, true).ok()
    };
    let format = match args.format.or_else(by_extension).unwrap_or(Format::Csv) {
        Format::Csv => ExportFormat::Csv { bom: args.bom },
        Format::Jsonl => ExportFormat::JsonLines,
    };

    let database = Database::open(&args.db).map_err(database_error)?;
    let export = Export::new(&database, &selection).map_err(database_error)?;
    let count = match &args.out {
        None => export
            .write(format, io::stdout().lock())
            .map_err(database_error)?,
        Some(path) => {
            // An existing file is never replaced, because a typing mistake could destroy the
            // database.
            let file = File::create_new(path).map_err(|error| {
                let remedy = match error.kind() {
                    ErrorKind::AlreadyExists => "remove it, or choose another name",
                    _ => "check that its folder exists and that you may write there",
                };
                bad_input(format!(
                    "cannot create {}: {error}; {remedy}",
                    path.display()
                ))
            })?;
            let written = export.write(format, file).map_err(database_error);
            written.with_context(|| format!("{} is incomplete", path.display()))?
        }
    };
    info!("exported {count} readings");
    Ok(())
}
