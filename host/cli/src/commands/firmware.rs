//! `lora-icn firmware`: prints where this release's firmware files are.

use std::io::{Write, stdout};

use anyhow::Result;

/// Print the folder with this release's firmware files, building them first if need be
#[derive(clap::Args)]
#[command(
    after_help = "The folder has node.hex and gateway.hex, their .elf files, and node.bin for `update`. \
A release archive brings them. Otherwise they are built once, under ~/.cache/lora-icn.

Examples:
  lora-icn firmware
  lora-icn update \"$(lora-icn firmware)/node.bin\" --dir farm"
)]
pub(crate) struct Args {}

pub(crate) fn run(Args {}: Args) -> Result<()> {
    let folder = crate::firmware::folder()?;
    Ok(writeln!(stdout(), "{}", folder.display())?)
}
