//! `lora-icn examples`: writes the embedded example scenarios to a folder.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use crate::embedded::EXAMPLES;

/// Write the example scenarios to a folder; a file that is there already is kept
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn examples
  lora-icn examples ~/scenarios")]
pub(crate) struct Args {
    /// The folder, which is made if need be
    #[arg(default_value = "examples")]
    dir: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let paths = EXAMPLES.iter().map(|file| file.write_if_absent(&args.dir));
    for path in paths.collect::<Result<Vec<_>>>()? {
        writeln!(stdout(), "{}", path.display())?;
    }
    Ok(())
}
