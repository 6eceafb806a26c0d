//! `lora-icn status`: reports the state of each node and gateway from the collector's database.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use lora_icn_collector::{Database, Status, Utc};

use super::database::{DEFAULT_DATABASE, database_error};

/// Say whether each node and gateway is well and, if it is silent, the likely reason
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn status --db /var/lib/lora-icn/readings.db
  lora-icn status --json | jq '.nodes[] | select(.state == \"silent\") | .name'
  lora-icn status --check || echo 'something needs attention'")]
pub(crate) struct Args {
    /// The database of `lora-icn collect`
    #[arg(long, value_name = "FILE", default_value = DEFAULT_DATABASE)]
    db: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit with status 1 unless everything is well
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let database = Database::open(&args.db).map_err(database_error)?;
    let status = Status::read(&database, Utc::now()).map_err(database_error)?;
    let text = if args.json {
        serde_json::to_string(&status)? + "\n"
    } else {
        status.to_string()
    };
    io::stdout().write_all(text.as_bytes())?;
    ensure!(
        !args.check || status.is_well(),
        "not everything is well; the report says what to do"
    );
    Ok(())
}
