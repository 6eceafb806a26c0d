//! `lora-icn demo`: writes the embedded demo scenario to a folder and runs `sim` on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

use super::sim;
use crate::embedded::EXAMPLES;

/// Simulate a day of 14 push and pull nodes, and say what to try next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn demo
  lora-icn demo --out /tmp/demo")]
pub(crate) struct Args {
    /// Write the scenario, demo.toml, and the files of `sim --out` to this folder
    #[arg(long, value_name = "DIR", default_value = "out/demo")]
    out: PathBuf,
}

pub(crate) async fn run(args: Args, quiet: bool) -> Result<()> {
    // A path that starts with a dash gets `./` in front, so that `sim` does not parse it as a flag.
    let is_dashed = args.out.to_string_lossy().starts_with('-');
    let out = Path::new(if is_dashed { "." } else { "" }).join(args.out);
    let demo = EXAMPLES.iter().find(|file| file.name == "demo.toml");
    let scenario = demo.expect("it is an example").write_if_absent(&out)?;
    let words: [&OsStr; 4] = [
        "sim".as_ref(),
        scenario.as_ref(),
        "--out".as_ref(),
        out.as_ref(),
    ];
    sim::run(sim::Args::parse_from(words), quiet).await
}
